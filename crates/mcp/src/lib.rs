//! The MCP gateway. Wardkey runs the tools, so an agent holds no credential with which to go around the gate.
//!
//! A request comes in by `door/`, which speaks both revisions of the protocol. A call passes the gate in
//! `guarded.rs`, and its permit is spent in `tools/`: on another MCP server (`upstream/`), an HTTP API or the
//! sandbox. What comes back loses its secrets (`secrets.rs`), is recorded, and passes the processors (`screen.rs`).

pub mod bridge;

mod config;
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
mod written_secrets;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use config::{HttpToolConfig, SandboxConfig, ServerConfig};
pub use gateway::{Gateway, Health, Site};
pub use setup::{Config, Setup};
pub use written_secrets::written_secrets;

/// The most that one message from a tool server may have.
const MAX_MESSAGE_BYTES: usize = 32 << 20;

/// The most that a notification or a request from one may have. Those wait in queues.
const MAX_NOTE_BYTES: usize = 64 << 10;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A task that ends with its owner.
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
