//! The steps by which reviewers answer a held action.

use wardkey_evidence::Timestamp;
use wardkey_evidence::event::{Actor, Voucher};

use super::{Action, State, Violation, ensure};
use crate::record::{Approval, Reuse};
use crate::{Approver, CallDigest, Demand};

impl Action {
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

    /// Checks that an approval by the reviewer `name` would count now.
    pub fn admits_approval(&self, name: &str) -> Result<(), Violation> {
        ensure(name != self.agent, Violation::SelfReview)?;
        self.require(&[State::Pending])?;
        let is_new = self.approvers.iter().all(|approver| approver.name != name);
        let counts = is_new && self.lacking().iter().any(|demand| demand.admits(name));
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
        self.admits_approval(&reviewer.id)?;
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
            });
        }
        if self.lacking().is_empty() {
            self.allow(approval);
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
        self.allow(approval);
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
        if !self.lacking().is_empty() {
            self.reviewed = false;
            self.approvers
                .retain(|approver| approver.signed || !self.judgement.verdict.quorum.passkey);
        }
    }

    fn allow(&mut self, approval: &Approval) {
        self.reviewed = true;
        self.enter(State::Allowed, Some(approval.expires_at));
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
