//! Finds a request's session, on proof alone: an id that its client names, a mark that the gateway made, or a summary of
//! a text that had such marks.

use std::collections::{BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_gate::{GateError, Memory, SessionValue};
use wardkey_policy::{Label, Marks};
use wardkey_processors::Role;

use super::history::History;
use super::marks::{self, Mark, TextMark};
use super::summaries::Source;
use super::{Names, held};
use crate::request::{Reading, Request};

/// How many marks of one request are looked up. No conversation has more parts.
const MAX_MARKS: usize = 20_000;

/// What is kept of a session that has had a reply.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Known {
    /// The latest run that made a call, other than a sub-agent's.
    pub(super) run: Option<String>,
}

impl Known {
    fn key(session: &str) -> String {
        format!("known/{session}")
    }

    /// Without a run, it leaves the stored one as it is.
    pub(super) fn memo(&self, session: &str) -> SessionValue {
        let (key, json) = (Self::key(session), serde_json::json!(self).to_string());
        if self.run.is_some() {
            SessionValue::new(key, json)
        } else {
            SessionValue::merged(key, json, |stored, _| stored.to_owned())
        }
    }
}

/// A request's session, and what its history shows of others.
pub(super) struct Found {
    pub(super) session: String,
    /// Whether the request gave proof of it. Otherwise it has just been made up.
    pub(super) is_proven: bool,
    /// Whether it has had no reply yet.
    pub(super) is_new: bool,
    pub(super) latest_run: Option<String>,
    /// The history's marks that are the gateway's, by their tokens.
    pub(super) marks: HashMap<String, Mark>,
    /// The id of the last message that has one, and that mark.
    pub(super) last_mark: Option<(usize, Mark)>,
    /// What its reply will have been written from, if that could be a summary.
    pub(super) source: Option<Source>,
    /// What the history brings from other sessions, or from nobody knows where.
    pub(super) labels: Marks,
    pub(super) memos: Vec<SessionValue>,
}

impl Found {
    pub(super) fn find(
        memory: &Memory<'_>,
        names: &Names,
        request: &Request,
        reading: &Reading,
        history: &History,
    ) -> Result<Self, GateError> {
        let mut placed = placed_marks(reading);
        if placed.is_empty() {
            placed.extend(flattened_mark(memory, reading)?);
        }
        // A mark that stands in another's text proves nothing, but that text may come from the mark's session.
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

        let (mut labels, mut memos) = (Marks::new(), Vec::new());
        // Another person who goes on from a shared conversation gets its labels, and nothing else of it.
        let if_own = |session: &String, owner: Option<Hash>| {
            let is_same_user = owner
                .zip(names.end_user.as_ref().map(Hash::of))
                .is_none_or(|(a, b)| a == b);
            is_same_user.then(|| session.clone())
        };
        let proven = if let Some(session) = named(memory, names, &mut labels, &mut memos)? {
            Some(session)
        } else if let Some((_, mark)) = &last_mark {
            if_own(&mark.session, mark.end_user)
        } else if let Some(session) = history.session(memory)? {
            Some(session)
        } else if let Some(source) = Source::find(memory, &reading.conversation)? {
            labels.extend(memory.labels(&source.session)?);
            if_own(&source.session, source.end_user)
        } else {
            resent(memory, names, request)?
        };
        let (is_proven, session) = (
            proven.is_some(),
            proven.unwrap_or_else(|| wardkey_ledger::new_id("ses")),
        );
        let known = if is_proven {
            memory.get_json::<Known>(&Known::key(&session))?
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
        let source = Source::of(&reading.conversation, marks.values(), &session);
        let (is_new, latest_run) = (known.is_none(), known.and_then(|known| known.run));
        Ok(Self {
            session,
            is_proven,
            is_new,
            latest_run,
            marks,
            last_mark,
            source,
            labels,
            memos,
        })
    }
}

/// The marks that stand where only the gateway can have put them, each with its message's id, in order.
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
        placed.extend(token.map(|token| (message.id, token)));
    }
    placed.sort();
    placed
}

/// At a hand-off the Agents SDK can flatten a history into a text of the assistant's. The last call id in such a text
/// counts, unless a model has ever written that id itself.
fn flattened_mark(
    memory: &Memory<'_>,
    reading: &Reading,
) -> Result<Option<(usize, String)>, GateError> {
    let mut texts = reading
        .conversation
        .messages()
        .iter()
        .rev()
        .filter(|own| own.role == Role::Assistant && !own.is_call());
    let Some((id, token)) =
        texts.find_map(|own| Some((own.id, marks::call_ids(&own.text).last()?)))
    else {
        return Ok(None);
    };
    Ok((!memory.has(&echo_key(token))?).then(|| (id, token.to_owned())))
}

/// The memos that keep the call ids in a model's `text` from proving anything there.
pub(super) fn echo_memos(text: &str) -> impl Iterator<Item = SessionValue> {
    marks::call_ids(text).map(|token| SessionValue::new(echo_key(token), String::new()))
}

fn echo_key(token: &str) -> String {
    format!("echoed/{token}")
}

/// The session that the client's headers name. A sub-agent's own id leads to the session at the top of its family.
fn named(
    memory: &Memory<'_>,
    names: &Names,
    labels: &mut Marks,
    memos: &mut Vec<SessionValue>,
) -> Result<Option<String>, GateError> {
    if names.session.is_some() {
        return Ok(names.session.clone());
    }
    let alias_key = |id: &str| format!("alias/{id}");
    let known = |id: &Option<String>| -> Result<Option<String>, GateError> {
        let Some(id) = id else { return Ok(None) };
        Ok(if memory.has(&Known::key(id))? {
            Some(id.clone())
        } else {
            memory.get(&alias_key(id))?
        })
    };
    let own = known(&names.client_session)?;
    if names.client_parent.is_none() {
        return Ok(own.or_else(|| names.client_session.clone()));
    }
    let Some(session) = known(&names.client_parent)?.or(own) else {
        // Nobody knows what its parent had read.
        labels.insert(Label::Untrusted);
        return Ok(names.client_session.clone());
    };
    let child = names.client_session.iter().filter(|id| **id != session);
    memos.extend(child.map(|id| SessionValue::new(alias_key(id), session.clone())));
    Ok(Some(session))
}

/// The key under which a request that names its end user finds the session in which its call is held.
pub(super) fn resent_key(names: &Names, request: &Request) -> Option<String> {
    let system = ["system", "instructions"].map(|key| request.body.raw(key));
    let request = Hash::of(serde_json::json!([system, request.raw_history()]).to_string());
    Some(format!("resent/{request}/{}", names.end_user.as_ref()?))
}

fn resent(
    memory: &Memory<'_>,
    names: &Names,
    request: &Request,
) -> Result<Option<String>, GateError> {
    let session = resent_key(names, request)
        .map(|key| memory.get(&key))
        .transpose()?
        .flatten();
    let Some(session) = session else {
        return Ok(None);
    };
    Ok((!held::open_calls(memory, &session)?.is_empty()).then_some(session))
}
