//! `wardkey export`, `audit`, `checkpoint` and `public-key`: fetch evidence and check it.

use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use wardkey_evidence::checkpoint::{Note, NoteKey};
use wardkey_gate::ActionId;
use wardkey_verify::Report;
use wardkey_verify::cli::{TrustOptions, open, read_key, read_note};

use super::output::Output;
use super::spill_store::SqliteSpillStore;
use crate::api::filters::Filters;
use crate::client::Client;

#[derive(clap::Args)]
pub(super) struct Export {
    /// The action. With neither it nor a filter, the whole ledger is saved, for `wardkey audit`
    #[arg(conflicts_with_all = ["Filters", "csv", "complete"])]
    id: Option<ActionId>,
    /// Disclose the arguments, results and whole policy, with its address books, so that the verdicts can be replayed
    #[arg(long)]
    payloads: bool,
    /// Add the links between the action's events, which loopgrid-verify needs
    #[arg(long, requires = "id")]
    chain: bool,
    /// Add the readable part of every event of that time, to show that no action is left out
    #[arg(long)]
    complete: bool,
    /// Save the actions as CSV, for a spreadsheet. That is no evidence
    #[arg(long, conflicts_with_all = ["payloads", "complete"])]
    csv: bool,
    /// Where to save it, or - for standard output. An existing file is kept [default: ID.zip, actions.zip, actions.csv or ledger.jsonl]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(
        flatten,
        next_help_heading = "Save all actions that match, as one bundle"
    )]
    filters: Filters,
}

impl Export {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let client = Client::from_env()?;
        let payloads = ("payloads", self.payloads.to_string());
        let mut filters = self.filters.pairs();
        let (mut answer, name) = match self.id.map(|id| id.to_string()) {
            Some(id) => (
                client.download(
                    &["actions", &id, "evidence"],
                    &[payloads, ("chain", self.chain.to_string())],
                )?,
                format!("{id}.zip"),
            ),
            None if self.csv => (
                client.download(&["export", "actions.csv"], &filters)?,
                "actions.csv".to_owned(),
            ),
            None if self.complete || !filters.is_empty() => {
                filters.extend([payloads, ("complete", self.complete.to_string())]);
                (
                    client.download(&["export", "actions.zip"], &filters)?,
                    "actions.zip".to_owned(),
                )
            }
            None => (
                client.download(&["export"], &[payloads])?,
                "ledger.jsonl".to_owned(),
            ),
        };
        let path = self.out.unwrap_or_else(|| name.into());
        if path == Path::new("-") {
            io::copy(&mut answer, &mut io::stdout())?;
            return Ok(());
        }
        let bytes = save(&mut answer, &path).with_context(|| {
            format!("cannot save {} (choose another with --out)", path.display())
        })?;
        out.show(
            &json!({ "file": path.to_string_lossy(), "bytes": bytes }),
            |_| format!("Saved {} ({bytes} bytes).", path.display()),
        )
    }
}

/// Saves an export in a new private file. It never overwrites an earlier export, whose payloads may
/// have been erased since.
fn save(answer: &mut impl io::Read, path: &Path) -> io::Result<u64> {
    if path.exists() {
        return Err(io::Error::new(
            io::ErrorKind::AlreadyExists,
            "the file exists",
        ));
    }
    wardkey_ledger::create_private_file(path, answer)
}

#[derive(clap::Args)]
pub(super) struct Audit {
    /// A file from `wardkey export`. Without it, the server's ledger is read
    export: Option<PathBuf>,
    /// What `wardkey checkpoint` printed earlier
    #[arg(long, value_name = "FILE")]
    checkpoint: PathBuf,
    /// The ledger's public key [default: the one that signed the kept checkpoint]
    #[arg(long, value_name = "PEM")]
    key: Option<PathBuf>,
    #[command(flatten)]
    demands: TrustOptions,
}

impl Audit {
    pub(super) fn run(self) -> Report {
        self.try_run()
            .unwrap_or_else(|error| Report::unreadable(format_args!("{error:#}")))
    }

    fn try_run(self) -> anyhow::Result<Report> {
        let kept = read_note(&self.checkpoint).map_err(|error| anyhow!(error))?;
        let key = self
            .key
            .as_deref()
            .map(read_key)
            .transpose()
            .map_err(|error| anyhow!(error))?;
        let export: Box<dyn BufRead> = match &self.export {
            Some(path) => Box::new(open(path).map_err(|error| anyhow!(error))?),
            None => Box::new(BufReader::new(
                Client::from_env()?.download(&["export"], &[("payloads", true.to_string())])?,
            )),
        };
        let style =
            ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} events, {eta} left")?;
        let bar = ProgressBar::no_length().with_style(style);
        let progress = |done, total| {
            if done == 1 {
                bar.set_length(total);
            }
            bar.set_position(done);
        };
        let spill_store = SqliteSpillStore::open().context("cannot make a temporary file")?;
        let report = self.demands.apply(|pins| {
            wardkey_verify::Audit {
                kept: &kept,
                key: key.as_ref(),
                pins,
                spill_store: Some(&spill_store),
            }
            .run(export, progress)
        });
        bar.finish_and_clear();
        report.map_err(|error| anyhow!(error))
    }
}

#[derive(clap::Args)]
pub(super) struct PublicKey {
    /// Print it as the verifier key of this workspace's log, which a witness needs
    #[arg(long)]
    log: bool,
}

impl PublicKey {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        if !self.log {
            return print_text("public-key.pem", "public_key", out);
        }
        let client = Client::from_env()?;
        let origin = client
            .text(&["checkpoint"])?
            .parse::<Note>()?
            .checkpoint
            .origin;
        let key = NoteKey::of_log(
            origin,
            wardkey_evidence::PublicKey::from_pem(&client.text(&["public-key.pem"])?)?,
        );
        out.show(&json!({ "verifier_key": key }), |_| key.to_string())
    }
}

/// Prints the text that a route answers. With `--json`, the text is the value of `field`.
pub(super) fn print_text(route: &str, field: &str, out: Output) -> anyhow::Result<()> {
    let text = Client::from_env()?.text(&[route])?;
    out.show(&json!({ field: text }), |_| text.clone())
}
