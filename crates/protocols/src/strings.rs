//! The strings of any JSON that may hold somebody's words, as against its ids, signatures and encoded bytes.

use std::convert::Infallible;

use serde_json::{Map, Value, json};
use wardkey_processors::json_text::{self, Scalar};

/// The members that name, sign or seal something. A change to one would break what the provider binds.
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
/// The members that hold encoded bytes in some kinds and words in others, and the least length of such bytes.
const BYTES_KEYS: &[&str] = &["data", "result", "partial_image_b64", "image_url", "url"];
const LEAST_ENCODED_BYTES: usize = 200;
/// How much of a key is repeated beside each string in its list.
const MAX_KEY_CHARS: usize = 32;

/// Whether `scalar` is a value that is not worth a processor's reading, or that must not be changed.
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

/// Whether `scalar` is a string that a processor should read. A key is one if it is more than a member's usual name.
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

/// The words in `json`, as a JSON list in which each string stands under its key. It is empty if there are none.
pub fn extract(json: &str) -> String {
    let mut list = Vec::new();
    let Ok(_) = json_text::rewrite_scalars::<Infallible>(json, |scalar| {
        list.extend(
            is_words(scalar)
                .then(|| json!({ format!("{:.MAX_KEY_CHARS$}", scalar.key): scalar.value })),
        );
        Ok(None)
    });
    if list.is_empty() {
        String::new()
    } else {
        Value::Array(list).to_string()
    }
}

/// `json`, with the strings of `edited` in the places of those that [`extract`] gave. If a processor has made that list
/// some other text, the text takes the first place, and the others are emptied.
pub fn put_back(json: &str, edited: String) -> String {
    let text = |entry: Map<String, Value>| entry.into_values().next()?.as_str().map(str::to_owned);
    let listed = serde_json::from_str::<Vec<Map<String, Value>>>(&edited).ok();
    let listed = listed.and_then(|list| list.into_iter().map(text).collect::<Option<Vec<_>>>());
    let mut texts = listed.unwrap_or_else(|| vec![edited]).into_iter();
    let Ok(changed) = json_text::rewrite_scalars::<Infallible>(json, |scalar| {
        Ok(is_words(scalar)
            .then(|| texts.next().unwrap_or_default())
            .filter(|text| text != scalar.value))
    });
    changed.unwrap_or_else(|| json.to_owned())
}
