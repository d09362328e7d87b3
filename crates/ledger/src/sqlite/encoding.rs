//! The bytes of a commit in the journal. They are part of the database's format, so no field here
//! may change or move without a migration.

use serde::{Deserialize, Serialize};
use wardkey_evidence::Timestamp;
use wardkey_evidence::event::{Proof, SignedEvent};

use crate::database::{
    Changes, Head, Result, StoredEvent, StoredPayload, StoredRecord, joined, split,
};
use crate::{Index, LedgerError};

/// A commit that erases nothing.
#[derive(Serialize, Deserialize)]
struct Commit<'a> {
    head: Option<HeadRow>,
    #[serde(borrow)]
    events: Vec<EventRow<'a>>,
    payloads: Vec<PayloadRow<'a>>,
    records: Vec<(&'a str, Option<RecordRow<'a>>)>,
}

#[derive(Serialize, Deserialize)]
struct HeadRow {
    size: u64,
    peaks: Vec<u8>,
    chain_hash: [u8; 32],
    micros: i64,
}

#[derive(Serialize, Deserialize)]
struct EventRow<'a> {
    seq: u64,
    body: &'a str,
    content_hash: [u8; 32],
    previous_hash: [u8; 32],
    signature: &'a [u8],
    key_id: &'a str,
    nodes: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct PayloadRow<'a> {
    seq: u64,
    erasable: bool,
    sealed: &'a [u8],
}

#[derive(Serialize, Deserialize)]
struct RecordRow<'a> {
    value: &'a str,
    index: Option<IndexRow<'a>>,
}

#[derive(Serialize, Deserialize)]
struct IndexRow<'a> {
    status: &'a str,
    owner: &'a str,
    due_micros: Option<i64>,
}

/// Encodes `changes`, which must erase nothing.
pub(super) fn encode(changes: &Changes) -> Result<Vec<u8>> {
    let payloads = changes.payloads.iter().map(|(seq, payload)| PayloadRow {
        seq: *seq,
        erasable: payload.erasable,
        sealed: &payload.bytes,
    });
    let records = changes.records.iter();
    let records = records.map(|(key, record)| (key.as_str(), record.as_ref().map(RecordRow::of)));
    let commit = Commit {
        head: changes.head.as_ref().map(HeadRow::of),
        events: changes.events.values().map(EventRow::of).collect(),
        payloads: payloads.collect(),
        records: records.collect(),
    };
    postcard::to_allocvec(&commit).map_err(|error| LedgerError::Database(error.to_string()))
}

pub(super) fn decode(bytes: &[u8]) -> Result<Changes> {
    let commit: Commit<'_> = postcard::from_bytes(bytes).map_err(|_| damaged())?;
    let mut changes = Changes {
        head: commit.head.map(HeadRow::read).transpose()?,
        ..Changes::default()
    };
    for row in commit.events {
        changes.events.insert(row.seq, row.read()?);
    }
    for row in commit.payloads {
        let payload = StoredPayload {
            bytes: row.sealed.to_vec(),
            erasable: row.erasable,
        };
        changes.payloads.insert(row.seq, payload);
    }
    for (key, row) in commit.records {
        changes
            .records
            .insert(key.to_owned(), row.map(RecordRow::read));
    }
    Ok(changes)
}

fn damaged() -> LedgerError {
    LedgerError::Damaged("a commit in its journal cannot be read".to_owned())
}

impl HeadRow {
    fn of(head: &Head) -> Self {
        Self {
            size: head.tree.size(),
            peaks: joined(head.tree.peaks()),
            chain_hash: *head.chain_hash.as_bytes(),
            micros: head.time.as_micros(),
        }
    }

    fn read(self) -> Result<Head> {
        Head::from_row(self.size, &self.peaks, self.chain_hash.into(), self.micros)
    }
}

impl<'a> EventRow<'a> {
    fn of(StoredEvent { event, nodes }: &'a StoredEvent) -> Self {
        Self {
            seq: event.seq,
            body: &event.body,
            content_hash: *event.proof.content_hash.as_bytes(),
            previous_hash: *event.proof.previous_chain_hash.as_bytes(),
            signature: event.proof.signature.as_bytes(),
            key_id: &event.proof.key_id,
            nodes: joined(nodes),
        }
    }

    fn read(self) -> Result<StoredEvent> {
        let signature = <[u8; 64]>::try_from(self.signature).map_err(|_| damaged())?;
        let proof = Proof::new(
            self.content_hash.into(),
            self.previous_hash.into(),
            signature.into(),
            self.key_id.to_owned(),
        );
        Ok(StoredEvent {
            event: SignedEvent {
                seq: self.seq,
                body: self.body.to_owned(),
                proof,
            },
            nodes: split(&self.nodes),
        })
    }
}

impl<'a> RecordRow<'a> {
    fn of(record: &'a StoredRecord) -> Self {
        Self {
            value: &record.value,
            index: record.index.as_ref().map(|index| IndexRow {
                status: &index.status,
                owner: &index.owner,
                due_micros: index.due.map(|due| due.as_micros()),
            }),
        }
    }

    fn read(self) -> StoredRecord {
        StoredRecord {
            value: self.value.to_owned(),
            index: self.index.map(|index| Index {
                status: index.status.to_owned().into(),
                owner: index.owner.to_owned(),
                due: index.due_micros.map(Timestamp::from_micros),
            }),
        }
    }
}
