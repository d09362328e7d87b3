use std::ops::{Deref, Range};

use serde::de::DeserializeOwned;
use wardkey_evidence::bundle::Witness;
use wardkey_evidence::checkpoint::Checkpoint;
use wardkey_evidence::event::SignedEvent;
use wardkey_evidence::export::Entry;
use wardkey_evidence::merkle::{self, Node};
use wardkey_evidence::{Hash, SigningKey, json};

use crate::database::Result;
use crate::{LedgerError, View};

/// An event can have megabytes, so few are read at once.
const EVENTS_PER_READ: u64 = 32;

/// Committed state only. That is why it alone can sign a checkpoint: none may cover an event that
/// a crash could still take back.
pub struct Snapshot<'a> {
    pub(crate) view: View<'a>,
    pub(crate) ledger_id: &'a str,
}

impl Snapshot<'_> {
    /// The signed checkpoint of the whole chain.
    pub fn checkpoint(&self) -> String {
        let origin = format!("wardkey/{}/{}", self.ledger_id, self.workspace);
        Checkpoint { origin, size: self.size(), root: self.head().tree.root() }.sign(&self.secrets.signing)
    }

    /// The key that signs a bundle of this state.
    pub fn signing_key(&self) -> &SigningKey {
        &self.secrets.signing
    }

    /// The audit path from the event at `seq` to [`Self::checkpoint`].
    pub fn inclusion_proof(&self, seq: u64) -> Result<Vec<Hash>> {
        merkle::inclusion_proof(seq.saturating_sub(1), self.size(), |Node { end, level }| {
            let hash = self.stored(end)?.nodes.get(level as usize).copied();
            hash.ok_or_else(|| LedgerError::Damaged(format!("event {end} lacks its tree nodes")))
        })
    }

    /// The events in a range of positions.
    pub fn events(&self, seqs: Range<u64>) -> Result<Vec<SignedEvent>> {
        Ok(self.source.events(seqs)?.into_iter().map(|stored| stored.event).collect())
    }

    /// The proofs of the events that lie between these positions, which are in order.
    pub fn witnesses(&self, seqs: &[u64]) -> Result<Vec<Witness>> {
        let mut witnesses = Vec::new();
        for [before, after] in seqs.array_windows() {
            for start in (before + 1..*after).step_by(EVENTS_PER_READ as usize) {
                let page = self.events(start..(start + EVENTS_PER_READ).min(*after))?;
                witnesses
                    .extend(page.into_iter().map(|event| Witness { seq: event.seq, proof: event.proof }));
            }
        }
        Ok(witnesses)
    }

    /// An event with its private payload if `disclose` is set, and alone if not.
    pub fn disclose(&self, event: SignedEvent, disclose: bool) -> Result<Entry> {
        Ok(Entry { payload: if disclose { self.payload(&event)? } else { None }, event })
    }

    /// The records whose keys start with `prefix`, in the order of their keys.
    pub fn under<T: DeserializeOwned>(&self, prefix: &str, limit: usize) -> Result<Vec<T>> {
        self.under_after(prefix, "", limit)
    }

    /// The same, from the first whose key comes after `after`.
    pub fn under_after<T: DeserializeOwned>(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<T>> {
        self.source
            .records_under(prefix, after, limit)?
            .iter()
            .map(|value| Ok(json::decode(value)?))
            .collect()
    }

    /// The keys of records whose time is due.
    pub fn due(&self, limit: usize) -> Result<Vec<String>> {
        self.source.keys_due(self.now(), limit)
    }

    /// The positions of the oldest events that still have an erasable payload.
    pub fn oldest_erasable(&self, limit: usize) -> Result<Vec<u64>> {
        self.source.oldest_erasable(limit)
    }
}

impl<'a> Deref for Snapshot<'a> {
    type Target = View<'a>;

    fn deref(&self) -> &Self::Target {
        &self.view
    }
}
