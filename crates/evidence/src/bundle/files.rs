//! The files that every bundle has.

use std::collections::BTreeMap;

use serde_json::json;

use super::archive::Files;
use super::{BundleError, Witness};
use crate::event::entry::Entry;
use crate::event::{Payload, SignedEvent};
use crate::json::{self, JsonError, encoded_line};
use crate::{Json, SigningKey};

pub(super) const MANIFEST: &str = "manifest.json";
pub(super) const CHECKPOINT: &str = "checkpoint.txt";
pub(super) const INCLUSION: &str = "inclusion.json";
pub(super) const QUESTION: &str = "question.json";
pub(super) const PUBLIC_KEY: &str = "public-key.pem";
pub(super) const SUCCESSION: &str = "succession.json";
pub(super) const REPORT: &str = "report.html";
pub(super) const EVENTS: &str = "events.jsonl";
pub(super) const DISCLOSURES: &str = "disclosures.jsonl";
pub(super) const WITNESSES: &str = "chain-witness.jsonl";

pub(super) type File = (String, Vec<u8>);

/// Makes the files that every kind of bundle has: the events with their disclosures, the links
/// between them, the key and the readable page.
pub(super) fn common(
    events: &[Entry],
    witnesses: &[Witness],
    report: &str,
    key: &SigningKey,
) -> Result<Files, BundleError> {
    let disclosed = events
        .iter()
        .filter_map(|entry| Some((&entry.event, entry.payload.as_ref()?)));
    let mut files = Files::from([
        file(PUBLIC_KEY, key.public().to_pem()),
        file(REPORT, report),
        lines(EVENTS, events, |entry| {
            Ok(json::line(&entry.event.to_json()?))
        })?,
        lines(DISCLOSURES, disclosed, disclosure_line)?,
        lines(WITNESSES, witnesses, |Witness { seq, proof }| {
            encoded_line(json!({ "seq": seq, "opaque": true, "proof": proof }))
        })?,
    ]);
    let handovers = key.succession().handovers();
    if !handovers.is_empty() {
        files.extend([lines(SUCCESSION, [handovers], encoded_line)?]);
    }
    Ok(files)
}

/// Reads the events, each with its disclosure.
pub(super) fn read_events(files: &Files) -> Result<Vec<Entry>, BundleError> {
    let disclosure = |line: &str| {
        let mut fields = Json::parse_document(line)?.into_object()?;
        let id = fields.take("event_id")?.decode()?;
        let commitment = fields.take("payload_commitment")?.decode()?;
        Ok((id, commitment, Payload::from(&fields.take("payload")?)))
    };
    let listed = if files.contains_key(DISCLOSURES) {
        read_lines(files, DISCLOSURES, disclosure)?
    } else {
        Vec::new()
    };
    let mut disclosures = BTreeMap::<String, Payload>::new();
    for (id, commitment, payload) in listed {
        if payload.commitment() != commitment || disclosures.insert(id, payload).is_some() {
            return Err(BundleError::WrongDisclosure);
        }
    }
    let events = read_lines(files, EVENTS, |line| {
        let event = SignedEvent::from_json(Json::parse_document(line)?.into_object()?)?;
        Ok(Entry {
            payload: disclosures.remove(&event.unverified_body()?.event_id),
            event,
        })
    })?;
    if disclosures.is_empty() {
        Ok(events)
    } else {
        Err(BundleError::CutShort)
    }
}

fn disclosure_line((event, payload): (&SignedEvent, &Payload)) -> Result<String, JsonError> {
    let id = Json::String(event.unverified_body()?.event_id).canonical();
    let commitment = payload.commitment();
    let payload = payload.as_str();
    Ok(json::line(&format!(
        r#"{{"event_id":{id},"payload_commitment":"{commitment}","payload":{payload}}}"#
    )))
}

pub(super) fn file(name: &str, text: impl Into<Vec<u8>>) -> File {
    (name.to_owned(), text.into())
}

pub(super) fn lines<T>(
    name: &'static str,
    items: impl IntoIterator<Item = T>,
    line: impl FnMut(T) -> Result<String, JsonError>,
) -> Result<File, BundleError> {
    let text = items.into_iter().map(line).collect::<Result<String, _>>();
    Ok(file(
        name,
        text.map_err(|error| BundleError::MalformedFile(name, error))?,
    ))
}

pub(super) fn read<T>(
    files: &Files,
    name: &'static str,
    parse: impl FnOnce(&str) -> Result<T, JsonError>,
) -> Result<T, BundleError> {
    let bytes = files
        .get(name)
        .ok_or_else(|| BundleError::MissingFile(name.to_owned()))?;
    let text = str::from_utf8(bytes).map_err(|_| BundleError::ChangedFile(name.to_owned()))?;
    parse(text).map_err(|error| BundleError::MalformedFile(name, error))
}

pub(super) fn read_lines<T>(
    files: &Files,
    name: &'static str,
    parse: impl FnMut(&str) -> Result<T, JsonError>,
) -> Result<Vec<T>, BundleError> {
    let is_long = |line: &[u8]| line.len() as u64 > crate::export::MAX_LINE_BYTES;
    if files
        .get(name)
        .is_some_and(|bytes| bytes.split(|byte| *byte == b'\n').any(is_long))
    {
        return Err(BundleError::Oversized(name.to_owned()));
    }
    read(files, name, |text| {
        text.lines()
            .filter(|line| !line.is_empty())
            .map(parse)
            .collect()
    })
}
