//! The pieces that pages share.

pub(crate) mod case;
pub(crate) mod chart;
pub(crate) mod decision;
mod difference;
pub(crate) mod evidence;
pub(crate) mod filters;
mod foreign_text;
pub(crate) mod reconciliation;
pub(crate) mod value;

use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use wardkey_evidence::event::Voucher;
use wardkey_evidence::{Timestamp, visible};
use wardkey_gate::Summary;
use wardkey_policy::action::{Action, State};
use wardkey_policy::record::{Conduct, Costs};
use wardkey_policy::{Call, Decision};
use wardkey_query::Row;

use crate::text::sentence;

pub(crate) use difference::difference;
pub(crate) use foreign_text::text;

/// How much of a call's arguments a row or a question quotes.
const PREVIEW_CHARS: usize = 240;

/// Shows a reason or a message of Wardkey's own as a sentence, with its names in backticks as code.
pub(crate) fn prose(words: &str) -> Markup {
    html! { @for (at, part) in sentence(words).split('`').enumerate() { @if at % 2 == 1 { code { (text(part)) } } @else { (text(part)) } } }
}

/// A page's title, and a line that says what it is for.
pub(crate) fn heading(title: &str, subtitle: &str) -> Markup {
    html! { header.top { h1 { (title) } p { (subtitle) } } }
}

/// What stands in place of a list that has no items.
pub(crate) fn empty(title: &str, hint: Markup) -> Markup {
    html! { div.empty { h2 { (title) } p { (hint) } } }
}

/// The place in a form where the script shows the form's failure.
pub(crate) fn alert() -> Markup {
    html! { p.alert role="alert" {} }
}

/// The address of `path`, with each parameter of `query` that has a value.
pub(crate) fn link<'a>(
    path: &str,
    query: impl IntoIterator<Item = (&'a str, Option<String>)>,
) -> String {
    let pair = |(name, value): (&str, Option<String>)| {
        Some(format!(
            "{name}={}",
            utf8_percent_encode(&value?, NON_ALPHANUMERIC)
        ))
    };
    let query = Vec::from_iter(query.into_iter().filter_map(pair)).join("&");
    if query.is_empty() {
        path.to_owned()
    } else {
        format!("{path}?{query}")
    }
}

/// The button that leads to a list's next page, if there is one.
pub(crate) fn more(href: Option<String>, label: &str) -> Markup {
    html! { @if let Some(href) = href { p.more { a.button href=(href) rel="next" { (label) } } } }
}

/// Shows a time, which the script converts to the reader's own zone.
pub(crate) fn time(at: Timestamp) -> Markup {
    html! { time datetime=(at) { (at.readable()) } }
}

pub(crate) fn duration(seconds: f64) -> String {
    match seconds {
        ..0.001 => format!("{:.0} µs", seconds * 1e6),
        ..0.01 => format!("{:.1} ms", seconds * 1e3),
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..90.0 => format!("{seconds:.0} s"),
        ..5_400.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3_600.0),
    }
}

pub(crate) fn dollars(nanousd: u64) -> String {
    let dollars = nanousd as f64 / 1e9;
    match nanousd {
        1..100_000 => format!("${dollars:.6}"),
        100_000..1_000_000_000 => format!("${dollars:.4}"),
        _ => format!("${dollars:.2}"),
    }
}

/// Says what a known cost leaves out, if it leaves out anything.
pub(crate) fn beyond_known(costs: &Costs) -> Markup {
    html! {
        @if costs.estimated > 0 { "Not in the cost: an estimated " (dollars(costs.estimated)) ", for calls with no count of tokens or no price. " }
        @if costs.reserved > 0 { "Budgets were also charged " (dollars(costs.reserved)) " that was reserved for calls which did not reach their end." }
    }
}

/// Says how far the index is `behind`, if it is.
pub(crate) fn lag(behind: u64) -> Markup {
    html! { @if behind > 0 { p.banner.mild { "This page has yet to take in " (number(behind)) " events, so it may lack some. Load it again shortly." } } }
}

