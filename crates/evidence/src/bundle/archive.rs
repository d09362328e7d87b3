//! A ZIP of text files with a signed list of their hashes.

use std::collections::BTreeMap;
use std::io::{Cursor, Read, Seek, Write};

use serde::{Deserialize, Serialize};
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::BundleError;
use crate::json;
use crate::{Hash, Json, PublicKey, Signature, SigningKey};

/// The most that a bundle may unpack to.
pub const MAX_BUNDLE_BYTES: u64 = 256 << 20;
/// The attestation is read before anything is known to be signed, so it gets little room.
const MAX_ATTESTATION_BYTES: u64 = 64 << 10;

pub(super) const BUNDLE_SCHEMA: &str = "loopgrid/evidence-bundle/2";
const ATTESTATION: &str = "bundle-attestation.json";

pub(super) type Files = BTreeMap<String, String>;

pub(super) struct Subject {
    pub(super) workspace_id: String,
    pub(super) decision_id: String,
}

/// With its last two fields absent, this is the text that they hash and sign.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Attestation {
    attestation_schema: String,
    bundle_schema: String,
    decision_id: String,
    workspace_id: String,
    hash_algorithm: String,
    files: BTreeMap<String, Hash>,
    signer: Signer,
    #[serde(skip_serializing_if = "Option::is_none")]
    attestation_digest: Option<Hash>,
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<Signature>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Signer {
    key_id: String,
    algorithm: String,
}

impl Attestation {
    fn canonical(&self) -> Result<String, BundleError> {
        Ok(Json::encode(self).map_err(|error| BundleError::MalformedFile(ATTESTATION, error))?.canonical())
    }
}

pub(super) fn write(files: &Files, subject: Subject, key: &SigningKey) -> Result<Vec<u8>, BundleError> {
    let mut attestation = Attestation {
        attestation_schema: "loopgrid/bundle-attestation/1".to_owned(),
        bundle_schema: BUNDLE_SCHEMA.to_owned(),
        decision_id: subject.decision_id,
        workspace_id: subject.workspace_id,
        hash_algorithm: "SHA-256".to_owned(),
        files: files.iter().map(|(name, text)| (name.clone(), Hash::of(text))).collect(),
        signer: Signer { key_id: key.public().id().to_owned(), algorithm: "Ed25519".to_owned() },
        attestation_digest: None,
        signature: None,
    };
    let digest = Hash::of(attestation.canonical()?);
    attestation.attestation_digest = Some(digest);
    attestation.signature = Some(key.sign(digest.as_bytes()));
    let attestation = attestation.canonical()?;

    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in
        files.iter().map(|(name, text)| (name.as_str(), text)).chain([(ATTESTATION, &attestation)])
    {
        zip.start_file(name, SimpleFileOptions::default())?;
        zip.write_all(text.as_bytes()).map_err(ZipError::from)?;
    }
    Ok(zip.finish()?.into_inner())
}

pub(super) fn read(zip: impl Read + Seek, key: &PublicKey) -> Result<Files, BundleError> {
    let mut zip = ZipArchive::new(zip)?;
    if zip.has_duplicate_names() {
        return Err(BundleError::RepeatedFile);
    }
    let text = unpack(&mut zip, ATTESTATION, MAX_ATTESTATION_BYTES)?;
    let mut attestation: Attestation = Json::parse(&text)
        .and_then(|_| json::decode(&text))
        .map_err(|error| BundleError::MalformedFile(ATTESTATION, error))?;
    let claimed = attestation.attestation_digest.take().zip(attestation.signature.take());
    let digest = Hash::of(attestation.canonical()?);
    if !claimed
        .is_some_and(|(claimed, signature)| claimed == digest && key.signed(digest.as_bytes(), &signature))
    {
        return Err(BundleError::NotSigned(key.id().to_owned()));
    }

    for name in zip.file_names() {
        let name = name?;
        if name != ATTESTATION && !attestation.files.contains_key(&*name) {
            return Err(BundleError::UnsignedFile(name.into_owned()));
        }
    }
    let mut files = Files::new();
    let mut room = MAX_BUNDLE_BYTES;
    for (name, hash) in attestation.files {
        let text = unpack(&mut zip, &name, room)?;
        if Hash::of(&text) != hash {
            return Err(BundleError::ChangedFile(name));
        }
        room -= text.len() as u64;
        files.insert(name, text);
    }
    Ok(files)
}

fn unpack(zip: &mut ZipArchive<impl Read + Seek>, name: &str, room: u64) -> Result<String, BundleError> {
    let file = match zip.by_name(name) {
        Err(ZipError::FileNotFound) => return Err(BundleError::MissingFile(name.to_owned())),
        other => other?,
    };
    let size = file.size();
    if size > room {
        return Err(BundleError::TooLarge);
    }
    // The stated size may be a lie. One byte more shows that, and reaching the end checks the CRC.
    let mut text = String::new();
    match file.take(size + 1).read_to_string(&mut text) {
        Ok(length) if length as u64 == size => Ok(text),
        _ => Err(BundleError::ChangedFile(name.to_owned())),
    }
}

impl From<ZipError> for BundleError {
    fn from(error: ZipError) -> Self {
        Self::Archive(error.to_string())
    }
}
