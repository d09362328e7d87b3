//! An action as a card: what it would do, who asks, why it waits, and the reviewer's answer.

use maud::{Markup, html};
use wardkey_evidence::{Timestamp, visible};
use wardkey_gate::Summary;
use wardkey_gate::stored::Obstacle;
use wardkey_ledger::Clock;
use wardkey_policy::Permission;
use wardkey_policy::action::{State, Violation};
use wardkey_policy::record::Remember;
use wardkey_query::Case;

use super::reconciliation::reconciliation;
use super::value::{members, value};
use super::{alert, prose, reviewers, state, text, time, verdict};
use crate::fault::Result;
use crate::person::Person;

/// Longer arguments are shown, and can be approved, only on the action's own page.
pub(super) const MAX_LISTED_BYTES: usize = 8 << 10;

/// Where a card is shown: among others in a queue, or alone on its own page.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Placement {
    Inbox,
    Unsettled,
    Alone,
}

pub(crate) fn card(person: &Person, case: &Case, placement: Placement) -> Result<Markup> {
    let Summary {
        id, action, call, ..
    } = &case.summary;
    let is_pending = action.state() == State::Pending;
    let is_long = call.as_ref().is_some_and(|call| {
        call.arguments.exact().len() + call.context.exact().len() > MAX_LISTED_BYTES
    });
    let is_whole = placement == Placement::Alone || !is_long;
    let (is_answered, source) = match placement {
        Placement::Inbox => (!is_pending, "card"),
        Placement::Unsettled => (!action.is_unsettled(), "card?unsettled=true"),
        Placement::Alone => (false, "card"),
    };
    let version = format!(
        "{}/{}/{}/{}/{}/{}",
        action.state(),
        action.approvers().len(),
        action.judgement().policy.version,
        case.obstacles.len(),
        action.is_unsettled(),
        action.is_erased()
    );
    // The script follows an approved card until its claim is decided.
    let source = (!is_answered || action.is_unclaimed()).then(|| format!("/actions/{id}/{source}"));
    Ok(html! {
        article.card.case.answered[is_answered] id=(id) data-version=(version) tabindex="-1" data-card=[source] aria-labelledby={ (id) "-title" } {
            header {
                div {
                    h2 id={ (id) "-title" } {
                        @if placement == Placement::Alone { (text(&action.subject().tool)) }
                        @else { a href={ "/actions/" (id) } { (text(&action.subject().tool)) } }
                    }
                    p.faint {
                        strong { (text(action.agent())) }
                        @if action.subject().undoes.is_some() { " asked to undo an action" } @else { " asked" }
                        @if let Some(user) = &case.end_user { " for " strong { (text(user)) } }
                        " · " (time(action.created_at()))
                    }
                }
                div.marks {
                    @if action.awaits_end_user() { span.badge.info { "put to the end user" } }
                    @if matches!(case.summary.undo, Some((_, State::Returned))) { span.badge.plain { "undone" } }
                    @else if is_pending { span.badge.plain { @if action.judgement().verdict.terms.undoable { "can be undone" } @else { "cannot be undone" } } }
                    @if let Some(end) = action.due().filter(|_| is_pending) { (time_left(end)) }
                    @else if !case.obstacles.is_empty() { span.badge.wait { "will not run as it stands" } }
                    @else { (state(action)) }
                }
            }
            div.body {
                @match call {
                    None => p.faint { "Its arguments were erased." },
                    Some(_) if !is_whole => p { "Its arguments are long. " a href={ "/actions/" (id) } { "Open it to read them all" } "." },
                    Some(call) => (members(&call.arguments, &case.traced)),
                }
                p.why { strong { @if is_pending { "Why it waits" } @else { "Verdict" } } span { (verdict(&case.summary)) } }
                @if let Some((by, why)) = &case.cancelled {
                    p.why { strong { "Cancelled" } span { "By " (text(by)) @if let Some(why) = why { ": " (text(why)) } "." } }
                }
                @for obstacle in &case.obstacles { p.banner.mild { (warning(obstacle)) } }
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
            @if placement == Placement::Unsettled { footer { (reconciliation(person, &case.summary, placement)) } }
            @else if is_pending { footer { (answer(person, case, is_whole)?) } }
            @else if let Some(review) = &case.summary.review {
                footer {
                    p {
                        (reviewers(&case.summary))
                        @if let Some(duration) = review.remember { ", with its targets allowed " (duration) }
                        @if let Some(why) = review.reason.as_ref().filter(|why| !why.is_empty()) { ": " (text(why)) }
                    }
                    @if let Some(message) = &review.message { p.faint { "For the agent: " (text(message)) } }
                }
            }
        }
    })
}

fn warning(obstacle: &Obstacle) -> Markup {
    html! { @match obstacle {
        Obstacle::RevokedApprover(name) => {
            "The key of " strong { (text(name)) } ", who approved this, has been revoked. The call will be cancelled when its agent claims it, "
            "and must then be proposed again."
        }
        Obstacle::OnceSpent => { "Another action has since spent this call's " code { "once" } " key. Even with an approval, it will be denied when its agent claims it." }
        Obstacle::Halted => "Its agent is halted. Even with an approval, it will be denied if it is claimed before the halt is lifted.",
        Obstacle::ClockJumped => "The server's clock has jumped since the approval, so the call will be cancelled when its agent claims it.",
    } }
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
    let admitted = action.admits_approval(person.name(), person.caller.key().groups());
    let uses = action.judgement().verdict.terms.uses;
    let has_approved = action
        .approvers()
        .iter()
        .any(|approver| approver.name == person.name());
    Ok(html! {
        @if let Some(needs) = action.needs() {
            p.needs {
                @if !action.approvers().is_empty() { (reviewers(&case.summary)) ". " }
                (prose(&format!("{} {needs}", if action.approvers().is_empty() { "it needs" } else { "it still needs" })))
            }
        }
        @if !person.may(Permission::Review) { p.faint { "Your role can read this, but not answer it." } }
        @else if admitted == Err(Violation::SelfReview) { p.faint { "You proposed this, so somebody else must answer it." } }
        @else {
            form.answer data-post={ "/actions/" (id) "/review" } {
                input type="hidden" name="digest" value=(action.subject().digest);
                // Enter in the field must not choose an answer.
                button type="submit" disabled hidden {}
                input name="reason" maxlength="1000" autocomplete="off" aria-label="Reason" placeholder="Reason (the model is not told it)";
                input name="message" maxlength="1000" autocomplete="off" aria-label="Message for the agent" placeholder="Message for the agent and its user";
                div.choices {
                    button.danger name="answer" value="reject" { "Reject" }
                    @if admitted.is_ok() && is_whole {
                        @if uses > 1 { button name="answer" value=(uses) data-challenge=(case.challenge(uses, None)?) { "Approve " (uses) " such calls" } }
                        @if let Some(duration) = case.offer_to_remember() {
                            button name="answer" value="remember" data-challenge=(case.challenge(1, Some(duration))?) data-confirm=(confirmation(case, duration)) {
                                "Allow " (duration)
                            }
                        }
                        button.primary name="answer" value="1" data-challenge=(case.challenge(1, None)?) { "Approve" }
                    } @else {
                        // These keep Reject from moving to where Approve was.
                        @if let Some(duration) = case.offer_to_remember() { span.button.gap aria-hidden="true" { "Allow " (duration) } }
                        span.button.gap aria-hidden="true" { "Approve" }
                    }
                }
                (alert())
            }
            @if admitted.is_err() && !has_approved { p.faint { "You are not among those who may approve it." } }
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
