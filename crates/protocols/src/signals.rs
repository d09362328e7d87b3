//! The signs by which a provider says that a text is signed, or that a reply was stopped.

use wardkey_fields::Fields;

/// The finish and stop reasons of a reply that its model ended.
const ENDINGS: &[&str] = &[
    "stop",
    "stop_sequence",
    "end",
    "end_turn",
    "eos",
    "eos_token",
    "complete",
    "completed",
    "tool_call",
    "tool_calls",
    "tool_use",
    "function_call",
    "pause_turn",
    "compaction",
];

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

/// Whether a reply that ended for `reason` may have a call that is incomplete, or that must not
/// run. Any reason outside `ENDINGS` counts, since providers have many words for a reply that was
/// stopped, and few for one that its model ended.
pub(crate) fn is_cut(reason: &str) -> bool {
    !reason.is_empty()
        && !ENDINGS
            .iter()
            .any(|ending| reason.eq_ignore_ascii_case(ending))
}
