//! Rebuilds a workspace's state from its events, to check what spans actions.

use std::collections::{BTreeSet, HashMap, HashSet};

use wardkey_evidence::event::{Body, Link, VerifiedEvent, Voucher};
use wardkey_evidence::{Hash, Timestamp};
use wardkey_policy::action::{Action, Violation};
use wardkey_policy::record::{Channel, Judgement, NewKey, Notice, Record, Reuse, Step, Subject};
use wardkey_policy::{Facts, Labels, Permission, Policy, Role};

use crate::action_replay::ActionReplay;
use crate::fault::Fault;
use crate::loopgrid::DecisionEvent;
use crate::loopgrid_rules::DecisionState;
use crate::policies::{Policies, Replay};
use crate::reviewers::Reviewers;
use crate::sessions::{CitingVerdict, Sessions};
use crate::table::Table;
use crate::{Pins, SpillStore};

pub(crate) struct Workspace<'a> {
    pub(crate) reviewers: Reviewers<'a>,
    pub(crate) counts: Counts,
    replays: Table<'a, ActionReplay>,
    unjudged: BTreeSet<String>,
    decisions: Table<'a, DecisionState>,
    /// The active policy alone.
    policy: Policies,
    /// Each live key, with its role and its agents as they are now.
    keys: HashMap<String, NewKey>,
    /// The agents' keys that have been revoked. A model call that was under way is recorded after that.
    revoked_agents: HashMap<String, NewKey>,
    /// The agents that are halted. `None` stands for every agent.
    halts: HashSet<Option<String>>,
    /// How many actions hold each `once` key.
    holders: Table<'a, u64>,
    /// The keyed name of each `once` key seen in the clear. A second name would spend it twice.
    once_names: Table<'a, Hash>,
    /// The last use of each approval that may have more, by session and digest.
    approvals: Table<'a, Option<Reuse>>,
    sessions: Sessions<'a>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) actions: u64,
    /// The decisions of LoopGrid's clients.
    pub(crate) decisions: u64,
    pub(crate) claims: u64,
    /// The claims in observe mode.
    pub(crate) unenforced: u64,
    pub(crate) verdicts: u64,
    pub(crate) replayed: u64,
    /// The verdicts that could not be replayed, although their call was not erased.
    pub(crate) withheld: u64,
    pub(crate) rollbacks: u64,
}

impl<'a> Workspace<'a> {
    pub(crate) fn new(pins: Option<&'a Pins>, spill_store: Option<&'a dyn SpillStore>) -> Self {
        Self {
            reviewers: Reviewers::new(pins),
            counts: Counts::default(),
            replays: Table::new('t', spill_store),
            unjudged: BTreeSet::new(),
            decisions: Table::new('d', spill_store),
            policy: Policies::default(),
            keys: HashMap::new(),
            revoked_agents: HashMap::new(),
            halts: HashSet::new(),
            holders: Table::new('h', spill_store),
            once_names: Table::new('o', spill_store),
            approvals: Table::new('a', spill_store),
            sessions: Sessions::new(spill_store),
        }
    }

    pub(crate) fn apply(&mut self, event: &VerifiedEvent) -> Result<(), Fault> {
        if event.body().is_loopgrid() {
            return self.apply_decision_event(event);
        }
        let record = Record::of(event.body())?;
        self.check_key(event.body(), &record)?;
        match record {
            Record::Notice(notice) => self.apply_notice(event, notice),
            Record::Step(link, step) => self.apply_step(event, link, &step),
        }
    }

    /// An action that was proposed and never judged. The gate records both in one commit.
    pub(crate) fn unjudged(&self) -> Option<&String> {
        self.unjudged.first()
    }

