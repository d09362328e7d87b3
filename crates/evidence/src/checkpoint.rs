//! A signed statement of a tree's size and root: a C2SP `tlog-checkpoint` in a `signed-note`.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{Hash, PublicKey, SigningKey};

/// The longest note that is read, with room for many cosignatures.
pub const MAX_NOTE_BYTES: usize = 64 * 1024;

const SIGNATURE_MARK: &str = "\u{2014} ";
/// The bytes by which the note format names its kinds of signature.
const ED25519: u8 = 1;
pub(crate) const COSIGNATURE: u8 = 4;

/// A tree's size and root at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// Names the log, and the key that signs it: `wardkey/LEDGER/WORKSPACE`.
    pub origin: String,
    /// How many events the log held.
    pub size: u64,
    /// The Merkle root over the log's first `size` events.
    pub root: Hash,
}

/// Why a note is not accepted.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CheckpointError {
    /// The text does not have the form of a checkpoint.
    #[error("this is not a signed checkpoint; `wardkey checkpoint` prints one")]
    Malformed,
    /// Something follows the note's signatures, such as a later checkpoint that would go unchecked.
    #[error(
        "there is more text after the checkpoint; if the file holds several, give the newest alone"
    )]
    TrailingText,
    /// The note is not signed by the key with this id.
    #[error(
        "the checkpoint is not signed by the key {0}: it was changed, or belongs to another ledger"
    )]
    NotSigned(String),
}

impl Checkpoint {
    /// Signs the checkpoint, and returns it as a note.
    pub fn sign(&self, key: &SigningKey) -> String {
        let text = self.text();
        let signer = NoteKey::of_log(self.origin.clone(), key.public().clone());
        format!(
            "{text}\n{}",
            signer.line(key.sign(text.as_bytes()).as_bytes())
        )
    }

    /// Reads a note that `key` signed. Other signatures on it, such as witnesses', are passed over.
    pub fn open(note: &str, key: &PublicKey) -> Result<Self, CheckpointError> {
        let note: Note = note.parse()?;
        if note.is_signed_by(key) {
            Ok(note.checkpoint)
        } else {
            Err(CheckpointError::NotSigned(key.id().to_owned()))
        }
    }

    /// The workspace whose chain this is.
    pub fn workspace(&self) -> &str {
        self.origin.rsplit('/').next().unwrap_or_default()
    }

    fn text(&self) -> String {
        format!(
            "{}\n{}\n{}\n",
            self.origin,
            self.size,
            self.root.to_base64()
        )
    }

    fn from_lines(lines: &[&str]) -> Option<Self> {
        let [origin, size, root, ..] = lines else {
            return None;
        };
        Some(Self {
            origin: (*origin).to_owned(),
            size: size.parse().ok()?,
            root: Hash::from_base64(root)?,
        })
    }
}

/// A checkpoint with its signatures, none of which is checked.
#[derive(Clone, Debug)]
pub struct Note {
    /// The checkpoint that the note states.
    pub checkpoint: Checkpoint,
    /// The lines that are signed.
    pub(crate) text: String,
    /// The name on each signature's line, and its key's hint followed by the signature.
    signatures: Vec<(String, Vec<u8>)>,
}

impl Note {
    /// Whether `key` signed the note as the key of the log that it names.
    pub fn is_signed_by(&self, key: &PublicKey) -> bool {
        self.check_signatures_of(key).contains(&true)
    }

    /// Whether the note has a line in the name of the log's `key` that is not its signature.
    pub fn has_false_signature_of(&self, key: &PublicKey) -> bool {
        self.check_signatures_of(key).contains(&false)
    }

    fn check_signatures_of(&self, key: &PublicKey) -> Vec<bool> {
        let signer = NoteKey::of_log(self.checkpoint.origin.clone(), key.clone());
        let is_true = |bytes: &[u8]| {
            <[u8; 64]>::try_from(bytes)
                .is_ok_and(|signature| key.signed(self.text.as_bytes(), &signature.into()))
        };
        self.signatures_of(&signer).map(is_true).collect()
    }

