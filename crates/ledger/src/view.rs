//! Reads a workspace's records and events, with a batch's uncommitted changes laid over what is
//! stored.

use std::borrow::Cow;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use wardkey_evidence::event::entry::Entry;
use wardkey_evidence::event::{Payload, SignedEvent};
use wardkey_evidence::{Hash, SigningKey, Timestamp, json};

use crate::database::{Changes, Head, Result, Source, StoredEvent};
use crate::keyring::Keys;
use crate::ledger::Shared;
use crate::timekeeper::Moment;
use crate::{LedgerError, Wanted, Workspace};

/// A workspace's state at one moment. Inside a write, it includes what has been written so far.
pub struct View<'a> {
    pub(crate) workspace: &'a Workspace,
    pub(crate) shared: &'a Shared,
    pub(crate) keys: Arc<Keys>,
    pub(crate) source: &'a dyn Source,
    pub(crate) committed: Head,
    moment: Moment,
    /// The changes of the earlier writes of this batch.
    pub(crate) batch: Changes,
    /// The changes of the write in progress.
    pub(crate) current: Changes,
}

impl<'a> View<'a> {
    pub(crate) fn open(
        workspace: &'a Workspace,
        shared: &'a Shared,
        source: &'a dyn Source,
    ) -> Result<Self> {
        let committed = source.head()?;
        let last_event = (committed.tree.size() > 0).then_some(committed.time);
        let moment = shared.timekeeper.read(workspace, source.now()?, last_event);
        let keys = shared.keyring.keys(source.keyring()?);
        shared.database.set_usable(keys.is_ok());
        Ok(Self {
            workspace,
            shared,
            keys: keys?,
            source,
            committed,
            moment,
            batch: Changes::default(),
            current: Changes::default(),
        })
    }

    /// The workspace.
    pub fn workspace(&self) -> &Workspace {
        self.workspace
    }

    /// The ledger's time. It follows the database's clock, but never goes back or stands still.
    pub fn now(&self) -> Timestamp {
        self.moment.now
    }

    /// Whether the clock has jumped since `then`, so that more time may have passed than
    /// [`Self::now`] shows.
    pub fn is_age_unknown(&self, then: Timestamp) -> bool {
        self.moment.unknown_since.is_some_and(|since| then <= since)
    }

    /// What the database's clock shows. It is before [`Self::now`] if it has gone back.
    pub fn clock(&self) -> Timestamp {
        self.moment.clock
    }

    /// From when on this process has seen the time pass. For the time before, it has only the
    /// clock's word.
    pub fn witnessed_since(&self) -> Timestamp {
        self.moment.witnessed_since
    }

    /// How many events the chain has.
    pub fn size(&self) -> u64 {
        self.head().tree.size()
    }

    /// Names this process among all that have served the ledger.
    pub fn node(&self) -> u64 {
        self.shared.node
    }

    /// The key that signs, with the handovers from the keys that came before it.
    pub fn signing_key(&self) -> &SigningKey {
        &self.keys.signing
    }

    /// Fetches in one round trip what is about to be read, if the database is across a network.
    pub fn prefetch(&self, wanted: impl FnOnce() -> Wanted) -> Result<()> {
        if self.shared.database.is_shared() {
            self.source.prefetch(wanted())
        } else {
            Ok(())
        }
    }

    /// The record under `key`.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let text = self.record(key)?;
        Ok(text.as_deref().map(json::decode_stored).transpose()?)
    }

    /// Whether there is a record under `key`.
    pub fn has(&self, key: &str) -> Result<bool> {
        Ok(self.record(key)?.is_some())
    }

    fn record(&self, key: &str) -> Result<Option<Cow<'_, str>>> {
        match self.layers().find_map(|layer| layer.records.get(key)) {
            Some(changed) => Ok(changed.as_ref().map(|record| Cow::from(&record.value))),
            None => Ok(self.source.record(key)?.map(Cow::from)),
        }
    }

    /// The keys of the committed records with one of `statuses`, and with `owner` if one is given,
    /// from the greatest below `before` downward. The cost depends on `limit`, not on the ledger's
    /// size.
    pub fn list(
        &self,
        statuses: &[&str],
        owner: Option<&str>,
        before: &str,
        limit: usize,
    ) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        for status in statuses {
            keys.extend(self.source.keys_in(status, owner, before, limit)?);
        }
        keys.sort_by(|a, b| b.cmp(a));
        keys.truncate(limit);
        Ok(keys)
    }

    /// The event at `seq`.
    pub fn event(&self, seq: u64) -> Result<SignedEvent> {
        self.stored(seq).map(|stored| stored.event)
    }

    /// The event at `seq`, with its private payload unless that is erased.
    pub fn entry(&self, seq: u64) -> Result<Entry> {
        let event = self.event(seq)?;
        Ok(Entry {
            payload: self.payload(&event)?,
            event,
        })
    }

    /// The content of the private payload at `seq`, unless that is erased.
    pub fn private<T: DeserializeOwned>(&self, seq: u64) -> Result<Option<T>> {
        Ok(self
            .entry(seq)?
            .payload
            .map(|payload| payload.content())
            .transpose()?)
    }

    pub(crate) fn payload(
        &self,
        SignedEvent { seq, proof, .. }: &SignedEvent,
    ) -> Result<Option<Payload>> {
        if self.layers().any(|layer| layer.erased.contains(seq)) {
            return Ok(None);
        }
        let unseal = |sealed: &[u8]| self.open_payload(*seq, sealed, &proof.chain_hash);
        match self.layers().find_map(|layer| layer.payloads.get(seq)) {
            Some(sealed) => unseal(&sealed.bytes).map(Some),
            None => self.source.sealed(*seq)?.as_deref().map(unseal).transpose(),
        }
    }

    pub(crate) fn open_payload(
        &self,
        seq: u64,
        sealed: &[u8],
        chain_hash: &Hash,
    ) -> Result<Payload> {
        let payload = self
            .keys
            .unseal(sealed, chain_hash)
            .map(Payload::from_canonical);
        payload.ok_or_else(|| {
            LedgerError::Damaged(format!("the payload of event {seq} does not decrypt"))
        })
    }

    fn stored(&self, seq: u64) -> Result<StoredEvent> {
        match self.layers().find_map(|layer| layer.events.get(&seq)) {
            Some(stored) => Ok(stored.clone()),
            None => {
                let stored = self.source.events(seq..seq.saturating_add(1))?.pop();
                stored.ok_or_else(|| LedgerError::Damaged(format!("event {seq} is missing")))
            }
        }
    }

    pub(crate) fn head(&self) -> &Head {
        self.layers()
            .find_map(|layer| layer.head.as_ref())
            .unwrap_or(&self.committed)
    }

    /// The uncommitted changes, newest first.
    fn layers(&self) -> impl Iterator<Item = &Changes> {
        [&self.current, &self.batch].into_iter()
    }
}
