//! One action's evidence.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use serde::Deserialize;
use serde_json::json;

use super::archive::{self, Subject};
use super::files::{
    self, CHECKPOINT, INCLUSION, MANIFEST, WITNESSES, file, lines, read, read_lines,
};
use super::{Archive, BundleError, FORMAT, Log, Witness, verify_chain};
use crate::checkpoint::Checkpoint;
use crate::event::VerifiedEvent;
use crate::event::entry::Entry;
use crate::json::{self, encoded_line};
use crate::{Hash, PublicKey, SigningKey};

const RELATED: &str = "related.jsonl";

/// An action's evidence as gathered or received. Nothing about it is checked.
#[derive(Clone, Debug)]
pub struct Bundle {
    /// The workspace whose chain holds the events.
    pub workspace: String,
    /// The action's id.
    pub action: String,
    /// A signed checkpoint that covers every event here.
    pub checkpoint: String,
    /// The chain hash of the action's last event that `checkpoint` covers.
    pub last: Hash,
    /// The action's events, in order.
    pub events: Vec<Entry>,
    /// Events of other subjects that the action's events rest on, such as the policy's activation.
    pub related: Vec<Entry>,
    /// The audit path of each event, by `seq`.
    pub inclusion: BTreeMap<u64, Vec<Hash>>,
    /// Either nothing, or the proof of each other event from the action's first to its last.
    pub witnesses: Vec<Witness>,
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

#[derive(Deserialize)]
struct Version {
    wardkey_bundle: Option<u32>,
}

#[derive(Deserialize)]
struct Manifest {
    workspace_id: String,
    decision_id: String,
    last_chain_hash: Hash,
}

impl Bundle {
    /// The signed ZIP, with `report` as its readable page.
    pub fn to_zip(&self, report: &str, key: &SigningKey) -> Result<Vec<u8>, BundleError> {
        let manifest = json!({
            "wardkey_bundle": FORMAT,
            "bundle_schema": archive::BUNDLE_SCHEMA,
            "bundle_integrity": { "mode": "signed_file_attestation" },
            "software_version": concat!("wardkey ", env!("CARGO_PKG_VERSION")),
            "workspace_id": self.workspace,
            "decision_id": self.action,
            "event_count": self.events.len(),
            "last_chain_hash": self.last,
            "signer": { "key_id": key.public().id(), "algorithm": "Ed25519" },
        });
        let mut files = files::common(&self.events, &self.witnesses, report, key)?;
        files.extend([
            file(MANIFEST, format!("{manifest:#}\n")),
            file(CHECKPOINT, self.checkpoint.as_str()),
            lines(RELATED, &self.related, Entry::to_line)?,
            lines(INCLUSION, [&self.inclusion], encoded_line)?,
        ]);
        let subject = Subject {
            workspace_id: self.workspace.clone(),
            decision_id: self.action.clone(),
        };
        archive::write(&files, subject, key)
    }

    /// Reads a ZIP whose files are exactly those that `key` signed.
    pub fn from_archive(
        mut archive: Archive<impl Read + Seek>,
        key: &PublicKey,
    ) -> Result<Self, BundleError> {
        let files = archive.attested(key)?;
        if read(&files, MANIFEST, json::decode::<Version>)?.wardkey_bundle != Some(FORMAT) {
            return Err(BundleError::UnknownFormat);
        }
        let manifest: Manifest = read(&files, MANIFEST, json::decode)?;
        Ok(Self {
            workspace: manifest.workspace_id,
            action: manifest.decision_id,
            last: manifest.last_chain_hash,
            checkpoint: read(&files, CHECKPOINT, |text| Ok(text.to_owned()))?,
            events: files::read_events(&files)?,
            related: read_lines(&files, RELATED, Entry::from_line)?,
            inclusion: read(&files, INCLUSION, json::decode)?,
            witnesses: read_lines(&files, WITNESSES, json::decode)?,
        })
    }

    /// Checks the cryptography against `key`. The verifier judges whether the events make sense.
    pub fn verify(&self, key: &PublicKey) -> Result<VerifiedBundle, BundleError> {
        let checkpoint = Checkpoint::open(&self.checkpoint, key)?;
        let log = Log {
            workspace: &self.workspace,
            checkpoint: &checkpoint,
            inclusion: &self.inclusion,
            key,
        };
        let verify_all = |entries: &[Entry]| {
            entries
                .iter()
                .map(|entry| log.verify(entry))
                .collect::<Result<Vec<_>, _>>()
        };
        let events = verify_all(&self.events)?;
        let related = verify_all(&self.related)?;
        if let Some(foreign) = events
            .iter()
            .find(|event| event.body().subject != self.action)
        {
            return Err(BundleError::Foreign(foreign.seq()));
        }
        if events.last().map(|event| event.proof().chain_hash) != Some(self.last) {
            return Err(BundleError::CutShort);
        }
        if !self.witnesses.is_empty() {
            verify_chain(&self.events, &self.witnesses, key)?;
        }
        Ok(VerifiedBundle {
            checkpoint,
            events,
            related,
        })
    }
}
