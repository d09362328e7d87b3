//! An action as the gate stores it: its state, and where its events are.

mod events;

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::Actor;
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::{Index, Private, Transaction, View};
use wardkey_policy::action::{Action, Proposed, State};
use wardkey_policy::record::{Judgement, Proposal, Reasoning, Record, Step, Subject};

use super::{joining, once, retries};
use crate::notices::remark;
use crate::sessions::runs::Run;
use crate::{ActionId, Caller, GateError, Result, record_keys};
use events::Events;

/// The status under which a claimed action is listed while the server runs its tool.
pub(crate) const DISPATCHED: &str = "dispatched";

/// Its state changes only in [`Self::record`], together with the event that says so.
#[derive(Debug, Serialize, Deserialize)]
pub struct ActionRecord {
    id: ActionId,
    action: Action,
    events: Events,
    origin: Origin,
    /// A keyed hash of the run that proposed it.
    run: Hash,
    /// The write that its session claimed before this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    previous_write: Option<ActionId>,
    /// The latest action that was proposed to take it back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    undo: Option<ActionId>,
    /// The process that runs its tool, if the server does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    node: Option<u64>,
    /// The latest action that was proposed to try its call again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    retry: Option<ActionId>,
    /// Whether the request that ran its tool may have been meant for another session's identical call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_interchangeable: bool,
}

/// A verdict that is yet to be recorded.
pub(crate) struct Ruled {
    pub(crate) judgement: Judgement,
    pub(crate) reasoning: Reasoning,
    /// Where the policy's activation is.
    pub(crate) policy_seq: u64,
}

