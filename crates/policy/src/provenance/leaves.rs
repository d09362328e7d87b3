//! The texts in a tool's result.

use wardkey_evidence::Json;

use super::spelling::Text;

/// How many levels of JSON inside strings are parsed. A result often comes as JSON in a string, and
/// MCP puts more JSON in a string inside that.
const MAX_EMBEDDINGS: usize = 2;
/// The keys that an MCP tool's result can have.
const MCP_KEYS: &[&str] = &[
    "content",
    "structuredContent",
    "isError",
    "resultType",
    "_meta",
];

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

/// Visits the texts at and under `paths` in a result, where a path such as `items.id` passes through
/// lists. JSON in a string is read only where it is the whole result, or the one text of an MCP result:
/// anywhere else an outsider could have written it.
pub(crate) fn leaves_at(result: &Json, paths: &[String], visit: &mut dyn FnMut(&Text<'_>)) {
    let parsed = result.as_str().and_then(|text| embedded(text, 0));
    let result = parsed.as_ref().unwrap_or(result);
    let is_mcp = matches!(result.get("content"), Some(Json::Array(_)))
        && result.refuse_others(MCP_KEYS).is_ok();
    let in_text = match result.get("content") {
        Some(Json::Array(blocks)) if is_mcp && blocks.len() == 1 => blocks
            .first()
            .and_then(|block| embedded(block.get("text")?.as_str()?, 0)),
        _ => None,
    };
    let structured = result.get("structuredContent").filter(|_| is_mcp);
    let root = structured.or(in_text.as_ref()).unwrap_or(result);
    for path in paths {
        visit_path("", root, &Vec::from_iter(path.split('.')), visit);
    }
}

fn visit_path(key: &str, json: &Json, path: &[&str], visit: &mut dyn FnMut(&Text<'_>)) {
    match (json, path) {
        (_, []) => visit_under_key(key, json, MAX_EMBEDDINGS, visit),
        (Json::Array(items), _) => {
            for item in items {
                visit_path(key, item, path, visit);
            }
        }
        (_, [name, rest @ ..]) => {
            if let Some(member) = json.get(name) {
                visit_path(name, member, rest, visit);
            }
        }
    }
}
