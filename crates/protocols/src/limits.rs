//! The limits on what a request or a reply may hold.

use wardkey_fields::{Malformed, Parsed};

/// The most tool calls that one reply may have.
pub const MAX_CALLS: usize = 128;

/// The most bytes in a call's id or a tool's name. An offered tool with a longer name is refused;
/// in a history, a hash stands for a longer id or name.
pub const MAX_ID_BYTES: usize = 512;

/// Refuses a reply that has more than [`MAX_CALLS`] tool calls.
pub fn check_count(calls: usize) -> Parsed<()> {
    if calls > MAX_CALLS {
        Err(Malformed(format!(
            "it has more than {MAX_CALLS} tool calls"
        )))
    } else {
        Ok(())
    }
}

/// The most tools that one request may offer.
pub const MAX_TOOLS: usize = 4_096;
