//! The file with a ledger's keys, and keyed hashes and random values.

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use wardkey_evidence::{Hash, json};
use zeroize::Zeroizing;

use crate::{KeyFile, LedgerError, OpenError, Workspace};

pub(crate) const FILE: &str = "secrets.json";

/// The contents of the secrets file. During a rotation the file has two keys of a kind, the older
/// first. The database says which is in use.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Secrets {
    pub(crate) signing: Vec<Hash>,
    pub(crate) payload: Vec<Hash>,
    tagging: Hash,
}

/// One key of each kind. This is also format 1 of the secrets file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct KeySet {
    pub(crate) signing: Hash,
    pub(crate) payload: Hash,
    tagging: Hash,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    keys: T,
}

impl KeySet {
    /// Tells this set of keys from another, and reveals none of them.
    pub(crate) fn fingerprint(&self) -> Hash {
        Hash::of_parts(&[
            self.signing.as_bytes(),
            self.payload.as_bytes(),
            self.tagging.as_bytes(),
        ])
    }
}

impl Secrets {
    pub(crate) fn read(file: &KeyFile) -> Result<Self, OpenError> {
        let path = file.path();
        let wrong = || OpenError::WrongSecrets(path.to_owned());
        let text = file.read()?.ok_or_else(wrong)?;
        let text = text.trim_start_matches('\u{feff}');
        // A parser's message could quote a key, so none is passed on.
        match json::decode::<Versioned<()>>(text)
            .map_err(|_| wrong())?
            .format
        {
            1 => json::decode::<KeySet>(text)
                .map(Self::from)
                .map_err(|_| wrong()),
            2 => json::decode(text).map_err(|_| wrong()),
            format => Err(OpenError::Newer(path.display().to_string(), format)),
        }
    }

    pub(crate) fn generate() -> Result<Self, LedgerError> {
        Ok(KeySet {
            signing: random()?,
            payload: random()?,
            tagging: random()?,
        }
        .into())
    }

    pub(crate) fn create(&self, file: &KeyFile) -> Result<(), OpenError> {
        file.create(&self.text()?)
    }

    pub(crate) fn replace(&self, file: &KeyFile) -> Result<(), OpenError> {
        file.replace(&self.text()?)
    }

    /// Each way to choose one key of each kind, the oldest first.
    pub(crate) fn sets(&self) -> impl Iterator<Item = KeySet> {
        let Self {
            signing,
            payload,
            tagging,
        } = self;
        signing.iter().flat_map(move |&signing| {
            payload.iter().map(move |&payload| KeySet {
                signing,
                payload,
                tagging: *tagging,
            })
        })
    }

    pub(crate) fn find(&self, fingerprint: &Hash) -> Option<KeySet> {
        self.sets().find(|set| set.fingerprint() == *fingerprint)
    }

    pub(crate) fn includes(&self, other: &Self) -> bool {
        other
            .sets()
            .all(|set| self.find(&set.fingerprint()).is_some())
    }

    /// The ledger's root tagger, from which [`Tagger::within`] derives each workspace's.
    pub(crate) fn tagger(&self) -> Option<Tagger> {
        Hmac::new_from_slice(self.tagging.as_bytes())
            .ok()
            .map(Tagger)
    }

    fn text(&self) -> Result<Zeroizing<String>, LedgerError> {
        let text = match Vec::from_iter(self.sets()).as_slice() {
            [keys] => serde_json::to_string_pretty(&Versioned { format: 1, keys }),
            _ => serde_json::to_string_pretty(&Versioned {
                format: 2,
                keys: self,
            }),
        };
        text.map(Zeroizing::new)
            .map_err(|error| LedgerError::Database(error.to_string()))
    }
}

impl From<KeySet> for Secrets {
    fn from(
        KeySet {
            signing,
            payload,
            tagging,
        }: KeySet,
    ) -> Self {
        Self {
            signing: vec![signing],
            payload: vec![payload],
            tagging,
        }
    }
}

/// Makes keyed hashes for one workspace: names for private values that outlive their erasure, and
/// that nobody can match against a guess without the ledger's secrets.
#[derive(Clone)]
pub struct Tagger(Hmac<Sha256>);

impl Tagger {
    pub(crate) fn within(&self, workspace: &Workspace) -> Self {
        Self(with_part(self.0.clone(), workspace.as_str().as_bytes()))
    }

    /// The keyed hash of `parts`. Tags made for different purposes are unrelated.
    pub fn tag(&self, purpose: &str, parts: &[&[u8]]) -> Hash {
        let mac = parts
            .iter()
            .copied()
            .fold(with_part(self.0.clone(), purpose.as_bytes()), with_part);
        Hash::from(<[u8; 32]>::from(mac.finalize().into_bytes()))
    }
}

fn with_part(mac: Hmac<Sha256>, part: &[u8]) -> Hmac<Sha256> {
    mac.chain_update((part.len() as u64).to_be_bytes())
        .chain_update(part)
}

/// 32 bytes from the operating system's generator.
pub fn random() -> Result<Hash, LedgerError> {
    random_bytes().map(Hash::from)
}

pub(crate) fn random_bytes<const N: usize>() -> Result<[u8; N], LedgerError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| LedgerError::Database(format!("no random numbers: {error}")))?;
    Ok(bytes)
}

/// A new id. Later ids sort later, which keeps an index's writes on few pages.
pub fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", uuid::Uuid::now_v7().simple())
}
