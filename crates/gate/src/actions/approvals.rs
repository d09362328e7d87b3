//! Approving a held call, reusing an approval for identical calls, and withdrawing one.

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::Actor;
use wardkey_evidence::passkey::{Assertion, PasskeyError};
use wardkey_ledger::{Private, Transaction, View};
use wardkey_policy::action::State;
use wardkey_policy::record::{Approval, Consent, PolicyId, Remark, Reuse, Signed, Step};
use wardkey_policy::{CallDigest, Policy};

use super::record::{ActionRecord, step_at};
use crate::actions::{remembered, retries};
use crate::notices::remark;
use crate::{Caller, GateError, Result, record_keys};

/// A reviewer's answer.
#[derive(Clone, Debug)]
pub struct Review {
    /// Whether the reviewer approves or rejects the call.
    pub decision: ReviewDecision,
    /// The digest of the call that the reviewer saw.
    pub digest: CallDigest,
    /// The reviewer's reason, which no model is told.
    pub reason: String,
    /// What the agent's model is told, and may pass on to its user.
    pub message: Option<String>,
    /// How many identical calls an approval covers. Absent: as many as the rule allows.
    pub uses: Option<u32>,
    /// Whether an approval also vouches for the call's targets, for the rest of the session.
    pub remember: bool,
    /// The person, if the key's holder is a host that authenticated them itself.
    pub reviewer: Option<String>,
    /// For an approval, the answer of the caller's passkey to its [`Consent::challenge`].
    pub assertion: Option<Assertion>,
}

impl Review {
    /// The private payload of the review's event.
    pub(crate) fn remark(&self) -> Result<Private> {
        let remark = Remark {
            reason: self.reason.clone(),
            message: self
                .message
                .clone()
                .filter(|message| !message.trim().is_empty()),
        };
        Ok(Private::erasable(&remark)?)
    }
}

/// What a reviewer decides about a held call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReviewDecision {
    /// The reviewer approves the call.
    Approve,
    /// The reviewer rejects the call.
    Reject,
}

/// An approval that covers several identical calls, with its latest use.
#[derive(Serialize, Deserialize)]
struct ReusableApproval {
    last_use: Reuse,
    policy: PolicyId,
}

/// Records an approval, after checking its passkey's signature if it has one. An approval with more
/// than one use is kept for identical calls in the session.
pub(crate) fn approve(
    tx: &mut Transaction<'_>,
    caller: &Caller,
    record: &mut ActionRecord,
    review: Review,
    actor: Actor,
    active: &Policy,
) -> Result<()> {
    let remember = if review.remember {
        Some(remembered::duration(
            active,
            record.action().agent(),
            &record.pending_call(tx)?,
        )?)
    } else {
        None
    };
    let judgement = record.action().judgement();
    let session = record.action().subject().session;
    let policy = judgement.policy;
    let terms = judgement.verdict.terms;
    let uses = review.uses.unwrap_or(terms.uses);
    if !(1..=terms.uses).contains(&uses) {
        return Err(GateError::Invalid(format!(
            "`uses` must be at least 1, and the rule allows at most {}",
            terms.uses
        )));
    }
    let private = review.remark()?;
    let identity = caller.key().identity.as_ref();
    let identity = identity.map(|identity| {
        Box::new(identity.with_groups(|group| judgement.verdict.quorum.names_group(group)))
    });
    let signed = match review.assertion {
        Some(assertion) => {
            let account = caller
                .key()
                .account
                .as_ref()
                .ok_or(PasskeyError::BadSignature)?;
            let action = record.id().to_string();
            let verdict = judgement.hash()?;
            let consent = Consent {
                action: &action,
                digest: review.digest,
                session,
                verdict,
                uses,
                remember,
            };
            account.passkey.check(&assertion, &consent.challenge())?;
            Some(Box::new(Signed {
                enrolment: account.enrolment,
                verdict,
                assertion,
            }))
        }
        None => None,
    };
    let expires_at = tx.now().plus_seconds(terms.claim_seconds);
    let approval = Approval {
        digest: review.digest,
        session,
        uses,
        expires_at,
        remember,
        signed,
        identity,
    };
    let seq = record.record(
        tx,
        Step::HumanApproved(approval.clone()),
        actor.clone(),
        Some(private),
    )?;
    if record.action().state() == State::Allowed {
        remembered::note(tx, record)?;
        retries::settle_attempt(tx, record, actor)?;
    }
    if uses > 1 {
        tx.put(
            reusable_approval_key(record),
            &ReusableApproval {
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

/// Lets a pending action through on an identical call's approval, if that approval has a use left,
/// has not expired and was given under the same policy. A retry never reuses one, since it asks
/// what no earlier approval has answered.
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
    let Some(ReusableApproval { last_use, policy }) = tx.get(&reusable_approval_key(record))?
    else {
        return Ok(());
    };
    let reuse = Reuse {
        number: last_use.number + 1,
        ..last_use
    };
    let judgement = record.action().judgement();
    let has_use = reuse.number <= reuse.approval.uses.min(judgement.verdict.terms.uses);
    if has_use
        && policy == judgement.policy
        && tx.now() < reuse.approval.expires_at
        && !may_have_lapsed(tx, Some(reuse.seq))?
    {
        tx.put(
            reusable_approval_key(record),
            &ReusableApproval {
                last_use: reuse.clone(),
                policy,
            },
        )?;
        record.record(tx, Step::ApprovalReused(reuse), Actor::server(), None)?;
    }
    Ok(())
}

/// Cancels an approved action if a key that approved it has been revoked, since that key may have
/// been stolen, or if nobody knows how old the approval is.
pub(crate) fn withdraw_if_in_doubt(
    tx: &mut Transaction<'_>,
    record: &mut ActionRecord,
) -> Result<()> {
    let reason = if record.action().state() != State::Allowed {
        return Ok(());
    } else if is_approver_revoked(tx, record)? {
        "a key that approved it has been revoked"
    } else if may_have_lapsed(tx, record.events().review)? {
        "the server's clock has jumped since it was approved"
    } else {
        return Ok(());
    };
    cancel(tx, record, Actor::server(), reason.to_owned())
}

/// Whether the clock has jumped since the approval at `seq`, if there is one.
pub(crate) fn may_have_lapsed(view: &View<'_>, seq: Option<u64>) -> Result<bool> {
    let Some(seq) = seq else {
        return Ok(false);
    };
    Ok(view.is_age_unknown(view.event(seq)?.unverified_body()?.occurred_at))
}

/// Whether a key that approved the action has been revoked.
pub(crate) fn is_approver_revoked(view: &View<'_>, record: &ActionRecord) -> Result<bool> {
    let Some(seq) = record.events().review else {
        return Ok(false);
    };
    let (_, last_approver) = step_at(view, seq)?;
    let earlier = record.action().approvers().iter();
    for key in earlier
        .filter_map(|approver| approver.key.as_ref())
        .chain(&last_approver.key)
    {
        if !view.has(&record_keys::key(key))? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Cancels an action, and withdraws the uses that are left of its call's approval.
pub(crate) fn cancel(
    tx: &mut Transaction<'_>,
    record: &mut ActionRecord,
    actor: Actor,
    reason: String,
) -> Result<()> {
    tx.remove(reusable_approval_key(record));
    record.record(tx, Step::ActionCancelled {}, actor, Some(remark(reason)?))?;
    Ok(())
}

/// The key of the reusable approval for this action's call and session.
pub(crate) fn reusable_approval_key(record: &ActionRecord) -> String {
    record_keys::of_call(record.action().subject(), "approval")
}
