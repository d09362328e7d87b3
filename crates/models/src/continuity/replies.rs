//! The replies of text alone in a history, and what the model had read when it wrote them.

use std::ops::RangeInclusive;

use wardkey_evidence::Hash;
use wardkey_gate::{GateError, Memo, Memory};
use wardkey_policy::{Label, Marks};
use wardkey_processors::{Message, Role};

use super::fingerprints;
use crate::request::Reading;

/// A host's own greeting, or its opening of the model's answer, is no longer than this.
const MAX_CANNED_BYTES: usize = 200;

/// Some text in the assistant's seat.
pub(super) struct TextReply {
    /// Names it by its text and the user's message before it.
    pub(super) name: Hash,
    /// The entries of the history that hold it.
    pub(super) entries: RangeInclusive<usize>,
    /// The id of its last message.
    pub(super) end: usize,
    pub(super) has_calls: bool,
    text: String,
    is_canned: bool,
}

fn name(question: &str, reply: &str) -> Hash {
    Hash::of_parts(&[b"answers", letters(question).as_bytes(), letters(reply).as_bytes()])
}

/// Clients trim texts and join their parts, so only letters and digits count.
fn letters(text: &str) -> Hash {
    Hash::of(String::from_iter(text.chars().filter(|c| c.is_alphanumeric())))
}

/// The text of each of the assistant's entries, in order. Where several stand together they may be one reply, so
/// their joined text follows them.
pub(super) fn all(reading: &Reading) -> Vec<TextReply> {
    let messages = reading.conversation.messages();
    let (mut replies, mut question) = (Vec::new(), None);
    for run in messages.chunk_by(|a, b| a.role == b.role) {
        match run.last() {
            Some(last) if last.role == Role::User => question = Some(last.text.as_str()),
            Some(last) if last.role == Role::Assistant => {
                let is_at_edge = question.is_none() || last.id + 1 == messages.len();
                let entries = Vec::from_iter(run.chunk_by(|a, b| reading.entry(a) == reading.entry(b)));
                let joined = (entries.len() > 1).then_some(run);
                let reply = |parts| TextReply::new(reading, question.unwrap_or_default(), parts, is_at_edge);
                replies.extend(entries.into_iter().chain(joined).filter_map(reply));
            }
            _ => {}
        }
    }
    replies
}

impl TextReply {
    fn new(reading: &Reading, question: &str, parts: &[Message], is_at_edge: bool) -> Option<Self> {
        let text =
            String::from_iter(parts.iter().filter(|part| !part.is_call()).map(|part| part.text.as_str()));
        if text.trim().is_empty() {
            return None;
        }
        Some(Self {
            name: name(question, &text),
            entries: reading.entry(parts.first()?)?..=reading.entry(parts.last()?)?,
            end: parts.last()?.id,
            has_calls: parts.iter().any(Message::is_call),
            is_canned: is_at_edge && text.len() <= MAX_CANNED_BYTES && !fingerprints::has_pointer(&text),
            text,
        })
    }
}

/// A hash of a history that has nothing but texts, up to and with each of its messages. A result ends the list.
fn openings(messages: &[Message]) -> Vec<Hash> {
    let (mut hashes, mut before) = (Vec::new(), Hash::ZERO);
    for run in messages.chunk_by(|a, b| a.role == b.role) {
        if run.iter().any(|message| message.tool.is_some()) {
            break;
        }
        if run.iter().all(|message| message.role != Role::System) {
            before = followed_by(before, &String::from_iter(run.iter().map(|message| message.text.as_str())));
        }
        hashes.extend(run.iter().map(|_| before));
    }
    hashes
}

fn followed_by(before: Hash, text: &str) -> Hash {
    Hash::of_parts(&[before.as_bytes(), letters(text).as_bytes()])
}

/// What a reply answers.
pub(super) struct Asked {
    /// The text of the last message in the user's seat.
    question: String,
    /// The hash of the whole history, if that has nothing but texts.
    opening: Option<Hash>,
}

impl Asked {
    pub(super) fn of(messages: &[Message]) -> Self {
        let question = messages.iter().rfind(|message| message.role == Role::User);
        let hashes = openings(messages);
        Self {
            question: question.map(|message| message.text.clone()).unwrap_or_default(),
            opening: hashes.last().copied().filter(|_| hashes.len() == messages.len()),
        }
    }

    pub(super) fn name(&self, reply: &str) -> Hash {
        name(&self.question, reply)
    }

    /// The memos that say which labels the session had that was given `reply`. Two people can be given the same words,
    /// so they name no session.
    pub(super) fn remember(&self, reply: &str, labels: &Marks) -> Vec<Memo> {
        fn union(stored: &str, new: &str) -> String {
            let read = |json| {
                serde_json::from_str::<Marks>(json).unwrap_or_else(|_| Marks::from([Label::Untrusted]))
            };
            serde_json::json!(&read(stored) | &read(new)).to_string()
        }
        let names =
            [self.name(reply)].into_iter().chain(self.opening.map(|before| followed_by(before, reply)));
        names.map(|name| Memo::merged(key(name), serde_json::json!(labels).to_string(), union)).collect()
    }
}

/// The labels that `replies` bring to a session that has not seen them. The latest answers for those before it, since
/// its model had read them.
///
/// A history that some session had word for word has that session's labels. So one person's poisoned ticket does not
/// label another whose model gave the same answer without reading anything.
pub(super) fn labels(
    memory: &Memory<'_>,
    messages: &[Message],
    replies: &[TextReply],
) -> Result<Marks, GateError> {
    let openings = openings(messages);
    for run in replies.chunk_by(|a, b| a.end == b.end).rev() {
        let whole = run.iter().take(1).filter_map(|reply| openings.get(reply.end).copied());
        for name in whole.chain(run.iter().map(|reply| reply.name)) {
            if let Some(labels) = memory.get_json(&key(name))? {
                return Ok(labels);
            }
        }
        if let Some(unknown) = run.iter().rfind(|reply| !reply.is_canned) {
            let mut labels = fingerprints::recognise(memory, &unknown.text, false)?.unwrap_or_default();
            labels.insert(Label::Untrusted);
            return Ok(labels);
        }
    }
    Ok(Marks::new())
}

fn key(name: Hash) -> String {
    format!("reply/{name}")
}
