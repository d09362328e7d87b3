//! The writes that wait, in one lane for each workspace. A lane has one writer at a time,
//! and lanes take turns.

use std::collections::{HashMap, VecDeque};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use metrics::Gauge;
use wardkey_shares::{Holder, Pool};

use crate::lane::{Job, Lane, Run};
use crate::{LedgerError, Prefetch, Priority, Requester, Workspace, lock};

/// How many ordinary writes one key may have waiting, and how many reserved ones.
const MAX_WRITES: usize = 4_096;
/// A queue whose oldest write has waited this long takes no more.
const MAX_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Lanes {
    state: Mutex<State>,
    has_work: Condvar,
    places: Pool,
    reserved_places: Pool,
}

impl Default for Lanes {
    fn default() -> Self {
        Self {
            state: Mutex::default(),
            has_work: Condvar::new(),
            places: Pool::new(MAX_WRITES),
            reserved_places: Pool::new(MAX_WRITES),
        }
    }
}

struct State {
    /// The waiting writes of each workspace. Each lane is either in `ready`, or has a writer.
    lanes: HashMap<Workspace, Lane>,
    ready: VecDeque<Workspace>,
    waiting: usize,
    pushed: u64,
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
            pushed: 0,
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
    pub(crate) fn push(
        &self,
        requester: Requester,
        prefetch_plan: Prefetch,
        run: Run,
    ) -> Result<(), LedgerError> {
        let Requester {
            workspace,
            holder,
            priority,
        } = requester;
        let places = match priority {
            Priority::Reserved => &self.reserved_places,
            Priority::Ordinary | Priority::Last => &self.places,
        };
        let place = places.take(&holder, 1).ok_or(LedgerError::Overloaded)?;
        let queue = (holder, priority);
        let mut state = lock(&self.state);
        let lane = state.lanes.get(&workspace);
        if lane.is_some_and(|lane| lane.longest_wait(&queue) > MAX_WAIT) {
            return Err(LedgerError::Overloaded);
        }
        let is_new = lane.is_none();
        state.count(1);
        state.pushed += 1;
        let job = Job {
            prefetch_plan,
            run,
            queue,
            number: state.pushed,
            queued_at: Instant::now(),
            place,
        };
        state.lanes.entry(workspace.clone()).or_default().push(job);
        if is_new {
            state.ready.push_back(workspace);
        } else if !state.is_lingering {
            return Ok(());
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
            state.lanes.get(workspace).is_some_and(Lane::is_empty)
                && state.ready.is_empty()
                && !state.is_closed
        };
        self.has_work
            .wait_timeout_while(state, time, is_idle)
            .unwrap_or_else(PoisonError::into_inner)
            .0
            .is_lingering = false;
    }

    /// Whether anybody but `holder` waits for the writer of a claimed lane.
    pub(crate) fn are_others_waiting(&self, workspace: &Workspace, holder: &Holder) -> bool {
        let state = lock(&self.state);
        let lane = state.lanes.get(workspace);
        !state.ready.is_empty() || lane.is_some_and(|lane| lane.has_other_than(holder))
    }

    /// Removes and returns the next writes of a claimed lane.
    pub(crate) fn take(&self, workspace: &Workspace, most: usize) -> VecDeque<Job> {
        let mut state = lock(&self.state);
        let mut lane = state.lanes.get_mut(workspace);
        let jobs = VecDeque::from_iter(std::iter::from_fn(|| lane.as_mut()?.pop()).take(most));
        state.count(-jobs.len().cast_signed());
        jobs
    }

    /// Ends a claim, and puts back the writes that the writer took and did not run.
    pub(crate) fn release(&self, workspace: Workspace, jobs: VecDeque<Job>) {
        let mut state = lock(&self.state);
        state.count(jobs.len().cast_signed());
        let mut lane = state.lanes.remove(&workspace).unwrap_or_default();
        for job in jobs.into_iter().rev() {
            lane.put_back(job);
        }
        if !lane.is_empty() {
            state.lanes.insert(workspace.clone(), lane);
            state.ready.push_back(workspace);
        }
    }

    pub(crate) fn close(&self) {
        lock(&self.state).is_closed = true;
        self.has_work.notify_all();
    }
}
