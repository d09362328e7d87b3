//! What each privacy mode lets into the chain. Clients recompute this, so it is Core's to the byte.

use wardkey_evidence::event::PrivacyMode;
use wardkey_evidence::{Hash, Json, object};
use wardkey_ledger::LedgerError;

use crate::id;

/// A key that contains any of these is sensitive.
const SENSITIVE: [&str; 16] = [
    "email", "phone", "name", "address", "message", "prompt", "response", "customer", "account",
    "token", "secret", "password", "ssn", "dob", "content", "body",
];

/// The payload that is signed for `payload`, whose hash is `commitment`. `fields` are the
/// workspace's own sensitive keys and paths.
pub(super) fn project(
    payload: &Json,
    commitment: Hash,
    mode: PrivacyMode,
    fields: &[String],
) -> Result<Json, LedgerError> {
    Ok(match mode {
        PrivacyMode::Redacted => redact(payload, &mut String::new(), fields),
        PrivacyMode::ProofOnly => object! { "proof_only": true, "payload_sha256": commitment }.into(),
        PrivacyMode::Full => {
            object! { "disclosure": "encrypted", "payload_ref": id::random("pld", 24)?, "payload_sha256": commitment }.into()
        }
    })
}

/// Replaces each sensitive member of `value` with a marker. `path` is where the value stands, as in
/// `input.lines[].sku`, and is the same again on return.
fn redact(value: &Json, path: &mut String, fields: &[String]) -> Json {
    let length = path.len();
    let redacted = match value {
        Json::Array(items) => {
            path.push_str("[]");
            items
                .iter()
                .map(|item| redact(item, path, fields))
                .collect()
        }
        Json::Object(members) => {
            let member = |(key, member): (&str, &Json)| {
                let plain = key.to_lowercase().replace('-', "_");
                path.truncate(length);
                path.extend([if length > 0 { "." } else { "" }, &plain]);
                let is_sensitive = SENSITIVE.iter().any(|word| plain.contains(word))
                    || fields.iter().any(|field| *field == plain || field == path);
                (
                    key.to_owned(),
                    if is_sensitive {
                        redaction_marker(member)
                    } else {
                        redact(member, path, fields)
                    },
                )
            };
            Json::Object(members.iter().map(member).collect())
        }
        other => other.clone(),
    };
    path.truncate(length);
    redacted
}

/// What stands in place of a redacted value: its hash and its Python type.
fn redaction_marker(value: &Json) -> Json {
    let python_type = match value {
        Json::Null => "NoneType",
        Json::Bool(_) => "bool",
        Json::Number(number) if number.is_float() => "float",
        Json::Number(_) => "int",
        Json::String(_) => "str",
        Json::Array(_) => "list",
        Json::Object(_) => "dict",
    };
    object! { "redacted": true, "sha256": value.hash(), "type": python_type }.into()
}
