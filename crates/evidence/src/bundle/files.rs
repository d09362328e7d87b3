//! Which file of a bundle holds what.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use serde::Deserialize;
use serde_json::json;

use super::archive::{self, Files, Subject};
use super::{Bundle, BundleError, Witness};
use crate::event::{Payload, SignedEvent};
use crate::export::Entry;
use crate::json::{self, JsonError, encoded_line};
use crate::{Hash, Json, PublicKey, SigningKey};

pub(super) const FORMAT: u32 = 1;

const MANIFEST: &str = "manifest.json";
const CHECKPOINT: &str = "checkpoint.txt";
const EVENTS: &str = "events.jsonl";
const DISCLOSURES: &str = "disclosures.jsonl";
const RELATED: &str = "related.jsonl";
const INCLUSION: &str = "inclusion.json";
const WITNESSES: &str = "chain-witness.jsonl";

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
        let disclosed = self.events.iter().filter_map(|entry| Some((&entry.event, entry.payload.as_ref()?)));
        let files = [
            Ok((MANIFEST, format!("{manifest:#}\n"))),
            Ok((CHECKPOINT, self.checkpoint.clone())),
            Ok(("public-key.pem", key.public().to_pem())),
            Ok(("report.html", report.to_owned())),
            write(EVENTS, &self.events, |entry| Ok(json::line(&entry.event.to_json()?))),
            write(DISCLOSURES, disclosed, disclosure_line),
            write(RELATED, &self.related, Entry::to_line),
            write(INCLUSION, [&self.inclusion], encoded_line),
            write(WITNESSES, &self.witnesses, |Witness { seq, proof }| {
                encoded_line(json!({ "seq": seq, "opaque": true, "proof": proof }))
            }),
        ];
        let files = files.into_iter().map(|file| file.map(|(name, text)| (name.to_owned(), text)));
        let subject = Subject { workspace_id: self.workspace.clone(), decision_id: self.action.clone() };
        archive::write(&files.collect::<Result<_, _>>()?, subject, key)
    }

    /// Reads a ZIP whose files are exactly those that `key` signed.
    pub fn from_zip(zip: impl Read + Seek, key: &PublicKey) -> Result<Self, BundleError> {
        let files = archive::read(zip, key)?;
        if read(&files, MANIFEST, json::decode::<Version>)?.wardkey_bundle != Some(FORMAT) {
            return Err(BundleError::UnknownFormat);
        }
        let manifest: Manifest = read(&files, MANIFEST, json::decode)?;
        let mut disclosures: BTreeMap<String, Payload> = read_lines(&files, DISCLOSURES, |line| {
            let mut fields = Json::parse_document(line)?.into_object()?;
            Ok((fields.take("event_id")?.decode()?, Payload::from(&fields.take("payload")?)))
        })?;
        let events = read_lines(&files, EVENTS, |line| {
            let event = SignedEvent::from_json(Json::parse_document(line)?.into_object()?)?;
            Ok(Entry { payload: disclosures.remove(&event.unverified_body()?.event_id), event })
        })?;
        if !disclosures.is_empty() {
            return Err(BundleError::CutShort);
        }
        Ok(Self {
            workspace: manifest.workspace_id,
            action: manifest.decision_id,
            last: manifest.last_chain_hash,
            checkpoint: read(&files, CHECKPOINT, |text| Ok(text.to_owned()))?,
            events,
            related: read_lines(&files, RELATED, Entry::from_line)?,
            inclusion: read(&files, INCLUSION, json::decode)?,
            witnesses: read_lines(&files, WITNESSES, json::decode)?,
        })
    }
}

fn disclosure_line((event, payload): (&SignedEvent, &Payload)) -> Result<String, JsonError> {
    let id = Json::String(event.unverified_body()?.event_id).canonical();
    let (commitment, payload) = (payload.commitment(), payload.as_str());
    Ok(json::line(&format!(r#"{{"event_id":{id},"payload_commitment":"{commitment}","payload":{payload}}}"#)))
}

fn write<T>(
    name: &'static str,
    items: impl IntoIterator<Item = T>,
    line: impl FnMut(T) -> Result<String, JsonError>,
) -> Result<(&'static str, String), BundleError> {
    let text = items.into_iter().map(line).collect::<Result<_, _>>();
    Ok((name, text.map_err(|error| BundleError::MalformedFile(name, error))?))
}

fn read<T>(
    files: &Files,
    name: &'static str,
    parse: impl FnOnce(&str) -> Result<T, JsonError>,
) -> Result<T, BundleError> {
    let text = files.get(name).ok_or_else(|| BundleError::MissingFile(name.to_owned()))?;
    parse(text).map_err(|error| BundleError::MalformedFile(name, error))
}

fn read_lines<T, C: FromIterator<T>>(
    files: &Files,
    name: &'static str,
    parse: impl FnMut(&str) -> Result<T, JsonError>,
) -> Result<C, BundleError> {
    read(files, name, |text| text.lines().map(parse).collect())
}
