//! Each pipeline as a diagram, and the playground.

use axum::Json;
use axum::extract::Query;
use axum::response::IntoResponse;
use futures_util::stream;
use maud::{Markup, html};
use serde::Deserialize;
use tokio::sync::mpsc;
use wardkey_policy::Permission;
use wardkey_policy::record::Notice;
use wardkey_processors::{Outline, Phase, Role};
use wardkey_query::{ChangeKind, GateQueries};
use wardkey_runtime::playground::{Effect, Trial};

use crate::fault::Result;
use crate::layout::{Page, Section, pieces};
use crate::parts::{alert, conduct, duration, empty, heading, link, text, time};
use crate::person::Person;
use crate::text::sentence;

const QUEUED_EFFECTS: usize = 2_048;

#[derive(Deserialize)]
pub(super) struct Chosen {
    name: Option<String>,
}

pub(super) async fn show(person: Person, Query(Chosen { name }): Query<Chosen>) -> Page {
    let all = person.console.doors.runtime.outlines(&person.caller);
    let active = person.gate().policy(&person.caller).await?;
    let queries = person.gate().queries();
    queries.refresh_index(&person.caller).await?;
    let configs = queries.changes(&person.caller, ChangeKind::Config).await?;
    let chosen = all
        .iter()
        .find(|(listed, _)| Some(listed) == name.as_ref())
        .or(all.first());
    person.page(Section::Pipelines, "Pipelines", html! {
        (heading("Pipelines", "What checks and changes each phase of an agent's loop."))
        @if let Some((name, phases)) = chosen {
            @let agents = active.policy.document().agents.iter().filter(|(_, agent)| agent.pipeline.as_ref() == Some(name));
            @let users = Vec::from_iter(agents.map(|(agent, _)| agent.as_str()).chain((name == "default").then_some("any agent that names no other")));
            nav.tabs aria-label="Pipelines" {
                @for (listed, _) in &all { a href=(link("/pipelines", [("name", Some(listed.clone()))])) aria-current=[(listed == name).then_some("page")] { (text(listed)) } }
            }
            p.faint { @if users.is_empty() { "No agent names it, but an adapter may." } @else { "It runs for " (text(&users.join(", "))) "." } }
            ol.diagram { @for (phase, items) in phases {
                @if *phase == Phase::OutputStream { li.model { "Model" } }
                li.card.idle[items.is_empty()] { h2 { (phase) } p.faint { (purpose(*phase)) } (outline(items)) }
            } }
            h2.section { "Playground" }
            @if person.may(Permission::TryPipelines) { (playground(name)) } @else { p.faint { "A reviewer or an admin can try it here." } }
        } @else {
            (empty("No pipeline yet", html! { "Add " code { "[processors.NAME]" } " and " code { "[pipelines.default]" } " to the server's config file." }))
        }
        @if !configs.is_empty() {
            h2.section { "The latest changes of the server's config" }
            ol.history.card.padded { @for change in &configs { @if let Notice::ConfigApplied { version, changed } = &change.notice {
                li { strong { "Version " (version) } ": " (text(&changed.join(", "))) span.faint { (time(change.at)) } }
            } } }
        }
    }).await
}

fn purpose(phase: Phase) -> &'static str {
    match phase {
        Phase::Input => "The user's message",
        Phase::ToolResult => "Each tool's result",
        Phase::InputStep => "Before each call",
        Phase::OutputStream => "The reply, as it comes",
        Phase::OutputStep => "After each call",
        Phase::OutputResult => "The final answer",
    }
}

fn outline(items: &[Outline]) -> Markup {
    html! { @if !items.is_empty() { ol.outline { @for item in items { @match item {
        Outline::One { name, kind, fails_open } => li.processor {
            strong { (text(name)) }
            @if kind != name { span { (text(kind)) } }
            @if *fails_open { span { "fails open" } }
        },
        Outline::Parallel(items) => li.group { span { "at once" } (outline(items)) },
        Outline::When(condition, items) => li.group { span { "when " code { (text(condition)) } } (outline(items)) },
    } } } } }
}

fn playground(pipeline: &str) -> Markup {
    html! {
        div.halves {
            form.card.padded.fields data-post="/pipelines" data-into="effects" {
                input type="hidden" name="pipeline" value=(pipeline);
                label { "The user says" textarea name="message" rows="3" required { "Hi, I am jo@example.com. Please refund my card 4111 1111 1111 1111." } }
                label { "A tool returns " span.faint { "(optional)" } textarea name="result" rows="2" {} }
                label { "The model replies " span.faint { "(optional)" } textarea name="reply" rows="2" {} }
                label { "Or ask this model " span.faint { "(optional)" } input name="model" autocomplete="off"; }
                p.faint { "A model that judges is really asked, and paid for. No webhook is sent." }
                button.primary { "Send it through" }
                (alert())
            }
            section.card.padded { h2 { "Effects" } ol #effects.effects aria-live="polite" {} }
        }
    }
}

/// Runs a trial in the playground, and streams each effect as a piece of HTML.
pub(super) async fn run_trial(
    person: Person,
    Json(trial): Json<Trial>,
) -> Result<impl IntoResponse> {
    person.caller.require(Permission::TryPipelines)?;
    let (sender, effects) = mpsc::channel(QUEUED_EFFECTS);
    tokio::spawn(async move {
        let end = tokio::select! {
            outcome = person.console.doors.runtime.run_trial(&person.caller, trial, &sender) => outcome,
            () = sender.closed() => return,
        };
        let last = match end {
            Ok(()) => Effect::Ended,
            Err(failure) => Effect::Stopped(failure.message),
        };
        let _ = sender.send(last).await;
    });
    Ok(pieces(stream::unfold(effects, async |mut effects| {
        Some((effect(effects.recv().await?), effects))
    })))
}

fn effect(effect: Effect) -> Markup {
    html! { @match effect {
        Effect::Began(phase) => li.phase { (phase) },
        Effect::Ran(trace) => li.ran { strong { (text(&trace.name)) } span.faint { (duration(trace.micros as f64 / 1e6)) } (conduct(trace.outcome)) },
        Effect::Emitted(event) => li.faint {
            (text(&event.processor.unwrap_or_default())) ": " (text(&event.kind))
            @if !event.data.is_null() { " " code { (text(&event.data.to_string())) } }
        },
        Effect::Replied(words) => li.said { span.faint { "Model, before the processors" } p { (text(&words)) } },
        Effect::Text(role, words) => li.said {
            span.faint { @match role { Role::System => "Instructions", Role::User => "User", Role::Assistant => "Model", Role::Tool => "Tool" } }
            p { (text(&words)) }
        },
        Effect::Stopped(why) => li.banner { (text(&sentence(&why))) },
        Effect::Ended => li.phase { "Nothing was blocked" },
    } }
}
