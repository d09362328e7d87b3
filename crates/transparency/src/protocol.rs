//! The body of a request in C2SP `tlog-witness`.

use std::fmt;
use std::str::FromStr;

use wardkey_evidence::Hash;

const MAX_PROOF_LINES: usize = 63;

/// A checkpoint, with the proof that it extends the last one that a witness has cosigned.
#[derive(Debug, PartialEq, Eq)]
pub struct Submission {
    pub(crate) old: u64,
    pub(crate) proof: Vec<Hash>,
    pub(crate) note: String,
}

impl fmt::Display for Submission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "old {}", self.old)?;
        for hash in &self.proof {
            writeln!(f, "{}", hash.to_base64())?;
        }
        write!(f, "\n{}", self.note)
    }
}

impl FromStr for Submission {
    type Err = &'static str;

    fn from_str(body: &str) -> Result<Self, Self::Err> {
        let read = || {
            let (head, note) = body.split_once("\n\n")?;
            let mut lines = head.split('\n');
            let old = decimal(lines.next()?.strip_prefix("old ")?)?;
            let proof: Vec<_> = lines.map(Hash::from_base64).collect::<Option<_>>()?;
            (proof.len() <= MAX_PROOF_LINES).then(|| Self {
                old,
                proof,
                note: note.to_owned(),
            })
        };
        read().ok_or(
            "the body must be `old SIZE`, the lines of a proof, an empty line and a checkpoint",
        )
    }
}

/// Parses a decimal number in its canonical spelling, with no sign and no leading zeros.
pub(crate) fn decimal(text: &str) -> Option<u64> {
    text.parse()
        .ok()
        .filter(|number: &u64| number.to_string() == text)
}
