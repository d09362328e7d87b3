//! The HTTP that all of the doors share, for requests that come in and for calls that go out.
//!
//! - [`admission`] is what every request passes first. It identifies the sender, checks their rate
//!   with [`rate`], and only then reads the body through [`intake`].
//! - [`rate`] limits how fast each key may send requests.
//! - [`intake`] reads and decodes bodies, within limits on size, time and shared memory.
//! - [`sse`] reads and writes server-sent events.
//! - [`client`] calls out to the addresses in the config, and reads secrets from the environment.

pub mod admission;
pub mod client;
pub mod intake;
pub mod rate;
pub mod sse;
