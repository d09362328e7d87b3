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

/// How often the file is read. Polling works where change notices do not, as on network mounts and
/// with swapped symlinks.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The file's text, or why it could not be read.
type Reading = Result<String, String>;

/// The server's config file, and what was last applied from it.
pub(super) struct ConfigFile {
    path: PathBuf,
    /// Whether only this machine reaches the server.
    is_local: bool,
    /// The last reading that was acted on.
    handled: Reading,
    /// The digest of the last policy that was applied from the file.
    policy: Hash,
}

impl ConfigFile {
    /// Reads and compiles the file for the first time.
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

    /// Offers the file's policy to the gate as the server starts. A blank file gives a new ledger
    /// its first policy, and replaces no other.
    pub(super) async fn activate_first(
        &self,
        gate: &Gate,
        policy: Policy,
    ) -> Result<(), GateError> {
        if self.handled.as_deref().is_ok_and(is_blank) && gate.policy_version().await.is_ok() {
            tracing::warn!("the old policy stays active: {}", blank_fault(&self.path));
            return Ok(());
        }
        activate(gate, policy, None).await
    }

    /// Polls the file and applies each change. Never returns.
    pub(super) async fn follow(mut self, doors: &Doors) {
        let mut previous = self.handled.clone();
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let path = self.path.clone();
            let reading =
                run_blocking(move || config::read(&path).map_err(|error| format!("{error:#}")))
                    .await;
            // Half of a file can be a valid policy that lacks its denials, so a change is applied
            // only once two readings in a row agree.
            if reading == previous
                && reading != self.handled
                && self.apply(doors, reading.clone()).await
            {
                self.handled = reading.clone();
            }
            previous = reading;
        }
    }

    /// Compiles and applies a reading of the file. Returns false if the ledger failed, and the same
    /// text should be tried again.
    async fn apply(&mut self, doors: &Doors, reading: Reading) -> bool {
        let path = self.path.clone();
        let is_local = self.is_local;
        let compiled = run_blocking(move || match reading? {
            text if is_blank(&text) => Err(blank_fault(&path)),
            text => compile(&path, &text, is_local),
        });
        match compiled.await {
            Ok(Usable { policy, sections }) => {
                let digest = policy.digest();
                let applied = doors
                    .configure(sections, activate(&doors.gate, policy, Some(self.policy)))
                    .await;
                match applied {
                    Ok(()) => {
                        self.policy = digest;
                        true
                    }
                    Err(error) => {
                        tracing::error!(%error, "the new config was not recorded");
                        false
                    }
                }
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

/// Offers the file's policy to the gate, and logs which policy is then active. `edited` is the
/// digest of the policy that the file had before this change, and is `None` at startup.
async fn activate(gate: &Gate, policy: Policy, edited: Option<Hash>) -> Result<(), GateError> {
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

/// Whether a file has nothing but space and a byte order mark, as after a failed or slow write.
fn is_blank(text: &str) -> bool {
    text.chars().all(|c| c.is_whitespace() || c == '\u{feff}')
}

fn blank_fault(path: &Path) -> String {
    format!(
        "{} is empty; for a policy with no rules, leave a comment in it",
        path.display()
    )
}

fn compile(path: &Path, text: &str, is_local: bool) -> Result<Usable, String> {
    let checked = Checked::text(&path.display().to_string(), text, Origin::ServerFile);
    if checked.usable.is_some() {
        for finding in &checked.findings {
            tracing::warn!("{finding}");
        }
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

async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| error.to_string())?
}
