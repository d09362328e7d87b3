//! The evidence that answers a question: many actions, and the model calls beside them.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use serde::{Deserialize, Serialize};

use super::archive::{self, Subject};
use super::files::{
    self, CHECKPOINT, INCLUSION, MANIFEST, QUESTION, WITNESSES, file, lines, read, read_lines,
};
use super::{Archive, BundleError, FORMAT, Log};
use crate::checkpoint::Checkpoint;
use crate::event::VerifiedEvent;
use crate::event::entry::Entry;
use crate::json::{self, encoded_line};
use crate::{Hash, Json, PublicKey, SigningKey};

const STRETCH: &str = "stretch.jsonl";

/// The answer to a question, as gathered or received. Nothing about it is checked.
#[derive(Clone, Debug)]
pub struct QuestionBundle {
    /// What was asked.
    pub question: Json,
    /// What the server found.
    pub findings: Findings,
    /// A signed checkpoint that covers every event here.
    pub checkpoint: String,
    /// Each event that `findings` names, once.
    pub events: Vec<Entry>,
    /// Either nothing, or every event of the time that was asked about, without its payload.
    pub stretch: Vec<Entry>,
    /// The audit path of each of `events`, and of the last of `stretch`, by `seq`.
    pub inclusion: BTreeMap<u64, Vec<Hash>>,
}

/// The bundle's manifest. Each number in it is an event's `seq`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Findings {
    /// The workspace whose chain holds the events.
    pub workspace_id: String,
    /// The last event that the search took in.
    pub searched_through: u64,
    /// The actions, the oldest first.
    pub actions: Vec<FoundAction>,
    /// The model calls of the end user or the session that was asked about.
    pub model_calls: Vec<u64>,
}

/// Where one action's evidence is among a bundle's events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FoundAction {
    /// The action's id.
    pub id: String,
    /// The action's events, in order.
    pub events: Vec<u64>,
    /// The events of other subjects that they rest on.
    pub related: Vec<u64>,
}

/// A bundle whose events are all signed and in its checkpoint. Only [`QuestionBundle::verify`]
/// makes one.
#[derive(Debug)]
#[non_exhaustive]
pub struct VerifiedAnswer {
    /// The checkpoint that covers every event here.
    pub checkpoint: Checkpoint,
    /// The events, by `seq`.
    pub events: BTreeMap<u64, VerifiedEvent>,
    /// Events that follow each other with none between them.
    pub stretch: Vec<VerifiedEvent>,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    wardkey_question_bundle: u32,
    #[serde(flatten)]
    findings: Findings,
}

#[derive(Deserialize)]
struct Version {
    wardkey_question_bundle: Option<u32>,
}

impl QuestionBundle {
    /// The signed ZIP, with `report` as its readable page.
    pub fn to_zip(&self, report: &str, key: &SigningKey) -> Result<Vec<u8>, BundleError> {
        let manifest = Manifest {
            wardkey_question_bundle: FORMAT,
            findings: self.findings.clone(),
        };
        let mut files = files::common(&self.events, &[], report, key)?;
        files.remove(WITNESSES);
        files.extend([
            lines(MANIFEST, [&manifest], encoded_line)?,
            lines(QUESTION, [&self.question], encoded_line)?,
            file(CHECKPOINT, self.checkpoint.as_str()),
            lines(STRETCH, &self.stretch, Entry::to_line)?,
            lines(INCLUSION, [&self.inclusion], encoded_line)?,
        ]);
        let subject = Subject {
            workspace_id: self.findings.workspace_id.clone(),
            decision_id: String::new(),
        };
        archive::write(&files, subject, key)
    }

    /// Reads a ZIP whose files are exactly those that `key` signed.
    pub fn from_archive(
        mut archive: Archive<impl Read + Seek>,
        key: &PublicKey,
    ) -> Result<Self, BundleError> {
        let files = archive.attested(key)?;
        if read(&files, MANIFEST, json::decode::<Version>)?.wardkey_question_bundle != Some(FORMAT)
        {
            return Err(BundleError::UnknownFormat);
        }
        Ok(Self {
            question: read(&files, QUESTION, Json::parse)?,
            findings: read(&files, MANIFEST, json::decode)?,
            checkpoint: read(&files, CHECKPOINT, |text| Ok(text.to_owned()))?,
            events: files::read_events(&files)?,
            stretch: read_lines(&files, STRETCH, Entry::from_line)?,
            inclusion: read(&files, INCLUSION, json::decode)?,
        })
    }

    /// Checks the cryptography against `key`. The verifier judges whether the events make sense.
    pub fn verify(&self, key: &PublicKey) -> Result<VerifiedAnswer, BundleError> {
        let checkpoint = Checkpoint::open(&self.checkpoint, key)?;
        let log = Log {
            workspace: &self.findings.workspace_id,
            checkpoint: &checkpoint,
            inclusion: &self.inclusion,
            key,
        };
        let mut events = BTreeMap::new();
        for entry in &self.events {
            events.insert(entry.event.seq, log.verify(entry)?);
        }
        // The last event is in the checkpoint, and each names the hash of the one before it.
        let mut stretch = Vec::<VerifiedEvent>::new();
        for entry in self.stretch.iter().rev() {
            let Some(later) = stretch.last() else {
                stretch.push(log.verify(entry)?);
                continue;
            };
            let seq = entry.event.seq;
            let event = entry.event.verify(key, None);
            let event = event.map_err(|error| BundleError::Event(seq, error))?;
            if later.proof().previous_chain_hash != event.proof().chain_hash
                || later.seq().checked_sub(1) != Some(seq)
            {
                return Err(BundleError::BrokenChain(later.seq()));
            }
            stretch.push(event);
        }
        stretch.reverse();
        Ok(VerifiedAnswer {
            checkpoint,
            events,
            stretch,
        })
    }
}
