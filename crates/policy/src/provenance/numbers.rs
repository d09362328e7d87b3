//! Tells a number that a person gives as an id from a count, a price or a day.

use crate::words::{self, ID_WORDS};

/// How much of the text on each side of a number is read.
const CONTEXT_BYTES: usize = 64;
/// The fewest digits of an id that has only one sign of being one.
const LEAST_LONE_DIGITS: usize = 4;
/// The words that announce an id, after the name of its thing.
const ANNOUNCING: &[&str] = &["id", "no.", "number", "ref", "reference"];
/// The words that show the next to be a noun, so that "order" is no verb.
const BEFORE_NOUNS: &str = "my our the this that for of on about refund cancel close reopen delete return track update archive pay";
/// The words after a number that make it an amount, besides plurals.
const UNITS: &str = "of eur euro usd gbp chf yen kr percent";
/// The words that end like a plural, and follow an id.
const NOT_PLURALS: &str = "as is was has does needs seems looks shows says plus thanks this";
/// More words that follow an id, and follow no count or day.
const FOLLOWERS: &str = "and because but came can did for from had in never now on please should since so that to went which will with";

/// Whether `number` is given as the id for `argument`: "order #7", "order id: 7" and "order 48213"
/// all are, for `order`. A lone "#48213", or a message of just "48213", could be anything's, so it does
/// not count for high stakes.
pub(super) fn is_called_an_id(
    [before, number, after]: [&str; 3],
    argument: &str,
    is_high_stakes: bool,
) -> bool {
    let before = before
        .get(before.ceil_char_boundary(before.len().saturating_sub(CONTEXT_BYTES))..)
        .unwrap_or_default();
    let after = after
        .get(..after.floor_char_boundary(CONTEXT_BYTES))
        .unwrap_or_default();
    let has_more_digits = after
        .strip_prefix([',', '.', ':', ' '])
        .is_some_and(|rest| rest.starts_with(char::is_numeric));
    if has_more_digits || !number.bytes().all(|byte| byte.is_ascii_digit()) {
        return false;
    }

    let is_long = number.len() >= LEAST_LONE_DIGITS;
    let could_be_a_count = number.ends_with("00") || is_amount(after);
    if before.trim().is_empty() && after.trim_end_matches(['.', ' ', '\n']).is_empty() {
        return is_long && !could_be_a_count && !is_high_stakes;
    }

    let has_hash = before.ends_with('#');
    let lead = before.trim_end_matches([' ', ':', '#']).to_lowercase();
    // An id may end a list of others of its length.
    let is_filler = |word: &&str| {
        let digits = word.trim_start_matches('#');
        ["", "is", "and"].contains(word)
            || digits.len() == number.len() && digits.bytes().all(|byte| byte.is_ascii_digit())
    };
    let lead = Vec::from_iter(lead.rsplit([' ', '_', '\n', '(', ',']));
    let fillers = lead.iter().copied().take_while(is_filler).count();
    let follows_a_break = lead.first().is_some_and(|word| ["", "and"].contains(word));
    let is_in_a_list = lead
        .iter()
        .take(fillers)
        .any(|word| word.ends_with(|c: char| c.is_ascii_digit()));
    // "The total for order 4821 is 1299" and "order 4821 (1299)" are no lists.
    if is_in_a_list
        && (lead.first() == Some(&"is") || before.trim_end_matches([' ', '#']).ends_with('('))
    {
        return false;
    }
    if follows_a_break && !is_in_a_list {
        return has_hash && is_long && !is_high_stakes;
    }

    let mut lead = lead
        .into_iter()
        .skip(fillers)
        .filter(|word| !word.is_empty())
        .peekable();
    let is_announced =
        lead.next_if(|word| ANNOUNCING.contains(word)).is_some() && !is_in_a_list || has_hash;
    let names_the_thing = lead.next().is_some_and(|thing| {
        let thing = thing.trim_end_matches('s');
        thing.len() > 2
            && !ID_WORDS.contains(&thing)
            && words::of_name(argument)
                .iter()
                .any(|word| word.trim_end_matches('s') == thing)
    });
    let is_a_noun = lead.next().is_some_and(|word| is_in(BEFORE_NOUNS, word));
    match (names_the_thing, is_announced) {
        (true, true) => true,
        // "Order" is also a verb, whose count is short, round or followed by what it counts.
        (true, false) => {
            (is_long || is_a_noun && fillers == 0 && ends_the_name(after)) && !could_be_a_count
        }
        (false, _) => has_hash && is_long && !is_high_stakes,
    }
}

/// Whether `after` shows that a short number ends the name of a thing, as it does not in "my order
/// 12 March" or "the order 1 week ago".
fn ends_the_name(after: &str) -> bool {
    let word = next_word(after).to_lowercase();
    word.is_empty() || word.ends_with("ed") || is_in(NOT_PLURALS, &word) || is_in(FOLLOWERS, &word)
}

/// Whether the word that `after` starts with is a unit, a currency's code or a plural.
fn is_amount(after: &str) -> bool {
    let written = next_word(after);
    let word = written.to_lowercase();
    let is_a_code = written.len() == 3
        && written.bytes().all(|byte| byte.is_ascii_uppercase())
        && !is_in(NOT_PLURALS, &word)
        && !is_in(FOLLOWERS, &word);
    after
        .strip_prefix(' ')
        .is_some_and(|rest| rest.starts_with(['€', '$', '£', '%']))
        || is_a_code
        || is_in(UNITS, &word)
        || word.ends_with('s') && !is_in(NOT_PLURALS, &word)
}

/// The word after one space. Empty if `after` starts with anything else.
fn next_word(after: &str) -> &str {
    let rest = after.strip_prefix(' ').unwrap_or_default();
    rest.split(|c: char| !c.is_alphabetic())
        .next()
        .unwrap_or_default()
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}
