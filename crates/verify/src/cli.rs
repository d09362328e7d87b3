//! The `verify` command, shared by `wardkey` and by the small binary for auditors.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use wardkey_evidence::PublicKey;
use wardkey_evidence::bundle::{Archive, Bundle, BundleError, DecisionBundle, QuestionBundle};
use wardkey_evidence::checkpoint::{MAX_NOTE_BYTES, NoteKey};

use crate::loopgrid::check_timestamp;
use crate::{Pins, Quorum, Report, check_answer, check_bundle, check_decision, signers};

/// The most that is read of a file of reviewers or witnesses: enough for as many keys as a
/// workspace can have.
const MAX_PINS_BYTES: u64 = 4 << 20;

/// Check the evidence of an action, a question or a LoopGrid decision offline. Exits 0 if it is valid, and 2 if not
#[derive(Debug, clap::Args)]
#[command(version)]
pub struct Verify {
    /// The bundle, a ZIP file
    bundle: PathBuf,
    /// The ledger's public key or an earlier one, from a source that you trust
    #[arg(long, visible_alias = "trusted-public-key", value_name = "PEM")]
    key: Option<PathBuf>,
    /// The id that the key must have, as `ed25519:` and 16 hex digits. The whole key is the stronger pin
    #[arg(long, value_name = "ID")]
    expected_key_id: Option<String>,
    /// Have OpenSSL check the RFC 3161 timestamp of a LoopGrid bundle against these authorities
    #[arg(long, value_name = "PEM")]
    tsa_ca_file: Option<PathBuf>,
    #[command(flatten)]
    demands: TrustOptions,
}

/// The options by which an auditor asks for more than the server's word.
#[derive(Debug, clap::Args)]
pub struct TrustOptions {
    /// Accept only approvals that these passkeys signed: lines of `FINGERPRINT NAME`, from the reviewers themselves
    #[arg(long, value_name = "FILE")]
    reviewers: Option<PathBuf>,
    /// Accept only a checkpoint that these witnesses cosigned: a verifier key on each line
    #[arg(long, value_name = "FILE")]
    witnesses: Option<PathBuf>,
    /// How many of those witnesses must have [default: all]
    #[arg(long, value_name = "N", requires = "witnesses")]
    cosignatures: Option<usize>,
}

impl TrustOptions {
    /// Reads the files of reviewers and witnesses, runs `check` with the reviewers' pins, and makes
    /// its report invalid if too few witnesses cosigned.
    pub fn apply(&self, check: impl FnOnce(Option<&Pins>) -> Report) -> Result<Report, String> {
        let pins = read_list(self.reviewers.as_deref(), str::parse)?;
        let quorum = read_list(self.witnesses.as_deref(), |text| {
            Quorum::new(NoteKey::read_all(text)?, self.cosignatures)
        })?;
        let report = check(pins.as_ref());
        match quorum {
            Some(quorum) => Ok(quorum.demand(report)),
            None => Ok(report),
        }
    }
}

fn read_list<T>(
    path: Option<&Path>,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let Some(path) = path else { return Ok(None) };
    let text = io::read_to_string(open(path)?.take(MAX_PINS_BYTES))
        .map_err(|error| format!("it is not UTF-8 text: {error}"));
    text.and_then(|text| parse(&text))
        .map(Some)
        .map_err(|fault| format!("{}: {fault}", path.display()))
}

impl Verify {
    /// Checks the bundle.
    pub fn run(&self) -> Report {
        let run = || {
            let key = self.key.as_deref().map(read_key).transpose()?;
            let zip = open(&self.bundle)?;
            self.demands.apply(|pins| {
                self.check(zip, key.as_ref(), pins)
                    .unwrap_or_else(Report::of_archive_fault)
            })
        };
        run().unwrap_or_else(Report::unreadable)
    }

    fn check(
        &self,
        zip: BufReader<File>,
        pinned: Option<&PublicKey>,
        pins: Option<&Pins>,
    ) -> Result<Report, BundleError> {
        let mut archive = Archive::open(zip)?;
        let is_pinned = pinned.is_some() || self.expected_key_id.is_some();
        if archive.is_of_action() && !is_pinned {
            return Ok(Report::unreadable(
                "give the ledger's public key with --key; `wardkey public-key` prints it",
            ));
        }
        let keys = archive.succession()?;
        if let Some(pinned) = pinned {
            signers::confirm(&keys, pinned)?;
        }
        if let Some(expected) = self
            .expected_key_id
            .as_ref()
            .filter(|id| keys.position(id).is_none())
        {
            return Err(BundleError::NotSigned(expected.clone()));
        }
        let key = keys.last();
        let desktop_files = archive.desktop_files().to_vec();
        let mut report = if archive.is_of_question() {
            check_answer(&QuestionBundle::from_archive(archive, key)?, key, pins)
        } else if archive.is_of_action() {
            check_bundle(&Bundle::from_archive(archive, key)?, key, pins)
        } else {
            let bundle = DecisionBundle::from_archive(archive, key)?;
            check_timestamp(
                check_decision(&bundle, key, pins),
                &bundle,
                self.tsa_ca_file.as_deref(),
            )
        };
        report.note_desktop_files(&desktop_files);
        if report.valid {
            report.proved.extend(signers::handovers(&keys));
        }
        if report.valid && !is_pinned {
            let gap = "Who signed it: anybody can make a bundle under a key of their own. Give the server's with --key.";
            report.unchecked.insert(0, gap.to_owned());
            report.unpinned = true;
        }
        Ok(report)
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
    File::open(path)
        .map(BufReader::new)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))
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
