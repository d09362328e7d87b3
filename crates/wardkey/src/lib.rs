//! The `wardkey` binary: its command line, config file and HTTP API, and the code that wires the
//! other crates into one server.
//!
//! - `cli` parses the arguments and runs each command. It is the entry point.
//! - `server` is what `wardkey serve` starts. It opens the ledger, listens, reloads the config
//!   file, runs the background chores, and shuts down gracefully.
//! - `config` reads `wardkey.toml`, checks it, and compiles it into a policy and the settings of
//!   each component. The server, the API and `wardkey check` all use it.
//! - `doors` builds the gate and the components that lead to it or to its ledger: the model
//!   runtime, the MCP gateway, the LoopGrid API and the transparency log. It applies each compiled
//!   config to them.
//! - `api` has the HTTP routes and their OpenAPI document. Its handlers call those components.
//! - `client` is the HTTP client by which commands call a running server. The commands decode its
//!   answers into the types of `api`.
//! - `defaults` has the constants that these modules share.
//!
//! This crate is a library only so that you can build the binary with processors of your own. Add
//! them to [`catalog()`] and pass the result to [`run`], as `examples/own_processor.rs` does.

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
