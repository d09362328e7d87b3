//! `wardkey lock` and `admin-key`: lock the data folder's keys, and read the admin key from it.

use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::json;
use wardkey_ledger::{KeyFile, Rotation};

use super::output::Output;
use crate::server::{Storage, admin_key, unlock};

#[derive(clap::Args)]
pub(super) struct Lock {
    /// The command that locks the keys now, to change from that one
    #[arg(long, value_name = "COMMAND")]
    old_command: Option<String>,
    /// Write the keys in the clear again
    #[arg(long, conflicts_with = "old_command")]
    remove: bool,
    #[command(flatten)]
    storage: Storage,
}

impl Lock {
    /// Every file is read before any is written. One that an earlier run has changed is read with the
    /// new key, so running this again finishes it.
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let command = self.storage.unlock_command.as_deref();
        let key = Some(unlock::steady_key(command.context(
            "name the command that prints the secret, with --unlock-command",
        )?)?);
        let old_key = self.old_command.as_deref().map(unlock::key).transpose()?;
        let folder = &self.storage.data;
        let entries = std::fs::read_dir(folder)
            .with_context(|| format!("cannot read {}; check --data", folder.display()))?;
        let _no_rotation = Rotation::exclude(folder)?;
        let mut files = Vec::new();
        for entry in entries {
            let path = entry?.path();
            if !is_key_file(&path) {
                continue;
            }
            let text = match KeyFile::new(path.clone(), key.clone()).read() {
                Err(_) if old_key.is_some() => KeyFile::new(path.clone(), old_key.clone()).read(),
                read => read,
            };
            files.extend(text?.map(|text| (path, text)));
        }
        ensure!(
            !files.is_empty(),
            "{} has no keys; check --data",
            folder.display()
        );
        let key = key.filter(|_| !self.remove);
        for (path, text) in &files {
            KeyFile::new(path.clone(), key.clone()).replace(text)?;
        }
        out.show(&json!({ "files": files.len(), "locked": !self.remove }), |_| {
            if self.remove {
                return format!("The keys in {} are in the clear. Restart the server with no unlock command.", folder.display());
            }
            format!(
                "The keys in {} are locked. Restart the server with this unlock command.\nOlder copies and backups still have \
                 them as they were: `wardkey rotate` makes new ones.",
                folder.display()
            )
        })
    }
}

fn is_key_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name == admin_key::FILE || name.starts_with("secrets") && name.ends_with(".json")
}

pub(super) fn print_admin_key(storage: &Storage, out: Output) -> anyhow::Result<()> {
    let file = storage.location()?.key_file(admin_key::FILE);
    let secret = admin_key::read(&file)?.with_context(|| {
        format!(
            "there is no {}; check --data, or start the server once",
            file.path().display()
        )
    })?;
    out.show(&json!({ "key": secret.expose() }), |_| {
        secret.expose().to_owned()
    })
}
