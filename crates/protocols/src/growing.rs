//! A message or a block, while the deltas of a stream add to it.

use std::collections::BTreeMap;

use serde_json::Value;
use wardkey_fields::Fields;

#[derive(Default)]
pub(crate) struct Growing {
    start: Fields,
    texts: BTreeMap<String, String>,
    lists: BTreeMap<String, Vec<Value>>,
}

impl Growing {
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
                _ = self.texts.insert(
                    key.to_owned(),
                    self.start.text(key).unwrap_or_default() + text,
                )
            }
        }
    }

    /// A delta's strings and lists continue those of the same name. Any other member replaces its own.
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
        self.texts
            .iter()
            .for_each(|(key, text)| whole.set(key, text));
        self.lists
            .iter()
            .for_each(|(key, items)| whole.set(key, items));
        whole
    }
}
