//! The texts in a history's assistant's seat, and what their models had read when they wrote them.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_gate::{GateError, Memo, Memory};
use wardkey_policy::{Label, Marks};
use wardkey_processors::{Message, Role};

use super::fingerprints::{self, Place};
use super::letters::{Letters, PASSAGE_BYTES, has_pointer};
use super::marks;
use super::session::Found;
use crate::request::Reading;

/// A host's own greeting, remark, or opening of the model's answer is no longer than this.
const MAX_CANNED_BYTES: usize = 200;
/// How many of a request's unknown texts are searched for a model's passages, the latest first. All are untrusted.
const MAX_SEARCHED: usize = 16;

/// Some text in the assistant's seat.
pub(super) struct TextReply {
    /// Names it by its text and the user's message before it.
    pub(super) name: Hash,
    /// The entries of the history that hold it.
    pub(super) entries: RangeInclusive<usize>,
    /// The id of the first call beside it.
    pub(super) call: Option<String>,
    /// The ids of the first of the assistant's messages that stand together with it, and of its own last.
    group: usize,
    end: usize,
    text: String,
    outline: Outline,
    /// Whether it comes before the user's first message, or is the history's last.
    is_at_edge: bool,
}

/// How a text starts and how long it is. A client whose user stopped a stream has only a part of the reply.
#[derive(Clone, Copy)]
struct Outline {
    start: Hash,
    letters: usize,
}

/// A text that a session has delivered, or whose labels it has.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Accounted {
    letters: usize,
    /// Whether those labels cover the history before it too.
    covers_earlier: bool,
}

impl Outline {
    fn of(Letters { bytes, .. }: &Letters) -> Self {
        Self { start: Hash::of(bytes.get(..PASSAGE_BYTES).unwrap_or(bytes)), letters: bytes.len() }
    }

    fn key(self, session: &str) -> String {
        format!("accounted/{}/{session}", self.start)
    }

    fn memo(self, session: &str, covers_earlier: bool) -> Memo {
        fn longest(stored: &str, new: &str) -> String {
            let letters = |json| serde_json::from_str::<Accounted>(json).map_or(0, |own| own.letters);
            if letters(stored) > letters(new) { stored } else { new }.to_owned()
        }
        let accounted = Accounted { letters: self.letters, covers_earlier };
        Memo::merged(self.key(session), serde_json::json!(accounted).to_string(), longest)
    }
}

/// The memo that says that `session` has delivered `reply`.
pub(super) fn own_memo(session: &str, reply: &str) -> Memo {
    Outline::of(&Letters::of(reply)).memo(session, false)
}

fn name(question: Hash, reply: Hash) -> Hash {
    Hash::of_parts(&[b"answers", question.as_bytes(), reply.as_bytes()])
}

fn letters(text: &str) -> Hash {
    Hash::of(Letters::of(text).bytes)
}

/// The text of each of the assistant's entries, in order. Where several stand together they may be one reply, so
/// their joined text follows them.
pub(super) fn all(reading: &Reading) -> Vec<TextReply> {
    let messages = reading.conversation.messages();
    let (mut replies, mut question, mut hashed) = (Vec::new(), None, None);
    for group in messages.chunk_by(|a, b| a.role == b.role) {
        let (Some(first), Some(last)) = (group.first(), group.last()) else { continue };
        if last.role == Role::User {
            (question, hashed) = (Some(last.text.as_str()), None);
        } else if last.role == Role::Assistant && group.iter().any(|own| !own.is_call()) {
            let is_at_edge = question.is_none() || last.id + 1 == messages.len();
            let question = *hashed.get_or_insert_with(|| letters(question.unwrap_or_default()));
            let entries = Vec::from_iter(group.chunk_by(|a, b| reading.entry(a) == reading.entry(b)));
            let joined = (entries.len() > 1).then_some(group);
            let reply = |parts| TextReply::new(reading, question, parts, first.id, is_at_edge);
            replies.extend(entries.into_iter().chain(joined).filter_map(reply));
        }
    }
    replies
}

impl TextReply {
    fn new(
        reading: &Reading,
        question: Hash,
        parts: &[Message],
        group: usize,
        is_at_edge: bool,
    ) -> Option<Self> {
        let text =
            String::from_iter(parts.iter().filter(|part| !part.is_call()).map(|part| part.text.as_str()));
        if text.trim().is_empty() {
            return None;
        }
        let letters = Letters::of(&text);
        Some(Self {
            name: name(question, Hash::of(&letters.bytes)),
            entries: reading.entry(parts.first()?)?..=reading.entry(parts.last()?)?,
            call: parts.iter().find_map(|part| Some(part.tool.as_ref()?.id.clone())),
            end: parts.last()?.id,
            outline: Outline::of(&letters),
            group,
            text,
            is_at_edge,
        })
    }

