//! The fields that an expression reads, and the keys of a call that a tool could take for them.
//!
//! A rule reads `args.amount` as it is spelled. Many tools match keys in any case, and would act on
//! an `Amount` that the rule never saw.

use wardkey_evidence::Json;
use wardkey_evidence::json::Object;

use crate::words::folded;

/// The name of a field that an expression selects.
pub(super) struct Field {
    name: String,
    folded: String,
    /// Whether it is selected from `args` itself.
    is_argument: bool,
}

/// The fields that `source` selects, as in `item.price` or `args["order-id"]`.
pub(super) fn selected_in(source: &str) -> Vec<Field> {
    let mut fields = Vec::new();
    for (at, selector) in source.match_indices(['.', '[']) {
        let Some((before, after)) = source.get(..at).zip(source.get(at + 1..)) else {
            continue;
        };
        let name = match (selector, after.trim_start().strip_prefix(['"', '\''])) {
            ("[", Some(quoted)) => quoted.split(['"', '\'']).next(),
            ("[", None) => None,
            _ => after
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .next(),
        };
        if let Some(name) = name.filter(|name| !name.is_empty()) {
            fields.push(Field {
                name: name.to_owned(),
                folded: folded(name),
                is_argument: before.trim_end().ends_with("args"),
            });
        }
    }
    fields
}

/// The first key in `arguments` that is one of `fields` in another case, with that field's name. Below
/// the top level, a key counts only beside the field itself.
pub(super) fn respelling<'a>(
    fields: &[&'a Field],
    arguments: &'a Object,
) -> Option<(&'a str, &'a str)> {
    if fields.is_empty() {
        None
    } else {
        in_object(fields, arguments, true)
    }
}

fn in_object<'a>(
    fields: &[&'a Field],
    object: &'a Object,
    is_top: bool,
) -> Option<(&'a str, &'a str)> {
    for (key, member) in object.iter() {
        if fields.iter().all(|field| field.name != key) {
            let key_folded = folded(key);
            let is_respelled = |field: &&&Field| {
                field.folded == key_folded
                    && (is_top && field.is_argument || object.get(&field.name).is_some())
            };
            if let Some(field) = fields.iter().find(is_respelled) {
                return Some((key, &field.name));
            }
        }
        if let Some(found) = in_value(fields, member) {
            return Some(found);
        }
    }
    None
}

fn in_value<'a>(fields: &[&'a Field], value: &'a Json) -> Option<(&'a str, &'a str)> {
    match value {
        Json::Object(object) => in_object(fields, object, false),
        Json::Array(items) => items.iter().find_map(|item| in_value(fields, item)),
        _ => None,
    }
}
