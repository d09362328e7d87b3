//! Keeps the values that placeholders stand for, and swaps one for the other in a text.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use aho_corasick::{AhoCorasick, MatchKind};
use serde::{Deserialize, Serialize};

use crate::json_text;

/// The greatest length of a placeholder.
const MAX_PLACEHOLDER_BYTES: usize = 32;

/// The value behind each placeholder of one conversation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Vault(BTreeMap<String, String>);

impl Vault {
    /// How many placeholders the arguments of one call may have.
    pub const MAX_IN_A_CALL: usize = 10_000;

    /// Whether the vault has no placeholders.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the entries of `other`.
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// The entries whose placeholders appear in `text`.
    #[must_use]
    pub fn for_text(&self, text: &str) -> Self {
        Self(
            self.found_in(text)
                .map(|(_, placeholder, value)| (placeholder.clone(), value.clone()))
                .collect(),
        )
    }

    /// The entries whose values appear in one of `texts`.
    #[must_use]
    pub fn typed_in<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> Self {
        if self.is_empty() {
            return Self::default();
        }
        let Ok(values) = AhoCorasick::new(self.0.values()) else {
            return Self::default();
        };
        let found = texts
            .into_iter()
            .flat_map(|text| values.find_overlapping_iter(text));
        let found = BTreeSet::from_iter(found.map(|found| found.pattern().as_usize()));
        let entries = self
            .0
            .iter()
            .enumerate()
            .filter(|(at, _)| found.contains(at));
        entries
            .map(|(_, (placeholder, value))| (placeholder.clone(), value.clone()))
            .collect()
    }

    /// The position of an unfinished placeholder at the end of `text`, which more text could
    /// complete. It is the length of `text` if there is none.
    pub fn unfinished_at(text: &str) -> usize {
        let is_open = |end: &str| {
            end.len() < MAX_PLACEHOLDER_BYTES
                && end
                    .bytes()
                    .skip(1)
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        text.rfind('[')
            .filter(|at| text.get(*at..).is_some_and(is_open))
            .unwrap_or(text.len())
    }

    /// `text` with the values in place of their placeholders.
    pub fn restore(&self, text: &str) -> String {
        let mut restored = String::new();
        let mut done = 0;
        for (at, placeholder, value) in self.found_in(text) {
            restored.extend([text.get(done..at).unwrap_or_default(), value]);
            done = at + placeholder.len();
        }
        restored + text.get(done..).unwrap_or_default()
    }

    /// Restores the values in each string of `json`, and keeps the JSON valid.
    pub fn restore_json(&self, json: String) -> String {
        if self.is_empty() {
            return json;
        }
        let restore = |text: &str| {
            Ok::<_, Infallible>(Some(self.restore(text)).filter(|restored| restored != text))
        };
        let Ok(restored) = json_text::rewrite(&json, restore);
        restored.unwrap_or(json)
    }

    /// Each placeholder, with its value.
    pub fn entries(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(placeholder, value)| (placeholder.as_str(), value.as_str()))
    }

    /// The parts of `text` that have the form of a placeholder.
    pub fn candidates(text: &str) -> BTreeSet<String> {
        let is_named = |name: &&str| name.contains('_') && !name.contains(['"', ' ', ',']);
        bracketed(text)
            .map(|(_, name)| name)
            .filter(is_named)
            .map(str::to_owned)
            .collect()
    }

    pub(crate) fn insert(&mut self, placeholder: String, value: &str) {
        self.0.insert(placeholder, value.to_owned());
    }

    /// Makes a function that reverses [`Self::restore`]: it replaces each value that is not inside
    /// a longer word with its placeholder. That function returns `None` if it replaced nothing.
    pub(crate) fn concealer(&self) -> Option<impl Fn(&str) -> Option<String> + use<>> {
        let values = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(self.0.values())
            .ok()?;
        let placeholders = Vec::from_iter(self.0.keys().cloned());
        Some(move |text: &str| {
            let is_inside = |at: usize| {
                text.as_bytes()
                    .get(at.wrapping_sub(1)..=at)
                    .is_some_and(|pair| pair.iter().all(u8::is_ascii_alphanumeric))
            };
            let mut concealed = String::new();
            values.replace_all_with(text, &mut concealed, |found, value, out| {
                let placeholder = placeholders.get(found.pattern().as_usize());
                out.push_str(
                    placeholder
                        .filter(|_| !is_inside(found.start()) && !is_inside(found.end()))
                        .map_or(value, String::as_str),
                );
                true
            });
            (concealed != text).then_some(concealed)
        })
    }

    fn found_in(&self, text: &str) -> impl Iterator<Item = (usize, &String, &String)> {
        bracketed(text).filter_map(|(at, name)| {
            self.0
                .get_key_value(name)
                .map(|(name, value)| (at, name, value))
        })
    }
}

impl FromIterator<(String, String)> for Vault {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}

/// Each short text in brackets, with its position.
fn bracketed(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.match_indices('[').filter_map(|(at, _)| {
        let length = text
            .get(at..)?
            .bytes()
            .take(MAX_PLACEHOLDER_BYTES)
            .position(|byte| byte == b']')?;
        Some((at, text.get(at..=at + length)?))
    })
}
