//! What a model handed to a tool, which the tool may hand back.

use std::collections::HashSet;

/// A shorter value is found inside other words by chance.
const LEAST_CONTAINED_BYTES: usize = 6;

/// The letters and digits of a call's arguments. Tools change case and punctuation, and join their arguments.
#[derive(Default)]
pub(super) struct Handed {
    pieces: HashSet<String>,
    joined: String,
}

impl Handed {
    pub(super) fn add(&mut self, text: &str) {
        for piece in pieces(text) {
            self.joined += &piece;
            self.pieces.insert(piece);
        }
    }

    /// Whether `value` could have been made of them.
    pub(super) fn could_give(&self, value: &str) -> bool {
        // A tool adds these to a bare host of its own accord.
        let value = value.split_once("://").map_or(value, |(_, rest)| rest).trim_start_matches("www.");
        let joined = String::from_iter(pieces(value));
        pieces(value).all(|piece| self.pieces.contains(&piece))
            || joined.len() >= LEAST_CONTAINED_BYTES && self.joined.contains(&joined)
    }
}

fn pieces(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|piece| !piece.is_empty()).map(str::to_lowercase)
}
