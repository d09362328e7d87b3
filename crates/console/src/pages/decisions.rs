//! The decisions that LoopGrid's clients record: their list, and each one's page.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use maud::html;
use serde::Deserialize;
use wardkey_evidence::passkey::Assertion;
use wardkey_loopgrid::{DecisionId, Door};

use crate::fault::{Fault, Result};
use crate::layout::{Page, Section, fragment};
use crate::parts::case::Placement;
use crate::parts::evidence::{Disclosure, attachment, proof, timeline};
use crate::parts::{decision, empty, heading, link, more, text, time};
use crate::person::Person;

fn door(person: &Person) -> Result<&Door> {
    let shut = "LoopGrid's API is off; set `enabled = true` under `[loopgrid]` in the server's config file";
    person
        .loopgrid()
        .ok_or_else(|| Fault::new(StatusCode::NOT_FOUND, shut))
}

pub(super) fn address(only_waiting: bool, before: Option<DecisionId>) -> String {
    let waiting = only_waiting.then(|| "true".to_owned());
    let before = before.map(|id| id.to_string());
    link("/decisions", [("waiting", waiting), ("before", before)])
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Filters {
    waiting: bool,
    before: Option<String>,
}

pub(super) async fn list(
    person: Person,
    Query(Filters { waiting, before }): Query<Filters>,
) -> Page {
    let before = before.map(|id| id.parse()).transpose()?;
    let listing = door(&person)?
        .decisions(&person.caller, waiting, before)
        .await?;
    person.page(Section::Decisions, "Decisions", html! {
        (heading("Decisions", "What LoopGrid's clients have recorded, the newest first."))
        nav.tabs aria-label="Decisions" {
            @for (only_waiting, name) in [(false, "All"), (true, "Pending")] {
                a href=(address(only_waiting, None)) aria-current=[(only_waiting == waiting).then_some("page")] { (name) }
            }
        }
        @if listing.decisions.is_empty() { (empty("No decision here", html! { "Give a LoopGrid client this server's address, and its decisions will appear." })) }
        @else {
            div.card { table.list {
                thead { tr { th { "Action" } th { "Agent" } th { "Recorded" } th { "State" } } }
                tbody { @for summary in &listing.decisions { tr {
                    th.call scope="row" {
                        a.tool href={ "/decisions/" (summary.id()) } { (decision::title(summary)) }
                        span.preview { (text(&format!("{:.200}", summary.part("proposed_action").exact()))) }
                    }
                    td { (text(summary.agent())) }
                    td.faint { (time(summary.created_at())) }
                    td.end { (decision::stage(summary)) }
                } } }
            } }
        }
        (more(listing.next.map(|id| address(waiting, Some(id))), "Older ones"))
    }).await
}

pub(super) async fn show(person: Person, Path(id): Path<String>) -> Page {
    let id: DecisionId = id.parse()?;
    let door = door(&person)?;
    let caller = &person.caller;
    let summary = door.summary(caller, id.clone()).await?;
    let report = door.report(caller, id.clone()).await?;
    let parts = [
        ("agent", "Agent"),
        ("model", "Model"),
        ("metadata", "Metadata"),
    ];
    let parts = parts.map(|(name, label)| (label, summary.part(name)));
    person.page(Section::Decisions, "Decision", html! {
        header.top { p.crumb { a href="/decisions" { "Decisions" } " / " code { (id) } } h1.unseen { "Decision" } }
        div.columns {
            div.stack { (decision::card(&person, &summary, Placement::Alone)) (timeline(&report)) }
            div.stack {
                (proof(&format!("/decisions/{id}"), &report, html! {}))
                @if parts.iter().any(|(_, part)| !part.is_empty()) {
                    section.card.padded {
                        h2 { "Details" }
                        @for (label, part) in parts.iter().filter(|(_, part)| !part.is_empty()) {
                            details { summary { (label) ", as the host states it" } (decision::shown(part)) }
                        }
                    }
                }
            }
        }
    }).await
}

pub(super) async fn card(person: Person, Path(id): Path<String>) -> Page {
    let summary = door(&person)?.summary(&person.caller, id.parse()?).await?;
    Ok(fragment(decision::card(
        &person,
        &summary,
        Placement::Inbox,
    )))
}

#[derive(Deserialize)]
pub(super) struct Answer {
    reason: String,
    answer: String,
    assertion: Option<Assertion>,
}

/// Approves or rejects a decision. An approval here is always signed, so a stolen cookie approves
/// nothing.
pub(super) async fn review(
    person: Person,
    Path(id): Path<String>,
    Json(answer): Json<Answer>,
) -> Page {
    let approval = match (answer.answer.as_str(), answer.assertion) {
        ("reject", _) => None,
        ("approve", Some(signed)) => {
            signed.ceremony.check_origin(&person.console.site.origin)?;
            Some(signed)
        }
        _ => {
            return Err(Fault::invalid(
                "an approval must be signed with your passkey",
            ));
        }
    };
    door(&person)?
        .answer(&person.caller, id.parse()?, approval, answer.reason)
        .await?;
    card(person, Path(id)).await
}

pub(super) async fn download(
    person: Person,
    Path(id): Path<String>,
    Query(disclosure): Query<Disclosure>,
) -> Result<impl IntoResponse> {
    let id: DecisionId = id.parse()?;
    Ok(attachment(
        &id,
        door(&person)?
            .bundle(&person.caller, id.clone(), disclosure.options(true))
            .await?,
    ))
}
