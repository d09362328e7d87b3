//! A ZIP of files with a signed list of their hashes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Cursor, ErrorKind, Read, Seek, Write};

use serde::{Deserialize, Serialize};
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use super::{BundleError, files};
use crate::json;
use crate::{Hash, Json, PublicKey, Signature, SigningKey, Succession};

/// The most that a bundle may unpack to.
pub const MAX_BUNDLE_BYTES: u64 = 256 << 20;
/// The attestation and the key are read before anything is known to be signed, so they get little
/// room.
const MAX_UNSIGNED_BYTES: u64 = 64 << 10;

/// Some Windows tools put a backslash after a folder's name.
const SEPARATORS: [char; 2] = ['/', '\\'];

pub(super) const BUNDLE_SCHEMA: &str = "loopgrid/evidence-bundle/2";
pub(super) const ATTESTATION_SCHEMA: &str = "loopgrid/bundle-attestation/1";
pub(super) const ATTESTATION: &str = "bundle-attestation.json";

pub(super) type Files = BTreeMap<String, Vec<u8>>;

pub(super) struct Subject {
    pub(super) workspace_id: String,
    pub(super) decision_id: String,
}

/// The signed list of a bundle's files. `attestation_digest` and `signature` cover its canonical
/// JSON with those two fields absent.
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
        Ok(Json::encode(self)
            .map_err(|error| BundleError::MalformedFile(ATTESTATION, error))?
            .canonical())
    }
}

pub(super) fn write(
    files: &Files,
    subject: Subject,
    key: &SigningKey,
) -> Result<Vec<u8>, BundleError> {
    let mut attestation = Attestation {
        attestation_schema: ATTESTATION_SCHEMA.to_owned(),
        bundle_schema: BUNDLE_SCHEMA.to_owned(),
        decision_id: subject.decision_id,
        workspace_id: subject.workspace_id,
        hash_algorithm: "SHA-256".to_owned(),
        files: files
            .iter()
            .map(|(name, bytes)| (name.clone(), Hash::of(bytes)))
            .collect(),
        signer: Signer {
            key_id: key.public().id().to_owned(),
            algorithm: "Ed25519".to_owned(),
        },
        attestation_digest: None,
        signature: None,
    };
    let digest = Hash::of(attestation.canonical()?);
    attestation.attestation_digest = Some(digest);
    attestation.signature = Some(key.sign(digest.as_bytes()));
    let attestation = attestation.canonical()?.into_bytes();

    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files
        .iter()
        .map(|(name, bytes)| (name.as_str(), bytes))
        .chain([(ATTESTATION, &attestation)])
    {
        zip.start_file(name, SimpleFileOptions::default())?;
        zip.write_all(bytes).map_err(ZipError::from)?;
    }
    Ok(zip.finish()?.into_inner())
}

/// A bundle's ZIP, of which nothing is checked yet.
pub struct Archive<R> {
    zip: ZipArchive<R>,
    /// What the names of the bundle's files start with: nothing, or the folder that was zipped.
    folder: String,
    /// The names of the ZIP's files, apart from those in `desktop_files`.
    names: Vec<String>,
    desktop_files: Vec<String>,
}

impl<R: Read + Seek> Archive<R> {
    /// Opens a ZIP and finds the one bundle in it, refusing a repeated name.
    pub fn open(zip: R) -> Result<Self, BundleError> {
        let zip = ZipArchive::new(zip)?;
        if zip.has_duplicate_names() {
            return Err(BundleError::RepeatedFile);
        }
        let mut names = Vec::new();
        let mut desktop_files = Vec::new();
        for name in zip.file_names() {
            let name = name?.into_owned();
            if name.ends_with(SEPARATORS) {
                continue;
            }
            if is_desktop_file(&name) {
                desktop_files.push(name);
            } else {
                names.push(name);
            }
        }
        let folders = BTreeSet::from_iter(names.iter().filter_map(|name| {
            let file = name.rsplit(SEPARATORS).next()?;
            let folder = name.strip_suffix(file)?;
            [files::PUBLIC_KEY, files::EVENTS]
                .contains(&file)
                .then_some(folder)
        }));
        let (1, Some(folder)) = (folders.len(), folders.first()) else {
            return Err(BundleError::NotOneBundle(folders.len()));
        };
        Ok(Self {
            zip,
            folder: (*folder).to_owned(),
            names,
            desktop_files,
        })
    }

    /// The files that a desktop has added to the ZIP. Nobody signed them, and they are never read.
    pub fn desktop_files(&self) -> &[String] {
        &self.desktop_files
    }

    /// Whether the ZIP is laid out as the evidence of actions, and not of a LoopGrid decision.
    pub fn is_of_action(&self) -> bool {
        self.has(files::CHECKPOINT)
    }

