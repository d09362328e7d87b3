//! Finds the labels that a history's replies bring: those of what their models had read.
//!
//! Two people can be given the same words. So a reply's labels are stored with no session, and are
//! the union over all who were given that reply. They are looked up by the most exact hash that is
//! known: of the whole history, of the reply with its question, or of the reply alone.

use std::collections::HashMap;

use serde::de::DeserializeOwned;
use wardkey_evidence::Hash;
use wardkey_gate::{AgentView, GateError, SessionValue};
use wardkey_policy::{Label, LabelSet};

use super::fingerprints::{self, RequestKind};
use super::letters::has_pointer;
use super::marks;
use super::replies::{RequestHashes, TextReply};
use super::session::FoundSession;

/// The longest text that can count as a host's own greeting, remark or prefill.
const MAX_CANNED_BYTES: usize = 200;
/// How many of a request's unknown texts are searched for a model's passages, the latest first. All
/// are untrusted.
const MAX_SEARCHED: usize = 16;

/// The session values that record the `labels` of the model that wrote a reply with these `words`.
pub(super) fn remember(asked: &RequestHashes, words: Hash, labels: &LabelSet) -> Vec<SessionValue> {
    fn union(stored: &str, new: &str) -> String {
        let read = |json| {
            serde_json::from_str::<LabelSet>(json)
                .unwrap_or_else(|_| LabelSet::from([Label::Untrusted]))
        };
        serde_json::json!(&read(stored) | &read(new)).to_string()
    }
    let names = [words, asked.name(words)]
        .into_iter()
        .chain(asked.opening(words));
    names
        .map(|name| {
            SessionValue::merged(
                labels_key(name),
                serde_json::json!(labels).to_string(),
                union,
            )
        })
        .collect()
}

/// The session values by which `session` recognises its own reply: by its words, and also by its
/// position, since clients cut, join and reformat replies.
pub(super) fn remember_own(
    session: &str,
    asked: &RequestHashes,
    words: Hash,
    letters: usize,
) -> [SessionValue; 2] {
    let place = SessionValue::new(answered_key(session, asked.follows), letters.to_string());
    [
        SessionValue::new(accounted_key(session, words), false.to_string()),
        place,
    ]
}

