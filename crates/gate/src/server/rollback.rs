//! Checks a ledger against the checkpoints that were kept of it.

use wardkey_evidence::checkpoint::Checkpoint;
use wardkey_ledger::{Transaction, Workspace};

use crate::controls::rollback::{is_halted_for_rollback, record};
use crate::{GateError, Result, ServerOperations, record_keys};

impl ServerOperations<'_> {
    /// Says whether a workspace's chain begins with the events of a checkpoint that was kept of it.
    /// If not, halts the workspace, once for each such checkpoint.
    pub async fn check_for_rollback(self, kept: Checkpoint) -> Result<bool> {
        let workspace: Workspace = kept.workspace().parse().unwrap_or_default();
        let read = self.gate.ledger.read(&workspace, move |view| {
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
            let marker = record_keys::rollback(&kept.root);
            if tx.has(&marker)? {
                return Ok(());
            }
            tx.put(marker, &true)?;
            record(tx, Some(kept.size))
        };
        if !is_whole {
            self.gate.ledger.write(&workspace, halt).await?;
        }
        Ok(is_whole)
    }

    /// Halts a workspace that comes from a backup, unless [`Self::check_for_rollback`] has halted
    /// it already. No checkpoint can show that nothing came after the backup.
    pub async fn halt_restored(self, workspace: &Workspace) -> Result<()> {
        Ok(self
            .gate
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

    /// The workspace's checkpoint, to keep for a later [`Self::check_for_rollback`]. There is none
    /// while the workspace is halted for a rollback, so that the checkpoint from before stays, and
    /// a newer backup can still be checked against it.
    pub async fn checkpoint_to_keep(self, workspace: &Workspace) -> Result<Option<String>> {
        let read = self.gate.ledger.read(workspace, |view| {
            if is_halted_for_rollback(view)? {
                return Ok(None);
            }
            view.checkpoint(view.size()).map(Some)
        });
        Ok(read.await?)
    }
}
