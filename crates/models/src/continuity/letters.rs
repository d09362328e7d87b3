//! Reduces a text to its letters and digits for comparison, since clients trim, wrap, quote and
//! join texts.

use std::collections::BTreeSet;

/// The length of a passage. Two people do not write this many letters alike by chance.
pub(super) const PASSAGE_BYTES: usize = 64;

/// A text's letters and digits, and the positions among them where a sentence or a word starts.
pub(super) struct Letters {
    pub(super) bytes: Vec<u8>,
    pub(super) sentences: Vec<usize>,
    words: Vec<usize>,
}

impl Letters {
    /// Extracts the letters and digits of `text`.
    pub(super) fn of(text: &str) -> Self {
        let mut letters = String::with_capacity(text.len());
        let mut sentences = Vec::new();
        let mut words = Vec::new();
        let mut is_in_sentence = false;
        let mut is_in_word = false;
        let mut chars = text.chars().peekable();
        while let Some(mut c) = chars.next() {
            // A client may embed the text as a string of JSON.
            if c == '\\'
                && let Some(escaped) = chars.next_if(|next| matches!(next, 'n' | 't'))
            {
                c = if escaped == 'n' { '\n' } else { ' ' };
            }
            if !c.is_alphanumeric() {
                is_in_word = false;
                is_in_sentence &= !ends_sentence(c);
                continue;
            }
            if !is_in_sentence {
                sentences.push(letters.len());
            }
            if !is_in_word {
                words.push(letters.len());
            }
            (is_in_sentence, is_in_word) = (true, true);
            letters.push(c);
        }
        Self {
            bytes: letters.into_bytes(),
            sentences,
            words,
        }
    }

    /// The passage that begins at `start`, if enough letters are left.
    pub(super) fn passage(&self, start: usize) -> Option<&[u8]> {
        self.bytes.get(start..start + PASSAGE_BYTES)
    }

    /// The start positions of at most `sentences` sentences and `words` words, half of them from
    /// each end of the text.
    pub(super) fn starts(&self, sentences: usize, words: usize) -> BTreeSet<usize> {
        both_ends(&self.sentences, sentences)
            .chain(both_ends(&self.words, words))
            .collect()
    }

    /// Each text that runs from `start` to the end of a sentence, and is shorter than a passage.
    pub(super) fn short_texts(&self, start: usize) -> impl Iterator<Item = &[u8]> {
        let later = self
            .sentences
            .get(
                self.sentences
                    .partition_point(|sentence| *sentence <= start)..,
            )
            .unwrap_or_default();
        let ends = later
            .iter()
            .copied()
            .chain([self.bytes.len()])
            .take_while(move |end| end - start < PASSAGE_BYTES);
        ends.filter_map(move |end| self.bytes.get(start..end))
    }
}

/// The [`Letters::bytes`] of `text`. Every text of a history passes through here, so an ASCII
/// character is written in any case, and kept or not with no branch.
pub(super) fn letters_only(text: &str) -> Vec<u8> {
    let mut letters = vec![0; text.len()];
    let mut length = 0;
    let mut follows_backslash = false;
    for c in text.chars() {
        if c.is_ascii() {
            let byte = c as u8;
            if let Some(next) = letters.get_mut(length) {
                *next = byte;
            }
            let is_escape = follows_backslash & ((byte == b'n') | (byte == b't'));
            length += usize::from(byte.is_ascii_alphanumeric() & !is_escape);
        } else if c.is_alphanumeric() {
            let room = letters.get_mut(length..).unwrap_or_default();
            length += c.encode_utf8(room).len();
        }
        follows_backslash = c == '\\';
    }
    letters.truncate(length);
    letters
}

/// Whether `c`, which is no letter or digit, ends a sentence.
fn ends_sentence(c: char) -> bool {
    let is_bracket = matches!(c, '<' | '>' | '(' | ')' | '[' | ']' | '{' | '}');
    is_bracket || matches!(c, '\n' | '.' | ':' | '!' | '?' | '"' | '\'' | '`') || !c.is_ascii()
}

/// Whether `text` may name an address, a path or an id.
pub(super) fn has_pointer(text: &str) -> bool {
    let has_inner_dot = text
        .split_whitespace()
        .any(|word| word.trim_matches('.').contains('.'));
    has_inner_dot || text.contains(|c: char| c.is_numeric() || c == '@' || c == '/')
}

fn both_ends(starts: &[usize], most: usize) -> impl Iterator<Item = usize> {
    let middle = most / 2..starts.len().saturating_sub(most / 2);
    starts
        .iter()
        .enumerate()
        .filter(move |(at, _)| !middle.contains(at))
        .map(|(_, start)| *start)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored fingerprints are hashes of these letters, so they may never change.
    #[test]
    fn letters_sentences_and_words_are_found_in_escaped_and_foreign_text() {
        let letters = Letters::of(r"..Hi, Zoë\tno 7\\nnew—line: (a)\");

        assert_eq!(letters.bytes, "HiZoëno7newlinea".as_bytes());
        assert_eq!(letters.sentences, [0, 9, 12, 16]);
        assert_eq!(letters.words, [0, 2, 6, 8, 9, 12, 16]);
    }

    #[test]
    fn the_quick_way_finds_the_same_letters_in_every_short_text() {
        let alphabet = ["", "\\", "n", "t", "A", "7", " ", "ë", "—", "語", "𝟗"];
        let mut texts = vec![String::new()];
        for _ in 0..4 {
            let longer = |text: &String| alphabet.map(|next| format!("{text}{next}"));
            texts = texts.iter().flat_map(longer).collect();
        }

        for text in texts {
            assert_eq!(letters_only(&text), Letters::of(&text).bytes, "{text}");
        }
    }
}
