//! Recognises phone numbers. Numbering plans change and people mistype, so the form decides, not a
//! list of ranges.

use super::cues::{self, Cue};
use super::digits::Number;
use super::number::Surroundings;

pub(super) fn is_phone(number: &Number<'_>, surroundings: &Surroundings<'_>) -> bool {
    if number
        .separators()
        .any(|separator| matches!(separator, " -" | ". " | " ." | ".."))
    {
        return false;
    }
    if number.lead().contains('+') {
        return is_international(number);
    }
    if is_date(number) || is_decimal(number) {
        return false;
    }
    let count = number.digits.len();
    let is_serial = is_serial(number);
    match surroundings.cue {
        Some(Cue::Phone) => count <= 13 || has_known_form(number, surroundings),
        Some(Cue::Id | Cue::Reference | Cue::Ssn) => false,
        Some(Cue::Version) => !number.is_joined_by(".") && has_known_form(number, surroundings),
        Some(Cue::Contact)
            if count <= 12 && !is_serial && (count >= 10 || number.shape.len() > 1) =>
        {
            true
        }
        Some(Cue::Contact) | None => {
            has_known_form(number, surroundings)
                || count <= 12 && !is_serial && cues::is_labelled_phone(surroundings.after)
        }
    }
}

/// Whether `number` looks like seconds or milliseconds since 1970, a counter, or a date with its
/// hour.
fn is_serial(number: &Number<'_>) -> bool {
    let year = number.prefix(4);
    let month = number.prefix(6) % 100;
    let day = number.prefix(8) % 100;
    let is_dated =
        (2000..2040).contains(&year) && (1..=12).contains(&month) && (1..=31).contains(&day);
    match number.shape.as_slice() {
        [10] => number.prefix(1) == 1 || is_dated,
        [12] => is_dated,
        shape => shape == [13],
    }
}

fn is_international(number: &Number<'_>) -> bool {
    let count = number.digits.len()
        - usize::from(
            number
                .groups
                .iter()
                .skip(1)
                .any(|group| group.digits == "0"),
        );
    let is_grouped_amount = count < 11 && number.shape.iter().skip(1).all(|length| *length == 3);
    let is_short_decimal =
        is_decimal(number) && !matches!(number.shape.as_slice(), [1..=3, 9 | 10]);
    match number.prefix(1) {
        0 => false,
        _ if is_short_decimal || is_grouped_amount && count < 10 || is_date(number) => false,
        1 | 7 => count == 11,
        _ => (9..=15).contains(&count),
    }
}

/// Whether `number` has a form that phone numbers have and few other numbers do.
fn has_known_form(number: &Number<'_>, surroundings: &Surroundings<'_>) -> bool {
    let count = number.digits.len();
    let shape = number.shape.as_slice();
    // Spaces alone cannot set a number apart from the others in a row.
    if surroundings.is_in_row && number.is_joined_by(" ")
        || shape.len() > 2 && shape.iter().all(|length| *length == 4)
    {
        return false;
    }
    let area = number
        .groups
        .iter()
        .take(2)
        .find(|group| group.lead.contains('('));
    let has_area =
        area.is_some_and(|area| matches!(area.digits.len(), 2 | 3) || area.digits.starts_with('0'));
    let is_dialled_abroad =
        number.prefix(2) == 0 && number.prefix(3) > 0 || number.value(0) == 11 && count > 12;
    let has_trunk_zero = (1..=9).contains(&number.prefix(2));
    match shape {
        _ if has_area => (8..=12).contains(&count),
        [3..=6, _, ..] if is_dialled_abroad => (11..=16).contains(&count),
        // North America.
        [3, 3, 4] if number.value(0) >= 200 => number.value(1) >= 200 || !number.is_joined_by(" "),
        [1, 3, 3, 4] => number.value(0) == 1 && number.value(1) >= 200,
        // A ZIP code.
        [5, 4] => false,
        [2..=5, rest @ ..] if has_trunk_zero && !rest.is_empty() => {
            (9..=12).contains(&count) && shape.len() <= 5 && rest.iter().all(|length| *length > 1)
        }
        // The mobile ranges of much of Europe, Asia and Oceania.
        [10 | 11] => matches!(number.prefix(2), 4 | 6..=9) || matches!(number.prefix(3), 15..=17),
        // China, India, Spain, and Turkey or Russia.
        [3, 4, 4] => (13..=19).contains(&number.prefix(2)),
        [5, 5] | [3, 2, 2, 2] => number.prefix(1) >= 6,
        [3, 3, 2, 2] | [1, 3, 3, 2, 2] => number.prefix(1) >= 2,
        _ => false,
    }
}

fn is_date(number: &Number<'_>) -> bool {
    let is_year = |index| (1900..2100).contains(&number.value(index));
    let is_day = |a, b| {
        (1..=12).contains(&number.value(a).min(number.value(b)))
            && number.value(a).max(number.value(b)) <= 31
    };
    match number.shape.as_slice() {
        [1 | 2, 1 | 2, 4, ..] => is_day(0, 1) && is_year(2),
        [4, 1 | 2, 1 | 2, ..] => is_year(0) && is_day(1, 2),
        // A short date and a time, which differ in their separators.
        [2, 2, 2, 2 | 4, ..] => {
            is_day(0, 1)
                && !number
                    .separators()
                    .next()
                    .is_some_and(|first| number.is_joined_by(first))
        }
        [1 | 2, 4, ..] if number.separators().next() == Some("/") => is_year(1),
        [4, 4] => is_year(0) && is_year(1),
        _ => false,
    }
}

fn is_decimal(number: &Number<'_>) -> bool {
    let points = number
        .separators()
        .filter(|separator| *separator == ".")
        .count();
    let is_row_of_them = number.separators().any(|separator| separator == " ")
        && !number.lead().contains(['+', '(']);
    points > 0 && (number.shape.len() == 2 || is_row_of_them)
}
