//! Events: a body that is hashed, chained to the one before and signed.

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::json::{self, JsonError, Object};
use crate::{Hash, Json, PublicKey, Signature, SigningKey, Timestamp};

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
    /// The hash of the private payload, or of `payload` if there is none. In a LoopGrid event, the hash of the
    /// payload as it was sent.
    pub payload_commitment: Hash,
    /// What stays readable for ever.
    pub payload: Json,
}

/// How the id of a LoopGrid decision starts. No subject of the gate's starts so.
pub const DECISION_PREFIX: &str = "dec_";

impl Body {
    /// Whether a LoopGrid client wrote it, so that its payload is the client's and means nothing to the gate.
    pub fn is_loopgrid(&self) -> bool {
        self.subject.starts_with(DECISION_PREFIX)
    }
}

/// Whether an event has a private payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PrivacyMode {
    /// It has one, encrypted apart from the chain.
    Full,
    /// The readable payload is all there is.
    Redacted,
    /// Only a hash of the payload was kept. LoopGrid's events alone have this mode.
    ProofOnly,
}

/// Who caused an event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Actor {
    /// What kind of party it is.
    #[serde(rename = "type")]
    pub kind: ActorKind,
    /// Its name.
    pub id: String,
    /// The id of the key that it presented. The server itself has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Whose word the name is. LoopGrid Core does not say, and takes the host's.
    #[serde(default)]
    pub vouched_by: Voucher,
}

/// A kind of party.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActorKind {
    /// An agent's host.
    Agent,
    /// A reviewer, auditor or admin.
    Human,
    /// An observer.
    Integration,
    /// The server.
    System,
    /// A tool, as a LoopGrid client names it.
    Tool,
    /// A policy, as a LoopGrid client names it.
    Policy,
}

/// Whose word an actor's name is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Voucher {
    /// It is the name of a key that the server authenticated.
    Server,
    /// The holder of a key says so.
    #[default]
    Host,
}

impl Actor {
    /// The server, acting on its own.
    pub fn server() -> Self {
        Self { kind: ActorKind::System, id: "wardkey".to_owned(), key: None, vouched_by: Voucher::Server }
    }
}

/// An event's place in the chain, signed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    /// The hash of the canonical body.
    pub content_hash: Hash,
    /// The chain hash of the event before.
    pub previous_chain_hash: Hash,
    /// The hash of the two above.
    pub chain_hash: Hash,
    /// Over the chain hash.
    pub signature: Signature,
    /// The key that signed.
    pub key_id: String,
    signature_algorithm: Algorithm,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Algorithm {
    Ed25519,
}

impl Proof {
    /// The proof that these parts make.
    pub fn new(content_hash: Hash, previous_chain_hash: Hash, signature: Signature, key_id: String) -> Self {
        let chain_hash = chain(&previous_chain_hash, &content_hash);
        let signature_algorithm = Algorithm::Ed25519;
        Self { content_hash, previous_chain_hash, chain_hash, signature, key_id, signature_algorithm }
    }

    pub(crate) fn verify(&self, key: &PublicKey) -> Result<(), EventError> {
        if self.chain_hash != chain(&self.previous_chain_hash, &self.content_hash) {
            return Err(EventError::Changed);
        }
        if self.key_id != key.id() || !key.signed(self.chain_hash.as_bytes(), &self.signature) {
            return Err(EventError::NotSigned(key.id().to_owned()));
        }
        Ok(())
    }
}

fn chain(previous: &Hash, content: &Hash) -> Hash {
    Hash::of_parts(&[previous.as_bytes(), content.as_bytes()])
}

/// Why an event is not accepted.
#[derive(Debug, thiserror::Error)]
pub enum EventError {
    /// It does not have the form of an event.
    #[error("it is malformed: {0}")]
    Malformed(#[from] JsonError),
    /// Its hashes do not match its content.
    #[error("it was changed after it was signed")]
    Changed,
    /// Its signature is not the key's.
    #[error("it is not signed by the key {0}")]
    NotSigned(String),
    /// The payload shown with it is not the one that it committed to.
    #[error("its disclosed payload is not the one that was signed")]
    WrongPayload,
}

/// An event as stored or received. Nothing about it is checked.
#[derive(Clone, Debug)]
pub struct SignedEvent {
    /// Its position in the workspace's chain, from 1. The tree proves it; the signature does not.
    pub seq: u64,
    /// The canonical JSON of its [`Body`].
    pub body: String,
    /// Its hashes and signature.
    pub proof: Proof,
}

impl SignedEvent {
    /// Signs `body` as event `seq`, after the chain hash `previous`.
    pub fn sign(body: &Body, seq: u64, previous: Hash, key: &SigningKey) -> Result<Self, JsonError> {
        let body = Json::encode(body)?.canonical();
        let content = Hash::of(&body);
        let signature = key.sign(chain(&previous, &content).as_bytes());
        Ok(Self { seq, body, proof: Proof::new(content, previous, signature, key.public().id().to_owned()) })
    }

