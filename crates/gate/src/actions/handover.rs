//! Allowed calls on their way through a model's client to the server, which will run them.
//!
//! The client's request to run a call (an MCP request, for example) names neither the model's call
//! nor its conversation. So each allowed action is noted under its agent and its digest, and the
//! request that brings the same call claims that action, in that action's session.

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
/// How long a call's second delivery stays valid once its first has been taken.
const SECOND_ARRIVAL_SECONDS: u32 = 60;

/// One delivery of a call to a client.
#[derive(Serialize, Deserialize)]
struct Delivery {
    action: ActionId,
    session: Hash,
    until: Timestamp,
    /// Whether another session's identical call was on its way when one of the two arrived.
    is_interchangeable: bool,
}

/// The deliveries of one call of one agent, the oldest first.
pub(crate) struct Handovers {
    name: String,
    deliveries: Vec<Delivery>,
}

impl Handovers {
    /// The key of the record that holds the deliveries of this agent's call.
    pub(crate) fn record_key(tagger: &Tagger, agent: &str, digest: CallDigest) -> String {
        record_keys::session_value(&tagger.tag("handover", &[agent.as_bytes(), digest.as_bytes()]))
    }

    /// Loads the deliveries of this agent's call that have not expired.
    pub(crate) fn load(
        tx: &Transaction<'_>,
        tagger: &Tagger,
        agent: &str,
        digest: CallDigest,
    ) -> Result<Self> {
        let name = Self::record_key(tagger, agent, digest);
        let mut deliveries: Vec<Delivery> = values::get_json(tx, &name)?.unwrap_or_default();
        deliveries.retain(|delivery| tx.now() < delivery.until);
        Ok(Self { name, deliveries })
    }

    /// Notes that the call of an allowed action is about to reach its client.
    pub(crate) fn add(mut self, tx: &mut Transaction<'_>, allowed: &ActionRecord) -> Result<()> {
        if self.deliveries.len() == MAX_ON_THE_WAY {
            self.deliveries.remove(0);
        }
        self.deliveries.push(Delivery {
            action: allowed.id().clone(),
            session: allowed.action().subject().session,
            until: allowed.action().due().unwrap_or(tx.now()),
            is_interchangeable: false,
        });
        self.save(tx)
    }

    /// Takes the action that a client's request to run the call is for. A request that names a
    /// session or an end user gets only theirs.
    pub(crate) fn take(
        mut self,
        tx: &mut Transaction<'_>,
        request: &Request,
    ) -> Result<Option<ActionRecord>> {
        let Call {
            window_seconds,
            end_user,
            end_user_verified_by,
            ..
        } = request.call();
        let mut fitting = Vec::new();
        for (at, delivery) in self.deliveries.iter().enumerate() {
            // A request that names no session has a sliding window in its place.
            if window_seconds.is_none() && delivery.session != *request.session() {
                continue;
            }
            let record = ActionRecord::load_current(tx, &delivery.action)?;
            let proposal = if end_user.is_some() {
                record.proposal(tx)?
            } else {
                None
            };
            let owner = proposal.and_then(|proposal| {
                Some((proposal.call.end_user?, proposal.call.end_user_verified_by))
            });
            let fits = match owner {
                Some((name, issuer)) => {
                    // An agent's key is its host's, which may run what a user's token has proposed.
                    let is_own = end_user_verified_by.is_none() || issuer == *end_user_verified_by;
                    is_own && Some(name) == *end_user
                }
                None => end_user_verified_by.is_none(),
            };
            if fits {
                fitting.push((at, record));
            }
        }
        // An action that was delivered twice leaves a second delivery behind, which must not stand
        // in for an action that still waits to be claimed.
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
            for delivery in &mut self.deliveries {
                delivery.is_interchangeable = true;
            }
        }
        // The newest delivery is taken, since an old one's client has probably left.
        let Some((at, mut record)) = fitting.pop() else {
            return Ok(None);
        };
        if self.deliveries.remove(at).is_interchangeable {
            record.set_interchangeable(tx)?;
        }
        for second in self
            .deliveries
            .iter_mut()
            .filter(|delivery| delivery.action == *record.id())
        {
            second.until = second
                .until
                .min(tx.now().plus_seconds(SECOND_ARRIVAL_SECONDS));
        }
        self.save(tx)?;
        Ok(Some(record))
    }

    /// Forgets the deliveries of `action`, and says whether there were any.
    pub(crate) fn remove(mut self, tx: &mut Transaction<'_>, action: &ActionId) -> Result<bool> {
        let count = self.deliveries.len();
        self.deliveries
            .retain(|delivery| delivery.action != *action);
        let is_found = self.deliveries.len() < count;
        if is_found {
            self.save(tx)?;
        }
        Ok(is_found)
    }

    fn save(self, tx: &mut Transaction<'_>) -> Result<()> {
        let Some(until) = self.deliveries.iter().map(|delivery| delivery.until).max() else {
            tx.remove(self.name);
            return Ok(());
        };
        let text = serde_json::to_string(&self.deliveries).map_err(GateError::damaged)?;
        values::put_until(tx, self.name, &Hash::ZERO, until, &text)
    }
}
