//! The limits on what a request or a reply may hold.

use wardkey_fields::{Malformed, Parsed};

pub const MAX_CALLS: usize = 128;

pub const MAX_ID_BYTES: usize = 512;

pub fn check_count(calls: usize) -> Parsed<()> {
    if calls > MAX_CALLS {
        Err(Malformed(format!(
            "it has more than {MAX_CALLS} tool calls"
        )))
    } else {
        Ok(())
    }
}

pub const MAX_TOOLS: usize = 4_096;
