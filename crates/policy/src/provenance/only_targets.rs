//! Tells whether a call has room for words of the model's own.

use serde_json::Value;
use wardkey_evidence::Json;
use wardkey_evidence::json::Object;

/// Whether `arguments` hold nothing but `targets`, and choices that `schema` lists. If
/// those targets are vouched for, the call can carry nothing else that the model has read.
pub(crate) fn has_only_targets(
    arguments: &Object,
    targets: &[String],
    schema: Option<&Value>,
) -> bool {
    let is_choice = |name: &str, value: &Json| {
        schema
            .and_then(|schema| schema.get("properties")?.get(name))
            .is_some_and(|property| is_listed(value, property))
    };
    arguments
        .iter()
        .all(|(name, value)| is_choice(name, value) || leads_only_to_targets(name, value, targets))
}

/// Whether `value` is one of a few that `schema` allows.
fn is_listed(value: &Json, schema: &Value) -> bool {
    match value {
        Json::Null | Json::Bool(_) => true,
        Json::String(text) => schema
            .get("enum")
            .and_then(Value::as_array)
            .is_some_and(|choices| choices.iter().any(|choice| choice == text)),
        Json::Number(_) | Json::Array(_) | Json::Object(_) => false,
    }
}

fn leads_only_to_targets(path: &str, value: &Json, targets: &[String]) -> bool {
    if targets.iter().any(|target| target == path) {
        return is_traced_whole(value);
    }
    let is_on_the_way = targets.iter().any(|target| {
        target
            .strip_prefix(path)
            .is_some_and(|rest| rest.starts_with('.'))
    });
    is_on_the_way
        && match value {
            Json::Null => true,
            Json::Array(items) => items
                .iter()
                .all(|item| leads_only_to_targets(path, item, targets)),
            Json::Object(object) => object.iter().all(|(key, member)| {
                leads_only_to_targets(&format!("{path}.{key}"), member, targets)
            }),
            Json::Bool(_) | Json::Number(_) | Json::String(_) => false,
        }
}

/// Whether all of a target is traced. The name in `Ada <ada@example.com>` is not, nor is every key.
fn is_traced_whole(target: &Json) -> bool {
    match target {
        Json::String(text) => !text.contains('<'),
        Json::Array(items) => items.iter().all(is_traced_whole),
        Json::Object(_) => false,
        Json::Null | Json::Bool(_) | Json::Number(_) => true,
    }
}
