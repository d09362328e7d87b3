//! The texts in a tool's result.

use wardkey_evidence::Json;

use super::spelling::Text;

/// How many levels of JSON inside strings are parsed. A result often comes as JSON in a string, and
/// MCP puts more JSON in a string inside that.
const MAX_EMBEDDINGS: usize = 2;

/// The object or list that a string holds, where `depth` strings have been opened around it.
pub(crate) fn embedded(text: &str, depth: usize) -> Option<Json> {
    if depth < MAX_EMBEDDINGS && text.trim_start().starts_with(['{', '[']) {
        Json::parse(text).ok()
    } else {
        None
    }
}

/// Whether a key may be a value in its own right, since it does not look like the name of a field.
pub(crate) fn is_data(key: &str) -> bool {
    !key.chars().all(|c| c.is_alphabetic() || c == '_')
}

/// Visits each string and number, and each key that is data.
pub(crate) fn leaves(json: &Json, visit: &mut dyn FnMut(&Text<'_>)) {
    visit_under_key("", json, 0, visit);
}

fn visit_under_key(key: &str, json: &Json, depth: usize, visit: &mut dyn FnMut(&Text<'_>)) {
    match json {
        Json::String(text) => match embedded(text, depth) {
            Some(inner) => visit_under_key(key, &inner, depth + 1, visit),
            None => visit(&Text::new(key, text)),
        },
        Json::Number(_) => visit(&Text::new(key, &json.exact())),
        Json::Array(items) => {
            for item in items {
                visit_under_key(key, item, depth, visit);
            }
        }
        Json::Object(object) => {
            for (name, member) in object.iter() {
                if is_data(name) {
                    visit(&Text::new(key, name));
                }
                visit_under_key(name, member, depth, visit);
            }
        }
        Json::Null | Json::Bool(_) => {}
    }
}
