//! Whether the reason for which a reply ended says that its model was stopped.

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

/// Whether a reply that ended for `reason` may have a call that is incomplete, or that must not
/// run. Any reason outside `ENDINGS` counts, since providers have many words for a reply that was
/// stopped, and few for one that its model ended.
pub(crate) fn is_cut(reason: &str) -> bool {
    !reason.is_empty()
        && !ENDINGS
            .iter()
            .any(|ending| reason.eq_ignore_ascii_case(ending))
}