    /// Applies an event of a LoopGrid decision. Nothing that a LoopGrid client wrote reaches the
    /// state that actions are checked against.
    fn apply_decision_event(&mut self, event: &VerifiedEvent) -> Result<(), Fault> {
        let decision_event = DecisionEvent::new(event)?;
        let id = &event.body().subject;
        let state = if let Some(mut state) = self.decisions.take_for_update(id)? {
            decision_event.follow(&mut state)?;
            state
        } else {
            self.counts.decisions += 1;
            decision_event.start()?
        };
        Ok(self.decisions.put(id.clone(), state)?)
    }

    fn check_key(&self, body: &Body, record: &Record) -> Result<(), Fault> {
        let actor = &body.actor;
        let authors = record.authors();
        if !authors.admit(actor) {
            return Err(Violation::WrongActor.into());
        }
        let Some(key) = &actor.key else { return Ok(()) };
        let key = match record {
            Record::Notice(Notice::ModelCompleted(_)) => {
                self.keys.get(key).or(self.revoked_agents.get(key))
            }
            _ => self
                .keys
                .get(key)
                .filter(|key| key.expires_at.is_none_or(|end| body.occurred_at < end)),
        };
        let key = key.ok_or(Fault::WrongKey)?;
        let NewKey { name, role, .. } = key;
        if let Record::Step(_, Step::HumanApproved(approval)) = record {
            let claimed = approval
                .identity
                .as_ref()
                .map(|identity| identity.with_groups(|_| false));
            let replay = self.replays.get(&body.subject)?;
            let agent = replay
                .as_deref()
                .and_then(ActionReplay::action)
                .map(Action::agent);
            let is_within = key
                .agents
                .as_ref()
                .zip(agent)
                .is_none_or(|(agents, agent)| agents.contains(agent));
            if claimed != key.identity || !is_within {
                return Err(Fault::WrongKey);
            }
        }
        let is_named = match actor.vouched_by {
            Voucher::Server => *name == actor.id,
            Voucher::Host => authors.permission == Some(Permission::Review),
        };
        let may = authors
            .permission
            .is_some_and(|permission| role.may(permission));
        if is_named && may && role.actor_kind() == actor.kind {
            Ok(())
        } else {
            Err(Fault::WrongKey)
        }
    }

    fn apply_notice(&mut self, event: &VerifiedEvent, notice: Notice) -> Result<(), Fault> {
        match notice {
            Notice::PolicyActivated(id) => {
                if id.version.checked_sub(1)
                    != Some(self.policy.latest().map_or(0, |latest| latest.version))
                {
                    return Err(Fault::OutOfOrder);
                }
                self.policy.clear();
                self.policy.add(id, event)?;
            }
            Notice::KeyCreated(key) => {
                self.keys.insert(key.id.clone(), *key);
            }
            Notice::KeyChanged { id, role, agents } => {
                let key = self.keys.get_mut(&id).filter(|key| key.identity.is_some());
                let key = key.ok_or(Fault::WrongKey)?;
                (key.role, key.agents) = (role, agents);
            }
            Notice::PasskeyEnrolled(enrolment) => self.reviewers.enrol(event, &enrolment)?,
            Notice::KeyRevoked { id } => {
                let agents = self
                    .keys
                    .remove_entry(&id)
                    .filter(|(_, key)| key.role == Role::Agent);
                self.revoked_agents.extend(agents);
            }
            Notice::HaltStarted { agent } => {
                self.halts.insert(agent);
            }
            Notice::HaltLifted { agent } => {
                self.halts.remove(&agent);
            }
            Notice::InputReceived {
                session,
                source,
                labels,
            } => {
                self.sessions.mark(&session, &labels)?;
                if !matches!(source, Channel::History | Channel::Memory) {
                    self.sessions
                        .add_input(event.body().subject.clone(), session)?;
                }
            }
            Notice::LabelsCleared { of } => self.sessions.clear(&of)?,
            Notice::RollbackDetected { .. } => self.counts.rollbacks += 1,
            Notice::WorkspaceCreated { .. }
            | Notice::ConfigApplied { .. }
            | Notice::SessionErased { .. }
            | Notice::KeyRotated { .. }
            | Notice::ModelCompleted(_)
            | Notice::PipelineRan(_)
            | Notice::DefinitionPinned(_)
            | Notice::DefinitionChanged(_) => {}
        }
        Ok(())
    }

