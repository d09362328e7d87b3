//! What a database must do. Each implements these natively; batching, chaining, signing and
//! encryption are shared, above this line.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use wardkey_evidence::event::SignedEvent;
use wardkey_evidence::merkle::Frontier;
use wardkey_evidence::{Hash, Timestamp};

use crate::{LedgerError, Workspace};

pub(crate) type Result<T> = std::result::Result<T, LedgerError>;

pub(crate) trait Database: Send + Sync {
    /// Runs `reader` on one consistent state of the workspace.
    fn read(&self, workspace: &Workspace, reader: &mut dyn FnMut(&dyn Source) -> Result<()>) -> Result<()>;

    /// Locks the workspace's chain, runs `batch` on its latest state, and stores the changes that
    /// `batch` returns, all or none. `Ok` means that they are synced to disk.
    fn write(
        &self,
        workspace: &Workspace,
        batch: &mut dyn FnMut(&dyn Source) -> Result<Changes>,
    ) -> Result<()>;

    /// Every workspace that has an event.
    fn workspaces(&self) -> Result<Vec<Workspace>>;

    /// Removes the copies of erased payloads that a write could not, if it can now.
    fn tidy(&self) -> Result<()>;
}

/// One workspace's committed state.
pub(crate) trait Source {
    /// The database's clock.
    fn now(&self) -> Result<Timestamp>;
    fn head(&self) -> Result<Head>;
    fn record(&self, key: &str) -> Result<Option<String>>;
    /// The values whose keys start with `prefix`, in the order of their keys, from the first after `after`.
    fn records_under(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<String>>;
    /// The keys of the records with this status, and this owner if one is given, from the greatest
    /// below `before` downward.
    fn keys_in(&self, status: &str, owner: Option<&str>, before: &str, limit: usize) -> Result<Vec<String>>;
    /// The keys of the records that are due by `now`.
    fn keys_due(&self, now: Timestamp, limit: usize) -> Result<Vec<String>>;
    fn events(&self, seqs: Range<u64>) -> Result<Vec<StoredEvent>>;
    fn sealed(&self, seq: u64) -> Result<Option<Vec<u8>>>;
    /// The oldest events that still have an erasable payload.
    fn oldest_erasable(&self, limit: usize) -> Result<Vec<u64>>;
}

/// The end of a chain.
#[derive(Clone, Debug)]
pub(crate) struct Head {
    pub(crate) tree: Frontier,
    pub(crate) chain_hash: Hash,
    pub(crate) time: Timestamp,
}

impl Default for Head {
    fn default() -> Self {
        Self { tree: Frontier::default(), chain_hash: Hash::ZERO, time: Timestamp::from_micros(0) }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct StoredEvent {
    pub(crate) event: SignedEvent,
    /// The Merkle subtrees that end with this event, by level.
    pub(crate) nodes: Vec<Hash>,
}

#[derive(Debug)]
pub(crate) struct StoredPayload {
    pub(crate) bytes: Vec<u8>,
    pub(crate) erasable: bool,
}

#[derive(Debug)]
pub(crate) struct StoredRecord {
    pub(crate) value: String,
    pub(crate) index: Option<Index>,
}

/// What a record can be found by, beside its key.
#[derive(Clone, Debug)]
pub struct Index {
    /// See [`crate::View::list`].
    pub status: &'static str,
    /// See [`crate::View::list`].
    pub owner: String,
    /// See [`crate::Snapshot::due`].
    pub due: Option<Timestamp>,
}

/// What one write, or a batch of them, has done so far.
#[derive(Debug, Default)]
pub(crate) struct Changes {
    /// The new head, if there are events.
    pub(crate) head: Option<Head>,
    pub(crate) events: BTreeMap<u64, StoredEvent>,
    pub(crate) payloads: BTreeMap<u64, StoredPayload>,
    /// The payloads to drop, after those above are stored.
    pub(crate) erased: BTreeSet<u64>,
    /// `None` removes the record.
    pub(crate) records: BTreeMap<String, Option<StoredRecord>>,
}

impl Changes {
    pub(crate) fn extend(&mut self, later: Self) {
        self.head = later.head.or(self.head.take());
        self.events.extend(later.events);
        self.payloads.extend(later.payloads);
        self.erased.extend(later.erased);
        self.records.extend(later.records);
    }
}
