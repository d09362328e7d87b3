//! The `verify` command, shared by `wardkey` and by the small binary for auditors.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use wardkey_evidence::PublicKey;
use wardkey_evidence::checkpoint::MAX_NOTE_BYTES;

use crate::{Report, check_zip};

/// Check an action's evidence offline. Exits 0 if it is valid, and 2 if not
#[derive(Debug, clap::Args)]
pub struct Verify {
    /// The bundle, a ZIP file
    bundle: PathBuf,
    /// The ledger's public key, from a source that you trust
    #[arg(long, value_name = "PEM")]
    key: PathBuf,
}

impl Verify {
    /// Checks the bundle.
    pub fn run(&self) -> Report {
        let checked = read_key(&self.key).and_then(|key| Ok(check_zip(open(&self.bundle)?, &key)));
        checked.unwrap_or_else(Report::unreadable)
    }
}

/// Prints a report, and gives the exit status that goes with it.
pub fn print(report: &Report, as_json: bool) -> ExitCode {
    let mut out = io::stdout().lock();
    // A closed pipe does not change the verdict.
    let _ = match serde_json::to_string(report).ok().filter(|_| as_json) {
        Some(json) => writeln!(out, "{}", wardkey_evidence::visible(&json)),
        None => write!(out, "{report}"),
    };
    ExitCode::from(if report.valid { 0 } else { 2 })
}

/// Opens a file, or says which one could not be.
pub fn open(path: &Path) -> Result<BufReader<File>, String> {
    File::open(path).map(BufReader::new).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

/// Reads a key or a checkpoint, which are both short.
pub fn read_note(path: &Path) -> Result<String, String> {
    io::read_to_string(open(path)?.take(MAX_NOTE_BYTES as u64 + 1))
        .map_err(|error| format!("cannot read {} as UTF-8 text: {error}", path.display()))
}

/// Reads a public key.
pub fn read_key(path: &Path) -> Result<PublicKey, String> {
    PublicKey::from_pem(&read_note(path)?).map_err(|error| format!("{}: {error}", path.display()))
}
