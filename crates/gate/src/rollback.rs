//! A ledger that has lost its latest events has forgotten claims, and would grant them again. So it is halted.

use wardkey_evidence::checkpoint::Checkpoint;
use wardkey_evidence::event::Actor;
use wardkey_ledger::{LedgerError, Transaction, View, Workspace};
use wardkey_policy::record::Notice;

use crate::dossier::remark;
use crate::notice::announce;
use crate::{Gate, GateError, Halt, Result, names};

impl Halt {
    /// What an operator must do about a halt that [`Self::is_rollback`].
    pub const ROLLBACK_REMEDY: &str = "The ledger has lost its latest events, so a call that has run could be granted again. \
        Compare it with your providers' records, cancel the open actions, and repeat the revocations and erasures since. \
        Then run `wardkey halt --lift`, with each workspace's admin key. docs/recovery.md has the steps.";
}

impl Gate {
    /// Halts a workspace whose chain does not begin with the events of a checkpoint that was kept of it, once for each
    /// such checkpoint. Says whether it does begin with them.
    pub async fn check_for_rollback(&self, kept: Checkpoint) -> Result<bool> {
        let workspace = kept.workspace().parse().unwrap_or_default();
        let read = self.ledger.read(&workspace, move |view| {
            if view.origin() != kept.origin {
                return Err(GateError::Invalid(format!(
                    "it is of the log {}, which is not this ledger's",
                    kept.origin
                )));
            }
            Ok((view.extends(&kept)?, kept))
        });
        let (is_whole, kept) = read.await?;
        let halt = move |tx: &mut Transaction<'_>| {
            let marker = names::rollback(&kept.root);
            if tx.has(&marker)? {
                Ok(())
            } else {
                tx.put(marker, &true)
                    .and_then(|()| record(tx, Some(kept.size)))
            }
        };
        if !is_whole {
            self.ledger.write(&workspace, halt).await?;
        }
        Ok(is_whole)
    }

    /// Halts a workspace that comes from a backup, unless [`Self::check_for_rollback`] has. No checkpoint can show that nothing came after it.
    pub async fn halt_restored(&self, workspace: &Workspace) -> Result<()> {
        Ok(self
            .ledger
            .write(workspace, |tx| {
                if is_halted_for_rollback(tx)? {
                    Ok(())
                } else {
                    record(tx, None)
                }
            })
            .await?)
    }

    /// The workspace's checkpoint, to confront it with later. During such a halt there is none, so that the one from
    /// before stays, and a newer backup can still be held to that.
    pub async fn checkpoint_to_keep(&self, workspace: &Workspace) -> Result<Option<String>> {
        let read = self.ledger.read(workspace, |view| {
            (!is_halted_for_rollback(view)?)
                .then(|| view.checkpoint(view.size()))
                .transpose()
        });
        Ok(read.await?)
    }
}

fn is_halted_for_rollback(view: &View<'_>) -> std::result::Result<bool, LedgerError> {
    Ok(view
        .get::<Halt>(&names::halt(None))?
        .is_some_and(|halt| halt.is_rollback))
}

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
        names::halt(None),
        &Halt {
            agent: None,
            by: Actor::server().id,
            since: tx.now(),
            is_rollback: true,
        },
    )?;
    if is_gone {
        Ok(())
    } else {
        announce_halt(tx, had).map_err(|error| LedgerError::Damaged(error.to_string()))
    }
}

/// A workspace that was lost whole has no chain to say that it is halted, until it is made again.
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
    )
    .map(drop)
}
