//! An action as a card: what it would do, who asks, why it waits, and the reviewer's answer.

use maud::{Markup, html};
use wardkey_evidence::{Timestamp, visible};
use wardkey_gate::{ReviewDecision, Summary};
use wardkey_ledger::Clock;
use wardkey_policy::Permission;
use wardkey_policy::action::{State, Violation};
use wardkey_policy::record::Remember;
use wardkey_query::Case;

use super::value::{members, value};
use super::{alert, prose, state, text, time};
use crate::fault::Result;
use crate::person::Person;

/// Longer arguments are shown, and can be approved, only on the action's own page.
pub(super) const MAX_LISTED_BYTES: usize = 8 << 10;

/// Where a card is shown: among others in the inbox, or alone on its own page.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Placement {
    Inbox,
    Alone,
}

pub(crate) fn card(person: &Person, case: &Case, placement: Placement) -> Result<Markup> {
    let Summary {
        id,
        action,
        call,
        reason,
        ..
    } = &case.summary;
    let verdict = &action.judgement().verdict;
    let is_pending = action.state() == State::Pending;
    let is_long = call.as_ref().is_some_and(|call| {
        call.arguments.exact().len() + call.context.exact().len() > MAX_LISTED_BYTES
    });
    let is_whole = placement == Placement::Alone || !is_long;
    let version = format!(
        "{}/{}/{}",
        action.state(),
        action.approvers().len(),
        action.judgement().policy.version
    );
    Ok(html! {
        article.card.case.answered[!is_pending && placement == Placement::Inbox] id=(id) data-version=(version) tabindex="-1"
            data-card={ "/actions/" (id) "/card" }            aria-labelledby={ (id) "-title" } {
            header {
                div {
                    h2 id={ (id) "-title" } {
                        @if placement == Placement::Inbox { a href={ "/actions/" (id) } { (text(&action.subject().tool)) } }
                        @else { (text(&action.subject().tool)) }
                    }
                    p.faint {
                        strong { (text(action.agent())) }
                        @if action.subject().undoes.is_some() { " asked to undo an action" } @else { " asked" }
                        @if let Some(user) = call.as_ref().and_then(|call| call.end_user.as_ref()) { " for " strong { (text(user)) } }
                        " · " (time(action.created_at()))
                    }
                }
                div.marks {
                    @if action.awaits_end_user() { span.badge.info { "put to the end user" } }
                    @if matches!(case.summary.undo, Some((_, State::Returned))) { span.badge.plain { "undone" } }
                    @else if verdict.terms.undoable { span.badge.plain { "can be undone" } }
                    @else if is_pending { span.badge.plain { "cannot be undone" } }
                    @if let Some(end) = action.due().filter(|_| is_pending) { (time_left(end)) } @else { (state(action)) }
                }
            }
            div.body {
                @match call {
                    None => p.faint { "Its arguments were erased." },
                    Some(_) if !is_whole => p { "Its arguments are long. " a href={ "/actions/" (id) } { "Open it to read them all" } "." },
                    Some(call) => (members(&call.arguments, &case.traced)),
                }
                p.why { strong { @if is_pending { "Why it waits" } @else { "Verdict" } } span { (prose(reason)) } }
                @if let Some(earlier) = &case.summary.earlier { (earlier_attempt(earlier, placement)) }
                @if is_pending {
                    p.faint.client data-awaited[case.summary.is_awaited] {
                        span.present { "Its client is waiting for your answer." }
                        span.absent { "No client is waiting now. It runs when one asks again." }
                    }
                }
                @if let Some(call) = call.as_ref().filter(|call| is_whole && !call.context.is_empty()) {
                    details { summary { "Context, as the agent's host states it" } (members(&call.context, &[])) }
                }
            }
            @if is_pending { footer { (answer(person, case, is_whole)?) } }
            @else if let Some(review) = &case.summary.review {
                footer {
                    p {
                        @if review.decision == ReviewDecision::Approve { "Approved" } @else { "Rejected" }
                        " by "
                        @if review.decision == ReviewDecision::Approve {
                            @for other in action.approvers().iter().filter(|approver| approver.name != review.reviewer.id) { strong { (text(&other.name)) } ", " }
                        }
                        strong { (text(&review.reviewer.id)) }
                        @if review.asked_by.is_some() { ", on the agent's word that its end user answered" }
                        @if let Some(duration) = review.remember { ", with its targets allowed " (duration) }
                        @if let Some(why) = review.reason.as_ref().filter(|why| !why.is_empty()) { ": " (text(why)) }
                    }
                    @if let Some(message) = &review.message { p.faint { "For the agent: " (text(message)) } }
                }
            }
        }
    })
}

