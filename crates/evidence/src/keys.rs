use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use ed25519_dalek::Signer;
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePublicKey, EncodePublicKey};

use crate::event::Proof;
use crate::{Handover, Hash, Succession, SuccessionError};

/// The private half of a ledger's Ed25519 key.
///
/// It signs four things that cannot be taken for one another: a chain hash (of 64 bytes), a bundle's digest (of a
/// longer JSON text), a checkpoint (a text whose second line is a number) and a hand-over (one whose second is not).
pub struct SigningKey {
    secret: ed25519_dalek::SigningKey,
    succession: Succession,
}

impl SigningKey {
    /// The key that these random bytes give.
    pub fn from_seed(seed: &[u8; 32]) -> Self {
        let secret = ed25519_dalek::SigningKey::from_bytes(seed);
        Self { succession: PublicKey::new(secret.verifying_key()).into(), secret }
    }

    /// The same key, as the last of those that these hand-overs pass through.
    pub fn after(self, handovers: Vec<Handover>) -> Result<Self, SuccessionError> {
        Ok(Self { succession: Succession::new(handovers, self.public().clone())?, ..self })
    }

    /// The keys that came before it, and itself.
    pub fn succession(&self) -> &Succession {
        &self.succession
    }

    /// Signs again what an earlier key has signed, so that a bundle is under one key. No hash changes.
    pub fn endorse(&self, proof: &mut Proof) {
        let signer = self.succession.signer_of(proof);
        if signer != self.public() && proof.verify(signer).is_ok() {
            (proof.signature, proof.key_id) =
                (self.sign(proof.chain_hash.as_bytes()), self.public().id.clone());
        }
    }

    /// The public half.
    pub fn public(&self) -> &PublicKey {
        self.succession.last()
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Signature {
        Signature(self.secret.sign(message).to_bytes())
    }
}

/// The public half of a ledger's key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey {
    key: ed25519_dalek::VerifyingKey,
    id: String,
}

/// A text that does not hold a public key.
#[derive(Debug, thiserror::Error)]
#[error("this is not an Ed25519 public key in PEM form; `wardkey public-key` prints the server's")]
pub struct KeyError;

impl PublicKey {
    fn new(key: ed25519_dalek::VerifyingKey) -> Self {
        Self { id: format!("ed25519:{:.16}", Hash::of(key.as_bytes())), key }
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self::new)
    }

    /// Reads an SPKI PEM.
    pub fn from_pem(pem: &str) -> Result<Self, KeyError> {
        ed25519_dalek::VerifyingKey::from_public_key_pem(pem.trim_start_matches('\u{feff}').trim())
            .map(Self::new)
            .map_err(|_| KeyError)
    }

    /// Writes an SPKI PEM.
    #[expect(clippy::expect_used, reason = "the encoding of 32 bytes has no failing case")]
    pub fn to_pem(&self) -> String {
        self.key.to_public_key_pem(LineEnding::LF).expect("an Ed25519 key encodes")
    }

    /// The name under which events cite this key.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The raw key.
    pub fn as_bytes(&self) -> &[u8; 32] {
        self.key.as_bytes()
    }

    /// Strict, because the plain check accepts forgeries under a weak key.
    pub(crate) fn signed(&self, message: &[u8], signature: &Signature) -> bool {
        self.key.verify_strict(message, &ed25519_dalek::Signature::from_bytes(&signature.0)).is_ok()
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
        let key = BASE64_STANDARD.decode(text).ok().and_then(|bytes| Self::from_bytes(&bytes));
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
        let bytes = BASE64_STANDARD.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("expected 64 bytes in base64")
    }
}

crate::serde_as_text!(Signature);
