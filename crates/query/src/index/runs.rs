//! Indexes each run together with its sub-agents' runs: its totals, and its steps in order.

use std::collections::hash_map::Entry;

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::Body;
use wardkey_evidence::{Hash, Timestamp};
use wardkey_gate::stored::{ActionRecord, Run, action_key};
use wardkey_gate::{Caller, GateError};
use wardkey_ledger::View;
use wardkey_policy::budget::Spend;
use wardkey_policy::record::{Completion, Conduct, Notice, PipelineRun, Proposal, Record, Trace};
use wardkey_policy::{Call, Permission};

use super::{Batch, descending};
use crate::{Queries, Result, Row};

const BY_START: &str = "index/runs/";
const RUNS_PER_PAGE: usize = 50;
const STEPS_PER_PAGE: usize = 100;

/// What a run has done so far.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct RunSummary {
    /// The run's id, which is a keyed hash.
    pub id: Hash,
    /// The position of the run's first event.
    pub seq: u64,
    pub agent: String,
    pub started_at: Timestamp,
    pub last_at: Timestamp,
    pub model_calls: u64,
    pub tool_calls: u64,
    /// How often a processor blocked.
    pub blocks: u64,
    /// What the run's budget was charged.
    pub spend: Spend,
    /// The position of the run's first proposal, which is where its name is read from.
    first_call: Option<u64>,
    /// The names of the session and of the run, if the run's first call exists and is not erased.
    #[serde(skip)]
    pub name: Option<String>,
}

/// One thing that a run did.
#[derive(Debug)]
#[expect(missing_docs, reason = "each is the event of that kind")]
pub enum RunStep {
    Model(Completion),
    Pipeline(PipelineRun),
    Action(Box<Row>),
}

impl Queries<'_> {
    /// The runs that began last, or before the position `before`, and the position that gives more.
    pub async fn runs(
        self,
        caller: &Caller,
        before: Option<u64>,
    ) -> Result<(Vec<RunSummary>, Option<u64>)> {
        self.gate
            .read(caller, Permission::ReadAll, move |view, _| {
                let ids = view.under_after::<Hash>(
                    BY_START,
                    &before.map(start_key).unwrap_or_default(),
                    RUNS_PER_PAGE + 1,
                )?;
                let runs = ids
                    .iter()
                    .take(RUNS_PER_PAGE)
                    .map(|id| summary(view, id))
                    .collect::<Result<Vec<_>>>()?;
                let next = runs
                    .last()
                    .filter(|_| ids.len() > RUNS_PER_PAGE)
                    .map(|run| run.seq);
                Ok((runs, next))
            })
            .await
    }

    /// A run, its steps after the position `after`, and the position that gives more.
    pub async fn run(
        self,
        caller: &Caller,
        id: Hash,
        after: u64,
    ) -> Result<(RunSummary, Vec<(Timestamp, RunStep)>, Option<u64>)> {
        self.gate
            .read(caller, Permission::ReadAll, move |view, _| {
                let seqs = view.under_after::<u64>(
                    &steps_of(&id),
                    &step_key(&id, after),
                    STEPS_PER_PAGE + 1,
                )?;
                let steps = seqs
                    .iter()
                    .take(STEPS_PER_PAGE)
                    .map(|seq| step(view, *seq))
                    .collect::<Result<_>>()?;
                let next = seqs
                    .get(STEPS_PER_PAGE)
                    .and(seqs.get(STEPS_PER_PAGE - 1))
                    .copied();
                Ok((summary(view, &id)?, steps, next))
            })
            .await
    }
}

fn summary(view: &View<'_>, id: &Hash) -> Result<RunSummary> {
    let run: RunSummary = view
        .get(&summary_key(id))?
        .ok_or(GateError::NotFound("there is no such run"))?;
    let call = run
        .first_call
        .map(|seq| view.private::<Proposal>(seq))
        .transpose()?
        .flatten();
    let name = call.map(|Proposal { call, .. }| match call.parent_run.or(call.run) {
        Some(run) => format!("{} / {run}", call.session),
        None => call.session,
    });
    Ok(RunSummary { name, ..run })
}

