//! An action as the gate stores it: its state, and where its events are.

mod events;

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::Actor;
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::{Index, Private, Transaction, View};
use wardkey_policy::action::{Action, Proposed, State, Violation};
use wardkey_policy::record::{Judgement, Proposal, Reasoning, Record, Step, Subject};
use wardkey_policy::{Call, Decision, MEMORY_TOOL};

use super::{joining, once, retries};
use crate::notices::remark;
use crate::sessions::owners::{Owner, owner_of};
use crate::sessions::runs::Run;
use crate::{ActionId, Caller, GateError, Result, record_keys};
use events::Events;

/// The status under which a claimed action is listed while the server runs its tool.
pub(crate) const DISPATCHED: &str = "dispatched";

/// The statuses under which routine writes to memory are listed, with the state of each, so that a
/// list can leave them out.
pub(crate) const MEMORY_STATUSES: [(State, &str); 2] = [
    (State::Claimed, "memory claimed"),
    (State::Returned, "memory returned"),
];

/// A verdict that is yet to be recorded.
pub(crate) struct NewVerdict {
    pub(crate) judgement: Judgement,
    pub(crate) reasoning: Reasoning,
    /// The position of the event that activated the policy.
    pub(crate) policy_seq: u64,
}

/// An action's record. The action's state changes only in the method `record`, together with the
/// event that says so.
#[derive(Debug, Serialize, Deserialize)]
pub struct ActionRecord {
    id: ActionId,
    action: Action,
    events: Events,
    origin: Origin,
    /// A keyed hash of the run that proposed the action.
    run: Hash,
    /// The write that the session claimed before this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    previous_write: Option<ActionId>,
    /// The latest action that was proposed to take this one back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    undo: Option<ActionId>,
    /// The process that runs the tool, if the server runs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    node: Option<u64>,
    /// The latest action that was proposed to try this one's call again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    retry: Option<ActionId>,
    /// The action for the same call that needed no review, for which this held one was cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    successor: Option<ActionId>,
    /// Whether the request that ran the tool may have been meant for another session's identical
    /// call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_interchangeable: bool,
}

impl ActionRecord {
    /// Records a new action and its first verdict.
    pub(crate) fn open(
        tx: &mut Transaction<'_>,
        caller: &Caller,
        subject: Subject,
        proposal: Private,
        new_verdict: NewVerdict,
        origin: Origin,
        run: Hash,
    ) -> Result<Self> {
        let id = ActionId::new();
        let actor = caller.actor();
        let server = Actor::server();
        let action = Proposed::new(subject.clone(), &actor, tx.now())?.judge(
            new_verdict.judgement.clone(),
            &server,
            tx.now(),
        )?;
        let mut events = Events::under(new_verdict.policy_seq);
        events.append(
            tx,
            &id,
            Step::DecisionCreated(subject),
            actor,
            Some(proposal),
        )?;
        events.append(
            tx,
            &id,
            Step::PolicyEvaluated(new_verdict.judgement),
            server,
            Some(Private::erasable(&new_verdict.reasoning)?),
        )?;
        let record = Self {
            id,
            action,
            events,
            origin,
            run,
            previous_write: None,
            undo: None,
            node: None,
            retry: None,
            successor: None,
            is_interchangeable: false,
        };
        record.save(tx)?;
        Ok(record)
    }

    /// Loads the action stored under a record's key. A missing record means that the ledger is
    /// damaged.
    pub fn load(view: &View<'_>, key: &str) -> Result<Self> {
        view.get(key)?
            .ok_or_else(|| GateError::damaged(format_args!("the record {key} is missing")))
    }

    /// Loads the action with this id, and applies any deadline that has passed.
    pub(crate) fn load_current(tx: &mut Transaction<'_>, id: impl Display) -> Result<Self> {
        let mut record = Self::load(tx, &record_keys::action(id))?;
        record.apply_deadline(tx)?;
        Ok(record)
    }

    /// Loads an action that the caller may see. Any other is reported as not found.
    pub fn load_for(view: &View<'_>, caller: &Caller, id: &ActionId) -> Result<Self> {
        match view.get::<Self>(&record_keys::action(id))? {
            Some(record) if record.is_visible_to(view, caller)? => Ok(record),
            _ => Err(ActionId::not_found()),
        }
    }

    /// Whether the action is of one of the caller's agents, and of any end user that its token names.
    pub fn is_visible_to(&self, view: &View<'_>, caller: &Caller) -> Result<bool> {
        let is_users = match caller.verified_user() {
            Some(user) => {
                owner_of(view, &self.action.subject().session)? == Owner::Listed(user.tag)
            }
            None => true,
        };
        Ok(is_users && caller.sees_agent(self.owner()))
    }

