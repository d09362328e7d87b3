//! Keeps each workspace's checkpoint in the data folder, outside the database, and checks the
//! database against it. This detects a database that was restored, or that failed over to a standby
//! that was behind.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use wardkey_evidence::checkpoint::{Checkpoint, Note};
use wardkey_gate::{Gate, GateError};
use wardkey_ledger::{Ledger, replace_private_file};
use wardkey_verify::cli::read_note;

const FILE: &str = "checkpoints.json";
const FORMAT: u32 = 1;

/// The contents of `checkpoints.json`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Kept {
    format: u32,
    /// The signed checkpoint of each workspace, by the workspace's name.
    checkpoints: BTreeMap<String, String>,
}

/// The checkpoints that are kept in a data folder.
pub(crate) struct CheckpointKeeper {
    path: PathBuf,
    kept: Mutex<Kept>,
    warning: Once,
}

impl CheckpointKeeper {
    /// Reads the checkpoints kept in `folder`. A missing file counts as none.
    pub(crate) fn open(folder: &Path) -> anyhow::Result<Self> {
        let path = folder.join(FILE);
        let kept = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Kept {
                format: FORMAT,
                checkpoints: BTreeMap::new(),
            }),
            bytes => {
                bytes.and_then(|bytes| serde_json::from_slice(&bytes).map_err(io::Error::from))
            }
        };
        let kept = kept.with_context(|| {
            format!(
                "cannot read {}; without it, a rollback cannot be seen",
                path.display()
            )
        })?;
        ensure!(
            kept.format == FORMAT,
            "{} is in format {}, which needs a newer Wardkey",
            path.display(),
            kept.format
        );
        Ok(Self {
            path,
            kept: Mutex::new(kept),
            warning: Once::new(),
        })
    }

    /// Halts each workspace that has lost events, and returns the checkpoints that show the loss.
    pub(crate) async fn check_for_rollback(
        &self,
        gate: &Gate,
    ) -> Result<Vec<Checkpoint>, GateError> {
        let kept = self.kept.lock().await;
        let mut lost = Vec::new();
        for note in kept.checkpoints.values() {
            let Ok(Note { checkpoint, .. }) = note.parse() else {
                continue;
            };
            match gate
                .for_server()
                .check_for_rollback(checkpoint.clone())
                .await
            {
                // `Invalid` means that the checkpoint is of an earlier ledger in this folder.
                Ok(true) | Err(GateError::Invalid(_)) => {}
                Ok(false) => lost.push(checkpoint),
                Err(error) => return Err(error),
            }
        }
        Ok(lost)
    }

    /// Checks for a rollback, and then keeps each workspace's newest checkpoint. If the folder
    /// cannot be written, the checkpoints are kept only in memory.
    pub(crate) async fn renew(&self, gate: &Gate, ledger: &Ledger) -> Result<(), GateError> {
        self.check_for_rollback(gate).await?;
        let mut newest = self.kept.lock().await.clone();
        for workspace in ledger.workspaces().await? {
            if let Some(note) = gate.for_server().checkpoint_to_keep(&workspace).await? {
                newest.checkpoints.insert(workspace.to_string(), note);
            }
        }
        let previous = std::mem::replace(&mut *self.kept.lock().await, newest.clone());
        if newest != previous {
            let path = self.path.clone();
            let name = self.path.display();
            let write = tokio::task::spawn_blocking(move || {
                replace_private_file(&path, &serde_json::to_vec_pretty(&newest)?[..])
            });
            if let Ok(Err(error)) = write.await {
                self.warning.call_once(|| tracing::warn!(%error, "cannot write {name}, so after a restart only --checkpoint will show a rollback"));
            }
        }
        Ok(())
    }
}

/// Checks the ledger against checkpoint files that an operator has kept. Halts each workspace that
/// has lost events, and returns the checkpoints that show the loss. Their signatures are not
/// checked, since a false checkpoint can only cause a halt.
pub(crate) async fn check_files_for_rollback(
    gate: &Gate,
    paths: &[PathBuf],
) -> anyhow::Result<Vec<Checkpoint>> {
    let mut lost = Vec::new();
    for (path, checkpoint) in paths.iter().zip(read_files(paths)?) {
        let is_whole = gate
            .for_server()
            .check_for_rollback(checkpoint.clone())
            .await
            .with_context(|| path.display().to_string())?;
        if !is_whole {
            lost.push(checkpoint);
        }
    }
    Ok(lost)
}

/// Reads the checkpoint in each file, without checking its signature.
pub(crate) fn read_files(paths: &[PathBuf]) -> anyhow::Result<Vec<Checkpoint>> {
    let read = |path: &PathBuf| {
        let note = read_note(path)
            .map_err(|fault| anyhow!(fault))?
            .parse::<Note>();
        Ok(note.with_context(|| path.display().to_string())?.checkpoint)
    };
    paths.iter().map(read).collect()
}
