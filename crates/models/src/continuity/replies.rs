//! The assistant's texts in a history, and the hashes by which each is recognised.

use std::ops::RangeInclusive;

use wardkey_evidence::Hash;
use wardkey_gate::{AgentView, GateError, SessionValue};
use wardkey_processors::{Message, Role};

use super::letters::letters_only;
use crate::request::Reading;

/// The text of one assistant entry in a history, or of several adjacent entries joined.
pub(super) struct TextReply {
    pub(super) text: String,
    /// The hash of the text's letters.
    pub(super) words: Hash,
    /// The number of the text's letters.
    pub(super) letters: usize,
    /// The hash of the text together with the user message before it.
    pub(super) name: Hash,
    /// The hash of the user message or the result that the text follows.
    pub(super) follows: Hash,
    /// The entries of the history that hold the text.
    pub(super) entries: RangeInclusive<usize>,
    /// The id of the first call in the same entries.
    pub(super) call: Option<String>,
    /// The id of the first message in the run of assistant messages that holds the text.
    pub(super) group: usize,
    /// The id of the last message in the text's entries.
    pub(super) end: usize,
    /// Whether the text comes before the first user message, or at the end of the history.
    pub(super) is_at_edge: bool,
}

/// The text of each assistant entry, in order. Adjacent entries may be one reply, so their joined
/// text follows them in the list.
pub(super) fn all(reading: &Reading) -> Vec<TextReply> {
    let messages = reading.conversation.messages();
    let mut replies = Vec::new();
    let mut question = None;
    let mut follows = Hash::ZERO;
    for group in messages.chunk_by(|a, b| a.role == b.role) {
        let (Some(first), Some(last)) = (group.first(), group.last()) else {
            continue;
        };
        match last.role {
            Role::System => {}
            Role::Tool => follows = message_hash(last),
            Role::User => {
                follows = message_hash(last);
                question = Some(follows);
            }
            Role::Assistant => {
                let reply = |parts: &[Message]| {
                    let texts = parts
                        .iter()
                        .filter(|part| !part.is_call())
                        .map(|part| part.text.as_str());
                    let text =
                        Some(String::from_iter(texts)).filter(|text| !text.trim().is_empty())?;
                    let letters = letters_only(&text);
                    let words = Hash::of(&letters);
                    Some(TextReply {
                        text,
                        words,
                        letters: letters.len(),
                        name: name(question, words),
                        follows,
                        entries: reading.entry(parts.first()?)?..=reading.entry(parts.last()?)?,
                        call: parts
                            .iter()
                            .find_map(|part| Some(part.tool.as_ref()?.id.clone())),
                        group: first.id,
                        end: parts.last()?.id,
                        is_at_edge: question.is_none() || last.id + 1 == messages.len(),
                    })
                };
                let entries =
                    Vec::from_iter(group.chunk_by(|a, b| reading.entry(a) == reading.entry(b)));
                let joined = (entries.len() > 1).then_some(group);
                replies.extend(entries.into_iter().chain(joined).filter_map(reply));
            }
        }
    }
    replies
}

/// For each message, a hash of the history up to the end of that message's run of one role. The
/// list stops at the first run that has a call or a result.
pub(super) fn openings(messages: &[Message]) -> Vec<Hash> {
    let mut hashes = Vec::new();
    let mut before = Hash::ZERO;
    for run in messages.chunk_by(|a, b| a.role == b.role) {
        if run.iter().any(|message| message.tool.is_some()) {
            break;
        }
        if run.iter().all(|message| message.role != Role::System) {
            let text = String::from_iter(run.iter().map(|message| message.text.as_str()));
            before = followed_by(before, words(&text));
        }
        hashes.extend(run.iter().map(|_| before));
    }
    hashes
}

/// The hashes of a request's history, by which its reply is recognised later.
pub(super) struct RequestHashes {
    /// The hash of the last user message.
    question: Option<Hash>,
    /// The hash of the last user message or result, which becomes the reply's
    /// [`TextReply::follows`].
    pub(super) follows: Hash,
    /// The hash of the whole history, if that has nothing but texts.
    opening: Option<Hash>,
}

impl RequestHashes {
    /// Hashes the history in `messages`, which has these [`openings`].
    pub(super) fn of(messages: &[Message], openings: &[Hash]) -> Self {
        let last = messages
            .iter()
            .rfind(|message| matches!(message.role, Role::User | Role::Tool));
        let has_only_texts = messages.iter().all(|message| message.tool.is_none());
        Self {
            question: messages
                .iter()
                .rfind(|message| message.role == Role::User)
                .map(message_hash),
            follows: last.map_or(Hash::ZERO, message_hash),
            opening: openings.last().copied().filter(|_| has_only_texts),
        }
    }

    /// The [`TextReply::name`] of a reply with these `words`.
    pub(super) fn name(&self, words: Hash) -> Hash {
        name(self.question, words)
    }

    /// The hash among the next request's [`openings`] that ends with a reply of these `words`.
    pub(super) fn opening(&self, words: Hash) -> Option<Hash> {
        self.opening.map(|before| followed_by(before, words))
    }
}

/// The session value that marks a reply as fruitless: it followed a refusal, and had no call.
pub(super) fn remember_fruitless(name: Hash) -> SessionValue {
    SessionValue::new(fruitless_key(name), true.to_string())
}

/// Counts the fruitless replies at the end of the history. A framework that wants a call asks again
/// with nothing added.
pub(super) fn count_fruitless(
    memory: &AgentView<'_>,
    messages: &[Message],
    replies: &[TextReply],
) -> Result<usize, GateError> {
    let Some(last) = replies
        .last()
        .filter(|last| last.end + 1 == messages.len() && last.call.is_none())
    else {
        return Ok(0);
    };
    let last_group = replies
        .iter()
        .rev()
        .take_while(|reply| reply.group == last.group);
    let keys = last_group
        .filter(|reply| reply.entries.start() == reply.entries.end())
        .map(|reply| fruitless_key(reply.name));
    Ok(memory
        .get_all::<bool>(&Vec::from_iter(keys))?
        .into_iter()
        .flatten()
        .count())
}

fn fruitless_key(name: Hash) -> String {
    format!("fruitless/{name}")
}

fn name(question: Option<Hash>, words: Hash) -> Hash {
    Hash::of_parts(&[
        b"answers",
        question.unwrap_or(Hash::ZERO).as_bytes(),
        words.as_bytes(),
    ])
}

fn words(text: &str) -> Hash {
    Hash::of(letters_only(text))
}

/// Hashes a user message by its words, and a result by its call's id.
fn message_hash(message: &Message) -> Hash {
    words(message.tool.as_ref().map_or(&message.text, |tool| &tool.id))
}

fn followed_by(before: Hash, words: Hash) -> Hash {
    Hash::of_parts(&[before.as_bytes(), words.as_bytes()])
}
