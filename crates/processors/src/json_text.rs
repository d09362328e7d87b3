//! Rewrites the text inside JSON, where an escape could hide a match and a replacement could break
//! the syntax. Every other byte stays as it is.

use serde::de::IgnoredAny;
use serde_json::Value;
use wardkey_fields::LossyText;

/// The longest key that is shown as context for its value.
const MAX_CONTEXT_BYTES: usize = 64;

/// Passes each key, string and number of a JSON object or array through `change`, and any other
/// text whole. `change` returns `None` to keep a text as it is. This function returns `None` if
/// every text was kept.
pub fn rewrite<E>(
    text: &str,
    mut change: impl FnMut(&str) -> Result<Option<String>, E>,
) -> Result<Option<String>, E> {
    rewrite_scalars(text, |scalar| change(scalar.value))
}

/// Rewrites `text` as [`rewrite`] does, but shows `change` each value after its key, because a key
/// such as `phone` says what the value is.
pub fn rewrite_with_keys<E>(
    text: &str,
    mut change: impl FnMut(&str) -> Result<Option<String>, E>,
) -> Result<Option<String>, E> {
    rewrite_scalars(text, |scalar| scalar.rewrite_with_key(&mut change))
}

/// A key, a string or a number of some JSON.
pub struct Scalar<'a> {
    /// The last key before this value. It is empty if the scalar is itself a key.
    pub key: &'a str,
    /// The scalar's text, with its escapes decoded.
    pub value: &'a str,
    /// Whether the scalar is a string value, and not a key or a number.
    pub is_string: bool,
}

impl Scalar<'_> {
    /// Passes the value through `change`, with its key before it as context. If `change` alters the
    /// key, it is called again with the value alone.
    pub fn rewrite_with_key<E>(
        &self,
        mut change: impl FnMut(&str) -> Result<Option<String>, E>,
    ) -> Result<Option<String>, E> {
        let Self { key, value, .. } = self;
        if key.is_empty() || key.len() > MAX_CONTEXT_BYTES {
            return change(value);
        }
        let context = format!("\"{key}\": \"");
        let Some(changed) = change(&format!("{context}{value}"))? else {
            return Ok(None);
        };
        match changed.strip_prefix(&context) {
            Some(changed) => Ok(Some(changed.to_owned())),
            None => change(value),
        }
    }
}

/// Rewrites `text` as [`rewrite`] does, but gives `change` a [`Scalar`], which has the key too.
pub fn rewrite_scalars<E>(
    text: &str,
    mut change: impl FnMut(&Scalar<'_>) -> Result<Option<String>, E>,
) -> Result<Option<String>, E> {
    let whole = Scalar {
        key: "",
        value: text,
        is_string: true,
    };
    if !is_json(text) {
        return change(&whole);
    }
    let mut out = String::new();
    let mut rest = text;
    let mut key = String::new();
    let mut is_changed = false;
    while let Some(at) = rest.find(|c: char| c == '"' || c == '-' || c.is_ascii_digit()) {
        let (syntax, tail) = rest.split_at(at);
        let Some((value, length)) = scalar(tail) else {
            return change(&whole);
        };
        let (literal, tail) = tail.split_at(length);
        let is_key = tail.trim_start().starts_with(':');
        let is_string = !is_key && literal.starts_with('"');
        let changed = change(&Scalar {
            key: if is_key { "" } else { &key },
            value: &value,
            is_string,
        })?;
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

/// Whether `text` is a JSON object or array.
pub fn is_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// The string or number at the start of `text`, and its length there.
fn scalar(text: &str) -> Option<(String, usize)> {
    if text.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(text).into_iter::<LossyText>();
        return Some((strings.next()?.ok()?.0, strings.byte_offset()));
    }
    let number = text
        .split(|c: char| !c.is_ascii_digit() && !"+-.eE".contains(c))
        .next()?;
    Some((number.to_owned(), number.len()))
}
