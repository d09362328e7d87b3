//! Finds a request's session, on proof alone: an id that its client names, a mark that the gateway
//! made, or a summary of a text that had such marks.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_gate::{AgentView, GateError, SessionValue};
use wardkey_policy::{Label, LabelSet};
use wardkey_processors::Role;

use super::history::History;
use super::marks::{self, Mark, TextMark};
use super::summaries::SummarySource;
use super::{Names, held};
use crate::request::{Reading, Request};

/// How many marks of one request are looked up. No conversation has more parts.
const MAX_MARKS: usize = 20_000;

/// What is stored for a session that has had a reply.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct KnownSession {
    /// The latest run that made a call, other than a sub-agent's.
    pub(super) run: Option<String>,
}

impl KnownSession {
    fn key(session: &str) -> String {
        format!("known/{session}")
    }

    /// The session value that stores this for `session`. Without a run, it leaves an existing value
    /// as it is.
    pub(super) fn session_value(&self, session: &str) -> SessionValue {
        let key = Self::key(session);
        let json = serde_json::json!(self).to_string();
        if self.run.is_some() {
            SessionValue::new(key, json)
        } else {
            SessionValue::merged(key, json, |stored, _| stored.to_owned())
        }
    }
}

/// A request's session, and what its history shows of other sessions.
pub(super) struct FoundSession {
    pub(super) session: String,
    /// Whether the request gave proof of the session. Otherwise the session's id is newly made.
    pub(super) is_proven: bool,
    /// Whether the session has had no reply yet.
    pub(super) is_new: bool,
    pub(super) latest_run: Option<String>,
    /// The gateway's marks in the history, by their tokens.
    pub(super) marks: HashMap<String, Mark>,
    /// The id of the last message that has a mark, and that mark.
    pub(super) last_mark: Option<(usize, Mark)>,
    /// What the reply summarises, if the request could be asking for a summary.
    pub(super) source: Option<SummarySource>,
    /// The labels that the history brings from other sessions, or from an unknown origin.
    pub(super) labels: LabelSet,
    pub(super) to_store: Vec<SessionValue>,
}

impl FoundSession {
    /// Finds the request's session by the first proof that it has. With no proof, starts a new
    /// session.
    pub(super) fn find(
        memory: &AgentView<'_>,
        names: &Names,
        request: &Request,
        reading: &Reading,
        history: &History,
    ) -> Result<Self, GateError> {
        let mut placed = placed_marks(reading);
        if placed.is_empty() {
            placed.extend(flattened_mark(memory, reading)?);
        }
        // A mark that is only quoted in some text proves nothing. That text may come from the
        // mark's session, though, so the mark still brings labels.
        let users = reading
            .conversation
            .messages()
            .iter()
            .filter(|message| message.role == Role::User);
        let quoted = Vec::from_iter(users.flat_map(|message| TextMark::split_off(&message.text).0));
        let mentioned =
            marks::call_ids(request.raw_history()).chain(quoted.iter().map(|mark| mark.0.as_str()));
        let tokens = placed
            .iter()
            .map(|(_, token)| token.as_str())
            .chain(mentioned.take(MAX_MARKS));
        let tokens = BTreeSet::from_iter(tokens);
        let stored =
            memory.get_all::<Mark>(&Vec::from_iter(tokens.iter().map(|token| Mark::key(token))))?;
        let marks = HashMap::from_iter(
            tokens
                .into_iter()
                .zip(stored)
                .filter_map(|(token, mark)| Some((token.to_owned(), mark?))),
        );
        let last_mark = placed
            .iter()
            .rev()
            .find_map(|(id, token)| Some((*id, marks.get(token)?.clone())));

        let mut labels = LabelSet::new();
        let mut to_store = Vec::new();
        // Another end user who continues a shared conversation gets its labels, but does not join
        // its session.
        let if_same_user = |session: &String, owner: Option<Hash>| {
            let is_same_user = owner
                .zip(names.end_user.as_ref().map(Hash::of))
                .is_none_or(|(a, b)| a == b);
            is_same_user.then(|| session.clone())
        };
        let proven = if let Some(session) = named(memory, names, &mut labels, &mut to_store)? {
            Some(session)
        } else if let Some((_, mark)) = &last_mark {
            if_same_user(&mark.session, mark.end_user)
        } else if let Some(session) = history.session(memory)? {
            Some(session)
        } else if let Some(source) = SummarySource::find(memory, &reading.conversation)? {
            labels.extend(memory.labels(&source.session)?);
            if_same_user(&source.session, source.end_user)
        } else {
            resent(memory, names, request)?
        };
        let is_proven = proven.is_some();
        let session = proven.unwrap_or_else(|| wardkey_ledger::new_id("ses"));
        let known = if is_proven {
            memory.get_json::<KnownSession>(&KnownSession::key(&session))?
        } else {
            None
        };

        let others = marks
            .values()
            .map(|mark: &Mark| mark.session.as_str())
            .chain(history.referred_session());
        for other in BTreeSet::from_iter(others.filter(|other| *other != session)) {
            labels.extend(memory.labels(other)?);
        }
        let is_unknown = |(_, hash): &(usize, Hash)| !marks.contains_key(&hash.to_string());
        if history.has_unseen || reading.compactions.iter().any(is_unknown) {
            labels.insert(Label::Untrusted);
        }
        let source = SummarySource::of(&reading.conversation, marks.values(), &session);
        let is_new = known.is_none();
        let latest_run = known.and_then(|known| known.run);
        Ok(Self {
            session,
            is_proven,
            is_new,
            latest_run,
            marks,
            last_mark,
            source,
            labels,
            to_store,
        })
    }
}

