//! Builds JSON values in code. `serde_json::json!` would round the long numbers of a user's value
//! put into it.

use super::{Json, Number, Object};
use crate::{Hash, Timestamp};

/// An [`Object`] of the given members. Each value is anything that converts into a [`Json`].
#[macro_export]
macro_rules! object {
    ($($key:literal: $value:expr),+ $(,)?) => {
        $crate::json::Object::from_iter([$(($key.to_owned(), $crate::Json::from($value))),+])
    };
}

macro_rules! conversions {
    ($($from:ty: |$value:ident| $json:expr;)+) => {
        $(impl From<$from> for Json {
            fn from($value: $from) -> Self {
                $json
            }
        })+
    };
}

conversions! {
    bool: |value| Self::Bool(value);
    &str: |text| Self::String(text.to_owned());
    String: |text| Self::String(text);
    Hash: |hash| Self::String(hash.to_string());
    Timestamp: |time| Self::String(time.to_string());
    Object: |object| Self::Object(object);
    u32: |whole| u64::from(whole).into();
    usize: |whole| (whole as u64).into();
    u64: |whole| Number::from_literal(&whole.to_string()).map_or(Self::Null, Self::Number);
    // JSON has no infinities.
    f64: |value| Number::from_literal(&format!("{value:e}")).map_or(Self::Null, Self::Number);
    &Json: |json| json.clone();
}

impl<T: Into<Self>> From<Option<T>> for Json {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<T: Into<Self>> FromIterator<T> for Json {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }
}

impl Object {
    /// Merges `other` into this object. Where both have a key, the value of `other` wins.
    #[must_use]
    pub fn with(self, other: Self) -> Self {
        self.into_iter().chain(other).collect()
    }
}
