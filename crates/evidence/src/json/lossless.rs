//! For `#[serde(with)]`: an [`Object`] that must come through [`Json::canonical`] with every digit.
//! An object that holds a fraction finer than a double is written as a string of its exact form.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Json, Object};

/// Writes the object as it is, or as a string if the canonical form would round a number in it.
pub fn serialize<S: Serializer>(object: &Object, serializer: S) -> Result<S::Ok, S::Error> {
    if object.iter().all(|(_, value)| survives(value)) {
        object.serialize(serializer)
    } else {
        object.exact().serialize(serializer)
    }
}

/// Reads an object, or a string that holds one.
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
