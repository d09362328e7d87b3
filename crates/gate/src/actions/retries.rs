//! Keeps a held retry and the attempt before it in step: an answer about either one settles the
//! other.

use wardkey_evidence::event::Actor;
use wardkey_ledger::Transaction;
use wardkey_policy::action::{Action, State};
use wardkey_policy::record::Step;

use super::record::ActionRecord;
use crate::Result;
use crate::actions::approvals;
use crate::notices::remark;

/// Reconciles the attempt before `retry`, in the name of the reviewer whose approval has allowed
/// that retry.
pub(crate) fn settle_attempt(
    tx: &mut Transaction<'_>,
    retry: &ActionRecord,
    reviewer: Actor,
) -> Result<()> {
    let repeat = retry.action().judgement().facts.repeat.as_ref();
    let Some(repeat) = repeat.filter(|repeat| repeat.is_retry) else {
        return Ok(());
    };
    let mut attempt = ActionRecord::load_current(tx, &repeat.of)?;
    if attempt.action().is_in_doubt() {
        let step = Step::ActionReconciled {
            happened: attempt.action().is_said_to_succeed(),
        };
        let reason = remark(format!("its retry, {}, was approved", retry.id()))?;
        attempt.record(tx, step, reviewer, Some(reason))?;
    }
    Ok(())
}

/// Cancels the retry of `attempt` if the attempt's latest step has made the reviewer's question
/// moot, or their approval mistaken. `before` is the attempt as it was before that step. The next
/// proposal of the call is then judged by what is known.
pub(crate) fn withdraw_if_answered(
    tx: &mut Transaction<'_>,
    before: &Action,
    attempt: &ActionRecord,
) -> Result<()> {
    let Some(mut retry) = attempt.retry(tx)? else {
        return Ok(());
    };
    let after = attempt.action();
    let reason = match retry.action().state() {
        State::Pending | State::Allowed
            if after.is_said_to_succeed() && !before.is_said_to_succeed() =>
        {
            "the earlier attempt turned out to have succeeded"
        }
        State::Pending if before.is_in_doubt() && !after.is_in_doubt() => {
            "the earlier attempt was settled"
        }
        _ => return Ok(()),
    };
    approvals::cancel(tx, &mut retry, Actor::server(), reason.to_owned())
}
