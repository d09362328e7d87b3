//! The state machine of an action. The gate records only steps that [`Action::apply`] accepts, and
//! the verifier accepts only evidence whose steps it accepts.

mod approval;
mod queries;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_evidence::Timestamp;
use wardkey_evidence::event::{Actor, ActorKind};

use crate::document::Access;
use crate::record::{Judgement, Outcome, Status, Step, Subject};
use crate::{Approver, Decision};

pub use approval::Remembered;
pub use queries::EvidenceKind;

crate::worded! {
    /// Where an action stands.
    State {
        /// The policy refused it.
        Denied = "denied",
        /// It waits for a reviewer, or for its end user.
        Pending = "pending",
        /// A reviewer or its end user refused it.
        Rejected = "rejected",
        /// Nobody reviewed or claimed it in time.
        Expired = "expired",
        /// It was withdrawn before a claim.
        Cancelled = "cancelled",
        /// It may be claimed.
        Allowed = "allowed",
        /// One attempt holds the right to run it.
        Claimed = "claimed",
        /// The tool returned.
        Returned = "returned",
        /// The tool threw.
        Failed = "failed",
        /// No result came in time.
        Unknown = "unknown",
        /// Somebody found out what a failed or silent call did.
        Reconciled = "reconciled",
    }
}

crate::worded! {
    /// What a call that did not return did to the world.
    Effect {
        /// Nobody knows yet.
        Unknown = "unknown",
        /// Nothing.
        None = "none",
        /// What it was meant to.
        Happened = "happened",
    }
}

/// An action that has been proposed, but not judged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposed {
    agent: String,
    subject: Subject,
    created_at: Timestamp,
}

/// All that the steps so far say of an action.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Action {
    agent: String,
    subject: Subject,
    created_at: Timestamp,
    judgement: Judgement,
    state: State,
    /// The deadline of the current state, if it has one.
    due: Option<Timestamp>,
    reviewed: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    approvers: Vec<Approver>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_approved_by_end_user: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    remembered: Option<Remembered>,
    claim: Option<Hash>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    released: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    dispatched: bool,
    status: Option<Status>,
    effect: Option<Effect>,
    has_receipt: bool,
    /// The latest outcome that was observed.
    outcome: Option<Outcome>,
    erased: bool,
}

/// Why a step cannot follow those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Violation {
    #[error("its actor may not take that step")]
    WrongActor,
    #[error("the reviewer is the proposer")]
    SelfReview,
    #[error("the rule asks for other reviewers, each with a key of their own")]
    NotAsked,
    #[error("the policy asks a reviewer about this call, and not its end user")]
    NotForEndUser,
    #[error("the rule asks for an approval that a passkey signs")]
    Unsigned,
    #[error("the action is {0}")]
    WrongState(State),
    #[error("it names another call than the action's")]
    WrongCall,
    #[error("it names another claim than the one granted")]
    WrongClaim,
    #[error("the action already has a result")]
    SecondResult,
    #[error("an observer last saw the call succeed, so it cannot be said to have had no effect")]
    SeenToSucceed,
    #[error("the approval covers more uses or more time than the verdict allows")]
    BeyondTerms,
    #[error("it ignores the action's deadline")]
    Untimely,
}

impl Proposed {
    /// Takes an action's first step, `decision_created`.
    pub fn new(subject: Subject, actor: &Actor, at: Timestamp) -> Result<Self, Violation> {
        ensure(
            Step::DecisionCreated(subject.clone())
                .authors()
                .admit(actor),
            Violation::WrongActor,
        )?;
        Ok(Self {
            agent: actor.id.clone(),
            subject,
            created_at: at,
        })
    }

    /// Takes an action's second step, `policy_evaluated`.
    pub fn judge(
        self,
        judgement: Judgement,
        actor: &Actor,
        at: Timestamp,
    ) -> Result<Action, Violation> {
        let mut action = Action {
            agent: self.agent,
            subject: self.subject,
            created_at: self.created_at,
            state: State::Allowed,
            due: Some(at.plus_seconds(judgement.verdict.terms.claim_seconds)),
            judgement: judgement.clone(),
            reviewed: false,
            approvers: Vec::new(),
            is_approved_by_end_user: false,
            remembered: None,
            claim: None,
            released: false,
            dispatched: false,
            status: None,
            effect: None,
            has_receipt: false,
            outcome: None,
            erased: false,
        };
        action.apply(&Step::PolicyEvaluated(judgement), actor, at)?;
        Ok(action)
    }
}

