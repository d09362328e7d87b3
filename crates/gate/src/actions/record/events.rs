//! Where an action's events are.

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::{Actor, Link};
use wardkey_ledger::{Draft, Private, Transaction};
use wardkey_policy::record::{Approval, Record, Step};

use crate::{ActionId, Result};

/// Positions in the chain.
#[derive(Debug, Serialize, Deserialize)]
pub struct Events {
    /// The link that the next event will sign.
    pub(super) next: Link,
    /// The action's own, in order.
    pub all: Vec<u64>,
    /// The policies, passkeys and reused approval that it rests on.
    pub related: Vec<u64>,
    pub(crate) verdict: u64,
    /// It may be another action's.
    pub review: Option<u64>,
    pub(crate) result: Option<u64>,
    /// Receipts, outcomes and reconciliations.
    pub(crate) observations: Vec<u64>,
}

impl Events {
    /// None yet, under the policy that was activated at `policy_seq`.
    pub(super) fn under(policy_seq: u64) -> Self {
        Self {
            next: Link::FIRST,
            all: Vec::new(),
            related: vec![policy_seq],
            verdict: 0,
            review: None,
            result: None,
            observations: Vec::new(),
        }
    }

    pub(super) fn append(
        &mut self,
        tx: &mut Transaction<'_>,
        id: &ActionId,
        step: Step,
        actor: Actor,
        private: Option<Private>,
    ) -> Result<u64> {
        let (event_type, readable) = Record::Step(self.next, step.clone()).to_parts()?;
        let appended = tx.append(Draft {
            subject: id.to_string(),
            event_type,
            actor,
            readable,
            private,
        })?;
        let seq = appended.seq;
        self.next = self.next.next(appended.chain_hash);
        self.all.push(seq);
        match step {
            Step::PolicyEvaluated(_) => self.verdict = seq,
            Step::HumanRejected { .. } => self.review = Some(seq),
            Step::HumanApproved(approval) => self.rest_on(seq, &approval),
            Step::ApprovalReused(reuse) => {
                self.rest_on(reuse.seq, &reuse.approval);
                self.relate(reuse.seq);
            }
            Step::ToolResult { .. } => self.result = Some(seq),
            Step::ToolExecuted {}
            | Step::OutcomeObserved { .. }
            | Step::ActionReconciled { .. } => self.observations.push(seq),
            _ => {}
        }
        Ok(seq)
    }

    fn rest_on(&mut self, seq: u64, approval: &Approval) {
        self.review = Some(seq);
        approval
            .signed
            .iter()
            .for_each(|signed| self.relate(signed.enrolment));
    }

    pub(super) fn relate(&mut self, seq: u64) {
        if !self.related.contains(&seq) {
            self.related.push(seq);
        }
    }
}
