//! Finds the strings in any JSON that may hold somebody's words, and skips its ids, signatures and
//! encoded bytes.

use std::convert::Infallible;

use serde_json::{Map, Value, json};
use wardkey_processors::json_text::{self, Scalar};

/// The members that name, sign or seal something. A change to one would break what the provider
/// binds.
pub(crate) const TOKEN_KEYS: &[&str] = &[
    "type",
    "id",
    "call_id",
    "item_id",
    "tool_use_id",
    "tool_id",
    "caller_id",
    "file_id",
    "video_id",
    "container_id",
    "approval_request_id",
    "role",
    "status",
    "execution",
    "error_code",
    "media_type",
    "model",
    "signature",
    "thought_signature",
    "fingerprint",
    "encrypted_content",
    "encrypted_index",
    "encrypted_stdout",
    "obfuscation",
];
/// The members that hold encoded bytes in some kinds and words in others.
const BYTES_KEYS: &[&str] = &["data", "result", "partial_image_b64", "image_url", "url"];
/// The least length at which a value that is no data URL may count as encoded bytes.
const LEAST_ENCODED_BYTES: usize = 200;
/// How much of a key is repeated beside each string in the list that [`extract`] makes.
const MAX_KEY_CHARS: usize = 32;

/// Whether `scalar` is a value that is not worth a processor's reading, or that must not be
/// changed.
pub(crate) fn is_opaque(Scalar { key, value, .. }: &Scalar<'_>) -> bool {
    let is_token = |text: &str| {
        text.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-+/=.:".contains(&byte))
            && text.bytes().any(|byte| byte.is_ascii_alphabetic())
    };
    let payload = value
        .strip_prefix("data:")
        .and_then(|url| url.split_once(";base64,"))
        .map(|(_, data)| data);
    let may_be_bytes = value.len() >= LEAST_ENCODED_BYTES && !value.starts_with("http");
    value.is_empty()
        || TOKEN_KEYS.contains(key) && is_token(value)
        || BYTES_KEYS.contains(key)
            && (payload.is_some() || may_be_bytes)
            && payload
                .unwrap_or(value)
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
}

/// Whether `scalar` is a string that a processor should read. An object's key counts if it has
/// anything but ASCII letters and underscores.
pub(crate) fn is_words(scalar: &Scalar<'_>) -> bool {
    let is_name = || {
        scalar
            .value
            .bytes()
            .all(|byte| byte.is_ascii_alphabetic() || byte == b'_')
    };
    if scalar.is_string {
        !is_opaque(scalar)
    } else {
        scalar.key.is_empty() && !is_name()
    }
}

/// The words in `json`, as a JSON list in which each string stands under its key. It is empty if
/// there are none.
pub fn extract(json: &str) -> String {
    let mut list = Vec::new();
    let Ok(_) = json_text::rewrite_scalars::<Infallible>(json, |scalar| {
        if is_words(scalar) {
            list.push(json!({ format!("{:.MAX_KEY_CHARS$}", scalar.key): scalar.value }));
        }
        Ok(None)
    });
    if list.is_empty() {
        String::new()
    } else {
        Value::Array(list).to_string()
    }
}

/// Returns `json` with the strings of `edited` in place of the strings that [`extract`] gave. If a
/// processor has turned the list into some other text, that text replaces the first string, and the
/// other strings are emptied.
pub fn put_back(json: &str, edited: String) -> String {
    let text = |entry: Map<String, Value>| entry.into_values().next()?.as_str().map(str::to_owned);
    let listed = serde_json::from_str::<Vec<Map<String, Value>>>(&edited).ok();
    let listed = listed.and_then(|list| list.into_iter().map(text).collect::<Option<Vec<_>>>());
    let mut texts = listed.unwrap_or_else(|| vec![edited]).into_iter();
    let Ok(changed) = json_text::rewrite_scalars::<Infallible>(json, |scalar| {
        if !is_words(scalar) {
            return Ok(None);
        }
        let text = texts.next().unwrap_or_default();
        Ok((text != scalar.value).then_some(text))
    });
    changed.unwrap_or_else(|| json.to_owned())
}
