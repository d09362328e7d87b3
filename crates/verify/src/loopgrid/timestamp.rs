//! Has OpenSSL check the RFC 3161 token that LoopGrid Core can get for a checkpoint.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Output, Stdio};

use wardkey_evidence::Hash;

use crate::Report;

/// The longest token that is checked: far above any real one, and within what a pipe holds, so
/// writing it never waits.
const MAX_TOKEN_BYTES: usize = 60 << 10;

/// Checks that an authority under `authorities`, a PEM file, stamped `digest`.
pub(super) fn check(token: &[u8], digest: Hash, authorities: &Path) -> Result<(), Box<Report>> {
    if token.len() > MAX_TOKEN_BYTES {
        return Err(Report::invalid("the bundle's timestamp is longer than any real one").into());
    }
    let output = openssl(token, digest, authorities).map_err(|error| {
        Report::unreadable(format_args!(
            "--tsa-ca-file needs the command `openssl`, which did not run: {error}"
        ))
    })?;
    if output.status.success() {
        return Ok(());
    }
    let stderr_text = String::from_utf8_lossy(&output.stderr);
    let name = authorities.display();
    let cause = stderr_text.lines().last().unwrap_or_default();
    Err(Report::invalid(format_args!(
        "no authority under {name} stamped the bundle's checkpoint: {cause}"
    ))
    .into())
}

fn openssl(token: &[u8], digest: Hash, authorities: &Path) -> io::Result<Output> {
    let mut command = Command::new("openssl");
    command
        .args([
            "ts",
            "-verify",
            "-in",
            "/dev/stdin",
            "-digest",
            &digest.to_string(),
            "-CAfile",
        ])
        .arg(authorities);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    if let Some(mut input) = child.stdin.take() {
        // If OpenSSL has ended early, its own message says why.
        let _ = input.write_all(token);
    }
    child.wait_with_output()
}
