//! Tells whether a value in a tool's result may only echo what the model gave a tool.

use std::collections::HashSet;

use percent_encoding::percent_decode_str;
use wardkey_evidence::Json;

use crate::words;

/// The shortest value that is searched for inside the joined arguments. A shorter value is found
/// inside other words by chance.
const LEAST_CONTAINED_BYTES: usize = 6;

/// The runs of letters and digits in a call's arguments. Only these are compared, because tools
/// change case and punctuation, and join their arguments.
#[derive(Default)]
pub(crate) struct ArgumentPieces {
    pieces: HashSet<String>,
    /// The pieces that do not come from prose.
    non_prose_pieces: HashSet<String>,
    /// The pieces of all values, with nothing between them.
    joined: String,
    /// The pieces of each key and value in order, as [`sequence`] writes them.
    sequences: String,
}

/// The runs of letters and digits in one value.
pub(crate) struct ValuePieces {
    pieces: Vec<String>,
    joined: String,
    sequence: String,
}

impl ValuePieces {
    pub(crate) fn of(value: &str) -> Self {
        // A tool adds a scheme or `www.` to a bare host of its own accord.
        let value = value
            .split_once("://")
            .map_or(value, |(_, rest)| rest)
            .trim_start_matches("www.");
        let pieces = pieces(value);
        Self {
            joined: pieces.concat(),
            sequence: sequence(&pieces),
            pieces,
        }
    }
}

impl ArgumentPieces {
    pub(crate) fn of(arguments: &Json) -> Self {
        let mut found = Self::default();
        found.add(arguments, 0);
        found
    }

    /// Whether the tool could have made `value` from the arguments.
    pub(crate) fn could_give(&self, value: &ValuePieces) -> bool {
        self.could_make(value, &self.pieces)
    }

    /// Whether a write could have stored `value`. Words of prose are not combined, since those of a
    /// long text would add up to anything.
    pub(crate) fn could_keep(&self, value: &ValuePieces) -> bool {
        self.could_make(value, &self.non_prose_pieces)
    }

    fn could_make(&self, value: &ValuePieces, from: &HashSet<String>) -> bool {
        let ValuePieces {
            pieces,
            joined,
            sequence,
        } = value;
        pieces.iter().all(|piece| from.contains(unpadded(piece)))
            || self.sequences.contains(sequence)
            || self.pieces.contains(unpadded(joined))
            || joined.len() >= LEAST_CONTAINED_BYTES && self.joined.contains(joined)
    }

    fn add(&mut self, json: &Json, depth: usize) {
        match json {
            Json::String(text) => match super::leaves::embedded(text, depth) {
                Some(inner) => self.add(&inner, depth + 1),
                None => {
                    self.add_value(text);
                    // A tool that pastes the text into JSON has its escapes read as characters.
                    if let Some(unescaped) = unescaped(text) {
                        self.add_value(&unescaped);
                    }
                }
            },
            Json::Number(_) => self.add_value(&json.exact()),
            Json::Array(items) => {
                for item in items {
                    self.add(item, depth);
                }
            }
            Json::Object(object) => {
                for (key, member) in object.iter() {
                    self.add_text(key);
                    self.add(member, depth);
                }
            }
            Json::Null | Json::Bool(_) => {}
        }
    }

    fn add_value(&mut self, text: &str) {
        let joined = self.add_text(text);
        self.joined += &joined;
    }

    fn add_text(&mut self, text: &str) -> String {
        let pieces = pieces(text);
        let is_prose = text.trim().contains(char::is_whitespace);
        for piece in &pieces {
            let piece = unpadded(piece);
            if !is_prose {
                self.non_prose_pieces.insert(piece.to_owned());
            }
            self.pieces.insert(piece.to_owned());
        }
        // A tool may drop what stands between the pieces.
        self.pieces.insert(unpadded(&pieces.concat()).to_owned());
        self.sequences += &sequence(&pieces);
        pieces.concat()
    }
}

/// `pieces` with a space on both sides of each, so that a search matches only whole pieces.
fn sequence(pieces: &[String]) -> String {
    format!(
        " {} ",
        Vec::from_iter(pieces.iter().map(|piece| unpadded(piece))).join(" ")
    )
}

fn pieces(text: &str) -> Vec<String> {
    words::runs(&percent_decode_str(text).decode_utf8_lossy())
}

/// `text` with JSON's `\u` escapes read, and its other escapes as spaces. `None`: it has none.
fn unescaped(text: &str) -> Option<String> {
    let (first, rest) = text.split_once('\\')?;
    let mut read = first.to_owned();
    for escape in rest.split('\\') {
        let code = escape
            .strip_prefix('u')
            .and_then(|digits| u32::from_str_radix(digits.get(..4)?, 16).ok());
        let (c, length) = code.and_then(char::from_u32).map_or((' ', 1), |c| (c, 5));
        read.push(c);
        read.push_str(escape.get(length..).unwrap_or(escape));
    }
    Some(read)
}

fn unpadded(piece: &str) -> &str {
    piece.trim_start_matches('0')
}
