//! The part of an event that can be withheld or erased.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::json::{self, JsonError};
use crate::{Hash, Json};

/// An event's private part, as canonical JSON. The salt inside keeps its commitment from being
/// guessed.
#[derive(Clone, Debug)]
pub struct Payload(String);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Salted<T> {
    content: T,
    salt: Hash,
}

impl Payload {
    /// Makes a payload of `content` and `salt`.
    pub fn new(content: &impl Serialize, salt: Hash) -> Result<Self, JsonError> {
        Ok(Self::from(&Json::encode(&Salted { content, salt })?))
    }

    /// A payload from the text that [`Self::as_str`] gave.
    pub fn from_canonical(text: String) -> Self {
        Self(text)
    }

    /// The payload's content, without its salt.
    pub fn content<T: DeserializeOwned>(&self) -> Result<T, JsonError> {
        json::decode_stored(&self.0).map(|salted: Salted<T>| salted.content)
    }

    /// Whether two payloads from [`Self::new`] differ only in their salts.
    pub fn has_content_of(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|Self(text)| text.rsplit_once(r#","salt":"#));
        own.zip(other)
            .is_some_and(|((own, _), (other, _))| own == other)
    }

    /// The hash that the event signs.
    pub fn commitment(&self) -> Hash {
        Hash::of(&self.0)
    }

    /// The canonical JSON.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&Json> for Payload {
    fn from(json: &Json) -> Self {
        Self(json.canonical())
    }
}
