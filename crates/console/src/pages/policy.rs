//! The active policy and its history.

use axum::extract::Query;
use maud::{Markup, html};
use serde::Deserialize;
use wardkey_gate::GateError;
use wardkey_policy::document::{Document, Impact, Mode, Output, Rule};
use wardkey_query::GateQueries;

use super::policy_draft;
use crate::layout::{Page, Section};
use crate::parts::{decision, difference, more, text, time};
use crate::person::Person;

#[derive(Deserialize)]
pub(super) struct Chosen {
    version: Option<u32>,
}

pub(super) async fn show(person: Person, Query(Chosen { version }): Query<Chosen>) -> Page {
    let gate = person.gate();
    let caller = &person.caller;
    gate.queries().refresh_index(caller).await?;
    let active = gate.policy(caller).await?;
    let version = version.unwrap_or(active.id.version);
    let recorded = if version == active.id.version {
        Some(active.policy.json().clone())
    } else {
        gate.queries().past_policy(caller, version).await?
    };
    let recorded = recorded.ok_or(GateError::NotFound("there is no policy of that version"))?;
    let document: Document = recorded.decode().map_err(GateError::from)?;
    let history = gate
        .queries()
        .activations(caller, version.saturating_add(25))
        .await?;
    let before = gate
        .queries()
        .past_policy(caller, version.saturating_sub(1))
        .await?;
    let source = |document: &Document| {
        toml::to_string(document)
            .or_else(|_| serde_json::to_string_pretty(document))
            .unwrap_or_default()
    };
    person.page(Section::Policy, "Policy", html! {
        header.top {
            h1 { "Policy, version " (version) " " @if version == active.id.version { span.badge.good { "active" } } @else { span.badge.plain { "replaced" } } }
            p { @if document.mode == Mode::Observe { "Observe mode: verdicts are recorded, and no call is held or denied." }
                @else { "Deny beats review, and review beats allow. With no rule, a read is allowed and a write is held." } }
        }
        @if active.other_in_file.is_some() {
            p.banner.mild {
                strong { "The server's config file has another policy" } " than the active version " (active.id.version)
                ". The next edit of the file's policy, however small, replaces this version. To keep it, download it below and put it in the file."
            }
        }
        div.columns {
            div.stack {
                (rules(&document))
                (tools(&document))
                @if let Some(before) = before.and_then(|json| json.decode::<Document>().ok()) {
                    section.card.padded { h2 { "Changes from version " (version - 1) } (difference(&source(&before), &source(&document), Some(3))) }
                }
            }
            section.card.padded {
                h2 { "History" }
                ol.history { @for activation in &history { li {
                    a href={ "/policy?version=" (activation.id.version) } aria-current=[(activation.id.version == version).then_some("page")] { "Version " (activation.id.version) }
                    span.faint { (time(activation.at)) " · " @match &activation.by { Some(name) => (text(name)), None => "config file" } }
                } } }
                (more(history.last().filter(|last| last.id.version > 1).map(|last| format!("/policy?version={}", last.id.version - 1)), "Older ones"))
            }
        }
        (policy_draft::form(&source(&document)))
    }).await
}

fn rules(document: &Document) -> Markup {
    let asks = |rule: &Rule| {
        let count = rule.reviewers.map(|count| format!("{count} reviewers"));
        let parts = [
            count,
            rule.group.as_ref().map(|name| format!("group {name}")),
            rule.passkey.then(|| "passkey".to_owned()),
        ];
        Vec::from_iter(
            parts
                .into_iter()
                .flatten()
                .chain(rule.waive.iter().map(|label| format!("waives {label}"))),
        )
        .join(", ")
    };
    html! { section.card {
        h2.inset { "Rules" }
        @if document.rules.is_empty() { p.faint.inset { "There are none." } } @else { table.list {
            thead { tr { th { "Rule" } th { "Tools" } th { "Then" } } }
            tbody { @for rule in &document.rules { tr {
                th scope="row" { (text(&rule.id)) @if let Some(when) = &rule.when { code.condition { (text(when)) } } }
                td { (text(&rule.tools.join(", "))) span.faint.line { (text(&asks(rule))) } }
                td.end { (decision(rule.then)) }
            } } }
        } }
    } }
}

fn tools(document: &Document) -> Markup {
    html! { section.card {
        h2.inset { "Tools" }
        @if document.entries().next().is_none() { p.faint.inset { "None is declared, so every call is held." } } @else { table.list {
            thead { tr { th { "Tool" } th { "Notes" } th { "Effect" } } }
            tbody { @for (name, tool) in document.entries() {
                @let notes = [
                    (tool.output != Output::Trusted, format!("{} output", tool.output)),
                    (tool.private, "private".to_owned()),
                    (!tool.targets.is_empty(), format!("targets {}", tool.targets.join(", "))),
                    (tool.high_stakes, "high stakes".to_owned()),
                    (tool.once.is_some(), format!("once for {}", tool.once.as_deref().unwrap_or_default())),
                    (tool.undo.is_some(), "can be undone".to_owned()),
                ];
                tr {
                    th scope="row" { (text(name)) }
                    td.faint { (text(&Vec::from_iter(notes.into_iter().filter(|(is_so, _)| *is_so).map(|(_, note)| note)).join(" · "))) }
                    td.end { span.badge.plain[tool.effect != Impact::Write].info[tool.effect == Impact::Write] { (tool.effect) } }
                }
            } }
        } }
    } }
}
