//! Shows a text that somebody else wrote, so that nothing can hide in it.

use maud::{Markup, html};
use unicode_properties::UnicodeEmoji;
use wardkey_evidence::is_hidden;

const BRAILLE_BLANK: char = '\u{2800}';
const JOINER: char = '\u{200d}';
const NON_JOINER: char = '\u{200c}';
const AS_EMOJI: char = '\u{fe0f}';
/// The flags of England, Scotland and Wales. No other text has a use for such tags.
const FLAGS: [&str; 3] = [
    "🏴\u{e0067}\u{e0062}\u{e0065}\u{e006e}\u{e0067}\u{e007f}",
    "🏴\u{e0067}\u{e0062}\u{e0073}\u{e0063}\u{e0074}\u{e007f}",
    "🏴\u{e0067}\u{e0062}\u{e0077}\u{e006c}\u{e0073}\u{e007f}",
];

/// Spells out each invisible character that ordinary writing does not need where it stands. The text
/// cannot reorder what is around it.
pub(crate) fn text(text: &str) -> Markup {
    let mut parts = Vec::new();
    let mut start = 0;
    let mut flag_end = 0;
    for (at, c) in text.char_indices() {
        let (before, rest) = text.split_at(at);
        if let Some(flag) = FLAGS.iter().find(|flag| rest.starts_with(*flag)) {
            flag_end = at + flag.len();
        }
        if is_invisible(c)
            && at >= flag_end
            && !is_ordinary(before.chars().next_back(), c, rest.chars().nth(1))
        {
            parts.push((text.get(start..at), c));
            start = at + c.len_utf8();
        }
    }
    html! {
        bdi {
            @for (plain, odd) in parts {
                (plain.unwrap_or_default())
                mark.odd title="An invisible character" { (format!("U+{:04X}", u32::from(odd))) }
            }
            (text.get(start..).unwrap_or_default())
        }
    }
}

fn is_invisible(c: char) -> bool {
    c != '\n' && c != '\t' && is_hidden(c)
        || c.is_whitespace() && !c.is_ascii()
        || c == BRAILLE_BLANK
}

/// Whether `c` does its usual job between these neighbours. A run of such characters never does, so
/// none can carry a message.
fn is_ordinary(before: Option<char>, c: char, after: Option<char>) -> bool {
    let [before, after] = [before, after].map(|neighbour| neighbour.unwrap_or('\n'));
    // From Arabic to Sinhala, the scripts whose letters change shape beside each other.
    let joins = |c: char| matches!(c, '\u{620}'..='\u{dff}');
    let is_emoji = |c: char| !c.is_ascii() && c.is_emoji_char();
    let is_east_asian = |c: char| matches!(c, '\u{3001}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ff01}'..='\u{ff9f}');
    match c {
        '\r' => after == '\n',
        NON_JOINER => joins(before) && !is_invisible(after),
        JOINER if joins(before) => !is_invisible(after),
        JOINER => (is_emoji(before) || before == AS_EMOJI) && is_emoji(after),
        AS_EMOJI | '\u{fe0e}' => is_emoji(before) || before.is_emoji_char() && after == '\u{20e3}',
        // A mark of direction changes nothing after a letter of its own direction.
        '\u{200f}' => {
            matches!(before, '\u{5d0}'..='\u{5ea}' | '\u{620}'..='\u{64a}' | '\u{671}'..='\u{6d3}')
        }
        // The forms of a character in Japanese names.
        '\u{e0100}'..='\u{e0103}' => matches!(before, '\u{3400}'..='\u{9fff}'),
        '\u{3000}' => is_east_asian(before) || is_east_asian(after),
        // French sets punctuation, thousands and units apart with spaces that do not break.
        '\u{a0}' | '\u{202f}' => {
            let is_set_apart =
                ";:!?»%€$".contains(after) || "«°".contains(before) || before.is_ascii_digit();
            is_set_apart && !is_invisible(before) && !is_invisible(after)
        }
        _ => false,
    }
}
