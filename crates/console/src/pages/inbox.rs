//! The three queues: held actions and decisions, actions whose effect is not known, and changed
//! tools.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::{Value, json};
use wardkey_evidence::passkey::Assertion;
use wardkey_gate::{ActionId, Change, Review, ReviewDecision};
use wardkey_ledger::Workspace;
use wardkey_loopgrid::Listing;
use wardkey_policy::record::Part;
use wardkey_policy::{CallDigest, Permission};
use wardkey_query::GateQueries;
use wardkey_query::{Found, InboxCounts, Search};

use super::action::reconciliation;
use super::decisions;
use crate::fault::{Fault, Result};
use crate::layout::{Page, Section, fragment};
use crate::parts::case::{self, Placement};
use crate::parts::{self, alert, decision, difference, empty, link, more, text, time};
use crate::person::Person;

#[derive(Deserialize)]
pub(super) struct Paging {
    before: Option<String>,
}

impl Paging {
    fn before(&self) -> Result<Option<ActionId>> {
        Ok(self.before.as_deref().map(str::parse).transpose()?)
    }
}

fn older(path: &str, next: Option<ActionId>) -> Markup {
    more(
        next.map(|id| link(path, [("before", Some(id.to_string()))])),
        "Older ones",
    )
}

async fn find_unsettled(person: &Person, before: Option<ActionId>) -> Result<Found> {
    // A failure is ignored: reviews need no index, and the server's own updates of it report one.
    let _ = person.gate().queries().refresh_index(&person.caller).await;
    Ok(person
        .gate()
        .queries()
        .search(
            &person.caller,
            Search {
                is_unsettled: true,
                before,
                ..Search::default()
            },
        )
        .await?)
}

/// The inbox's page for the queue at `path`: the tabs of all three queues, and `content`.
async fn queue(person: &Person, path: &str, unsettled: &Found, content: Markup) -> Page {
    let changes = if *person.caller.workspace() == Workspace::default() {
        person
            .console
            .doors
            .mcp
            .changes(&person.caller)
            .await?
            .len()
    } else {
        0
    };
    let tabs = [
        ("/", "To approve", 0),
        ("/unsettled", "To reconcile", unsettled.rows.len()),
        ("/tools", "Changed tools", changes),
    ];
    person.page(Section::Inbox, "Inbox", html! {
        header.top { h1 { "Inbox" } }
        nav.tabs aria-label="Queues" {
            @for (tab_path, name, count) in tabs {
                a href=(tab_path) aria-current=[(tab_path == path).then_some("page")] {
                    (name) @if count > 0 { " " span.count { (count) @if tab_path == "/unsettled" && unsettled.next.is_some() { "+" } } }
                }
            }
        }
        (content)
    }).await
}

pub(super) async fn held(person: Person, Query(paging): Query<Paging>) -> Page {
    let inbox = person
        .gate()
        .queries()
        .inbox(&person.caller, paging.before()?)
        .await?;
    let waiting = match person.loopgrid().filter(|_| paging.before.is_none()) {
        Some(door) => door.decisions(&person.caller, true, None).await?,
        None => Listing::default(),
    };
    queue(&person, "/", &find_unsettled(&person, None).await?, html! {
        div #cases.stack data-live {
            @for case in &inbox.cases { (case::card(&person, case, Placement::Inbox)?) }
            @for summary in &waiting.decisions { (decision::card(&person, summary, Placement::Inbox)) }
        }
        (empty("Nothing waits for you", html! { "When the policy holds a call, it appears here at once." }))
        p #unlisted .more hidden { a.button href="/" { "More are waiting. Load the list again" } }
        (older("/", inbox.next))
        (more(waiting.next.map(|id| decisions::address(true, Some(id))), "Older decisions"))
    }).await
}

/// The counts by which the script tells that the inbox has changed.
pub(super) async fn pulse(person: Person) -> Result<Json<Value>> {
    let InboxCounts {
        held,
        awaited,
        events,
    } = person.inbox_counts().await?;
    Ok(Json(
        json!({ "held": held, "awaited": awaited, "events": events }),
    ))
}

