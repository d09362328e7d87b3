//! What would stop an unclaimed action at its claim, whatever a reviewer answers.

use wardkey_ledger::View;

use super::approvals::may_have_lapsed;
use super::once;
use super::record::ActionRecord;
use crate::controls::halts::is_halted;
use crate::{Result, record_keys};

/// A reason for which a claim would now fail.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The key of the approver with this name has been revoked.
    RevokedApprover(String),
    /// Another action holds the call's `once` key.
    OnceSpent,
    /// The agent or its workspace is halted.
    Halted,
    /// The clock has jumped since the approval.
    ClockJumped,
}

/// The obstacles that an action has now. It may meet others by the time of its claim.
pub fn obstacles(view: &View<'_>, record: &ActionRecord) -> Result<Vec<Obstacle>> {
    let action = record.action();
    let mut found = Vec::new();
    if !action.is_unclaimed() {
        return Ok(found);
    }
    for approver in action.approvers() {
        if let Some(key) = &approver.key
            && !view.has(&record_keys::key(key))?
        {
            found.push(Obstacle::RevokedApprover(approver.name.clone()));
        }
    }
    let judgement = action.judgement();
    // Approving a retry settles the attempt that holds the key.
    let is_retry = judgement
        .facts
        .repeat
        .as_ref()
        .is_some_and(|repeat| repeat.is_retry);
    if let Some(key) = judgement
        .once
        .filter(|_| judgement.verdict.enforced && !is_retry)
        && once::is_spent(view, &key)?
    {
        found.push(Obstacle::OnceSpent);
    }
    if is_halted(view, action.agent())? {
        found.push(Obstacle::Halted);
    }
    if may_have_lapsed(view, record.events().review)? {
        found.push(Obstacle::ClockJumped);
    }
    Ok(found)
}
