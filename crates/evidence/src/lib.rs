//! The bytes that Wardkey signs, and the proofs over them.
//!
//! Nothing here reads a clock, a database or a source of randomness, so all of it works in an
//! offline verifier. `docs/evidence.md` specifies the formats.
//!
//! - [`json`] reads JSON without losing digits, and writes the canonical text that is hashed.
//! - [`event`] hashes an event's body, chains it to the event before and signs it.
//! - [`merkle`] builds a tree over a chain. [`checkpoint`] signs that tree's size and root, and
//!   [`cosignature`] adds the signatures of witnesses to a checkpoint.
//! - [`bundle`] packs the events of one action or LoopGrid decision into a signed ZIP, and
//!   [`export`] defines the file that holds a whole chain.
//! - [`passkey`] checks the WebAuthn signature on a reviewer's approval.
//! - `hash`, `keys`, `succession`, `time` and `text` hold what those share: SHA-256 values, Ed25519
//!   keys, the hand-overs between keys, timestamps, and the escaping of hidden characters.
//!
//! This crate checks hashes and signatures. `wardkey-verify` judges whether the events make sense.

pub mod bundle;
pub mod checkpoint;
pub mod cosignature;
pub mod event;
pub mod export;
pub mod json;
pub mod merkle;
pub mod passkey;

mod hash;
mod keys;
mod multiples;
mod succession;
mod text;
mod time;

pub use hash::Hash;
pub use json::Json;
pub use keys::{KeyError, PublicKey, Signature, SigningKey};
pub use succession::{Handover, Succession, SuccessionError};
pub use text::{is_hidden, visible};
pub use time::Timestamp;

/// Gives a type that has `Display` and `FromStr` the same spelling in JSON.
macro_rules! serde_as_text {
    ($name:ty) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}
use serde_as_text;
