//! The charts, the ledger's health and the halt switch.

use axum::Json;
use axum::extract::Query;
use axum::http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;
use wardkey_gate::Halt;
use wardkey_policy::Permission;
use wardkey_query::GateQueries;
use wardkey_query::{Figures, Period, Span};

use crate::fault::Result;
use crate::layout::{Page, Section};
use crate::parts::chart::{Series, bars};
use crate::parts::{alert, dollars, duration, number, prose, text, time};
use crate::person::Person;

const SPANS: [(Span, &str, &str); 3] = [
    (Span::Minutes, "minutes", "15 minutes"),
    (Span::Day, "day", "24 hours"),
    (Span::Month, "month", "30 days"),
];

#[derive(Deserialize)]
pub(super) struct Chosen {
    span: Option<Span>,
}

pub(super) async fn show(person: Person, Query(Chosen { span }): Query<Chosen>) -> Page {
    let gate = person.gate();
    let caller = &person.caller;
    gate.queries().refresh_index(caller).await?;
    let figures = gate.queries().figures(caller, span).await?;
    let halts = gate.for_people().halts(caller).await?;
    person.page(Section::Overview, "Overview", html! {
        header.top { h1 { "Overview" } }
        nav.tabs aria-label="Span" {
            @for (choice, word, name) in SPANS { a href={ "/overview?span=" (word) } aria-current=[(choice == figures.span).then_some("page")] { (name) } }
        }
        div.charts { (charts(&figures.periods)) }
        div.halves { (ledger(&person, &figures)) (switches(&person, &halts)) }
    }).await
}

fn charts(periods: &[Period]) -> Markup {
    let sum = |figure: fn(&Period) -> u64| periods.iter().map(figure).sum::<u64>();
    let verdicts: [Series; 3] = [
        ("Allowed", "good", |period| period.allowed as f64),
        ("Held", "wait", |period| period.held as f64),
        ("Denied", "bad", |period| period.denied as f64),
    ];
    let spend: [Series; 1] = [("Spend", "info", |period| period.spend.nanousd as f64)];
    let waits: [Series; 1] = [("Mean wait", "wait", |period| {
        period.review_micros as f64 / 1e6 / period.reviews.max(1) as f64
    })];
    let reviews = sum(|period| period.reviews);
    let waited = sum(|period| period.review_micros) as f64 / 1e6;
    html! {
        (bars("Verdicts", &number(sum(|period| period.allowed + period.held + period.denied)), periods, &verdicts, |count| number(count as u64)))
        (bars("Model spend", &dollars(sum(|period| period.spend.nanousd)), periods, &spend, |nanousd| dollars(nanousd as u64)))
        (bars("Mean time to a review", &if reviews == 0 { "None".to_owned() } else { duration(waited / reviews as f64) }, periods, &waits, duration))
    }
}

fn ledger(
    person: &Person,
    Figures {
        events,
        behind,
        last_at,
        fault,
        checkpoint,
        ..
    }: &Figures,
) -> Markup {
    html! { section.card.padded {
        h2 { "Ledger " @if fault.is_some() { span.badge.bad { "damaged" } } @else { span.badge.good { "healthy" } } }
        dl.facts {
            dt { "Events" } dd { (number(*events)) }
            dt { "Latest" } dd { (time(*last_at)) }
            dt { "Newest events" } dd { @match fault { Some(fault) => (text(fault)), None => "Signed, and in one chain" } }
            dt { "Search and charts" } dd { @if *behind == 0 { "Up to date" } @else { (number(*behind)) " events behind" } }
            dt { "Signing key" } dd { code { (person.gate().public_key().id()) } }
        }
        details { summary { "Checkpoint" } pre { (checkpoint) } }
        p.faint { "Keep a checkpoint elsewhere. With it, " code { "wardkey audit" } " checks every event, and shows a rewritten past." }
    } }
}

fn switches(person: &Person, halts: &[Halt]) -> Markup {
    html! { section #halts.card.padded {
        h2 { "Halt " @if halts.is_empty() { span.badge.plain { "off" } } @else { span.badge.bad { "halted" } } }
        p.faint { "During a halt every call is denied. A reviewer can start one, and only an admin can lift it." }
        @for Halt { agent, by, since, is_rollback } in halts {
            @if *is_rollback { p { (prose(Halt::ROLLBACK_REMEDY)) } }
            form.row data-post="/halts" {
                input type="hidden" name="agent" value=[agent];
                p { strong { (text(agent.as_deref().unwrap_or("Every agent"))) } span.faint.line { "by " (text(by)) " · " (time(*since)) } }
                @if person.may(Permission::Administer) { button name="lift" value="yes" { "Lift" } }
                (alert())
            }
        }
        @if person.may(Permission::Halt) {
            form.fields data-post="/halts" data-confirm="Deny every call from now on?" {
                label { "Agent " span.faint { "(leave empty for all)" } input name="agent" autocomplete="off"; }
                label { "Reason" input name="reason" maxlength="1000" autocomplete="off"; }
                button.danger { "Halt now" }
                (alert())
            }
        }
    } }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Switch {
    agent: String,
    reason: String,
    lift: Option<String>,
}

/// Starts or lifts a halt, of one agent or of all.
pub(super) async fn switch(
    person: Person,
    Json(Switch {
        agent,
        reason,
        lift,
    }): Json<Switch>,
) -> Result<StatusCode> {
    let agent = Some(agent.trim().to_owned()).filter(|agent| !agent.is_empty());
    if lift.is_some() {
        person
            .gate()
            .for_people()
            .lift_halt(&person.caller, agent, reason)
            .await?;
    } else {
        person
            .gate()
            .for_people()
            .halt(&person.caller, agent, reason)
            .await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