    fn apply_step(&mut self, event: &VerifiedEvent, link: Link, step: &Step) -> Result<(), Fault> {
        let id = &event.body().subject;
        if let Step::DecisionCreated(Subject {
            undoes: Some(original),
            ..
        }) = step
            && !self
                .replays
                .get(original)?
                .as_deref()
                .and_then(ActionReplay::action)
                .is_some_and(Action::took_effect)
        {
            return Err(Fault::WrongFacts);
        }
        let Some(mut replayed) = self.replays.take_for_update(id)? else {
            self.replays
                .put(id.clone(), ActionReplay::start(event, link, step)?)?;
            self.unjudged.insert(id.clone());
            self.counts.actions += 1;
            return Ok(());
        };
        let held = replayed.action().and_then(Action::held_key);
        let withheld = replayed.withheld();
        let proposed_under = replayed
            .action()
            .map(|action| action.judgement().facts.labels.clone());
        let replay = replayed.follow(event, link, step, &self.policy)?;
        self.unjudged.remove(id);
        self.counts.withheld = self.counts.withheld + replayed.withheld() - withheld;

        let action = replayed.action().ok_or(Fault::Unjudged)?;
        let subject = action.subject();
        let judgement = action.judgement();
        if action.unlocks() {
            self.sessions.add_return(&subject.session, &subject.tool)?;
        }
        match step {
            Step::PolicyEvaluated(_) => {
                self.check_current(action)?;
                self.check_labels(action, proposed_under, event.body().occurred_at)?;
                self.check_repeat(subject, &judgement.facts)?;
                self.count_verdict(judgement, replay)?;
            }
            Step::ToolRequested { labels, .. } => {
                self.check_current(action)?;
                if let Some(labels) = labels {
                    if self
                        .policy
                        .latest_disclosed()
                        .is_some_and(|policy| policy.result_labels(&subject.tool) != *labels)
                    {
                        return Err(Fault::WrongFacts);
                    }
                    self.sessions.mark(&subject.session, labels)?;
                }
                self.counts.claims += 1;
                if !judgement.verdict.enforced {
                    self.counts.unenforced += 1;
                }
            }
            _ => self.follow_approvals(event, subject, step)?,
        }
        match (held, action.held_key()) {
            (None, Some(key)) => self.count_holder(key, 1)?,
            (Some(key), None) => self.count_holder(key, -1)?,
            (None, None) | (Some(_), Some(_)) => {}
        }
        Ok(self.replays.put(id.clone(), replayed)?)
    }

    /// Checks and tracks approvals and their reuse. An approval covers further calls only under the
    /// policy that it was given under.
    fn follow_approvals(
        &mut self,
        event: &VerifiedEvent,
        subject: &Subject,
        step: &Step,
    ) -> Result<(), Fault> {
        let version = self.policy.latest().map_or(0, |policy| policy.version);
        let key = || format!("{}{}{version}", subject.session, subject.digest);
        let last = match step {
            Step::HumanApproved(approval) => {
                self.reviewers.check(event, approval)?;
                if approval.uses <= 1 {
                    return Ok(());
                }
                Some(Reuse {
                    seq: event.seq(),
                    approval: approval.clone(),
                    number: 1,
                })
            }
            Step::ApprovalReused(reuse) => {
                match self.approvals.take_for_update(&key())?.flatten() {
                    Some(last)
                        if Reuse {
                            number: last.number + 1,
                            ..last.clone()
                        } == *reuse =>
                    {
                        Some(reuse.clone())
                    }
                    _ => return Err(Fault::UnknownApproval),
                }
            }
            Step::HumanRejected { .. } | Step::ActionCancelled {} => None,
            _ => return Ok(()),
        };
        Ok(self.approvals.put(key(), last)?)
    }

