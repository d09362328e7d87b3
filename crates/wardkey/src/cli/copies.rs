//! `wardkey backup`, `restore` and `migrate`: copy a ledger to a folder, back from one, or to
//! PostgreSQL.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde_json::json;
use wardkey_gate::{Gate, Halt};

use super::output::Output;
use crate::server::keeper::{self, CheckpointKeeper};
use crate::server::{self, ADMIN_KEY_FILE, Storage};

#[derive(clap::Args)]
pub(super) struct Backup {
    /// A new folder for the copy. It will hold the ledger's keys too
    folder: PathBuf,
    #[command(flatten)]
    storage: Storage,
}

impl Backup {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let events = wardkey_ledger::back_up(&self.storage.location()?, &self.folder)?;
        copy_admin_key(&self.storage.data, &self.folder)?;
        out.show(&json!({ "events": events }), |_| {
            format!(
                "Saved {events} events in {}. It has the ledger's keys, so guard it as you do them.",
                self.folder.display()
            )
        })
    }
}

#[derive(clap::Args)]
pub(super) struct Restore {
    /// What `wardkey backup` wrote
    folder: PathBuf,
    #[command(flatten)]
    storage: Storage,
    /// A checkpoint that was kept elsewhere, to tell whether events were lost
    #[arg(long, value_name = "FILE")]
    checkpoint: Vec<PathBuf>,
}

impl Restore {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        keeper::read_files(&self.checkpoint)?;
        let keeper = CheckpointKeeper::open(&self.storage.data)?;
        let restoration = wardkey_ledger::restore(&self.folder, &self.storage.location()?)?;
        copy_admin_key(&self.folder, &self.storage.data)?;
        let gate = Gate::new(Arc::clone(&restoration.ledger));
        let events = restoration.events;
        let lost = server::runtime()?.block_on(async {
            let lost = [
                keeper::check_files_for_rollback(&gate, &self.checkpoint).await?,
                keeper.check_for_rollback(&gate).await?,
            ]
            .concat();
            for workspace in restoration.ledger.workspaces().await? {
                gate.for_server().halt_restored(&workspace).await?;
            }
            anyhow::Ok(lost)
        })?;
        restoration.complete()?;
        let had = BTreeMap::from_iter(lost.iter().map(|kept| (kept.workspace(), kept.size)));
        out.show(&json!({ "events": events, "had": had }), |_| {
            let line = |(workspace, size)| {
                format!("It is older than a kept checkpoint, at which `{workspace}` had {size} events.\n")
            };
            let remedy = Halt::ROLLBACK_REMEDY;
            format!(
                "Restored {events} events, and halted every workspace.\n{}{remedy}",
                String::from_iter(had.iter().map(line))
            )
        })
    }
}

pub(super) fn migrate(storage: &Storage, out: Output) -> anyhow::Result<()> {
    ensure!(
        storage.database.is_some(),
        "say where to, with --database postgres://USER@HOST/DATABASE"
    );
    let events = wardkey_ledger::migrate(&storage.location()?)?;
    out.show(&json!({ "events": events }), |_| {
        format!(
            "Moved {events} events. From now on, serve with --database.\nThe old file is {}; remove it once all is well, since no erasure reaches it.",
            storage.data.join("moved.sqlite").display()
        )
    })
}

fn copy_admin_key(from: &Path, to: &Path) -> anyhow::Result<()> {
    let from = from.join(ADMIN_KEY_FILE);
    let to = to.join(ADMIN_KEY_FILE);
    if from.exists() && !to.exists() {
        let copied =
            File::open(&from).and_then(|key| wardkey_ledger::create_private_file(&to, key));
        copied.with_context(|| format!("cannot copy {}", from.display()))?;
    }
    Ok(())
}
