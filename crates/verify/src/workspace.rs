//! Rebuilds a workspace's state from its events, to check what spans actions.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};

use wardkey_evidence::Hash;
use wardkey_evidence::event::{Actor, Link, VerifiedEvent, Voucher};
use wardkey_policy::action::{Action, Violation};
use wardkey_policy::loopgrid::Course;
use wardkey_policy::record::{Channel, Judgement, Notice, Record, Reuse, Step, Subject};
use wardkey_policy::{CallDigest, Facts, Labels, Permission, Role};

use crate::Pins;
use crate::fault::Fault;
use crate::loopgrid::Seen;
use crate::policies::{Policies, Replay};
use crate::reviewers::Reviewers;
use crate::sessions::Sessions;
use crate::trail::Trail;

#[derive(Default)]
pub(crate) struct Workspace<'a> {
    pub(crate) reviewers: Reviewers<'a>,
    trails: HashMap<String, Trail>,
    decisions: HashMap<String, Course>,
    /// Only the active one.
    policy: Policies,
    /// The name and role of each live key.
    keys: HashMap<String, (String, Role)>,
    /// `None` stands for everybody.
    halts: HashSet<Option<String>>,
    /// How many actions hold each `once` key.
    holders: HashMap<Hash, u64>,
    /// The keyed name of each `once` key seen in the clear. A second name would spend it twice.
    once_names: HashMap<Hash, Hash>,
    /// The last use of each approval that may have more, by session and digest.
    approvals: HashMap<(Hash, CallDigest), Reuse>,
    /// The sessions in which a tool that others require has returned.
    returned: HashSet<(Hash, String)>,
    sessions: Sessions,
    tally: Tally,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub(crate) actions: u64,
    /// Those of LoopGrid's clients.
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
    pub(crate) fn new(pins: Option<&'a Pins>) -> Self {
        Self { reviewers: Reviewers::new(pins), ..Self::default() }
    }

    pub(crate) fn take(&mut self, event: &VerifiedEvent) -> Result<(), Fault> {
        if event.body().is_loopgrid() {
            return self.decision_event(event);
        }
        let record = Record::of(event.body())?;
        self.check_key(&event.body().actor, &record)?;
        match record {
            Record::Notice(notice) => self.notice(event, notice),
            Record::Step(link, step) => self.step(event, link, &step),
        }
    }

    pub(crate) fn tally(&self) -> Tally {
        let is_kept = |trail: &&Trail| trail.action().is_some_and(|action| !action.is_erased());
        Tally {
            withheld: self.trails.values().filter(is_kept).map(|trail| trail.unreplayed).sum(),
            decisions: self.decisions.len() as u64,
            ..self.tally
        }
    }

    /// An action that was proposed and never judged. The gate records both in one commit.
    pub(crate) fn unjudged(&self) -> Option<&str> {
        self.trails.iter().find(|(_, trail)| trail.action().is_none()).map(|(id, _)| id.as_str())
    }

    /// Nothing that a LoopGrid client wrote reaches the state that actions are checked against.
    fn decision_event(&mut self, event: &VerifiedEvent) -> Result<(), Fault> {
        let seen = Seen::new(event)?;
        match self.decisions.entry(event.body().subject.clone()) {
            Entry::Occupied(course) => seen.follow(course.into_mut())?,
            Entry::Vacant(vacancy) => _ = vacancy.insert(seen.start()?),
        }
        Ok(())
    }

    fn check_key(&self, actor: &Actor, record: &Record) -> Result<(), Fault> {
        let authors = record.authors();
        if !authors.admit(actor) {
            return Err(Violation::WrongActor.into());
        }
        let Some(key) = &actor.key else { return Ok(()) };
        let (name, role) = self.keys.get(key).ok_or(Fault::WrongKey)?;
        let is_named = match actor.vouched_by {
            Voucher::Server => *name == actor.id,
            Voucher::Host => authors.permission == Some(Permission::Review),
        };
        let may = authors.permission.is_some_and(|permission| role.may(permission));
        if is_named && may && role.actor_kind() == actor.kind { Ok(()) } else { Err(Fault::WrongKey) }
    }

    fn notice(&mut self, event: &VerifiedEvent, notice: Notice) -> Result<(), Fault> {
        match notice {
            Notice::PolicyActivated(id) => {
                if id.version.checked_sub(1) != Some(self.policy.latest().map_or(0, |latest| latest.version))
                {
                    return Err(Fault::OutOfOrder);
                }
                self.approvals.clear();
                self.policy.clear();
                self.policy.add(id, event)?;
            }
            Notice::KeyCreated { id, name, role } => _ = self.keys.insert(id, (name, role)),
            Notice::PasskeyEnrolled(enrolment) => self.reviewers.enrol(event, &enrolment)?,
            Notice::KeyRevoked { id } => _ = self.keys.remove(&id),
            Notice::HaltStarted { agent } => _ = self.halts.insert(agent),
            Notice::HaltLifted { agent } => _ = self.halts.remove(&agent),
            Notice::InputReceived { session, source, labels } => {
                self.sessions.mark(session, &labels);
                if !matches!(source, Channel::History | Channel::Memory) {
                    self.sessions.add_input(event.body().subject.clone(), session);
                }
            }
            Notice::LabelsCleared { of } => self.sessions.clear(&of),
            Notice::RollbackDetected { .. } => self.tally.rollbacks += 1,
            Notice::WorkspaceCreated { .. }
            | Notice::KeyRotated { .. }
            | Notice::ModelCompleted(_)
            | Notice::PipelineRan(_)
            | Notice::DefinitionPinned(_)
            | Notice::DefinitionChanged(_) => {}
        }
        Ok(())
    }

    fn step(&mut self, event: &VerifiedEvent, link: Link, step: &Step) -> Result<(), Fault> {
        let id = &event.body().subject;
        if let Step::DecisionCreated(Subject { undoes: Some(original), .. }) = step
            && !self.trails.get(original).and_then(Trail::action).is_some_and(Action::took_effect)
        {
            return Err(Fault::WrongFacts);
        }
        let trail = match self.trails.entry(id.clone()) {
            Entry::Occupied(trail) => trail.into_mut(),
            Entry::Vacant(vacancy) => {
                vacancy.insert(Trail::start(event, link, step)?);
                self.tally.actions += 1;
                return Ok(());
            }
        };
        let held = trail.action().and_then(Action::held_key);
        let proposed_under = trail.action().map(|action| action.judgement().facts.labels.clone());
        let replay = trail.follow(event, link, step, &self.policy)?;
        let action = trail.action().ok_or(Fault::Unjudged)?;
        let (agent, judgement) = (action.agent().to_owned(), action.judgement().clone());
        let holds = action.held_key();
        let subject = action.subject().clone();
        let call = (subject.session, subject.digest);
        if action.unlocks() {
            self.returned.insert((subject.session, subject.tool.clone()));
        }

        match step {
            Step::PolicyEvaluated(_) => {
                self.check_current(&agent, &subject, &judgement)?;
                self.check_labels(&subject, &judgement.facts, proposed_under)?;
                self.count_verdict(&judgement, replay)?;
            }
            Step::ToolRequested { labels, .. } => {
                self.check_current(&agent, &subject, &judgement)?;
                if let Some(labels) = labels {
                    if self
                        .policy
                        .latest_disclosed()
                        .is_some_and(|policy| policy.marks(&subject.tool) != *labels)
                    {
                        return Err(Fault::WrongFacts);
                    }
                    self.sessions.mark(subject.session, labels);
                }
                self.tally.claims += 1;
                self.tally.unenforced += u64::from(!judgement.verdict.enforced);
            }

            Step::HumanApproved(approval) => {
                self.reviewers.check(event, approval)?;
                if approval.uses > 1 {
                    self.approvals
                        .insert(call, Reuse { seq: event.seq(), approval: approval.clone(), number: 1 });
                }
            }
            Step::HumanRejected { .. } | Step::ActionCancelled {} => _ = self.approvals.remove(&call),
            Step::ApprovalReused(reuse) => match self.approvals.insert(call, reuse.clone()) {
                Some(last) if Reuse { number: last.number + 1, ..last.clone() } == *reuse => {}
                _ => return Err(Fault::UnknownApproval),
            },
            _ => {}
        }
        match (held, holds) {
            (None, Some(key)) => *self.holders.entry(key).or_default() += 1,
            (Some(key), None) => *self.holders.entry(key).or_insert(1) -= 1,
            (None, None) | (Some(_), Some(_)) => {}
        }
        Ok(())
    }

    /// A verdict, and a claim under it, must rest on the policy and the facts of that moment.
    fn check_current(&self, agent: &str, subject: &Subject, judgement: &Judgement) -> Result<(), Fault> {
        if self.policy.latest() != Some(judgement.policy) {
            return Err(Fault::StalePolicy);
        }
        let facts = Facts {
            halted: self.halts.contains(&None) || self.halts.contains(&Some(agent.to_owned())),
            once_spent: judgement
                .once
                .is_some_and(|once| self.holders.get(&once).is_some_and(|holders| *holders > 0)),
            // Only a disclosed policy says what a tool requires.
            premature: self.policy.latest_disclosed().map_or(judgement.facts.premature, |policy| {
                let has_returned = |tool: &String| self.returned.contains(&(subject.session, tool.clone()));
                subject.undoes.is_none()
                    && !policy.document().requirements(&subject.tool).iter().all(has_returned)
            }),
            ..judgement.facts.clone()
        };
        if facts == judgement.facts { Ok(()) } else { Err(Fault::WrongFacts) }
    }

    /// A first verdict has its session's labels, and a later one keeps them.
    fn check_labels(
        &self,
        subject: &Subject,
        facts: &Facts,
        proposed_under: Option<Labels>,
    ) -> Result<(), Fault> {
        let (session, policy) = (&subject.session, self.policy.latest_disclosed());
        let is_labelled = proposed_under
            .map_or_else(|| self.sessions.has(session, &facts.labels), |labels| labels == facts.labels);
        let is_borne_out =
            |origin| self.sessions.bears_out(session, origin, policy, |id| self.trails.get(id)?.action());
        if is_labelled && facts.origins.iter().all(is_borne_out) { Ok(()) } else { Err(Fault::WrongFacts) }
    }

    fn count_verdict(&mut self, judgement: &Judgement, replay: Option<Replay>) -> Result<(), Fault> {
        self.tally.verdicts += 1;
        let Some(Replay::Same { once }) = replay else { return Ok(()) };
        self.tally.replayed += 1;
        match once.zip(judgement.once) {
            Some((key, name)) if *self.once_names.entry(key).or_insert(name) != name => {
                Err(Fault::WrongFacts)
            }
            _ => Ok(()),
        }
    }
}
