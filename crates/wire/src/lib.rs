//! What the doors share: bodies in, JSON that keeps unknown fields, server-sent events, and calls out.

pub mod http;
pub mod intake;
pub mod rate;
pub mod sse;

mod object;

pub use object::{Fields, LossyText, Malformed, Parsed, has_more_values};
