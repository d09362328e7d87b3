//! Calls that the model gateway has judged, on their way through the client to the MCP gateway.
//!
//! An MCP request names neither the model's call nor its conversation. So each allowed action is noted under its agent
//! and its digest, and the request that brings the same call claims that action, in that action's session.

use serde::{Deserialize, Serialize};
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::{Tagger, Transaction};
use wardkey_policy::action::State;
use wardkey_policy::{Call, CallDigest};

use super::record::ActionRecord;
use crate::actions::request::Request;
use crate::sessions::values;
use crate::{ActionId, GateError, Result, record_keys};

/// How many identical calls of one agent can be on their way. Past that, the oldest is forgotten.
const MAX_ON_THE_WAY: usize = 256;
/// A call that was delivered twice may arrive twice. After so long, its second delivery is taken as lost.
const SECOND_ARRIVAL_SECONDS: u32 = 60;

/// One delivery of a call to a client.
#[derive(Serialize, Deserialize)]
struct Note {
    action: ActionId,
    session: Hash,
    until: Timestamp,
    /// Whether another session's identical call was on its way when one of the two arrived.
    is_interchangeable: bool,
}

/// The notes for one call of one agent, the oldest first.
pub(crate) struct Handovers {
    name: String,
    notes: Vec<Note>,
}

impl Handovers {
    pub(crate) fn name(tagger: &Tagger, agent: &str, digest: CallDigest) -> String {
        record_keys::memo(&tagger.tag("handover", &[agent.as_bytes(), digest.as_bytes()]))
    }

    pub(crate) fn load(
        tx: &Transaction<'_>,
        tagger: &Tagger,
        agent: &str,
        digest: CallDigest,
    ) -> Result<Self> {
        let name = Self::name(tagger, agent, digest);
        let mut notes: Vec<Note> = values::get_json(tx, &name)?.unwrap_or_default();
        notes.retain(|note| tx.now() < note.until);
        Ok(Self { name, notes })
    }

    /// Notes that the call of an allowed action is about to reach its client.
    pub(crate) fn add(mut self, tx: &mut Transaction<'_>, allowed: &ActionRecord) -> Result<()> {
        if self.notes.len() == MAX_ON_THE_WAY {
            self.notes.remove(0);
        }
        self.notes.push(Note {
            action: allowed.id().clone(),
            session: allowed.action().subject().session,
            until: allowed.action().due().unwrap_or(tx.now()),
            is_interchangeable: false,
        });
        self.save(tx)
    }

    /// Takes the action that an MCP request is for. A request that names a session or an end user gets only theirs.
    pub(crate) fn take(
        mut self,
        tx: &mut Transaction<'_>,
        request: &Request,
    ) -> Result<Option<ActionRecord>> {
        let Call {
            window_seconds,
            end_user,
            ..
        } = request.call();
        let mut fitting = Vec::new();
        for (at, note) in self.notes.iter().enumerate() {
            if window_seconds.is_none() && note.session != *request.session() {
                continue;
            }
            let record = ActionRecord::load_current(tx, &note.action)?;
            let owner = if end_user.is_some() {
                record.proposal(tx)?
            } else {
                None
            };
            if owner
                .and_then(|own| own.call.end_user)
                .is_none_or(|owner| Some(owner) == *end_user)
            {
                fitting.push((at, record));
            }
        }
        // An action that was delivered twice leaves a second note, which must not stand in for a waiting one.
        if fitting
            .iter()
            .any(|(_, record)| record.action().state() == State::Allowed)
        {
            fitting.retain(|(_, record)| record.action().state() == State::Allowed);
        }
        let session = |(_, record): &(usize, ActionRecord)| record.action().subject().session;
        if fitting
            .iter()
            .any(|other| Some(session(other)) != fitting.first().map(session))
        {
            self.notes
                .iter_mut()
                .for_each(|note| note.is_interchangeable = true);
        }
        // The newest is taken, since an old one's client has probably left.
        let Some((at, mut record)) = fitting.pop() else {
            return Ok(None);
        };
        record.is_interchangeable |= self.notes.remove(at).is_interchangeable;
        for second in self
            .notes
            .iter_mut()
            .filter(|note| note.action == *record.id())
        {
            second.until = second
                .until
                .min(tx.now().plus_seconds(SECOND_ARRIVAL_SECONDS));
        }
        self.save(tx)?;
        Ok(Some(record))
    }

    /// Forgets the notes for `action`, and says whether there were any.
    pub(crate) fn remove(mut self, tx: &mut Transaction<'_>, action: &ActionId) -> Result<bool> {
        let count = self.notes.len();
        self.notes.retain(|note| note.action != *action);
        let is_found = self.notes.len() < count;
        if is_found {
            self.save(tx)?;
        }
        Ok(is_found)
    }

    fn save(self, tx: &mut Transaction<'_>) -> Result<()> {
        let Some(until) = self.notes.iter().map(|note| note.until).max() else {
            tx.remove(self.name);
            return Ok(());
        };
        let text = serde_json::to_string(&self.notes).map_err(GateError::damaged)?;
        values::put_until(tx, self.name, &Hash::ZERO, until, &text)
    }
}
