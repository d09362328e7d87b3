//! Approvals that also vouch for their call's targets in the later calls of their session.

use wardkey_ledger::{Transaction, View};
use wardkey_policy::action::{Action, Remembered, State};
use wardkey_policy::record::{PolicyId, Remember};
use wardkey_policy::{Call, Policy};

use super::approvals::{is_approver_revoked, may_have_lapsed};
use super::record::ActionRecord;
use crate::sessions::session::{self, Session};
use crate::{GateError, Result, ReviewDecision};

/// Refuses to remember a rejection, which would promise to keep the targets out.
pub(crate) fn require_approval(remember: bool, decision: ReviewDecision) -> Result<()> {
    if remember && decision == ReviewDecision::Reject {
        return Err(GateError::Invalid(
            "only an approval can be remembered; leave `remember` out".to_owned(),
        ));
    }
    Ok(())
}

/// Accepts an answer that an action has had already, unless it now asks for more.
pub(crate) fn accept_repeat(remember: bool, action: &Action) -> Result<()> {
    if remember && action.state() != State::Pending && action.remembered().is_none() {
        return Err(GateError::Conflict(
            "this call is already approved without `remember`; choose it for the next call that is held".to_owned(),
        ));
    }
    Ok(())
}

/// For how long an approval of `call` would be remembered. Refuses a call that has no target, since
/// its reviewer would be promised something that cannot happen.
pub(crate) fn duration(policy: &Policy, agent: &str, call: &Call) -> Result<Remember> {
    if !policy.evaluation_of(agent, call).has_targets() {
        return Err(GateError::Invalid(
            "this call names none of its tool's `targets`, so there is nothing to remember; approve it without `remember`"
                .to_owned(),
        ));
    }
    Ok(Remember::for_session_of(call))
}

/// Lists an action in its session, if the approval that has just been recorded is remembered.
pub(crate) fn note(tx: &mut Transaction<'_>, record: &ActionRecord) -> Result<()> {
    if record.action().remembered().is_none() {
        return Ok(());
    }
    let tag = record.action().subject().session;
    let mut session = Session::load(tx, &tag)?;
    session::note(&mut session.remembered, record.id().clone());
    session.save(tx, &tag)
}

/// The terms on which the approval of `record` vouches now, if it does.
pub(crate) fn in_force(
    view: &View<'_>,
    record: &ActionRecord,
    policy: PolicyId,
) -> Result<Option<Remembered>> {
    match record.action().remembered_at(view.now(), policy) {
        Some(terms) if terms.until.is_some() && may_have_lapsed(view, record.events().review)? => {
            Ok(None)
        }
        Some(terms) if !is_approver_revoked(view, record)? => Ok(Some(terms)),
        _ => Ok(None),
    }
}
