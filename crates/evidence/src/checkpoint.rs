//! A signed statement of a tree's size and root: a C2SP `tlog-checkpoint` in a `signed-note`.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{Hash, PublicKey, Signature, SigningKey};

/// The longest note that is read, with room for many cosignatures.
pub const MAX_NOTE_BYTES: usize = 64 * 1024;

/// A tree's size and root at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// Names the log, and the key that signs it: `wardkey/LEDGER/WORKSPACE`.
    pub origin: String,
    /// How many events the log held.
    pub size: u64,
    /// The root over those events.
    pub root: Hash,
}

/// Why a note is not accepted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CheckpointError {
    /// It does not have the form of a checkpoint.
    #[error("this is not a signed checkpoint; `wardkey checkpoint` prints one")]
    Malformed,
    /// Something follows its signatures, such as a later checkpoint that would go unchecked.
    #[error("there is more text after the checkpoint; if the file holds several, give the newest alone")]
    TrailingText,
    /// No signature on it is the key's.
    #[error("the checkpoint is not signed by the key {0}: it was changed, or belongs to another ledger")]
    NotSigned(String),
}

impl Checkpoint {
    /// The signed note.
    pub fn sign(&self, key: &SigningKey) -> String {
        let Self { origin, size, root } = self;
        let text = format!("{origin}\n{size}\n{}\n", BASE64_STANDARD.encode(root.as_bytes()));
        let signature = [&key_hint(origin, key.public())[..], key.sign(text.as_bytes()).as_bytes()].concat();
        format!("{text}\n\u{2014} {origin} {}\n", BASE64_STANDARD.encode(signature))
    }

    /// Reads a note that `key` signed. Other signatures on it, such as witnesses', are passed over.
    pub fn open(note: &str, key: &PublicKey) -> Result<Self, CheckpointError> {
        if note.len() > MAX_NOTE_BYTES {
            return Err(CheckpointError::Malformed);
        }
        // People keep these in mail and editors, which change line ends but not the signed lines.
        let lines: Vec<&str> =
            note.trim_start_matches('\u{feff}').trim().lines().map(str::trim_end).collect();
        let blank = lines.iter().position(|line| line.is_empty()).ok_or(CheckpointError::Malformed)?;
        let (body, signatures) = lines.split_at(blank);
        let checkpoint = Self::from_lines(body).ok_or(CheckpointError::Malformed)?;

        if !signatures.iter().skip(1).all(|line| line.starts_with("\u{2014} ")) {
            return Err(CheckpointError::TrailingText);
        }

        let text = body.join("\n") + "\n";
        let (prefix, hint) = (format!("\u{2014} {} ", checkpoint.origin), key_hint(&checkpoint.origin, key));
        let signed = signatures
            .iter()
            .filter_map(|line| BASE64_STANDARD.decode(line.strip_prefix(&prefix)?).ok())
            .filter_map(|bytes| <[u8; 64]>::try_from(bytes.strip_prefix(&hint)?).ok())
            .any(|signature| key.signed(text.as_bytes(), &Signature::from(signature)));
        if signed { Ok(checkpoint) } else { Err(CheckpointError::NotSigned(key.id().to_owned())) }
    }

    /// The workspace whose chain this is.
    pub fn workspace(&self) -> &str {
        self.origin.rsplit('/').next().unwrap_or_default()
    }

    fn from_lines(lines: &[&str]) -> Option<Self> {
        let [origin, size, root, ..] = lines else { return None };
        let root: [u8; 32] = BASE64_STANDARD.decode(root).ok()?.try_into().ok()?;
        Some(Self { origin: (*origin).to_owned(), size: size.parse().ok()?, root: root.into() })
    }
}

/// The note format's key id. The byte 1 stands for Ed25519.
fn key_hint(name: &str, key: &PublicKey) -> [u8; 4] {
    let [a, b, c, d, ..] = *Hash::of_parts(&[name.as_bytes(), b"\n\x01", key.as_bytes()]).as_bytes();
    [a, b, c, d]
}