    fn count_holder(&mut self, once: Hash, change: i64) -> Result<(), Fault> {
        let key = once.to_string();
        let holders = self.holders.take_for_update(&key)?.unwrap_or_default();
        Ok(self
            .holders
            .put(key, holders.saturating_add_signed(change))?)
    }

    /// A verdict, and a claim under it, must rest on the policy and the facts of that moment.
    fn check_current(&self, action: &Action) -> Result<(), Fault> {
        let subject = action.subject();
        let Judgement {
            policy,
            facts,
            once,
            ..
        } = action.judgement();
        if self.policy.latest() != Some(*policy) {
            return Err(Fault::StalePolicy);
        }
        let halted =
            self.halts.contains(&None) || self.halts.contains(&Some(action.agent().to_owned()));
        let holders = match once {
            Some(once) => self.holders.get(&once.to_string())?,
            None => None,
        };
        // Only a disclosed policy says what a tool requires.
        let premature = match self.policy.latest_disclosed().map(Policy::document) {
            Some(_) if subject.undoes.is_some() => false,
            Some(document) => self
                .sessions
                .awaits(&subject.session, document.requirements(&subject.tool))?,
            None => facts.premature,
        };
        let once_spent = holders.is_some_and(|holders| *holders > 0);
        let are_true =
            (facts.halted, facts.once_spent, facts.premature) == (halted, once_spent, premature);
        if are_true {
            Ok(())
        } else {
            Err(Fault::WrongFacts)
        }
    }

    /// Checks a verdict's labels and origins. A first verdict has its session's labels, and a later
    /// one keeps them.
    fn check_labels(
        &self,
        action: &Action,
        proposed_under: Option<Labels>,
        at: Timestamp,
    ) -> Result<(), Fault> {
        let session = &action.subject().session;
        let Judgement { policy, facts, .. } = action.judgement();
        let verdict = CitingVerdict {
            session: *session,
            agent: action.agent(),
            policy_id: *policy,
            policy: self.policy.latest_disclosed(),
            is_live: &|key| self.keys.contains_key(key),
            traced_at: proposed_under.is_none().then_some(at),
        };
        let mut holds = match proposed_under {
            Some(labels) => labels == facts.labels,
            None => self.sessions.has_labels(session, &facts.labels)?,
        };
        for origin in &facts.origins {
            holds &= self
                .sessions
                .confirms_origin(&verdict, origin, &self.replays)?;
        }
        if holds {
            Ok(())
        } else {
            Err(Fault::WrongFacts)
        }
    }

    /// The action that a verdict says is repeated must have the same session and call.
    fn check_repeat(&self, subject: &Subject, facts: &Facts) -> Result<(), Fault> {
        let Some(repeat) = &facts.repeat else {
            return Ok(());
        };
        let earlier = self.replays.get(&repeat.of)?;
        let is_same = earlier
            .as_deref()
            .and_then(ActionReplay::action)
            .is_some_and(|action| action.subject() == subject);
        if is_same {
            Ok(())
        } else {
            Err(Fault::WrongFacts)
        }
    }

    fn count_verdict(
        &mut self,
        judgement: &Judgement,
        replay: Option<Replay>,
    ) -> Result<(), Fault> {
        self.counts.verdicts += 1;
        let Some(Replay::Same { once }) = replay else {
            return Ok(());
        };
        self.counts.replayed += 1;
        let Some((key, name)) = once.map(|once| once.to_string()).zip(judgement.once) else {
            return Ok(());
        };
        match self.once_names.get(&key)?.as_deref() {
            Some(earlier) if *earlier != name => Err(Fault::WrongFacts),
            Some(_) => Ok(()),
            None => Ok(self.once_names.put(key, name)?),
        }
    }
}
