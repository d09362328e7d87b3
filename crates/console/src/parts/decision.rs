//! A LoopGrid decision as a card. Everything in the card is as the decision's host reported it.

use maud::{Markup, html};
use wardkey_evidence::Json;
use wardkey_evidence::event::{PrivacyMode, Voucher};
use wardkey_evidence::json::Object;
use wardkey_loopgrid::Summary;
use wardkey_policy::Permission;
use wardkey_verify::loopgrid_rules::{Kind, Review, Stage, Verdict};

use super::case::{MAX_LISTED_BYTES, Placement};
use super::value::members;
use super::{alert, badge, text, time};
use crate::person::Person;

const BACKGROUND: [(&str, &str); 3] = [
    ("input", "Input"),
    ("context", "Context"),
    ("authority", "Authority"),
];

/// The tool that a decision would call, or else the decision's type.
pub(crate) fn title(summary: &Summary) -> Markup {
    let tool = summary
        .part("proposed_action")
        .get("tool")
        .and_then(Json::as_str);
    text(
        tool.or(summary.decision_type())
            .filter(|name| !name.trim().is_empty())
            .unwrap_or("Hidden decision"),
    )
}

pub(crate) fn stage(summary: &Summary) -> Markup {
    let state = summary.state();
    let (tone, word) = match state.stage() {
        _ if state.verdict() == Some(Verdict::Blocked) => ("bad", "blocked"),
        _ if state.review() == Some(Review::Rejected) => ("bad", "rejected"),
        Stage::AwaitingReview => ("wait", "pending"),
        Stage::Authorized => ("good", "allowed"),
        Stage::Approved if state.review() == Some(Review::Approved) => ("good", "approved"),
        Stage::AwaitingOutcome => ("good", "ran"),
        Stage::Complete => ("good", "complete"),
        _ => ("plain", "recorded"),
    };
    badge(tone, word)
}

pub(crate) fn card(person: &Person, summary: &Summary, placement: Placement) -> Markup {
    let id = summary.id();
    let action = summary.part("proposed_action");
    let is_waiting = summary.state().is_waiting();
    let background = BACKGROUND.map(|(name, label)| (label, summary.part(name)));
    let size = action.exact().len()
        + background
            .iter()
            .map(|(_, part)| part.exact().len())
            .sum::<usize>();
    let is_whole = placement == Placement::Alone || size <= MAX_LISTED_BYTES;
    let page = format!("/decisions/{id}");
    html! {
        article.card.case.answered[!is_waiting && placement == Placement::Inbox] id=(id) tabindex="-1" data-card=[is_waiting.then(|| format!("{page}/card"))]
            data-version={ (summary.challenge()) "/" (summary.state().stage()) } aria-labelledby={ (id) "-title" } {
            header {
                div {
                    h2 id={ (id) "-title" } { @if placement == Placement::Inbox { a href=(page) { (title(summary)) } } @else { (title(summary)) } }
                    p.faint { strong { (text(summary.agent())) } " asked · " (time(summary.created_at())) }
                }
                div.marks { span.badge.plain { "LoopGrid" } (stage(summary)) }
            }
            div.body {
                @if summary.privacy_mode() == PrivacyMode::ProofOnly { p.faint { "Only a proof of it was kept, so its action cannot be shown." } }
                @else if summary.decision_type().is_none() { p.faint { "Its action was erased, or is redacted." } }
                @else if !is_whole { p { "It is long. " a href=(page) { "Open it to read it all" } "." } }
                @if is_whole && !action.is_empty() { (shown(action)) }
                (verdict(summary))
                @for (label, part) in background.iter().filter(|(_, part)| is_whole && !part.is_empty()) {
                    details { summary { (label) ", as the agent's host states it" } (shown(part)) }
                }
            }
            @if is_waiting { footer { (answer(person, summary, is_whole)) } }
            @else if let Some((reviewer, said)) = summary.review() {
                footer { p {
                    @match summary.review_kind() { Some(Kind::HumanApproved) => "Approved", Some(Kind::HumanRejected) => "Rejected", _ => "Ruled on" }
                    " by " strong { (text(&reviewer.id)) }
                    @if reviewer.vouched_by == Voucher::Host { ", says its host" }
                    @if let Some(why) = reason(said) { ": " (text(why)) }
                } }
            }
        }
    }
}

/// Shows a part of a decision. Redacted members are only named, since their hashes tell a reader
/// nothing.
pub(crate) fn shown(part: &Object) -> Markup {
    let is_redacted = |value: &Json| {
        let names = value
            .as_object()
            .map(|object| Vec::from_iter(object.iter().map(|(name, _)| name)));
        names.is_some_and(|names| names == ["redacted", "sha256", "type"])
    };
    let (redacted, plain): (Vec<_>, Vec<_>) =
        part.iter().partition(|(_, value)| is_redacted(value));
    let plain = Object::from_iter(
        plain
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value.clone())),
    );
    html! {
        @if !plain.is_empty() { (members(&plain, &[])) }
        @if !redacted.is_empty() { p.faint { "Redacted:" @for (name, _) in redacted { " " code { (text(name)) } } } }
    }
}

fn reason(payload: &Json) -> Option<&str> {
    payload
        .get("reason")?
        .as_str()
        .filter(|why| !why.is_empty())
}

fn verdict(summary: &Summary) -> Markup {
    html! {
        @if let Some(((author, said), verdict)) = summary.verdict().zip(summary.state().verdict()) {
            p.why {
                strong { @if summary.state().is_waiting() { "Why it waits" } @else { "Verdict" } }
                span {
                    @if author.vouched_by == Voucher::Server { "The policy " code { (text(&author.id)) } " gives " } @else { "Its host reports the verdict " }
                    code { (text(said.get("decision").and_then(Json::as_str).unwrap_or(verdict.as_str()))) }
                    @if let Some(why) = reason(said) { ": " (text(&why.replace('_', " "))) } "."
                }
            }
        }
    }
}

/// The form that approves or rejects a decision. The challenge is in the page, so the passkey signs
/// the action and the verdict that were shown.
fn answer(person: &Person, summary: &Summary, is_whole: bool) -> Markup {
    html! {
        @if person.may(Permission::Review) {
            form.answer data-post={ "/decisions/" (summary.id()) "/review" } {
                // Enter in the field must not choose an answer.
                button type="submit" disabled hidden {}
                input name="reason" maxlength="1000" autocomplete="off" aria-label="Reason" placeholder="Reason";
                div.choices {
                    button.danger name="answer" value="reject" { "Reject" }
                    @if is_whole { button.primary name="answer" value="approve" data-challenge=(summary.challenge()) { "Approve" } }
                }
                (alert())
            }
        } @else { p.faint { "Your role can read this, but not answer it." } }
    }
}
