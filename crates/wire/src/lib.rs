//! What the gateways share: JSON that keeps unknown fields, server-sent events, and calls out.

pub mod http;
pub mod sse;

mod object;

pub use object::{Fields, Malformed, Parsed};