/// Returns the labels of the `replies` that the session has not yet accounted for, and the session
/// values that mark them as accounted for. With `trusts_unknown`, a text that the gateway never
/// delivered brings no label. `openings` are the history's [`super::replies::openings`].
pub(super) fn find(
    memory: &AgentView<'_>,
    found: &FoundSession,
    openings: &[Hash],
    replies: &[TextReply],
    trusts_unknown: bool,
) -> Result<(LabelSet, Vec<SessionValue>), GateError> {
    let maybe_accounted = || replies.iter().filter(|_| !found.is_new);
    // The replies whose labels the session already has. `true` means that those labels cover the
    // history before the reply too.
    let accounted = look_up::<bool>(
        memory,
        maybe_accounted().map(|reply| reply.words),
        |words| accounted_key(&found.session, words),
    )?;
    // A new session gets the labels of the session that made its last mark, which cover all before
    // that mark.
    let marked = found
        .last_mark
        .as_ref()
        .filter(|_| found.is_new)
        .map(|(id, _)| *id);
    let groups = replies
        .chunk_by(|a, b| a.group == b.group)
        .rev()
        .filter_map(<[_]>::split_last);
    let groups = groups.take_while(|(whole, _)| {
        Some(whole.end) > marked && accounted.get(&whole.words) != Some(&true)
    });
    let mut groups =
        Vec::from_iter(groups.filter(|(whole, _)| !accounted.contains_key(&whole.words)));
    if groups.is_empty() {
        return Ok(Default::default());
    }

    // A history that some session had word for word gets that session's labels, even if other
    // sessions were given some of the same replies.
    let mut labels = LabelSet::new();
    let mut to_store = Vec::new();
    let account = |whole: &TextReply, covers_earlier: bool| {
        found.is_proven.then(|| {
            SessionValue::new(
                accounted_key(&found.session, whole.words),
                covers_earlier.to_string(),
            )
        })
    };
    let opening = |(whole, _): &(&TextReply, _)| openings.get(whole.end).copied();
    let mut known = look_up::<LabelSet>(
        memory,
        groups.iter().take(1).filter_map(opening),
        labels_key,
    )?;
    if known.is_empty() {
        known = look_up(memory, groups.iter().filter_map(opening), labels_key)?;
    }
    let latest_known = groups
        .iter()
        .enumerate()
        .find_map(|(at, group)| Some((at, group.0, known.get(&opening(group)?)?)));
    if let Some((at, whole, read)) = latest_known {
        labels.extend(read);
        to_store.extend(account(whole, true));
        groups.truncate(at);
    }

    let texts = || {
        groups
            .iter()
            .flat_map(|(whole, parts)| parts.iter().chain([*whole]))
    };
    let known = look_up::<LabelSet>(
        memory,
        texts().flat_map(|reply| [reply.name, reply.words]),
        labels_key,
    )?;
    let places = texts().filter(|_| !found.is_new).map(|reply| reply.follows);
    let answered = look_up::<usize>(memory, places, |follows| {
        answered_key(&found.session, follows)
    })?;
    let read = |reply: &TextReply| {
        let by_words = || {
            known
                .get(&reply.words)
                .filter(|_| !(reply.is_at_edge && is_plain(reply)))
        };
        known.get(&reply.name).or_else(by_words)
    };
    let mut unknown = Vec::new();
    for (whole, parts) in &groups {
        to_store.extend(account(whole, false));
        if let Some(stored) = read(whole) {
            // Many people are thanked in the same words, so a new session takes a plain reply's
            // labels only if it is the latest. A later reply's model has read the earlier reply,
            // and that later reply's labels cover it.
            let is_latest = replies.last().is_some_and(|last| last.group == whole.group);
            if is_latest || !is_plain(whole) || !found.is_new {
                labels.extend(stored.iter());
            }
            continue;
        }
        let own_letters = answered.get(&whole.follows);
        let parts = if parts.is_empty() {
            std::slice::from_ref(*whole)
        } else {
            parts
        };
        for (at, part) in parts
            .iter()
            .enumerate()
            .filter(|(_, part)| !accounted.contains_key(&part.words))
        {
            let mut ids = part
                .call
                .as_deref()
                .into_iter()
                .chain(marks::call_ids(&part.text));
            let is_own = own_letters.is_some_and(|letters| at == 0 || whole.letters <= *letters);
            let is_canned = is_plain(part) && (part.is_at_edge || !found.is_new);
            match read(part) {
                Some(stored) => labels.extend(stored),
                None if is_own
                    || is_canned
                    || trusts_unknown
                    || ids.any(|id| found.marks.contains_key(id)) => {}
                None => unknown.push(part),
            }
        }
    }
    for reply in unknown.iter().take(MAX_SEARCHED) {
        labels.extend(
            fingerprints::recognise(memory, &reply.text, RequestKind::Any)?.unwrap_or_default(),
        );
        labels.insert(Label::Untrusted);
    }
    Ok((labels, to_store))
}

/// Whether `reply` is short, and names no address, path or id.
fn is_plain(reply: &TextReply) -> bool {
    reply.text.len() <= MAX_CANNED_BYTES && !has_pointer(&reply.text)
}

fn look_up<T: DeserializeOwned>(
    memory: &AgentView<'_>,
    names: impl Iterator<Item = Hash>,
    key: impl Fn(Hash) -> String,
) -> Result<HashMap<Hash, T>, GateError> {
    let names = Vec::from_iter(names);
    let stored = memory.get_all(&Vec::from_iter(names.iter().copied().map(key)))?;
    Ok(names
        .into_iter()
        .zip(stored)
        .filter_map(|(name, value)| Some((name, value?)))
        .collect())
}

fn labels_key(name: Hash) -> String {
    format!("reply/{name}")
}

fn accounted_key(session: &str, words: Hash) -> String {
    format!("accounted/{words}/{session}")
}

fn answered_key(session: &str, follows: Hash) -> String {
    format!("answered/{follows}/{session}")
}
