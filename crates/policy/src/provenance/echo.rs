//! What a model handed to a tool, which the tool may hand back.

use std::collections::HashSet;

use percent_encoding::percent_decode_str;
use wardkey_evidence::Json;

/// A shorter value is found inside other words by chance.
const LEAST_CONTAINED_BYTES: usize = 6;

/// The letters and digits of a call's arguments. Tools change case and punctuation, and join their arguments.
#[derive(Default)]
pub(crate) struct Handed {
    pieces: HashSet<String>,
    /// Those that are not from prose.
    parts: HashSet<String>,
    joined: String,
}

impl Handed {
    pub(crate) fn of(arguments: &Json) -> Self {
        let mut handed = Self::default();
        handed.add(arguments, 0);
        handed
    }

    /// Whether the tool could have made `value` of them.
    pub(crate) fn could_give(&self, value: &str) -> bool {
        self.could_make(value, &self.pieces)
    }

    /// Whether a write could have stored `value`. The words of a long text would add up to anything.
    pub(crate) fn could_keep(&self, value: &str) -> bool {
        self.could_make(value, &self.parts)
    }

    fn could_make(&self, value: &str, from: &HashSet<String>) -> bool {
        // A tool adds these to a bare host of its own accord.
        let value = value
            .split_once("://")
            .map_or(value, |(_, rest)| rest)
            .trim_start_matches("www.");
        let pieces = pieces(value);
        let joined = pieces.concat();
        pieces.iter().all(|piece| from.contains(unpadded(piece)))
            || self.pieces.contains(unpadded(&joined))
            || joined.len() >= LEAST_CONTAINED_BYTES && self.joined.contains(&joined)
    }

    fn add(&mut self, json: &Json, depth: usize) {
        match json {
            Json::String(text) => match super::leaves::embedded(text, depth) {
                Some(inner) => self.add(&inner, depth + 1),
                None => self.add_value(text),
            },
            Json::Number(_) => self.add_value(&json.exact()),
            Json::Array(items) => items.iter().for_each(|item| self.add(item, depth)),
            Json::Object(object) => object.iter().for_each(|(key, member)| {
                self.add_text(key);
                self.add(member, depth);
            }),
            Json::Null | Json::Bool(_) => {}
        }
    }

    fn add_value(&mut self, text: &str) {
        let joined = self.add_text(text);
        self.joined += &joined;
    }

    fn add_text(&mut self, text: &str) -> String {
        let (pieces, is_prose) = (pieces(text), text.trim().contains(char::is_whitespace));
        let own = || pieces.iter().map(|piece| unpadded(piece).to_owned());
        self.parts.extend(own().filter(|_| !is_prose));
        self.pieces.extend(own());
        pieces.concat()
    }
}

fn pieces(text: &str) -> Vec<String> {
    let text = percent_decode_str(text).decode_utf8_lossy();
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|piece| !piece.is_empty())
        .map(str::to_lowercase)
        .collect()
}

fn unpadded(piece: &str) -> &str {
    piece.trim_start_matches('0')
}
