//! Placeholders, and the way back from them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// No placeholder is longer.
const MAX_PLACEHOLDER_BYTES: usize = 32;

/// The value behind each placeholder of one conversation.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Vault(BTreeMap<String, String>);

impl Vault {
    /// Whether it holds nothing.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes in what `other` holds.
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// The part that `text` needs.
    #[must_use]
    pub fn for_text(&self, text: &str) -> Self {
        Self(
            self.found_in(text).map(|(_, placeholder, value)| (placeholder.clone(), value.clone())).collect(),
        )
    }

    /// `text` with the values in place of their placeholders.
    pub fn restore(&self, text: &str) -> String {
        let (mut restored, mut done) = (String::new(), 0);
        for (at, placeholder, value) in self.found_in(text) {
            restored.extend([text.get(done..at).unwrap_or_default(), value]);
            done = at + placeholder.len();
        }
        restored + text.get(done..).unwrap_or_default()
    }

    pub(crate) fn insert(&mut self, placeholder: String, value: &str) {
        self.0.insert(placeholder, value.to_owned());
    }

    pub(crate) fn has(&self, placeholder: &str) -> bool {
        self.0.contains_key(placeholder)
    }

    fn found_in(&self, text: &str) -> impl Iterator<Item = (usize, &String, &String)> {
        text.match_indices('[').filter_map(|(at, _)| {
            let length = text.get(at..)?.bytes().take(MAX_PLACEHOLDER_BYTES).position(|byte| byte == b']')?;
            let (placeholder, value) = self.0.get_key_value(text.get(at..=at + length)?)?;
            Some((at, placeholder, value))
        })
    }
}
