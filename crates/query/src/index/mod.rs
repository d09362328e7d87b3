//! What people look things up by: search terms, runs, figures over time, and what to tell them of.
//!
//! It follows the chain from a stored position, in batches, so no agent's request pays for it and an older ledger
//! gains it by itself. It decides nothing. Like any record it holds users' data only as keyed hashes.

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

/// The changes for some events, made on a snapshot.
struct Batch<'a> {
    view: &'a Snapshot<'a>,
    tagger: &'a Tagger,
    /// `None` removes.
    rows: BTreeMap<String, Option<Value>>,
    runs: HashMap<Hash, RunSummary>,
    periods: HashMap<String, Period>,
    actions: HashMap<String, ActionRecord>,
}

impl Queries<'_> {
    /// Brings the index of every workspace up to date. Keep calling it for as long as the gate serves.
    pub async fn update_index(self) -> Result<()> {
        let mut outcome = Ok(());
        for workspace in self.gate.ledger.workspaces().await? {
            let mut behind = Ok(u64::MAX);
            while behind
                .as_ref()
                .is_ok_and(|behind| *behind >= EVENTS_PER_BATCH)
            {
                behind = self.index_batch(&workspace).await;
            }
            outcome = outcome.and(behind.map(drop));
        }
        outcome
    }

    /// Indexes one batch, so that a page shows what has just happened. Gives how many events are left.
    pub async fn refresh_index(self, caller: &Caller) -> Result<u64> {
        caller.require(Permission::ReadAll)?;
        self.index_batch(caller.workspace()).await
    }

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
            let (rows, runs, periods, actions) = Default::default();
            let mut batch = Batch {
                view,
                tagger: &tagger,
                rows,
                runs,
                periods,
                actions,
            };
            bodies
                .iter()
                .try_for_each(|(seq, body)| batch.take(*seq, body))?;
            Ok::<_, GateError>((done, end, view.size(), batch.finish()?))
        });
        let (done, end, size, rows) = read.await?;
        if done < end {
            let write = self.gate.ledger.write(workspace, move |tx| {
                // Another has taken these events meanwhile.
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
    fn take(&mut self, seq: u64, body: &Body) -> Result<()> {
        if body.is_loopgrid() {
            return Ok(());
        }
        match Record::of(body).map_err(GateError::damaged)? {
            Record::Step(_, step) => {
                let known = self.actions.remove(&body.subject);
                let record = known.map_or_else(
                    || ActionRecord::load(self.view, &action_key(&body.subject)),
                    Ok,
                )?;
                if let Step::DecisionCreated(_) = step {
                    let call = record.proposal(self.view)?.map(|proposal| proposal.call);
                    self.add_terms(&record, call.as_ref())?;
                    self.add_call_to_run(seq, &record, call.as_ref())?;
                }
                self.count_step(seq, body.occurred_at, &step, &record)?;
                self.watch(&step, &record)?;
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
        std::mem::take(&mut self.runs)
            .iter()
            .try_for_each(|(id, run)| self.put(runs::summary_key(id), run))?;
        std::mem::take(&mut self.periods)
            .into_iter()
            .try_for_each(|(key, period)| self.put(key, &period))?;
        Ok(self.rows)
    }
}

/// The actions that these events are of, with their calls, and then their runs.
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
    let runs = records.flat_map(|own| {
        [
            run_key(&own.run()),
            runs::summary_key(&own.run()),
            runs::summary_key(&own.action().subject().session),
        ]
    });
    Ok(view.prefetch(|| Wanted::records(runs))?)
}

/// Records are read in the order of their keys, so this puts the greatest hexadecimal number first.
fn descending(digits: &str) -> String {
    digits
        .chars()
        .filter_map(|digit| char::from_digit(15 - digit.to_digit(16)?, 16))
        .collect()
}