    /// Whether the ZIP is laid out as the answer to a question.
    pub fn is_of_question(&self) -> bool {
        self.has(files::QUESTION)
    }

    /// The key that the bundle names as its signer. That key proves nothing until something else
    /// pins it.
    pub fn own_key(&mut self) -> Result<PublicKey, BundleError> {
        let pem = self.unpack(files::PUBLIC_KEY, MAX_UNSIGNED_BYTES)?;
        PublicKey::from_pem(&String::from_utf8_lossy(&pem)).map_err(|_| BundleError::UnusableKey)
    }

    /// The hand-overs that lead to the key that the bundle names as its signer.
    pub fn succession(&mut self) -> Result<Succession, BundleError> {
        let key = self.own_key()?;
        if !self.has(files::SUCCESSION) {
            return Ok(key.into());
        }
        let text = self.unpack(files::SUCCESSION, MAX_UNSIGNED_BYTES)?;
        let handovers = json::decode(&String::from_utf8_lossy(&text));
        Ok(Succession::new(
            handovers.map_err(|error| BundleError::MalformedFile(files::SUCCESSION, error))?,
            key,
        )?)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.zip
            .index_for_name(&format!("{}{name}", self.folder))
            .is_some()
    }

    /// The bundle's files, if they are exactly those that `key` signed.
    pub(super) fn attested(&mut self, key: &PublicKey) -> Result<Files, BundleError> {
        let text = self.unpack(ATTESTATION, MAX_UNSIGNED_BYTES)?;
        let text = String::from_utf8_lossy(&text);
        let mut attestation: Attestation = Json::parse(&text)
            .and_then(|_| json::decode(&text))
            .map_err(|error| BundleError::MalformedFile(ATTESTATION, error))?;
        let claimed = attestation
            .attestation_digest
            .take()
            .zip(attestation.signature.take());
        let digest = Hash::of(attestation.canonical()?);
        if !claimed.is_some_and(|(claimed, signature)| {
            claimed == digest && key.signed(digest.as_bytes(), &signature)
        }) {
            return Err(BundleError::NotSigned(key.id().to_owned()));
        }

        let files = self.unpack_all(attestation.files.keys().map(String::as_str))?;
        for (name, hash) in attestation.files {
            if files.get(&name).map(Hash::of) != Some(hash) {
                return Err(BundleError::ChangedFile(name));
            }
        }
        // A reader could take any other file, such as a second report, for evidence.
        for name in &self.names {
            let own = name.strip_prefix(&self.folder);
            if !own.is_some_and(|own| own == ATTESTATION || files.contains_key(own)) {
                return Err(BundleError::UnsignedFile(name.clone()));
            }
        }
        Ok(files)
    }

    /// Unpacks each file in `names` that the bundle has, without checking any signature.
    pub(super) fn unattested(&mut self, names: &[&str]) -> Result<Files, BundleError> {
        let present = Vec::from_iter(names.iter().copied().filter(|name| self.has(name)));
        self.unpack_all(present)
    }

    fn unpack_all<'a>(
        &mut self,
        names: impl IntoIterator<Item = &'a str>,
    ) -> Result<Files, BundleError> {
        let mut files = Files::new();
        let mut room = MAX_BUNDLE_BYTES;
        for name in names {
            let bytes = self.unpack(name, room)?;
            room -= bytes.len() as u64;
            files.insert(name.to_owned(), bytes);
        }
        Ok(files)
    }

    fn unpack(&mut self, name: &str, room: u64) -> Result<Vec<u8>, BundleError> {
        let file = match self.zip.by_name(&format!("{}{name}", self.folder)) {
            Err(ZipError::FileNotFound) => return Err(BundleError::MissingFile(name.to_owned())),
            other => other?,
        };
        let size = file.size();
        if size > room {
            return Err(if room == MAX_UNSIGNED_BYTES {
                BundleError::Oversized(name.to_owned())
            } else {
                BundleError::TooLarge
            });
        }
        // The stated size may be a lie. One byte more shows that, and reaching the end checks the
        // CRC.
        let mut bytes = Vec::new();
        match file.take(size + 1).read_to_end(&mut bytes) {
            Ok(length) if length as u64 == size => Ok(bytes),
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                Err(BundleError::Archive(error.to_string()))
            }
            _ => Err(BundleError::ChangedFile(name.to_owned())),
        }
    }
}

/// Whether macOS, Windows or KDE adds such a file to a folder that it shows or zips.
fn is_desktop_file(name: &str) -> bool {
    let file = name.rsplit(SEPARATORS).next().unwrap_or(name);
    file.starts_with("._")
        || [".DS_Store", "Thumbs.db", "desktop.ini", ".directory"]
            .iter()
            .any(|known| file.eq_ignore_ascii_case(known))
}

impl From<ZipError> for BundleError {
    fn from(error: ZipError) -> Self {
        Self::Archive(error.to_string())
    }
}
