//! The steps by which reviewers and end users answer a held action.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Timestamp;
use wardkey_evidence::event::{Actor, Voucher};

use super::{Action, State, Violation, ensure};
use crate::document::Ask;
use crate::record::{Approval, EndUserAnswer, PolicyId, Remember, Reuse};
use crate::{Approver, CallDigest, Cause, Decision, Demand};

/// The terms on which an action's approval vouches for its targets in later calls.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Remembered {
    /// The policy that the approval was given under. Another could have other `targets`.
    pub policy: PolicyId,
    /// When it lapses. Absent: it lasts as long as the session.
    pub until: Option<Timestamp>,
    /// Whether whoever approved was told that the call could send private data out.
    pub discloses: bool,
}

impl Action {
    /// The terms on which the action's approval was remembered, whether or not they still hold.
    pub fn remembered(&self) -> Option<Remembered> {
        self.remembered
    }

    /// [`Self::remembered`], if the approval still stands and vouches at `now` under `policy`.
    pub fn remembered_at(&self, now: Timestamp, policy: PolicyId) -> Option<Remembered> {
        let stands = self.state == State::Allowed || self.claim.is_some();
        self.remembered.filter(|terms| {
            stands && terms.policy == policy && terms.until.is_none_or(|until| now < until)
        })
    }

    /// Whether remembering an approval could let a later call pass. It lifts only holds by label.
    pub fn is_worth_remembering(&self) -> bool {
        matches!(
            self.judgement.verdict.cause,
            Cause::Untrusted | Cause::Private
        ) && self
            .judgement
            .facts
            .origins
            .iter()
            .any(|origin| origin.target)
    }

    /// Whether the action is pending, and its end user may answer it.
    pub fn awaits_end_user(&self) -> bool {
        self.state == State::Pending && self.judgement.verdict.ask == Ask::EndUser
    }

    /// The reviewers who have approved the action with keys of their own, in order.
    pub fn approvers(&self) -> &[Approver] {
        &self.approvers
    }

    /// The demands of the verdict's quorum that are not met yet.
    pub fn lacking(&self) -> Vec<Demand> {
        self.judgement.verdict.quorum.lacking(&self.approvers)
    }

    /// Says in words which approvals the quorum still needs, while the action is pending.
    pub fn needs(&self) -> Option<String> {
        let demands = Vec::from_iter(self.lacking().iter().map(Demand::to_string)).join(" and ");
        let how = if self.judgement.verdict.quorum.passkey {
            ", signing with a passkey"
        } else {
            ""
        };
        (self.state == State::Pending && !demands.is_empty()).then(|| demands + how)
    }

    /// Checks that an approval by the reviewer `name`, who is in these groups of the company's provider,
    /// would count now.
    pub fn admits_approval(&self, name: &str, groups: &BTreeSet<String>) -> Result<(), Violation> {
        ensure(name != self.agent, Violation::SelfReview)?;
        self.require(&[State::Pending])?;
        let is_new = self.approvers.iter().all(|approver| approver.name != name);
        let counts = is_new
            && self
                .lacking()
                .iter()
                .any(|demand| demand.admits(name, groups));
        ensure(
            counts || self.judgement.verdict.quorum.is_empty(),
            Violation::NotAsked,
        )
    }

    pub(super) fn approve(
        &mut self,
        approval: &Approval,
        reviewer: &Actor,
        at: Timestamp,
    ) -> Result<(), Violation> {
        self.require_review(approval.digest, reviewer)?;
        let verdict = &self.judgement.verdict;
        let is_own_key = reviewer.vouched_by == Voucher::Server;
        let is_timely = approval.expires_at == at.plus_seconds(verdict.terms.claim_seconds);
        ensure(
            is_timely && approval.uses <= verdict.terms.uses,
            Violation::BeyondTerms,
        )?;
        self.require_cover(approval, 1, at)?;
        let groups = approval
            .identity
            .as_ref()
            .map(|identity| identity.groups.clone())
            .unwrap_or_default();
        self.admits_approval(&reviewer.id, &groups)?;
        // A quorum or a signature needs the reviewer's own key, since a host's key could name any
        // number of people.
        ensure(
            is_own_key || verdict.quorum.is_empty() && approval.signed.is_none(),
            Violation::NotAsked,
        )?;
        match &approval.signed {
            Some(signed) => ensure(
                self.judgement.hash().ok() == Some(signed.verdict),
                Violation::WrongCall,
            )?,
            None => ensure(!verdict.quorum.passkey, Violation::Unsigned)?,
        }
        if is_own_key {
            self.approvers.push(Approver {
                name: reviewer.id.clone(),
                key: reviewer.key.clone(),
                signed: approval.signed.is_some(),
                remembers: approval.remember.is_some(),
                groups,
            });
        }
        if self.lacking().is_empty() {
            self.allow(approval.expires_at);
            let is_unanimous = self.approvers.iter().all(|approver| approver.remembers);
            self.remember(approval.remember.filter(|_| is_unanimous), at);
        }
        Ok(())
    }

