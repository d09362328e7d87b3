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
    pub fn dialect(self) -> &'static dyn Dialect {
        match self {
            Self::Chat => &chat::Chat,
            Self::Responses => &responses::Responses,
            Self::Messages => &messages::Messages,
        }
    }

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

    /// A reply to `request`, which makes `offer`, that has yet to be read.
    pub fn reply(self, request: &Fields, offer: Offer, is_streamed: bool) -> Box<dyn Reply> {
        let (dialect, model) = (self.dialect(), request.text("model").unwrap_or_default());
        if is_streamed {
            dialect.stream(request, offer, dialect.blank(&model))
        } else {
            Box::new(whole::Whole::new(dialect, offer, model))
        }
    }
}
