//! Tells what a run of digits is, if anything: a card, a social security number or a phone number.

use super::cues::{self, Cue};
use super::digits::{self, DIGIT, Group, Number, SEPARATOR};
use super::{CARD, Found, PHONE, SSN, card, phone};
use crate::scan::Candidate;

pub(super) fn pattern() -> String {
    let extension = r"(?:,? ?(?:x|[eE]xt\.?) ?[0-9]{1,6})?";
    // A URL-encoded form writes each space as a plus sign.
    let in_form = r"[0-9]{4}(?:(?:\+[0-9]{4}){3}|\+[0-9]{6}\+[0-9]{4,5})";
    format!(
        r"{in_form}|(?:[(（]?(?:[+＋]|%2[Bb]) ?)?[(（]?{DIGIT}(?:{SEPARATOR}{{0,3}}{DIGIT}){{6,19}}{extension}"
    )
}

/// What surrounds a number.
pub(super) struct Surroundings<'a> {
    pub(super) before: &'a str,
    pub(super) after: &'a str,
    pub(super) cue: Option<Cue>,
    /// Whether another number is just before or after this one, as in a table.
    pub(super) is_in_row: bool,
}

/// How a number meets the text on one side.
#[derive(Clone, Copy, PartialEq)]
enum Edge {
    Free,
    /// Another number follows a space.
    Row,
    /// A dash or a slash ties a word to the number, as in a reference or a path.
    Tied,
    /// The number is a part of something longer.
    Inside,
}

/// Finds the card, social security or phone number that a run of digits starts with. The run may go
/// on past the number, as with a card's expiry, so each of its beginnings is tried, the longest
/// first. A number that starts later in the run is another candidate.
pub(super) fn check(
    Candidate {
        before,
        text,
        after,
    }: Candidate<'_>,
) -> Found {
    if is_in_short_run(before, text) {
        return None;
    }
    let mut groups = digits::groups(text);
    let is_closed = groups.iter().take(3).any(|group| group.lead.contains(')'));
    let first = groups.first_mut()?;
    let is_stray = first.lead.starts_with('(') && !is_closed;
    let start = if is_stray {
        first.lead.drain(..1).count() * text.chars().next()?.len_utf8()
    } else {
        0
    };
    let left = if first.lead.is_empty() && !is_stray {
        edge(before.chars().rev(), before)
    } else {
        Edge::Free
    };
    if left == Edge::Inside {
        return None;
    }
    let cue = cues::nearest(before);
    (1..=groups.len()).rev().find_map(|count| {
        let number = Number::new(groups.get(..count)?);
        let end = if count == groups.len() {
            text.len()
        } else {
            number.groups.last()?.end
        };
        if number.digits.len() < 7 || !is_balanced(number.groups) {
            return None;
        }
        let after = format!("{}{after}", text.get(end..)?);
        let right = edge(after.chars(), "");
        let is_tied = left == Edge::Tied
            && !matches!(cue, Some(Cue::Phone | Cue::Ssn))
            && !cues::mentions_card(before)
            || right == Edge::Tied && !cues::is_labelled_phone(&after);
        if right == Edge::Inside || is_tied || cues::is_amount(before, &after) {
            return None;
        }
        let cue = cue.or_else(|| cues::trailing(&after));
        let surroundings = Surroundings {
            before,
            after: &after,
            cue,
            is_in_row: left == Edge::Row || right == Edge::Row,
        };
        Some((kind(&number, &surroundings)?, start..end))
    })
}

/// Whether the candidate starts in the middle of a run of digit groups, as in a table or a dump.
/// Each group there starts a candidate, so they are refused before any costly work.
fn is_in_short_run(before: &str, text: &str) -> bool {
    let first_group = text.bytes().take_while(u8::is_ascii_digit).count();
    match before.as_bytes() {
        [.., b'0'..=b'9', b'-' | b'.' | b':'] => first_group > 0,
        [.., b'0'..=b'9', b' '] => {
            matches!(first_group, 1..=3)
                && text
                    .bytes()
                    .all(|byte| byte == b' ' || byte.is_ascii_digit())
        }
        _ => false,
    }
}

fn kind(number: &Number<'_>, surroundings: &Surroundings<'_>) -> Option<&'static str> {
    if card::is_card(number, surroundings) {
        Some(CARD)
    } else if is_ssn(number, surroundings) {
        Some(SSN)
    } else {
        phone::is_phone(number, surroundings).then_some(PHONE)
    }
}

fn is_ssn(number: &Number<'_>, surroundings: &Surroundings<'_>) -> bool {
    let has_form = number.shape == [3, 2, 4];
    let is_issued =
        !matches!(number.value(0), 0 | 666) && number.value(1) > 0 && number.value(2) > 0;
    number.lead().is_empty()
        && match surroundings.cue {
            Some(Cue::Ssn) => number.digits.len() == 9,
            Some(Cue::Phone | Cue::Reference) => false,
            Some(Cue::Contact | Cue::Id | Cue::Version) | None => {
                has_form
                    && is_issued
                    && (number.is_joined_by("-")
                        || number.is_joined_by(" ") && !surroundings.is_in_row)
            }
        }
}

/// Tells how a number meets the text on one side. `outward` goes away from the number. `before` is
/// given for the left side, where it may end in an escape.
fn edge(outward: impl Iterator<Item = char> + Clone, before: &str) -> Edge {
    let is_encoded = before
        .as_bytes()
        .last_chunk::<3>()
        .is_some_and(|last| digits::starts_with_escape(last));
    if is_encoded
        || ["\\n", "\\r", "\\t"]
            .iter()
            .any(|escape| before.ends_with(escape))
    {
        return Edge::Free;
    }
    if digits::continues_a_word(outward.clone().map(digits::plain)) {
        return Edge::Inside;
    }
    let mut outward = outward.map(digits::plain);
    match (
        outward.next().unwrap_or('\n'),
        outward.next().unwrap_or('\n'),
    ) {
        ('+' | '@', _) | ('-' | '.' | ':', '0'..='9') => Edge::Inside,
        (' ' | '/', '0'..='9') => Edge::Row,
        ('-' | '/', far) if far.is_ascii_alphabetic() => Edge::Tied,
        _ => Edge::Free,
    }
}

fn is_balanced(groups: &[Group]) -> bool {
    let brackets = groups
        .iter()
        .flat_map(|group| group.lead.chars())
        .filter(|c| matches!(c, '(' | ')'));
    matches!(String::from_iter(brackets).as_str(), "" | "()" | "()()")
}
