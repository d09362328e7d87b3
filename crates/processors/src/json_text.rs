//! Rewrites the text inside JSON, where an escape could hide a match and a replacement could break
//! the syntax. Every other byte stays as it is.

use serde::de::IgnoredAny;
use serde_json::Value;

/// A key is context for its value up to this length.
const MAX_CONTEXT_BYTES: usize = 64;

/// Passes each key, string and number of a JSON object or array through `change`, and any other text
/// whole. `change` gives `None` to leave one be, and so does this function if it left all be.
pub fn rewrite<E>(
    text: &str,
    mut change: impl FnMut(&str) -> Result<Option<String>, E>,
) -> Result<Option<String>, E> {
    walk(text, |_, value| change(value))
}

/// The same, but a key such as `phone` says what its value is, so `change` sees both.
pub(crate) fn rewrite_with_keys<E>(
    text: &str,
    mut change: impl FnMut(&str) -> Result<Option<String>, E>,
) -> Result<Option<String>, E> {
    walk(text, |key, value| {
        if key.is_empty() || key.len() > MAX_CONTEXT_BYTES {
            return change(value);
        }
        let context = format!("\"{key}\": \"");
        let Some(changed) = change(&format!("{context}{value}"))? else { return Ok(None) };
        changed.strip_prefix(&context).map_or_else(|| change(value), |changed| Ok(Some(changed.to_owned())))
    })
}

/// `change` gets the latest key before each value.
fn walk<E>(
    text: &str,
    mut change: impl FnMut(&str, &str) -> Result<Option<String>, E>,
) -> Result<Option<String>, E> {
    if !text.trim_start().starts_with(['{', '[']) || serde_json::from_str::<IgnoredAny>(text).is_err() {
        return change("", text);
    }
    let (mut out, mut rest, mut key, mut is_changed) = (String::new(), text, String::new(), false);
    while let Some(at) = rest.find(|c: char| c == '"' || c == '-' || c.is_ascii_digit()) {
        let (syntax, tail) = rest.split_at(at);
        let Some((value, length)) = scalar(tail) else { return change("", text) };
        let (literal, tail) = tail.split_at(length);
        let is_key = tail.trim_start().starts_with(':');
        let changed = change(if is_key { "" } else { &key }, &value)?;
        is_changed |= changed.is_some();
        out.push_str(syntax);
        match changed {
            Some(changed) => out.push_str(&Value::String(changed).to_string()),
            None => out.push_str(literal),
        }
        if is_key {
            key = value;
        }
        rest = tail;
    }
    Ok(is_changed.then(|| out + rest))
}

/// The string or number at the start of `text`, and its length there.
fn scalar(text: &str) -> Option<(String, usize)> {
    if text.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
        return Some((strings.next()?.ok()?, strings.byte_offset()));
    }
    let number = text.split(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c)).next()?;
    Some((number.to_owned(), number.len()))
}
