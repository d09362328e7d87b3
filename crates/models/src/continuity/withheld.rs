//! The calls that a model made and its client never got, with the results that the gateway gave
//! them.
//!
//! The client's history lacks them. They are put back in their place for each later request, so
//! that the model remembers what it was told, and the provider finds its own turns as it wrote
//! them.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_fields::{Fields, Parsed};
use wardkey_gate::{ActionId, AgentView, SessionValue};
use wardkey_policy::action::State;
use wardkey_processors::Role;
use wardkey_protocols::{Dialect, UndeliveredCall};

use super::held::RUN_TOOL;
use super::replies::TextReply;
use super::session::FoundSession;
use crate::Result;
use crate::request::{Reading, Request};

/// All that the provider said for one reply to a client, where that is more than the client got.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Withheld {
    pub(crate) turns: Vec<ProviderReply>,
    /// The ids of the calls that the client got.
    pub(super) delivered: Vec<String>,
    /// How many entries of the client's history the reply takes beside those calls.
    pub(super) other_entries: usize,
}

/// One reply from the provider, as entries of a history.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ProviderReply {
    pub(crate) entries: Vec<Fields>,
    pub(crate) refusals: Vec<Refusal>,
}

/// A call that the gateway answered itself.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Refusal {
    pub(crate) id: String,
    pub(crate) provider_id: Option<String>,
    /// The `type` of the call's item in the provider's JSON.
    pub(crate) kind: String,
    pub(crate) result: String,
    /// The call's action, if it was waiting for a reviewer.
    pub(crate) held: Option<ActionId>,
}

impl ProviderReply {
    /// The turn's entries, followed by the results of its refused calls. `next` is the entry after
    /// the turn, which may hold the turn's other results.
    pub(crate) fn history(
        &self,
        dialect: &dyn Dialect,
        next: Option<&mut Fields>,
    ) -> Parsed<Vec<Fields>> {
        let mut entries = self.entries.clone();
        if !self.refusals.is_empty() {
            let unmade = self.refusals.iter().map(|refusal| UndeliveredCall {
                id: &refusal.id,
                kind: &refusal.kind,
                result: &refusal.result,
            });
            entries.extend(dialect.results(&Vec::from_iter(unmade), next)?);
        }
        Ok(entries)
    }
}

impl Withheld {
    /// The session value that stores this for a reply with no call. A reply with a call stores it
    /// in that call's mark.
    pub(super) fn session_value(&self, session: &str, reply: Hash) -> SessionValue {
        SessionValue::new(
            key(session, reply),
            serde_json::to_string(self).unwrap_or_default(),
        )
    }

    /// Updates the result of each held call to say what has become of the call since.
    fn refresh(&mut self, memory: &AgentView<'_>) -> Result<()> {
        for refusal in self.turns.iter_mut().flat_map(|turn| &mut turn.refusals) {
            let Some(id) = &refusal.held else { continue };
            let summary = memory.action(id)?;
            refusal.result = match summary.action.state() {
                State::Pending => continue,
                State::Allowed if refusal.kind == "mcp_approval_request" => {
                    format!(
                        "Wardkey: the call was held as {id}, and a reviewer has since approved it. Make it again."
                    )
                }
                State::Allowed => format!(
                    "Wardkey: the call was held as {id}, and a reviewer has since approved it. It has not been made. \
                     Make it with `{RUN_TOOL}`, unless the user has changed their mind.{}",
                    summary.reviewers_message()
                ),
                _ if summary.action.claim().is_some() => {
                    format!(
                        "Wardkey: the call was held as {id}, and was not made here. It was approved later."
                    )
                }
                _ => summary.message(),
            };
        }
        Ok(())
    }
}