pub(super) async fn card(person: Person, Path(id): Path<String>) -> Page {
    case::card(
        &person,
        &person
            .gate()
            .queries()
            .case(&person.caller, id.parse()?)
            .await?,
        Placement::Inbox,
    )
    .map(fragment)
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
    card(person, Path(id)).await
}

pub(super) async fn unsettled(person: Person, Query(paging): Query<Paging>) -> Page {
    let found = find_unsettled(&person, paging.before()?).await?;
    queue(&person, "/unsettled", &found, html! {
        div.stack { @for row in &found.rows {
            @let action = &row.summary.action;
            article.card.case {
                header {
                    div { h2.call { (parts::call(row)) } p.faint { strong { (text(action.agent())) } " asked · " (time(action.created_at())) } }
                    div.marks { (parts::state(action)) }
                }
                footer { (reconciliation(&person, &row.summary)) }
            }
        } }
        (empty("Every outcome is known", html! { "A write that fails or gets no answer may still have taken effect. It waits here until somebody finds out." }))
        (older("/unsettled", found.next.clone()))
    }).await
}

pub(super) async fn changes(person: Person) -> Page {
    let is_operator = *person.caller.workspace() == Workspace::default();
    let (servers, changes) = if is_operator {
        person
            .console
            .doors
            .mcp
            .refresh_health(&person.caller)
            .await?
    } else {
        Default::default()
    };
    queue(&person, "/tools", &find_unsettled(&person, None).await?, html! {
        div.stack { @for change in &changes { (change_card(&person, change)) } }
        (empty("No tool has changed", html! { "A tool of an MCP server that changes is out of service until somebody approves the difference here." }))
        @if !servers.is_empty() {
            h2.section { "MCP servers" }
            div.card { table.list {
                thead { tr { th { "Server" } th { "Tools in service" } th { "Status" } } }
                tbody { @for server in &servers { tr {
                    th scope="row" { (server.name) }
                    td.faint { @match &server.cause { Some(cause) => (text(cause)), None => (server.tools.join(", ")) } }
                    td.end { span.badge.good[server.status == "up"].wait[server.status != "up"] { (server.status) } }
                } } }
            } }
        }
    }).await
}

fn change_card(
    person: &Person,
    Change {
        definition,
        pinned,
        offered,
    }: &Change,
) -> Markup {
    let lines = |json: &str| match serde_json::from_str(json) {
        Ok(Value::String(words)) => words + "\n",
        Ok(other) => format!("{other:#}\n"),
        Err(_) => json.to_owned(),
    };
    let (name, what) = match &definition.part {
        Part::Tool(tool) => (
            format!("{}_{tool}", definition.server),
            "This tool is out of service.",
        ),
        Part::Instructions => (
            format!("{}: instructions", definition.server),
            "All of this server's tools are out of service.",
        ),
        Part::Launch => (
            format!("{}: launch", definition.server),
            "This server is not started.",
        ),
    };
    html! {
        article.card.case {
            header { div { h2 { (text(&name)) } p.faint { (what) } } div.marks { span.badge.wait { @if pinned.is_some() { "changed" } @else { "new" } } } }
            div.body { (difference(&pinned.as_deref().map(lines).unwrap_or_default(), &lines(offered), None)) }
            @if person.may(Permission::ApproveTools) {
                footer { form.answer data-post="/tools" {
                    p.faint { "A model reads every word of this. Accept it only if you expected the change." }
                    button.primary name="digest" value=(definition.digest) { "Accept the change" }
                    (alert())
                } }
            }
        }
    }
}

/// The form that accepts a changed tool.
#[derive(Deserialize)]
pub(super) struct Accepted {
    digest: String,
}

pub(super) async fn approve_change(
    person: Person,
    Json(Accepted { digest }): Json<Accepted>,
) -> Result<StatusCode> {
    person
        .console
        .doors
        .mcp
        .approve(&person.caller, vec![digest])
        .await?;
    Ok(StatusCode::NO_CONTENT)
}
