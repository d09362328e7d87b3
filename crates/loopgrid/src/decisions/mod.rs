//! Decisions: what is kept of each, how an event joins one, and how they are read.

pub(crate) mod erasure;
pub(crate) mod evidence;
pub(crate) mod ingest;
pub(crate) mod replay;

mod append;
mod coverage;
mod decision;
mod event;
mod listing;
mod privacy;
mod strict;
mod summary;

pub(crate) use append::{NewDecision, NewEvent, Submission};
pub(crate) use coverage::Coverage;
pub(crate) use decision::Decision;
pub(crate) use event::Event;
pub use listing::Listing;
pub(crate) use listing::Selection;
pub use strict::reseal;
pub use summary::Summary;

use wardkey_evidence::Json;

/// Whether Core would count a value as given: it is not null, false, zero or empty.
pub(crate) fn is_given(value: &Json) -> bool {
    match value {
        Json::Null => false,
        Json::Bool(value) => *value,
        Json::Number(number) => number.as_f64() != 0.0,
        Json::String(text) => !text.is_empty(),
        Json::Array(items) => !items.is_empty(),
        Json::Object(members) => !members.is_empty(),
    }
}

/// Turns a value into a name: a string as it is, and any other as canonical JSON. Returns `None`
/// unless the value [`is_given`].
pub(crate) fn as_name(value: Option<&Json>) -> Option<String> {
    value.filter(|value| is_given(value)).map(|value| {
        value
            .as_str()
            .map_or_else(|| value.canonical(), str::to_owned)
    })
}
