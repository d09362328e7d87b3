//! Builds a whole message or block from the deltas of a stream.

use std::collections::BTreeMap;

use serde_json::Value;
use wardkey_fields::Fields;

/// A message or a block as it began, and the texts and lists that deltas have added to it.
#[derive(Default)]
pub(crate) struct Accumulator {
    start: Fields,
    texts: BTreeMap<String, String>,
    lists: BTreeMap<String, Vec<Value>>,
}

impl Accumulator {
    pub(crate) fn new(start: Fields) -> Self {
        Self {
            start,
            ..Self::default()
        }
    }

    pub(crate) fn push_text(&mut self, key: &str, text: &str) {
        match self.texts.get_mut(key) {
            Some(so_far) => so_far.push_str(text),
            None => {
                let joined = self.start.text(key).unwrap_or_default() + text;
                self.texts.insert(key.to_owned(), joined);
            }
        }
    }

    /// Adds a delta. Its strings and lists continue the members of the same name, and any other
    /// value replaces the member of its name.
    pub(crate) fn add(&mut self, delta: &Fields) {
        for key in delta.keys() {
            match delta.get::<Value>(&key) {
                Ok(Some(Value::String(text))) => self.push_text(&key, &text),
                Ok(Some(Value::Array(items))) => self.lists.entry(key).or_default().extend(items),
                Ok(Some(other)) => self.start.set(&key, other),
                Ok(None) | Err(_) => {}
            }
        }
    }

    /// The text that has been added under `key`.
    pub(crate) fn text(&self, key: &str) -> &str {
        self.texts.get(key).map_or("", String::as_str)
    }

    pub(crate) fn whole(&self) -> Fields {
        let mut whole = self.start.clone();
        for (key, text) in &self.texts {
            whole.set(key, text);
        }
        for (key, items) in &self.lists {
            whole.set(key, items);
        }
        whole
    }
}
