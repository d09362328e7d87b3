//! One LoopGrid decision's evidence, as LoopGrid Core or Wardkey's door writes it.

use std::io::{Read, Seek};

use serde::Deserialize;

use super::archive::{self, ATTESTATION, Subject};
use super::files::{
    self, DISCLOSURES, EVENTS, MANIFEST, PUBLIC_KEY, REPORT, WITNESSES, file, read, read_lines,
};
use super::{Archive, BundleError, FORMAT, Witness, verify_chain};
use crate::event::VerifiedEvent;
use crate::event::entry::Entry;
use crate::json::{self, Object};
use crate::{Hash, Json, PublicKey, Signature, SigningKey, object};

const SUMMARY: &str = "decision.json";
const LIFECYCLE: &str = "lifecycle.json";
const POLICY: &str = "policy/policy.json";
const SIGNER: &str = "signer.json";
const VERIFICATION: &str = "verification.json";
const TIMESTAMP: &str = "timestamp.tsr";
const README: &str = "README.txt";

/// The only files that are read from a bundle that has no attestation.
const LEGACY_FILES: [&str; 10] = [
    MANIFEST,
    EVENTS,
    DISCLOSURES,
    WITNESSES,
    SUMMARY,
    LIFECYCLE,
    POLICY,
    SIGNER,
    VERIFICATION,
    TIMESTAMP,
];

const INSTRUCTIONS: &str = "\
This is the signed record of one LoopGrid decision. Open report.html to read it.
To check it, run either of these with a key that you got earlier, not the one in this bundle:

    wardkey verify BUNDLE.zip --key KEY.pem
    loopgrid-verify BUNDLE.zip --trusted-public-key KEY.pem
";

/// A decision's evidence as gathered or received. Nothing about its events is checked.
#[derive(Clone, Debug)]
pub struct DecisionBundle {
    /// The workspace whose chain holds the events.
    pub workspace: String,
    /// The decision's id.
    pub decision: String,
    /// Which server made the bundle.
    pub origin: Origin,
    /// The decision's events, in order.
    pub events: Vec<Entry>,
    /// The proof of each other event from the first to the last, or on to a checkpoint. `None` if
    /// they were left out.
    pub witnesses: Option<Vec<Witness>>,
    /// What the server says of the events.
    pub documents: Documents,
    /// An RFC 3161 token, and the chain hash that it should be for.
    pub timestamp: Option<(Vec<u8>, Hash)>,
}

/// Who made a decision's bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Wardkey, which signs every file.
    Wardkey,
    /// A LoopGrid Core that signs every file.
    Core,
    /// An older LoopGrid Core, which signs only the events.
    LegacyCore,
}

/// The files that describe a decision. A file that a bundle lacks is an empty object.
#[derive(Clone, Debug, Default)]
#[expect(missing_docs, reason = "they are named as their files are")]
pub struct Documents {
    pub manifest: Object,
    pub decision: Object,
    pub lifecycle: Object,
    pub policy: Object,
    pub signer: Object,
    pub verification: Object,
}

#[derive(Deserialize)]
struct Manifest {
    workspace_id: String,
    decision_id: String,
    wardkey_decision_bundle: Option<u32>,
    bundle_schema: Option<String>,
    checkpoint: Option<Checkpoint>,
    #[serde(default)]
    witnesses_omitted: bool,
}

/// LoopGrid's checkpoint: the signature of a chain's head.
#[derive(Deserialize)]
struct Checkpoint {
    chain_hash: Hash,
    signature: Signature,
}

impl DecisionBundle {
    /// The signed ZIP, with `report` as its readable page.
    pub fn to_zip(&self, report: &str, key: &SigningKey) -> Result<Vec<u8>, BundleError> {
        let Documents {
            decision,
            lifecycle,
            policy,
            signer,
            verification,
            ..
        } = &self.documents;
        let witnesses = self.witnesses.as_deref().unwrap_or_default();
        let mut files = files::common(&self.events, witnesses, report, key)?;
        files.retain(|name, bytes| name != DISCLOSURES || !bytes.is_empty());
        let documents = [
            (MANIFEST, &self.manifest()),
            (SUMMARY, decision),
            (LIFECYCLE, lifecycle),
            (POLICY, policy),
            (SIGNER, signer),
            (VERIFICATION, verification),
        ];
        let present = documents
            .into_iter()
            .filter(|(_, document)| !document.is_empty());
        files.extend(present.map(|(name, document)| file(name, json::line(&document.canonical()))));
        files.insert(README.to_owned(), INSTRUCTIONS.into());
        let subject = Subject {
            workspace_id: self.workspace.clone(),
            decision_id: self.decision.clone(),
        };
        archive::write(&files, subject, key)
    }

