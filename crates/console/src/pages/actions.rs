//! The list of actions, with its search, its exports, and the erasure of an end user or a session.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::Query;
use axum::response::Response;
use maud::{Markup, html};
use serde::Deserialize;
use wardkey_evidence::visible;
use wardkey_policy::Permission;
use wardkey_policy::Policy;
use wardkey_policy::action::State;
use wardkey_query::{
    AnswerOptions, Erasable, GateQueries, MAX_INDEXED_VALUES, Question, Row, Search,
};

use crate::fault::{Fault, Result};
use crate::layout::{Page, Section, fragment};
use crate::parts::evidence::{attachment, download};
use crate::parts::filters::Filters;
use crate::parts::{self, alert, empty, heading, lag, more, reviewers, text, time};
use crate::person::Person;

fn question(filters: &Filters) -> Result<Question> {
    let state = Some(&filters.state)
        .filter(|state| !state.is_empty())
        .map(|state| state.parse());
    Ok(Question {
        state: state.transpose().map_err(Fault::invalid)?,
        ..filters.question()?
    })
}

pub(super) async fn list(person: Person, Query(filters): Query<Filters>) -> Page {
    let question = question(&filters)?;
    let search = Search {
        hides_memory: filters.is_empty(),
        question: question.clone(),
        before: filters.before()?,
        ..Search::default()
    };
    let queries = person.gate().queries();
    let behind = if search.needs_index() {
        queries.refresh_index(&person.caller).await?
    } else {
        0
    };
    let found = queries.search(&person.caller, search).await?;
    let policy = person.policy().await?;
    let next = found
        .next
        .map(|id| filters.link("/actions", Some(id.to_string())));
    let states = Vec::from_iter(State::ALL.iter().map(|state| state.as_str()));
    person.page(Section::Actions, "Actions", html! {
        (heading("Actions", "The calls that were proposed, the newest first. Routine writes to memory show only in a search."))
        (filters.form("/actions", "An order, an address, a user, a session or an id", &states, policy.as_deref().map(Policy::document)))
        (lag(behind))
        div #found data-part {
            @if !found.rows.is_empty() { (table(&found.rows)) }
            @else if next.is_some() { (empty("None among the latest", html! { "Older actions may match." })) }
            @else if filters.is_empty() { (empty("No action yet", html! { "Give an agent a " a href="/keys" { "key" } ", and its calls will appear here." })) }
            @else { (empty("No action matches", html! { "The search finds whole values, in any case: " code { "A-1042" } ", but not " code { "1042" } ". A filter must match exactly." })) }
            (more(next, "Older ones"))
        }
        @if question.word.is_some() {
            p.note { "The search covers names, and the first " (MAX_INDEXED_VALUES) " values of up to 128 bytes in each call's arguments. It does not cover longer texts, results or what is erased." }
        }
        @if !found.rows.is_empty() {
            p.buttons.more {
                @match person.caller.key().agents.as_ref().filter(|_| question.agent.is_none()) {
                    Some(agents) => @for agent in agents {
                        a.button href=(filters.for_agent(agent).link("/actions.zip", None)) { "Download the evidence of " (text(agent)) }
                    },
                    None => a.button href=(filters.link("/actions.zip", None)) { "Download the evidence" },
                }
                a.button href=(filters.link("/actions.csv", None)) { "Download as CSV" }
                span.faint { "Each has all that match, with their arguments. Check the evidence with " code { "wardkey verify" } "." }
            }
        }
        @if person.may(Permission::Administer) { (erasure(&question)) }
    }).await
}

fn table(rows: &[Row]) -> Markup {
    html! { div.card { table.list {
        thead { tr { th { "Call" } th { "Agent and end user" } th { "Proposed" } th { "Verdict and review" } th { "State" } } }
        tbody { @for row in rows {
            @let action = &row.summary.action;
            @let verdict = &action.judgement().verdict;
            tr {
                th.call scope="row" { (parts::call(row)) }
                td { (text(action.agent())) @if let Some(user) = &row.end_user { " " span.faint.line { "for " (text(user)) } } }
                td.faint { (time(action.created_at())) }
                td.faint {
                    (verdict.decision) @if verdict.effective() != verdict.decision { ", not enforced" }
                    " " span.line { (reviewers(&row.summary)) }
                }
                td.end { (parts::state(action)) }
            }
        } }
    } } }
}

/// The form that erases the end user or the session that a question is about, if it is about one.
fn erasure(question: &Question) -> Markup {
    let (whom, fields) = match question {
        Question {
            agent: Some(agent),
            session: Some(session),
            end_user: None,
            ..
        } => (
            format!("the session {session} of {agent}"),
            vec![("agent", agent), ("session", session)],
        ),
        Question {
            end_user: Some(name),
            ..
        } => (
            format!("the end user {name}, with every agent"),
            vec![("end_user", name)],
        ),
        _ => return html! {},
    };
    html! {
        h2.section { "Erasure" }
        form.card.padded.fields data-post="/erasures" data-into="erased"
            data-confirm={ "Erase all that is held of " (visible(&whom)) "?\n\nThat cannot be undone, and the other filters do not limit it." } {
            @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
            p { "Erase the arguments, results, inputs and history of " (text(&whom)) ". Calls that wait are cancelled. Proofs still hold." }
            button.danger { "Erase for good" }
            (alert())
            div #erased aria-live="polite" {}
        }
    }
}

pub(super) async fn bundle(person: Person, Query(filters): Query<Filters>) -> Result<Response> {
    let options = AnswerOptions {
        payloads: true,
        complete: false,
    };
    person.gate().catch_up(&person.caller).await;
    let zip = person
        .gate()
        .queries()
        .answer(&person.caller, question(&filters)?, options, None)
        .await?;
    Ok(attachment(&"actions", zip))
}

pub(super) async fn spreadsheet(
    person: Person,
    Query(filters): Query<Filters>,
) -> Result<Response> {
    let gate = Arc::clone(&person.console.doors.gate);
    let pages = wardkey_query::spreadsheet(gate, person.caller, question(&filters)?).await?;
    Ok(download(
        "text/csv; charset=utf-8",
        "actions.csv",
        Body::from_stream(pages),
    ))
}

#[derive(Deserialize)]
#[serde(untagged)]
pub(super) enum Whose {
    EndUser { end_user: String },
    Session { agent: String, session: String },
}

pub(super) async fn erase(person: Person, Json(whose): Json<Whose>) -> Page {
    let what = match whose {
        Whose::EndUser { end_user } => Erasable::EndUser(end_user),
        Whose::Session { agent, session } => Erasable::Session { agent, session },
    };
    // The erasure goes on even if whoever asked has left.
    let erasure =
        tokio::spawn(async move { person.console.doors.mcp.erase(&person.caller, what).await });
    let erased = erasure.await.map_err(Fault::invalid)??;
    Ok(fragment(html! { p { (erased) } }))
}
