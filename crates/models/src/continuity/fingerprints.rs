//! Knows a model's text again when a client sends it in the user's seat, as a summary or a sub-agent's prompt.
//!
//! A few passages of each text are remembered by keyed hashes. A client wraps the text in words of its own, so a passage
//! starts where a sentence, a line or a quotation does, and only its letters and digits count.

use serde::{Deserialize, Serialize};
use wardkey_evidence::{Hash, Timestamp};
use wardkey_gate::{GateError, Memo, Memory};
use wardkey_policy::{Label, Marks};

/// Two people do not write this many letters alike by chance.
pub(super) const PASSAGE_BYTES: usize = 64;
const PASSAGES_OF_A_TEXT: usize = 4;
/// A text that is shorter than a passage is remembered whole, if it has this much. People do write those alike, so it
/// is remembered only for as long as a hand-off takes.
const LEAST_SHORT_BYTES: usize = 12;
const SHORT_SECONDS: u32 = 600;
/// How many sentences of a message are looked up, half from each end; and how many for short texts.
const MAX_STARTS: usize = 8_192;
const MAX_SHORT_STARTS: usize = 64;
/// A user's message that a reply quotes whole stays the user's, up to this size. A longer one may be a flattened history.
const MAX_QUOTED_BYTES: usize = 1_000;

/// Where a model put a text.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Seat {
    Reply,
    Argument,
}

/// What is remembered of a passage.
#[derive(Serialize, Deserialize)]
struct Written {
    labels: Marks,
    until: Option<Timestamp>,
    /// A short argument may be a prompt if it opens a conversation. Later on, it is a user who confirms a value.
    only_opens: bool,
}

/// A text's letters and digits, and the positions among them where a sentence starts.
pub(super) struct Letters {
    pub(super) bytes: Vec<u8>,
    pub(super) starts: Vec<usize>,
}

impl Letters {
    pub(super) fn of(text: &str) -> Self {
        // A client may embed the text as a string of JSON.
        let text = text.replace("\\n", "\n").replace("\\t", " ");
        let (mut letters, mut starts) = (String::new(), Vec::new());
        let is_break = |c: char| "\n.:!?<>\"'`()[]{}".contains(c) || !(c.is_ascii() || c.is_alphanumeric());
        for sentence in text.split(is_break) {
            let start = letters.len();
            letters.extend(sentence.chars().filter(|c| c.is_alphanumeric()));
            starts.extend((letters.len() > start).then_some(start));
        }
        Self { bytes: letters.into_bytes(), starts }
    }

    fn passage(&self, start: usize) -> Option<&[u8]> {
        self.bytes.get(start..start + PASSAGE_BYTES)
    }
}

/// The memos that remember `text`, which a model wrote in a session with `labels`. `said` has that session's user's words.
pub(super) fn remember(text: &str, seat: Seat, labels: &Marks, said: &[&str], now: Timestamp) -> Vec<Memo> {
    let is_users =
        |words: &&str| if seat == Seat::Argument { words.contains(text.trim()) } else { *words == text };
    if text.len() < LEAST_SHORT_BYTES || said.iter().any(is_users) {
        return Vec::new();
    }
    let letters = Letters::of(text);
    let mut written = Written { labels: labels.clone(), until: None, only_opens: false };
    // The request for a summary may have held tools' results as plain text, where they set no label.
    written.labels.extend((seat == Seat::Reply).then_some(Label::Untrusted));
    if letters.bytes.len() < PASSAGE_BYTES {
        let could_steer = has_pointer(text) || seat == Seat::Argument && !labels.is_empty();
        if letters.bytes.len() < LEAST_SHORT_BYTES
            || !text.trim().contains(char::is_whitespace)
            || !could_steer
        {
            return Vec::new();
        }
        (written.until, written.only_opens) = (Some(now.plus_seconds(SHORT_SECONDS)), seat == Seat::Argument);
        return vec![written.memo(&letters.bytes)];
    }
    let quoted = said.iter().filter(|words| words.len() <= MAX_QUOTED_BYTES && text.contains(words.trim()));
    let quoted = Vec::from_iter(quoted.map(|words| Letters::of(words)));
    let is_quoted = |passage: &[u8]| {
        quoted.iter().any(|own| own.starts.iter().any(|at| own.passage(*at) == Some(passage)))
    };
    let passages = letters.starts.iter().filter_map(|start| letters.passage(*start));
    let passages = Vec::from_iter(passages.filter(|passage| !is_quoted(passage)));
    let step = passages.len().div_ceil(PASSAGES_OF_A_TEXT).max(1);
    passages.into_iter().step_by(step).map(|passage| written.memo(passage)).collect()
}

/// If `message` holds text that a model wrote, the labels that come with that.
pub(super) fn recognise(
    memory: &Memory<'_>,
    message: &str,
    is_opening: bool,
) -> Result<Option<Marks>, GateError> {
    let letters = Letters::of(message);
    let mut keys =
        Vec::from_iter(both_ends(&letters.starts, MAX_STARTS).filter_map(|at| letters.passage(at)).map(key));
    for start in both_ends(&letters.starts, MAX_SHORT_STARTS) {
        let later = letters.starts.iter().skip(letters.starts.partition_point(|own| *own <= start));
        let ends = later.copied().chain([letters.bytes.len()]).take_while(|end| end - start < PASSAGE_BYTES);
        let ends = ends.filter(|end| end - start >= LEAST_SHORT_BYTES);
        keys.extend(ends.filter_map(|end| letters.bytes.get(start..end)).map(key));
    }
    let mut labels: Option<Marks> = None;
    for written in memory.get_all::<Written>(&keys)?.into_iter().flatten() {
        if written.until.is_none_or(|until| memory.now() < until) && (is_opening || !written.only_opens) {
            labels.get_or_insert_default().extend(written.labels);
        }
    }
    Ok(labels)
}

/// Whether `text` may name an address, a path or an id.
pub(super) fn has_pointer(text: &str) -> bool {
    let has_inner_dot = text.split_whitespace().any(|word| word.trim_matches('.').contains('.'));
    has_inner_dot || text.contains(|c: char| c.is_numeric() || c == '@' || c == '/')
}

impl Written {
    fn memo(&self, passage: &[u8]) -> Memo {
        Memo::merged(key(passage), serde_json::to_string(self).unwrap_or_default(), Self::merge)
    }

    /// A passage that several sessions wrote brings the labels of them all.
    fn merge(stored: &str, new: &str) -> String {
        let (Ok(stored), Ok(mut merged)) =
            (serde_json::from_str::<Self>(stored), serde_json::from_str::<Self>(new))
        else {
            return new.to_owned();
        };
        let is_current =
            stored.until.zip(merged.until).is_none_or(|(old, new)| new < old.plus_seconds(SHORT_SECONDS));
        if is_current {
            merged.labels.extend(stored.labels);
            merged.only_opens &= stored.only_opens;
        }
        serde_json::to_string(&merged).unwrap_or_default()
    }
}

fn key(passage: &[u8]) -> String {
    format!("wrote/{}", Hash::of(passage))
}

fn both_ends(starts: &[usize], most: usize) -> impl Iterator<Item = usize> {
    let middle = most / 2..starts.len().saturating_sub(most / 2);
    starts.iter().enumerate().filter(move |(at, _)| !middle.contains(at)).map(|(_, start)| *start)
}
