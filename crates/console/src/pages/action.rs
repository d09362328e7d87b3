//! One action: its call, its timeline and proof, and what a person can still do about it.

use std::time::Duration;

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use maud::{Markup, html};
use serde::Deserialize;
use wardkey_gate::{ActionId, Reversal, Summary};
use wardkey_policy::Permission;
use wardkey_policy::action::{Action, Effect, State};
use wardkey_query::Case;
use wardkey_query::GateQueries;

use super::inbox::case_card;
use crate::fault::{Fault, Result};
use crate::layout::{Page, Section};
use crate::parts::case::{self, Placement};
use crate::parts::evidence::{Disclosure, attachment, proof, timeline};
use crate::parts::reconciliation::reconciliation;
use crate::parts::value::{members, value};
use crate::parts::{alert, call_in_words, link, prose, text};
use crate::person::Person;

pub(super) async fn show(person: Person, Path(id): Path<String>) -> Page {
    let id: ActionId = id.parse()?;
    let gate = person.gate();
    let caller = &person.caller;
    let case = gate.queries().case(caller, id.clone()).await?;
    let report = gate.queries().verify(caller, id.clone()).await?;
    let (mut reversal, mut undo) = (None, None);
    if person.may(Permission::ReadAll) {
        reversal = person
            .console
            .doors
            .mcp
            .plan_undo(caller, id.clone(), false)
            .await?
            .pop();
        if let Some((id, _)) = &case.summary.undo {
            undo = Some(gate.action(caller, id, Duration::ZERO).await?);
        }
    }
    let Summary { action, output, .. } = &case.summary;
    person.page(Section::Actions, "Action", html! {
        header.top { p.crumb { a href="/actions" { "Actions" } " / " code { (id) } } h1.unseen { "Action" } }
        div.columns {
            div.stack {
                (case::card(&person, &case, Placement::Alone)?)
                @if action.is_unsettled() { section.card.padded { h2 { "Did it take effect?" } (reconciliation(&person, &case.summary, Placement::Alone)) } }
                @else if action.state() == State::Reconciled && action.effect() == Some(Effect::None) {
                    section.card.padded { h2 { "Did it take effect after all?" } (reconciliation(&person, &case.summary, Placement::Alone)) }
                }
                (timeline(&report))
                @if let Some(result) = output.as_ref().and_then(|output| output.result.as_ref()) {
                    section.card.padded { h2 { "Result" } (value(result)) }
                }
            }
            div.stack {
                (proof(&format!("/actions/{id}"), &report, evidence_checklist(action)))
                @if let Some(reversal) = reversal { (undo_card(&person, &case.summary, &reversal, undo.as_ref())) }
                (details(&person, &case))
            }
        }
    }).await
}

/// The kinds of evidence that `action` has, and those that are missing.
fn evidence_checklist(action: &Action) -> Markup {
    let (present, missing) = action.evidence_kinds();
    html! {
        ul.exhibits {
            @for kind in present { li.has { (kind) } }
            @for kind in missing { li { (kind) span.faint { " missing" } } }
        }
    }
}

fn undo_card(
    person: &Person,
    original: &Summary,
    reversal: &Reversal,
    undo: Option<&Summary>,
) -> Markup {
    let Summary {
        id, action, call, ..
    } = original;
    let (status, button) = match undo {
        Some(undo) => undo_status(person, undo),
        None => (html! {}, Some("Undo it")),
    };
    html! {
        @if action.took_effect() && (action.judgement().verdict.terms.undoable || reversal.call.is_ok()) {
            section.card.padded {
                h2 { "Undo" }
                @if let Some(undo) = undo { p { a href={ "/actions/" (undo.id) } { "Its undo" } " " (status) } }
                @match (&reversal.call, button) {
                    (_, None) => {}
                    (Ok(undoing), Some(button)) => {
                        p { "This would call " code { (text(&undoing.tool)) } ", if the policy allows it:" }
                        (members(&undoing.arguments, &[]))
                        @if person.may(Permission::Undo) {
                            form data-post={ "/actions/" (id) "/undo" } data-confirm={ "Undo this action?\n\n" (call_in_words(action, call.as_ref())) } {
                                button.danger { (button) } (alert())
                            }
                        }
                    }
                    (Err(why), _) => p.faint { (prose(&format!("it cannot be undone: {why}"))) },
                }
            }
        }
    }
}

