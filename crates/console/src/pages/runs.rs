//! The list of runs, and the steps of one run.

use axum::extract::{Path, Query};
use maud::{Markup, html};
use serde::Deserialize;
use wardkey_evidence::{Hash, Timestamp};
use wardkey_policy::Policy;
use wardkey_policy::record::{Completion, Conduct, Costs, Ending, Trace};
use wardkey_query::{FoundRuns, GateQueries, RunSearch, RunStep, RunSummary};

use crate::layout::{Page, Section};
use crate::parts::chart::waterfall;
use crate::parts::filters::Filters;
use crate::parts::{
    self, beyond_known, dollars, duration, empty, heading, lag, link, more, number, prose, text,
    time,
};
use crate::person::Person;

const BLOCKED: &str = "blocked";

pub(super) async fn list(person: Person, Query(filters): Query<Filters>) -> Page {
    let search = RunSearch {
        question: filters.question()?,
        is_blocked: filters.state == BLOCKED,
        before: filters.before()?,
        limit: None,
    };
    let queries = person.gate().queries();
    let behind = queries.refresh_index(&person.caller).await?;
    let FoundRuns { runs, next } = queries.runs(&person.caller, search).await?;
    let policy = person.policy().await?;
    person.page(Section::Runs, "Runs", html! {
        (heading("Runs", "Each turn of an agent, with its sub-agents: what it asked of models and tools, and what that cost."))
        (filters.form("/runs", "A user, a session or a run", &[BLOCKED], policy.as_deref().map(Policy::document)))
        (lag(behind))
        @if !runs.is_empty() {
            div.card { table.list {
                thead { tr { th { "Run" } th { "Agent and end user" } th { "Began" } @for name in ["Model calls", "Tool calls", "Tokens"] { th.figure.wide { (name) } } th.figure { "Cost" } } }
                tbody { @for run in &runs { tr {
                    th scope="row" { a.tool href={ "/runs/" (run.id) } { (name(run)) } @if run.blocks > 0 { " " span.badge.bad { (BLOCKED) } } }
                    td { (text(&run.agent)) @if let Some(user) = end_user(run) { " " span.faint.line { "for " (text(user)) } } }
                    td.faint { (time(run.started_at)) }
                    @for count in [run.model_calls, run.tool_calls, run.costs.tokens] { td.figure.wide { (number(count)) } }
                    td.figure.end { (dollars(run.costs.known)) @if run.costs.estimated > 0 { " " span.faint.line { "+ " (dollars(run.costs.estimated)) " estimated" } } }
                } } }
            } }
            p.note { "A day filters by when a run began. The cost is that of reported tokens at known prices. Model calls that neither pass the gateway nor are reported are not here." }
        }
        @else if next.is_some() { (empty("None among the latest", html! { "Older runs may match." })) }
        @else if filters.is_empty() { (empty("No run yet", html! { "A run appears with its first model call or tool call." })) }
        @else { (empty("No run matches", html! { "The search finds whole names, and no arguments. A day filters by when a run began." })) }
        (more(next.map(|seq| filters.link("/runs", Some(seq.to_string()))), "Older ones"))
    }).await
}

#[derive(Deserialize)]
pub(super) struct Paging {
    #[serde(default)]
    after: u64,
}

