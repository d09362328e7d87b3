//! What both gateways run on.

mod failure;
pub mod hooks;
mod mail;
mod outbound;
pub mod placeholders;
pub mod playground;
mod providers;
mod request;
mod runtime;
pub mod screening;
mod setup;
mod tool_routes;

pub use failure::Failure;
pub use outbound::recipient::NoticeConfig;
pub use providers::error::ModelCallError;
pub use providers::prices::{Price, Prices};
pub use providers::route::Route;
pub use providers::upstream::{Refusal, Upstream, UpstreamConfig, add_beta, returned};
pub use request::admission::{
    Admission, RequestIds, is_slight, premature, refuse_if_halted, refuse_unless_granted,
};
pub use request::context::{
    Events, RequestContext, Reviewed, ambiguous_labels, aside_if_long, lock,
};
pub use request::conversation::{Given, MAX_MESSAGES, check_length, new_conversation};
pub use request::recorder::ModelCallRecorder;
pub use runtime::Runtime;
pub use setup::{Config, Options, Setup, catalog};
pub use tool_routes::{Serves, tails};

/// The most that a request with its history, a response or one frame of a stream may have.
pub const MAX_BODY_BYTES: usize = 32 << 20;

type Result<T> = std::result::Result<T, Failure>;
