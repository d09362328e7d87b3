//! The writes that wait, in one queue (a lane) for each workspace. A lane has one writer at a time,
//! and lanes take turns.

use std::collections::{HashMap, VecDeque};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use metrics::Gauge;

use crate::writer::FinishedJob;
use crate::{LedgerError, Prefetch, Transaction, Workspace, lock};

const MAX_IN_A_LANE: usize = 4_096;
const MAX_IN_ALL: usize = 16_384;
/// A lane whose oldest write has waited this long takes no more.
const MAX_WAIT: Duration = Duration::from_secs(5);

type Run = Box<dyn FnOnce(&mut Transaction<'_>) -> FinishedJob + Send>;

pub(crate) struct Job {
    pub(crate) prefetch_plan: Prefetch,
    pub(crate) run: Run,
    queued_at: Instant,
}

impl Job {
    pub(crate) fn new(prefetch_plan: Prefetch, run: Run) -> Self {
        Self {
            prefetch_plan,
            run,
            queued_at: Instant::now(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Lanes {
    state: Mutex<State>,
    has_work: Condvar,
}

struct State {
    /// The waiting writes of each workspace. Each lane is either in `ready`, or has a writer.
    lanes: HashMap<Workspace, VecDeque<Job>>,
    ready: VecDeque<Workspace>,
    waiting: usize,
    gauge: Gauge,
    is_lingering: bool,
    is_closed: bool,
}

impl Default for State {
    fn default() -> Self {
        let gauge = metrics::gauge!("wardkey_writes_waiting");
        Self {
            lanes: HashMap::new(),
            ready: VecDeque::new(),
            waiting: 0,
            gauge,
            is_lingering: false,
            is_closed: false,
        }
    }
}

impl State {
    fn count(&mut self, change: isize) {
        self.waiting = self.waiting.saturating_add_signed(change);
        self.gauge.set(self.waiting as f64);
    }
}

impl Lanes {
    pub(crate) fn push(&self, workspace: &Workspace, job: Job) -> Result<(), LedgerError> {
        let mut state = lock(&self.state);
        let is_overloaded = |lane: &VecDeque<Job>| {
            lane.len() >= MAX_IN_A_LANE
                || lane
                    .front()
                    .is_some_and(|first| job.queued_at - first.queued_at > MAX_WAIT)
        };
        if state.waiting >= MAX_IN_ALL || state.lanes.get(workspace).is_some_and(is_overloaded) {
            return Err(LedgerError::Overloaded);
        }
        state.count(1);
        if let Some(lane) = state.lanes.get_mut(workspace) {
            lane.push_back(job);
            if !state.is_lingering {
                return Ok(());
            }
        } else {
            state.lanes.insert(workspace.clone(), VecDeque::from([job]));
            state.ready.push_back(workspace.clone());
        }
        drop(state);
        self.has_work.notify_one();
        Ok(())
    }

    /// Waits for a lane that has writes and no writer. After [`Self::close`], gives the lanes that
    /// are left, and then `None`.
    pub(crate) fn claim(&self) -> Option<Workspace> {
        let is_idle = |state: &mut State| state.ready.is_empty() && !state.is_closed;
        self.has_work
            .wait_while(lock(&self.state), is_idle)
            .unwrap_or_else(PoisonError::into_inner)
            .ready
            .pop_front()
    }

    /// Waits for more writes in a claimed lane, unless another lane has some. Use this only in a
    /// ledger with one writer thread.
    pub(crate) fn linger(&self, workspace: &Workspace, time: Duration) {
        let mut state = lock(&self.state);
        state.is_lingering = true;
        let is_idle = |state: &mut State| {
            state.lanes.get(workspace).is_some_and(VecDeque::is_empty)
                && state.ready.is_empty()
                && !state.is_closed
        };
        self.has_work
            .wait_timeout_while(state, time, is_idle)
            .unwrap_or_else(PoisonError::into_inner)
            .0
            .is_lingering = false;
    }

    /// Removes and returns the oldest writes of a claimed lane.
    pub(crate) fn take(&self, workspace: &Workspace, most: usize) -> VecDeque<Job> {
        let mut state = lock(&self.state);
        let lane = state.lanes.get_mut(workspace);
        let jobs: VecDeque<_> = lane
            .map(|lane| lane.drain(..most.min(lane.len())).collect())
            .unwrap_or_default();
        state.count(-jobs.len().cast_signed());
        jobs
    }

    /// Ends a claim, and puts back the writes that the writer took and did not run.
    pub(crate) fn release(&self, workspace: Workspace, mut jobs: VecDeque<Job>) {
        let mut state = lock(&self.state);
        state.count(jobs.len().cast_signed());
        jobs.extend(state.lanes.remove(&workspace).into_iter().flatten());
        if !jobs.is_empty() {
            state.lanes.insert(workspace.clone(), jobs);
            state.ready.push_back(workspace);
        }
    }

    pub(crate) fn close(&self) {
        lock(&self.state).is_closed = true;
        self.has_work.notify_all();
    }
}
