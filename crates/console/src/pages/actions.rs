//! The list of actions, with its search.

use axum::extract::Query;
use maud::html;
use serde::Deserialize;
use wardkey_policy::MEMORY_TOOL;
use wardkey_policy::action::State;
use wardkey_query::GateQueries;
use wardkey_query::Search;

use crate::fault::Fault;
use crate::layout::{Page, Section};
use crate::parts::{self, empty, heading, link, more, number, text, time};
use crate::person::Person;

/// The search form. It sends its empty fields too, so an empty text means no filter.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filters {
    q: String,
    tool: String,
    agent: String,
    state: String,
    before: String,
}

pub(super) async fn list(person: Person, Query(filters): Query<Filters>) -> Page {
    let given = |text: &String| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
    let Filters {
        q,
        tool,
        agent,
        state,
        before,
    } = &filters;
    let search = Search {
        word: given(q),
        tool: given(tool),
        agent: given(agent),
        state: given(state)
            .map(|state| state.parse())
            .transpose()
            .map_err(Fault::invalid)?,
        before: given(before).map(|id| id.parse()).transpose()?,
        is_unsettled: false,
    };
    let behind = person
        .gate()
        .queries()
        .refresh_index(&person.caller)
        .await?;
    let found = person
        .gate()
        .queries()
        .search(&person.caller, search)
        .await?;
    let active = person.gate().policy(&person.caller).await?;
    let next = found.next.as_ref().map(|id| {
        link(
            "/actions",
            [
                ("q", given(q)),
                ("tool", given(tool)),
                ("agent", given(agent)),
                ("state", given(state)),
                ("before", Some(id.to_string())),
            ],
        )
    });
    let document = active.policy.document();
    let is_filtered = [q, tool, agent, state]
        .into_iter()
        .any(|field| given(field).is_some());
    person.page(Section::Actions, "Actions", html! {
        (heading("Actions", "The calls that were proposed, the newest first. To see routine writes to memory, choose the tool memory:write."))
        form.filters role="search" action="/actions" {
            input type="search" name="q" value=(q) aria-label="Search" placeholder="An order, an address, a user, a session or an id";
            input name="tool" value=(tool) list="tools" aria-label="Tool" placeholder="Any tool";
            input name="agent" value=(agent) list="agents" aria-label="Agent" placeholder="Any agent";
            select name="state" aria-label="State" {
                option value="" { "Any state" }
                @for choice in State::ALL { option selected[choice.as_str() == state] { (choice) } }
            }
            button { "Search" }
            datalist #tools { @for name in document.tools.keys() { option value=(name) {} } option value=(MEMORY_TOOL) {} }
            datalist #agents { @for name in document.agents.keys() { option value=(name) {} } }
        }
        @if behind > 0 { p.faint { "The search has yet to take in the newest " (number(behind)) " events." } }
        @if !found.rows.is_empty() {
            div.card { table.list {
                thead { tr { th { "Call" } th { "Agent" } th { "Proposed" } th.wide { "Verdict" } th { "State" } } }
                tbody { @for row in &found.rows {
                    @let action = &row.summary.action;
                    tr {
                        th.call scope="row" { (parts::call(row)) }
                        td { (text(action.agent())) }
                        td.faint { (time(action.created_at())) }
                        td.faint.wide { (action.judgement().verdict.decision) @if !action.judgement().verdict.enforced { ", not enforced" } }
                        td.end { (parts::state(action)) }
                    }
                } }
            } }
        } @else if next.is_some() { (empty("None among the latest", html! { "Older actions may match." })) }
        @else if is_filtered { (empty("No action matches", html! { "The search finds whole values, in any case: " code { "A-1042" } ", but not " code { "1042" } "." })) }
        @else { (empty("No action yet", html! { "Give an agent a " a href="/keys" { "key" } ", and its calls will appear here." })) }
        (more(next, "Older ones"))
    }).await
}
