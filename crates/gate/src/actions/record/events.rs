//! Appends an action's events, and keeps their positions in the chain.

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::{Actor, Link};
use wardkey_ledger::{Draft, Private, Transaction};
use wardkey_policy::record::{Approval, Record, Step};

use crate::{ActionId, Result};

/// The positions in the chain of an action's events, and of the events that it depends on.
#[derive(Debug, Serialize, Deserialize)]
pub struct Events {
    /// The link that the next event will sign.
    pub(super) next: Link,
    /// The action's own events, in order.
    pub all: Vec<u64>,
    /// The events that the action depends on: policy activations, passkey enrolments and a reused
    /// approval.
    pub related: Vec<u64>,
    /// The latest verdict.
    pub(crate) verdict: u64,
    /// The approval or rejection that answered the action. A reused approval is another action's
    /// event.
    pub review: Option<u64>,
    /// The tool's result.
    pub(crate) result: Option<u64>,
    /// Receipts, outcomes and reconciliations.
    pub(crate) observations: Vec<u64>,
}

impl Events {
    /// The positions for an action that has no events yet, under the policy that was activated at
    /// `policy_seq`.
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

    /// Appends the event for `step`, linked to the action's previous event, and returns its
    /// position.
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
            Step::HumanRejected { .. } | Step::EndUserAnswered(_) => self.review = Some(seq),
            Step::HumanApproved(approval) => self.set_approval(seq, &approval),
            Step::ApprovalReused(reuse) => {
                self.set_approval(reuse.seq, &reuse.approval);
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

    /// Makes the approval at `seq` the action's review, and relates the enrolment of the passkey
    /// that signed it.
    fn set_approval(&mut self, seq: u64, approval: &Approval) {
        self.review = Some(seq);
        if let Some(signed) = &approval.signed {
            self.relate(signed.enrolment);
        }
    }

    /// Adds `seq` to the related events, unless it is there already.
    pub(super) fn relate(&mut self, seq: u64) {
        if !self.related.contains(&seq) {
            self.related.push(seq);
        }
    }
}
