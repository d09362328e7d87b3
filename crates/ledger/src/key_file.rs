//! The files that hold keys. Each can be locked with a key that is kept outside its folder.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use zeroize::Zeroizing;

use crate::cipher::{decrypt, encrypt};
use crate::{OpenError, create_private_file, replace_private_file};

/// A release that knows only formats 1 and 2 of the secrets file asks for a newer Wardkey.
const LOCKED_FORMAT: u32 = 3;

/// The key that locks key files.
#[derive(Clone)]
pub struct UnlockKey(XChaCha20Poly1305);

impl UnlockKey {
    /// The least length of a secret. It is hashed and not stretched, so it must be random.
    pub const LEAST_BYTES: usize = 32;

    /// The key that `secret` stands for, unless that is too short.
    pub fn new(secret: &[u8]) -> Option<Self> {
        let key = Hash::of_parts(&[Hash::of("wardkey unlock 1").as_bytes(), secret]);
        (secret.len() >= Self::LEAST_BYTES)
            .then(|| Self(XChaCha20Poly1305::new(key.as_bytes().into())))
    }
}

/// A locked file's contents.
#[derive(Serialize, Deserialize)]
struct Locked {
    format: u32,
    locked: String,
}

/// A file with a secret text. It is written locked if there is a key, and is read either way.
#[derive(Clone)]
pub struct KeyFile {
    path: PathBuf,
    key: Option<UnlockKey>,
}

impl KeyFile {
    /// The file at `path`, which need not exist.
    pub fn new(path: PathBuf, key: Option<UnlockKey>) -> Self {
        Self { path, key }
    }

    /// Where the file is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Another file in the same folder, under the same key.
    pub(crate) fn sibling(&self, name: &str) -> Self {
        Self::new(self.path.with_file_name(name), self.key.clone())
    }

    /// The file's text, or `None` if there is no such file.
    pub fn read(&self) -> Result<Option<Zeroizing<String>>, OpenError> {
        let Some(stored) = self.stored()? else {
            return Ok(None);
        };
        let Some(Locked { locked, .. }) = locked(&stored) else {
            return Ok(Some(stored));
        };
        let UnlockKey(cipher) = self
            .key
            .as_ref()
            .ok_or_else(|| OpenError::Locked(self.path.clone()))?;
        let bytes = STANDARD.decode(locked).unwrap_or_default();
        let text = decrypt(cipher, &bytes, &Hash::ZERO);
        let text = text.ok_or_else(|| OpenError::WrongUnlockKey(self.path.clone()))?;
        Ok(Some(Zeroizing::new(text)))
    }

    /// Refuses a file that lies in the clear although there is a key.
    pub fn require_lock(&self) -> Result<(), OpenError> {
        match self.stored()? {
            Some(stored) if self.key.is_some() && locked(&stored).is_none() => {
                Err(OpenError::NotLocked(self.path.clone()))
            }
            _ => Ok(()),
        }
    }

    /// Writes the file, which must not exist yet.
    pub fn create(&self, text: &str) -> Result<(), OpenError> {
        self.write(text, |path, bytes| create_private_file(path, bytes))
    }

    /// Writes the file, in place of any that exists.
    pub fn replace(&self, text: &str) -> Result<(), OpenError> {
        self.write(text, |path, bytes| replace_private_file(path, bytes))
    }

    fn stored(&self) -> Result<Option<Zeroizing<String>>, OpenError> {
        match std::fs::read_to_string(&self.path) {
            Ok(text) => Ok(Some(Zeroizing::new(text))),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(OpenError::Io(self.path.clone(), error)),
        }
    }

    fn write(
        &self,
        text: &str,
        store: impl FnOnce(&Path, &[u8]) -> io::Result<u64>,
    ) -> Result<(), OpenError> {
        let stored = match &self.key {
            Some(UnlockKey(cipher)) => {
                let locked = STANDARD.encode(encrypt(cipher, text, &Hash::ZERO)?);
                let json = serde_json::to_vec_pretty(&Locked {
                    format: LOCKED_FORMAT,
                    locked,
                });
                json.map_err(io::Error::from)
                    .and_then(|json| store(&self.path, &json))
            }
            None => store(&self.path, text.as_bytes()),
        };
        stored
            .map(drop)
            .map_err(|error| OpenError::Io(self.path.clone(), error))
    }
}

fn locked(stored: &str) -> Option<Locked> {
    let parsed = serde_json::from_str::<Locked>(stored.trim_start_matches('\u{feff}'));
    parsed.ok().filter(|locked| locked.format == LOCKED_FORMAT)
}