pub(super) async fn show(
    person: Person,
    Path(id): Path<Hash>,
    Query(Paging { after }): Query<Paging>,
) -> Page {
    let queries = person.gate().queries();
    let behind = queries.refresh_index(&person.caller).await?;
    let (run, mut steps, next) = queries.run(&person.caller, id, after).await?;
    steps.sort_by_key(|(began, _)| *began);
    let totals = [
        ("Model calls", number(run.model_calls)),
        ("Tool calls", number(run.tool_calls)),
        ("Tokens", number(run.costs.tokens)),
        ("Cost", dollars(run.costs.known)),
        ("Took", duration(seconds(run.started_at, run.last_at))),
    ];
    person.page(Section::Runs, "Run", html! {
        header.top {
            p.crumb { a href="/runs" { "Runs" } }
            h1 { (name(&run)) }
            p {
                (text(&run.agent))
                @if let Some(user) = end_user(&run) { " for " a href=(link("/runs", [("end_user", Some(user.clone()))])) { (text(user)) } }
                " · " (time(run.started_at))
            }
        }
        (lag(behind))
        dl.totals { @for (name, figure) in totals { div.card { dt { (name) } dd { (figure) } } } }
        p.note.spaced { (beyond_known(&run.costs)) " The time runs to the last model's answer or proposed call." }
        ol.steps { @for (at, step) in &steps {
            li {
                span.offset { "+" (duration(seconds(run.started_at, *at))) }
                div.card.padded { @match step {
                    RunStep::Model(call, why) => { (model_call(call)) (processors(&call.processors, why.as_deref())) }
                    RunStep::Pipeline(pipeline, why) => {
                        header { div { h2 { "Processors" } p.faint { (text(&cost_figures(&pipeline.costs()).join(" · "))) } } }
                        (processors(&pipeline.processors, why.as_deref()))
                    }
                    RunStep::Action(row) => {
                        header { h2.call { (parts::call(row)) } (parts::state(&row.summary.action)) }
                        p.faint { (parts::verdict(&row.summary)) " " (parts::reviewers(&row.summary)) }
                    }
                } }
            }
        } }
        (more(next.map(|seq| format!("/runs/{id}?after={seq}")), "Later steps"))
    }).await
}

fn model_call(call: &Completion) -> Markup {
    let tokens = [(call.input_tokens, "in"), (call.output_tokens, "out")].into_iter();
    let mut figures = Vec::from_iter(
        tokens.filter_map(|(count, way)| Some(format!("{} tokens {way}", number(count?)))),
    );
    figures.extend(cost_figures(&call.costs()));
    figures.extend(call.micros.map(|micros| duration(micros as f64 / 1e6)));
    figures.extend(
        call.config
            .map(|version| format!("config version {version}")),
    );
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
        @if call.ending == Some(Ending::Blocked) && blocker(&call.processors).is_none() { p { "The reply outgrew what its budget had left." } }
    }
}

fn cost_figures(costs: &Costs) -> Vec<String> {
    let figures = [
        (costs.known, ""),
        (costs.estimated, " estimated"),
        (costs.reserved, " more charged to budgets"),
    ];
    let figures = figures.into_iter().filter(|(nanousd, _)| *nanousd > 0);
    figures
        .map(|(nanousd, kind)| format!("{}{kind}", dollars(nanousd)))
        .collect()
}

fn blocker(traces: &[Trace]) -> Option<&Trace> {
    traces
        .iter()
        .find(|trace| matches!(trace.outcome, Conduct::Aborted | Conduct::Failed))
}

/// What a step's processors did, and `why` one of them blocked.
fn processors(traces: &[Trace], why: Option<&str>) -> Markup {
    html! {
        @if let Some(trace) = blocker(traces) {
            p { "Blocked by " strong { (text(&trace.name)) } ". " @match why { Some(why) => (prose(why)), None => "Its reason is not kept." } }
        }
        @if !traces.is_empty() { (waterfall(traces)) }
    }
}

fn end_user(run: &RunSummary) -> Option<&String> {
    run.names.as_ref()?.end_user.as_ref()
}

/// The names that a run's host gave it. Those that the gateway makes up tell a reader nothing.
fn name(run: &RunSummary) -> Markup {
    let is_made_up = |name: &str| {
        name.split_once('_').is_some_and(|(_, digits)| {
            digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
        })
    };
    let names = run
        .names
        .iter()
        .flat_map(|names| [Some(&names.session), names.run.as_ref()])
        .flatten();
    let names = Vec::from_iter(names.map(String::as_str).filter(|name| !is_made_up(name)));
    html! { @if names.is_empty() { (text(&run.agent)) ", " (time(run.started_at)) } @else { (text(&names.join(" / "))) } }
}

fn seconds(from: Timestamp, to: Timestamp) -> f64 {
    (to.as_micros() - from.as_micros()) as f64 / 1e6
}
