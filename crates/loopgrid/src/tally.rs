//! Counts a workspace's decisions, events, keys and other uses of LoopGrid's API.

use serde::{Deserialize, Serialize};
use wardkey_ledger::{LedgerError, Transaction, View};

use crate::record_keys;

/// The running counts of one workspace.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Tally {
    pub(crate) decisions: u64,
    /// The number of events that belong to decisions. The chain also holds the gate's events.
    pub(crate) events: u64,
    pub(crate) reviews: u64,
    pub(crate) checkpoints: u64,
    pub(crate) exports: u64,
    pub(crate) verifications: u64,
    pub(crate) policies: u64,
    pub(crate) live_keys: u64,
    pub(crate) journal_entries: u64,
}

impl Tally {
    pub(crate) fn load(view: &View<'_>) -> Result<Self, LedgerError> {
        Ok(view.get(record_keys::TALLY)?.unwrap_or_default())
    }

    /// Applies `change` to the stored tally, and returns the new counts.
    pub(crate) fn update(
        tx: &mut Transaction<'_>,
        change: impl FnOnce(&mut Self),
    ) -> Result<Self, LedgerError> {
        let mut tally = Self::load(tx)?;
        change(&mut tally);
        tx.put(record_keys::TALLY.to_owned(), &tally)?;
        Ok(tally)
    }
}
