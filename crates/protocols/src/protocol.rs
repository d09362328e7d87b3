//! The model APIs that Wardkey serves.

use wardkey_fields::Fields;

use crate::{Dialect, Offer, Reply, chat, messages, responses, whole};

/// A model API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// OpenAI Chat Completions.
    Chat,
    /// OpenAI Responses.
    Responses,
    /// Anthropic Messages.
    Messages,
}

impl Protocol {
    /// The reader and writer of this protocol's wire format.
    pub fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::Chat => &chat::Chat,
            Self::Responses => &responses::Responses,
            Self::Messages => &messages::Messages,
        }
    }

    /// Whether this protocol's streams name each server-sent event in an `event:` line.
    pub fn names_events(self) -> bool {
        self != Self::Chat
    }

    /// The member of a request that lists its history.
    pub fn history_key(self) -> &'static str {
        if self == Self::Responses {
            "input"
        } else {
            "messages"
        }
    }

    /// An empty [`Reply`], ready to read the provider's answer to `request`. `offer` holds the
    /// request's tools.
    pub fn reply(self, request: &Fields, offer: Offer, is_streamed: bool) -> Box<dyn Reply> {
        let dialect = self.dialect();
        let model = request.text("model").unwrap_or_default();
        if is_streamed {
            dialect.stream(request, offer, dialect.blank(&model))
        } else {
            Box::new(whole::Whole::new(dialect, offer, model))
        }
    }
}
