//! The evidence of one action or one LoopGrid decision, in a ZIP that `loopgrid-verify` also reads,
//! and the evidence that answers a question.

mod action;
mod archive;
mod decision;
mod files;
mod question;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::checkpoint::{Checkpoint, CheckpointError};
use crate::event::entry::Entry;
use crate::event::{EventError, Proof, VerifiedEvent};
use crate::json::JsonError;
use crate::{Hash, PublicKey, SuccessionError, merkle};

pub use action::{Bundle, VerifiedBundle};
pub use archive::{Archive, MAX_BUNDLE_BYTES};
pub use decision::{DecisionBundle, Documents, Origin};
pub use question::{Findings, FoundAction, QuestionBundle, VerifiedAnswer};

/// The version of what Wardkey adds to LoopGrid's format, in every kind of bundle.
const FORMAT: u32 = 1;

/// The most [`Witness`]es that a server puts into a bundle.
pub const MAX_WITNESSES: u64 = 100_000;

/// The proof of an unrelated event, without its body.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Witness {
    /// The event's position in the chain.
    pub seq: u64,
    /// The event's hashes and signature.
    pub proof: Proof,
}

/// Why a bundle is not accepted.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum BundleError {
    #[error("this is not a readable ZIP file: {0}")]
    Archive(String),
    #[error("the bundle unpacks to more than {} MiB, which no real one does", MAX_BUNDLE_BYTES >> 20)]
    TooLarge,
    #[error("{0} unpacks to more than any real one does, or has such a line")]
    Oversized(String),
    #[error("the bundle lacks the file {0}")]
    MissingFile(String),
    #[error(
        "the ZIP holds {0} bundles; give one that `wardkey export` wrote, or a ZIP of its files"
    )]
    NotOneBundle(usize),
    #[error(
        "the ZIP also holds a file that was not signed: {0}. It is no evidence; remove it, and check again"
    )]
    UnsignedFile(String),
    #[error("the bundle holds two files of one name, so a reader could be shown the unsigned one")]
    RepeatedFile,
    #[error("the file {0} was changed after the bundle was signed")]
    ChangedFile(String),
    #[error("the file {0} is malformed: {1}")]
    MalformedFile(&'static str, JsonError),
    #[error(
        "the bundle is not signed by the key {0}: it was changed, comes from another ledger, or is older than that key"
    )]
    NotSigned(String),
    #[error(
        "the bundle is not in format {}; check it with the tool that made it, or a newer Wardkey",
        FORMAT
    )]
    UnknownFormat,
    #[error(
        "the bundle's public-key.pem is not an Ed25519 key: it was changed, or AWS KMS signed it, which only loopgrid-verify checks"
    )]
    UnusableKey,
    #[error("a disclosed payload is not the one that was signed")]
    WrongDisclosure,
    #[error("the file {0} does not agree with the signed events")]
    Contradiction(&'static str),
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
    #[error(transparent)]
    Succession(#[from] SuccessionError),
    #[error("event {0}: {1}")]
    Event(u64, EventError),
    #[error("event {0} is not in the signed checkpoint")]
    NotIncluded(u64),
    #[error("event {0} belongs to another action or workspace")]
    Foreign(u64),
    #[error("the chain is broken before event {0}")]
    BrokenChain(u64),
    #[error(
        "an event was left out: the action does not end with the one that the bundle names as its last"
    )]
    CutShort,
}

/// The log that a bundle's events must be in.
struct Log<'a> {
    workspace: &'a str,
    checkpoint: &'a Checkpoint,
    inclusion: &'a BTreeMap<u64, Vec<Hash>>,
    key: &'a PublicKey,
}

impl Log<'_> {
    /// Checks an event's signature and payload, and that the checkpoint covers it.
    fn verify(&self, Entry { event, payload }: &Entry) -> Result<VerifiedEvent, BundleError> {
        let Checkpoint { size, root, .. } = self.checkpoint;
        let seq = event.seq;
        let event = event
            .verify(self.key, payload.clone())
            .map_err(|error| BundleError::Event(seq, error))?;
        if event.body().workspace_id != self.workspace
            || self.workspace != self.checkpoint.workspace()
        {
            return Err(BundleError::Foreign(seq));
        }
        let place = seq.checked_sub(1).zip(self.inclusion.get(&seq));
        let leaf = &event.proof().chain_hash;
        if place.is_some_and(|(index, path)| merkle::is_included(leaf, index, path, *size, root)) {
            Ok(event)
        } else {
            Err(BundleError::NotIncluded(seq))
        }
    }
}

/// Checks that the events and the witnesses between them form one stretch of a chain.
fn verify_chain(
    events: &[Entry],
    witnesses: &[Witness],
    key: &PublicKey,
) -> Result<(), BundleError> {
    let mut links = Vec::from_iter(
        events
            .iter()
            .map(|entry| (entry.event.seq, &entry.event.proof)),
    );
    for Witness { seq, proof } in witnesses {
        proof
            .verify(key)
            .map_err(|error| BundleError::Event(*seq, error))?;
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