impl ActionRecord {
    /// Records a new action and its first verdict.
    pub(crate) fn open(
        tx: &mut Transaction<'_>,
        caller: &Caller,
        subject: Subject,
        proposal: Private,
        ruled: Ruled,
        origin: Origin,
        run: Hash,
    ) -> Result<Self> {
        let (id, actor, server) = (ActionId::new(), caller.actor(), Actor::server());
        let action = Proposed::new(subject.clone(), &actor, tx.now())?.judge(
            ruled.judgement.clone(),
            &server,
            tx.now(),
        )?;
        let mut events = Events::under(ruled.policy_seq);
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
            Step::PolicyEvaluated(ruled.judgement),
            server,
            Some(Private::erasable(&ruled.reasoning)?),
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
            is_interchangeable: false,
        };
        record.save(tx)?;
        Ok(record)
    }

    /// The action stored under a record's key.
    pub fn load(view: &View<'_>, key: &str) -> Result<Self> {
        view.get(key)?
            .ok_or_else(|| GateError::damaged(format_args!("the record {key} is missing")))
    }

    /// The action with this id, with any passed deadline applied.
    pub(crate) fn load_current(tx: &mut Transaction<'_>, id: impl Display) -> Result<Self> {
        let mut record = Self::load(tx, &record_keys::action(id))?;
        record.apply_deadline(tx)?;
        Ok(record)
    }

    /// An action that the caller may see.
    pub fn load_for(view: &View<'_>, caller: &Caller, id: &ActionId) -> Result<Self> {
        let is_visible = |record: &Self| {
            caller
                .confined_to()
                .is_none_or(|agent| agent == record.owner())
        };
        view.get(&record_keys::action(id))?
            .filter(is_visible)
            .ok_or_else(ActionId::not_found)
    }

    /// Takes a step if the action's state allows it, and returns the position of its event.
    pub(crate) fn record(
        &mut self,
        tx: &mut Transaction<'_>,
        step: Step,
        actor: Actor,
        private: Option<Private>,
    ) -> Result<u64> {
        let (held, was_void) = (self.action.held_key(), !self.action.deduplicates(true));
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
        let seq = self.events.append(tx, &self.id, step, actor, private)?;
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

    /// Whether its latest verdict is this one, on the same facts.
    pub(crate) fn has_verdict(
        &self,
        view: &View<'_>,
        Ruled {
            judgement,
            reasoning,
            ..
        }: &Ruled,
    ) -> Result<bool> {
        let has_totals = || {
            Ok(view
                .private::<Reasoning>(self.events.verdict)?
                .is_some_and(|own| own.totals == reasoning.totals))
        };
        match judgement == self.action.judgement() {
            true if !reasoning.totals.is_empty() => has_totals(),
            is_same => Ok(is_same),
        }
    }

    /// Records a later verdict.
    pub(crate) fn rejudge(&mut self, tx: &mut Transaction<'_>, ruled: Ruled) -> Result<()> {
        self.events.relate(ruled.policy_seq);
        self.record(
            tx,
            Step::PolicyEvaluated(ruled.judgement),
            Actor::server(),
            Some(Private::erasable(&ruled.reasoning)?),
        )
        .map(drop)
    }

    /// Records that a deadline has passed, if one has.
    pub(crate) fn apply_deadline(&mut self, tx: &mut Transaction<'_>) -> Result<()> {
        self.action.overdue_step(tx.now()).map_or(Ok(()), |step| {
            self.record(tx, step, Actor::server(), None).map(drop)
        })
    }

    /// What was proposed, unless it is erased.
    pub fn proposal(&self, view: &View<'_>) -> Result<Option<Proposal>> {
        self.events
            .all
            .first()
            .map_or(Ok(None), |first| Ok(view.private(*first)?))
    }

    /// The position of the model event that asked for this call, if one is recorded.
    pub fn model_event(&self, view: &View<'_>) -> Result<Option<u64>> {
        match self.origin {
            Origin::Unknown => Ok(None),
            Origin::Event(seq) => Ok(Some(seq)),
            Origin::Awaited(tag) => Ok(view.get(&record_keys::model(&tag))?),
        }
    }

    /// When its latest event happened.
    pub(crate) fn last_changed(&self, view: &View<'_>) -> Result<Timestamp> {
        let time = |seq: &u64| Ok(view.event(*seq)?.unverified_body()?.occurred_at);
        self.events
            .all
            .last()
            .map_or(Ok(self.action.created_at()), time)
    }

    /// Notes the write before it, to be saved with its claim.
    pub(crate) fn follow(&mut self, previous_write: Option<ActionId>) {
        self.previous_write = previous_write;
    }

    /// Notes which process runs its tool, to be saved with its claim.
    pub(crate) fn run_on(&mut self, node: u64) {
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

    pub(crate) fn retry(&self, tx: &mut Transaction<'_>) -> Result<Option<Self>> {
        self.retry
            .as_ref()
            .map(|id| Self::load_current(tx, id))
            .transpose()
    }

    pub fn run(&self) -> Hash {
        self.run
    }

    pub fn id(&self) -> &ActionId {
        &self.id
    }

    pub fn action(&self) -> &Action {
        &self.action
    }

    pub fn events(&self) -> &Events {
        &self.events
    }

    /// The chain hash of its last event.
    pub fn last_hash(&self) -> Hash {
        self.events.next.previous
    }

    pub(crate) fn into_parts(self) -> (ActionId, Action) {
        (self.id, self.action)
    }

    /// The agent that may see it. An undo is a person's, even if an agent has the same name.
    fn owner(&self) -> &str {
        if self.action.subject().undoes.is_some() {
            ""
        } else {
            self.action.agent()
        }
    }

    fn save(&self, tx: &mut Transaction<'_>) -> Result<()> {
        let state = self.action.state();
        let index = Index {
            status: if state == State::Claimed && self.action.is_dispatched() {
                DISPATCHED.into()
            } else {
                state.as_str().into()
            },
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
    /// A tool can start while its response still streams. The event will be found under this tag.
    Awaited(Hash),
}

impl Origin {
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
pub fn recorded(view: &View<'_>, seq: u64) -> Result<(Step, Actor)> {
    let body = view.event(seq)?.unverified_body()?;
    match Record::of(&body).map_err(GateError::damaged)? {
        Record::Step(_, step) => Ok((step, body.actor)),
        Record::Notice(_) => Err(GateError::damaged(format_args!(
            "event {seq} is not an action's"
        ))),
    }
}

pub(crate) fn lose(tx: &mut Transaction<'_>, key: &str, reason: String) -> Result<()> {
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
