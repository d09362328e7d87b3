//! What a door knows of an agent between its requests. The values that it stores are encrypted,
//! expire, and are erased with any action of their session.

use serde::de::DeserializeOwned;
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::{Tagger, View, Wanted};
use wardkey_policy::budget::{Estimate, Spend};
use wardkey_policy::{LabelSet, Permission};

use crate::actions::authorizer;
use crate::actions::record::ActionRecord;
use crate::actions::summary::Detail;
use crate::controls::halts;
use crate::gate::on_behalf;
use crate::sessions::owners;
use crate::sessions::runs::Run;
use crate::sessions::session::Session;
use crate::sessions::values::{get, has, put};
use crate::sessions::{budgets, tags};
use crate::{
    ActionId, ActivePolicy, AgentOperations, Caller, Pending, Result, Summary, Turn, record_keys,
};

/// A change to what is remembered for an agent.
#[derive(Debug)]
pub struct SessionValue {
    /// The value's key. Only a keyed hash of it is stored.
    key: String,
    value: String,
    merge: Option<Merge>,
}

/// Gives what to keep in place of a stored value and a new one.
pub type Merge = fn(stored: &str, new: &str) -> String;

impl SessionValue {
    /// A value that replaces whatever is stored under its key.
    pub fn new(key: String, value: String) -> Self {
        Self {
            key,
            value,
            merge: None,
        }
    }

    /// A value that is merged with what is stored under its key, under the workspace's lock.
    pub fn merged(key: String, value: String, merge: Merge) -> Self {
        Self {
            key,
            value,
            merge: Some(merge),
        }
    }
}

/// One agent's part of the ledger, at one moment.
pub struct AgentView<'a> {
    view: &'a View<'a>,
    caller: &'a Caller,
    tagger: Tagger,
    /// The policy that was active when the memory was read.
    pub policy: ActivePolicy,
}

impl AgentView<'_> {
    /// The value under `key`.
    pub fn get(&self, key: &str) -> Result<Option<String>> {
        get(self.view, &name(&self.tagger, self.caller, key))
    }

    /// Whether there is an unexpired value under `key`.
    pub fn has(&self, key: &str) -> Result<bool> {
        has(self.view, &name(&self.tagger, self.caller, key))
    }

    /// The value under `key`, read as JSON. A value of another shape counts as absent.
    pub fn get_json<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        Ok(self
            .get(key)?
            .and_then(|json| serde_json::from_str(&json).ok()))
    }

    /// Reads the values under `keys` as [`Self::get_json`] does, in one round trip.
    pub fn get_all<T: DeserializeOwned>(&self, keys: &[String]) -> Result<Vec<Option<T>>> {
        self.view.prefetch(|| {
            Wanted::records(keys.iter().map(|key| name(&self.tagger, self.caller, key)))
        })?;
        keys.iter().map(|key| self.get_json(key)).collect()
    }

    /// The agent's name.
    pub fn agent(&self) -> &str {
        self.caller.name()
    }

    /// The ledger's time.
    pub fn now(&self) -> Timestamp {
        self.view.now()
    }

    /// The labels of one of the agent's sessions.
    pub fn labels(&self, session: &str) -> Result<LabelSet> {
        let session = Session::load(
            self.view,
            &tags::session(&self.tagger, self.caller, session),
        )?;
        Ok(session.labels.into_keys().collect())
    }

    /// One of the agent's actions. A deadline that has passed may be yet to be recorded.
    pub fn action(&self, id: &ActionId) -> Result<Summary> {
        Summary::new(
            self.view,
            ActionRecord::load_for(self.view, self.caller, id)?,
            Detail::Listing,
        )
    }

    /// Whether the agent is halted.
    pub fn is_halted(&self) -> Result<bool> {
        halts::is_halted(self.view, self.caller.name())
    }

    /// Refuses a step in another end user's session, or in a run that plainly has no room for it.
    /// Gives what the run's model calls have come to.
    pub fn admit(&self, turn: &Turn, is_step: bool) -> Result<Spend> {
        let turn = turn.tags(&self.tagger, self.caller);
        owners::confirm(self.view, &turn)?;
        // A settlement may still be on its way to the disk, so all else is left to the reservation.
        let usage = Run::open(self.view, &turn)?.usage.settled();
        if is_step {
            let step = Estimate {
                is_step,
                ..Estimate::default()
            };
            budgets::allowance(&self.policy.policy, self.caller.name(), |budget| {
                usage.allows(budget, &step, 0, self.view.now())
            })?;
        }
        Ok(usage.spent())
    }

    /// Whether `tool` requires another that has not returned in the session.
    pub fn is_premature(&self, turn: &Turn, tool: &str) -> Result<bool> {
        authorizer::is_premature(self.view, &self.policy.policy, tool, || {
            tags::session(&self.tagger, self.caller, turn.session())
        })
    }
}