impl Action {
    /// Applies `step` to the action. A step that is refused changes nothing.
    pub fn apply(&mut self, step: &Step, actor: &Actor, at: Timestamp) -> Result<(), Violation> {
        ensure(
            step.authors().admit(actor) && self.is_party(step, actor),
            Violation::WrongActor,
        )?;
        let is_lapse = matches!(step, Step::ActionExpired {} | Step::ResultOverdue {});
        ensure(
            self.overdue_step(at).is_some() == is_lapse,
            Violation::Untimely,
        )?;

        match step {
            Step::DecisionCreated(_) => self.require(&[])?,
            Step::PolicyEvaluated(judgement) => self.rejudge(judgement, at)?,
            Step::HumanApproved(approval) => self.approve(approval, actor, at)?,
            Step::EndUserAnswered(answer) => self.take_answer(answer, at)?,
            Step::ApprovalReused(reuse) => self.reuse(reuse, at)?,
            Step::HumanRejected { digest } => self.reject(*digest, actor)?,
            Step::ToolRequested {
                digest,
                claim,
                released,
                dispatched,
                ..
            } => {
                self.require(&[State::Allowed])?;
                ensure(*digest == self.subject.digest, Violation::WrongCall)?;
                self.claim = Some(*claim);
                self.released = *released;
                self.dispatched = *dispatched;
                let due = at.plus_seconds(self.judgement.verdict.terms.result_seconds);
                self.enter(State::Claimed, (!released).then_some(due));
            }
            Step::ToolResult {
                claim,
                status,
                harmless,
            } => self.settle(claim, *status, *harmless)?,
            Step::ToolExecuted {} => {
                self.require_claim()?;
                self.has_receipt = true;
            }
            Step::OutcomeObserved { status } => {
                self.require_claim()?;
                self.outcome = Some(*status);
            }
            Step::ActionExpired {} => {
                self.require(&[State::Pending, State::Allowed])?;
                self.enter(State::Expired, None);
            }
            Step::ResultOverdue {} | Step::DispatchLost {} => {
                self.require(&[State::Claimed])?;
                self.effect = Some(self.presumed_effect());
                self.enter(State::Unknown, None);
            }
            Step::ActionCancelled {} => {
                self.require(&[State::Pending, State::Allowed])?;
                self.enter(State::Cancelled, None);
            }
            Step::ActionReconciled { happened } => self.reconcile(*happened)?,
            Step::PayloadErased {} => {
                ensure(!self.is_unclaimed(), Violation::WrongState(self.state))?;
                self.erased = true;
            }
        }
        Ok(())
    }

    /// Whether `actor` may take `step` for this action. Only the server reports on a call that it
    /// dispatched, and it reports on no other. An agent acts only on its own actions, and never on
    /// an undo.
    fn is_party(&self, step: &Step, actor: &Actor) -> bool {
        let is_server = actor.kind == ActorKind::System;
        let is_undo = self.subject.undoes.is_some();
        let is_stranger = actor.kind == ActorKind::Agent && (is_undo || actor.id != self.agent);
        !is_stranger
            && match step {
                Step::ToolRequested {
                    dispatched,
                    released,
                    ..
                } => is_server == is_undo && if *dispatched { !released } else { !is_undo },
                Step::ToolResult { .. } | Step::DispatchLost {} => is_server == self.dispatched,
                Step::ToolExecuted {} => !is_server || self.dispatched,
                _ => true,
            }
    }

    /// The step that records a missed deadline, if one has passed by `now`. It must come before any
    /// other step.
    pub fn overdue_step(&self, now: Timestamp) -> Option<Step> {
        self.due.filter(|due| *due <= now)?;
        Some(if self.state == State::Claimed {
            Step::ResultOverdue {}
        } else {
            Step::ActionExpired {}
        })
    }

    /// Applies a new verdict, since each claim is judged afresh. If the verdict asks for review, an
    /// earlier approval of this very call still counts, provided that it meets the new quorum.
    fn rejudge(&mut self, judgement: &Judgement, at: Timestamp) -> Result<(), Violation> {
        self.require(&[State::Allowed])?;
        self.judgement = judgement.clone();
        self.reconsider_review();
        match judgement.verdict.effective() {
            Decision::Deny => self.enter(State::Denied, None),
            Decision::Review if !self.reviewed => {
                self.enter(
                    State::Pending,
                    Some(at.plus_seconds(judgement.verdict.terms.review_seconds)),
                );
            }
            Decision::Review | Decision::Allow => {}
        }
        Ok(())
    }

    /// Records the tool's result. A result that comes after a reconciliation is kept, but does not
    /// overrule it.
    fn settle(&mut self, claim: &Hash, status: Status, harmless: bool) -> Result<(), Violation> {
        self.require_claim()?;
        ensure(self.claim == Some(*claim), Violation::WrongClaim)?;
        ensure(self.status.is_none(), Violation::SecondResult)?;
        self.status = Some(status);
        if self.state != State::Reconciled {
            let (state, effect) = match status {
                Status::Returned => (State::Returned, None),
                Status::Failed if harmless => (State::Failed, Some(Effect::None)),
                Status::Failed => (State::Failed, Some(self.presumed_effect())),
            };
            self.effect = effect;
            self.enter(state, None);
        }
        Ok(())
    }

    /// Records whether the call took effect. "No effect" lets the call run again, so it may not
    /// overrule an observer, and it can be corrected later.
    fn reconcile(&mut self, happened: bool) -> Result<(), Violation> {
        let is_correction =
            happened && self.state == State::Reconciled && self.effect == Some(Effect::None);
        ensure(
            is_correction
                || self.is_released_without_result()
                || matches!(self.state, State::Failed | State::Unknown),
            Violation::WrongState(self.state),
        )?;
        ensure(
            happened || self.outcome != Some(Outcome::Succeeded),
            Violation::SeenToSucceed,
        )?;
        self.effect = Some(if happened {
            Effect::Happened
        } else {
            Effect::None
        });
        self.enter(State::Reconciled, None);
        Ok(())
    }

    /// The effect of a call that failed or never reported: none for a read, and unknown for a
    /// write.
    fn presumed_effect(&self) -> Effect {
        match self.judgement.verdict.terms.access {
            Access::Read => Effect::None,
            Access::Write => Effect::Unknown,
        }
    }

    fn enter(&mut self, state: State, due: Option<Timestamp>) {
        self.state = state;
        self.due = due;
    }

    fn require(&self, states: &[State]) -> Result<(), Violation> {
        ensure(
            states.contains(&self.state),
            Violation::WrongState(self.state),
        )
    }

    fn require_claim(&self) -> Result<(), Violation> {
        ensure(self.claim.is_some(), Violation::WrongState(self.state))
    }
}

fn ensure(holds: bool, violation: Violation) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(violation) }
}
