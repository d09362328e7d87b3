//! Recognises payment card numbers.

use super::cues::{self, Cue};
use super::digits::Number;
use super::number::Surroundings;

/// Whether `number` is a card's. One number in ten passes the checksum, so its form or the words
/// before it must agree too.
pub(super) fn is_card(number: &Number<'_>, surroundings: &Surroundings<'_>) -> bool {
    let is_uniform = number
        .separators()
        .next()
        .is_none_or(|first| number.is_joined_by(first));
    let is_decimal = number.shape.len() == 2 && number.is_joined_by(".");
    if !(12..=19).contains(&number.digits.len())
        || !number.lead().is_empty()
        || is_decimal
        || !passes_luhn(&number.digits)
    {
        return false;
    }
    let has_form = match number.shape.as_slice() {
        [14..=16] | [8, 8] | [4, 6, 4 | 5] => true,
        [4, 4, 4, 1..=4] | [4, 4, 4, 4, 3] => !follows_a_group_of_four(surroundings.before),
        _ => false,
    };
    // Few other numbers are written in a card's groups.
    if matches!(
        surroundings.cue,
        Some(Cue::Id | Cue::Reference | Cue::Phone)
    ) {
        return has_form && has_issuer(number) && number.shape.len() > 2;
    }
    has_form && has_issuer(number)
        || is_uniform && !is_timestamp(number) && cues::mentions_card(surroundings.before)
}

fn has_issuer(number: &Number<'_>) -> bool {
    match (number.prefix(4), number.digits.len()) {
        // Visa; Mastercard and Mir.
        (4000..=4999, 13 | 16 | 19) | (2200..=2204 | 2221..=2720 | 5100..=5599, 16) => true,
        // American Express; JCB; Diners Club.
        (3400..=3499 | 3700..=3799 | 1800 | 2131, 15) | (3500..=3599, 16 | 19) => true,
        (3000..=3059 | 3600..=3699 | 3800..=3999, 14 | 16) => true,
        // Maestro, Discover, UnionPay, RuPay, Elo and Troy.
        (5000..=5099 | 5600..=6999 | 8100..=8299 | 9792, 16 | 19) => true,
        _ => false,
    }
}

/// Whether `number` looks like milliseconds, microseconds or nanoseconds since 1970.
fn is_timestamp(number: &Number<'_>) -> bool {
    matches!(number.shape.as_slice(), [13 | 16 | 19]) && number.prefix(1) == 1
}

fn follows_a_group_of_four(before: &str) -> bool {
    let last = before
        .strip_suffix(' ')
        .and_then(|before| before.rsplit(' ').next());
    last.is_some_and(|last| last.len() == 4 && last.bytes().all(|byte| byte.is_ascii_digit()))
}

fn passes_luhn(digits: &str) -> bool {
    let weigh = |(place, digit): (usize, u32)| {
        if place % 2 == 0 {
            digit
        } else {
            digit * 2 % 10 + digit / 5
        }
    };
    digits
        .chars()
        .rev()
        .filter_map(|c| c.to_digit(10))
        .enumerate()
        .map(weigh)
        .sum::<u32>()
        % 10
        == 0
}