    /// The manifest in `documents`, completed with the fields that the bundle's contents determine.
    fn manifest(&self) -> Object {
        let disclosures = self
            .events
            .iter()
            .filter(|entry| entry.payload.is_some())
            .count();
        self.documents.manifest.clone().with(object! {
            "wardkey_decision_bundle": FORMAT,
            "bundle_schema": archive::BUNDLE_SCHEMA,
            "workspace_id": self.workspace.as_str(),
            "decision_id": self.decision.as_str(),
            "event_count": self.events.len(),
            "disclosure_count": disclosures,
            "ledger_span": self.span().with(object! { "scope": "workspace" }),
            "witnesses_omitted": self.witnesses.is_none(),
            "lifecycle": self.documents.lifecycle.clone(),
            "signer": self.documents.signer.clone(),
            "files": object! {
                "decision": SUMMARY,
                "signed_events": EVENTS,
                "chain_witnesses": WITNESSES,
                "signer": SIGNER,
                "verification": VERIFICATION,
                "lifecycle": LIFECYCLE,
                "policy": (!self.documents.policy.is_empty()).then_some(POLICY),
                "public_key": PUBLIC_KEY,
                "report": REPORT,
                "readme": README,
                "bundle_attestation": ATTESTATION,
                "disclosures": (disclosures > 0).then_some(DISCLOSURES),
                "timestamp": Json::Null,
            },
            "bundle_integrity": object! {
                "mode": "signed_file_attestation",
                "attestation_schema": archive::ATTESTATION_SCHEMA,
                "attestation_file": ATTESTATION,
                "hash_algorithm": "SHA-256",
            },
        })
    }

    /// The stretch of the chain that the bundle covers, as the manifest's `ledger_span` states it.
    pub fn span(&self) -> Object {
        object! {
            "first_seq": self.events.first().map(|entry| entry.event.seq),
            "last_seq": self.events.last().map(|entry| entry.event.seq),
            "witness_count": self.witnesses.as_ref().map_or(0, Vec::len),
        }
    }

    /// Reads a ZIP. If it has an attestation, its files must be exactly those that `key` signed.
    pub fn from_archive(
        mut archive: Archive<impl Read + Seek>,
        key: &PublicKey,
    ) -> Result<Self, BundleError> {
        let is_attested = archive.has(ATTESTATION);
        let files = if is_attested {
            archive.attested(key)?
        } else {
            archive.unattested(&LEGACY_FILES)?
        };
        if archive.own_key()? != *key {
            return Err(BundleError::NotSigned(key.id().to_owned()));
        }
        let object = |text: &str| Json::parse_document(text)?.into_object();
        let optional = |name| {
            if files.contains_key(name) {
                read(&files, name, object)
            } else {
                Ok(Object::default())
            }
        };
        let documents = Documents {
            manifest: read(&files, MANIFEST, object)?,
            decision: optional(SUMMARY)?,
            lifecycle: optional(LIFECYCLE)?,
            policy: optional(POLICY)?,
            signer: optional(SIGNER)?,
            verification: optional(VERIFICATION)?,
        };
        let manifest: Manifest = read(&files, MANIFEST, json::decode)?;
        let origin = match (manifest.wardkey_decision_bundle, is_attested) {
            _ if manifest
                .bundle_schema
                .is_some_and(|schema| schema != archive::BUNDLE_SCHEMA) =>
            {
                None
            }
            (Some(format), _) if format != FORMAT => None,
            (Some(_), true) => Some(Origin::Wardkey),
            (None, true) => Some(Origin::Core),
            (_, false) => Some(Origin::LegacyCore),
        };
        let origin = origin.ok_or(BundleError::UnknownFormat)?;
        let events = files::read_events(&files)?;
        if !is_attested
            && (documents.manifest.get("bundle_integrity").is_some()
                || events.iter().any(is_written_by_wardkey))
        {
            return Err(BundleError::MissingFile(ATTESTATION.to_owned()));
        }
        let checkpoint = manifest.checkpoint;
        if checkpoint
            .as_ref()
            .is_some_and(|head| !key.signed(head.chain_hash.as_bytes(), &head.signature))
        {
            return Err(BundleError::Contradiction(MANIFEST));
        }
        let stamped = |token: &Vec<u8>| {
            checkpoint
                .map(|head| (token.clone(), head.chain_hash))
                .ok_or(BundleError::Contradiction(TIMESTAMP))
        };
        let has_chain = !(manifest.witnesses_omitted && origin == Origin::Wardkey);
        let witnesses = if has_chain {
            Some(read_lines(&files, WITNESSES, json::decode)?)
        } else {
            None
        };
        Ok(Self {
            workspace: manifest.workspace_id,
            decision: manifest.decision_id,
            origin,
            events,
            witnesses,
            documents,
            timestamp: files.get(TIMESTAMP).map(stamped).transpose()?,
        })
    }

    /// Checks the events and their links against `key`. The verifier judges whether they make
    /// sense.
    pub fn verify(&self, key: &PublicKey) -> Result<Vec<VerifiedEvent>, BundleError> {
        let mut events = Vec::<VerifiedEvent>::new();
        for Entry { event, payload } in &self.events {
            let seq = event.seq;
            let event = event
                .verify(key, payload.clone())
                .map_err(|error| BundleError::Event(seq, error))?;
            let body = event.body();
            if !body.is_loopgrid()
                || body.subject != self.decision
                || body.workspace_id != self.workspace
            {
                return Err(BundleError::Foreign(seq));
            }
            if events.last().is_some_and(|before| before.seq() >= seq) {
                return Err(BundleError::BrokenChain(seq));
            }
            events.push(event);
        }
        if let Some(witnesses) = &self.witnesses {
            verify_chain(&self.events, witnesses, key)?;
        }
        Ok(events)
    }
}

/// Whether Wardkey wrote this event. Wardkey attests every bundle, so such an event in a bundle
/// without an attestation shows that the attestation was removed.
fn is_written_by_wardkey(entry: &Entry) -> bool {
    Json::parse_document(&entry.event.body).is_ok_and(|body| {
        body.get("actor")
            .and_then(|actor| actor.get("vouched_by"))
            .is_some()
    })
}
