//! Who caused an event, and who vouches for that name.

use serde::{Deserialize, Serialize};

/// Who caused an event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Actor {
    /// What kind of party the actor is.
    #[serde(rename = "type")]
    pub kind: ActorKind,
    /// The actor's name.
    pub id: String,
    /// The id of the key that the actor presented. The server itself has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Who vouches for the name. LoopGrid Core omits this field, and takes the host's word.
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

/// Who vouches for an actor's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Voucher {
    /// The name is that of a key that the server authenticated.
    Server,
    /// The holder of a key states the name, and the server has not checked it.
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
