//! One action's evidence, in a ZIP that `loopgrid-verify` also reads.

mod archive;
mod files;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::checkpoint::{Checkpoint, CheckpointError};
use crate::event::{EventError, Proof, VerifiedEvent};
use crate::export::Entry;
use crate::json::JsonError;
use crate::{Hash, PublicKey, merkle};

pub use archive::MAX_BUNDLE_BYTES;

/// An action's evidence as gathered or received. Nothing about it is checked.
#[derive(Clone, Debug)]
pub struct Bundle {
    /// The workspace whose chain holds the events.
    pub workspace: String,
    /// The action's id.
    pub action: String,
    /// A signed checkpoint that covers every event here.
    pub checkpoint: String,
    /// The chain hash of the action's last event at that checkpoint.
    pub last: Hash,
    /// The action's events, in order.
    pub events: Vec<Entry>,
    /// Events of other subjects that those rest on, such as the policy's activation.
    pub related: Vec<Entry>,
    /// The audit path of each event, by `seq`.
    pub inclusion: BTreeMap<u64, Vec<Hash>>,
    /// Either nothing, or the proof of each other event from the action's first to its last.
    pub witnesses: Vec<Witness>,
}

/// The proof of an unrelated event, without its body.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Witness {
    /// Its position in the chain.
    pub seq: u64,
    /// Its hashes and signature.
    pub proof: Proof,
}

/// A bundle whose events are all signed and in its checkpoint. Only [`Bundle::verify`] makes one.
#[derive(Debug)]
#[non_exhaustive]
pub struct VerifiedBundle {
    /// The checkpoint that covers every event here.
    pub checkpoint: Checkpoint,
    /// The action's events, ending with the one that the bundle names as last.
    pub events: Vec<VerifiedEvent>,
    /// Events of other subjects.
    pub related: Vec<VerifiedEvent>,
}

/// Why a bundle is not accepted.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum BundleError {
    #[error("this is not a readable ZIP file: {0}")]
    Archive(String),
    #[error("the bundle unpacks to more than {} MiB, which no real one does", MAX_BUNDLE_BYTES >> 20)]
    TooLarge,
    #[error("the bundle lacks the file {0}")]
    MissingFile(String),
    #[error("the bundle holds a file that was not signed: {0}")]
    UnsignedFile(String),
    #[error("the bundle holds two files of one name, so a reader could be shown the unsigned one")]
    RepeatedFile,
    #[error("the file {0} was changed after the bundle was signed")]
    ChangedFile(String),
    #[error("the file {0} is malformed: {1}")]
    MalformedFile(&'static str, JsonError),
    #[error("the bundle is not signed by the key {0}: it was changed, or comes from another ledger")]
    NotSigned(String),
    #[error(
        "the bundle is not in format {}; check it with the tool that made it, or a newer Wardkey",
        files::FORMAT
    )]
    UnknownFormat,
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
    #[error("event {0}: {1}")]
    Event(u64, EventError),
    #[error("event {0} is not in the signed checkpoint")]
    NotIncluded(u64),
    #[error("event {0} belongs to another action or workspace")]
    Foreign(u64),
    #[error("the chain is broken before event {0}")]
    BrokenChain(u64),
    #[error("an event was left out: the action does not end with the one that the bundle names as its last")]
    CutShort,
}

impl Bundle {
    /// Checks the cryptography against `key`. Whether the events make sense is the verifier's part.
    pub fn verify(&self, key: &PublicKey) -> Result<VerifiedBundle, BundleError> {
        let checkpoint = Checkpoint::open(&self.checkpoint, key)?;
        let verify_all = |entries: &[Entry]| {
            entries
                .iter()
                .map(|entry| self.verify_entry(entry, &checkpoint, key))
                .collect::<Result<Vec<_>, _>>()
        };
        let (events, related) = (verify_all(&self.events)?, verify_all(&self.related)?);
        if let Some(foreign) = events.iter().find(|event| event.body().subject != self.action) {
            return Err(BundleError::Foreign(foreign.seq()));
        }
        if events.last().map(|event| event.proof().chain_hash) != Some(self.last) {
            return Err(BundleError::CutShort);
        }
        if !self.witnesses.is_empty() {
            self.verify_chain(key)?;
        }
        Ok(VerifiedBundle { checkpoint, events, related })
    }

    fn verify_entry(
        &self,
        Entry { event, payload }: &Entry,
        checkpoint: &Checkpoint,
        key: &PublicKey,
    ) -> Result<VerifiedEvent, BundleError> {
        let seq = event.seq;
        let event = event.verify(key, payload.clone()).map_err(|error| BundleError::Event(seq, error))?;
        if event.body().workspace_id != self.workspace || self.workspace != checkpoint.workspace() {
            return Err(BundleError::Foreign(seq));
        }
        let included = seq.checked_sub(1).zip(self.inclusion.get(&seq)).is_some_and(|(index, path)| {
            merkle::is_included(&event.proof().chain_hash, index, path, checkpoint.size, &checkpoint.root)
        });
        if included { Ok(event) } else { Err(BundleError::NotIncluded(seq)) }
    }

    fn verify_chain(&self, key: &PublicKey) -> Result<(), BundleError> {
        let mut links: Vec<_> =
            self.events.iter().map(|entry| (entry.event.seq, &entry.event.proof)).collect();
        for Witness { seq, proof } in &self.witnesses {
            proof.verify(key).map_err(|error| BundleError::Event(*seq, error))?;
            links.push((*seq, proof));
        }
        links.sort_by_key(|(seq, _)| *seq);
        match links
            .array_windows()
            .find(|[(_, before), (_, after)]| after.previous_chain_hash != before.chain_hash)
        {
            Some([_, (seq, _)]) => Err(BundleError::BrokenChain(*seq)),
            None => Ok(()),
        }
    }
}
