//! The MCP gateway. Wardkey runs the tools, so an agent holds no credential with which to go around
//! the gate.
//!
//! `setup` compiles the sections in `config` into a [`Setup`], which a [`Gateway`] serves. A tool
//! call then takes this path:
//!
//! 1. `door` reads the HTTP request, in the stateless revision of the protocol or the older one.
//! 2. `definition` checks the arguments against the tool's schema.
//! 3. `door::guarded` has the gate judge the call.
//! 4. `dispatch` runs a permitted call on another MCP server (`upstream`), or on an HTTP API or the
//!    sandbox (`tools`). It removes `secrets` from the answer, and records it.
//! 5. `door::screen` passes the answer through the agent's processors.
//!
//! `accounts` holds the OAuth tokens for servers, `connecting` gets them from people, and
//! `users_tools` picks an end user's.
//! `undo` runs the calls that take actions back, and [`bridge`] connects a stdio client to a
//! running gateway. `sessions` holds the older revision's state, and `names` prefixes each server's
//! tools. `rpc`, `mirror`, `lines`, `replies`, `listing` and `shapes` hold the protocol's wire
//! formats. `written_secrets` finds the secrets that are spelled out in a config value.

pub mod bridge;

mod accounts;
mod config;
mod connecting;
mod definition;
mod dispatch;
mod door;
mod gateway;
mod lines;
mod listing;
mod mirror;
mod names;
mod replies;
mod rpc;
mod secrets;
mod sessions;
mod setup;
mod shapes;
mod tools;
mod undo;
mod upstream;
mod users_tools;
mod written_secrets;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use accounts::User;
pub use config::{HttpToolConfig, SandboxConfig, ServerConfig};
pub use connecting::{CALLBACK_PATH, CONNECT_PATH, Connected};
pub use gateway::{Gateway, Health, Site};
pub use setup::{Config, Setup};
pub use written_secrets::written_secrets;

/// The size limit of one message from a tool server.
const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// The size limit of a notification or a request from a tool server. It is lower because such
/// messages wait in queues.
const MAX_NOTE_BYTES: usize = 64 << 10;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A spawned task that is aborted when this handle is dropped.
struct Task(tokio::task::JoinHandle<()>);

impl Task {
    fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}
