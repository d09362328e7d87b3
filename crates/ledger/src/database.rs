//! The traits that each database implements, and the rows that they pass. Batching, chaining,
//! signing and encryption are the same for all databases, and are done by the traits' callers.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use wardkey_evidence::event::{Proof, SignedEvent};
use wardkey_evidence::merkle::Frontier;
use wardkey_evidence::{Hash, Timestamp};

use crate::{LedgerError, Wanted, Workspace};

pub(crate) type Result<T> = std::result::Result<T, LedgerError>;

pub(crate) trait Database: Send + Sync {
    /// The identity that was last given to [`Self::set_identity`].
    fn identity(&self) -> Result<Option<Identity>>;
    fn set_identity(&self, identity: &Identity) -> Result<()>;
    /// Removes everything but the identity.
    fn clear(&self) -> Result<()>;

    /// Runs `reader` on one consistent state of the workspace.
    fn read(
        &self,
        workspace: &Workspace,
        reader: &mut dyn FnMut(&dyn Source) -> Result<()>,
    ) -> Result<()>;

    /// Locks the workspace's chain, runs `batch` on its latest state, and stores the changes that
    /// `batch` returns, all or none. `Ok` means that they are synced to disk.
    fn write(
        &self,
        workspace: &Workspace,
        batch: &mut dyn FnMut(&dyn Source) -> Result<Changes>,
    ) -> Result<()>;

    /// Every workspace that has an event.
    fn workspaces(&self) -> Result<Vec<Workspace>>;

    /// Does what writes have left for later: folds the journal, and removes the copies of what
    /// is erased if that is possible now.
    fn tidy(&self) -> Result<()> {
        Ok(())
    }

    /// Whether the database is across a network, where other nodes may use it too. `is_leader`,
    /// `set_usable` and `has_node` matter only if it is.
    fn is_shared(&self) -> bool {
        false
    }

    fn is_leader(&self) -> bool {
        true
    }

    /// Says whether this process can use the ledger. A process that cannot use it lets another node
    /// be the leader.
    fn set_usable(&self, _is_usable: bool) {}

    /// Whether another node with this id is connected.
    fn has_node(&self, _node: u64) -> Result<bool> {
        Ok(false)
    }
}

/// Which ledger a database holds.
#[derive(Clone, Debug)]
pub(crate) struct Identity {
    /// The id in checkpoints' origins.
    pub(crate) id: String,
    /// The fingerprint of the ledger's first keys. It is zero while a copy into the database is
    /// unfinished.
    pub(crate) fingerprint: Hash,
}

