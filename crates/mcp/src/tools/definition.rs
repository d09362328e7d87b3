//! A tool as clients are told of it, and the check of a call against that.

use serde_json::Value;
use wardkey_evidence::Json;
use wardkey_evidence::json::Object;
use wardkey_policy::Schema;
use wardkey_wire::{Fields, Malformed};

use crate::mirror::Marked;
use crate::shapes;
use crate::upstream::Listing;

pub(crate) struct Definition {
    pub(crate) name: String,
    /// All that its author says of it, under our name for it.
    pub(crate) fields: Fields,
    pub(crate) marked: Marked,
    input: Value,
    schema: Schema,
}

impl Definition {
    pub(crate) fn new(name: String, fields: Fields) -> Result<Self, String> {
        let mut fields = shapes::conform(Listing::Tools, fields)?;
        let schema = |key| fields.or_empty::<Value>(key).map_err(|Malformed(cause)| cause);
        let (input, output) = (schema("inputSchema")?, schema("outputSchema")?);
        // A client compiles this one, and is no worse off without it.
        if !Schema::is_checkable(&output) {
            fields.remove("outputSchema");
        }
        let (marked, schema) = (Marked::of(&input)?, Schema::published(&input));
        Ok(Self { fields: fields.with("name", &name), name, marked, input, schema })
    }

    pub(super) fn check(&self, arguments: &Object) -> Result<(), String> {
        self.schema.check(arguments).and_then(|()| check_keys(arguments, &self.input))
    }
}

/// Go's JSON reader matches keys in any case. Such a server would act on `Amount`, where the policy read `amount`.
pub(crate) fn lookalike<'a>(key: &str, known: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
    if known.clone().any(|other| other == key) {
        return None;
    }
    let fold = |text: &str| text.to_uppercase().to_lowercase();
    let folded = fold(key);
    { known }.find(|other| fold(other) == folded)
}

fn check_keys(object: &Object, schema: &Value) -> Result<(), String> {
    let Some(properties) = schema.get("properties").and_then(Value::as_object) else { return Ok(()) };
    object.iter().try_for_each(|(key, value)| match properties.get(key) {
        Some(inner) => check_within(value, inner),
        None => lookalike(key, properties.keys().map(String::as_str))
            .map_or(Ok(()), |meant| Err(format!("`{key:.80}` must be spelled `{meant}`"))),
    })
}

fn check_within(value: &Json, schema: &Value) -> Result<(), String> {
    match (value, schema.get("items")) {
        (Json::Object(object), _) => check_keys(object, schema),
        (Json::Array(items), Some(inner)) => items.iter().try_for_each(|item| check_within(item, inner)),
        _ => Ok(()),
    }
}
