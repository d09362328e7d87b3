//! Knows a model's text again when a client sends it in another seat, as a summary or a sub-agent's prompt.
//!
//! A few passages of each text are remembered by keyed hashes. Each starts where one of its sentences does.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use wardkey_evidence::{Hash, Json, Timestamp};
use wardkey_gate::{GateError, Memory, SessionValue};
use wardkey_policy::{Label, Marks};
use wardkey_processors::{Conversation, Role};
use wardkey_protocols::ToolCall;

use super::letters::{Letters, PASSAGE_BYTES, has_pointer};

const PASSAGES_OF_A_TEXT: usize = 4;
/// A text that is shorter than a passage is remembered whole. People do write those alike, so a model's is remembered only
/// for as long as a hand-off takes.
const SHORT_SECONDS: u32 = 600;
/// How long such a text must be to count as a sentence of a message, and as the end of one. Any other counts only as
/// a whole message.
const LEAST_SENTENCE_BYTES: usize = 12;
const LEAST_ENDING_BYTES: usize = 32;
/// How long it must be even for that: if it may name a target, and otherwise. A shorter one is a greeting or a count.
const LEAST_WHOLE_BYTES: [usize; 2] = [3, 8];
/// Starts a piece that counts only as a whole message. It is no letter.
const WHOLE: &[u8] = b"=";
/// At how many of a message's sentences and words a text is looked for, half from each end.
const MAX_SENTENCES: usize = 8_192;
const MAX_WORDS: usize = 256;
/// At how many sentences a short one is: in a flattened history, and in any other message.
const MAX_SHORT_SENTENCES: [usize; 2] = [2_048, 64];
/// Prose needs fewer lookups than this. A table of digits, where each is a sentence, would need many more.
const LEAST_CANDIDATES: usize = 384;
const LETTERS_FOR_A_CANDIDATE: usize = 8;
/// A user's message that a reply quotes whole stays the user's, up to this size. A longer one may be a flattened history.
const MAX_QUOTED_BYTES: usize = 1_000;
/// How many strings of one reply's calls are remembered, the longest first: with no label, and with one, when the model
/// may be padding them.
const MAX_STRINGS: [usize; 2] = [16, 1_024];

/// The kinds of request, each of which is also of the later kinds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Place {
    /// It opens a conversation and offers no tool, as a request for a summary does.
    Flat,
    /// It opens a conversation.
    Opening,
    Any,
}

impl Place {
    pub(super) fn of(conversation: &Conversation) -> Self {
        if conversation
            .messages()
            .iter()
            .any(|message| matches!(message.role, Role::Assistant | Role::Tool))
        {
            Self::Any
        } else if conversation.tools().is_empty() {
            Self::Flat
        } else {
            Self::Opening
        }
    }
}

/// Where a model put a text.
#[derive(Clone, Copy, PartialEq)]
enum Seat {
    Reply,
    /// A string in a reply that is JSON.
    Field,
    Argument,
}

/// What is remembered of a passage.
#[derive(Serialize, Deserialize)]
struct Written {
    labels: Marks,
    until: Option<Timestamp>,
    /// In which requests it counts.
    place: Place,
}

/// The conversation in which a model wrote.
pub(super) struct Writing<'a> {
    pub(super) labels: &'a Marks,
    /// Its user's words, and its system prompts. What the model only repeats of those is not its own.
    pub(super) said: &'a HashSet<String>,
    pub(super) instructions: &'a [String],
    pub(super) now: Timestamp,
}

