//! A person's decisions on an action: reviewing a held call, and reconciling a call whose effect is
//! in doubt.

use wardkey_evidence::event::{Actor, Voucher};
use wardkey_policy::Permission;
use wardkey_policy::action::{Effect, State};
use wardkey_policy::record::Step;

use crate::actions::approvals::{approve, reusable_approval_key};
use crate::actions::remembered;
use crate::notices::remark;
use crate::{
    ActionId, Caller, GateError, PeopleOperations, Result, Review, ReviewDecision, Summary, limits,
};

impl PeopleOperations<'_> {
    /// Approves or rejects a pending action. The same answer again changes nothing.
    pub async fn review(self, caller: &Caller, id: ActionId, review: Review) -> Result<Summary> {
        limits::reason(&review.reason)?;
        limits::remark("message", review.message.as_deref().unwrap_or_default())?;
        remembered::require_approval(review.remember, review.decision)?;
        let policies = self.gate.policies.clone();
        if let Some(name) = review.reviewer.as_deref() {
            limits::name("reviewer", name)?;
        }
        self.gate
            .update(caller, Permission::Review, id, move |tx, caller, record| {
                let action = record.action();
                if caller.name() == action.agent() {
                    return Err(GateError::SelfReview);
                }
                if review.digest != action.subject().digest {
                    return Err(GateError::CallMismatch);
                }
                let has_approved = action
                    .approvers()
                    .iter()
                    .any(|approver| approver.name == caller.name());
                let is_repeat = match (review.decision, action.state()) {
                    (decision, State::Rejected) => decision == ReviewDecision::Reject,
                    (ReviewDecision::Approve, State::Pending) => has_approved,
                    (decision, _) => {
                        decision == ReviewDecision::Approve && record.events().review.is_some()
                    }
                };
                if is_repeat {
                    return remembered::accept_repeat(review.remember, action);
                }
                let actor = match &review.reviewer {
                    Some(person) => Actor {
                        id: person.clone(),
                        vouched_by: Voucher::Host,
                        ..caller.actor()
                    },
                    None => caller.actor(),
                };
                match review.decision {
                    ReviewDecision::Approve => {
                        let policy = policies.active(tx)?.policy;
                        approve(tx, caller, record, review, actor, &policy)
                    }
                    ReviewDecision::Reject => {
                        tx.remove(reusable_approval_key(record));
                        record.record(
                            tx,
                            Step::HumanRejected {
                                digest: review.digest,
                            },
                            actor,
                            Some(review.remark()?),
                        )?;
                        Ok(())
                    }
                }
            })
            .await
    }

    /// Says whether a failed or silent call took effect. Only "no" frees its `once` key, and a
    /// later "yes" spends it again.
    pub async fn reconcile(
        self,
        caller: &Caller,
        id: ActionId,
        happened: bool,
        reason: String,
    ) -> Result<Summary> {
        limits::reason(&reason)?;
        self.gate
            .update(
                caller,
                Permission::Reconcile,
                id,
                move |tx, caller, record| {
                    let action = record.action();
                    if action.state() == State::Reconciled
                        && (action.effect() == Some(Effect::Happened)) == happened
                    {
                        return Ok(());
                    }

                    record.record(
                        tx,
                        Step::ActionReconciled { happened },
                        caller.actor(),
                        Some(remark(reason)?),
                    )?;
                    Ok(())
                },
            )
            .await
    }
}
