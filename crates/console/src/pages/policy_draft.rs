//! A draft of the policy: what it would have changed, and its activation.

use axum::Json;
use axum::http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;
use wardkey_gate::ActivePolicy;
use wardkey_policy::{Permission, Policy};
use wardkey_query::{Difference, GateQueries, Replay};

use crate::fault::{Fault, Result};
use crate::layout::{Page, fragment};
use crate::parts::{self, alert, decision, number, prose, text};
use crate::person::Person;

pub(super) fn form(source: &str) -> Markup {
    html! {
        h2 #draft.section { "What would a draft have changed?" }
        div.halves {
            form.card.padded.fields data-post="/policy" data-into="replay" {
                label { "Edit this version, or paste a config file" textarea.source name="source" rows="16" spellcheck="false" { (source) } }
                label { "Try it on the latest" select name="count" { @for count in [100, 1_000, 10_000] { option value=(count) selected[count == 1_000] { (number(count)) " actions" } } } }
                p.buttons { button.primary { "Try the draft" } button type="button" data-save="source" data-name="policy.toml" { "Download it" } }
                (alert())
            }
            section.card.padded {
                h2 { "Differences" }
                div #replay aria-live="polite" {}
                p.note { "Each action is judged again on the facts of its first verdict, so what an agent would have done next is not covered. Trying activates nothing." }
            }
        }
    }
}

async fn compile(person: &Person, source: String) -> Result<(Policy, Vec<String>)> {
    let compile = person.console.doors.compile_draft;
    let compiled = tokio::task::spawn_blocking(move || compile(&source));
    compiled
        .await
        .map_err(Fault::invalid)?
        .map_err(Fault::invalid)
}

#[derive(Deserialize)]
pub(super) struct Draft {
    source: String,
    count: String,
}

pub(super) async fn replay(person: Person, Json(Draft { source, count }): Json<Draft>) -> Page {
    let (draft, warnings) = compile(&person, source.clone()).await?;
    let active = person.gate().policy(&person.caller).await?;
    let is_active = draft.digest() == active.id.digest;
    let count = count.parse().map_err(Fault::invalid)?;
    let Replay {
        judged,
        erased,
        changes,
        differences,
    } = person
        .gate()
        .queries()
        .replay(&person.caller, draft, count)
        .await?;
    let changed: usize = changes.iter().map(|(.., count)| count).sum();
    let result = format!("{} of {}", number(changed as u64), number(judged as u64));
    Ok(fragment(html! {
        @for warning in &warnings { p.banner.mild { (text(warning)) } }
        p { strong { (result) } " verdicts would have differed." @if erased > 0 { " " (erased) " more actions are erased." } }
        @if is_active { p.faint { "This is the active policy." } }
        @else if person.may(Permission::Administer) { (activation(&source, &active, &result)) }
        ul.changes { @for (from, to, count) in changes { li { (decision(from)) " to " (decision(to)) " " strong { (number(count as u64)) } } } }
        ol.differences { @for Difference { row, was, ruling } in &differences { li {
            div.call { (parts::call(row)) }
            p { (decision(*was)) " to " (decision(ruling.verdict.decision)) " " span.faint { (prose(&ruling.reason)) } }
        } } }
        @if changed > differences.len() { p.faint { "These are the newest " (differences.len()) "." } }
    }))
}

/// The form that activates the very text that was tried.
fn activation(source: &str, active: &ActivePolicy, result: &str) -> Markup {
    let version = active.id.version;
    html! {
        form data-post="/policy/activate" data-then="/policy"
            data-confirm={ "Replace policy version " (version) " with this draft, for every agent?\n\n" (result) " past verdicts would have differed." } {
            input type="hidden" name="source" value=(source);
            input type="hidden" name="replaces" value=(version);
            button.primary { "Activate this draft" }
            (alert())
        }
    }
}

#[derive(Deserialize)]
pub(super) struct Activation {
    source: String,
    /// The version that was active when the draft was tried.
    replaces: String,
}

pub(super) async fn activate(
    person: Person,
    Json(Activation { source, replaces }): Json<Activation>,
) -> Result<StatusCode> {
    person.caller.require(Permission::Administer)?;
    let (draft, _) = compile(&person, source).await?;
    let active = person.gate().policy(&person.caller).await?.id;
    if active.version.to_string() != replaces && active.digest != draft.digest() {
        let message = format_args!(
            "version {} has been activated since you tried this draft; read it, and try the draft again",
            active.version
        );
        return Err(Fault::new(StatusCode::CONFLICT, message));
    }
    person
        .gate()
        .for_admins()
        .activate(&person.caller, draft)
        .await?;
    person.console.doors.mcp.announce_tools();
    Ok(StatusCode::NO_CONTENT)
}
