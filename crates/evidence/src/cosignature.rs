//! A witness's signed statement that a checkpoint extends all that it has seen of that log: C2SP
//! `tlog-cosignature`, with Ed25519.

use crate::checkpoint::{COSIGNATURE, Note, NoteKey};
use crate::{PublicKey, SigningKey, Timestamp};

const MICROS_PER_SECOND: i64 = 1_000_000;

/// A cosignature that has been verified.
#[derive(Clone, Debug)]
pub struct Cosignature {
    /// When the witness says that it cosigned.
    pub at: Timestamp,
    /// The cosignature's line in a note, ending in a newline.
    pub line: String,
}

impl NoteKey {
    /// The key of the witness with this name.
    pub fn of_witness(name: String, key: PublicKey) -> Self {
        Self {
            name,
            key,
            algorithm: COSIGNATURE,
        }
    }
}

impl Note {
    /// The line by which the witness `name` cosigns this note.
    pub fn cosign(&self, name: &str, key: &SigningKey, now: Timestamp) -> String {
        let seconds = (now.as_micros() / MICROS_PER_SECOND).max(0).cast_unsigned();
        let signature = key.sign(self.statement(seconds).as_bytes());
        let witness = NoteKey::of_witness(name.to_owned(), key.public().clone());
        witness.line(&[&seconds.to_be_bytes()[..], signature.as_bytes()].concat())
    }

    /// The valid cosignature of `witness`, if the note has one. Some witnesses publish their key as
    /// a plain Ed25519 one.
    pub fn cosignature(&self, witness: &NoteKey) -> Option<Cosignature> {
        let witness = NoteKey::of_witness(witness.name.clone(), witness.key.clone());
        self.signatures_of(&witness).find_map(|bytes| {
            let (seconds, signature) = bytes.split_first_chunk()?;
            let seconds = u64::from_be_bytes(*seconds);
            let signature = <[u8; 64]>::try_from(signature).ok()?;
            let at = Timestamp::from_micros(
                i64::try_from(seconds)
                    .ok()?
                    .saturating_mul(MICROS_PER_SECOND),
            );
            let holds = witness
                .key
                .signed(self.statement(seconds).as_bytes(), &signature.into());
            holds.then(|| Cosignature {
                at,
                line: witness.line(bytes),
            })
        })
    }

    fn statement(&self, seconds: u64) -> String {
        format!("cosignature/v1\ntime {seconds}\n{}", self.text)
    }
}