fn step(view: &View<'_>, seq: u64) -> Result<(Timestamp, RunStep)> {
    let body = view.event(seq)?.unverified_body()?;
    let step = match Record::of(&body).map_err(GateError::damaged)? {
        Record::Notice(Notice::ModelCompleted(call)) => RunStep::Model(call),
        Record::Notice(Notice::PipelineRan(run)) => RunStep::Pipeline(run),
        _ => RunStep::Action(Box::new(Row::new(
            view,
            ActionRecord::load(view, &action_key(&body.subject))?,
        )?)),
    };
    Ok((body.occurred_at, step))
}

/// The run that an action is listed in. A model's event knows a run with no name only by its
/// session.
pub(crate) fn run_of(view: &View<'_>, record: &ActionRecord, call: Option<&Call>) -> Result<Hash> {
    match call {
        Some(Call {
            run: None,
            parent_run: None,
            ..
        }) => Ok(record.action().subject().session),
        _ => Run::top(view, record.run()),
    }
}

impl Batch<'_> {
    pub(super) fn add_call_to_run(
        &mut self,
        seq: u64,
        record: &ActionRecord,
        call: Option<&Call>,
    ) -> Result<()> {
        let action = record.action();
        let run = self.list_step(
            run_of(self.view, record, call)?,
            seq,
            action.agent(),
            action.created_at(),
        )?;
        run.tool_calls += 1;
        run.first_call.get_or_insert(seq);
        Ok(())
    }

    pub(super) fn add_step_to_run(
        &mut self,
        seq: u64,
        body: &Body,
        (session, run): (Hash, Option<Hash>),
        charged: Option<Spend>,
        processors: &[Trace],
        is_model_call: bool,
    ) -> Result<()> {
        let id = match run {
            Some(run) => Run::top(self.view, run)?,
            None => session,
        };
        let run = self.list_step(id, seq, &body.actor.id, body.occurred_at)?;
        run.model_calls += u64::from(is_model_call);
        run.blocks += u64::from(
            processors
                .iter()
                .any(|trace| matches!(trace.outcome, Conduct::Aborted | Conduct::Failed)),
        );
        run.spend = run.spend.plus(charged.unwrap_or_default());
        Ok(())
    }

    /// Lists the event at `seq` as a step of the run `id`, and gives that run's summary, which it
    /// starts if the run is new.
    fn list_step(
        &mut self,
        id: Hash,
        seq: u64,
        agent: &str,
        at: Timestamp,
    ) -> Result<&mut RunSummary> {
        self.put(step_key(&id, seq), &seq)?;
        let stored = if self.runs.contains_key(&id) {
            None
        } else {
            Some(self.view.get(&summary_key(&id))?)
        };
        if matches!(stored, Some(None)) {
            self.put(start_key(seq), &id)?;
        }
        let run = match self.runs.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                vacant.insert(stored.flatten().unwrap_or_else(|| RunSummary {
                    id,
                    seq,
                    agent: agent.to_owned(),
                    started_at: at,
                    last_at: at,
                    model_calls: 0,
                    tool_calls: 0,
                    blocks: 0,
                    spend: Spend::default(),
                    first_call: None,
                    name: None,
                }))
            }
        };
        run.last_at = at;
        Ok(run)
    }
}

pub(super) fn summary_key(id: &Hash) -> String {
    format!("index/run/{id:.32}")
}

fn start_key(seq: u64) -> String {
    format!("{BY_START}{}", descending(&format!("{seq:016x}")))
}

fn steps_of(id: &Hash) -> String {
    format!("index/step/{id:.32}/")
}

fn step_key(id: &Hash, seq: u64) -> String {
    format!("{}{seq:016x}", steps_of(id))
}
