//! JSON that keeps every digit and refuses a repeated key.
//!
//! `serde_json::Value` rounds long numbers and keeps the last of two equal keys. Either would let
//! two different calls share a digest.

mod build;
mod number;
mod parse;
mod write;

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

pub use number::Number;

/// How deep a user's value may nest.
pub const MAX_DEPTH: usize = 64;
/// How many values a user's value may hold.
pub const MAX_VALUES: usize = 250_000;

/// A JSON value.
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "the variants are JSON's")]
pub enum Json {
    Null,
    Bool(bool),
    Number(Number),
    String(String),
    Array(Vec<Json>),
    Object(Object),
}

/// A text that is not acceptable JSON, or a value that does not have the expected shape.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct JsonError(String);

impl Json {
    /// Reads a user's value, within [`MAX_DEPTH`] and [`MAX_VALUES`].
    pub fn parse(text: &str) -> Result<Self, JsonError> {
        parse::parse(text, MAX_DEPTH, MAX_VALUES)
    }

    /// Reads one of our own documents, which may wrap several values that are each at the limits.
    pub fn parse_document(text: &str) -> Result<Self, JsonError> {
        parse::parse(text, MAX_DEPTH + 16, MAX_VALUES * 5)
    }

    /// The JSON form of a typed value.
    pub fn encode(value: &impl Serialize) -> Result<Self, JsonError> {
        Self::parse_document(&serde_json::to_string(value).map_err(|error| JsonError(error.to_string()))?)
    }

    /// The typed form of this value.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, JsonError> {
        decode(&self.canonical())
    }

    /// The bytes that events hash: keys sorted, no spaces, fractions as the nearest double.
    pub fn canonical(&self) -> String {
        write::to_string(self, Number::write_canonical)
    }

    /// The hash of [`Self::canonical`].
    pub fn hash(&self) -> crate::Hash {
        crate::Hash::of(self.canonical())
    }

    /// The bytes that a call's digest hashes: like [`Self::canonical`], but with one spelling for
    /// each numeric value, however many digits it has.
    pub fn exact(&self) -> String {
        write::to_string(self, Number::write_exact)
    }

    /// The member `key`, if this is an object that has it.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.as_object()?.get(key)
    }

    /// The object, if this is one.
    pub fn as_object(&self) -> Option<&Object> {
        if let Self::Object(object) = self { Some(object) } else { None }
    }

    /// The text, if this is one.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// The nearest double, if this is a number.
    pub fn as_f64(&self) -> Option<f64> {
        if let Self::Number(number) = self { Some(number.as_f64()) } else { None }
    }

    /// The object that this must be.
    pub fn into_object(self) -> Result<Object, JsonError> {
        match self {
            Self::Object(object) => Ok(object),
            _ => Err(JsonError("expected a JSON object".to_owned())),
        }
    }
}

/// Reads a typed value. The error names the field at fault.
pub fn decode<T: DeserializeOwned>(text: &str) -> Result<T, JsonError> {
    serde_json::from_str(text).map_err(|plain| {
        // Tracking the path costs time, so only a text that failed is read that way.
        match serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(text)) {
            Err(error) if error.path().iter().len() > 0 => JsonError(error.to_string()),
            _ => JsonError(plain.to_string()),
        }
    })
}

/// One line of a JSON Lines file. Some readers also split at three characters that JSON allows
/// raw, so those are escaped.
pub(crate) fn line(json: &str) -> String {
    json.replace('\u{85}', "\\u0085").replace('\u{2028}', "\\u2028").replace('\u{2029}', "\\u2029") + "\n"
}

/// A typed value as one such line.
pub(crate) fn encoded_line(value: impl Serialize) -> Result<String, JsonError> {
    Ok(line(&Json::encode(&value)?.canonical()))
}

/// A JSON object: distinct keys in code point order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object(Vec<(String, Json)>);

impl Object {
    /// The object with no members.
    pub const EMPTY: Self = Self(Vec::new());

    /// An object with one member.
    pub fn of(key: &str, value: Json) -> Self {
        Self(vec![(key.to_owned(), value)])
    }

    /// The member `key`.
    pub fn get(&self, key: &str) -> Option<&Json> {
        self.0.get(self.position(key).ok()?).map(|(_, value)| value)
    }

    /// Takes out a member that must be there.
    pub(crate) fn take(&mut self, key: &str) -> Result<Json, JsonError> {
        let at = self.position(key).map_err(|_| JsonError(format!("missing field `{key}`")))?;
        Ok(self.0.remove(at).1)
    }

    /// The members, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Json)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    /// Whether there are no members.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// See [`Json::canonical`].
    pub fn canonical(&self) -> String {
        write::object_to_string(self, Number::write_canonical)
    }

    /// See [`Json::exact`].
    pub fn exact(&self) -> String {
        write::object_to_string(self, Number::write_exact)
    }

    fn position(&self, key: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(other, _)| other.as_str().cmp(key))
    }
}

/// Of two members with one key, the later wins.
impl FromIterator<(String, Json)> for Object {
    fn from_iter<I: IntoIterator<Item = (String, Json)>>(members: I) -> Self {
        let mut sorted = BTreeMap::new();
        sorted.extend(members);
        Self(sorted.into_iter().collect())
    }
}

impl IntoIterator for Object {
    type Item = (String, Json);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => serializer.serialize_unit(),
            Self::Bool(value) => value.serialize(serializer),
            Self::Number(number) => number.serialize(serializer),
            Self::String(text) => text.serialize(serializer),
            Self::Array(items) => items.serialize(serializer),
            Self::Object(object) => object.serialize(serializer),
        }
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

/// Needs the raw text, so it works only under `serde_json`, outside `flatten` and untagged enums.
impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(Box::<RawValue>::deserialize(deserializer)?.get()).map_err(D::Error::custom)
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Json::deserialize(deserializer)?.into_object().map_err(D::Error::custom)
    }
}

/// For `#[serde(with)]`: an [`Object`] that must come through [`Json::canonical`] with every digit.
/// One that holds a fraction finer than a double is written as a string of its exact form.
pub mod lossless {
    use serde::de::Error as _;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Json, Object};

    /// Writes the object.
    pub fn serialize<S: Serializer>(object: &Object, serializer: S) -> Result<S::Ok, S::Error> {
        if object.iter().all(|(_, value)| survives(value)) {
            object.serialize(serializer)
        } else {
            object.exact().serialize(serializer)
        }
    }

    /// Reads either form.
    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Object, D::Error> {
        match Json::deserialize(deserializer)? {
            Json::String(exact) => super::decode(&exact),
            other => other.into_object(),
        }
        .map_err(D::Error::custom)
    }

    fn survives(value: &Json) -> bool {
        match value {
            Json::Null | Json::Bool(_) | Json::String(_) => true,
            Json::Number(number) => number.survives_canonical(),
            Json::Array(items) => items.iter().all(survives),
            Json::Object(object) => object.iter().all(|(_, value)| survives(value)),
        }
    }
}

/// For `#[serde(default, deserialize_with)]`: keeps a `null` apart from an absent field.
pub fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}
