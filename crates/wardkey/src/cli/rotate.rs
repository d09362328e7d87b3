//! `wardkey rotate`: changes the ledger's signing key or payload key.

use anyhow::ensure;
use serde_json::json;
use wardkey_evidence::checkpoint::NoteKey;
use wardkey_ledger::{KeyKind, LedgerError, Rotation};

use super::output::Output;
use crate::server::{self, Storage};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Key {
    /// Signs the evidence. The old one signs a hand-over to the new
    Signing,
    /// Encrypts the payloads. All of them are encrypted again
    Payload,
}

#[derive(clap::Args)]
pub(super) struct Rotate {
    key: Key,
    /// Only add the new key to secrets.json, so that other nodes and witnesses can be given it first
    #[arg(long)]
    prepare: bool,
    #[command(flatten)]
    storage: Storage,
}

impl Rotate {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let kind = match self.key {
            Key::Signing => KeyKind::Signing,
            Key::Payload => KeyKind::Payload,
        };
        let mut rotation = Rotation::open(&self.storage.location()?, kind)?;
        let runtime = server::runtime()?;
        ensure!(
            self.prepare || rotation.is_prepared() || self.storage.database.is_none(),
            "a node that lacks the new key would stop serving; run this with --prepare, give secrets.json to every node, and run it again"
        );
        let is_earlier = rotation.is_switched();
        ensure!(
            !(self.prepare && is_earlier),
            "this secrets.json is from the middle of an earlier rotation; run this without --prepare to finish that, and then rotate again"
        );
        rotation.prepare()?;
        let key = rotation.public_key();
        let logs = if kind == KeyKind::Signing {
            runtime.block_on(log_keys(&rotation))?
        } else {
            Vec::new()
        };
        let lines = logs.join("\n");
        let for_witnesses = if lines.is_empty() {
            String::new()
        } else {
            format!("\nA witness needs the line for each log that it cosigns:\n{lines}")
        };
        if self.prepare {
            return out.show(&json!({ "logs": logs }), |_| {
                format!("secrets.json has the new key. Give that file to every node, and run this without --prepare.{for_witnesses}")
            });
        }

        let payloads = runtime.block_on(switch(&rotation, kind))?;
        let retired = rotation.finish()?;
        let done = match kind {
            _ if is_earlier => {
                "This only finished an earlier rotation, and made no new key. Rotate again for one."
                    .to_owned()
            }
            KeyKind::Signing => format!("The signing key is now {}.", key.id()),
            KeyKind::Payload => format!("{payloads} payloads are now under the new key."),
        };
        out.show(&json!({ "key_id": key.id(), "payloads": payloads, "only_finished": is_earlier, "retired": retired.to_string_lossy(), "logs": logs }), |_| {
            format!(
                "{done}\nThe old key is gone from secrets.json: give that file to every node. {} still has it, for older copies of the \
                 database. Move it to where you keep those.{for_witnesses}",
                retired.display()
            )
        })
    }
}

async fn log_keys(rotation: &Rotation) -> Result<Vec<String>, LedgerError> {
    let mut keys = Vec::new();
    for workspace in rotation.ledger.workspaces().await? {
        let origin = rotation
            .ledger
            .read(&workspace, |view| Ok::<_, LedgerError>(view.origin()))
            .await?;
        keys.push(NoteKey::of_log(origin, rotation.public_key()).to_string());
    }
    Ok(keys)
}

/// Switches the ledger to the new key. Returns the number of payloads that were encrypted again.
async fn switch(rotation: &Rotation, kind: KeyKind) -> anyhow::Result<usize> {
    wardkey_gate::switch_key(rotation).await?;
    let mut done = Vec::new();
    let mut payloads = 0;
    // A workspace whose first commit began under the old key may show only in a later listing.
    while kind == KeyKind::Payload
        && let Some(workspace) = rotation
            .ledger
            .workspaces()
            .await?
            .into_iter()
            .find(|workspace| !done.contains(workspace))
    {
        wardkey_loopgrid::reseal(rotation, &workspace).await?;
        payloads += wardkey_gate::reseal(rotation, &workspace).await?;
        done.push(workspace);
    }
    Ok(payloads)
}
