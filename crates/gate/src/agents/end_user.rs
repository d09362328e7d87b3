//! Records an end user's answer to a call that the policy put to them.

use wardkey_ledger::Private;
use wardkey_policy::action::State;
use wardkey_policy::record::{Asker, EndUserAnswer, Respondent, Step};
use wardkey_policy::{CallDigest, Permission};

use crate::actions::remembered;
use crate::sessions::owners;
use crate::{
    ActionId, AgentOperations, Caller, GateError, Result, ReviewDecision, Summary, Turn, limits,
};

/// An end user's answer, as the agent's host or an MCP client reports it.
#[derive(Clone, Debug)]
pub struct EndUserReview {
    /// Whether they approve or decline the call.
    pub decision: ReviewDecision,
    /// The digest of the call that they were shown.
    pub digest: CallDigest,
    /// Whether an approval also vouches for the call's targets, for the rest of the session.
    pub remember: bool,
    /// Who answered. Absent: the call's end user, if it names one.
    pub end_user: Option<String>,
    /// Their reason.
    pub reason: String,
    /// Who asked them.
    pub asked_by: Asker,
}

impl AgentOperations<'_> {
    /// Approves or declines one of the caller's pending actions in its end user's name. The same
    /// answer again changes nothing.
    pub async fn answer(
        self,
        caller: &Caller,
        id: ActionId,
        review: EndUserReview,
    ) -> Result<Summary> {
        let EndUserReview {
            decision,
            digest,
            remember,
            end_user,
            reason,
            asked_by,
        } = review;
        limits::reason(&reason)?;
        remembered::require_approval(remember, decision)?;
        let tagger = self.gate.tagger(caller);
        let policies = self.gate.policies.clone();
        self.gate
            .update(caller, Permission::Act, id, move |tx, caller, record| {
                let action = record.action();
                if digest != action.subject().digest {
                    return Err(GateError::CallMismatch);
                }
                let approved = decision == ReviewDecision::Approve;
                let is_answered = record.events().review.is_some();
                if is_answered && approved == (action.state() != State::Rejected) {
                    return remembered::accept_repeat(remember, action);
                }

                let call = record.pending_call(tx)?;
                let end_user = caller.end_user(end_user)?.or(call.end_user.clone());
                owners::enter(
                    tx,
                    &Turn::of(&call)?
                        .for_user(end_user.clone())?
                        .tags(&tagger, caller),
                )?;
                let policy = policies.active(tx)?.policy;
                let remember = remember
                    .then(|| remembered::duration(&policy, caller.name(), &call))
                    .transpose()?;
                let step = Step::EndUserAnswered(EndUserAnswer {
                    digest,
                    approved,
                    asked_by,
                    remember,
                });
                let respondent = Private::erasable(&Respondent { end_user, reason })?;
                record.record(tx, step, caller.actor(), Some(respondent))?;
                remembered::note(tx, record)
            })
            .await
    }
}
