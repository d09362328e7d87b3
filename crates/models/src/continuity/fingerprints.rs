//! Recognises a model's text when a client sends it under another role, for example as a summary or
//! a sub-agent's prompt.
//!
//! A few passages of each text are stored as keyed hashes. Each passage starts at a sentence.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use wardkey_evidence::{Hash, Json, Timestamp};
use wardkey_gate::{AgentView, GateError, SessionValue};
use wardkey_policy::{Label, LabelSet};
use wardkey_processors::{Conversation, Role};
use wardkey_protocols::ToolCall;

use super::letters::{Letters, PASSAGE_BYTES, has_pointer};

/// The most passages that are stored for one text.
const PASSAGES_OF_A_TEXT: usize = 4;
/// How long a text shorter than a passage is remembered. Such a text is stored whole. People may
/// write the same short text by chance, so it is kept only for as long as a hand-off takes.
const SHORT_SECONDS: u32 = 600;
/// The fewest letters with which a short text matches as a sentence of a message. A shorter text
/// matches only as a whole message.
const LEAST_SENTENCE_BYTES: usize = 12;
/// The fewest letters with which a short text matches as the end of a sentence.
const LEAST_ENDING_BYTES: usize = 32;
/// The fewest letters with which a text matches as a whole message: first for a text that may name
/// a target, then for any other. A shorter text is a greeting or a count.
const LEAST_WHOLE_BYTES: [usize; 2] = [3, 8];
/// The prefix of a piece that matches only a whole message. It is not a letter, so no other piece
/// starts with it.
const WHOLE: &[u8] = b"=";
/// At how many of a message's sentences a passage is looked for, half from each end.
const MAX_SENTENCES: usize = 8_192;
/// At how many of a message's words a passage is looked for, half from each end.
const MAX_WORDS: usize = 256;
/// At how many sentences a short text is looked for: first in a flattened history, then in any
/// other message.
const MAX_SHORT_SENTENCES: [usize; 2] = [2_048, 64];
/// The lookups that any message is allowed, before those that its length adds. Prose needs fewer. A
/// table of digits, where each is a sentence, would need many more.
const LEAST_CANDIDATES: usize = 384;
const LETTERS_FOR_A_CANDIDATE: usize = 8;
/// A user's message that a reply quotes whole stays the user's, up to this size. A longer one may
/// be a flattened history.
const MAX_QUOTED_BYTES: usize = 1_000;
/// How many strings of one reply's calls are remembered, the longest first: first in a session with
/// no label, then in a labelled session, whose model may be padding its calls.
const MAX_STRINGS: [usize; 2] = [16, 1_024];

/// The kinds of request, from narrowest to widest. Each kind also counts as the kinds after it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RequestKind {
    /// A request that opens a conversation and offers no tool, as a request for a summary does.
    Flat,
    /// A request that opens a conversation.
    Opening,
    /// Any request.
    Any,
}

impl RequestKind {
    /// The narrowest kind that fits `conversation`.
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
enum TextOrigin {
    Reply,
    /// A string in a reply that is JSON.
    Field,
    Argument,
}

/// What is stored for a passage.
#[derive(Serialize, Deserialize)]
struct Fingerprint {
    labels: LabelSet,
    until: Option<Timestamp>,
    /// The widest kind of request in which the passage counts.
    place: RequestKind,
}

/// The conversation in which a model wrote.
pub(super) struct WritingContext<'a> {
    pub(super) labels: &'a LabelSet,
    /// The user's own words. What the model only repeats of them is not the model's text.
    pub(super) said: &'a HashSet<String>,
    /// The system prompts. What the model only repeats of them is not the model's text.
    pub(super) instructions: &'a [String],
    pub(super) now: Timestamp,
}

