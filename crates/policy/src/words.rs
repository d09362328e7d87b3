//! Where one word ends and the next begins. Vouching and the search for echoes both split text by
//! these rules, so a value that stands as a word in a result is also a word in an argument.

use icu_normalizer::DecomposingNormalizer;

/// Only this much of a line is searched for the name of a field.
pub(crate) const MAX_KEY_CHARS: usize = 64;
/// A number under a name with one of these words identifies something.
pub(crate) const ID_WORDS: &[&str] = &["id", "ids", "no", "number", "key", "ref", "reference"];

/// Whether `c` is a letter of a script that puts no space around a word of another script.
pub(crate) fn is_unspaced(c: char) -> bool {
    c.is_alphabetic() && matches!(c, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{d7af}')
}

/// `text` as a tool compares it that ignores case, width and accents. `ſ` is `s` to such a tool.
pub(crate) fn folded(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let decomposed = DecomposingNormalizer::new_nfkd().normalize_iter(text.chars());
    let letters = decomposed.filter(|c| !matches!(c, '\u{300}'..='\u{36f}'));
    letters
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
        .collect()
}

/// The runs of letters and digits in `text`, folded. A run also ends where its script changes to or
/// from an [unspaced](is_unspaced) one.
pub(crate) fn runs(text: &str) -> Vec<String> {
    let mut runs = Vec::<String>::new();
    let mut before = ' ';
    for c in folded(text).chars() {
        if c.is_alphanumeric() {
            let continues = before.is_alphanumeric() && is_unspaced(before) == is_unspaced(c);
            match runs.last_mut().filter(|_| continues) {
                Some(run) => run.push(c),
                None => runs.push(c.to_string()),
            }
        }
        before = c;
    }
    runs
}

/// The words of a name in any of the usual cases.
pub(crate) fn of_name(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lowercase = false;
    for c in name.chars().take(MAX_KEY_CHARS) {
        if follows_lowercase && c.is_uppercase() {
            spaced.push(' ');
        }
        follows_lowercase = c.is_lowercase();
        spaced.extend(c.to_lowercase());
    }
    spaced
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect()
}
