//! Reads and writes the three model protocols, with no I/O: OpenAI Chat Completions (`chat`),
//! Anthropic Messages (`messages`) and OpenAI Responses (`responses`).
//!
//! A [`Protocol`] gives its [`Dialect`], which knows where the texts and the tool calls are. In a
//! request, `walk` visits each [`Part`] of the conversation and `offer` lists the tools. A
//! [`Reply`] takes the provider's frames apart and writes the client's, and holds the calls back
//! until the end. `sides` scans the texts beside a reply's own, such as reasoning, `outside` notes
//! what the model read beyond its request, and `usage` reads the counts of tokens.
//!
//! In a protocol's folder, `mod.rs` implements [`Dialect`], `sides.rs` finds the side texts, and
//! `stream.rs` (in `responses`, `reader.rs` and `writer.rs`) handles a streamed reply.
//!
//! **To classify a new item, block, event or tool**, add a row to its protocol's `table.rs`:
//! - an item of Responses goes in `ITEMS`, and a block of content in `BLOCKS`, as a `kinds::Kind`;
//! - a stream's event goes in `EVENTS`, and a delta of Messages in `DELTAS` (Chat has neither);
//! - a tool goes in `TOOLS`, as a `kinds::Tool`, which says who runs it.
//!
//! A type that no table lists is unknown: its strings are scanned, it labels its session, and no
//! client gets to act on it unjudged.

mod accumulator;
mod call;
mod chat;
mod dialect;
mod error;
mod files;
mod kinds;
mod limits;
mod messages;
mod offer;
mod outside;
mod protocol;
mod reply;
mod responses;
mod sides;
mod signatures;
mod stop_reasons;
mod streamed_calls;
pub mod strings;
mod tail;
#[cfg(test)]
mod tests;
mod tool_name;
mod usage;
mod walk;
mod whole;

pub use call::{ToolCall, UndeliveredCall};
pub use dialect::{Dialect, unix_seconds};
pub use error::{ScanError, Unservable};
pub use limits::{MAX_CALLS, MAX_ID_BYTES, MAX_TOOLS, check_count};
pub use offer::Offer;
pub use outside::Outside;
pub use protocol::Protocol;
pub use reply::{ApprovedCall, Closing, End, FrameContents, Piece, Reply};
pub use responses::{
    GATEWAY_MESSAGE_PREFIX, Input, decline_approvals, is_approval_request, open_approvals,
    read_compacted, scan_compacted,
};
pub use sides::SideTextScanner;
pub use tool_name::{Namespaces, ToolName};
pub use usage::{Counts, Usage};
pub use walk::{Edit, Part, ResultState};
