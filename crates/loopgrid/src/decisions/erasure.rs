//! Erases encrypted payloads. No proof breaks, and what the decision may still do does not change.

use wardkey_evidence::event::PrivacyMode;
use wardkey_evidence::{Timestamp, object};
use wardkey_ledger::Transaction;
use wardkey_verify::loopgrid_rules::Kind;

use super::event::Slot;
use super::{Decision, NewEvent};
use crate::admin::journal;
use crate::workspace_access::WorkspaceAccess;
use crate::write_context::WriteContext;
use crate::{DecisionId, Result, record_keys};

/// Expired payloads are erased in batches of this size, so that requests get their turn in between.
const ERASURES_PER_WRITE: usize = 256;

/// Erases a decision's payloads, and gives their number.
pub(crate) fn erase(
    tx: &mut Transaction<'_>,
    context: &WriteContext,
    id: &DecisionId,
    reason: &str,
) -> Result<usize> {
    let mut decision = Decision::load(tx, id)?;
    let mut erased = 0;
    for number in 1..=decision.events {
        erased += usize::from(erase_one(tx, id, number, reason)?);
    }
    tx.remove(record_keys::basis(id));
    journal::note(
        tx,
        context,
        "payload.erase",
        ("decision", &id.to_string()),
        object! { "erased_payloads": erased },
    )?;
    let payload =
        object! { "erased_payload_count": erased, "reason": reason, "proof_preserved": true };
    let entry = NewEvent::new(
        Kind::PayloadErased,
        context.access.system_actor("retention-engine"),
        payload,
    );
    let entry = NewEvent {
        privacy_mode: Some(PrivacyMode::Redacted),
        ..entry
    };
    // No limit on a decision's size may stand in the way of an erasure.
    if erased > 0 {
        decision.record(tx, entry)?;
    } else {
        decision.append(tx, entry)?;
    }
    Ok(erased)
}

/// Erases the payloads that are past the expiry that they were written with, and gives their
/// number.
pub(crate) async fn erase_expired(workspace_access: &WorkspaceAccess<'_>) -> Result<usize> {
    let mut erased = 0;
    loop {
        let due = workspace_access.read(|view| {
            let oldest: Vec<(Timestamp, DecisionId, u32)> =
                view.under(record_keys::EXPIRIES, ERASURES_PER_WRITE)?;
            Ok(Vec::from_iter(oldest.into_iter().take_while(|(at, ..)| {
                *at <= view.now().min(view.clock())
            })))
        });
        let due = due.await?;
        let is_last = due.len() < ERASURES_PER_WRITE;
        let write = workspace_access.write(move |tx, context| {
            for (_, id, number) in due {
                erased += usize::from(erase_one(tx, &id, number, "retention_policy")?);
            }
            if is_last {
                let workspace = tx.workspace().clone();
                journal::note(
                    tx,
                    context,
                    "retention.run",
                    ("workspace", workspace.as_str()),
                    object! { "erased_payloads": erased },
                )?;
            }
            Ok(erased)
        });
        erased = write.await?;
        if is_last {
            return Ok(erased);
        }
    }
}

/// Erases the encrypted payload of one event, and returns whether there was one.
fn erase_one(tx: &mut Transaction<'_>, id: &DecisionId, number: u32, reason: &str) -> Result<bool> {
    let slot = Slot::load(tx, id, number)?;
    let Some(expires_at) = slot.expires_at.filter(|_| slot.erased.is_none()) else {
        return Ok(false);
    };
    tx.erase(slot.seq);
    tx.remove(record_keys::expiry(expires_at, slot.seq));
    if number == 1 {
        tx.remove(record_keys::basis(id));
    }
    tx.put(
        record_keys::slot(id, number),
        &Slot {
            erased: Some((tx.now(), reason.to_owned())),
            ..slot
        },
    )?;
    Ok(true)
}
