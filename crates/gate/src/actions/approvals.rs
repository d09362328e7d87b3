//! A person's answer to a held call, and withdrawing one.

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::Actor;
use wardkey_evidence::passkey::{Assertion, PasskeyError};
use wardkey_ledger::Transaction;
use wardkey_policy::CallDigest;
use wardkey_policy::action::State;
use wardkey_policy::record::{Approval, Consent, PolicyId, Reuse, Signed, Step};

use super::record::{ActionRecord, recorded};
use crate::actions::retries;
use crate::notices::remark;
use crate::{Caller, GateError, Result, record_keys};

/// A reviewer's answer.
#[derive(Clone, Debug)]
pub struct Review {
    /// Yes or no.
    pub decision: ReviewDecision,
    /// The call that the reviewer saw.
    pub digest: CallDigest,
    /// Why.
    pub reason: String,
    /// How many identical calls an approval covers. Absent: as many as the rule allows.
    pub uses: Option<u32>,
    /// The person, if the key's holder is a host that authenticated them itself.
    pub reviewer: Option<String>,
    /// For an approval, the answer of the caller's passkey to its [`Consent::challenge`].
    pub assertion: Option<Assertion>,
}

/// Yes or no.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReviewDecision {
    /// Yes.
    Approve,
    /// No.
    Reject,
}

/// An approval that has uses left.
#[derive(Serialize, Deserialize)]
struct Standing {
    last_use: Reuse,
    policy: PolicyId,
}

pub(crate) fn approve(
    tx: &mut Transaction<'_>,
    caller: &Caller,
    record: &mut ActionRecord,
    review: Review,
    actor: Actor,
) -> Result<()> {
    let (judgement, session) = (
        record.action().judgement(),
        record.action().subject().session,
    );
    let (policy, terms) = (judgement.policy, judgement.verdict.terms);
    let uses = review.uses.unwrap_or(terms.uses);
    if !(1..=terms.uses).contains(&uses) {
        return Err(GateError::Invalid(format!(
            "`uses` must be at least 1, and the rule allows at most {}",
            terms.uses
        )));
    }
    let signed = review.assertion.map(|assertion| {
        let account = caller
            .key()
            .account
            .as_ref()
            .ok_or(PasskeyError::BadSignature)?;
        let (action, verdict) = (&record.id().to_string(), judgement.hash()?);
        account.passkey.check(
            &assertion,
            &Consent {
                action,
                digest: review.digest,
                session,
                verdict,
                uses,
            }
            .challenge(),
        )?;
        Ok::<_, GateError>(Box::new(Signed {
            enrolment: account.enrolment,
            verdict,
            assertion,
        }))
    });
    let expires_at = tx.now().plus_seconds(terms.claim_seconds);
    let approval = Approval {
        digest: review.digest,
        session,
        uses,
        expires_at,
        signed: signed.transpose()?,
    };
    let seq = record.record(
        tx,
        Step::HumanApproved(approval.clone()),
        actor.clone(),
        Some(remark(review.reason)?),
    )?;
    if record.action().state() == State::Allowed {
        retries::settle_attempt(tx, record, actor)?;
    }
    if uses > 1 {
        tx.put(
            standing_key(record),
            &Standing {
                last_use: Reuse {
                    seq,
                    approval,
                    number: 1,
                },
                policy,
            },
        )?;
    }
    Ok(())
}

/// Lets a pending action through on an identical call's approval, if that has a use left and was
/// given under the same policy. A retry asks what no earlier approval has answered.
pub(crate) fn reuse_approval(tx: &mut Transaction<'_>, record: &mut ActionRecord) -> Result<()> {
    let is_retry = record
        .action()
        .judgement()
        .facts
        .repeat
        .as_ref()
        .is_some_and(|repeat| repeat.is_retry);
    if record.action().state() != State::Pending || is_retry {
        return Ok(());
    }
    let Some(Standing { last_use, policy }) = tx.get(&standing_key(record))? else {
        return Ok(());
    };
    let (reuse, judgement) = (
        Reuse {
            number: last_use.number + 1,
            ..last_use
        },
        record.action().judgement(),
    );
    let has_use = reuse.number <= reuse.approval.uses.min(judgement.verdict.terms.uses);
    if has_use && policy == judgement.policy && tx.now() < reuse.approval.expires_at {
        tx.put(
            standing_key(record),
            &Standing {
                last_use: reuse.clone(),
                policy,
            },
        )?;
        record.record(tx, Step::ApprovalReused(reuse), Actor::server(), None)?;
    }
    Ok(())
}

/// Cancels an approved action if a key that approved it has been revoked, since that may have been stolen.
pub(crate) fn withdraw_revoked(tx: &mut Transaction<'_>, record: &mut ActionRecord) -> Result<()> {
    let Some(seq) = record
        .events()
        .review
        .filter(|_| record.action().state() == State::Allowed)
    else {
        return Ok(());
    };
    let (last, earlier) = (recorded(tx, seq)?.1.key, record.action().approvers().iter());
    let keys = Vec::from_iter(
        earlier
            .filter_map(|approver| approver.key.clone())
            .chain(last),
    );
    for key in keys {
        if !tx.has(&record_keys::key(&key))? {
            return cancel(
                tx,
                record,
                Actor::server(),
                "a key that approved it has been revoked".to_owned(),
            );
        }
    }
    Ok(())
}

/// Cancelling a call also withdraws what is left of its approval.
pub(crate) fn cancel(
    tx: &mut Transaction<'_>,
    record: &mut ActionRecord,
    actor: Actor,
    reason: String,
) -> Result<()> {
    tx.remove(standing_key(record));
    record
        .record(tx, Step::ActionCancelled {}, actor, Some(remark(reason)?))
        .map(drop)
}

pub(crate) fn standing_key(record: &ActionRecord) -> String {
    record_keys::of_call(record.action().subject(), "approval")
}
