//! A ledger's three keys, and what each does.

use std::io::ErrorKind;
use std::path::Path;

use chacha20poly1305::aead::{self, Aead};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use wardkey_evidence::{Hash, SigningKey, json};
use zeroize::Zeroizing;

use crate::{LedgerError, OpenError, Workspace, create_private_file};

pub(crate) const FILE: &str = "secrets.json";
const FILE_FORMAT: u32 = 1;
/// The first byte of an encrypted payload: XChaCha20-Poly1305 under the payload key.
const SEAL_FORMAT: u8 = 1;
const NONCE_BYTES: usize = 24;

pub(crate) struct Secrets {
    pub(crate) signing: SigningKey,
    cipher: XChaCha20Poly1305,
    tagging: Hmac<Sha256>,
    /// Tells this set of keys from another, and reveals none of them.
    pub(crate) fingerprint: Hash,
}

#[derive(Deserialize)]
struct Version {
    format: u32,
}

#[derive(Serialize, Deserialize)]
struct SecretsFile {
    format: u32,
    signing: Hash,
    payload: Hash,
    tagging: Hash,
}

impl Secrets {
    /// Reads the file, or makes it if it is absent and `may_create` is set.
    pub(crate) fn open(path: &Path, may_create: bool) -> Result<Self, OpenError> {
        let wrong = || OpenError::WrongSecrets(path.to_owned());
        let text = match std::fs::read_to_string(path) {
            Ok(text) => Zeroizing::new(text),
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(OpenError::Io(path.to_owned(), error));
            }
            Err(_) if may_create => return Self::create(path),
            Err(_) => return Err(wrong()),
        };
        // A parser's message could quote a key, so none is passed on.
        match json::decode(&text).map_err(|_| wrong())? {
            Version { format: FILE_FORMAT } => json::decode(&text).ok().and_then(Self::new).ok_or_else(wrong),
            Version { format } => Err(OpenError::Newer(path.to_owned(), format)),
        }
    }

    fn create(path: &Path) -> Result<Self, OpenError> {
        let file =
            SecretsFile { format: FILE_FORMAT, signing: random()?, payload: random()?, tagging: random()? };
        serde_json::to_vec_pretty(&file)
            .map_err(std::io::Error::from)
            .and_then(|text| create_private_file(path, Zeroizing::new(text).as_slice()))
            .map_err(|error| OpenError::Io(path.to_owned(), error))?;
        Self::open(path, false)
    }

    fn new(SecretsFile { signing, payload, tagging, .. }: SecretsFile) -> Option<Self> {
        Some(Self {
            signing: SigningKey::from_seed(signing.as_bytes()),
            cipher: XChaCha20Poly1305::new(payload.as_bytes().into()),
            tagging: Hmac::new_from_slice(tagging.as_bytes()).ok()?,
            fingerprint: Hash::of_parts(&[signing.as_bytes(), payload.as_bytes(), tagging.as_bytes()]),
        })
    }

    pub(crate) fn tagger(&self, workspace: &Workspace) -> Tagger {
        Tagger(with_part(self.tagging.clone(), workspace.as_str().as_bytes()))
    }

    /// Encrypts a text, bound to its event or its record so that it cannot be moved to another.
    pub(crate) fn seal(&self, text: &str, place: &Hash) -> Result<Vec<u8>, LedgerError> {
        let nonce: [u8; NONCE_BYTES] = random_bytes()?;
        let input = aead::Payload { msg: text.as_bytes(), aad: place.as_bytes() };
        let sealed = self
            .cipher
            .encrypt(&nonce.into(), input)
            .map_err(|error| LedgerError::Database(error.to_string()))?;
        Ok([&[SEAL_FORMAT], &nonce[..], &sealed].concat())
    }

    pub(crate) fn unseal(&self, sealed: &[u8], place: &Hash) -> Option<String> {
        let (nonce, msg) = sealed.strip_prefix(&[SEAL_FORMAT])?.split_first_chunk::<NONCE_BYTES>()?;
        let plain = self.cipher.decrypt(nonce.into(), aead::Payload { msg, aad: place.as_bytes() }).ok()?;
        String::from_utf8(plain).ok()
    }
}

/// Makes keyed hashes for one workspace: names for private values that outlive their erasure, and
/// that nobody can match against a guess without the ledger's secrets.
#[derive(Clone)]
pub struct Tagger(Hmac<Sha256>);

impl Tagger {
    /// The keyed hash of `parts`. Tags made for different purposes are unrelated.
    pub fn tag(&self, purpose: &str, parts: &[&[u8]]) -> Hash {
        let mac = parts.iter().copied().fold(with_part(self.0.clone(), purpose.as_bytes()), with_part);
        Hash::from(<[u8; 32]>::from(mac.finalize().into_bytes()))
    }
}

fn with_part(mac: Hmac<Sha256>, part: &[u8]) -> Hmac<Sha256> {
    mac.chain_update((part.len() as u64).to_be_bytes()).chain_update(part)
}

/// 32 bytes from the operating system's generator.
pub fn random() -> Result<Hash, LedgerError> {
    random_bytes().map(Hash::from)
}

fn random_bytes<const N: usize>() -> Result<[u8; N], LedgerError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| LedgerError::Database(format!("no random numbers: {error}")))?;
    Ok(bytes)
}

/// A new id. Later ids sort later, which keeps an index's writes on few pages.
pub fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::now_v7().simple())
}