/// Puts what was withheld from the replies in `request` back into its history. Returns the refusals
/// that were put back.
pub(super) fn restore(
    memory: &AgentView<'_>,
    request: &mut Request,
    reading: &Reading,
    found: &mut FoundSession,
    replies: &[TextReply],
) -> Result<Vec<Refusal>> {
    let mut places = of_calls(reading, found);
    if !found.is_new {
        let replies = Vec::from_iter(replies.iter().rev().filter(|reply| reply.call.is_none()));
        let keys = Vec::from_iter(replies.iter().map(|reply| key(&found.session, reply.name)));
        // If two replies have the same words, the stored value belongs to the later reply.
        let mut names = HashSet::new();
        for (reply, withheld) in replies.into_iter().zip(memory.get_all::<Withheld>(&keys)?) {
            if let Some(withheld) = withheld.filter(|_| names.insert(reply.name)) {
                places.push((reply.entries.clone().collect(), withheld));
            }
        }
    }
    if places.is_empty() {
        return Ok(Vec::new());
    }

    let mut entries = Vec::from_iter(request.history()?.into_iter().map(Some));
    let mut restored = HashMap::new();
    let mut refusals = Vec::new();
    let excluded = excluded_entries(reading);
    for (mut place, mut withheld) in places {
        widen(
            &mut place,
            &entries,
            withheld.delivered.len() + withheld.other_entries,
            &excluded,
        );
        let Some(first) = place.iter().min().copied() else {
            continue;
        };
        if place
            .iter()
            .any(|at| entries.get(*at).is_none_or(Option::is_none))
        {
            continue;
        }
        for at in place {
            if let Some(entry) = entries.get_mut(at) {
                *entry = None;
            }
        }
        withheld.refresh(memory)?;
        refusals.extend(withheld.turns.iter().flat_map(|turn| turn.refusals.clone()));
        restored.insert(first, withheld);
    }
    let dialect = request.protocol.dialect();
    let mut history = Vec::new();
    for at in 0..entries.len() {
        let turns = restored
            .remove(&at)
            .map(|withheld| withheld.turns)
            .unwrap_or_default();
        for (number, turn) in turns.iter().enumerate() {
            let next = entries
                .iter_mut()
                .skip(at)
                .flatten()
                .next()
                .filter(|_| number + 1 == turns.len());
            history.extend(turn.history(dialect, next)?);
        }
        history.extend(entries.get_mut(at).and_then(Option::take));
    }
    request.set_history(history);
    Ok(refusals)
}

/// What was withheld from each reply that has calls, with the entries that hold those calls. A
/// reply from which the client has dropped a call is left as the client has it.
fn of_calls(reading: &Reading, found: &mut FoundSession) -> Vec<(Vec<usize>, Withheld)> {
    let calls = reading
        .conversation
        .messages()
        .iter()
        .filter(|message| message.is_call());
    let entries = HashMap::<&str, usize>::from_iter(
        calls.filter_map(|call| Some((call.tool.as_ref()?.id.as_str(), reading.entry(call)?))),
    );
    let place = |withheld: Withheld| {
        let place = withheld
            .delivered
            .iter()
            .map(|id| entries.get(id.as_str()).copied());
        Some((place.collect::<Option<_>>()?, withheld))
    };
    found
        .marks
        .values_mut()
        .filter_map(|mark| mark.withheld.take())
        .filter_map(place)
        .collect()
}

/// The entries that [`widen`] must not add to a reply: those that are not the assistant's, or that
/// hold a call.
fn excluded_entries(reading: &Reading) -> HashSet<usize> {
    let messages = reading.conversation.messages().iter();
    messages
        .filter(|message| message.role != Role::Assistant || message.is_call())
        .filter_map(|message| reading.entry(message))
        .collect()
}

/// Adds to `place` the entries of reasoning and text that stand around it, up to `most`, the number
/// of entries that the reply had.
fn widen(
    place: &mut Vec<usize>,
    entries: &[Option<Fields>],
    most: usize,
    excluded: &HashSet<usize>,
) {
    let is_in_reply = |at: &usize| {
        let entry = entries.get(*at).and_then(Option::as_ref);
        // Each item of a reply has an id. A client may send a reply's message or its reasoning back
        // without one.
        let is_from_model = |item: &Fields| match item.raw("role") {
            Some(role) => role == "\"assistant\"",
            None => item.has("id") || item.raw("type") == Some("\"reasoning\""),
        };
        let is_hosted = |item: &Fields| item.text("type").is_ok_and(|kind| kind.ends_with("_call"));
        !excluded.contains(at) && entry.is_some_and(|item| is_from_model(item) || is_hosted(item))
    };
    let (Some(first), Some(last)) = (place.iter().min().copied(), place.iter().max().copied())
    else {
        return;
    };
    let inner = Vec::from_iter((first..last).filter(|at| !place.contains(at) && is_in_reply(at)));
    let around = (0..first)
        .rev()
        .take_while(is_in_reply)
        .chain((last + 1..entries.len()).take_while(is_in_reply));
    let room = most.saturating_sub(place.len());
    place.extend(inner.into_iter().chain(around).take(room));
}

fn key(session: &str, reply: Hash) -> String {
    format!("withheld/{reply}/{session}")
}
