//! What each protocol must tell: where the text and the tool calls are in its requests and replies.
//!
//! A protocol's `table.rs` says what each of its items, blocks, events and tools is, in the terms of `kinds.rs`. Its `mod.rs`
//! walks a request (`walk.rs`) and reads a whole reply, its `sides.rs` finds the texts beside a reply's own, and the rest reads and
//! writes its streams. Nothing here does I/O.

mod call;
mod chat;
mod dialect;
mod error;
mod files;
mod gathering;
mod growing;
mod kinds;
mod limits;
mod messages;
mod offer;
mod outside;
mod protocol;
mod reply;
mod responses;
mod sides;
mod signals;
pub mod strings;
mod tail;
#[cfg(test)]
mod tests;
mod tool_name;
mod usage;
mod walk;
mod whole;

pub use call::{ToolCall, Unmade};
pub use dialect::Dialect;
pub use error::{ScanError, Unservable};
pub use limits::{MAX_CALLS, MAX_ID_BYTES, MAX_TOOLS, check_count};
pub use offer::Offer;
pub use outside::Outside;
pub use protocol::Protocol;
pub use reply::{ApprovedCall, Closing, End, Piece, Reply, Taken};
pub use responses::{INVENTED_PREFIX, Input, is_approval_request, read_compacted, scan_compacted};
pub use sides::Sides;
pub use tool_name::{Namespaces, ToolName};
pub use usage::{Counts, Usage};
pub use walk::{Edit, Part, ResultState};

pub use dialect::unix_seconds;
