//! Leads from a summary back to the session that it sums up.
//!
//! A framework asks for a summary in a request of its own, with the history flattened into the user's seat, and then puts
//! the answer in the place of that history. The marks in the flattened text say whose it was. The summary is known again
//! only whole, and only if no other conversation was given the same.

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_gate::{GateError, Memory, SessionValue};
use wardkey_processors::{Conversation, Role};

use super::fingerprints::Place;
use super::letters::{Letters, PASSAGE_BYTES};
use super::marks::{Mark, unless_shared};

/// A summary is looked for in this many of the user's messages, from the first, and in none that is longer than this.
const MESSAGES_TRIED: usize = 2;
const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// How many sentences of its own a client may put before a summary, and how many after it.
const MAX_WRAPPING_SENTENCES: usize = 4;

/// What a summary was written from.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Source {
    pub(super) session: String,
    pub(super) end_user: Option<Hash>,
    /// A summary of a text with no mark leads nowhere. It is kept so that an equal one of somebody else's does not either.
    is_marked: bool,
}

impl Source {
    /// For a request that could ask for a summary: the session of its `marks` if they all have one, or else its `own`.
    pub(super) fn of<'a>(
        conversation: &Conversation,
        mut marks: impl Iterator<Item = &'a Mark>,
        own: &str,
    ) -> Option<Self> {
        if Place::of(conversation) != Place::Flat {
            return None;
        }
        Some(
            match marks
                .next()
                .filter(|first| marks.all(|mark| mark.session == first.session))
            {
                Some(mark) => Self {
                    session: mark.session.clone(),
                    end_user: mark.end_user,
                    is_marked: true,
                },
                None => Self {
                    session: own.to_owned(),
                    end_user: None,
                    is_marked: false,
                },
            },
        )
    }

    pub(super) fn memo(&self, summary: &str) -> Option<SessionValue> {
        let (letters, json) = (
            Letters::of(summary).bytes,
            serde_json::to_string(self).ok()?,
        );
        (letters.len() >= PASSAGE_BYTES)
            .then(|| SessionValue::merged(key(&letters), json, unless_shared))
    }

    /// The source of a summary with which `conversation` opens.
    pub(super) fn find(
        memory: &Memory<'_>,
        conversation: &Conversation,
    ) -> Result<Option<Self>, GateError> {
        let users = conversation
            .messages()
            .iter()
            .filter(|message| message.role == Role::User);
        let mut keys = Vec::new();
        for message in users
            .take(MESSAGES_TRIED)
            .filter(|message| message.text.len() <= MAX_MESSAGE_BYTES)
        {
            let Letters {
                bytes,
                sentences: starts,
                ..
            } = Letters::of(&message.text);
            for start in starts.iter().take(MAX_WRAPPING_SENTENCES + 1) {
                let ends = starts
                    .iter()
                    .rev()
                    .take(MAX_WRAPPING_SENTENCES)
                    .copied()
                    .chain([bytes.len()]);
                let texts = ends.filter_map(|end| bytes.get(*start..end));
                keys.extend(texts.filter(|text| text.len() >= PASSAGE_BYTES).map(key));
            }
        }
        Ok(memory
            .get_all::<Self>(&keys)?
            .into_iter()
            .flatten()
            .find(|source| source.is_marked))
    }
}

fn key(letters: &[u8]) -> String {
    format!("summary/{}", Hash::of(letters))
}
