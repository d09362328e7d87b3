//! A JSON object that is read one level at a time.
//!
//! What is not asked for keeps its bytes, and keys keep their order. So unknown fields, long
//! numbers, signed blocks and the order of a schema's properties all pass untouched.
//!
//! [`Fields`] is that object, and [`fields!`] builds one. Reading fails with [`Malformed`], which
//! quotes no value. [`has_more_values`] bounds a text before it is parsed, and [`LossyText`] reads
//! a string that was cut within a character.

use std::fmt;

use indexmap::IndexMap;
use serde::de::{DeserializeOwned, Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::{RawValue, to_raw_value};

/// Why some JSON is not what its protocol says. It quotes no value, which may not have passed a
/// processor.
#[derive(Debug)]
pub struct Malformed(pub String);

impl Malformed {
    /// An error with `cause` as its message.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(cause.to_string())
    }
}

/// The result of reading JSON.
pub type Parsed<T> = Result<T, Malformed>;

/// A JSON object whose values are not parsed until they are asked for.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Fields(IndexMap<String, Box<RawValue>>);

/// Makes [`Fields`] from `"key": value` pairs.
#[macro_export]
macro_rules! fields {
    ($($key:literal: $value:expr),* $(,)?) => {
        $crate::Fields::default()$(.with($key, $value))*
    };
}

impl Fields {
    /// Reads one object, and refuses a repeated key.
    pub fn parse(bytes: &[u8]) -> Parsed<Self> {
        serde_json::from_slice(bytes).map_err(|error| {
            let line = error.line();
            let column = error.column();
            Malformed(format!(
                "it is not one JSON object in UTF-8 with distinct keys (line {line}, column {column})"
            ))
        })
    }

    /// The member `key`, unless it is absent or null.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Parsed<Option<T>> {
        let value = self.raw(key).map(serde_json::from_str).transpose();
        value.map_err(|_| {
            Malformed(format!(
                "`{key}` has the wrong type, a repeated key or half a character"
            ))
        })
    }

    /// The member `key`, or the type's default if it is absent or null.
    pub fn or_empty<T: DeserializeOwned + Default>(&self, key: &str) -> Parsed<T> {
        self.get(key).map(Option::unwrap_or_default)
    }

    /// The string at `key`, or an empty one. JavaScript can cut a text within a character, whose
    /// half is read as U+FFFD.
    pub fn text(&self, key: &str) -> Parsed<String> {
        self.or_empty(key).map(|LossyText(text)| text)
    }

    /// The JSON of the member `key`, unless it is absent or null.
    pub fn raw(&self, key: &str) -> Option<&str> {
        self.0
            .get(key)
            .map(|value| value.get())
            .filter(|value| *value != "null")
    }

    /// Whether `key` is there and not null.
    pub fn has(&self, key: &str) -> bool {
        self.raw(key).is_some()
    }

    /// The object's keys, in order.
    pub fn keys(&self) -> Vec<String> {
        self.0.keys().cloned().collect()
    }

    /// Whether the object has nothing but nulls.
    pub fn is_blank(&self) -> bool {
        self.0.values().all(|value| value.get() == "null")
    }

    /// The total length of the values' JSON, in bytes.
    pub fn size(&self) -> usize {
        self.0.values().map(|value| value.get().len()).sum()
    }

    /// Sets `key`, which keeps its place if it has one.
    pub fn set(&mut self, key: &str, value: impl Serialize) {
        // Only a map with keys that are not strings has no JSON, and none is ever passed.
        self.0
            .insert(key.to_owned(), to_raw_value(&value).unwrap_or_default());
    }

    /// Sets `key` to a text that must be JSON.
    pub fn set_json(&mut self, key: &str, json: String) -> Parsed<()> {
        let value = RawValue::from_string(json)
            .map_err(|_| Malformed(format!("a processor made `{key}` invalid JSON")))?;
        self.0.insert(key.to_owned(), value);
        Ok(())
    }

    /// Returns the object with `key` set.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.set(key, value);
        self
    }

    /// Removes `key`.
    pub fn remove(&mut self, key: &str) {
        self.0.shift_remove(key);
    }

    /// Returns the object without `keys`.
    #[must_use]
    pub fn without(mut self, keys: &[&str]) -> Self {
        self.0.retain(|key, _| !keys.contains(&key.as_str()));
        self
    }

    /// A copy with none but these keys.
    #[must_use]
    pub fn only(&self, keys: &[&str]) -> Self {
        let kept = self
            .0
            .iter()
            .filter(|(key, _)| keys.contains(&key.as_str()));
        Self(
            kept.map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
        )
    }

    /// Sets each member of `other` that is not null, replacing any with the same key.
    pub fn overlay(&mut self, other: Self) {
        self.0.extend(
            other
                .0
                .into_iter()
                .filter(|(_, value)| value.get() != "null"),
        );
    }

    /// Appends to the list at `key`.
    pub fn push(&mut self, key: &str, item: Self) -> Parsed<()> {
        let mut items: Vec<Self> = self.or_empty(key)?;
        items.push(item);
        self.set(key, items);
        Ok(())
    }

    /// The object as JSON text.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// Whether some JSON has more than `limit` values, found without keeping any. An empty list or
/// object counts twice.
pub fn has_more_values(json: &[u8], limit: usize) -> bool {
    if json.len() < limit {
        return false;
    }
    let mut count = 1;
    let mut is_quoted = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => {
                // Skip the escaped byte, which may be a quote.
                bytes.next();
            }
            b'"' => is_quoted = !is_quoted,
            b',' | b'[' | b'{' if !is_quoted => count += 1,
            _ => {}
        }
    }
    count > limit
}

/// A repeated key is refused: two readers could each take another of its values.
impl<'de> Deserialize<'de> for Fields {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Members;

        impl<'de> Visitor<'de> for Members {
            type Value = Fields;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Fields, A::Error> {
                let mut members = IndexMap::new();
                while let Some((key, value)) = map.next_entry()? {
                    if members.insert(key, value).is_some() {
                        return Err(A::Error::custom("a key is repeated"));
                    }
                }
                Ok(Fields(members))
            }
        }

        deserializer.deserialize_map(Members)
    }
}

/// A string in which half a character is read as U+FFFD. `serde_json` accepts half a character only
/// in a string that is read as bytes.
#[derive(Default)]
pub struct LossyText(pub String);

impl<'de> Deserialize<'de> for LossyText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Self::default())
    }
}

impl Visitor<'_> for LossyText {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(String::from_utf8_lossy(bytes).into_owned()))
    }
}
