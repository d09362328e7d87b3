//! The form by which a person says whether an action took effect.

use maud::{Markup, html};
use wardkey_gate::Summary;
use wardkey_policy::Permission;
use wardkey_policy::action::{Effect, EvidenceKind};

use super::case::{MAX_LISTED_BYTES, Placement};
use super::value::value;
use super::{alert, call_in_words, text};
use crate::person::Person;

pub(crate) fn reconciliation(person: &Person, summary: &Summary, placement: Placement) -> Markup {
    let Summary {
        id,
        action,
        call,
        output,
        observations,
        ..
    } = summary;
    let call = call_in_words(action, call.as_ref());
    let finder = observations
        .iter()
        .rfind(|found| found.kind == EvidenceKind::Reconciliation)
        .map(|found| &found.by);
    let result = output.as_ref().and_then(|output| output.result.as_ref());
    let result = result.filter(|result| {
        placement == Placement::Unsettled && result.exact().len() <= MAX_LISTED_BYTES
    });
    html! {
        @if !action.is_unsettled() && placement == Placement::Unsettled {
            p {
                @if action.effect() == Some(Effect::None) { "It had no effect" } @else { "It took effect" }
                @if let Some(name) = finder { ", says " strong { (text(name)) } } "."
            }
        } @else {
            @if action.is_disputed() {
                p.banner.mild {
                    "This was settled as having no effect" @if let Some(name) = finder { " by " strong { (text(name)) } }
                    ", but it has since been reported to succeed. If the call was made again meanwhile, it took effect twice: check that, "
                    "and then confirm this one."
                }
            }
            @if let Some(result) = result { details open { summary { "What its tool said" } (value(result)) } }
            @if person.may(Permission::Reconcile) {
                form.answer data-post={ "/actions/" (id) "/reconcile" } {
                    button type="submit" disabled hidden {}
                    input name="reason" required maxlength="1000" autocomplete="off" aria-label="How you know" placeholder="How you know, such as the provider's log";
                    div.choices {
                        @if action.is_unsettled() && !action.is_said_to_succeed() {
                            button name="effect" value="none" data-confirm={ "Record that this had no effect?\n\n" (call) "\n\nThe same call may then run again." } { "It had no effect" }
                        }
                        button name="effect" value="happened" data-confirm={ "Record that this took effect?\n\n" (call) "\n\nThat is final." } { "It took effect" }
                    }
                    (alert())
                }
            } @else { p.faint { "Your role can read this, but not reconcile it." } }
        }
    }
}