/// The marks that stand where only the gateway can have put them, each with its message's id, in
/// order.
fn placed_marks(reading: &Reading) -> Vec<(usize, String)> {
    let mut placed = Vec::from_iter(
        reading
            .compactions
            .iter()
            .map(|(id, hash)| (*id, hash.to_string())),
    );
    for message in reading
        .conversation
        .messages()
        .iter()
        .filter(|message| message.role == Role::Assistant)
    {
        let token = match &message.tool {
            Some(tool) => marks::call_ids(&tool.id).next().map(str::to_owned),
            None => TextMark::split_off(&message.text)
                .0
                .pop()
                .map(|mark| mark.0),
        };
        if let Some(token) = token {
            placed.push((message.id, token));
        }
    }
    placed.sort();
    placed
}

/// The last call id in the assistant's texts, with its message's id. At a hand-off the Agents SDK
/// can flatten a history into such a text. The id does not count if a model has ever written it.
fn flattened_mark(
    memory: &AgentView<'_>,
    reading: &Reading,
) -> Result<Option<(usize, String)>, GateError> {
    let mut texts = reading
        .conversation
        .messages()
        .iter()
        .rev()
        .filter(|message| message.role == Role::Assistant && !message.is_call());
    let Some((id, token)) =
        texts.find_map(|message| Some((message.id, marks::call_ids(&message.text).last()?)))
    else {
        return Ok(None);
    };
    Ok((!memory.has(&echo_key(token))?).then(|| (id, token.to_owned())))
}

/// The session values that record the call ids in a model's `text`, so that [`flattened_mark`] does
/// not take them as proof.
pub(super) fn remember_echoed_ids(text: &str) -> impl Iterator<Item = SessionValue> {
    marks::call_ids(text).map(|token| SessionValue::new(echo_key(token), String::new()))
}

fn echo_key(token: &str) -> String {
    format!("echoed/{token}")
}

/// The session that the client's headers name. A sub-agent's id leads to the session of its topmost
/// parent.
fn named(
    memory: &AgentView<'_>,
    names: &Names,
    labels: &mut LabelSet,
    to_store: &mut Vec<SessionValue>,
) -> Result<Option<String>, GateError> {
    if names.session.is_some() {
        return Ok(names.session.clone());
    }
    let alias_key = |id: &str| format!("alias/{id}");
    let known = |id: &Option<String>| -> Result<Option<String>, GateError> {
        let Some(id) = id else { return Ok(None) };
        Ok(if memory.has(&KnownSession::key(id))? {
            Some(id.clone())
        } else {
            memory.get(&alias_key(id))?
        })
    };
    let client_session = known(&names.client_session)?;
    if names.client_parent.is_none() {
        return Ok(client_session.or_else(|| names.client_session.clone()));
    }
    let Some(session) = known(&names.client_parent)?.or(client_session) else {
        // The parent is unknown, so nobody knows what it had read.
        labels.insert(Label::Untrusted);
        return Ok(names.client_session.clone());
    };
    if let Some(child) = &names.client_session
        && *child != session
    {
        to_store.push(SessionValue::new(alias_key(child), session.clone()));
    }
    Ok(Some(session))
}

/// The key under which a request that is sent again finds the session in which its call is held.
/// Only a request that names its end user has such a key.
pub(super) fn resent_key(names: &Names, request: &Request) -> Option<String> {
    let end_user = names.end_user.as_ref()?;
    let system = ["system", "instructions"].map(|key| request.body.raw(key));
    let request = Hash::of(serde_json::json!([system, request.raw_history()]).to_string());
    Some(format!("resent/{request}/{end_user}"))
}

/// The session in which the same request was sent before, if a call is still held there.
fn resent(
    memory: &AgentView<'_>,
    names: &Names,
    request: &Request,
) -> Result<Option<String>, GateError> {
    let Some(key) = resent_key(names, request) else {
        return Ok(None);
    };
    let Some(session) = memory.get(&key)? else {
        return Ok(None);
    };
    Ok((!held::open_calls(memory, &session)?.is_empty()).then_some(session))
}
