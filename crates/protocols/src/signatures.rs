//! Which texts a provider has signed, so that no processor may change them.

use wardkey_fields::Fields;

/// The kinds whose text a signature can cover.
const SIGNED_KINDS: &[&str] = &[
    "thinking",
    "connector_text",
    "reasoning",
    "reasoning.text",
    "program",
];

/// Whether the provider has signed `holder`, and will refuse it if its text comes back changed.
pub(crate) fn is_signed(holder: &Fields) -> bool {
    let has_any = |keys: &[&str]| {
        keys.iter()
            .any(|key| holder.raw(key).is_some_and(|json| json != "\"\""))
    };
    match holder.text("type").unwrap_or_default().as_str() {
        "compaction" | "compaction_delta" => has_any(&["encrypted_content", "signature"]),
        name => SIGNED_KINDS.contains(&name) && has_any(&["signature", "fingerprint"]),
    }
}
