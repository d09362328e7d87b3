//! Processors: what checks and changes each phase of an agent's loop, whatever the protocol.
//!
//! A [`Processor`] works on a [`Conversation`], or gives a [`Filter`] for a stream. A [`Pipeline`]
//! composes processors. They ask the [`Host`] for whatever needs a network, a ledger or a model.
//!
//! - `processor`, `conversation` and `host` define what a processor implements, reads and may call.
//! - `catalog` maps each `type` in the config to the function that builds it from its [`Settings`].
//! - `builtin` has the built-in types. To add one, write a module there and list it in `ALL`.
//! - `pipeline` compiles the config into pipelines, and runs their phases with a [`Runner`].
//! - `scan` finds patterns in a text that arrives in parts, and [`detect`] uses it to find personal
//!   data and secrets.
//! - `vault` keeps the values that placeholders stand for, so that they can be restored.
//! - [`json_text`] rewrites the text inside JSON, and `tokens` estimates a text's tokens.

pub mod detect;
pub mod json_text;

mod builtin;
mod catalog;
mod conversation;
mod host;
mod pipeline;
mod processor;
mod scan;
mod tokens;
mod vault;

pub use async_trait::async_trait;
pub use catalog::{Build, Catalog, Settings, SettingsError};
pub use conversation::{Conversation, Message, Role, ToolUse};
pub use host::{Event, Host, Question, Step};
pub use pipeline::{
    Abort, Delivery, Filters, Interruption, Outline, Pipeline, PipelineConfig, Pipelines, Runner,
    SideFilters, SideText,
};
pub use processor::{Context, Filter, Meter, Processor, Stop};
pub use tokens::estimate_tokens;
pub use vault::Vault;
pub use wardkey_policy::record::Phase;
