//! Starts a request's conversation, within its limits.

use wardkey_processors::Conversation;
use wardkey_protocols::MAX_TOOLS;

use crate::{Failure, Result};

/// The most messages that a conversation may have.
pub const MAX_MESSAGES: usize = 20_000;

const MAX_MODEL_BYTES: usize = 256;

/// How a conversation stood before any processor had it.
#[derive(Clone, Copy)]
pub struct OriginalState {
    /// The number of messages. A message with this id or a higher one was added by a processor.
    pub messages: usize,
    /// The conversation's revision, which grows with each change.
    pub revision: u64,
}

impl OriginalState {
    pub(crate) fn of(conversation: &Conversation) -> Self {
        Self {
            messages: conversation.next_id(),
            revision: conversation.revision(),
        }
    }
}

/// Starts a conversation with no messages. Refuses a model's name that is empty or too long, and
/// too many tools.
pub fn new_conversation(model: String, tools: Vec<String>) -> Result<Conversation> {
    if !(1..=MAX_MODEL_BYTES).contains(&model.len()) {
        return Err(Failure::invalid(format_args!(
            "give `model` a name of 1 to {MAX_MODEL_BYTES} bytes"
        )));
    }
    if tools.len() > MAX_TOOLS {
        return Err(Failure::invalid(format_args!(
            "a request offers at most {MAX_TOOLS} tools; send fewer"
        )));
    }
    Ok(Conversation::new(model, tools))
}

/// Refuses a conversation of more than [`MAX_MESSAGES`] messages.
pub fn check_length(messages: usize) -> Result<()> {
    if messages > MAX_MESSAGES {
        return Err(Failure::invalid(format_args!(
            "a conversation has at most {MAX_MESSAGES} parts; drop its oldest"
        )));
    }
    Ok(())
}
