//! `wardkey backup`, `restore` and `migrate`: copy a ledger to a folder, back from one, or to
//! PostgreSQL.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::ensure;
use serde_json::json;
use wardkey_gate::{Gate, Halt};
use wardkey_ledger::Location;

use super::output::Output;
use crate::server::keeper::{self, CheckpointKeeper};
use crate::server::{self, Storage, admin_key};

#[derive(clap::Args)]
pub(super) struct Backup {
    /// A new folder for the copy. It will hold the ledger's keys too
    folder: PathBuf,
    #[command(flatten)]
    storage: Storage,
}

impl Backup {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let location = self.storage.location()?;
        let events = wardkey_ledger::back_up(&location, &self.folder)?;
        admin_key::copy(&location, &backup_in(&self.folder, &location))?;
        let advice = match location.unlock_key {
            Some(_) => {
                "Its keys are locked, so keep the unlock command's secret for as long as you keep it."
            }
            None => "It has the ledger's keys, so guard it as you do them.",
        };
        out.show(&json!({ "events": events }), |_| {
            format!(
                "Saved {events} events in {}. {advice}",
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
        let location = self.storage.location()?;
        let restoration = wardkey_ledger::restore(&self.folder, &location)?;
        admin_key::copy(&backup_in(&self.folder, &location), &location)?;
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

/// The backup in `folder`, whose keys are locked like those of `location`.
fn backup_in(folder: &Path, location: &Location) -> Location {
    Location {
        folder: folder.to_owned(),
        ..location.clone()
    }
}
