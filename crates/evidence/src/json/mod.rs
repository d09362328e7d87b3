//! JSON that keeps every digit and refuses a repeated key.
//!
//! `serde_json::Value` rounds long numbers and keeps the last of two equal keys. Either would let
//! two different calls share a digest.

pub mod lossless;

mod build;
mod number;
mod object;
mod parse;
mod write;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

pub use number::Number;
pub use object::Object;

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
        Self::parse_document(
            &serde_json::to_string(value).map_err(|error| JsonError(error.to_string()))?,
        )
    }

    /// The typed form of this value.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, JsonError> {
        decode(&self.canonical())
    }

    /// The variant `name` of an enum, with this value as its content.
    pub fn decode_variant<T: DeserializeOwned>(&self, name: &str) -> Result<T, JsonError> {
        decode(&canonical_members([(name, self)]))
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

    /// The member `key`, or an error that names it as missing.
    pub fn require(&self, key: &str) -> Result<&Self, JsonError> {
        self.get(key).ok_or_else(|| missing(key))
    }

    /// Refuses a member whose key is not in `keys`.
    pub fn refuse_others(&self, keys: &[&str]) -> Result<(), JsonError> {
        let other = self
            .as_object()
            .into_iter()
            .flat_map(Object::iter)
            .find(|(key, _)| !keys.contains(key));
        match other {
            Some((key, _)) => Err(JsonError(format!("unknown field `{key:.80}`"))),
            None => Ok(()),
        }
    }

    /// The object, if this is one.
    pub fn as_object(&self) -> Option<&Object> {
        if let Self::Object(object) = self {
            Some(object)
        } else {
            None
        }
    }

    /// The text, if this is one.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self {
            Some(text)
        } else {
            None
        }
    }

    /// The nearest double, if this is a number.
    pub fn as_f64(&self) -> Option<f64> {
        if let Self::Number(number) = self {
            Some(number.as_f64())
        } else {
            None
        }
    }

    /// Converts the value into an object, and fails if it is of another type.
    pub fn into_object(self) -> Result<Object, JsonError> {
        match self {
            Self::Object(object) => Ok(object),
            _ => Err(JsonError("expected a JSON object".to_owned())),
        }
    }
}

fn missing(key: &str) -> JsonError {
    JsonError(format!("missing field `{key}`"))
}

/// Reads a typed value. The error names the field at fault.
pub fn decode<T: DeserializeOwned>(text: &str) -> Result<T, JsonError> {
    serde_json::from_str(text).map_err(|plain| {
        // Tracking the path costs time, so only a text that failed is read that way.
        match serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(
            text,
        )) {
            Err(error) if error.path().iter().len() > 0 => JsonError(error.to_string()),
            _ => JsonError(plain.to_string()),
        }
    })
}

/// Reads a typed value that Wardkey itself wrote. Naming the field, as [`decode`] does, would compile
/// each type's reader twice.
pub fn decode_stored<T: DeserializeOwned>(text: &str) -> Result<T, JsonError> {
    serde_json::from_str(text).map_err(|error| JsonError(error.to_string()))
}

/// The canonical text of an object with these members, whose keys are distinct.
pub(crate) fn canonical_members<const N: usize>(mut members: [(&str, &Json); N]) -> String {
    members.sort_by_key(|(key, _)| *key);
    write::members_to_string(members.into_iter(), Number::write_canonical)
}

/// One line of a JSON Lines file. Some readers also split at three characters that JSON allows
/// raw, so those are escaped.
pub(crate) fn line(json: &str) -> String {
    json.replace('\u{85}', "\\u0085")
        .replace('\u{2028}', "\\u2028")
        .replace('\u{2029}', "\\u2029")
        + "\n"
}

/// A typed value as one line of canonical JSON, for a JSON Lines file.
pub(crate) fn encoded_line(value: impl Serialize) -> Result<String, JsonError> {
    Ok(line(&Json::encode(&value)?.canonical()))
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

/// Reading a [`Json`] needs the raw text, so it works only under `serde_json`, outside `flatten`
/// and untagged enums.
impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(Box::<RawValue>::deserialize(deserializer)?.get()).map_err(D::Error::custom)
    }
}

/// For `#[serde(default, deserialize_with)]`: keeps a `null` apart from an absent field.
pub fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}
