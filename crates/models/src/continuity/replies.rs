//! The texts in a history's assistant's seat, and the names by which each is known again.

use std::ops::RangeInclusive;

use wardkey_evidence::Hash;
use wardkey_gate::{GateError, Memory, SessionValue};
use wardkey_processors::{Message, Role};

use super::letters::Letters;
use crate::request::Reading;

/// Some text in the assistant's seat.
pub(super) struct TextReply {
    pub(super) text: String,
    /// The hash of its letters, and their number.
    pub(super) words: Hash,
    pub(super) letters: usize,
    /// Names it by its text and the user's message before it.
    pub(super) name: Hash,
    /// Names the message or the result that it follows.
    pub(super) follows: Hash,
    /// The entries of the history that hold it.
    pub(super) entries: RangeInclusive<usize>,
    /// The id of the first call beside it.
    pub(super) call: Option<String>,
    /// The ids of the first of the assistant's messages that stand together with it, and of its own last.
    pub(super) group: usize,
    pub(super) end: usize,
    /// Whether it comes before the user's first message, or is the history's last.
    pub(super) is_at_edge: bool,
}

/// The text of each of the assistant's entries, in order. Where several stand together they may be one reply, so
/// their joined text follows them.
pub(super) fn all(reading: &Reading) -> Vec<TextReply> {
    let messages = reading.conversation.messages();
    let (mut replies, mut question, mut follows) = (Vec::new(), None, Hash::ZERO);
    for group in messages.chunk_by(|a, b| a.role == b.role) {
        let (Some(first), Some(last)) = (group.first(), group.last()) else {
            continue;
        };
        match last.role {
            Role::System => {}
            Role::Tool => follows = cue(last),
            Role::User => {
                follows = cue(last);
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
                    let letters = Letters::of(&text).bytes;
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

/// A hash of a history that has nothing but texts, up to and with each of its messages. A result ends the list.
pub(super) fn openings(messages: &[Message]) -> Vec<Hash> {
    let (mut hashes, mut before) = (Vec::new(), Hash::ZERO);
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

/// What a reply answers.
pub(super) struct Asked {
    /// The hash of the last message in the user's seat.
    question: Option<Hash>,
    /// As [`TextReply::follows`].
    pub(super) follows: Hash,
    /// The hash of the whole history, if that has nothing but texts.
    opening: Option<Hash>,
}

impl Asked {
    pub(super) fn of(messages: &[Message]) -> Self {
        let last = messages
            .iter()
            .rfind(|message| matches!(message.role, Role::User | Role::Tool));
        let has_only_texts = messages.iter().all(|message| message.tool.is_none());
        Self {
            question: messages
                .iter()
                .rfind(|message| message.role == Role::User)
                .map(cue),
            follows: last.map_or(Hash::ZERO, cue),
            opening: has_only_texts.then(|| openings(messages).pop()).flatten(),
        }
    }

    /// The [`TextReply::name`] of a reply with these `words`.
    pub(super) fn name(&self, words: Hash) -> Hash {
        name(self.question, words)
    }

    /// The hash among the next request's [`openings`] that ends with that reply.
    pub(super) fn opening(&self, words: Hash) -> Option<Hash> {
        self.opening.map(|before| followed_by(before, words))
    }
}

/// The memo for a reply that followed a refusal, and had no call.
pub(super) fn fruitless_memo(name: Hash) -> SessionValue {
    SessionValue::new(fruitless_key(name), true.to_string())
}

/// How many such replies end the history. A framework that wants a call asks again with nothing added.
pub(super) fn count_fruitless(
    memory: &Memory<'_>,
    messages: &[Message],
    replies: &[TextReply],
) -> Result<usize, GateError> {
    let Some(last) = replies
        .last()
        .filter(|last| last.end + 1 == messages.len() && last.call.is_none())
    else {
        return Ok(0);
    };
    let own = replies
        .iter()
        .rev()
        .take_while(|reply| reply.group == last.group);
    let keys = own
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
    Hash::of(Letters::of(text).bytes)
}

/// Names a user's message by its words, and a result by its call.
fn cue(message: &Message) -> Hash {
    words(message.tool.as_ref().map_or(&message.text, |tool| &tool.id))
}

fn followed_by(before: Hash, words: Hash) -> Hash {
    Hash::of_parts(&[before.as_bytes(), words.as_bytes()])
}