    /// Whether the host may have written it, and it can name no target.
    fn is_canned(&self, found: &Found) -> bool {
        (self.is_at_edge || !found.is_new) && self.text.len() <= MAX_CANNED_BYTES && !has_pointer(&self.text)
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
    /// The hash of the last message in the user's seat.
    question: Hash,
    /// The hash of the whole history, if that has nothing but texts.
    opening: Option<Hash>,
}

impl Asked {
    pub(super) fn of(messages: &[Message]) -> Self {
        let question = messages.iter().rfind(|message| message.role == Role::User);
        let hashes =
            if messages.iter().any(|own| own.tool.is_some()) { Vec::new() } else { openings(messages) };
        Self {
            question: letters(question.map_or("", |message| &message.text)),
            opening: hashes.last().copied().filter(|_| hashes.len() == messages.len()),
        }
    }

    pub(super) fn name(&self, reply: &str) -> Hash {
        name(self.question, letters(reply))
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

/// The labels of those `replies` that the session has not accounted for, and the memos that then do. With
/// `trusts_unknown`, a text that the gateway never delivered brings none.
///
/// A reply that is known answers for those before it, since its model had read them. A history that some session had word
/// for word has that session's labels. So one person's poisoned ticket does not label another whose model gave the same
/// answer without reading anything.
pub(super) fn labels(
    memory: &Memory<'_>,
    found: &Found,
    messages: &[Message],
    replies: &[TextReply],
    trusts_unknown: bool,
) -> Result<(Marks, Vec<Memo>), GateError> {
    let keys = replies.iter().filter(|_| !found.is_new).map(|reply| reply.outline.key(&found.session));
    let stored = memory.get_all::<Accounted>(&Vec::from_iter(keys))?;
    let stored = HashMap::<Hash, Accounted>::from_iter(
        replies.iter().zip(stored).filter_map(|(reply, own)| Some((reply.outline.start, own?))),
    );
    let accounted = |reply: &TextReply| {
        stored.get(&reply.outline.start).filter(|own| reply.outline.letters <= own.letters)
    };
    let known = |name: Hash| memory.get_json::<Marks>(&key(name));
    // A new session has the labels of the session that made a mark, and so of all before that mark.
    let marked = found.last_mark.as_ref().filter(|_| found.is_new).map(|(id, _)| *id);

    let (mut labels, mut memos, mut unknown, mut openings) = (Marks::new(), Vec::new(), Vec::new(), None);
    for group in replies.chunk_by(|a, b| a.group == b.group).rev() {
        let Some((whole, parts)) = group.split_last() else { continue };
        match accounted(whole) {
            _ if Some(whole.end) <= marked => break,
            Some(own) if own.covers_earlier => break,
            Some(_) => continue,
            None => {}
        }
        let opening = openings.get_or_insert_with(|| self::openings(messages)).get(whole.end).copied();
        let mut read = opening.map(known).transpose()?.flatten();
        if read.is_none() {
            read = known(whole.name)?;
        }
        if read.is_none() {
            for part in if parts.is_empty() { group } else { parts } {
                let has_mark = part
                    .call
                    .as_deref()
                    .into_iter()
                    .chain(marks::call_ids(&part.text))
                    .any(|id| found.marks.contains_key(id));
                if accounted(part).is_some() || has_mark {
                    continue;
                }
                match known(part.name)? {
                    Some(own) => read.get_or_insert_default().extend(own),
                    None => unknown.extend((!trusts_unknown && !part.is_canned(found)).then_some(part)),
                }
            }
        }
        memos.extend(found.is_proven.then(|| whole.outline.memo(&found.session, read.is_some())));
        if let Some(read) = read {
            labels = read;
            break;
        }
    }
    for reply in unknown.iter().take(MAX_SEARCHED) {
        labels.extend(fingerprints::recognise(memory, &reply.text, Place::Any)?.unwrap_or_default());
        labels.insert(Label::Untrusted);
    }
    Ok((labels, memos))
}

/// The memo for a reply that followed a refusal, and had no call.
pub(super) fn fruitless_memo(name: Hash) -> Memo {
    Memo::new(fruitless_key(name), true.to_string())
}

/// How many such replies end the history. A framework that wants a call asks again with nothing added.
pub(super) fn count_fruitless(
    memory: &Memory<'_>,
    messages: &[Message],
    replies: &[TextReply],
) -> Result<usize, GateError> {
    let Some(last) = replies.last().filter(|last| last.end + 1 == messages.len() && last.call.is_none())
    else {
        return Ok(0);
    };
    let own = replies.iter().rev().take_while(|reply| reply.group == last.group);
    let keys = own
        .filter(|reply| reply.entries.start() == reply.entries.end())
        .map(|reply| fruitless_key(reply.name));
    Ok(memory.get_all::<bool>(&Vec::from_iter(keys))?.into_iter().flatten().count())
}

fn fruitless_key(name: Hash) -> String {
    format!("fruitless/{name}")
}

fn key(name: Hash) -> String {
    format!("reply/{name}")
}
