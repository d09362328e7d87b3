//! A ledger's Ed25519 keys, and their signatures.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use aws_lc_rs::signature::Ed25519KeyPair;
use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::VerifyingKey;
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePublicKey, EncodePublicKey};

use crate::multiples::Multiples;
use crate::{Handover, Hash, Succession, SuccessionError};

/// The private half of a ledger's Ed25519 key.
///
/// It signs four things that cannot be taken for one another: a chain hash (of 64 bytes), a
/// bundle's digest (of a longer JSON text), a checkpoint (a text whose second line is a number) and
/// a hand-over (one whose second is not).
pub struct SigningKey {
    /// AWS-LC signs in about half of the time that dalek takes.
    secret: Ed25519KeyPair,
    pub(crate) succession: Succession,
}

impl SigningKey {
    /// The key that these random bytes give.
    #[expect(clippy::expect_used, reason = "any 32 bytes are a seed")]
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        let public = PublicKey::new(ed25519_dalek::SigningKey::from_bytes(seed).verifying_key());
        Self {
            succession: public.into(),
            secret: Ed25519KeyPair::from_seed_unchecked(seed).expect("a seed gives a key"),
        }
    }

    /// Gives the key its predecessors, and fails unless `handovers` lead to it.
    pub fn after(self, handovers: Vec<Handover>) -> Result<Self, SuccessionError> {
        Ok(Self {
            succession: Succession::new(handovers, self.public().clone())?,
            ..self
        })
    }

    /// The ledger's keys, from the first up to this one.
    pub fn succession(&self) -> &Succession {
        &self.succession
    }

    /// The public half.
    pub fn public(&self) -> &PublicKey {
        self.succession.last()
    }

    #[expect(clippy::expect_used, reason = "Ed25519 has no other length")]
    pub(crate) fn sign(&self, message: &[u8]) -> Signature {
        Signature(
            self.secret
                .sign(message)
                .as_ref()
                .try_into()
                .expect("a signature has 64 bytes"),
        )
    }
}

/// The public half of a ledger's key.
#[derive(Clone, Debug)]
pub struct PublicKey {
    key: VerifyingKey,
    pub(crate) id: String,
    multiples: Option<Arc<Multiples>>,
}

impl PartialEq for PublicKey {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for PublicKey {}

/// A text that does not hold a public key.
#[derive(Debug, thiserror::Error)]
#[error("this is not an Ed25519 public key in PEM form; `wardkey public-key` prints the server's")]
pub struct KeyError;

impl PublicKey {
    fn new(key: VerifyingKey) -> Self {
        Self {
            id: format!("ed25519:{:.16}", Hash::of(key.as_bytes())),
            key,
            multiples: None,
        }
    }

    /// The same key, which takes a few milliseconds now to check each signature in a third of the time.
    #[must_use]
    pub fn for_many_signatures(&self) -> Self {
        Self {
            multiples: Some(Arc::new(Multiples::of(self.key.to_edwards()))),
            ..self.clone()
        }
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self::new)
    }

    /// Reads an SPKI PEM.
    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        VerifyingKey::from_public_key_pem(pem.trim_start_matches('\u{feff}').trim())
            .map(Self::new)
            .map_err(|_| KeyError)
    }

    /// Writes an SPKI PEM.
    #[expect(
        clippy::expect_used,
        reason = "the encoding of 32 bytes has no failing case"
    )]
    pub fn to_pem(&self) -> String {
        self.key
            .to_public_key_pem(LineEnding::LF)
            .expect("an Ed25519 key encodes")
    }

    /// The name under which events cite this key.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The raw key.
    pub fn as_bytes(&self) -> &[u8; 32] {
        self.key.as_bytes()
    }

    /// Whether this key signed `message`. The check is strict, because the plain check accepts
    /// forgeries under a weak key. Signatures are never checked in a batch, which accepts some that
    /// this refuses.
    pub(crate) fn signed(&self, message: &[u8], signature: &Signature) -> bool {
        let signature = ed25519_dalek::Signature::from_bytes(&signature.0);
        match &self.multiples {
            Some(multiples) => multiples.check(&self.key, message, &signature),
            None => self.key.verify_strict(message, &signature).is_ok(),
        }
    }
}

/// The raw key, in base64.
impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_STANDARD.encode(self.as_bytes()))
    }
}

impl FromStr for PublicKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let key = BASE64_STANDARD
            .decode(text)
            .ok()
            .and_then(|bytes| Self::from_bytes(&bytes));
        key.ok_or("expected an Ed25519 public key in base64")
    }
}

crate::serde_as_text!(PublicKey);

/// An Ed25519 signature, written as padded base64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature([u8; 64]);

impl Signature {
    /// The raw bytes.
    pub fn as_bytes(&self) -> &[u8; 64] {
        &self.0
    }
}

impl From<[u8; 64]> for Signature {
    fn from(bytes: [u8; 64]) -> Self {
        Self(bytes)
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_STANDARD.encode(self.0))
    }
}

impl FromStr for Signature {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = BASE64_STANDARD
            .decode(text)
            .ok()
            .and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("expected 64 bytes in base64")
    }
}

crate::serde_as_text!(Signature);
