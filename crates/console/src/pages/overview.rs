//! The charts, and what causes holds.

use axum::extract::Query;
use maud::{Markup, html};
use serde::Deserialize;
use wardkey_policy::Permission;
use wardkey_policy::record::Costs;
use wardkey_query::{GateQueries, Holds, Period, Span};

use super::{halts, integrity};
use crate::layout::{Page, Section};
use crate::parts::chart::{Series, bars};
use crate::parts::{beyond_known, dollars, duration, heading, lag, link, number, prose, text};
use crate::person::Person;

const SPANS: [(Span, &str, &str); 3] = [
    (Span::Minutes, "minutes", "15 minutes"),
    (Span::Day, "day", "24 hours"),
    (Span::Month, "month", "30 days"),
];
const MAX_HOLDS_SHOWN: usize = 20;

#[derive(Deserialize)]
pub(super) struct Chosen {
    span: Option<Span>,
}

pub(super) async fn show(person: Person, Query(Chosen { span }): Query<Chosen>) -> Page {
    if !person.may(Permission::ReadAll) {
        let about = "You are limited to some agents, so this shows only their halts.";
        let content = html! { (heading("Overview", about)) (halts::card(&person).await?) };
        return person.page(Section::Overview, "Overview", content).await;
    }
    let queries = person.gate().queries();
    queries.refresh_index(&person.caller).await?;
    let figures = queries.figures(&person.caller, span).await?;
    let ledger = integrity::card(&person).await?;
    let halts = halts::card(&person).await?;
    person.page(Section::Overview, "Overview", html! {
        header.top { h1 { "Overview" } @if person.loopgrid().is_some() { p { "LoopGrid's decisions are not counted here." } } }
        nav.tabs aria-label="Span" {
            @for (choice, word, name) in SPANS { a href={ "/overview?span=" (word) } aria-current=[(choice == figures.span).then_some("page")] { (name) } }
        }
        (lag(figures.behind))
        div.charts { (charts(&figures.periods)) }
        div.stack { (holds(&figures.holds)) div.halves { (ledger) (halts) } }
    }).await
}

fn charts(periods: &[Period]) -> Markup {
    let sum = |figure: fn(&Period) -> u64| periods.iter().map(figure).sum::<u64>();
    let verdicts: [Series; 3] = [
        ("Allowed", "good", |period| period.allowed as f64),
        ("Held", "wait", |period| period.held as f64),
        ("Denied", "bad", |period| period.denied as f64),
    ];
    let spend: [Series; 1] = [("Spend", "info", |period| period.costs.known as f64)];
    let waits: [Series; 1] = [("Mean wait", "wait", |period| {
        period.review_micros as f64 / 1e6 / period.reviews.max(1) as f64
    })];
    let costs = periods
        .iter()
        .fold(Costs::default(), |sum, period| sum.plus(period.costs));
    let unenforced = sum(|period| period.unenforced);
    let reviews = sum(|period| period.reviews);
    let waited = sum(|period| period.review_micros) as f64 / 1e6;
    html! {
        (bars("Verdicts", &number(sum(|period| period.allowed + period.held + period.denied)), periods, &verdicts, |count| number(count as u64), html! {
            "Each action's first verdict." @if unenforced > 0 { " " (number(unenforced)) " of the holds and denials were not enforced." }
        }))
        (bars("Model spend", &dollars(costs.known), periods, &spend, |nanousd| dollars(nanousd as u64), html! {
            "Reported tokens at known prices. " (beyond_known(&costs))
        }))
        (bars("Mean time to a review", &if reviews == 0 { "None".to_owned() } else { duration(waited / reviews as f64) }, periods, &waits, duration, html! {
            "Only calls that somebody answered."
        }))
    }
}

fn holds(all: &[Holds]) -> Markup {
    html! { section #holds.card {
        h2.inset { "What causes holds" }
        @if all.is_empty() { p.faint.inset { "No call was held in this span." } } @else {
            table.list {
                thead { tr { th { "Why" } th { "Tool" } @for name in ["Held", "Approved", "Rejected", "Lapsed"] { th.figure { (name) } } } }
                tbody { @for holds in all.iter().take(MAX_HOLDS_SHOWN) { tr {
                    th scope="row" {
                        @if holds.reason.is_empty() { "All others" } @else { (prose(&holds.reason)) }
                        @if holds.unenforced > 0 { span.faint.line { (number(holds.unenforced)) " not enforced" } }
                    }
                    td { a href=(link("/actions", [("tool", Some(holds.tool.clone()))])) { (text(&holds.tool)) } }
                    @for (name, count) in [("held", holds.held), ("approved", holds.approved), ("rejected", holds.rejected), ("lapsed", holds.unanswered)] {
                        td.figure { (number(count)) span.narrow { " " (name) } }
                    }
                } } }
            }
            p.note.inset {
                @if all.len() > MAX_HOLDS_SHOWN { "These are the " (MAX_HOLDS_SHOWN) " most frequent of " (all.len()) ". " }
                "A lapsed call expired or was cancelled, and the rest still wait. A hold that is always approved may want a rule: " a href="/policy#draft" { "try a draft" } "."
            }
        }
    } }
}
