//! A write in progress: it appends signed events, changes records and erases payloads.

use std::ops::Deref;

use serde::Serialize;
use wardkey_evidence::event::{Actor, Body, Payload, PrivacyMode, SignedEvent};
use wardkey_evidence::{Hash, Json};

use crate::database::{Changes, Index, Result, StoredEvent, StoredPayload, StoredRecord};
use crate::{LedgerError, View, new_id, random};

/// A write in progress, holding its workspace's lock. It takes effect whole or not at all.
pub struct Transaction<'a>(View<'a>);

/// An event before the ledger gives it an id, a time and a place.
#[derive(Debug)]
pub struct Draft {
    /// What the event is about.
    pub subject: String,
    /// What happened.
    pub event_type: String,
    /// Who caused the event.
    pub actor: Actor,
    /// The content that stays readable for ever.
    pub readable: Json,
    /// The content that is encrypted apart from the chain.
    pub private: Option<Private>,
}

/// The fields of an event that the ledger works out by itself, unless the event is in another
/// system's format.
#[derive(Debug)]
#[expect(missing_docs, reason = "they are the fields of an event's body")]
pub struct Form {
    pub event_id: String,
    pub privacy_mode: PrivacyMode,
    pub payload_commitment: Hash,
}

/// An event's private payload. It is encoded and hashed when it is made, so make a large one before
/// the write.
#[derive(Debug)]
pub struct Private {
    payload: Payload,
    commitment: Hash,
    erasable: bool,
}

impl Private {
    /// Makes a payload that retention finds when it is old enough.
    pub fn erasable(content: &impl Serialize) -> Result<Self> {
        Ok(Self {
            erasable: true,
            ..Self::unsalted(Payload::new(content, random()?)?)
        })
    }

    /// Makes a payload that retention passes over.
    pub fn lasting(content: &impl Serialize) -> Result<Self> {
        Ok(Self {
            erasable: false,
            ..Self::erasable(content)?
        })
    }

    /// Makes a payload without a salt, for a client that recomputes its hash. Retention passes over
    /// it.
    pub fn unsalted(payload: Payload) -> Self {
        Self {
            commitment: payload.commitment(),
            payload,
            erasable: false,
        }
    }

    /// The payload, with its salt.
    pub fn payload(&self) -> &Payload {
        &self.payload
    }
}

/// Where an event landed.
#[derive(Clone, Copy, Debug)]
pub struct Appended {
    /// The event's position in the chain.
    pub seq: u64,
    /// The event's chain hash.
    pub chain_hash: Hash,
}

impl<'a> Transaction<'a> {
    pub(crate) fn new(view: View<'a>) -> Self {
        Self(view)
    }

    /// Signs an event and adds it to the chain and the tree.
    pub fn append(&mut self, draft: Draft) -> Result<Appended> {
        let (privacy_mode, payload_commitment) = match &draft.private {
            Some(private) => (PrivacyMode::Full, private.commitment),
            None => (PrivacyMode::Redacted, draft.readable.hash()),
        };
        self.append_as(
            draft,
            Form {
                event_id: new_id("evt"),
                privacy_mode,
                payload_commitment,
            },
        )
    }

    /// Like [`Self::append`], but takes the event's id, privacy mode and commitment from `form`.
    pub fn append_as(&mut self, draft: Draft, form: Form) -> Result<Appended> {
        let Form {
            event_id,
            privacy_mode,
            payload_commitment,
        } = form;
        let body = Body {
            event_id,
            subject: draft.subject,
            workspace_id: self.workspace.to_string(),
            event_type: draft.event_type,
            occurred_at: self.now(),
            actor: draft.actor,
            privacy_mode,
            payload_commitment,
            payload: draft.readable,
        };
        let mut head = self.head().clone();
        let seq = head.tree.size() + 1;
        let event = SignedEvent::sign(&body, seq, head.chain_hash, &self.keys.signing)?;
        let chain_hash = event.proof.chain_hash;
        if let Some(Private {
            payload, erasable, ..
        }) = draft.private
        {
            let bytes = self.keys.seal(payload.as_str(), &chain_hash)?;
            self.store_payload(seq, StoredPayload { bytes, erasable });
        }
        self.0.current.events.insert(
            seq,
            StoredEvent {
                event,
                nodes: head.tree.push(&chain_hash),
            },
        );
        head.chain_hash = chain_hash;
        head.time = self.now();
        self.0.current.head = Some(head);
        Ok(Appended { seq, chain_hash })
    }

    /// Sets the record under `key`. Records are not encrypted: keep users' data out of them.
    pub fn put(&mut self, key: String, value: &impl Serialize) -> Result<()> {
        self.store(key, value, None)
    }

    /// Sets a record that listings can find.
    pub fn put_indexed(&mut self, key: String, value: &impl Serialize, index: Index) -> Result<()> {
        self.store(key, value, Some(index))
    }

    /// Removes the record under `key`.
    pub fn remove(&mut self, key: String) {
        self.0.current.records.insert(key, None);
    }

    /// Removes a record that holds users' data, and has its copies on the disk overwritten like an
    /// erased payload's.
    pub fn erase_record(&mut self, key: String) {
        self.remove(key);
        self.0.current.erases_record = true;
    }

    /// Drops the private payload of the event at `seq`, if it has one.
    pub fn erase(&mut self, seq: u64) {
        self.0.current.erased.insert(seq);
    }

    pub(crate) fn store_payload(&mut self, seq: u64, payload: StoredPayload) {
        self.0.current.payloads.insert(seq, payload);
    }

    pub(crate) fn store(
        &mut self,
        key: String,
        value: &impl Serialize,
        index: Option<Index>,
    ) -> Result<()> {
        let value = serde_json::to_string(value)
            .map_err(|error| LedgerError::Damaged(error.to_string()))?;
        self.0
            .current
            .records
            .insert(key, Some(StoredRecord { value, index }));
        Ok(())
    }

    /// Ends the write in progress, and readies this transaction for the next of its batch.
    pub(crate) fn end_write(&mut self, keep: bool) {
        let changes = std::mem::take(&mut self.0.current);
        if keep {
            self.0.batch.extend(changes);
        }
    }

    pub(crate) fn into_changes(self) -> Changes {
        self.0.batch
    }
}

impl<'a> Deref for Transaction<'a> {
    type Target = View<'a>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
