//! Indexes each run together with its sub-agents' runs: its totals, and its steps in order.

use std::collections::hash_map::Entry;

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::Body;
use wardkey_evidence::{Hash, Timestamp};
use wardkey_gate::stored::{ActionRecord, Run, action_key, session_tag};
use wardkey_gate::{Caller, GateError};
use wardkey_ledger::{Snapshot, Tagger, View};
use wardkey_policy::record::{
    Completion, Conduct, Costs, Ending, Notice, Occasion, PipelineRun, Record, Trace,
};
use wardkey_policy::{Call, Permission};
use wardkey_verify::Question;

use super::Batch;
use super::actions::MAX_READS;
use super::lists::{Listing, Scan, Shelf, Trait, common_traits, positions};
use super::sessions::{self, occasion_at, occasion_of};
use crate::{Queries, Result, Row};

const DEFAULT_PAGE: usize = 50;
const MAX_PAGE: usize = 500;
const STEPS_PER_PAGE: usize = 100;
const STEPS_PER_READ: usize = 4_096;

/// What a run has done so far.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct RunSummary {
    /// The run's id, which is a keyed hash.
    pub id: Hash,
    /// The position of the run's first event.
    pub seq: u64,
    pub agent: String,
    /// The tag of the run's session.
    pub(crate) session: Hash,
    /// When its first step began.
    pub started_at: Timestamp,
    /// When its latest step was recorded.
    pub last_at: Timestamp,
    pub model_calls: u64,
    pub tool_calls: u64,
    /// How many of its steps a processor or a budget blocked.
    pub blocks: u64,
    pub costs: Costs,
    /// The latest event whose payload has the run's names.
    named_at: Option<u64>,
    /// The names of the run, its session and its end user, unless they are erased.
    #[serde(skip)]
    pub names: Option<Occasion>,
}

/// Which runs to list. A run matches a tool or a reviewer if one of its actions does, and a time if
/// its first event does.
#[derive(Clone, Debug, Default)]
pub struct RunSearch {
    /// What they must match. Its `word` is the name of a session, a run or an end user.
    pub question: Question,
    /// Only runs with a step that was blocked.
    pub is_blocked: bool,
    /// Only runs that began before this position.
    pub before: Option<u64>,
    /// The most runs in the page.
    pub limit: Option<usize>,
}

/// One page of runs, the newest first.
#[derive(Debug, Default)]
pub struct FoundRuns {
    /// The runs.
    pub runs: Vec<RunSummary>,
    /// The [`RunSearch::before`] that gives the next page, if there may be one.
    pub next: Option<u64>,
}

/// One thing that a run did. The text is why it was blocked, unless that is erased.
#[derive(Debug)]
#[expect(missing_docs, reason = "each is the event of that kind")]
pub enum RunStep {
    Model(Completion, Option<String>),
    Pipeline(PipelineRun, Option<String>),
    Action(Box<Row>),
}

impl Queries<'_> {
    /// One page of the runs that match, as far as the index has got.
    pub async fn runs(self, caller: &Caller, search: RunSearch) -> Result<FoundRuns> {
        let limit = search.limit.unwrap_or(DEFAULT_PAGE);
        if !(1..=MAX_PAGE).contains(&limit) {
            return Err(GateError::Invalid(format!(
                "`limit` is 1 to {MAX_PAGE}; ask for older ones with `before`"
            )));
        }
        let tagger = self.gate.tagger(caller);
        let read = self
            .gate
            .read(caller, Permission::ReadActions, move |view, caller| {
                let mut positions = positions(view, &search.question)?;
                positions.end = positions.end.min(search.before.unwrap_or(u64::MAX));
                let blocked = search.is_blocked.then_some(Trait::Blocked);
                let traits = traits(&tagger, &search.question).chain(blocked);
                let mut scan = Scan::new(Shelf::Runs, &tagger, traits, positions);
                let mut runs = Vec::<RunSummary>::new();
                for _ in 0..MAX_READS {
                    for listing in scan.next(view)? {
                        let run = matching(view, &tagger, &search.question, &listing)?;
                        let Some(run) = run.filter(|run| caller.sees_agent(&run.agent)) else {
                            continue;
                        };
                        if runs.len() == limit {
                            let next = runs.last().map(|last| last.seq);
                            return Ok(FoundRuns { runs, next });
                        }
                        runs.push(run);
                    }
                    if scan.remaining.is_empty() {
                        return Ok(FoundRuns { runs, next: None });
                    }
                }
                let next = Some(scan.remaining.end);
                Ok(FoundRuns { runs, next })
            });
        read.await
    }

    /// A run, its steps after the position `after` with the time at which each began, and the
    /// position that gives more.
    pub async fn run(
        self,
        caller: &Caller,
        id: Hash,
        after: u64,
    ) -> Result<(RunSummary, Vec<(Timestamp, RunStep)>, Option<u64>)> {
        self.gate
            .read(caller, Permission::ReadActions, move |view, caller| {
                let run = summary(view, &id)?;
                if !caller.sees_agent(&run.agent) {
                    return Err(no_run());
                }
                let seqs = steps(view, &id, after, STEPS_PER_PAGE + 1)?;
                let steps = seqs
                    .iter()
                    .take(STEPS_PER_PAGE)
                    .map(|seq| step(view, *seq))
                    .collect::<Result<_>>()?;
                let next = seqs
                    .get(STEPS_PER_PAGE)
                    .and(seqs.get(STEPS_PER_PAGE - 1))
                    .copied();
                Ok((run, steps, next))
            })
            .await
    }
}

