//! Finds the session that a summary was written from.
//!
//! A framework asks for a summary in a separate request, with the history flattened into a user
//! message, and then replaces the history with the answer. The marks in the flattened text say
//! which session it came from. A summary is recognised only whole, and only if no other
//! conversation was given the same summary.

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_gate::{AgentView, GateError, SessionValue};
use wardkey_processors::{Conversation, Role};

use super::fingerprints::RequestKind;
use super::letters::{Letters, PASSAGE_BYTES, letters_only};
use super::marks::{Mark, keep_if_same_session};

/// How many user messages, from the first, are searched for a summary.
const MESSAGES_TRIED: usize = 2;
/// The longest message that is searched for a summary.
const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// How many sentences of its own a client may put before a summary, and how many after it.
const MAX_WRAPPING_SENTENCES: usize = 4;

/// What a summary was written from.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SummarySource {
    pub(super) session: String,
    pub(super) end_user: Option<Hash>,
    /// Whether the summarised text had marks, all of one session. If not, the summary leads to no
    /// session. It is still stored, so that somebody else's equal summary leads to none either.
    is_marked: bool,
}

impl SummarySource {
    /// The source of the reply, if the request could be asking for a summary. That is the session
    /// of its `marks` if they all share one, and otherwise `request_session`.
    pub(super) fn of<'a>(
        conversation: &Conversation,
        mut marks: impl Iterator<Item = &'a Mark>,
        request_session: &str,
    ) -> Option<Self> {
        if RequestKind::of(conversation) != RequestKind::Flat {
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
                    session: request_session.to_owned(),
                    end_user: None,
                    is_marked: false,
                },
            },
        )
    }

    /// The session value that leads from `summary` to this source. A summary shorter than a passage
    /// gets none.
    pub(super) fn session_value(&self, summary: &str) -> Option<SessionValue> {
        let letters = letters_only(summary);
        let json = serde_json::to_string(self).ok()?;
        (letters.len() >= PASSAGE_BYTES)
            .then(|| SessionValue::merged(key(&letters), json, keep_if_same_session))
    }

    /// The source of a summary with which `conversation` opens.
    pub(super) fn find(
        memory: &AgentView<'_>,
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
