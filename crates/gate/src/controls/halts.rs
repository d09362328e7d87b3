//! The switch that stops every claim of an agent or a workspace.

use serde::{Deserialize, Serialize};
use wardkey_evidence::Timestamp;
use wardkey_ledger::View;

use crate::{Result, record_keys};

/// A halt that is in force.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Halt {
    /// The agent that the halt stops. Absent: the whole workspace.
    pub agent: Option<String>,
    /// Who started the halt.
    pub by: String,
    /// When the halt started.
    pub since: Timestamp,
    /// Whether the server started the halt, because the ledger has lost events.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_rollback: bool,
    /// Why, unless that is erased. The record does not hold it.
    #[serde(skip)]
    pub reason: Option<String>,
    /// The position of the event that has the reason.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) seq: Option<u64>,
}

/// Whether a halt stops the agent of this name.
pub fn is_halted(view: &View<'_>, agent: &str) -> Result<bool> {
    Ok(view.has(&record_keys::halt(None))? || view.has(&record_keys::halt(Some(agent)))?)
}
