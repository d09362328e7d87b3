//! Runs pipelines and calls providers for the model gateway, the MCP gateway and the console.
//!
//! `setup` compiles the config file into a [`Setup`]. `runtime` has the [`Runtime`], which holds
//! the gate and the setup in force, and which all requests share.
//!
//! `request` follows one request. [`Runtime::enter`] gives it room, and [`Runtime::admit`] reads
//! its [`Admission`] from the ledger. A [`RequestContext`] then runs its processors, and a
//! [`ModelCallRecorder`] reserves budget for each model call and records it. `tool_routes` says
//! under which name the policy judges a tool, and who runs it. Errors are a [`Failure`].
//!
//! Three modules run a pipeline outside the model gateway: [`hooks`] for a host that calls its
//! model itself, [`screening`] for texts to be stored and for MCP results, and [`playground`] for
//! a person in the console. [`placeholders`] keeps the values that processors have replaced.
//!
//! `providers` calls model providers and prices their calls. `outbound` calls the user's own
//! endpoints, and `mail` delivers the ledger's outbox to them.

mod alerts;
mod failure;
pub mod hooks;
mod offered_tools;
mod outbound;
mod outbox;
pub mod placeholders;
pub mod playground;
mod providers;
mod request;
mod runtime;
pub mod screening;
mod setup;
mod tool_routes;

pub use failure::Failure;
pub use offered_tools::OfferedTools;
pub use outbound::recipient::NoticeConfig;
pub use providers::error::ModelCallError;
pub use providers::prices::{Price, Prices};
pub use providers::route::Route;
pub use providers::upstream::{Refusal, Upstream, UpstreamConfig, add_beta, returned};
pub use request::admission::{
    Admission, AdmissionRequest, is_small, premature, refuse_if_halted, refuse_unless_granted,
};
pub use request::context::{Events, RequestContext, Reviewed, ambiguous_labels, lock};
pub use request::conversation::{MAX_MESSAGES, OriginalState, check_length, new_conversation};
pub use request::recorder::ModelCallRecorder;
pub use runtime::Runtime;
pub use setup::{Config, Options, Setup, catalog};
pub use tool_routes::{ServedToolLookup, name_suffixes};

/// The size limit of a request with its history, of a response, and of one frame of a stream.
pub const MAX_BODY_BYTES: usize = 32 << 20;

type Result<T> = std::result::Result<T, Failure>;