fn earlier_attempt(
    Summary {
        id, action, output, ..
    }: &Summary,
    placement: Placement,
) -> Markup {
    let result = output.as_ref().and_then(|output| output.result.as_ref());
    let result = result
        .filter(|result| placement == Placement::Alone || result.exact().len() <= MAX_LISTED_BYTES);
    html! {
        p.why {
            strong { "Earlier attempt" }
            span { a href={ "/actions/" (id) } { (time(action.created_at())) } " " (state(action)) }
        }
        @if let Some(result) = result { details open { summary { "What its tool said" } (value(result)) } }
    }
}

/// The badge with the time until `end`. The script counts down from the server's figure, so a wrong
/// clock in the browser misleads nobody.
fn time_left(end: Timestamp) -> Markup {
    let seconds = (end.as_micros() - Clock::system().now().as_micros()).max(0) / 1_000_000;
    html! { span.badge.wait data-left=(seconds) title=(end.readable()) { "until " (end.readable()) } }
}

/// The form that approves or rejects an action. The challenge is in the page, so the passkey signs
/// the call and the verdict that were shown.
fn answer(person: &Person, case: &Case, is_whole: bool) -> Result<Markup> {
    let Summary { id, action, .. } = &case.summary;
    let admitted = action.admits_approval(person.name());
    let uses = action.judgement().verdict.terms.uses;
    let has_approved = action
        .approvers()
        .iter()
        .any(|approver| approver.name == person.name());
    Ok(html! {
        @if let Some(needs) = action.needs() {
            p.needs {
                @if !action.approvers().is_empty() {
                    "Approved by " @for (at, approver) in action.approvers().iter().enumerate() { @if at > 0 { ", " } strong { (text(&approver.name)) } } ". "
                }
                (prose(&format!("{} {needs}", if action.approvers().is_empty() { "it needs" } else { "it still needs" })))
            }
        }
        @if !person.may(Permission::Review) { p.faint { "Your role can read this, but not answer it." } }
        @else if admitted == Err(Violation::SelfReview) { p.faint { "You proposed this, so somebody else must answer it." } }
        @else {
            form.answer data-post={ "/actions/" (id) "/review" } data-replaces=(id) {
                input type="hidden" name="digest" value=(action.subject().digest);
                // Enter in the field must not choose an answer.
                button type="submit" disabled hidden {}
                input name="reason" maxlength="1000" autocomplete="off" aria-label="Reason" placeholder="Reason (the model is not told it)";
                input name="message" maxlength="1000" autocomplete="off" aria-label="Message for the agent" placeholder="Message for the agent and its user";
                button.danger name="answer" value="reject" { "Reject" }
                @if admitted.is_ok() && is_whole {
                    @if uses > 1 { button name="answer" value=(uses) data-challenge=(case.challenge(uses, None)?) { "Approve " (uses) " such calls" } }
                    @if let Some(duration) = case.offer_to_remember() {
                        button name="answer" value="remember" data-challenge=(case.challenge(1, Some(duration))?) data-confirm=(confirmation(case, duration)) {
                            "Allow " (duration)
                        }
                    }
                    button.primary name="answer" value="1" data-challenge=(case.challenge(1, None)?) { "Approve" }
                } @else if admitted.is_err() && !has_approved { p.faint { "You are not among those who may approve it." } }
                (alert())
            }
        }
    })
}

/// The question that names what a remembered approval would allow.
fn confirmation(case: &Case, duration: Remember) -> String {
    let targets = case.traced.iter().filter(|traced| traced.origin.target);
    let targets = Vec::from_iter(targets.map(|traced| visible(&format!("{:.200}", traced.value))));
    format!(
        "Approve this call, and allow these targets {duration}?\n\n{}\n\nLater calls to them will not be shown to you, whatever else they say.",
        targets.join("\n")
    )
}
