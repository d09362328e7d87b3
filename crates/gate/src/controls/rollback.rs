//! Halts a workspace whose ledger has lost its latest events. Such a ledger has forgotten claims,
//! and would grant them again.

use wardkey_evidence::event::Actor;
use wardkey_ledger::{LedgerError, Transaction, View};
use wardkey_policy::record::Notice;

use crate::notices::{announce, remark};
use crate::{Halt, Result, record_keys};

impl Halt {
    /// What an operator must do about a halt with [`Self::is_rollback`] set.
    pub const ROLLBACK_REMEDY: &str = "The ledger may have lost its latest events, so a call that has run could be granted again. \
        Compare it with your providers' records, cancel the open actions, and repeat the revocations and erasures since. \
        Then run `wardkey halt --lift`, with each workspace's admin key. docs/recovery.md has the steps.";
}

/// Whether the server has halted the workspace because it lost events.
pub(crate) fn is_halted_for_rollback(view: &View<'_>) -> std::result::Result<bool, LedgerError> {
    Ok(view
        .get::<Halt>(&record_keys::halt(None))?
        .is_some_and(|halt| halt.is_rollback))
}

/// Halts the workspace for a rollback, and announces that in its chain unless the chain is empty.
/// `had` is how many events the chain is known to have had.
pub(crate) fn record(
    tx: &mut Transaction<'_>,
    had: Option<u64>,
) -> std::result::Result<(), LedgerError> {
    let is_gone = tx.size() == 0;
    if is_gone && is_halted_for_rollback(tx)? {
        return Ok(());
    }
    tracing::error!(workspace = %tx.workspace(), had, has = tx.size(), "halted. {}", Halt::ROLLBACK_REMEDY);
    metrics::counter!("wardkey_rollbacks_total").increment(1);
    tx.put(
        record_keys::halt(None),
        &Halt {
            agent: None,
            by: Actor::server().id,
            since: tx.now(),
            is_rollback: true,
            reason: None,
            seq: None,
        },
    )?;
    if is_gone {
        Ok(())
    } else {
        announce_halt(tx, had).map_err(|error| LedgerError::Damaged(error.to_string()))
    }
}

/// Announces the halt of a workspace that was lost whole and is being made again. Until now it had
/// no chain in which to say that it is halted.
pub(crate) fn announce_earlier_loss(tx: &mut Transaction<'_>) -> Result<()> {
    if is_halted_for_rollback(tx)? {
        announce_halt(tx, None)
    } else {
        Ok(())
    }
}

fn announce_halt(tx: &mut Transaction<'_>, had: Option<u64>) -> Result<()> {
    let remedy = remark(Halt::ROLLBACK_REMEDY.to_owned())?;
    announce(tx, Notice::RollbackDetected { had }, Actor::server(), None)?;
    announce(
        tx,
        Notice::HaltStarted { agent: None },
        Actor::server(),
        Some(remedy),
    )?;
    Ok(())
}
