//! Who caused an event, and whose word that is.

use serde::{Deserialize, Serialize};

/// Who caused an event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Actor {
    /// What kind of party it is.
    #[serde(rename = "type")]
    pub kind: ActorKind,
    /// Its name.
    pub id: String,
    /// The id of the key that it presented. The server itself has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Whose word the name is. LoopGrid Core does not say, and takes the host's.
    #[serde(default)]
    pub vouched_by: Voucher,
}

/// A kind of party.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActorKind {
    /// An agent's host.
    Agent,
    /// A reviewer, auditor or admin.
    Human,
    /// An observer.
    Integration,
    /// The server.
    System,
    /// A tool, as a LoopGrid client names it.
    Tool,
    /// A policy, as a LoopGrid client names it.
    Policy,
}

/// Whose word an actor's name is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Voucher {
    /// It is the name of a key that the server authenticated.
    Server,
    /// The holder of a key says so.
    #[default]
    Host,
}

impl Actor {
    /// The server, acting on its own.
    pub fn server() -> Self {
        Self {
            kind: ActorKind::System,
            id: "wardkey".to_owned(),
            key: None,
            vouched_by: Voucher::Server,
        }
    }
}
