//! Reads a value that a model has put in quotes as the type that its tool's schema asks for.
//!
//! Pydantic, and so most servers in Python, take `"5"` for an integer and `"[1]"` for a list. The
//! gateway converts such a value itself, so that the policy judges what the tool will act on.

use serde_json::Value;
use wardkey_evidence::Json;
use wardkey_evidence::json::Object;

/// How many `$ref`s and unions are followed for one value.
const MAX_ALTERNATIVES: usize = 64;

/// `arguments`, with each string converted that `schema` wants to be of another type.
pub(crate) fn coerce(arguments: &Object, schema: &Value) -> Object {
    coerce_members(arguments, &alternatives(vec![schema], schema), schema)
}

fn coerce_members(object: &Object, schemas: &[&Value], root: &Value) -> Object {
    let mut members = Vec::new();
    for (key, value) in object.iter() {
        let member_schemas = schemas.iter().filter_map(|schema| {
            let named = schema.get("properties").and_then(|all| all.get(key));
            named.or(schema
                .get("additionalProperties")
                .filter(|additional| additional.is_object()))
        });
        members.push((
            key.to_owned(),
            coerce_value(value, &alternatives(member_schemas.collect(), root), root),
        ));
    }
    members.into_iter().collect()
}

fn coerce_value(value: &Json, schemas: &[&Value], root: &Value) -> Json {
    let allows = |name: &str| {
        schemas
            .iter()
            .filter_map(|schema| schema.get("type"))
            .any(|kind| {
                kind == name
                    || kind
                        .as_array()
                        .is_some_and(|kinds| kinds.iter().any(|kind| kind == name))
            })
    };
    match value {
        Json::Object(object) if !schemas.is_empty() => {
            Json::Object(coerce_members(object, schemas, root))
        }
        Json::Array(items) if !schemas.is_empty() => {
            let item_schemas = alternatives(
                schemas
                    .iter()
                    .filter_map(|schema| schema.get("items"))
                    .collect(),
                root,
            );
            items
                .iter()
                .map(|item| coerce_value(item, &item_schemas, root))
                .collect()
        }
        Json::String(text) if !allows("string") => {
            match (text.trim().to_ascii_lowercase().as_str(), Json::parse(text)) {
                (word @ ("true" | "false"), _) if allows("boolean") => Json::Bool(word == "true"),
                (_, Ok(number @ Json::Number(_))) if allows("number") || allows("integer") => {
                    number
                }
                (_, Ok(list @ Json::Array(_))) if allows("array") => list,
                (_, Ok(object @ Json::Object(_))) if allows("object") => object,
                (_, Ok(Json::Null)) if allows("null") => Json::Null,
                _ => value.clone(),
            }
        }
        _ => value.clone(),
    }
}

/// `schemas`, and those that they refer to or offer as alternatives.
fn alternatives<'a>(mut schemas: Vec<&'a Value>, root: &'a Value) -> Vec<&'a Value> {
    for at in 0..MAX_ALTERNATIVES {
        let Some(schema) = schemas.get(at).copied() else {
            break;
        };
        let reference = schema
            .get("$ref")
            .and_then(Value::as_str)
            .and_then(|target| target.strip_prefix('#'));
        if let Some(referenced) = reference.and_then(|pointer| root.pointer(pointer)) {
            schemas.push(referenced);
        }
        for keyword in ["anyOf", "oneOf", "allOf"] {
            schemas.extend(
                schema
                    .get(keyword)
                    .and_then(Value::as_array)
                    .into_iter()
                    .flatten(),
            );
        }
        schemas.truncate(MAX_ALTERNATIVES);
    }
    schemas
}