impl Writing<'_> {
    /// The memos that remember a reply's `text`, and the strings in that and in its `calls`.
    pub(super) fn remember(&self, text: &str, calls: &[ToolCall]) -> Vec<SessionValue> {
        let structured = Json::parse(text).ok().map(|json| (json, Seat::Field));
        let arguments = calls
            .iter()
            .filter_map(|call| Some((Json::parse(&call.arguments).ok()?, Seat::Argument)));
        let mut strings = Vec::new();
        for (json, seat) in arguments.chain(structured) {
            collect_strings(json, &mut |string| strings.push((string, seat)));
        }
        strings.sort_by_key(|(string, _)| std::cmp::Reverse(string.len()));
        let [unlabelled, labelled] = MAX_STRINGS;
        strings.truncate(if self.labels.is_empty() {
            unlabelled
        } else {
            labelled
        });

        let strings = strings
            .iter()
            .map(|(string, seat)| (string.as_str(), *seat));
        let texts = [(text, Seat::Reply)].into_iter().chain(strings).enumerate();
        // Comparing a text with the user's words takes as long as those are, so padding is not compared.
        let nothing = HashSet::new();
        let said = |at| {
            if at <= unlabelled {
                self.said
            } else {
                &nothing
            }
        };
        let mut pieces = Vec::from_iter(
            texts.filter_map(|(at, (text, seat))| self.pieces(text, seat, said(at))),
        );
        if pieces.iter().any(|(own, _)| !own.is_empty()) {
            let prompts =
                Vec::from_iter(self.instructions.iter().map(|prompt| Letters::of(prompt)));
            let given = HashSet::<&[u8]>::from_iter(
                prompts
                    .iter()
                    .flat_map(|prompt| candidates(prompt, Place::Opening)),
            );
            pieces
                .iter_mut()
                .for_each(|(own, _)| own.retain(|piece| !given.contains(piece.as_slice())));
        }
        pieces
            .iter()
            .flat_map(|(own, written)| sample(own).map(|piece| written.memo(piece)))
            .collect()
    }

    /// The parts by which `text` could be known again, and what they then mean.
    fn pieces(
        &self,
        text: &str,
        seat: Seat,
        said: &HashSet<String>,
    ) -> Option<(Vec<Vec<u8>>, Written)> {
        let is_users = |words: &String| match seat {
            Seat::Reply => words == text,
            Seat::Field => words.len() <= MAX_QUOTED_BYTES && words.contains(text.trim()),
            Seat::Argument => words.contains(text.trim()),
        };
        if text.trim().is_empty() || said.iter().any(is_users) {
            return None;
        }
        let mut written = Written {
            labels: self.labels.clone(),
            until: None,
            place: Place::Any,
        };
        // The request for a summary may have held tools' results as plain text, where they set no label.
        written
            .labels
            .extend((seat != Seat::Argument).then_some(Label::Untrusted));
        let letters = Letters::of(text);
        let mut pieces = pieces(&letters);
        if letters.bytes.len() < PASSAGE_BYTES {
            written.until = Some(self.now.plus_seconds(SHORT_SECONDS));
            // A short argument may be a prompt if it opens a conversation. Later on, it is a user who confirms a value.
            written.place = if seat == Seat::Argument {
                Place::Opening
            } else {
                Place::Any
            };
            // Some scripts put no spaces between their words.
            let has_words = text
                .trim()
                .contains(|c: char| c.is_whitespace() || !c.is_ascii());
            let could_steer =
                has_pointer(text) || has_words && seat == Seat::Argument && !self.labels.is_empty();
            let [naming, other] = LEAST_WHOLE_BYTES;
            let is_telling = letters.bytes.len() >= if has_pointer(text) { naming } else { other };
            if seat == Seat::Argument && is_telling && (!has_words || pieces.is_empty()) {
                pieces = vec![[WHOLE, &letters.bytes].concat()];
            }
            return (could_steer && (has_words || seat == Seat::Argument))
                .then_some((pieces, written));
        }
        for words in said
            .iter()
            .filter(|words| words.len() <= MAX_QUOTED_BYTES && text.contains(words.trim()))
        {
            let quoted = Letters::of(words);
            let quoted = HashSet::<&[u8]>::from_iter(candidates(&quoted, Place::Any));
            pieces.retain(|piece| !quoted.contains(piece.as_slice()));
        }
        Some((pieces, written))
    }
}

/// The memos that know a private tool's result again in a flattened history, so that a summary of that is private too.
pub(super) fn remember_private(result: &str) -> Vec<SessionValue> {
    let written = Written {
        labels: Marks::from([Label::Private]),
        until: None,
        place: Place::Flat,
    };
    let letters = Letters::of(result);
    // A short one with no value in it, such as "No results found", is everybody's.
    let pieces = if letters.bytes.len() >= PASSAGE_BYTES || has_pointer(result) {
        pieces(&letters)
    } else {
        Vec::new()
    };
    sample(&pieces).map(|piece| written.memo(piece)).collect()
}

/// If `message` holds text that is remembered, the labels that come with that.
pub(super) fn recognise(
    memory: &Memory<'_>,
    message: &str,
    place: Place,
) -> Result<Option<Marks>, GateError> {
    let (letters, mut keys) = (Letters::of(message), Vec::new());
    for piece in candidates(&letters, place) {
        keys.push(key(piece, false));
        keys.extend((place == Place::Flat).then(|| key(piece, true)));
    }
    keys.extend(
        (1..PASSAGE_BYTES)
            .contains(&letters.bytes.len())
            .then(|| key(&[WHOLE, &letters.bytes].concat(), false)),
    );
    labels_of(memory, &keys, place)
}

