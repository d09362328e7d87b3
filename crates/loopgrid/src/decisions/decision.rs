//! What is kept of a decision beside its events. It does not grow with them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Timestamp;
use wardkey_evidence::event::PrivacyMode;
use wardkey_ledger::{Index, Transaction, View};
use wardkey_verify::loopgrid_rules::{DecisionState, Kind};

use crate::{DecisionId, Result, record_keys};

/// The stored record of one decision.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Decision {
    pub(crate) id: DecisionId,
    pub(crate) created_at: Timestamp,
    /// The privacy mode of the decision's first event.
    pub(crate) privacy_mode: PrivacyMode,
    #[serde(rename = "course")]
    pub(crate) state: DecisionState,
    /// The agent's id, as the decision's first event gives it.
    pub(super) agent: String,
    /// How many events the decision has. They are numbered from 1.
    pub(crate) events: u32,
    /// The total size of the events' payloads.
    pub(super) bytes: usize,
    /// The number of the latest event of each part.
    pub(super) latest: BTreeMap<Part, u32>,
}

/// A part of a decision that its summary shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Part {
    Opening,
    Policy,
    Approval,
    Tool,
    Outcome,
    Replay,
}

impl Part {
    pub(super) fn of(kind: Kind) -> Option<Self> {
        match kind {
            Kind::DecisionCreated => Some(Self::Opening),
            Kind::PolicyEvaluated => Some(Self::Policy),
            Kind::OutcomeObserved => Some(Self::Outcome),
            Kind::ReplayExecuted => Some(Self::Replay),
            _ if kind.is_review() => Some(Self::Approval),
            _ => (kind.is_request() || kind == Kind::ToolExecuted).then_some(Self::Tool),
        }
    }
}

impl Decision {
    pub(crate) fn load(view: &View<'_>, id: &DecisionId) -> Result<Self> {
        view.get(&record_keys::decision(id))?
            .ok_or_else(DecisionId::not_found)
    }

    pub(super) fn save(&self, tx: &mut Transaction<'_>) -> Result<()> {
        let status = if self.state.is_waiting() {
            record_keys::WAITING
        } else {
            record_keys::NOT_WAITING
        };
        Ok(tx.put_indexed(
            record_keys::decision(&self.id),
            self,
            Index {
                status: status.into(),
                owner: String::new(),
                due: None,
            },
        )?)
    }
}
