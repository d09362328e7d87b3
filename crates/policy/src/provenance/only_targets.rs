//! Tells whether a call has room for words of the model's own.

use std::collections::HashSet;

use serde_json::Value;
use wardkey_evidence::Json;
use wardkey_evidence::json::Object;

use super::references::recipients;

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
    let mut search = Search {
        targets,
        seen: HashSet::new(),
    };
    arguments
        .iter()
        .all(|(name, value)| is_choice(name, value) || search.has_only_targets(name, value))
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

struct Search<'a> {
    targets: &'a [String],
    /// Each path and value so far. By repeating its targets, a call could spell out anything.
    seen: HashSet<(String, String)>,
}

impl Search<'_> {
    /// Whether all of `value`, which stands at `path`, is traced.
    fn has_only_targets(&mut self, path: &str, value: &Json) -> bool {
        let is_target = self.targets.iter().any(|target| target == path);
        let is_on_the_way = self.targets.iter().any(|target| {
            target
                .strip_prefix(path)
                .is_some_and(|rest| rest.starts_with('.'))
        });
        let is_traced = match value {
            _ if !is_target && !is_on_the_way => return false,
            Json::Array(items) if !items.is_empty() => {
                return items.iter().all(|item| {
                    !matches!(item, Json::Array(_)) && self.has_only_targets(path, item)
                });
            }
            Json::Object(object) => {
                return object
                    .iter()
                    .all(|(key, member)| self.has_only_targets(&format!("{path}.{key}"), member));
            }
            Json::Null | Json::Array(_) => true,
            // Only the addresses in `Ada <ada@example.com>, …` are traced.
            Json::String(text) => is_target && recipients(text) == [text],
            Json::Bool(_) | Json::Number(_) => is_target,
        };
        is_traced
            && self
                .seen
                .insert((path.to_owned(), value.exact().to_lowercase()))
    }
}