impl WritingContext<'_> {
    /// The session values that fingerprint a reply: its `text`, the strings in that text if it is
    /// JSON, and the strings in the arguments of its `calls`.
    pub(super) fn remember(&self, text: &str, calls: &[ToolCall]) -> Vec<SessionValue> {
        let structured = Json::parse(text).ok().map(|json| (json, TextOrigin::Field));
        let arguments = calls
            .iter()
            .filter_map(|call| Some((Json::parse(&call.arguments).ok()?, TextOrigin::Argument)));
        let mut strings = Vec::new();
        for (json, origin) in arguments.chain(structured) {
            collect_strings(json, &mut |string| strings.push((string, origin)));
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
            .map(|(string, origin)| (string.as_str(), *origin));
        let texts = [(text, TextOrigin::Reply)]
            .into_iter()
            .chain(strings)
            .enumerate();
        // Comparing a text with the user's words takes time in proportion to their length. So the
        // strings past the unlabelled limit, which may be padding, are not compared.
        let nothing = HashSet::new();
        let said = |at| {
            if at <= unlabelled {
                self.said
            } else {
                &nothing
            }
        };
        let mut pieces = Vec::from_iter(
            texts.filter_map(|(at, (text, origin))| self.pieces(text, origin, said(at))),
        );
        if pieces.iter().any(|(parts, _)| !parts.is_empty()) {
            let prompts =
                Vec::from_iter(self.instructions.iter().map(|prompt| Letters::of(prompt)));
            let given = HashSet::<&[u8]>::from_iter(
                prompts
                    .iter()
                    .flat_map(|prompt| candidates(prompt, RequestKind::Opening)),
            );
            for (parts, _) in &mut pieces {
                parts.retain(|piece| !given.contains(piece.as_slice()));
            }
        }
        pieces
            .iter()
            .flat_map(|(parts, written)| sample(parts).map(|piece| written.session_value(piece)))
            .collect()
    }

    /// The pieces by which `text` can be recognised, and what to store for each. Returns `None` if
    /// the text is not to be remembered.
    fn pieces(
        &self,
        text: &str,
        origin: TextOrigin,
        said: &HashSet<String>,
    ) -> Option<(Vec<Vec<u8>>, Fingerprint)> {
        let is_users = |words: &String| match origin {
            TextOrigin::Reply => words == text,
            TextOrigin::Field => words.len() <= MAX_QUOTED_BYTES && words.contains(text.trim()),
            TextOrigin::Argument => words.contains(text.trim()),
        };
        if text.trim().is_empty() || said.iter().any(is_users) {
            return None;
        }
        let mut written = Fingerprint {
            labels: self.labels.clone(),
            until: None,
            place: RequestKind::Any,
        };
        // The request for a summary may have held tools' results as plain text, where they set no
        // label.
        if origin != TextOrigin::Argument {
            written.labels.insert(Label::Untrusted);
        }
        let letters = Letters::of(text);
        let mut pieces = pieces(&letters);
        if letters.bytes.len() < PASSAGE_BYTES {
            written.until = Some(self.now.plus_seconds(SHORT_SECONDS));
            // A short argument that comes back at the opening of a conversation may be a
            // sub-agent's prompt. Later in a conversation, it is a user who confirms a value.
            written.place = if origin == TextOrigin::Argument {
                RequestKind::Opening
            } else {
                RequestKind::Any
            };
            // Some scripts put no spaces between their words.
            let has_words = text
                .trim()
                .contains(|c: char| c.is_whitespace() || !c.is_ascii());
            let could_steer = has_pointer(text)
                || has_words && origin == TextOrigin::Argument && !self.labels.is_empty();
            let [naming, other] = LEAST_WHOLE_BYTES;
            let is_telling = letters.bytes.len() >= if has_pointer(text) { naming } else { other };
            if origin == TextOrigin::Argument && is_telling && (!has_words || pieces.is_empty()) {
                pieces = vec![[WHOLE, &letters.bytes].concat()];
            }
            return (could_steer && (has_words || origin == TextOrigin::Argument))
                .then_some((pieces, written));
        }
        for words in said
            .iter()
            .filter(|words| words.len() <= MAX_QUOTED_BYTES && text.contains(words.trim()))
        {
            let quoted = Letters::of(words);
            let quoted = HashSet::<&[u8]>::from_iter(candidates(&quoted, RequestKind::Any));
            pieces.retain(|piece| !quoted.contains(piece.as_slice()));
        }
        Some((pieces, written))
    }
}

