//! A whole chain as JSON Lines: a header, then each event in order.

use serde::{Deserialize, Serialize};

use crate::event::{Payload, SignedEvent};
use crate::json::{self, JsonError};
use crate::{Handover, Json};

/// The version of this format.
pub const FORMAT: u32 = 1;
/// The longest line: an event with the largest payload, every character escaped.
pub const MAX_LINE_BYTES: u64 = 64 << 20;

/// The first line.
#[derive(Debug, Serialize, Deserialize)]
pub struct Header {
    /// The [`FORMAT`] that the file was written in.
    pub wardkey_export: u32,
    /// A signed checkpoint that covers exactly the events that follow.
    pub checkpoint: String,
    /// The ledger's public key, as PEM. It proves nothing until something else pins it.
    pub public_key: String,
    /// How that key came to be the ledger's, if it is not the first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub succession: Vec<Handover>,
}

impl Header {
    /// The line, with its end.
    pub fn to_line(&self) -> Result<String, JsonError> {
        json::encoded_line(self)
    }
}

/// An event, and its private payload if that is disclosed.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The event.
    pub event: SignedEvent,
    /// Its private payload.
    pub payload: Option<Payload>,
}

impl Entry {
    /// The line, with its end.
    pub fn to_line(&self) -> Result<String, JsonError> {
        let event = self.event.to_json()?;
        Ok(json::line(&match &self.payload {
            Some(payload) => format!(r#"{{"event":{event},"disclosure":{}}}"#, payload.as_str()),
            None => format!(r#"{{"event":{event}}}"#),
        }))
    }

    /// Reads a line.
    pub fn from_line(line: &str) -> Result<Self, JsonError> {
        let mut fields = Json::parse_document(line)?.into_object()?;
        let event = SignedEvent::from_json(fields.take("event")?.into_object()?)?;
        Ok(Self {
            event,
            payload: fields.get("disclosure").map(Payload::from),
        })
    }
}