    /// Takes a step if the action's state allows it, and returns the position of its event.
    pub(crate) fn record(
        &mut self,
        tx: &mut Transaction<'_>,
        step: Step,
        actor: Actor,
        private: Option<Private>,
    ) -> Result<u64> {
        let held = self.action.held_key();
        let was_void = !self.action.deduplicates(true);
        let was_pending = self.action.state() == State::Pending;
        let retried = self.retry.is_some().then(|| self.action.clone());
        self.action.apply(&step, &actor, tx.now())?;
        if was_pending {
            Run::pause(tx, self.run)?;
        }
        match (held, self.action.held_key()) {
            (None, Some(key)) => once::set_held(tx, &key, true)?,
            (Some(key), None) => once::set_held(tx, &key, false)?,
            (None, None) | (Some(_), Some(_)) => {}
        }
        if was_void && self.action.deduplicates(true) {
            tx.put(joining::revived(self.action.subject()), &self.id)?;
        }
        if self.action.unlocks() {
            let Subject { session, tool, .. } = self.action.subject();
            tx.put(record_keys::returned(session, tool), &true)?;
        }
        let is_reported = matches!(
            step,
            Step::ToolResult { .. } | Step::ToolExecuted {} | Step::OutcomeObserved { .. }
        );
        let seq = self.events.append(tx, &self.id, step, actor, private)?;
        // What a tool gives after an erasure is as private as what was erased.
        if is_reported && self.action.is_erased() {
            tx.erase(seq);
        }
        // An approval that others must follow is not yet the action's review.
        if self.action.state() == State::Pending {
            self.events.review = None;
        }
        self.save(tx)?;
        if let Some(before) = retried {
            retries::withdraw_if_answered(tx, &before, self)?;
        }
        Ok(seq)
    }

    /// Whether the action's latest verdict equals `new_verdict`, on the same facts and totals.
    pub(crate) fn has_verdict(&self, view: &View<'_>, new_verdict: &NewVerdict) -> Result<bool> {
        if new_verdict.judgement != *self.action.judgement() {
            return Ok(false);
        }
        if new_verdict.reasoning.totals.is_empty() {
            return Ok(true);
        }
        let stored = view.private::<Reasoning>(self.events.verdict)?;
        Ok(stored.is_some_and(|stored| stored.totals == new_verdict.reasoning.totals))
    }

    /// Records a later verdict.
    pub(crate) fn rejudge(
        &mut self,
        tx: &mut Transaction<'_>,
        new_verdict: NewVerdict,
    ) -> Result<()> {
        self.events.relate(new_verdict.policy_seq);
        self.record(
            tx,
            Step::PolicyEvaluated(new_verdict.judgement),
            Actor::server(),
            Some(Private::erasable(&new_verdict.reasoning)?),
        )?;
        Ok(())
    }

    /// Records that a deadline has passed, if one has.
    pub(crate) fn apply_deadline(&mut self, tx: &mut Transaction<'_>) -> Result<()> {
        if let Some(step) = self.action.overdue_step(tx.now()) {
            self.record(tx, step, Actor::server(), None)?;
        }
        Ok(())
    }

    /// What was proposed, unless it is erased.
    pub fn proposal(&self, view: &View<'_>) -> Result<Option<Proposal>> {
        match self.events.all.first() {
            Some(first) => Ok(view.private(*first)?),
            None => Ok(None),
        }
    }

    /// The call of an action that must be pending.
    pub(crate) fn pending_call(&self, view: &View<'_>) -> Result<Call> {
        let state = self.action.state();
        let proposal = self.proposal(view)?.filter(|_| state == State::Pending);
        Ok(proposal.ok_or(Violation::WrongState(state))?.call)
    }

    /// The position of the model event that asked for this call, if one is recorded.
    pub fn model_event(&self, view: &View<'_>) -> Result<Option<u64>> {
        match self.origin {
            Origin::Unknown => Ok(None),
            Origin::Event(seq) => Ok(Some(seq)),
            Origin::Awaited(tag) => Ok(view.get(&record_keys::model(&tag))?),
        }
    }

    /// When the action's latest event happened.
    pub(crate) fn last_changed(&self, view: &View<'_>) -> Result<Timestamp> {
        match self.events.all.last() {
            Some(last) => Ok(view.event(*last)?.unverified_body()?.occurred_at),
            None => Ok(self.action.created_at()),
        }
    }

    /// Notes the session's previous write. It is saved with the action's claim.
    pub(crate) fn set_previous_write(&mut self, previous_write: Option<ActionId>) {
        self.previous_write = previous_write;
    }

    /// Notes which process runs the tool. It is saved with the action's claim.
    pub(crate) fn set_node(&mut self, node: u64) {
        self.node = Some(node);
    }

    pub(crate) fn node(&self) -> Option<u64> {
        self.node
    }

    pub(crate) fn previous_write(&self) -> Option<&ActionId> {
        self.previous_write.as_ref()
    }

    pub(crate) fn set_undo(&mut self, tx: &mut Transaction<'_>, undo: ActionId) -> Result<()> {
        self.undo = Some(undo);
        self.save(tx)
    }

    /// Loads the latest action that was proposed to take this one back.
    pub(crate) fn undo(&self, view: &View<'_>) -> Result<Option<Self>> {
        self.undo
            .as_ref()
            .map(|id| Self::load(view, &record_keys::action(id)))
            .transpose()
    }

    pub(crate) fn set_retry(&mut self, tx: &mut Transaction<'_>, retry: ActionId) -> Result<()> {
        self.retry = Some(retry);
        self.save(tx)
    }

