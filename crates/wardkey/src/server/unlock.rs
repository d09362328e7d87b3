//! Runs the operator's command that prints the key to the data folder's key files.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use wardkey_ledger::UnlockKey;
use zeroize::Zeroizing;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_BYTES: u64 = 64 << 10;
const SHELL: (&str, &str) = if cfg!(windows) {
    ("cmd", "/C")
} else {
    ("/bin/sh", "-c")
};

/// The key that `command` prints.
pub(crate) fn key(command: &str) -> anyhow::Result<UnlockKey> {
    key_of(&output(command)?)
}

/// Like [`key`], for a key that is about to lock something. A command that prints another secret each
/// time would lock it for good, so this runs it twice.
pub(crate) fn steady_key(command: &str) -> anyhow::Result<UnlockKey> {
    let first = output(command)?;
    ensure!(
        first.trim_ascii() == output(command)?.trim_ascii(),
        "the unlock command printed something else the second time; it must print the same secret each time, and nothing more"
    );
    key_of(&first)
}

fn key_of(output: &[u8]) -> anyhow::Result<UnlockKey> {
    UnlockKey::new(output.trim_ascii()).with_context(|| {
        let least = UnlockKey::LEAST_BYTES;
        format!("the unlock command printed under {least} bytes; store a secret such as `openssl rand -hex 32` makes")
    })
}

/// No error quotes the command or its output, since either may hold a secret.
fn output(command: &str) -> anyhow::Result<Zeroizing<Vec<u8>>> {
    let (shell, flag) = SHELL;
    let mut shell = Command::new(shell);
    let spawned = shell.args([flag, command]).stdout(Stdio::piped()).spawn();
    let mut child = spawned.context("cannot start a shell for the unlock command")?;
    let stdout = child
        .stdout
        .take()
        .context("the unlock command has no output")?;
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Zeroizing::new(Vec::new());
        let read = stdout.take(MAX_BYTES).read_to_end(&mut bytes);
        let _ = sender.send(read.map(|_| bytes));
    });
    let Ok(read) = receiver.recv_timeout(TIMEOUT) else {
        let _ = child.kill();
        return Err(anyhow!(
            "the unlock command did not end in {} seconds; run it by hand to see why",
            TIMEOUT.as_secs()
        ));
    };
    let status = child.wait()?;
    ensure!(
        status.success(),
        "the unlock command failed ({status}); run it by hand to see why"
    );
    Ok(read?)
}