impl AgentOperations<'_> {
    /// Runs `reader` on the calling agent's memory.
    pub async fn read_memory<T: Send + 'static>(
        self,
        caller: &Caller,
        reader: impl FnOnce(&AgentView<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.read_memory_inline_if(false, caller, reader).await
    }

    /// Runs `reader` on the calling agent's memory, and does so inline, which is sooner, if
    /// `is_small`. A small reader reads few values and works on little text.
    pub async fn read_memory_inline_if<T: Send + 'static>(
        self,
        is_small: bool,
        caller: &Caller,
        reader: impl FnOnce(&AgentView<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let tagger = self.gate.tagger(caller);
        let policies = self.gate.policies.clone();
        let job = on_behalf(caller, Permission::Act, move |view, caller| {
            reader(&AgentView {
                view,
                caller,
                tagger,
                policy: policies.active(view)?,
            })
        })?;
        // The read would have to compile a policy that is not cached, which is too slow to do
        // inline.
        if is_small && self.gate.policies.last(caller.workspace()).is_some() {
            self.gate.ledger.read_inline(caller, job).await
        } else {
            self.gate.ledger.read(caller, job).await
        }
    }

    /// Keeps `values` for `days`, or for as long as the policy retains payloads if that is less.
    pub fn remember(
        self,
        caller: &Caller,
        turn: &Turn,
        days: u32,
        values: Vec<SessionValue>,
    ) -> Result<Pending<()>> {
        let tagger = self.gate.tagger(caller);
        let policies = self.gate.policies.clone();
        let session = tags::session(&tagger, caller, turn.session());
        let values = Vec::from_iter(
            values
                .into_iter()
                .map(|update| (name(&tagger, caller, &update.key), update)),
        );
        let merged = values.iter().filter(|(_, update)| update.merge.is_some());
        let prefetch = self.gate.prefetch(|| merged.map(|(name, _)| name.clone()));
        self.gate
            .queue(caller, Permission::Act, prefetch, move |tx, _| {
                let days = policies
                    .active(tx)?
                    .policy
                    .document()
                    .retention_days
                    .map_or(days, |most| most.min(days));
                for (name, update) in values {
                    let SessionValue {
                        mut value, merge, ..
                    } = update;
                    if let Some(merge) = merge
                        && let Some(stored) = get(tx, &name)?
                    {
                        value = merge(&stored, &value);
                    }
                    put(tx, name, &session, days, &value)?;
                }
                Ok(())
            })
    }

    /// A hash that only this ledger can make, and that differs for each agent.
    pub fn pseudonym(self, caller: &Caller, value: &str) -> Hash {
        self.gate
            .tagger(caller)
            .tag("pseudonym", &[caller.name().as_bytes(), value.as_bytes()])
    }
}

/// The key of the record that holds the caller's value under `key`.
pub(crate) fn name(tagger: &Tagger, caller: &Caller, key: &str) -> String {
    record_keys::session_value(&tagger.tag("memo", &[caller.name().as_bytes(), key.as_bytes()]))
}
