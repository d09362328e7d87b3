//! Encrypts users' data for a record. Unlike an event's payload, such data proves nothing, and can
//! simply be removed.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;

use crate::database::Result;
use crate::{LedgerError, View};

/// A text, encrypted for the record under one key.
#[derive(Debug, Serialize, Deserialize)]
pub struct Sealed(String);

impl View<'_> {
    /// Encrypts `text` for the record under `key`.
    pub fn seal(&self, key: &str, text: &str) -> Result<Sealed> {
        Ok(Sealed(
            STANDARD.encode(self.keys.seal(text, &self.place(key))?),
        ))
    }

    /// Decrypts what was sealed for the record under `key`.
    pub fn unseal(&self, key: &str, sealed: &Sealed) -> Result<String> {
        let bytes = STANDARD.decode(&sealed.0).ok();
        let text = bytes.and_then(|bytes| self.keys.unseal(&bytes, &self.place(key)));
        text.ok_or_else(|| LedgerError::Damaged(format!("the record {key} does not decrypt")))
    }

    fn place(&self, key: &str) -> Hash {
        Hash::of_parts(&[Hash::of(self.workspace.as_str()).as_bytes(), key.as_bytes()])
    }
}