    pub(crate) fn signatures_of(&self, key: &NoteKey) -> impl Iterator<Item = &[u8]> {
        let hint = key.hint();
        self.signatures
            .iter()
            .filter(|(name, _)| *name == key.name)
            .filter_map(move |(_, bytes)| bytes.strip_prefix(&hint))
    }
}

impl FromStr for Note {
    type Err = CheckpointError;

    fn from_str(note: &str) -> Result<Self, CheckpointError> {
        if note.len() > MAX_NOTE_BYTES {
            return Err(CheckpointError::Malformed);
        }
        // People keep notes in mail and editors, which change line ends but not the signed lines.
        let lines: Vec<&str> = note
            .trim_start_matches('\u{feff}')
            .trim()
            .lines()
            .map(str::trim_end)
            .collect();
        let blank = lines
            .iter()
            .position(|line| line.is_empty())
            .ok_or(CheckpointError::Malformed)?;
        let (body, signatures) = lines.split_at(blank);
        let checkpoint = Checkpoint::from_lines(body).ok_or(CheckpointError::Malformed)?;
        let signatures = signatures
            .iter()
            .skip(1)
            .map(|line| line.strip_prefix(SIGNATURE_MARK));
        let signatures = signatures
            .collect::<Option<Vec<_>>>()
            .ok_or(CheckpointError::TrailingText)?;
        let decode = |line: &str| {
            let (name, bytes) = line.split_once(' ')?;
            Some((name.to_owned(), BASE64_STANDARD.decode(bytes).ok()?))
        };
        Ok(Self {
            checkpoint,
            text: body.join("\n") + "\n",
            signatures: signatures.into_iter().filter_map(decode).collect(),
        })
    }
}

/// A key under the name by which it signs notes. As text it is a C2SP verifier key:
/// `NAME+HINT+KEY`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NoteKey {
    /// A log's origin, or a witness's name.
    pub name: String,
    /// The key.
    pub key: PublicKey,
    pub(crate) algorithm: u8,
}

impl NoteKey {
    /// The key that signs the checkpoints of the log with this origin.
    pub fn of_log(origin: String, key: PublicKey) -> Self {
        Self {
            name: origin,
            key,
            algorithm: ED25519,
        }
    }

    /// Whether notes can have this as a signer's name.
    pub fn is_name(name: &str) -> bool {
        (1..=255).contains(&name.len())
            && !name.contains(|c: char| c == '+' || c.is_whitespace() || c.is_control())
    }

    /// Reads a key from each line of a file, apart from blank lines and those that start with `#`.
    pub fn read_all(text: &str) -> Result<Vec<Self>, String> {
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
        let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        lines
            .map(|(number, line)| {
                line.parse()
                    .map_err(|error| format!("line {number}: {error}"))
            })
            .collect()
    }

    pub(crate) fn line(&self, signature: &[u8]) -> String {
        format!(
            "{SIGNATURE_MARK}{} {}\n",
            self.name,
            BASE64_STANDARD.encode([&self.hint(), signature].concat())
        )
    }

    fn hint(&self) -> [u8; 4] {
        let [a, b, c, d, ..] = *Hash::of_parts(&[
            self.name.as_bytes(),
            &[b'\n', self.algorithm],
            self.key.as_bytes(),
        ])
        .as_bytes();
        [a, b, c, d]
    }
}

impl fmt::Display for NoteKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = BASE64_STANDARD.encode([&[self.algorithm][..], self.key.as_bytes()].concat());
        write!(f, "{}+{}+{key}", self.name, hex::encode(self.hint()))
    }
}

impl FromStr for NoteKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (name, rest) = text
                .split_once('+')
                .filter(|(name, _)| Self::is_name(name))?;
            let (hint, key) = rest.split_once('+')?;
            let bytes = BASE64_STANDARD.decode(key).ok()?;
            let (&algorithm, key) = bytes
                .split_first()
                .filter(|(first, _)| [ED25519, COSIGNATURE].contains(first))?;
            Some(Self {
                name: name.to_owned(),
                key: PublicKey::from_bytes(key)?,
                algorithm,
            })
            .filter(|parsed| hex::encode(parsed.hint()) == hint)
        };
        read().ok_or("this is not an Ed25519 verifier key; copy all of it, as NAME+HINT+KEY")
    }
}

crate::serde_as_text!(NoteKey);
