//! What the server does on nobody's behalf: deadlines, retention, rollback checks, the outbox,
//! credentials for tools, and the record of its config.

mod configs;
pub(crate) mod credentials;
mod dispatches;
pub(crate) mod outbox;
pub(crate) mod rollback;
pub(crate) mod rotation;
pub(crate) mod upkeep;

use crate::Gate;

/// The gate's operations for the server.
#[derive(Clone, Copy)]
pub struct ServerOperations<'a> {
    gate: &'a Gate,
}

impl Gate {
    /// The operations for the server.
    pub fn for_server(&self) -> ServerOperations<'_> {
        ServerOperations { gate: self }
    }
}
