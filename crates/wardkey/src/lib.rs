//! Wardkey's command line, config file, HTTP API and their wiring.
//!
//! It is a library only so that you can build it with processors of your own: see
//! `examples/own_processor.rs`.

mod api;
mod cli;
mod client;
mod config;
mod defaults;
mod doors;
mod server;

pub use wardkey_processors::{
    Build, Catalog, Context, Conversation, Filter, Message, Meter, Phase, Processor, Role,
    Settings, SettingsError, Step, Stop, ToolUse, async_trait,
};
pub use wardkey_runtime::catalog;

/// Runs the command line, with the types of processor in `catalog`.
pub fn run(catalog: Catalog) -> std::process::ExitCode {
    config::CATALOG.get_or_init(|| catalog);
    cli::run()
}
