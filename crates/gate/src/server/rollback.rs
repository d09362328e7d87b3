//! Checks a ledger against the checkpoints that were kept of it.

use wardkey_evidence::checkpoint::Checkpoint;
use wardkey_ledger::{Transaction, Workspace};

use crate::controls::rollback::{is_halted_for_rollback, record};
use crate::{GateError, Result, ServerOperations, record_keys};

impl ServerOperations<'_> {
    /// Halts a workspace whose chain does not begin with the events of a checkpoint that was kept of it, once for each
    /// such checkpoint. Says whether it does begin with them.
    pub async fn check_for_rollback(self, kept: Checkpoint) -> Result<bool> {
        let workspace = kept.workspace().parse().unwrap_or_default();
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
                Ok(())
            } else {
                tx.put(marker, &true)
                    .and_then(|()| record(tx, Some(kept.size)))
            }
        };
        if !is_whole {
            self.gate.ledger.write(&workspace, halt).await?;
        }
        Ok(is_whole)
    }

    /// Halts a workspace that comes from a backup, unless [`Self::check_for_rollback`] has. No checkpoint can show that nothing came after it.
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

    /// The workspace's checkpoint, to confront it with later. During such a halt there is none, so that the one from
    /// before stays, and a newer backup can still be held to that.
    pub async fn checkpoint_to_keep(self, workspace: &Workspace) -> Result<Option<String>> {
        let read = self.gate.ledger.read(workspace, |view| {
            (!is_halted_for_rollback(view)?)
                .then(|| view.checkpoint(view.size()))
                .transpose()
        });
        Ok(read.await?)
    }
}
