//! Events: a body that is hashed, chained to the one before and signed.

mod actor;
pub mod entry;
mod payload;

use serde::{Deserialize, Serialize};

use crate::json::{self, JsonError, Object};
use crate::{Hash, Json, PublicKey, Signature, SigningKey, Succession, Timestamp};

pub use actor::{Actor, ActorKind, Voucher};
pub use payload::Payload;

/// The nine fields that an event signs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Body {
    /// Unique to the event.
    pub event_id: String,
    /// What the event is about, such as an action.
    #[serde(rename = "decision_id")]
    pub subject: String,
    /// The workspace whose chain holds the event.
    pub workspace_id: String,
    /// What happened.
    pub event_type: String,
    /// When the ledger recorded it.
    pub occurred_at: Timestamp,
    /// Who caused it.
    pub actor: Actor,
    /// Whether a private payload belongs to the event.
    pub privacy_mode: PrivacyMode,
    /// The hash of the private payload, or of `payload` if there is none. In a LoopGrid event, the
    /// hash of the payload as it was sent.
    pub payload_commitment: Hash,
    /// What stays readable for ever.
    pub payload: Json,
}

/// The prefix of a LoopGrid decision's id. No subject of the gate's has this prefix.
pub const DECISION_PREFIX: &str = "dec_";

impl Body {
    /// The body's canonical JSON. The payload is most of it, so it is written without re-encoding.
    fn canonical(&self) -> Result<String, JsonError> {
        Ok(json::canonical_members([
            ("actor", &Json::encode(&self.actor)?),
            ("decision_id", &self.subject.as_str().into()),
            ("event_id", &self.event_id.as_str().into()),
            ("event_type", &self.event_type.as_str().into()),
            ("occurred_at", &self.occurred_at.into()),
            ("payload", &self.payload),
            ("payload_commitment", &self.payload_commitment.into()),
            ("privacy_mode", &Json::encode(&self.privacy_mode)?),
            ("workspace_id", &self.workspace_id.as_str().into()),
        ]))
    }

    /// Whether a LoopGrid client wrote the event, so that its payload is the client's and means
    /// nothing to the gate.
    pub fn is_loopgrid(&self) -> bool {
        self.subject.starts_with(DECISION_PREFIX)
    }
}

/// Whether an event has a private payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PrivacyMode {
    /// The event has a private payload, encrypted apart from the chain.
    Full,
    /// The readable payload is all there is.
    Redacted,
    /// Only a hash of the payload was kept. LoopGrid's events alone have this mode.
    ProofOnly,
}

/// An event's place in the chain, signed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    /// The hash of the canonical body.
    pub content_hash: Hash,
    /// The chain hash of the event before.
    pub previous_chain_hash: Hash,
    /// The hash of `previous_chain_hash` followed by `content_hash`.
    pub chain_hash: Hash,
    /// The signature over the chain hash.
    pub signature: Signature,
    /// The id of the key that signed.
    pub key_id: String,
    signature_algorithm: Algorithm,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Algorithm {
    Ed25519,
}

impl Proof {
    /// Assembles a proof, computing its chain hash from the two hashes given.
    pub fn new(
        content_hash: Hash,
        previous_chain_hash: Hash,
        signature: Signature,
        key_id: String,
    ) -> Self {
        let chain_hash = chain(&previous_chain_hash, &content_hash);
        let signature_algorithm = Algorithm::Ed25519;
        Self {
            content_hash,
            previous_chain_hash,
            chain_hash,
            signature,
            key_id,
            signature_algorithm,
        }
    }

    pub(crate) fn verify(&self, key: &PublicKey) -> Result<(), EventError> {
        if !self.is_linked() {
            return Err(EventError::Changed);
        }
        if self.key_id != key.id() || !key.signed(self.chain_hash.as_bytes(), &self.signature) {
            return Err(EventError::NotSigned(key.id().to_owned()));
        }
        Ok(())
    }

    fn is_linked(&self) -> bool {
        self.chain_hash == chain(&self.previous_chain_hash, &self.content_hash)
    }
}

fn chain(previous: &Hash, content: &Hash) -> Hash {
    Hash::of_parts(&[previous.as_bytes(), content.as_bytes()])
}

