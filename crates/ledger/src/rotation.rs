//! Changing a key, beside servers that keep running.
//!
//! The new key is first added to the file, then named in the database, and only then is the old one
//! taken out of the file. So a rotation that is cut short leaves a ledger that works, and doing it
//! again finishes it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use wardkey_evidence::{Handover, Hash, PublicKey, SigningKey, Succession, json};

use crate::database::{self, Result, StoredPayload};
use crate::files::lock_file;
use crate::keyring::{self, KeyringRecord};
use crate::secrets::{KeySet, Secrets};
use crate::{
    Clock, Ledger, LedgerError, Location, OpenError, Sealed, Transaction, Workspace, random,
};

/// A key that can be changed. The key for keyed hashes cannot be changed: what it has hashed is
/// gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// Signs events, checkpoints and bundles.
    Signing,
    /// Encrypts payloads, and the [`Sealed`] texts in records.
    Payload,
}

/// The change of one key.
pub struct Rotation {
    /// The ledger whose key is being changed.
    pub ledger: Arc<Ledger>,
    kind: KeyKind,
    secrets: Secrets,
    _lock: File,
}

impl Rotation {
    /// Opens the ledger for a rotation, and resumes the rotation that is under way, if there is
    /// one.
    pub fn open(location: &Location, kind: KeyKind) -> std::result::Result<Self, OpenError> {
        let ledger = Arc::new(Ledger::open_for_command(location)?);
        let lock = Self::exclude(&location.folder)?;
        Ok(Self {
            secrets: Secrets::read(&ledger.shared.keyring.file)?,
            ledger,
            kind,
            _lock: lock,
        })
    }

    /// Keeps any other change of the keys in `folder` out, until the returned file is dropped.
    pub fn exclude(folder: &Path) -> std::result::Result<File, OpenError> {
        lock_file(folder, "rotation.lock")
    }

    /// Whether the secrets file has the new key.
    pub fn is_prepared(&self) -> bool {
        let keys = if self.kind == KeyKind::Signing {
            &self.secrets.signing
        } else {
            &self.secrets.payload
        };
        keys.len() > 1
    }

    /// Whether the file's new key is in use already, so that all that is left is to finish.
    pub fn is_switched(&self) -> bool {
        let keys = self.ledger.shared.keyring.latest().set;
        self.is_prepared() && self.target()(keys).fingerprint() == keys.fingerprint()
    }

    /// Adds a new key to the secrets file, unless it has one.
    pub fn prepare(&mut self) -> std::result::Result<(), OpenError> {
        let keys = self.ledger.shared.keyring.latest();
        let handovers = keys.signing.succession().handovers().len();
        if self.is_prepared() {
            return Ok(());
        }
        match self.kind {
            KeyKind::Signing if handovers >= Succession::MAX_HANDOVERS => {
                return Err(OpenError::Refused(
                    "the signing key has been changed as often as it can be",
                ));
            }
            KeyKind::Signing => self.secrets.signing.push(random()?),
            KeyKind::Payload => self.secrets.payload.push(random()?),
        }
        self.secrets.replace(&self.ledger.shared.keyring.file)
    }

    /// The public half of the signing key that will be in use after the rotation.
    pub fn public_key(&self) -> PublicKey {
        public_half(&self.target()(self.ledger.shared.keyring.latest().set))
    }

    /// Puts the new key in use, unless it is in use already, and has `announce` record the change
    /// under the old key.
    pub async fn switch<E: From<LedgerError> + Send + 'static>(
        &self,
        announce: impl FnOnce(&mut Transaction<'_>, Option<Handover>) -> std::result::Result<(), E>
        + Send
        + 'static,
    ) -> std::result::Result<(), E> {
        let target = self.target();
        let workspace = Workspace::default();
        let write = self.ledger.write(&workspace, move |tx| {
            let old = tx.keys.set;
            let new = target(old);
            if old.fingerprint() == new.fingerprint() {
                return Ok(());
            }
            let handover = if old.signing == new.signing {
                None
            } else {
                Some(Handover::sign(
                    &tx.keys.signing,
                    public_half(&new),
                    tx.now(),
                ))
            };
            let succession = tx
                .keys
                .signing
                .succession()
                .handovers()
                .iter()
                .chain(&handover)
                .cloned()
                .collect();
            tx.put(
                keyring::RECORD.to_owned(),
                &KeyringRecord {
                    fingerprint: new.fingerprint(),
                    succession,
                },
            )?;
            announce(tx, handover)
        });
        write.await
    }

