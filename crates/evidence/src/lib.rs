//! The bytes that Wardkey signs, and the proofs over them.
//!
//! Nothing here reads a clock, a database or a source of randomness, so an auditor's verifier
//! builds on this crate alone. `docs/evidence.md` specifies the formats.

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