    /// Checks its hashes and its signature, without reading its body.
    pub fn check(&self, key: &PublicKey) -> Result<(), EventError> {
        if Hash::of(&self.body) != self.proof.content_hash {
            return Err(EventError::Changed);
        }
        self.proof.verify(key)
    }

    /// Checks the event against `key`, and a disclosed payload against the event.
    pub fn verify(&self, key: &PublicKey, payload: Option<Payload>) -> Result<VerifiedEvent, EventError> {
        self.check(key)?;
        let body = self.unverified_body()?;
        if payload.as_ref().is_some_and(|payload| payload.commitment() != body.payload_commitment) {
            return Err(EventError::WrongPayload);
        }
        Ok(VerifiedEvent { seq: self.seq, body, proof: self.proof.clone(), payload })
    }

    /// The body, for a reader who trusts where the event came from.
    pub fn unverified_body(&self) -> Result<Body, JsonError> {
        json::decode(&self.body)
    }

    /// The wire form: the body's fields, then `proof` and `seq`.
    pub(crate) fn to_json(&self) -> Result<String, JsonError> {
        let fields = self.body.strip_suffix('}').unwrap_or(&self.body);
        Ok(format!(r#"{fields},"proof":{},"seq":{}}}"#, Json::encode(&self.proof)?.canonical(), self.seq))
    }

    pub(crate) fn from_json(mut fields: Object) -> Result<Self, JsonError> {
        let seq = fields.take("seq")?.decode()?;
        let proof = fields.take("proof")?.decode()?;
        Ok(Self { seq, proof, body: fields.canonical() })
    }
}

/// An event whose hashes and signature hold. Only [`SignedEvent::verify`] makes one.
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

    /// Its hashes and signature.
    pub fn proof(&self) -> &Proof {
        &self.proof
    }

    /// Its private payload, if disclosed.
    pub fn payload(&self) -> Option<&Payload> {
        self.payload.as_ref()
    }
}

/// An event's private part, as canonical JSON. The salt inside keeps its commitment from being guessed.
#[derive(Clone, Debug)]
pub struct Payload(String);

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Salted<T> {
    content: T,
    salt: Hash,
}

impl Payload {
    /// Salts `content`.
    pub fn new(content: &impl Serialize, salt: Hash) -> Result<Self, JsonError> {
        Ok(Self::from(&Json::encode(&Salted { content, salt })?))
    }

    /// A payload from the text that [`Self::as_str`] gave.
    pub fn from_canonical(text: String) -> Self {
        Self(text)
    }

    /// What was put in.
    pub fn content<T: DeserializeOwned>(&self) -> Result<T, JsonError> {
        json::decode(&self.0).map(|salted: Salted<T>| salted.content)
    }

    /// Whether `content` is what was put in.
    pub fn holds(&self, content: &impl Serialize) -> Result<bool, JsonError> {
        let Salted::<IgnoredAny> { salt, .. } = json::decode(&self.0)?;
        Ok(Self::new(content, salt)?.0 == self.0)
    }

    /// The hash that the event signs.
    pub fn commitment(&self) -> Hash {
        Hash::of(&self.0)
    }

    /// The canonical JSON.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&Json> for Payload {
    fn from(json: &Json) -> Self {
        Self(json.canonical())
    }
}

/// An event's place among those of its subject. Signing it shows any that is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Link {
    /// Its number within the subject, from 1.
    pub number: u32,
    /// The chain hash of the subject's event before it.
    pub previous: Hash,
}

impl Link {
    /// The link of a subject's first event.
    pub const FIRST: Self = Self { number: 1, previous: Hash::ZERO };

    /// The link of the event after the one with this link and `chain_hash`.
    #[must_use]
    pub fn next(self, chain_hash: Hash) -> Self {
        Self { number: self.number.saturating_add(1), previous: chain_hash }
    }
}
