//! The texts in a tool's result.

use wardkey_evidence::Json;

use super::spelling::Text;

/// A result often comes as JSON in a string, and MCP puts more JSON in a string inside that.
const MAX_EMBEDDINGS: usize = 2;

/// The object or list that a string holds, where `depth` strings have been opened around it.
pub(crate) fn embedded(text: &str, depth: usize) -> Option<Json> {
    (depth < MAX_EMBEDDINGS && text.trim_start().starts_with(['{', '[']))
        .then(|| Json::parse(text).ok())?
}

/// Whether a key may be a value in its own right, since it does not look like the name of a field.
pub(crate) fn is_data(key: &str) -> bool {
    !key.chars().all(|c| c.is_alphabetic() || c == '_')
}

/// Visits each string and number, and each key that is data.
pub(crate) fn leaves(json: &Json, visit: &mut dyn FnMut(&Text<'_>)) {
    under("", json, 0, visit);
}

fn under(key: &str, json: &Json, depth: usize, visit: &mut dyn FnMut(&Text<'_>)) {
    match json {
        Json::String(text) => match embedded(text, depth) {
            Some(inner) => under(key, &inner, depth + 1, visit),
            None => visit(&Text::new(key, text)),
        },
        Json::Number(_) => visit(&Text::new(key, &json.exact())),
        Json::Array(items) => items.iter().for_each(|item| under(key, item, depth, visit)),
        Json::Object(object) => object.iter().for_each(|(name, member)| {
            if is_data(name) {
                visit(&Text::new(key, name));
            }
            under(name, member, depth, visit);
        }),
        Json::Null | Json::Bool(_) => {}
    }
}
