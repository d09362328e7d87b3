//! The queues of held actions and decisions, and of actions whose effect is not known.

use axum::Json;
use axum::extract::{Path, Query};
use axum::response::Html;
use maud::{Markup, html};
use serde::Deserialize;
use wardkey_evidence::passkey::Assertion;
use wardkey_gate::{ActionId, Review, ReviewDecision};
use wardkey_loopgrid::Listing;
use wardkey_policy::{CallDigest, Permission};
use wardkey_query::GateQueries;

use super::decisions;
use crate::fault::{Fault, Result};
use crate::layout::{Page, Section, fragment};
use crate::parts::case::{self, Placement};
use crate::parts::{decision, empty, lag, link, more};
use crate::person::Person;
use crate::pulse::{Pulse, count};

#[derive(Deserialize)]
pub(super) struct Paging {
    before: Option<String>,
}

impl Paging {
    fn before(&self) -> Result<Option<ActionId>> {
        Ok(self.before.as_deref().map(str::parse).transpose()?)
    }

    /// What follows a queue's cards at `path`. `if_empty` is for its first page.
    fn ending(&self, path: &str, if_empty: Markup, next: Option<ActionId>) -> Markup {
        html! {
            @if self.before.is_some() { (empty("No older one is left", html! { "Newer ones may wait. " a href=(path) { "Go to the newest" } "." })) }
            @else { (if_empty) }
            p #unlisted .more hidden { a.button href=(path) { "More are waiting. Load the list again" } }
            div #older data-part { (more(next.map(|id| link(path, [("before", Some(id.to_string()))])), "Older ones")) }
        }
    }
}

/// The inbox's page for the queue at `path`: the tabs of all three queues, and `content`.
pub(super) fn queue(person: &Person, pulse: &Pulse, path: &str, content: Markup) -> Html<String> {
    let tabs = [
        ("/", "To approve", count("held", pulse.held)),
        (
            "/unsettled",
            "To reconcile",
            count("unsettled", pulse.unsettled),
        ),
        ("/tools", "Changed tools", count("changes", pulse.changes)),
    ];
    person.frame(pulse, Section::Inbox, "Inbox", html! {
        header.top { h1 { "Inbox" } }
        nav.tabs aria-label="Queues" {
            @for (tab_path, name, count) in tabs.into_iter().filter(|(path, ..)| *path != "/tools" || person.may(Permission::ReadAll)) { a href=(tab_path) aria-current=[(tab_path == path).then_some("page")] { (name) " " (count) } }
        }
        (content)
    })
}

pub(super) async fn held(person: Person, Query(paging): Query<Paging>) -> Page {
    let pulse = Pulse::take(&person).await?;
    let inbox = person
        .gate()
        .queries()
        .inbox(&person.caller, paging.before()?)
        .await?;
    let waiting = match person.loopgrid().filter(|_| paging.before.is_none()) {
        Some(door) => door.decisions(&person.caller, true, None).await?,
        None => Listing::default(),
    };
    let if_empty = empty(
        "Nothing waits for your approval",
        html! { "When the policy holds a call, it appears here at once." },
    );
    Ok(queue(
        &person,
        &pulse,
        "/",
        html! {
            div #cases.stack data-live="held" {
                @for case in &inbox.cases { (case::card(&person, case, Placement::Inbox)?) }
                @for summary in &waiting.decisions { (decision::card(&person, summary, Placement::Inbox)) }
            }
            (paging.ending("/", if_empty, inbox.next))
            div #older-decisions data-part { (more(waiting.next.map(|id| decisions::address(true, Some(id))), "Older decisions")) }
        },
    ))
}

pub(super) async fn unsettled(person: Person, Query(paging): Query<Paging>) -> Page {
    let pulse = Pulse::take(&person).await?;
    let queries = person.gate().queries();
    let behind = queries.refresh_index(&person.caller).await?;
    let inbox = queries.unsettled(&person.caller, paging.before()?).await?;
    let if_empty = empty(
        "Nothing to reconcile",
        html! {
            "A write that fails or gets no answer may still have taken effect, and waits here until somebody finds out. "
            "A call that the model gateway released and never heard of again is not listed: it stays "
            a href="/actions?state=claimed" { "claimed" } "."
        },
    );
    Ok(queue(
        &person,
        &pulse,
        "/unsettled",
        html! {
            div #lag data-part { (lag(behind)) }
            div #cases.stack data-live="unsettled" { @for case in &inbox.cases { (case::card(&person, case, Placement::Unsettled)?) } }
            (paging.ending("/unsettled", if_empty, inbox.next))
        },
    ))
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Queue {
    unsettled: bool,
}

pub(super) async fn card(
    person: Person,
    Path(id): Path<String>,
    Query(queue): Query<Queue>,
) -> Page {
    let placement = if queue.unsettled {
        Placement::Unsettled
    } else {
        Placement::Inbox
    };
    case_card(&person, &id, placement).await
}

pub(super) async fn case_card(person: &Person, id: &str, placement: Placement) -> Page {
    let case = person
        .gate()
        .queries()
        .case(&person.caller, id.parse()?)
        .await?;
    case::card(person, &case, placement).map(fragment)
}

#[derive(Deserialize)]
pub(super) struct Answer {
    digest: CallDigest,
    reason: String,
    #[serde(default)]
    message: Option<String>,
    /// `reject`, `remember`, or the number of uses that are approved.
    answer: String,
    assertion: Option<Assertion>,
}

/// Approves or rejects an action. An approval here is always signed, so a stolen cookie approves
/// nothing.
pub(super) async fn review(
    person: Person,
    Path(id): Path<String>,
    Json(answer): Json<Answer>,
) -> Page {
    let Answer {
        digest,
        reason,
        message,
        answer,
        assertion,
    } = answer;
    let remember = answer == "remember";
    let uses = if remember {
        Some(1)
    } else {
        answer.parse().ok()
    };
    let (decision, uses) = match (uses, &assertion) {
        (None, _) if answer == "reject" => (ReviewDecision::Reject, None),
        (uses @ Some(_), Some(signed)) => {
            signed.ceremony.check_origin(&person.console.site.origin)?;
            (ReviewDecision::Approve, uses)
        }
        _ => {
            return Err(Fault::invalid(
                "an approval must be signed with your passkey",
            ));
        }
    };
    let review = Review {
        decision,
        digest,
        reason,
        message,
        uses,
        remember,
        reviewer: None,
        assertion,
    };
    person
        .gate()
        .for_people()
        .review(&person.caller, id.parse()?, review)
        .await?;
    case_card(&person, &id, Placement::Inbox).await
}
