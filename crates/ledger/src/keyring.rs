//! Which keys are in use. The database names them by a fingerprint, so every node changes keys at
//! the same commit.

use std::sync::{Arc, Mutex};

use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use serde::{Deserialize, Serialize};
use wardkey_evidence::{Handover, Hash, SigningKey, json};

use crate::cipher::{decrypt, encrypt};
use crate::secrets::{KeySet, Secrets};
use crate::{KeyFile, LedgerError, OpenError, Tagger, Workspace, lock};

/// The default workspace's record that holds a [`KeyringRecord`]. The record is absent until the
/// first rotation.
pub(crate) const RECORD: &str = "ledger/keyring";

/// Names the keys in use, and lists the handovers that led to the signing key.
#[derive(Serialize, Deserialize)]
pub(crate) struct KeyringRecord {
    pub(crate) fingerprint: Hash,
    pub(crate) succession: Vec<Handover>,
}

pub(crate) struct Keyring {
    pub(crate) file: KeyFile,
    /// The fingerprint of the ledger's first keys.
    first_fingerprint: Hash,
    tagger: Tagger,
    /// The keys last used, and other keys that a transaction may still name.
    known: Mutex<(Arc<Keys>, Vec<Arc<Keys>>)>,
}

/// The keys that are in use at one moment.
pub(crate) struct Keys {
    record: Option<String>,
    pub(crate) set: KeySet,
    pub(crate) signing: SigningKey,
    cipher: XChaCha20Poly1305,
    /// During a rotation, some of what is stored is under another payload key.
    other_ciphers: Vec<XChaCha20Poly1305>,
}

impl Keyring {
    /// Reads the secrets file, and finds the keys that `record`, the value of [`RECORD`],
    /// names.
    pub(crate) fn open(
        file: KeyFile,
        first_fingerprint: Hash,
        record: Option<String>,
    ) -> Result<Self, OpenError> {
        let secrets = Secrets::read(&file)?;
        let found = Keys::find(&secrets, first_fingerprint, record)?.zip(secrets.tagger());
        let (keys, tagger) =
            found.ok_or_else(|| OpenError::WrongSecrets(file.path().to_owned()))?;
        Ok(Self {
            file,
            first_fingerprint,
            tagger,
            known: Mutex::new((Arc::new(keys), Vec::new())),
        })
    }

    /// The keys that a transaction's record names. If they are new, the file is read again.
    pub(crate) fn keys(&self, record: Option<String>) -> Result<Arc<Keys>, LedgerError> {
        let (latest, others) = &mut *lock(&self.known);
        if latest.record != record {
            let found = match others.iter().position(|keys| keys.record == record) {
                Some(at) => others.swap_remove(at),
                None => Arc::new(self.load(record)?),
            };
            others.push(std::mem::replace(latest, found));
        }
        Ok(Arc::clone(latest))
    }

    pub(crate) fn latest(&self) -> Arc<Keys> {
        Arc::clone(&lock(&self.known).0)
    }

    pub(crate) fn tagger(&self, workspace: &Workspace) -> Tagger {
        self.tagger.within(workspace)
    }

    fn load(&self, record: Option<String>) -> Result<Keys, LedgerError> {
        let secrets = Secrets::read(&self.file)
            .map_err(|error| LedgerError::Unavailable(error.to_string()))?;
        Keys::find(&secrets, self.first_fingerprint, record)?.ok_or_else(|| {
            let path = self.file.path().display();
            LedgerError::Unavailable(format!(
                "its keys have changed; replace {path} with the file that `wardkey rotate` wrote"
            ))
        })
    }
}

impl Keys {
    fn find(
        secrets: &Secrets,
        first_fingerprint: Hash,
        record: Option<String>,
    ) -> Result<Option<Self>, LedgerError> {
        let KeyringRecord {
            fingerprint,
            succession,
        } = match record.as_deref() {
            Some(text) => json::decode::<KeyringRecord>(text)?,
            None => KeyringRecord {
                fingerprint: first_fingerprint,
                succession: Vec::new(),
            },
        };
        let Some(set) = secrets.find(&fingerprint) else {
            return Ok(None);
        };
        let signing = SigningKey::from_seed(set.signing.as_bytes()).after(succession);
        let cipher = |key: &Hash| XChaCha20Poly1305::new(key.as_bytes().into());
        Ok(Some(Self {
            record,
            set,
            signing: signing.map_err(|error| LedgerError::Damaged(error.to_string()))?,
            cipher: cipher(&set.payload),
            other_ciphers: secrets
                .payload
                .iter()
                .filter(|key| **key != set.payload)
                .map(cipher)
                .collect(),
        }))
    }

    /// Encrypts a text, bound to its event or its record so that it cannot be moved to another.
    pub(crate) fn seal(&self, text: &str, place: &Hash) -> Result<Vec<u8>, LedgerError> {
        encrypt(&self.cipher, text, place)
    }

    pub(crate) fn unseal(&self, sealed: &[u8], place: &Hash) -> Option<String> {
        let mut ciphers = [&self.cipher].into_iter().chain(&self.other_ciphers);
        ciphers.find_map(|cipher| decrypt(cipher, sealed, place))
    }
}