    pub(crate) fn set_interchangeable(&mut self, tx: &mut Transaction<'_>) -> Result<()> {
        self.is_interchangeable = true;
        self.save(tx)
    }

    pub(crate) fn set_successor(
        &mut self,
        tx: &mut Transaction<'_>,
        successor: ActionId,
    ) -> Result<()> {
        self.successor = Some(successor);
        self.save(tx)
    }

    pub(crate) fn successor(&self) -> Option<&ActionId> {
        self.successor.as_ref()
    }

    /// Loads the latest retry of this action, and applies any deadline that has passed.
    pub(crate) fn retry(&self, tx: &mut Transaction<'_>) -> Result<Option<Self>> {
        self.retry
            .as_ref()
            .map(|id| Self::load_current(tx, id))
            .transpose()
    }

    /// The keyed hash of the run that proposed the action.
    pub fn run(&self) -> Hash {
        self.run
    }

    /// The action's id.
    pub fn id(&self) -> &ActionId {
        &self.id
    }

    /// The action's subject, verdict and state.
    pub fn action(&self) -> &Action {
        &self.action
    }

    /// The positions of the action's events.
    pub fn events(&self) -> &Events {
        &self.events
    }

    /// The position of the event that proposed the action.
    pub fn first_seq(&self) -> u64 {
        self.events.all.first().copied().unwrap_or_default()
    }

    /// The chain hash of the action's last event.
    pub fn last_hash(&self) -> Hash {
        self.events.next.previous
    }

    /// The [`Self::last_hash`] of the action under a record's key, without reading the rest of it.
    pub(crate) fn last_hash_of(view: &View<'_>, key: &str) -> Result<Option<Hash>> {
        #[derive(Deserialize)]
        struct OnlyEvents {
            events: Events,
        }
        let record = view.get::<OnlyEvents>(key)?;
        Ok(record.map(|record| record.events.next.previous))
    }

    pub(crate) fn into_parts(self) -> (ActionId, Action) {
        (self.id, self.action)
    }

    /// The agent that may see the action. An undo is a person's, even if an agent has the same
    /// name, so its owner is empty.
    pub fn owner(&self) -> &str {
        if self.action.subject().undoes.is_some() {
            ""
        } else {
            self.action.agent()
        }
    }

    /// The status under which the action is listed.
    fn status(&self) -> &'static str {
        let state = self.action.state();
        if state == State::Claimed && self.action.is_dispatched() {
            return DISPATCHED;
        }
        self.memory_status().unwrap_or(state.as_str())
    }

    /// Whether the action is a write to memory that ran with no review.
    pub fn is_routine_memory(&self) -> bool {
        self.memory_status().is_some()
    }

    fn memory_status(&self) -> Option<&'static str> {
        let is_routine = self.action.subject().tool == MEMORY_TOOL
            && self.events.review.is_none()
            && self.action.judgement().verdict.decision == Decision::Allow;
        MEMORY_STATUSES
            .into_iter()
            .find(|(state, _)| is_routine && *state == self.action.state())
            .map(|(_, status)| status)
    }

    fn save(&self, tx: &mut Transaction<'_>) -> Result<()> {
        let index = Index {
            status: self.status().into(),
            owner: self.owner().to_owned(),
            due: self.action.due(),
        };
        Ok(tx.put_indexed(record_keys::action(&self.id), self, index)?)
    }
}

/// What ties a new action to the model response that asked for it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    /// The call has no id.
    Unknown,
    /// The model event is at this position.
    Event(u64),
    /// The model event is not recorded yet, since a tool can start while its response still
    /// streams. The event will be found under this tag.
    Awaited(Hash),
}

impl Origin {
    /// Looks for the model event that asked for the call with this tag.
    pub(crate) fn find(view: &View<'_>, call_tag: Option<Hash>) -> Result<Self> {
        let Some(tag) = call_tag else {
            return Ok(Self::Unknown);
        };
        Ok(view
            .get(&record_keys::model(&tag))?
            .map_or(Self::Awaited(tag), Self::Event))
    }
}

/// What the event at `seq` says, and who caused it.
pub fn step_at(view: &View<'_>, seq: u64) -> Result<(Step, Actor)> {
    let body = view.event(seq)?.unverified_body()?;
    match Record::of(&body).map_err(GateError::damaged)? {
        Record::Step(_, step) => Ok((step, body.actor)),
        Record::Notice(_) => Err(GateError::damaged(format_args!(
            "event {seq} is not an action's"
        ))),
    }
}

/// Records that no result will come for a call that the server was running, if its action is still
/// claimed.
pub(crate) fn record_dispatch_lost(
    tx: &mut Transaction<'_>,
    key: &str,
    reason: String,
) -> Result<()> {
    let mut record = ActionRecord::load(tx, key)?;
    record.apply_deadline(tx)?;
    if record.action().state() == State::Claimed {
        record.record(
            tx,
            Step::DispatchLost {},
            Actor::server(),
            Some(remark(reason)?),
        )?;
    }
    Ok(())
}
