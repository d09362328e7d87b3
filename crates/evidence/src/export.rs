//! A whole chain as JSON Lines: a header, then each event in order.

use serde::{Deserialize, Serialize};

use crate::Handover;
use crate::json::{self, JsonError};

/// The version of this format.
pub const FORMAT: u32 = 1;
/// The longest line: an event with the largest payload, every character escaped.
pub const MAX_LINE_BYTES: u64 = 64 << 20;

/// The first line of an export.
#[derive(Debug, Serialize, Deserialize)]
pub struct Header {
    /// The [`FORMAT`] that the file was written in.
    pub wardkey_export: u32,
    /// The event after which the export begins, if it leaves out the start of the chain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<u64>,
    /// A signed checkpoint that ends with the last of the events that follow.
    pub checkpoint: String,
    /// The ledger's public key, as PEM. It proves nothing until something else pins it.
    pub public_key: String,
    /// The hand-overs that lead to `public_key`, if it is not the ledger's first key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub succession: Vec<Handover>,
}

impl Header {
    /// The header as one line of JSON, ending in a newline.
    pub fn to_line(&self) -> Result<String, JsonError> {
        json::encoded_line(self)
    }
}