/// Where an undo stands, in words that follow "Its undo", and the button that would take it further.
fn undo_status(person: &Person, undo: &Summary) -> (Markup, Option<&'static str>) {
    let action = &undo.action;
    let proposer = text(action.agent());
    match action.state() {
        State::Pending => (
            html! { "waits for a reviewer. Once it is approved, " (proposer) " must come back here to run it." },
            None,
        ),
        State::Allowed if action.agent() == person.name() => (
            html! { "is approved, and has not run yet." },
            Some("Run the approved undo"),
        ),
        State::Allowed => (
            html! { "is approved, and has not run yet. Only " (proposer) ", who proposed it, can run it." },
            None,
        ),
        State::Claimed => (html! { "is running." }, None),
        _ if action.took_effect() => (html! { "has run." }, None),
        _ if action.is_unsettled() => (
            html! { "failed, and may still have taken effect. Open it and say whether it did. Only then can it be tried again." },
            None,
        ),
        State::Denied => (
            html! { "was denied. " (prose(&undo.reason)) },
            Some("Undo it"),
        ),
        State::Failed | State::Unknown | State::Reconciled => (
            html! { "failed, and had no effect. Open it to see what its tool said." },
            Some("Undo it"),
        ),
        state => (html! { "is " (state) "." }, Some("Undo it")),
    }
}

fn details(
    person: &Person,
    Case {
        summary,
        run,
        end_user,
        ..
    }: &Case,
) -> Markup {
    let action = &summary.action;
    let call = summary.call.as_ref();
    let judgement = action.judgement();
    html! {
        section.card.padded {
            h2 { "Details" }
            dl.facts {
                @if let Some(original) = &action.subject().undoes { dt { "Undoes" } dd { a href={ "/actions/" (original) } { (original) } } }
                @if let Some(call) = call { dt { "Session" } dd { a href=(link("/actions", [("agent", Some(action.agent().to_owned())), ("session", Some(call.session.clone()))])) { (text(&call.session)) } } }
                @if let Some(user) = end_user { dt { "End user" } dd { a href=(link("/actions", [("end_user", Some(user.clone()))])) { (text(user)) } } }
                dt { "Run" } dd { a href={ "/runs/" (run) } { @match call.and_then(|call| call.run.as_ref()) { Some(name) => (text(name)), None => "Its steps" } } }
                dt { "Policy" } dd {
                    @let version = judgement.policy.version;
                    @if person.may(Permission::ReadAll) { a href={ "/policy?version=" (version) } { "Version " (version) } } @else { "Version " (version) }
                }
                @if !judgement.facts.labels.is_empty() { dt { "Labels" } dd { @for label in judgement.facts.labels.keys() { span.badge.wait { (label) } " " } } }
                @if let Some(effect) = action.effect() { dt { "Effect" } dd { (effect) } }
                dt { "Digest" } dd { code { (action.subject().digest) } }
            }
            @if let Some(call) = call.filter(|call| !call.authority.is_empty()) {
                details { summary { "Authority, as the host states it" } (members(&call.authority, &[])) }
            }
        }
    }
}

/// The form that reconciles an action.
#[derive(Deserialize)]
pub(super) struct Finding {
    effect: String,
    reason: String,
}

pub(super) async fn reconcile(
    person: Person,
    Path(id): Path<String>,
    Json(Finding { effect, reason }): Json<Finding>,
) -> Page {
    let happened = match effect.as_str() {
        "happened" => true,
        "none" => false,
        _ => return Err(Fault::invalid("say whether it took effect")),
    };
    person
        .gate()
        .for_people()
        .reconcile(&person.caller, id.parse()?, happened, reason)
        .await?;
    case_card(&person, &id, Placement::Unsettled).await
}

pub(super) async fn undo(person: Person, Path(id): Path<String>) -> Result<StatusCode> {
    person
        .console
        .doors
        .mcp
        .undo(person.caller.clone(), id.parse()?)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn download(
    person: Person,
    Path(id): Path<String>,
    Query(disclosure): Query<Disclosure>,
) -> Result<impl IntoResponse> {
    let id: ActionId = id.parse()?;
    person.gate().catch_up(&person.caller).await;
    Ok(attachment(
        &id,
        person
            .gate()
            .queries()
            .bundle(&person.caller, id.clone(), disclosure.options(false))
            .await?,
    ))
}
