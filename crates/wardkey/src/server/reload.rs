//! Applies changes to the config file while the server runs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::anyhow;
use wardkey_evidence::Hash;
use wardkey_gate::{Gate, GateError};
use wardkey_policy::Policy;
use wardkey_policy::document::Mode;

use crate::config::{self, Checked, Origin, Usable};
use crate::doors::Doors;

/// Reading the file works wherever change notices do not: network mounts, swapped symlinks.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The file's text, or why it could not be read.
type Reading = Result<String, String>;

pub(super) struct ConfigFile {
    path: PathBuf,
    /// Whether only this machine reaches the server.
    is_local: bool,
    /// The last reading that was acted on.
    handled: Reading,
    /// The digest of the last policy that it had.
    policy: Hash,
}

impl ConfigFile {
    pub(super) fn open(path: &Path, is_local: bool) -> anyhow::Result<(Self, Usable)> {
        let text = config::read(path)?;
        let usable = compile(path, &text, is_local)
            .map_err(|faults| anyhow!("the policy has errors:\n{faults}"))?;
        Ok((
            Self {
                path: path.to_owned(),
                is_local,
                handled: Ok(text),
                policy: usable.policy.digest(),
            },
            usable,
        ))
    }

    pub(super) async fn follow(mut self, doors: &Doors) {
        let mut previous = self.handled.clone();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let path = self.path.clone();
            let reading =
                unblocked(move || config::read(&path).map_err(|error| format!("{error:#}"))).await;
            // Half of a file can be a valid policy that lacks its denials, so a change must hold still.
            if reading == previous
                && reading != self.handled
                && self.apply(doors, reading.clone()).await
            {
                self.handled = reading.clone();
            }
            previous = reading;
        }
    }

    /// Returns false if the ledger failed, and the same text should be tried again.
    async fn apply(&mut self, doors: &Doors, reading: Reading) -> bool {
        let (path, is_local) = (self.path.clone(), self.is_local);
        let compiled = unblocked(move || match reading? {
            // A failed or slow write looks just like this.
            text if text.trim().is_empty() => Err(format!(
                "{} is empty; for a policy with no rules, leave a comment in it",
                path.display()
            )),
            text => compile(&path, &text, is_local),
        });
        match compiled.await {
            Ok(Usable { policy, sections }) => {
                let digest = policy.digest();
                let applied = doors
                    .configure(sections, activate(&doors.gate, policy, Some(self.policy)))
                    .await;
                let applied = applied.inspect_err(
                    |error| tracing::error!(%error, "the new policy was not recorded"),
                );
                applied.map(|()| self.policy = digest).is_ok()
            }
            Err(faults) => {
                tracing::error!(
                    "the config file was not applied, and the old policy stays active:\n{faults}"
                );
                true
            }
        }
    }
}

pub(super) async fn activate(
    gate: &Gate,
    policy: Policy,
    edited: Option<Hash>,
) -> Result<(), GateError> {
    let in_file = policy.digest();
    let active = gate.for_admins().follow_file(policy, edited).await?;
    tracing::info!(version = active.id.version, digest = %active.id.digest, "the policy is active");
    if active.id.digest != in_file {
        tracing::warn!(
            "that is not this config file's policy: it came over the API, or from another node's newer file. To make this one \
             active, run `wardkey policy activate --policy-only FILE`"
        );
    }
    if active.policy.document().mode == Mode::Observe {
        tracing::warn!("observe mode: verdicts are recorded, but no call is held or denied");
    }
    Ok(())
}

fn compile(path: &Path, text: &str, is_local: bool) -> Result<Usable, String> {
    let checked = Checked::text(&path.display().to_string(), text, Origin::ServerFile);
    if checked.usable.is_some() {
        checked
            .findings
            .iter()
            .for_each(|finding| tracing::warn!("{finding}"));
    }
    let usable = checked.into_usable()?;
    if usable.sections.loopgrid.enabled && usable.sections.loopgrid.open && !is_local {
        return Err(format!(
            "{}: `open` under `[loopgrid]` asks for no key, so both --listen and --public-url must be loopback; \
             remove it, and give each client a key",
            path.display()
        ));
    }
    Ok(usable)
}

async fn unblocked<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| error.to_string())?
}
