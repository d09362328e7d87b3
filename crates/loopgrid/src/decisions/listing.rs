//! A workspace's decisions, the newest first. The cost depends on how many are asked for, not on
//! how many there are.

use wardkey_ledger::View;

use super::Decision;
use crate::{DecisionId, Result, Summary, record_keys};

/// A listing ends early once its payloads reach this size.
const MAX_BYTES: usize = 32 << 20;

/// Which decisions to list.
pub(crate) struct Selection {
    pub(crate) only_waiting: bool,
    pub(crate) before: Option<DecisionId>,
    pub(crate) limit: usize,
}

/// One page of decisions.
#[derive(Debug, Default)]
pub struct Listing {
    /// The page's decisions, the newest first.
    pub decisions: Vec<Summary>,
    /// If there are more decisions, the id to pass as `before` for the next page.
    pub next: Option<DecisionId>,
}

impl Selection {
    pub(crate) fn newest(limit: usize) -> Self {
        Self {
            only_waiting: false,
            before: None,
            limit,
        }
    }

    /// The record keys of the selected decisions, and one key past the limit if there are more.
    pub(crate) fn keys(&self, view: &View<'_>) -> Result<Vec<String>> {
        let statuses: &[_] = if self.only_waiting {
            &[record_keys::WAITING]
        } else {
            &[record_keys::WAITING, record_keys::NOT_WAITING]
        };
        let before = self
            .before
            .as_ref()
            .map_or_else(|| record_keys::END.to_owned(), record_keys::decision);
        Ok(view.list(statuses, None, &before, self.limit + 1)?)
    }

    pub(crate) fn list(&self, view: &View<'_>) -> Result<Listing> {
        let keys = self.keys(view)?;
        let mut decisions = Vec::new();
        let mut bytes = 0;
        for key in keys.iter().take(self.limit) {
            let Some(decision) = view.get::<Decision>(key)?.filter(|_| bytes < MAX_BYTES) else {
                break;
            };
            let summary = Summary::load(view, decision)?;
            bytes += summary.size();
            decisions.push(summary);
        }
        let next = decisions
            .last()
            .filter(|_| decisions.len() < keys.len())
            .map(|last| last.id().clone());
        Ok(Listing { decisions, next })
    }
}
