//! An event as a bundle or an export holds it.

use super::{Payload, SignedEvent};
use crate::Json;
use crate::json::{self, JsonError};

/// An event, and its private payload if that is disclosed.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The event.
    pub event: SignedEvent,
    /// The event's private payload, if disclosed.
    pub payload: Option<Payload>,
}

impl Entry {
    /// The entry as one line of JSON, ending in a newline.
    pub fn to_line(&self) -> Result<String, JsonError> {
        let event = self.event.to_json()?;
        Ok(json::line(&match &self.payload {
            Some(payload) => format!(r#"{{"event":{event},"disclosure":{}}}"#, payload.as_str()),
            None => format!(r#"{{"event":{event}}}"#),
        }))
    }

    /// Reads a line that [`Self::to_line`] wrote.
    pub fn from_line(line: &str) -> Result<Self, JsonError> {
        let mut fields = Json::parse_document(line)?.into_object()?;
        let event = SignedEvent::from_json(fields.take("event")?.into_object()?)?;
        Ok(Self {
            event,
            payload: fields.get("disclosure").map(Payload::from),
        })
    }
}