/// The traits that a question asks of runs.
pub(crate) fn traits<'a>(
    tagger: &Tagger,
    question: &'a Question,
) -> impl Iterator<Item = Trait<'a>> + use<'a> {
    let own = [
        question.agent.as_deref().map(Trait::Agent),
        question.tool.as_deref().map(Trait::Tool),
    ];
    common_traits(tagger, question)
        .into_iter()
        .chain(own.into_iter().flatten())
}

/// The run of a listing that has a question's traits, unless its exact names rule it out. A run whose
/// names are erased is not found by them.
pub(crate) fn matching(
    view: &View<'_>,
    tagger: &Tagger,
    question: &Question,
    listing: &Listing,
) -> Result<Option<RunSummary>> {
    let run = summary(view, &listing.run.unwrap_or(Hash::ZERO))?;
    let is_by_name =
        question.end_user.is_some() || question.session.is_some() || question.word.is_some();
    let is_its_session = |name: &String| session_tag(tagger, &run.agent, name) == run.session;
    let is_erased = run.named_at.is_some() && run.names.is_none();
    let matches =
        !(is_by_name && is_erased) && question.session.as_ref().is_none_or(is_its_session);
    Ok(matches.then_some(run))
}

fn no_run() -> GateError {
    GateError::NotFound("there is no such run")
}

fn summary(view: &View<'_>, id: &Hash) -> Result<RunSummary> {
    let run: RunSummary = view.get(&summary_key(id))?.ok_or_else(no_run)?;
    let mut names = run
        .named_at
        .map(|seq| occasion_at(view, seq))
        .transpose()?
        .flatten();
    if let Some(names) = names.as_mut().filter(|names| names.end_user.is_none()) {
        names.end_user = sessions::end_user(view, &run.session)?;
    }
    Ok(RunSummary { names, ..run })
}

/// The positions of up to `limit` of a run's steps, from the first after `after`.
pub(crate) fn steps(view: &Snapshot<'_>, id: &Hash, after: u64, limit: usize) -> Result<Vec<u64>> {
    Ok(view.under_after(&steps_of(id), &step_key(id, after), limit)?)
}

pub(crate) fn all_steps(view: &Snapshot<'_>, id: &Hash) -> Result<Vec<u64>> {
    let mut seqs = Vec::new();
    loop {
        let page = steps(
            view,
            id,
            seqs.last().copied().unwrap_or_default(),
            STEPS_PER_READ,
        )?;
        seqs.extend(&page);
        if page.len() < STEPS_PER_READ {
            return Ok(seqs);
        }
    }
}

fn step(view: &View<'_>, seq: u64) -> Result<(Timestamp, RunStep)> {
    let body = view.event(seq)?.unverified_body()?;
    let at = body.occurred_at;
    let blocked =
        || Ok::<_, GateError>(occasion_at(view, seq)?.and_then(|occasion| occasion.blocked));
    Ok(match Record::of(&body).map_err(GateError::damaged)? {
        Record::Notice(Notice::ModelCompleted(call)) => (
            ModelStep::from(&call).began(at),
            RunStep::Model(call, blocked()?),
        ),
        Record::Notice(Notice::PipelineRan(run)) => (
            ModelStep::from(&run).began(at),
            RunStep::Pipeline(run, blocked()?),
        ),
        _ => {
            let record = ActionRecord::load(view, &action_key(&body.subject))?;
            (at, RunStep::Action(Box::new(Row::new(view, record)?)))
        }
    })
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

/// What a model call and a run of processors have in common.
pub(super) struct ModelStep {
    session: Hash,
    run: Option<Hash>,
    costs: Costs,
    micros: u64,
    is_model_call: bool,
    is_blocked: bool,
}

impl ModelStep {
    /// When the step began, if its event is dated `at`.
    fn began(&self, at: Timestamp) -> Timestamp {
        Timestamp::from_micros(at.as_micros().saturating_sub_unsigned(self.micros))
    }
}

fn has_block(traces: &[Trace]) -> bool {
    traces
        .iter()
        .any(|trace| matches!(trace.outcome, Conduct::Aborted | Conduct::Failed))
}

impl From<&Completion> for ModelStep {
    fn from(call: &Completion) -> Self {
        Self {
            session: call.session,
            run: call.run,
            costs: call.costs(),
            micros: call.micros.unwrap_or_default(),
            is_model_call: true,
            is_blocked: call.ending == Some(Ending::Blocked) || has_block(&call.processors),
        }
    }
}

impl From<&PipelineRun> for ModelStep {
    fn from(run: &PipelineRun) -> Self {
        let ends = run.processors.iter().filter_map(|trace| trace.end_micros);
        Self {
            session: run.session,
            run: run.run,
            costs: run.costs(),
            micros: ends.max().unwrap_or_default(),
            is_model_call: false,
            is_blocked: has_block(&run.processors),
        }
    }
}

/// One step, as its run takes it in.
struct NewStep<'a> {
    seq: u64,
    run: Hash,
    session: Hash,
    agent: &'a str,
    began: Timestamp,
    at: Timestamp,
    names: Option<Occasion>,
}

