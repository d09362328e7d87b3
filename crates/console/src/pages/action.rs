//! One action: its call, its timeline and proof, and what a person can still do about it.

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

use crate::fault::{Fault, Result};
use crate::layout::{Page, Section};
use crate::parts::case::{self, Placement};
use crate::parts::evidence::{Disclosure, attachment, proof, timeline};
use crate::parts::value::{members, value};
use crate::parts::{alert, link, prose, text};
use crate::person::Person;

pub(super) async fn show(person: Person, Path(id): Path<String>) -> Page {
    let id: ActionId = id.parse()?;
    let gate = person.gate();
    let caller = &person.caller;
    let case = gate.queries().case(caller, id.clone()).await?;
    let report = gate.queries().verify(caller, id.clone()).await?;
    let reversal = person
        .console
        .doors
        .mcp
        .plan_undo(caller, id.clone(), false)
        .await?
        .pop();
    let Summary { action, output, .. } = &case.summary;
    person.page(Section::Actions, "Action", html! {
        header.top { p.crumb { a href="/actions" { "Actions" } " / " code { (id) } } h1.unseen { "Action" } }
        div.columns {
            div.stack {
                (case::card(&person, &case, Placement::Alone)?)
                @if action.is_unsettled() { section.card.padded { h2 { "Did it take effect?" } (reconciliation(&person, &case.summary)) } }
                @else if action.state() == State::Reconciled && action.effect() == Some(Effect::None) {
                    section.card.padded { h2 { "Did it take effect after all?" } (reconciliation(&person, &case.summary)) }
                }
                (timeline(&report))
                @if let Some(result) = output.as_ref().and_then(|output| output.result.as_ref()) {
                    section.card.padded { h2 { "Result" } (value(result)) }
                }
            }
            div.stack {
                (proof(&format!("/actions/{id}"), &report, evidence_checklist(action)))
                @if let Some(reversal) = reversal { (undo_card(&person, &case.summary, &reversal)) }
                (details(&case))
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
    Summary {
        id, action, undo, ..
    }: &Summary,
    reversal: &Reversal,
) -> Markup {
    let is_open = undo.as_ref().is_none_or(|(_, state)| {
        !matches!(state, State::Pending | State::Claimed | State::Returned)
    });
    html! {
        @if action.took_effect() && (action.judgement().verdict.terms.undoable || reversal.call.is_ok()) {
            section.card.padded {
                h2 { "Undo" }
                @if let Some((undo, state)) = undo { p { a href={ "/actions/" (undo) } { "Its undo" } ": " (state) } }
                @match &reversal.call {
                    Ok(call) if is_open => {
                        p { "This would call " code { (text(&call.tool)) } ", if the policy allows it:" }
                        (members(&call.arguments, &[]))
                        @if person.may(Permission::Undo) {
                            form data-post={ "/actions/" (id) "/undo" } data-confirm="Undo this action?" { button.danger { "Undo it" } (alert()) }
                        }
                    }
                    Ok(_) => {}
                    Err(why) => p.faint { (prose(&format!("it cannot be undone: {why}"))) },
                }
            }
        }
    }
}

fn details(Case { summary, run, .. }: &Case) -> Markup {
    let action = &summary.action;
    let call = summary.call.as_ref();
    let judgement = action.judgement();
    html! {
        section.card.padded {
            h2 { "Details" }
            dl.facts {
                @if let Some(original) = &action.subject().undoes { dt { "Undoes" } dd { a href={ "/actions/" (original) } { (original) } } }
                @if let Some(call) = call { dt { "Session" } dd { a href=(link("/actions", [("q", Some(call.session.clone()))])) { (text(&call.session)) } } }
                dt { "Run" } dd { a href={ "/runs/" (run) } { @match call.and_then(|call| call.run.as_ref()) { Some(name) => (text(name)), None => "Its steps" } } }
                dt { "Policy" } dd { a href={ "/policy?version=" (judgement.policy.version) } { "Version " (judgement.policy.version) } }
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

/// The form by which a person says whether an action took effect.
pub(super) fn reconciliation(person: &Person, Summary { id, action, .. }: &Summary) -> Markup {
    html! {
        @if person.may(Permission::Reconcile) {
            form.answer data-post={ "/actions/" (id) "/reconcile" } {
                button type="submit" disabled hidden {}
                input name="reason" required maxlength="1000" autocomplete="off" aria-label="How you know" placeholder="How you know, such as the provider's log";
                @if action.is_unsettled() { button name="effect" value="none" data-confirm="The same call may then run again. Go on?" { "It had no effect" } }
                button name="effect" value="happened" { "It took effect" }
                (alert())
            }
        } @else { p.faint { "Your role can read this, but not reconcile it." } }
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
) -> Result<StatusCode> {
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
    Ok(StatusCode::NO_CONTENT)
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