/// One workspace's committed state.
pub(crate) trait Source {
    /// The database's clock.
    fn now(&self) -> Result<Timestamp>;
    fn head(&self) -> Result<Head>;
    /// The default workspace's record [`crate::keyring::RECORD`].
    fn keyring(&self) -> Result<Option<String>>;
    /// Hints that the wanted records and events are about to be read.
    fn prefetch(&self, _wanted: Wanted) -> Result<()> {
        Ok(())
    }
    fn record(&self, key: &str) -> Result<Option<String>>;
    /// The values whose keys start with `prefix`, in the order of their keys, from the first after
    /// `after`.
    fn records_under(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<String>>;
    /// The keys of the records with this status, and this owner if one is given, from the greatest
    /// below `before` downward.
    fn keys_in(
        &self,
        status: &str,
        owner: Option<&str>,
        before: &str,
        limit: usize,
    ) -> Result<Vec<String>>;
    /// The keys of the records that are due by `now`.
    fn keys_due(&self, now: Timestamp, limit: usize) -> Result<Vec<String>>;
    /// The first events of a range: at least one, and few more once their bodies come to
    /// [`PAGE_BYTES`].
    fn events(&self, seqs: Range<u64>) -> Result<Vec<StoredEvent>>;
    /// The events at `seqs` that exist, without their bodies, in order.
    fn links(&self, seqs: &[u64]) -> Result<Vec<Link>>;
    fn sealed(&self, seq: u64) -> Result<Option<Vec<u8>>>;
    /// The oldest events that still have an erasable payload.
    fn oldest_erasable(&self, limit: usize) -> Result<Vec<u64>>;
    /// A page of the whole records whose keys start with `prefix` and come after `after`, in order.
    /// Only the last page is not [`is_full`].
    fn page_of_records(&self, prefix: &str, after: &str) -> Result<Vec<(String, StoredRecord)>>;
    /// A page of the payloads after the event `after`, in order.
    fn page_of_payloads(&self, erasable: bool, after: u64) -> Result<Vec<(u64, StoredPayload)>>;
}

/// A page ends once it has this many rows.
pub(crate) const PAGE_ROWS: u32 = 512;
/// A page ends once its rows come to this many bytes.
pub(crate) const PAGE_BYTES: u32 = 4 << 20;

/// Whether a page of records has reached one of its limits, so that another may follow.
pub(crate) fn is_full(page: &[(String, StoredRecord)]) -> bool {
    let bytes: usize = page.iter().map(|(_, record)| record.value.len()).sum();
    page.len() >= PAGE_ROWS as usize || bytes >= PAGE_BYTES as usize
}

/// Joins hashes end to end, as both databases store them.
pub(crate) fn joined(hashes: &[Hash]) -> Vec<u8> {
    hashes.iter().flat_map(Hash::as_bytes).copied().collect()
}

pub(crate) fn split(bytes: &[u8]) -> Vec<Hash> {
    bytes
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(Hash::from)
        .collect()
}

/// The bounds of the keys that start with `prefix` and come after `after`: the first, and one past
/// the last.
pub(crate) fn key_range(prefix: &str, after: &str) -> [String; 2] {
    [
        if after < prefix {
            prefix.to_owned()
        } else {
            format!("{after}\0")
        },
        format!("{prefix}{}", char::MAX),
    ]
}

/// The end of a chain.
#[derive(Clone, Debug)]
pub(crate) struct Head {
    pub(crate) tree: Frontier,
    pub(crate) chain_hash: Hash,
    pub(crate) time: Timestamp,
}

impl Head {
    pub(crate) fn from_row(size: u64, peaks: &[u8], chain_hash: Hash, micros: i64) -> Result<Self> {
        let tree = Frontier::from_parts(size, split(peaks));
        let tree = tree.ok_or_else(|| {
            LedgerError::Damaged("the chain's head does not fit its size".to_owned())
        })?;
        Ok(Self {
            tree,
            chain_hash,
            time: Timestamp::from_micros(micros),
        })
    }
}

impl Default for Head {
    fn default() -> Self {
        Self {
            tree: Frontier::default(),
            chain_hash: Hash::ZERO,
            time: Timestamp::from_micros(0),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct StoredEvent {
    pub(crate) event: SignedEvent,
    /// The Merkle subtrees that end with this event, by level.
    pub(crate) nodes: Vec<Hash>,
}

/// An event's place in the chain and the tree, without its body.
#[derive(Debug)]
pub(crate) struct Link {
    pub(crate) seq: u64,
    pub(crate) proof: Proof,
    pub(crate) nodes: Vec<Hash>,
}

#[derive(Clone, Debug)]
pub(crate) struct StoredPayload {
    pub(crate) bytes: Vec<u8>,
    pub(crate) erasable: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct StoredRecord {
    pub(crate) value: String,
    pub(crate) index: Option<Index>,
}

/// What a record can be found by, beside its key.
#[derive(Clone, Debug)]
pub struct Index {
    /// See [`crate::View::list`].
    pub status: Cow<'static, str>,
    /// See [`crate::View::list`].
    pub owner: String,
    /// See [`crate::Snapshot::due`].
    pub due: Option<Timestamp>,
}

/// What one write, or a batch of them, has done so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Changes {
    /// The new head, if there are events.
    pub(crate) head: Option<Head>,
    pub(crate) events: BTreeMap<u64, StoredEvent>,
    /// The payloads to store, by position. Each replaces any payload that its event already has.
    pub(crate) payloads: BTreeMap<u64, StoredPayload>,
    /// The payloads to drop, after `payloads` are stored.
    pub(crate) erased: BTreeSet<u64>,
    /// The changed records, by key. `None` removes the record.
    pub(crate) records: BTreeMap<String, Option<StoredRecord>>,
    /// Whether a removed record must leave no copy on the disk.
    pub(crate) erases_record: bool,
}

impl Changes {
    pub(crate) fn is_empty(&self) -> bool {
        self.head.is_none()
            && self.events.is_empty()
            && self.payloads.is_empty()
            && self.erased.is_empty()
            && self.records.is_empty()
    }

    /// Whether a payload or a record is erased.
    pub(crate) fn erases(&self) -> bool {
        self.erases_record || !self.erased.is_empty()
    }

    /// The size of the bodies, payloads, keys and values.
    pub(crate) fn bytes(&self) -> usize {
        let bodies = self.events.values().map(|stored| stored.event.body.len());
        let payloads = self.payloads.values().map(|payload| payload.bytes.len());
        let keys = self.records.keys().map(String::len);
        let values = self.records.values().flatten();
        let values = values.map(|record| record.value.len());
        bodies.chain(payloads).chain(keys).chain(values).sum()
    }

    pub(crate) fn extend(&mut self, later: Self) {
        self.head = later.head.or(self.head.take());
        self.events.extend(later.events);
        self.payloads.extend(later.payloads);
        self.erased.extend(later.erased);
        self.records.extend(later.records);
        self.erases_record |= later.erases_record;
    }
}