impl Batch<'_> {
    pub(super) fn add_call_to_run(
        &mut self,
        run: Hash,
        seq: u64,
        record: &ActionRecord,
        call: Option<Call>,
    ) -> Result<()> {
        let action = record.action();
        let step = NewStep {
            seq,
            run,
            session: action.subject().session,
            agent: action.agent(),
            began: action.created_at(),
            at: action.created_at(),
            names: call.map(occasion_of),
        };
        self.list_step(step)?.tool_calls += 1;
        let tool = Trait::Tool(&action.subject().tool).list(self.tagger);
        self.run_listing(&run)?.lasting.insert(tool);
        Ok(())
    }

    pub(super) fn add_model_step(&mut self, seq: u64, body: &Body, step: ModelStep) -> Result<()> {
        let id = match step.run {
            Some(run) => Run::top(self.view, run)?,
            None => step.session,
        };
        let run = self.list_step(NewStep {
            seq,
            run: id,
            session: step.session,
            agent: &body.actor.id,
            began: step.began(body.occurred_at),
            at: body.occurred_at,
            names: occasion_at(self.view, seq)?,
        })?;
        run.model_calls += u64::from(step.is_model_call);
        run.blocks += u64::from(step.is_blocked);
        run.costs = run.costs.plus(step.costs);
        if step.is_blocked {
            let blocked = Trait::Blocked.list(self.tagger);
            self.run_listing(&id)?.lasting.insert(blocked);
        }
        self.count_spend(seq, body, step.costs)
    }

    /// Lists a step in its run, and gives that run's summary, which it starts if the run is new.
    fn list_step(&mut self, step: NewStep<'_>) -> Result<&mut RunSummary> {
        let tagger = self.tagger;
        let NewStep {
            seq,
            run: id,
            session,
            ..
        } = step;
        let named = step
            .names
            .as_ref()
            .and_then(|names| names.end_user.as_deref());
        let user = self.user_of(&session, named.zip(Some(seq)))?;
        self.put(step_key(&id, seq), &seq)?;
        if !self.runs.contains_key(&id) && !self.view.has(&summary_key(&id))? {
            self.start_run(&step);
        }
        let words = step.names.iter().flat_map(|names| {
            [
                Some(&names.session),
                names.run.as_ref(),
                names.end_user.as_ref(),
            ]
        });
        let private = words
            .flatten()
            .map(|word| Trait::Word(word))
            .chain(user.map(Trait::User));
        self.run_listing(&id)?
            .private
            .extend(private.map(|private| private.list(tagger)));
        let run = self.run_summary(&id)?;
        run.started_at = run.started_at.min(step.began);
        run.last_at = step.at;
        if step.names.is_some() {
            run.named_at = Some(seq);
        }
        Ok(run)
    }

    fn start_run(&mut self, step: &NewStep<'_>) {
        let lasting = [Trait::Session(step.session), Trait::Agent(step.agent)];
        let listing = Listing {
            seq: step.seq,
            run: Some(step.run),
            lasting: lasting.map(|lasting| lasting.list(self.tagger)).into(),
            ..Listing::default()
        };
        self.add_listing(Shelf::Runs, listing);
        let summary = RunSummary {
            id: step.run,
            seq: step.seq,
            agent: step.agent.to_owned(),
            session: step.session,
            started_at: step.began,
            last_at: step.at,
            model_calls: 0,
            tool_calls: 0,
            blocks: 0,
            costs: Costs::default(),
            named_at: None,
            names: None,
        };
        self.runs.insert(step.run, summary);
    }

    fn run_summary(&mut self, id: &Hash) -> Result<&mut RunSummary> {
        Ok(match self.runs.entry(*id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(vacant) => {
                let stored = self.view.get(&summary_key(id))?;
                vacant.insert(stored.ok_or_else(|| GateError::damaged("the index lacks a run"))?)
            }
        })
    }

    pub(super) fn run_listing(&mut self, id: &Hash) -> Result<&mut Listing> {
        let seq = self.run_summary(id)?.seq;
        self.listing(Shelf::Runs, seq)
    }
}

pub(super) fn summary_key(id: &Hash) -> String {
    format!("index/run/{id:.32}")
}

fn steps_of(id: &Hash) -> String {
    format!("index/step/{id:.32}/")
}

fn step_key(id: &Hash, seq: u64) -> String {
    format!("{}{seq:016x}", steps_of(id))
}
