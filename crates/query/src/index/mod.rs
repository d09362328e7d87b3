//! The index by which people look things up.
//!
//! The index follows the chain from a stored position, in batches, so no agent's request pays for
//! it. It decides nothing. Its keys all start with `index/`. Like any record it holds users' data only as keyed hashes.
//!
//! - `batch` works out the changes for some events, and `cursor` says how far that has got.
//! - `lists` is how `actions` and `runs` are found, and `sessions` says whose they are.
//! - `figures` and `holds` count by period, and `metrics` counts the same for Prometheus.
//! - `alerts` schedules notices, and `history` lists past policies, configs and halts.

pub(crate) mod actions;
mod alerts;
mod batch;
mod cursor;
mod figures;
mod history;
mod holds;
pub(crate) mod lists;
mod metrics;
pub(crate) mod runs;
pub(crate) mod sessions;

use std::time::{Duration, Instant};

use wardkey_gate::{Caller, GateError};
use wardkey_ledger::{View, Workspace};
use wardkey_policy::Permission;

use crate::{Queries, Result};
use batch::Batch;
use cursor::Stored;

pub use actions::{Found, MAX_INDEXED_VALUES, Row, Search};
pub use alerts::{Alert, AlertKind};
pub use figures::{Figures, Period, Span};
pub use history::{Activation, Change, ChangeKind};
pub use holds::Holds;
pub use runs::{FoundRuns, RunSearch, RunStep, RunSummary};

const EVENTS_PER_BATCH: u64 = 512;
/// How long a question that needs the whole index waits for it.
const MAX_CATCH_UP: Duration = Duration::from_secs(10);

/// How far an index has got.
#[derive(Clone, Copy)]
struct Progress {
    indexed: u64,
    events: u64,
}

impl Queries<'_> {
    /// Brings the index of every workspace up to date. Keep calling it for as long as the gate
    /// serves.
    pub async fn update_index(self) -> Result<()> {
        let mut outcome = Ok(());
        for workspace in self.gate.ledger.workspaces().await? {
            outcome = outcome.and(self.index_workspace(&workspace).await);
        }
        outcome
    }

    /// Indexes batch after batch, until the events that there were at first are in.
    pub(crate) async fn index_workspace(self, workspace: &Workspace) -> Result<()> {
        let mut progress = self.index_batch(workspace).await?;
        let goal = progress.events;
        while progress.indexed < goal.min(progress.events) {
            progress = self.index_batch(workspace).await?;
        }
        Ok(())
    }

    /// Indexes one batch, so that a page shows what has just happened. Gives how many events are
    /// left.
    pub async fn refresh_index(self, caller: &Caller) -> Result<u64> {
        caller.require(Permission::ReadActions)?;
        let Progress { indexed, events } = self.index_batch(caller.workspace()).await?;
        Ok(events.saturating_sub(indexed))
    }

    /// Indexes all that is written so far, or fails: a part of an answer must not pass for the
    /// whole. Gives how many events that is.
    pub async fn complete_index(self, caller: &Caller) -> Result<u64> {
        let began = Instant::now();
        let mut progress = self.index_batch(caller.workspace()).await?;
        let goal = progress.events;
        while progress.indexed < goal {
            if began.elapsed() > MAX_CATCH_UP {
                return Err(GateError::Behind(goal - progress.indexed));
            }
            progress = self.index_batch(caller.workspace()).await?;
        }
        Ok(goal)
    }

    /// Indexes the next batch of a workspace's events.
    async fn index_batch(self, workspace: &Workspace) -> Result<Progress> {
        let tagger = self.gate.ledger.tagger(workspace);
        let read = self.gate.ledger.read(workspace, move |view| {
            let before = Stored::load(view)?;
            let changes = match before {
                Stored::Current(cursor) => Batch::new(view, &tagger, cursor).index()?,
                Stored::Former(done) => cursor::clear_former(view, done)?,
            };
            Ok::<_, GateError>((before, changes, view.size()))
        });
        let (before, changes, events) = read.await?;
        let progress = Progress {
            indexed: changes.indexed,
            events,
        };
        if changes.rows.is_empty() {
            return Ok(progress);
        }
        let rows = changes.rows;
        let write = self.gate.ledger.write(workspace, move |tx| {
            // Another task or node has made these changes meanwhile.
            if Stored::load(tx)? != before {
                return Ok::<_, GateError>((false, indexed(tx)?));
            }
            for (key, row) in rows {
                match row {
                    Some(row) => tx.put(key, &row)?,
                    None => tx.remove(key),
                }
            }
            Ok((true, progress.indexed))
        });
        let (is_stored, indexed) = write.await?;
        if is_stored {
            metrics::record(workspace, changes.measures);
        }
        Ok(Progress { indexed, events })
    }
}

/// How many events the index has taken in.
pub(crate) fn indexed(view: &View<'_>) -> Result<u64> {
    Ok(match Stored::load(view)? {
        Stored::Current(cursor) => cursor.indexed,
        Stored::Former(_) => 0,
    })
}

/// The end of a key that puts the latest event first, since records are read in the order of their keys.
fn newest_first(seq: u64) -> String {
    format!("{:012x}", 0xffff_ffff_ffff_u64.saturating_sub(seq))
}