    pub(super) fn take_answer(
        &mut self,
        answer: &EndUserAnswer,
        at: Timestamp,
    ) -> Result<(), Violation> {
        ensure(answer.digest == self.subject.digest, Violation::WrongCall)?;
        self.require(&[State::Pending])?;
        ensure(self.awaits_end_user(), Violation::NotForEndUser)?;
        if answer.approved {
            self.allow(at.plus_seconds(self.judgement.verdict.terms.claim_seconds));
            self.is_approved_by_end_user = true;
            self.remember(answer.remember, at);
        } else {
            self.reviewed = true;
            self.enter(State::Rejected, None);
        }
        Ok(())
    }

    pub(super) fn reuse(
        &mut self,
        Reuse {
            approval, number, ..
        }: &Reuse,
        at: Timestamp,
    ) -> Result<(), Violation> {
        self.require(&[State::Pending])?;
        ensure(
            *number > 1 && self.judgement.verdict.quorum.is_empty(),
            Violation::BeyondTerms,
        )?;
        self.require_cover(approval, *number, at)?;
        self.allow(approval.expires_at);
        Ok(())
    }

    pub(super) fn reject(&mut self, digest: CallDigest, reviewer: &Actor) -> Result<(), Violation> {
        self.require_review(digest, reviewer)?;
        self.reviewed = true;
        self.enter(State::Rejected, None);
        Ok(())
    }

    /// Reopens the review if the latest verdict asks for more than the one that was approved. The
    /// approvals that still count stay.
    pub(super) fn reconsider_review(&mut self) {
        let verdict = &self.judgement.verdict;
        let needs_a_reviewer = verdict.decision == Decision::Review && verdict.ask == Ask::Reviewer;
        if !self.lacking().is_empty() || self.is_approved_by_end_user && needs_a_reviewer {
            self.reviewed = false;
            self.is_approved_by_end_user = false;
            self.approvers
                .retain(|approver| approver.signed || !self.judgement.verdict.quorum.passkey);
        }
    }

    fn allow(&mut self, until: Timestamp) {
        self.reviewed = true;
        self.enter(State::Allowed, Some(until));
    }

    fn remember(&mut self, remember: Option<Remember>, at: Timestamp) {
        self.remembered = remember.map(|remember| Remembered {
            policy: self.judgement.policy,
            until: match remember {
                Remember::Session => None,
                Remember::Seconds(seconds) => Some(at.plus_seconds(seconds)),
            },
            discloses: self.judgement.verdict.discloses,
        });
    }

    /// Checks that `approval` is for this call and session, and allows use number `number` at `at`.
    fn require_cover(
        &self,
        approval: &Approval,
        number: u32,
        at: Timestamp,
    ) -> Result<(), Violation> {
        ensure(
            approval.digest == self.subject.digest && approval.session == self.subject.session,
            Violation::WrongCall,
        )?;
        let uses = approval.uses.min(self.judgement.verdict.terms.uses);
        ensure(
            number <= uses && at < approval.expires_at,
            Violation::BeyondTerms,
        )
    }

    fn require_review(&self, digest: CallDigest, reviewer: &Actor) -> Result<(), Violation> {
        ensure(reviewer.id != self.agent, Violation::SelfReview)?;
        ensure(digest == self.subject.digest, Violation::WrongCall)?;
        self.require(&[State::Pending])
    }
}