/// Why an event is not accepted.
#[derive(Debug, thiserror::Error)]
pub enum EventError {
    /// The JSON does not have the form of an event.
    #[error("it is malformed: {0}")]
    Malformed(#[from] JsonError),
    /// The event's hashes do not match its content.
    #[error("it was changed after it was signed")]
    Changed,
    /// The event is not signed by the key with this id.
    #[error("it is not signed by the key {0}")]
    NotSigned(String),
    /// The payload shown with the event is not the one that it committed to.
    #[error("its disclosed payload is not the one that was signed")]
    WrongPayload,
}

/// An event as stored or received. Nothing about it is checked.
#[derive(Clone, Debug)]
pub struct SignedEvent {
    /// The event's position in the workspace's chain, from 1. The tree proves it; the signature
    /// does not.
    pub seq: u64,
    /// The canonical JSON of the event's [`Body`].
    pub body: String,
    /// The event's hashes and signature.
    pub proof: Proof,
}

impl SignedEvent {
    /// Signs `body` as event `seq`, after the chain hash `previous`.
    pub fn sign(
        body: &Body,
        seq: u64,
        previous: Hash,
        key: &SigningKey,
    ) -> Result<Self, JsonError> {
        let body = body.canonical()?;
        let content = Hash::of(&body);
        let signature = key.sign(chain(&previous, &content).as_bytes());
        Ok(Self {
            seq,
            body,
            proof: Proof::new(content, previous, signature, key.public().id().to_owned()),
        })
    }

    /// Checks the event's hashes and signature, without reading its body.
    pub fn check(&self, key: &PublicKey) -> Result<(), EventError> {
        if Hash::of(&self.body) != self.proof.content_hash {
            return Err(EventError::Changed);
        }
        self.proof.verify(key)
    }

    /// Checks the event against `key`, and a disclosed payload against the event.
    pub fn verify(
        &self,
        key: &PublicKey,
        payload: Option<Payload>,
    ) -> Result<VerifiedEvent, EventError> {
        self.check(key)?;
        self.open(payload)
    }

    fn open(&self, payload: Option<Payload>) -> Result<VerifiedEvent, EventError> {
        let body = self.unverified_body()?;
        if payload
            .as_ref()
            .is_some_and(|payload| payload.commitment() != body.payload_commitment)
        {
            return Err(EventError::WrongPayload);
        }
        Ok(VerifiedEvent {
            seq: self.seq,
            body,
            proof: self.proof.clone(),
            payload,
        })
    }

    /// The body, for a reader who trusts where the event came from.
    pub fn unverified_body(&self) -> Result<Body, JsonError> {
        json::decode(&self.body)
    }

    /// The wire form: the body's fields, then `proof` and `seq`.
    pub(crate) fn to_json(&self) -> Result<String, JsonError> {
        let fields = self.body.strip_suffix('}').unwrap_or(&self.body);
        Ok(format!(
            r#"{fields},"proof":{},"seq":{}}}"#,
            Json::encode(&self.proof)?.canonical(),
            self.seq
        ))
    }

    pub(crate) fn from_json(mut fields: Object) -> Result<Self, JsonError> {
        let seq = fields.take("seq")?.decode()?;
        let proof = fields.take("proof")?.decode()?;
        Ok(Self {
            seq,
            proof,
            body: fields.canonical(),
        })
    }
}

/// An event whose hashes and signature hold. Only checking a [`SignedEvent`] makes one.
#[derive(Clone, Debug)]
pub struct VerifiedEvent {
    seq: u64,
    body: Body,
    proof: Proof,
    payload: Option<Payload>,
}

impl VerifiedEvent {
    /// See [`SignedEvent::seq`].
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// What was signed.
    pub fn body(&self) -> &Body {
        &self.body
    }

    /// The event's hashes and signature.
    pub fn proof(&self) -> &Proof {
        &self.proof
    }

    /// The event's private payload, if disclosed.
    pub fn payload(&self) -> Option<&Payload> {
        self.payload.as_ref()
    }
}

/// An event's place among those of its subject. The link is signed, so an event that is left out
/// shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    /// The event's number within the subject, from 1.
    pub number: u32,
    /// The chain hash of the subject's previous event.
    pub previous: Hash,
}

impl Link {
    /// The link of a subject's first event.
    pub const FIRST: Self = Self {
        number: 1,
        previous: Hash::ZERO,
    };

    /// The link of the event after the one with this link and `chain_hash`.
    #[must_use]
    pub fn next(self, chain_hash: Hash) -> Self {
        Self {
            number: self.number.saturating_add(1),
            previous: chain_hash,
        }
    }
}

impl SigningKey {
    /// Signs again a proof that an earlier key has signed, so that a bundle is under one key. No
    /// hash changes.
    pub fn endorse(&self, proof: &mut Proof) {
        let signer = self.succession.signer_of(proof);
        if signer != self.public() && proof.verify(signer).is_ok() {
            proof.signature = self.sign(proof.chain_hash.as_bytes());
            proof.key_id = self.public().id.clone();
        }
    }
}

impl Succession {
    /// The key to check `proof` against: the one that it names, or else the newest.
    pub fn signer_of(&self, proof: &Proof) -> &PublicKey {
        self.keys()
            .find(|key| key.id() == proof.key_id)
            .unwrap_or(&self.last)
    }
}