/// The same for a system prompt. Many users share one, so no short text counts unless it is all of the prompt.
pub(super) fn recognise_in_prompt(
    memory: &Memory<'_>,
    prompt: &str,
) -> Result<Option<Marks>, GateError> {
    let letters = Letters::of(prompt);
    let is_telling = |piece: &&[u8]| {
        piece.len() == PASSAGE_BYTES || piece.len() == letters.bytes.len() && has_pointer(prompt)
    };
    let keys = candidates(&letters, Place::Opening)
        .filter(is_telling)
        .map(|piece| key(piece, false));
    labels_of(memory, &Vec::from_iter(keys), Place::Opening)
}

fn labels_of(
    memory: &Memory<'_>,
    keys: &[String],
    place: Place,
) -> Result<Option<Marks>, GateError> {
    let mut labels: Option<Marks> = None;
    for written in memory.get_all::<Written>(keys)?.into_iter().flatten() {
        if written.until.is_none_or(|until| memory.now() < until) && place <= written.place {
            labels.get_or_insert_default().extend(written.labels);
        }
    }
    Ok(labels)
}

/// The passages that start a text's sentences, or the whole of a short text.
fn pieces(letters: &Letters) -> Vec<Vec<u8>> {
    if (LEAST_SENTENCE_BYTES..PASSAGE_BYTES).contains(&letters.bytes.len()) {
        return vec![letters.bytes.clone()];
    }
    letters
        .starts(MAX_SENTENCES, 0)
        .into_iter()
        .filter_map(|at| letters.passage(at))
        .map(<[u8]>::to_vec)
        .collect()
}

fn sample(pieces: &[Vec<u8>]) -> impl Iterator<Item = &Vec<u8>> {
    pieces
        .iter()
        .step_by(pieces.len().div_ceil(PASSAGES_OF_A_TEXT).max(1))
}

/// The parts of a message that could be [`pieces`] of another text. A client's own words may come first in a sentence.
fn candidates(letters: &Letters, place: Place) -> impl Iterator<Item = &[u8]> {
    let passages = letters
        .starts(MAX_SENTENCES, MAX_WORDS)
        .into_iter()
        .filter_map(|at| letters.passage(at));
    let [flat, other] = MAX_SHORT_SENTENCES;
    let short = |starts: BTreeSet<usize>, least: usize| {
        starts
            .into_iter()
            .flat_map(|at| letters.short_texts(at))
            .filter(move |text| text.len() >= least)
    };
    let sentences = letters.starts(if place == Place::Flat { flat } else { other }, 0);
    let endings = short(letters.starts(0, MAX_WORDS), LEAST_ENDING_BYTES);
    let all = passages
        .chain(short(sentences, LEAST_SENTENCE_BYTES))
        .chain(endings);
    all.take(LEAST_CANDIDATES + letters.bytes.len() / LETTERS_FOR_A_CANDIDATE)
}

impl Written {
    fn memo(&self, piece: &[u8]) -> SessionValue {
        SessionValue::merged(
            key(piece, self.place == Place::Flat),
            serde_json::to_string(self).unwrap_or_default(),
            Self::merge,
        )
    }

    /// A passage that several sessions wrote brings the labels of them all.
    fn merge(stored: &str, new: &str) -> String {
        let (Ok(stored), Ok(mut merged)) = (
            serde_json::from_str::<Self>(stored),
            serde_json::from_str::<Self>(new),
        ) else {
            return new.to_owned();
        };
        let is_current = stored
            .until
            .zip(merged.until)
            .is_none_or(|(old, new)| new < old.plus_seconds(SHORT_SECONDS));
        if is_current {
            merged.labels.extend(stored.labels);
            merged.place = merged.place.max(stored.place);
        }
        serde_json::to_string(&merged).unwrap_or_default()
    }
}

fn key(piece: &[u8], is_result: bool) -> String {
    format!(
        "{}/{}",
        if is_result { "returned" } else { "wrote" },
        Hash::of(piece)
    )
}

fn collect_strings(json: Json, take: &mut impl FnMut(String)) {
    match json {
        Json::String(string) => take(string),
        Json::Array(items) => items
            .into_iter()
            .for_each(|item| collect_strings(item, take)),
        Json::Object(members) => members
            .into_iter()
            .for_each(|(_, value)| collect_strings(value, take)),
        _ => {}
    }
}
