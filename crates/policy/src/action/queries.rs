//! Queries on an action's state: which calls it deduplicates, which key it holds, and which
//! evidence it lacks.

use wardkey_evidence::{Hash, Timestamp};

use super::{Action, Effect, State};
use crate::document::Access;
use crate::record::{Judgement, Outcome, Status, Subject};

crate::worded! {
    /// A kind of evidence that an action can have.
    #[expect(missing_docs, reason = "each is the event of that name")]
    EvidenceKind {
        Decision = "decision",
        Verdict = "verdict",
        Review = "review",
        Claim = "claim",
        Result = "result",
        Reconciliation = "reconciliation",
        Receipt = "receipt",
        Outcome = "outcome",
    }
}

impl Action {
    /// Whether the action may still come to be claimed.
    pub fn is_unclaimed(&self) -> bool {
        matches!(self.state, State::Pending | State::Allowed)
    }

    /// Whether the model gateway released the call to a client that has not said what came of it.
    pub fn is_released_without_result(&self) -> bool {
        self.released && self.state == State::Claimed
    }

    /// Whether the server ran the action's tool.
    pub fn is_dispatched(&self) -> bool {
        self.dispatched
    }

    /// The name of the key that proposed the action.
    pub fn agent(&self) -> &str {
        &self.agent
    }

    /// What the action calls.
    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    /// When the action was proposed.
    pub fn created_at(&self) -> Timestamp {
        self.created_at
    }

    /// The action's latest verdict.
    pub fn judgement(&self) -> &Judgement {
        &self.judgement
    }

    /// The action's current state.
    pub fn state(&self) -> State {
        self.state
    }

    /// The deadline of the current state, if it has one.
    pub fn due(&self) -> Option<Timestamp> {
        self.due
    }

    /// The hash of the token that claimed the action.
    pub fn claim(&self) -> Option<Hash> {
        self.claim
    }

    /// How the action's tool ended, if that was reported.
    pub fn status(&self) -> Option<Status> {
        self.status
    }

    /// What the action did, if it was claimed and did not simply return.
    pub fn effect(&self) -> Option<Effect> {
        self.effect
    }

    /// The latest outcome that was observed.
    pub fn outcome(&self) -> Option<Outcome> {
        self.outcome
    }

    /// Whether the action's payloads were erased.
    pub fn is_erased(&self) -> bool {
        self.erased
    }

    /// Whether the action stands in the way of the same write under a new call id, which then joins
    /// it or is held. `is_repeat` is true within this action's run, unless the tool may be
    /// repeated.
    pub fn deduplicates(&self, is_repeat: bool) -> bool {
        match self.state {
            // A released claim has no deadline, so it would otherwise block its call for ever.
            State::Claimed if self.released => is_repeat,
            State::Pending | State::Allowed | State::Claimed => true,
            State::Failed | State::Unknown => {
                self.effect != Some(Effect::None) || self.is_disputed()
            }
            State::Rejected | State::Returned => is_repeat,
            State::Reconciled => {
                self.is_disputed() || is_repeat && self.effect == Some(Effect::Happened)
            }
            State::Denied | State::Expired | State::Cancelled => false,
        }
    }

    /// Whether the action is known to have done what it was meant to.
    pub fn took_effect(&self) -> bool {
        self.state == State::Returned || self.effect == Some(Effect::Happened)
    }

    /// Whether the action meets another tool's `requires`, for its session.
    pub fn unlocks(&self) -> bool {
        self.judgement.verdict.terms.required && self.status == Some(Status::Returned)
    }

    /// The `once` key that the action holds.
    pub fn held_key(&self) -> Option<Hash> {
        let is_freed = self.state == State::Reconciled && self.effect == Some(Effect::None);
        self.judgement
            .once
            .filter(|_| self.claim.is_some() && !is_freed)
    }

    /// The evidence that the action has, and the evidence that is still to come.
    pub fn evidence_kinds(&self) -> (Vec<EvidenceKind>, Vec<EvidenceKind>) {
        let may_act =
            self.is_unclaimed() || self.claim.is_some() && self.effect != Some(Effect::None);
        let may_write = may_act && self.judgement.verdict.terms.access == Access::Write;
        let awaits_result =
            self.is_unclaimed() || matches!(self.state, State::Claimed | State::Unknown);
        let is_open = self.is_unsettled();
        let all = [
            (EvidenceKind::Decision, true, true),
            (EvidenceKind::Verdict, true, true),
            (
                EvidenceKind::Review,
                self.reviewed,
                self.state == State::Pending,
            ),
            (
                EvidenceKind::Claim,
                self.claim.is_some(),
                self.is_unclaimed(),
            ),
            (EvidenceKind::Result, self.status.is_some(), awaits_result),
            (
                EvidenceKind::Reconciliation,
                self.state == State::Reconciled && !is_open,
                is_open,
            ),
            (EvidenceKind::Receipt, self.has_receipt, may_write),
            (EvidenceKind::Outcome, self.outcome.is_some(), may_write),
        ];
        let present = all
            .iter()
            .filter(|(_, present, _)| *present)
            .map(|(kind, ..)| *kind);
        let missing = all
            .iter()
            .filter(|(_, present, wanted)| !present && *wanted)
            .map(|(kind, ..)| *kind);
        (present.collect(), missing.collect())
    }

    /// Whether somebody must still find out what the action did.
    pub fn is_unsettled(&self) -> bool {
        self.effect == Some(Effect::Unknown) || self.is_disputed()
    }

    /// Whether the action was claimed, nobody is known to be running it, and what it did is not
    /// known.
    pub fn is_in_doubt(&self) -> bool {
        self.is_unsettled() || self.is_released_without_result()
    }

    /// Whether the claimant, an observer or a person has said that the action succeeded.
    pub fn is_said_to_succeed(&self) -> bool {
        self.status == Some(Status::Returned)
            || self.outcome == Some(Outcome::Succeeded)
            || self.effect == Some(Effect::Happened)
    }

    /// Whether a write that was said to have had no effect has since been reported to succeed.
    pub fn is_disputed(&self) -> bool {
        self.is_said_to_succeed()
            && self.effect == Some(Effect::None)
            && self.judgement.verdict.terms.access == Access::Write
    }
}
