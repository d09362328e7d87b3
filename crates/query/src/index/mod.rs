//! The index by which people look things up: search terms, runs, figures over time, alerts and past
//! policies.
//!
//! The index follows the chain from a stored position, in batches, so no agent's request pays for
//! it. It decides nothing. Like any record it holds users' data only as keyed hashes.

mod alerts;
mod figures;
mod history;
mod runs;
mod search;

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use serde_json::Value;
use wardkey_evidence::Hash;
use wardkey_evidence::event::Body;
use wardkey_gate::stored::{ActionRecord, action_key, run_key};
use wardkey_gate::{Caller, GateError};
use wardkey_ledger::{Snapshot, Tagger, Wanted, Workspace};
use wardkey_policy::Permission;
use wardkey_policy::record::{Notice, Record, Step};

use crate::{Queries, Result};

pub use alerts::{Alert, AlertKind};
pub use figures::{Figures, Period, Span};
pub use history::{Activation, Difference, Replay};
pub(crate) use runs::run_of;
pub use runs::{RunStep, RunSummary};
pub use search::{Found, Row, Search};

/// The position of the last event that is indexed. All of the index's keys start with `index/`.
const CURSOR: &str = "index/cursor";
const EVENTS_PER_BATCH: u64 = 512;

/// The changes to the index for one batch of events, worked out on a snapshot.
struct Batch<'a> {
    view: &'a Snapshot<'a>,
    tagger: &'a Tagger,
    /// The rows to write, by key. `None` removes a row.
    rows: BTreeMap<String, Option<Value>>,
    runs: HashMap<Hash, RunSummary>,
    periods: HashMap<String, Period>,
    actions: HashMap<String, ActionRecord>,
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

    /// Indexes batch after batch, until less than a full batch of events is left.
    async fn index_workspace(self, workspace: &Workspace) -> Result<()> {
        loop {
            let behind = self.index_batch(workspace).await?;
            if behind < EVENTS_PER_BATCH {
                return Ok(());
            }
        }
    }

    /// Indexes one batch, so that a page shows what has just happened. Gives how many events are
    /// left.
    pub async fn refresh_index(self, caller: &Caller) -> Result<u64> {
        caller.require(Permission::ReadAll)?;
        self.index_batch(caller.workspace()).await
    }

    /// Indexes the next batch of a workspace's events, and gives how many events are left.
    async fn index_batch(self, workspace: &Workspace) -> Result<u64> {
        let tagger = self.gate.ledger.tagger(workspace);
        let read = self.gate.ledger.read(workspace, move |view| {
            let done = view.get::<u64>(CURSOR)?.unwrap_or_default();
            let last = view.size().min(done + EVENTS_PER_BATCH);
            let events = if done < last {
                view.events(done + 1..last + 1)?
            } else {
                Vec::new()
            };
            let end = events.last().map_or(last, |event| event.seq);
            let bodies = events
                .into_iter()
                .map(|event| Ok((event.seq, event.unverified_body()?)))
                .collect::<Result<Vec<_>>>()?;
            prefetch(view, &bodies)?;
            let mut batch = Batch {
                view,
                tagger: &tagger,
                rows: BTreeMap::new(),
                runs: HashMap::new(),
                periods: HashMap::new(),
                actions: HashMap::new(),
            };
            for (seq, body) in &bodies {
                batch.add_event(*seq, body)?;
            }
            Ok::<_, GateError>((done, end, view.size(), batch.finish()?))
        });
        let (done, end, size, rows) = read.await?;
        if done < end {
            let write = self.gate.ledger.write(workspace, move |tx| {
                // Another task or node has indexed these events meanwhile.
                if tx.get::<u64>(CURSOR)?.unwrap_or_default() != done {
                    return Ok(());
                }
                for (key, row) in rows {
                    match row {
                        Some(row) => tx.put(key, &row)?,
                        None => tx.remove(key),
                    }
                }
                tx.put(CURSOR.to_owned(), &end)
            });
            write.await?;
        }
        Ok(size.saturating_sub(end))
    }
}

impl Batch<'_> {
    fn add_event(&mut self, seq: u64, body: &Body) -> Result<()> {
        if body.is_loopgrid() {
            return Ok(());
        }
        match Record::of(body).map_err(GateError::damaged)? {
            Record::Step(_, step) => {
                let record = match self.actions.remove(&body.subject) {
                    Some(record) => record,
                    None => ActionRecord::load(self.view, &action_key(&body.subject))?,
                };
                if let Step::DecisionCreated(_) = step {
                    let call = record.proposal(self.view)?.map(|proposal| proposal.call);
                    self.add_terms(&record, call.as_ref())?;
                    self.add_call_to_run(seq, &record, call.as_ref())?;
                }
                self.count_step(seq, body.occurred_at, &step, &record)?;
                self.add_alerts(seq, body.occurred_at, &step, &record)?;
                self.actions.insert(body.subject.clone(), record);
                Ok(())
            }
            Record::Notice(Notice::ModelCompleted(call)) => {
                self.count_spend(body.occurred_at, call.charged)?;
                self.add_step_to_run(
                    seq,
                    body,
                    (call.session, call.run),
                    call.charged,
                    &call.processors,
                    true,
                )
            }
            Record::Notice(Notice::PipelineRan(run)) => {
                self.count_spend(body.occurred_at, run.charged)?;
                self.add_step_to_run(
                    seq,
                    body,
                    (run.session, run.run),
                    run.charged,
                    &run.processors,
                    false,
                )
            }
            Record::Notice(Notice::PolicyActivated(id)) => self.add_activation(seq, body, id),
            Record::Notice(_) => Ok(()),
        }
    }

    fn put(&mut self, key: String, row: &impl Serialize) -> Result<()> {
        self.rows.insert(
            key,
            Some(serde_json::to_value(row).map_err(GateError::damaged)?),
        );
        Ok(())
    }

    fn finish(mut self) -> Result<BTreeMap<String, Option<Value>>> {
        for (id, run) in std::mem::take(&mut self.runs) {
            self.put(runs::summary_key(&id), &run)?;
        }
        for (key, period) in std::mem::take(&mut self.periods) {
            self.put(key, &period)?;
        }
        Ok(self.rows)
    }
}

/// Prefetches the actions that these events belong to, with their calls, and then their runs.
fn prefetch(view: &Snapshot<'_>, events: &[(u64, Body)]) -> Result<()> {
    let actions = || events.iter().map(|(_, body)| action_key(&body.subject));
    let proposals = || {
        events
            .iter()
            .filter(|(_, body)| body.event_type == "decision_created")
    };
    view.prefetch(|| Wanted {
        records: actions().collect(),
        entries: proposals().map(|(seq, _)| *seq).collect(),
    })?;
    let records = proposals()
        .filter_map(|(_, body)| view.get::<ActionRecord>(&action_key(&body.subject)).ok()?);
    let runs = records.flat_map(|record| {
        [
            run_key(&record.run()),
            runs::summary_key(&record.run()),
            runs::summary_key(&record.action().subject().session),
        ]
    });
    Ok(view.prefetch(|| Wanted::records(runs))?)
}

/// Inverts each digit of a hexadecimal number. Records are read in the order of their keys, so this
/// puts the greatest number first.
fn descending(digits: &str) -> String {
    digits
        .chars()
        .filter_map(|digit| char::from_digit(15 - digit.to_digit(16)?, 16))
        .collect()
}