    /// Encrypts a workspace's payloads again, under the key in use, and gives their number.
    pub async fn reseal_payloads(&self, workspace: &Workspace) -> Result<usize> {
        // What comes after this write is under the new key already.
        let end = self.write_then_pause(workspace, |tx| Ok(tx.size())).await?;
        let mut count = 0;
        for erasable in [false, true] {
            let mut after = 0;
            while after < end
                && let (Some(last), more) = self
                    .write_then_pause(workspace, move |tx| reseal_payloads(tx, erasable, after))
                    .await?
            {
                after = last;
                count += more;
            }
        }
        Ok(count)
    }

    /// Encrypts again, under the key in use, the sealed text of each record whose key starts with
    /// `prefix`. `find` gives the record key that the text was sealed for, and the text itself.
    pub async fn reseal_records<T: Serialize + DeserializeOwned + 'static>(
        &self,
        workspace: &Workspace,
        prefix: &'static str,
        find: fn(String, &mut T) -> (String, &mut Sealed),
    ) -> Result<()> {
        let mut after = Some(String::new());
        while let Some(start) = after {
            let page = move |tx: &mut Transaction<'_>| {
                let page = tx.source.page_of_records(prefix, &start)?;
                let mut last = None;
                let is_full = database::is_full(&page);
                for (key, stored) in page {
                    let mut record = json::decode(&stored.value)?;
                    let (place, sealed) = find(key.clone(), &mut record);
                    *sealed = tx.seal(&place, &tx.unseal(&place, sealed)?)?;
                    tx.store(key.clone(), &record, stored.index)?;
                    last = Some(key);
                }
                Ok(if is_full { last } else { None })
            };
            after = self.write_then_pause(workspace, page).await?;
        }
        Ok(())
    }

    /// Takes the old key out of the secrets file. Older backups need that key, so the file as it
    /// was is kept, at the path returned.
    pub fn finish(mut self) -> std::result::Result<PathBuf, OpenError> {
        let file = &self.ledger.shared.keyring.file;
        let retired = file.sibling(&format!(
            "secrets-retired-{}.json",
            Clock::system().now().as_micros()
        ));
        self.secrets.create(&retired)?;
        let keys = if self.kind == KeyKind::Signing {
            &mut self.secrets.signing
        } else {
            &mut self.secrets.payload
        };
        *keys = Vec::from_iter(keys.pop());
        self.secrets.replace(file)?;
        Ok(retired.path().to_owned())
    }

    /// A function from the keys in use to the keys that will be in use after the rotation.
    fn target(&self) -> impl Fn(KeySet) -> KeySet + Send + use<> {
        let newest = |kind, keys: &[Hash]| keys.last().copied().filter(|_| self.kind == kind);
        let signing = newest(KeyKind::Signing, &self.secrets.signing);
        let payload = newest(KeyKind::Payload, &self.secrets.payload);
        move |mut set| {
            set.signing = signing.unwrap_or(set.signing);
            set.payload = payload.unwrap_or(set.payload);
            set
        }
    }

    /// Runs one write, and then pauses for as long as it took, to leave the servers their turn. The
    /// write is alone in its batch, so `job` may read the database directly and miss no uncommitted
    /// change.
    async fn write_then_pause<T: Send + 'static>(
        &self,
        workspace: &Workspace,
        job: impl FnOnce(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let began = std::time::Instant::now();
        let outcome = self.ledger.write(workspace, job).await;
        tokio::time::sleep(began.elapsed()).await;
        outcome
    }
}

fn public_half(keys: &KeySet) -> PublicKey {
    let key = SigningKey::from_seed(keys.signing.as_bytes());
    key.public().clone()
}

/// Encrypts one page of payloads again, and gives the page's last position and its length.
fn reseal_payloads(
    tx: &mut Transaction<'_>,
    erasable: bool,
    after: u64,
) -> Result<(Option<u64>, usize)> {
    let page = tx.source.page_of_payloads(erasable, after)?;
    let seqs = Vec::from_iter(page.iter().map(|(seq, _)| *seq));
    for ((seq, stored), link) in page.into_iter().zip(tx.links(&seqs)?) {
        let place = &link.proof.chain_hash;
        let bytes = tx
            .keys
            .seal(tx.open_payload(seq, &stored.bytes, place)?.as_str(), place)?;
        tx.store_payload(seq, StoredPayload { bytes, erasable });
    }
    Ok((seqs.last().copied(), seqs.len()))
}
