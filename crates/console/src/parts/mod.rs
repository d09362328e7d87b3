//! The pieces that pages share.

pub(crate) mod case;
pub(crate) mod chart;
pub(crate) mod decision;
pub(crate) mod evidence;
pub(crate) mod value;

use maud::{Markup, html};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use similar::{ChangeTag, TextDiff};
use wardkey_evidence::{Timestamp, is_hidden};
use wardkey_policy::Decision;
use wardkey_policy::action::{Action, State};
use wardkey_policy::record::Conduct;
use wardkey_query::Row;

use crate::text::sentence;

const BRAILLE_BLANK: char = '\u{2800}';

/// Shows a text that somebody else wrote. Characters that could hide in it are spelled out, and it
/// cannot reorder what is around it.
pub(crate) fn text(text: &str) -> Markup {
    let is_odd = |c: char| {
        c != '\n' && c != '\t' && is_hidden(c)
            || c.is_whitespace() && !c.is_ascii()
            || c == BRAILLE_BLANK
    };
    html! {
        bdi {
            @for part in text.split_inclusive(is_odd) {
                @match part.chars().next_back().filter(|last| is_odd(*last)) {
                    Some(odd) => {
                        (part.strip_suffix(odd).unwrap_or_default())
                        mark.odd title="An invisible character" { (format!("U+{:04X}", u32::from(odd))) }
                    }
                    None => (part),
                }
            }
        }
    }
}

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
pub(crate) fn link<const N: usize>(path: &str, query: [(&str, Option<String>); N]) -> String {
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
    if (1..1_000_000_000).contains(&nanousd) {
        format!("${dollars:.4}")
    } else {
        format!("${dollars:.2}")
    }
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
pub(crate) fn call(Row { summary, preview }: &Row) -> Markup {
    html! {
        a.tool href={ "/actions/" (summary.id) } { (text(&summary.action.subject().tool)) }
        span.preview { @match preview { Some(json) => (text(json)), None => "erased" } }
    }
}

/// Compares two texts line by line. With `context`, shows only that many lines around each change.
pub(crate) fn difference(before: &str, after: &str, context: Option<usize>) -> Markup {
    let diff = TextDiff::configure()
        .timeout(std::time::Duration::from_secs(1))
        .diff_lines(before, after);
    let groups = match context {
        Some(lines) => diff.grouped_ops(lines),
        None => vec![diff.ops().to_vec()],
    };
    html! {
        @for group in groups {
            div.diff {
                @for line in group.iter().flat_map(|op| diff.iter_changes(op)) {
                    @let words = text(line.value().trim_end_matches('\n'));
                    @match line.tag() {
                        ChangeTag::Equal => div { (words) },
                        ChangeTag::Delete => del { span.unseen { "Removed: " } (words) },
                        ChangeTag::Insert => ins { span.unseen { "Added: " } (words) },
                    }
                }
            }
        }
    }
}
