//! A JSON object whose members are sorted by key.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Json, JsonError, Number, missing, write};

/// A JSON object: distinct keys in code point order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object(pub(super) Vec<(String, Json)>);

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

    /// Removes and returns the member `key`, and fails if it is missing.
    pub(crate) fn take(&mut self, key: &str) -> Result<Json, JsonError> {
        let at = self.position(key).map_err(|_| missing(key))?;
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
        write::members_to_string(self.iter(), Number::write_canonical)
    }

    /// See [`Json::exact`].
    pub fn exact(&self) -> String {
        write::members_to_string(self.iter(), Number::write_exact)
    }

    fn position(&self, key: &str) -> Result<usize, usize> {
        self.0
            .binary_search_by(|(other, _)| other.as_str().cmp(key))
    }
}

/// Of two members with one key, the later wins.
impl FromIterator<(String, Json)> for Object {
    fn from_iter<I: IntoIterator<Item = (String, Json)>>(members: I) -> Self {
        let mut members = Vec::from_iter(members);
        members.reverse();
        members.sort_by(|(a, _), (b, _)| a.cmp(b));
        members.dedup_by(|(a, _), (b, _)| a == b);
        Self(members)
    }
}

impl IntoIterator for Object {
    type Item = (String, Json);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl Serialize for Object {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Json::deserialize(deserializer)?
            .into_object()
            .map_err(D::Error::custom)
    }
}
