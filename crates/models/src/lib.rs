//! The model gateway: three protocols, one conversation model, and the gate before every tool call.
//!
//! A request is tied to its conversation (`continuity/`), is admitted (`admission.rs`), passes its pipeline (`context.rs`) and goes upstream. The reply
//! is taken apart into text, which flows on through the filters, and calls, which wait for the gate
//! (`attempt.rs`, `calls.rs`). A protocol only says where those are in its JSON.

pub mod hooks;
pub mod playground;
pub mod screening;

mod admission;
mod attempt;
mod binding;
mod calls;
mod continuity;
mod delivery;
mod desk;
mod endpoint;
mod exchange;
mod failure;
mod gateway;
mod history;
mod judge;
mod model_list;
mod notices;
mod outlet;
mod own_values;
mod prices;
mod protocol;
mod receipt;
mod remote;
mod request;
mod results;
mod routes;
mod seen;
mod setup;
mod texts;
mod tool_name;
mod transcript;
mod upstream;
mod weaver;
mod webhook;

pub use failure::Failure;
pub use gateway::{Gateway, Route};
pub use notices::NoticeConfig;
pub use prices::Price;
pub use protocol::Protocol;
pub use setup::{Config, Options, Setup, catalog};
pub use upstream::UpstreamConfig;

/// The most that a request with its history, a response or one frame of a stream may have.
pub const MAX_BODY_BYTES: usize = 32 << 20;

type Result<T> = std::result::Result<T, Failure>;
