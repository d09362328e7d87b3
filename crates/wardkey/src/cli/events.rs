//! `wardkey events`: prints the ledger's events as JSON lines, for a log shipper.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use wardkey_evidence::event::entry::Entry;
use wardkey_evidence::{Hash, json, visible};

use crate::client::{Client, Unanswered};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// While events keep coming, the cursor is saved after this many.
const EVENTS_PER_SAVE: u64 = 1_000;

#[derive(clap::Args)]
pub(super) struct Events {
    /// Begin after the event with this seq, unless the cursor's file exists
    #[arg(long, value_name = "SEQ", default_value_t = 0)]
    after: u64,
    /// Keep the position in this file, and go on from it
    #[arg(long, value_name = "FILE")]
    cursor: Option<PathBuf>,
    /// Wait for more events, also through a restart of the server
    #[arg(long, short)]
    follow: bool,
    /// Add each event's private payload. No erasure reaches your copy
    #[arg(long)]
    payloads: bool,
}

/// The last event that has been printed.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Cursor {
    seq: u64,
    chain_hash: Option<Hash>,
}

impl Events {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let client = Client::from_env()?;
        let stored = self.cursor.as_deref().map(load).transpose()?.flatten();
        let mut cursor = stored.unwrap_or(Cursor {
            seq: self.after,
            chain_hash: None,
        });
        self.save(cursor)?;
        let mut is_failing = false;
        loop {
            let before = cursor;
            let outcome = self.print_new(&client, &mut cursor);
            if cursor != before {
                self.save(cursor)?;
            }
            match outcome {
                Ok(()) if self.follow => is_failing = false,
                Err(error) if self.follow && error.is::<Unanswered>() => {
                    if !std::mem::replace(&mut is_failing, true) {
                        eprintln!("warning: {}; trying again", visible(&format!("{error:#}")));
                    }
                }
                end => return end,
            }
            std::thread::sleep(if is_failing {
                RETRY_INTERVAL
            } else {
                POLL_INTERVAL
            });
        }
    }

    /// Prints the events after `cursor`, and moves it past each one that is written out.
    fn print_new(&self, client: &Client, cursor: &mut Cursor) -> anyhow::Result<()> {
        let query = [
            ("after", cursor.seq.to_string()),
            ("payloads", self.payloads.to_string()),
        ];
        let mut out = io::stdout().lock();
        for line in BufReader::new(client.download(&["export"], &query)?)
            .lines()
            .skip(1)
        {
            let line = line.map_err(|error| {
                Unanswered(format!("the server's answer was cut short ({error})"))
            })?;
            let event = Entry::from_line(&line)
                .context("the server sent a line that is no event")?
                .event;
            ensure!(
                event.seq == cursor.seq + 1
                    && cursor
                        .chain_hash
                        .is_none_or(|hash| hash == event.proof.previous_chain_hash),
                "event {} does not follow the last one that was printed: this is another ledger, or it has lost events. See \
                 \"After a rollback\" in docs/recovery.md, then remove the cursor and give --after",
                event.seq
            );
            writeln!(out, "{}", visible(&line))?;
            *cursor = Cursor {
                seq: event.seq,
                chain_hash: Some(event.proof.chain_hash),
            };
            if cursor.seq.is_multiple_of(EVENTS_PER_SAVE) {
                self.save(*cursor)?;
            }
        }
        Ok(())
    }

    fn save(&self, cursor: Cursor) -> anyhow::Result<()> {
        let Some(path) = &self.cursor else {
            return Ok(());
        };
        let line = serde_json::to_string(&cursor)? + "\n";
        wardkey_ledger::replace_private_file(path, line.as_bytes())
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(())
    }
}

fn load(path: &Path) -> anyhow::Result<Option<Cursor>> {
    let name = path.display();
    match std::fs::read_to_string(path) {
        Ok(text) => json::decode(&text)
            .map(Some)
            .with_context(|| format!("{name} is no cursor; remove it, and give --after")),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {name}")),
    }
}