/// The session values that recognise a private tool's result in a flattened history, so that a
/// summary of that history is private too.
pub(super) fn remember_private(result: &str) -> Vec<SessionValue> {
    let written = Fingerprint {
        labels: LabelSet::from([Label::Private]),
        until: None,
        place: RequestKind::Flat,
    };
    let letters = Letters::of(result);
    // A short result with no value in it, such as "No results found", could be anybody's.
    let pieces = if letters.bytes.len() >= PASSAGE_BYTES || has_pointer(result) {
        pieces(&letters)
    } else {
        Vec::new()
    };
    sample(&pieces)
        .map(|piece| written.session_value(piece))
        .collect()
}

/// Returns the labels of the remembered texts in `message`, or `None` if it holds no such text.
pub(super) fn recognise(
    memory: &AgentView<'_>,
    message: &str,
    place: RequestKind,
) -> Result<Option<LabelSet>, GateError> {
    let letters = Letters::of(message);
    let mut keys = Vec::new();
    for piece in candidates(&letters, place) {
        keys.push(key(piece, false));
        if place == RequestKind::Flat {
            keys.push(key(piece, true));
        }
    }
    if (1..PASSAGE_BYTES).contains(&letters.bytes.len()) {
        keys.push(key(&[WHOLE, &letters.bytes].concat(), false));
    }
    labels_of(memory, &keys, place)
}

/// Returns the labels of the remembered texts in a system prompt, or `None` if it holds no such
/// text. Many users share a prompt, so a short text counts only if it is the whole prompt.
pub(super) fn recognise_in_prompt(
    memory: &AgentView<'_>,
    prompt: &str,
) -> Result<Option<LabelSet>, GateError> {
    let letters = Letters::of(prompt);
    let is_telling = |piece: &&[u8]| {
        piece.len() == PASSAGE_BYTES || piece.len() == letters.bytes.len() && has_pointer(prompt)
    };
    let keys = candidates(&letters, RequestKind::Opening)
        .filter(is_telling)
        .map(|piece| key(piece, false));
    labels_of(memory, &Vec::from_iter(keys), RequestKind::Opening)
}

fn labels_of(
    memory: &AgentView<'_>,
    keys: &[String],
    place: RequestKind,
) -> Result<Option<LabelSet>, GateError> {
    let mut labels: Option<LabelSet> = None;
    for written in memory.get_all::<Fingerprint>(keys)?.into_iter().flatten() {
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

/// Picks at most [`PASSAGES_OF_A_TEXT`] of `pieces`, evenly spaced.
fn sample(pieces: &[Vec<u8>]) -> impl Iterator<Item = &Vec<u8>> {
    pieces
        .iter()
        .step_by(pieces.len().div_ceil(PASSAGES_OF_A_TEXT).max(1))
}

/// The parts of a message that could be [`pieces`] of another text. A part may start at a word too,
/// because a client may put its own words first in a sentence.
fn candidates(letters: &Letters, place: RequestKind) -> impl Iterator<Item = &[u8]> {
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
    let sentences = letters.starts(
        if place == RequestKind::Flat {
            flat
        } else {
            other
        },
        0,
    );
    let endings = short(letters.starts(0, MAX_WORDS), LEAST_ENDING_BYTES);
    let all = passages
        .chain(short(sentences, LEAST_SENTENCE_BYTES))
        .chain(endings);
    all.take(LEAST_CANDIDATES + letters.bytes.len() / LETTERS_FOR_A_CANDIDATE)
}

impl Fingerprint {
    fn session_value(&self, piece: &[u8]) -> SessionValue {
        SessionValue::merged(
            key(piece, self.place == RequestKind::Flat),
            serde_json::to_string(self).unwrap_or_default(),
            Self::merge,
        )
    }

    /// Merges two fingerprints of a passage, so that it brings the labels of every session that
    /// wrote it.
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
        Json::Array(items) => {
            for item in items {
                collect_strings(item, take);
            }
        }
        Json::Object(members) => {
            for (_, value) in members {
                collect_strings(value, take);
            }
        }
        _ => {}
    }
}
