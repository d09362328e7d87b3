//! Processors: what checks and changes each phase of an agent's loop, whatever the protocol.
//!
//! A [`Processor`] works on a [`Conversation`], or gives a [`Filter`] for a stream. A [`Pipeline`]
//! composes them. Whatever needs a network, a ledger or a model is asked of the [`Host`].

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
