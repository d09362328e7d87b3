//! The list of runs, and the steps of one run.

use axum::extract::{Path, Query};
use maud::{Markup, html};
use serde::Deserialize;
use wardkey_evidence::{Hash, Timestamp};
use wardkey_policy::record::{Completion, Ending};
use wardkey_query::GateQueries;
use wardkey_query::{RunStep, RunSummary};

use crate::layout::{Page, Section};
use crate::parts::chart::waterfall;
use crate::parts::{self, dollars, duration, empty, heading, more, number, prose, text, time};
use crate::person::Person;

#[derive(Deserialize)]
pub(super) struct Paging {
    before: Option<u64>,
    #[serde(default)]
    after: u64,
}

pub(super) async fn list(person: Person, Query(Paging { before, .. }): Query<Paging>) -> Page {
    person
        .gate()
        .queries()
        .refresh_index(&person.caller)
        .await?;
    let (runs, next) = person.gate().queries().runs(&person.caller, before).await?;
    person.page(Section::Runs, "Runs", html! {
        (heading("Runs", "Each turn of an agent, with its sub-agents: what it asked of models and tools, and what that cost."))
        @if runs.is_empty() { (empty("No run yet", html! { "A run appears with its first model call or tool call." })) }
        @else {
            div.card { table.list {
                thead { tr { th { "Run" } th { "Agent" } th { "Began" } @for name in ["Model calls", "Tool calls", "Tokens"] { th.figure.wide { (name) } } th.figure { "Cost" } } }
                tbody { @for run in &runs { tr {
                    th scope="row" { a.tool href={ "/runs/" (run.id) } { (name(run)) } @if run.blocks > 0 { " " span.badge.bad { "blocked" } } }
                    td { (text(&run.agent)) }
                    td.faint { (time(run.started_at)) }
                    @for count in [run.model_calls, run.tool_calls, run.spend.tokens] { td.figure.wide { (number(count)) } }
                    td.figure.end { (dollars(run.spend.nanousd)) }
                } } }
            } }
        }
        (more(next.map(|seq| format!("/runs?before={seq}")), "Older ones"))
    }).await
}

pub(super) async fn show(
    person: Person,
    Path(id): Path<Hash>,
    Query(Paging { after, .. }): Query<Paging>,
) -> Page {
    person
        .gate()
        .queries()
        .refresh_index(&person.caller)
        .await?;
    let (run, steps, next) = person
        .gate()
        .queries()
        .run(&person.caller, id, after)
        .await?;
    let totals = [
        ("Model calls", number(run.model_calls)),
        ("Tool calls", number(run.tool_calls)),
        ("Tokens", number(run.spend.tokens)),
        ("Cost", dollars(run.spend.nanousd)),
        ("Took", duration(seconds(run.started_at, run.last_at))),
    ];
    person.page(Section::Runs, "Run", html! {
        header.top { p.crumb { a href="/runs" { "Runs" } } h1 { (name(&run)) } p { (text(&run.agent)) " · " (time(run.started_at)) } }
        dl.totals { @for (name, figure) in totals { div.card { dt { (name) } dd { (figure) } } } }
        ol.steps { @for (at, step) in &steps {
            li {
                span.offset { "+" (duration(seconds(run.started_at, *at))) }
                div.card.padded { @match step {
                    RunStep::Model(call) => (model_call(call)),
                    RunStep::Pipeline(pipeline) => { header { h2 { "Processors" } } (waterfall(&pipeline.processors)) }
                    RunStep::Action(row) => {
                        header { h2.call { (parts::call(row)) } (parts::state(&row.summary.action)) }
                        p.faint { (prose(&row.summary.reason)) }
                    }
                } }
            }
        } }
        (more(next.map(|seq| format!("/runs/{id}?after={seq}")), "Later steps"))
    }).await
}

fn model_call(call: &Completion) -> Markup {
    let tokens = [(call.input_tokens, "in"), (call.output_tokens, "out")].into_iter();
    let charged = call.charged.filter(|charged| charged.nanousd > 0);
    let guessed = charged.map(|charged| format!("{} (a guess)", dollars(charged.nanousd)));
    let mut figures: Vec<String> = tokens
        .filter_map(|(count, way)| Some(format!("{} tokens {way}", number(count?))))
        .collect();
    if let Some(cost) = call.cost_nanousd.map(dollars).or(guessed) {
        figures.push(cost);
    }
    if !call.provider_calls.is_empty() {
        figures.push(format!(
            "the provider ran {}",
            call.provider_calls.join(", ")
        ));
    }
    html! {
        header {
            div { h2 { (text(&call.model)) } p.faint { (text(&figures.join(" · "))) } }
            @match call.ending {
                Some(ending @ (Ending::Blocked | Ending::Failed)) => span.badge.bad { (ending) },
                Some(ending) => span.badge.plain { (ending) },
                None => span.badge.plain { "reported by the host" },
            }
        }
        @if !call.processors.is_empty() { (waterfall(&call.processors)) }
    }
}

fn name(run: &RunSummary) -> Markup {
    text(&run.name.clone().unwrap_or_else(|| format!("{:.8}", run.id)))
}

fn seconds(from: Timestamp, to: Timestamp) -> f64 {
    (to.as_micros() - from.as_micros()) as f64 / 1e6
}
