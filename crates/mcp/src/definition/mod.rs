//! A tool's definition as clients are told it, and the check of a call's arguments against it.

pub(crate) mod coercion;

use serde_json::{Value, json};
use wardkey_evidence::json::Object;
use wardkey_evidence::{Hash, Json};
use wardkey_fields::{Fields, Malformed};
use wardkey_policy::Schema;

use crate::listing::Listing;
use crate::mirror::HeaderArguments;
use crate::shapes;

/// Providers refuse a whole request for one tool with a longer name.
pub(crate) const MAX_LISTED_NAME_BYTES: usize = 64;
const NAME_HASH_BYTES: usize = 8;

pub(crate) struct Definition {
    /// The policy's name for the tool.
    pub(crate) name: String,
    /// The name in clients' lists: `name`, shortened if that is too long.
    pub(crate) listed_name: String,
    /// All that the tool's author says of it, under its listed name.
    pub(crate) fields: Fields,
    pub(crate) header_arguments: HeaderArguments,
    input: Value,
    schema: Schema,
}

impl Definition {
    pub(crate) fn new(name: String, fields: Fields) -> Result<Self, String> {
        let mut fields = shapes::conform(Listing::Tools, with_object_schemas(fields))?;
        let schema = |key| {
            fields
                .or_empty::<Value>(key)
                .map_err(|Malformed(cause)| cause)
        };
        let input = schema("inputSchema")?;
        let output = schema("outputSchema")?;
        // A client compiles the output schema, and is no worse off without it.
        if !Schema::is_checkable(&output) {
            fields.remove("outputSchema");
        }
        let header_arguments = HeaderArguments::of(&input)?;
        let schema = Schema::published(&input);
        let listed_name = listed_name(&name);
        Ok(Self {
            fields: fields.with("name", &listed_name),
            name,
            listed_name,
            header_arguments,
            input,
            schema,
        })
    }

    /// `arguments` with their quoted values converted, if they fit the schema only after that.
    pub(crate) fn coerced(&self, arguments: &Object) -> Option<Object> {
        if self.check(arguments).is_ok() {
            return None;
        }
        Some(coercion::coerce(arguments, &self.input)).filter(|coerced| self.check(coerced).is_ok())
    }

    pub(crate) fn check(&self, arguments: &Object) -> Result<(), String> {
        self.schema
            .check(arguments)
            .and_then(|()| check_keys(arguments, &self.input))
    }
}

fn listed_name(name: &str) -> String {
    if name.len() <= MAX_LISTED_NAME_BYTES {
        return name.to_owned();
    }
    format!(
        "{name:.0$}_{1:.NAME_HASH_BYTES$}",
        MAX_LISTED_NAME_BYTES - NAME_HASH_BYTES - 1,
        Hash::of(name)
    )
}

/// Rewrites the property schemas `true` and `false` as objects. They are valid, but some clients
/// refuse a whole list for a property that has one.
fn with_object_schemas(mut tool: Fields) -> Fields {
    for key in ["inputSchema", "outputSchema"] {
        let Ok(Some(schema)) = tool.get::<Fields>(key) else {
            continue;
        };
        let Ok(Some(mut properties)) = schema.get::<Fields>("properties") else {
            continue;
        };
        for name in properties.keys() {
            match properties.raw(&name) {
                Some("true") => properties.set(&name, json!({})),
                Some("false") => properties.set(&name, json!({ "not": {} })),
                _ => {}
            }
        }
        tool.set(key, schema.with("properties", properties));
    }
    tool
}

/// The known key from which `key` differs only in case. Go's JSON reader matches keys in any case,
/// so such a server would act on `Amount` where the policy read `amount`.
pub(crate) fn lookalike<'a>(
    key: &str,
    mut known: impl Iterator<Item = &'a str> + Clone,
) -> Option<&'a str> {
    if known.clone().any(|other| other == key) {
        return None;
    }
    let fold = |text: &str| text.to_uppercase().to_lowercase();
    let folded = fold(key);
    known.find(|other| fold(other) == folded)
}

/// Refuses a key, at any depth, that differs only in case from a property of `schema`.
fn check_keys(object: &Object, schema: &Value) -> Result<(), String> {
    let Some(properties) = schema.get("properties").and_then(Value::as_object) else {
        return Ok(());
    };
    for (key, value) in object.iter() {
        if let Some(inner) = properties.get(key) {
            check_within(value, inner)?;
        } else if let Some(meant) = lookalike(key, properties.keys().map(String::as_str)) {
            return Err(format!("`{key:.80}` must be spelled `{meant}`"));
        }
    }
    Ok(())
}

fn check_within(value: &Json, schema: &Value) -> Result<(), String> {
    match (value, schema.get("items")) {
        (Json::Object(object), _) => check_keys(object, schema),
        (Json::Array(items), Some(inner)) => {
            for item in items {
                check_within(item, inner)?;
            }
            Ok(())
        }
        _ => Ok(()),
    }
}
