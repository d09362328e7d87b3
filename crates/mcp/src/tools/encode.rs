//! Puts arguments into a URL or a form, as data that cannot change its shape.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use wardkey_evidence::Json;
use wardkey_evidence::json::Object;

/// The characters to escape: all but those that are unreserved in a URL.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// `template` with each `{name}` replaced by that argument.
pub(super) fn fill(template: &str, arguments: &Object) -> Result<String, String> {
    let mut parts = template.split('{');
    let mut url = parts.next().unwrap_or_default().to_owned();
    for (name, rest) in parts.filter_map(|part| part.split_once('}')) {
        let text = arguments.get(name).and_then(scalar);
        let text =
            text.ok_or_else(|| format!("`{name}` must be a string, a number or a boolean"))?;
        // Some servers decode an escaped slash before they resolve dots.
        let climbs = text.is_empty()
            || text
                .split(['/', '\\'])
                .any(|part| matches!(part, "." | ".."));
        if climbs && !url.contains('?') {
            return Err(format!(
                "`{name}` goes into a path, so it may not be empty, `.` or `..`, or hold those"
            ));
        }
        url.extend(utf8_percent_encode(&text, RESERVED).chain([rest]));
    }
    Ok(url)
}

/// The pairs of a query or a form. A list of plain values repeats its name, and the rest nests as
/// `a[b]=c`.
pub(super) fn pairs<'a>(
    members: impl Iterator<Item = (&'a str, &'a Json)>,
) -> Vec<(String, String)> {
    let mut pairs = Vec::new();
    for (name, value) in members {
        flatten(name.to_owned(), value, &mut pairs);
    }
    pairs
}

pub(super) fn form(pairs: &[(String, String)]) -> String {
    let pair = |(name, value): &(String, String)| {
        format!(
            "{}={}",
            utf8_percent_encode(name, RESERVED),
            utf8_percent_encode(value, RESERVED)
        )
    };
    Vec::from_iter(pairs.iter().map(pair)).join("&")
}

/// Refuses a key with a bracket. It could stand for a part of another argument, which the policy
/// did not read there.
pub(super) fn check_keys(value: &Json) -> Result<(), String> {
    match value {
        Json::Object(object) => {
            for (key, inner) in object.iter() {
                if key.contains(['[', ']']) {
                    return Err(format!("the key `{key:.80}` may not hold a bracket"));
                }
                check_keys(inner)?;
            }
        }
        Json::Array(items) => {
            for item in items {
                check_keys(item)?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn flatten(name: String, value: &Json, pairs: &mut Vec<(String, String)>) {
    match value {
        Json::Object(object) => {
            for (key, inner) in object.iter() {
                flatten(format!("{name}[{key}]"), inner, pairs);
            }
        }
        Json::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                match scalar(item) {
                    Some(text) => pairs.push((name.clone(), text)),
                    None => flatten(format!("{name}[{index}]"), item, pairs),
                }
            }
        }
        _ => {
            if let Some(text) = scalar(value) {
                pairs.push((name, text));
            }
        }
    }
}

fn scalar(value: &Json) -> Option<String> {
    match value {
        Json::String(text) => Some(text.clone()),
        Json::Number(_) | Json::Bool(_) => Some(value.exact()),
        Json::Null | Json::Array(_) | Json::Object(_) => None,
    }
}
