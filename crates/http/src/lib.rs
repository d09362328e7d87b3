//! What the doors share: bodies in, JSON that keeps unknown fields, server-sent events, and calls out.

pub mod admission;
pub mod client;
pub mod intake;
pub mod rate;
pub mod sse;
