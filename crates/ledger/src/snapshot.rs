//! A read of a workspace's committed state: checkpoints, ranges of events and listings of records.

use std::ops::{Deref, Range};

use serde::de::DeserializeOwned;
use wardkey_evidence::bundle::Witness;
use wardkey_evidence::checkpoint::Checkpoint;
use wardkey_evidence::event::SignedEvent;
use wardkey_evidence::event::entry::Entry;
use wardkey_evidence::{Timestamp, json};

use crate::View;
use crate::database::{PAGE_ROWS, Result};

/// A view of committed state only. It alone can sign a checkpoint, because no checkpoint may cover
/// an event that a crash could still take back.
pub struct Snapshot<'a>(pub(crate) View<'a>);

impl Snapshot<'_> {
    /// The signed checkpoint of the chain's first `size` events.
    pub fn checkpoint(&self, size: u64) -> Result<String> {
        Ok(Checkpoint {
            origin: self.origin(),
            size,
            root: self.root_at(size)?,
        }
        .sign(self.signing_key()))
    }

    /// The first events in a range of positions. It stops early if they are large, but gives at
    /// least one.
    pub fn events(&self, seqs: Range<u64>) -> Result<Vec<SignedEvent>> {
        Ok(self
            .source
            .events(seqs)?
            .into_iter()
            .map(|stored| stored.event)
            .collect())
    }

    /// The proofs of the events that lie between the positions in `seqs`, which must be in order.
    /// Each proof is signed with the key in use.
    pub fn witnesses(&self, seqs: &[u64]) -> Result<Vec<Witness>> {
        let between = Vec::from_iter(
            seqs.array_windows()
                .flat_map(|[before, after]| before + 1..*after),
        );
        let mut witnesses = Vec::with_capacity(between.len());
        for page in between.chunks(PAGE_ROWS as usize) {
            witnesses.extend(self.links(page)?.into_iter().map(|link| Witness {
                seq: link.seq,
                proof: link.proof,
            }));
        }
        for witness in &mut witnesses {
            self.signing_key().endorse(&mut witness.proof);
        }
        Ok(witnesses)
    }

    /// An event with its private payload if `disclose` is set, and alone if not.
    pub fn disclose(&self, event: SignedEvent, disclose: bool) -> Result<Entry> {
        Ok(Entry {
            payload: if disclose {
                self.payload(&event)?
            } else {
                None
            },
            event,
        })
    }

    /// The records whose keys start with `prefix`, in the order of their keys.
    pub fn under<T: DeserializeOwned>(&self, prefix: &str, limit: usize) -> Result<Vec<T>> {
        self.under_after(prefix, "", limit)
    }

    /// The records whose keys start with `prefix`, in the order of their keys, from the first whose
    /// key comes after `after`.
    pub fn under_after<T: DeserializeOwned>(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<T>> {
        self.source
            .records_under(prefix, after, limit)?
            .iter()
            .map(|value| Ok(json::decode_stored(value)?))
            .collect()
    }

    /// The keys of the first records whose keys start with `prefix`, up to a page of them.
    pub fn keys_under(&self, prefix: &str) -> Result<Vec<String>> {
        let page = self.source.page_of_records(prefix, "")?;
        Ok(page.into_iter().map(|(key, _)| key).collect())
    }

    /// The position of the first event that is dated `time` or later. If there is none, that is the
    /// position after the last.
    pub fn first_at(&self, time: Timestamp) -> Result<u64> {
        let (mut low, mut high) = (1, self.size() + 1);
        if self.head().time < time {
            return Ok(high);
        }
        while low < high {
            let middle = low.midpoint(high);
            if self.event(middle)?.unverified_body()?.occurred_at < time {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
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
        &self.0
    }
}