pub(crate) fn number(whole: u64) -> String {
    let digits = whole.to_string();
    Vec::from_iter(
        digits
            .as_bytes()
            .rchunks(3)
            .rev()
            .map(String::from_utf8_lossy),
    )
    .join(",")
}

fn badge(tone: &str, word: &str) -> Markup {
    html! { span class={ "badge " (tone) } { (word.replace('_', " ")) } }
}

pub(crate) fn state(action: &Action) -> Markup {
    let tone = match action.state() {
        State::Returned | State::Allowed => "good",
        State::Denied | State::Rejected => "bad",
        State::Pending => "wait",
        _ if action.is_unsettled() => "wait",
        State::Claimed
        | State::Expired
        | State::Cancelled
        | State::Failed
        | State::Unknown
        | State::Reconciled => "plain",
    };
    badge(tone, action.state().as_str())
}

pub(crate) fn decision(decision: Decision) -> Markup {
    let tone = match decision {
        Decision::Allow => "good",
        Decision::Review => "wait",
        Decision::Deny => "bad",
    };
    badge(tone, decision.as_str())
}

/// The CSS class that colours a processor's outcome.
pub(crate) fn tone(conduct: Conduct) -> &'static str {
    match conduct {
        Conduct::Passed => "good",
        Conduct::Changed => "info",
        Conduct::Warned | Conduct::Retried | Conduct::FailedOpen => "wait",
        Conduct::Aborted | Conduct::Failed => "bad",
        Conduct::Cancelled => "plain",
    }
}

pub(crate) fn conduct(conduct: Conduct) -> Markup {
    badge(
        tone(conduct),
        if conduct == Conduct::Aborted {
            "blocked"
        } else {
            conduct.as_str()
        },
    )
}

/// An action's tool as a link to it, with the start of its arguments.
pub(crate) fn call(
    Row {
        summary, arguments, ..
    }: &Row,
) -> Markup {
    html! {
        a.tool href={ "/actions/" (summary.id) } { (text(&summary.action.subject().tool)) }
        span.preview { @match arguments { Some(json) => (text(&format!("{json:.PREVIEW_CHARS$}"))), None => "erased" } }
    }
}

/// An action's call in plain text, for a question that must name what it acts on.
pub(crate) fn call_in_words(action: &Action, call: Option<&Call>) -> String {
    let arguments = call.map(|call| call.arguments.exact()).unwrap_or_default();
    let cut = if arguments.chars().nth(PREVIEW_CHARS).is_some() {
        "…"
    } else {
        ""
    };
    let words = format!(
        "{} {arguments:.PREVIEW_CHARS$}{cut}, by {}",
        action.subject().tool,
        action.agent()
    );
    visible(&words)
}

/// The reason of an action's verdict, and whether that was enforced.
pub(crate) fn verdict(Summary { action, reason, .. }: &Summary) -> Markup {
    let verdict = &action.judgement().verdict;
    html! {
        (prose(reason))
        @if verdict.effective() != verdict.decision { " " strong { "That was not enforced:" } " the policy only observed, so the call was let through." }
    }
}

/// Who has reviewed an action, and on whose word.
pub(crate) fn reviewers(summary: &Summary) -> Markup {
    html! {
        @let approvers = summary.approvers();
        @for (at, name) in approvers.iter().enumerate() { @if at == 0 { "Approved by " } @else { ", " } strong { (text(name)) } }
        @if !approvers.is_empty() && summary.action.state() == State::Pending { " so far" }
        @if let Some(name) = summary.rejecter() {
            @if approvers.is_empty() { "Rejected by " } @else { ", then rejected by " }
            strong { (text(name)) }
        }
        @match &summary.review {
            Some(review) if review.asked_by.is_some() => ", on the agent's word that its end user answered",
            Some(review) if review.reviewer.vouched_by == Voucher::Host => ", as the host asserts",
            _ => {}
        }
    }
}
