//! Group commit: a thread runs all of a workspace's writes that are waiting, and syncs once for
//! them.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use wardkey_evidence::Hash;

use crate::database::{Changes, Result, Source};
use crate::lane::{Job, Run};
use crate::lanes::Lanes;
use crate::ledger::Shared;
use crate::{LedgerError, Prefetch, Requester, Transaction, View, Workspace, lock, prefetch};

const MAX_BATCH: usize = 256;
/// A batch starts no further write once it has run this long, so that other nodes and workspaces
/// get their turn.
const MAX_BATCH_TIME: Duration = Duration::from_millis(500);
/// The same while another key or workspace waits, on SQLite. Its one writer serves them all.
const CONTENDED_BATCH_TIME: Duration = Duration::from_millis(3);
/// The most writes in a batch while another key waits, on PostgreSQL. There a batch is chosen
/// before it runs, so that one fetch serves all of it.
const CONTENDED_BATCH: usize = 32;
/// How long a batch stays open for more writes if all of its writes have a deferred commit. On
/// PostgreSQL no batch stays open, since it would hold up other nodes.
const LINGER: Duration = Duration::from_millis(5);
/// How many workspaces can commit at once, where the database lets them.
const SHARED_THREADS: usize = 8;
/// A writer thread needs a large stack, because writes evaluate policies, whose evaluators recurse.
const STACK_BYTES: usize = 16 << 20;

/// A job that has run. Even a refusal may rest on an earlier write of its batch, so no answer is
/// given before the commit. Dropping the job unanswered tells the caller that the write is
/// uncertain.
pub(crate) struct FinishedJob {
    pub(crate) keep: bool,
    pub(crate) answer: Box<dyn FnOnce()>,
}

pub(crate) struct Writer {
    state: Arc<WriterState>,
    threads: Vec<JoinHandle<()>>,
}

/// The state that all writer threads share.
struct WriterState {
    shared: Arc<Shared>,
    lanes: Lanes,
    /// The size and the last hash of each chain, as of this process's latest commit to it.
    chain_ends: Mutex<HashMap<Workspace, (u64, Hash)>>,
    /// When a commit last failed, unless one has stored something since.
    failed_at: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Batch {
    /// The jobs that were taken from the lane and have not run. Absent until the chain is locked.
    unrun: Option<VecDeque<Job>>,
    answers: Vec<Box<dyn FnOnce()>>,
    changed: Vec<String>,
    events: usize,
    chain_end: Option<(u64, Hash)>,
}

impl Batch {
    /// Runs one write, and returns whether its changes are kept. A write that panics loses its own
    /// changes, and no others.
    fn run(&mut self, transaction: &mut Transaction<'_>, job: Job) -> bool {
        let Job { run, place, .. } = job;
        drop(place);
        let done = catch_unwind(AssertUnwindSafe(|| run(transaction))).ok();
        let is_kept = done.as_ref().is_some_and(|done| done.keep);
        transaction.end_write(is_kept);
        self.answers.extend(done.map(|done| done.answer));
        is_kept
    }
}

impl Writer {
    pub(crate) fn start(shared: &Arc<Shared>) -> std::io::Result<Self> {
        let state = Arc::new(WriterState {
            shared: Arc::clone(shared),
            lanes: Lanes::default(),
            chain_ends: Mutex::default(),
            failed_at: Mutex::default(),
        });
        let mut writer = Self {
            state,
            threads: Vec::new(),
        };
        let thread_count = if shared.database.is_shared() {
            SHARED_THREADS
        } else {
            1
        };
        for _ in 0..thread_count {
            let state = Arc::clone(&writer.state);
            let thread = std::thread::Builder::new()
                .name("ledger".to_owned())
                .stack_size(STACK_BYTES);
            writer.threads.push(thread.spawn(move || state.work())?);
        }
        Ok(writer)
    }

    pub(crate) fn submit(
        &self,
        requester: Requester,
        prefetch_plan: Prefetch,
        run: Run,
    ) -> Result<()> {
        self.state.lanes.push(requester, prefetch_plan, run)
    }

    /// Whether a commit has failed within `time`, and none has stored anything since.
    pub(crate) fn has_failed_within(&self, time: Duration) -> bool {
        lock(&self.state.failed_at).is_some_and(|at| at.elapsed() < time)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.state.lanes.close();
        for thread in self.threads.drain(..) {
            drop(thread.join());
        }
        // What is left undone here is done after the next start.
        drop(self.state.shared.database.tidy());
    }
}

impl WriterState {
    /// Commits batches until the lanes are closed and empty. A lone write is committed at once.
    /// Batches form from what arrives during the commit before, or the wait for the lock.
    fn work(&self) {
        while let Some(workspace) = self.lanes.claim() {
            let mut batch = Batch::default();
            let began = Instant::now();
            match self.shared.database.write(&workspace, &mut |source| {
                self.run(&workspace, source, &mut batch)
            }) {
                Ok(()) => {
                    let writes = batch.answers.len();
                    if !batch.changed.is_empty() {
                        *lock(&self.failed_at) = None;
                    }
                    if let Some(chain_end) = batch.chain_end {
                        lock(&self.chain_ends).insert(workspace.clone(), chain_end);
                    }
                    metrics::histogram!("wardkey_commit_seconds").record(began.elapsed());
                    metrics::counter!("wardkey_writes_total").increment(writes as u64);
                    metrics::counter!("wardkey_events_total").increment(batch.events as u64);
                    for answer in batch.answers {
                        answer();
                    }
                }
                Err(error) => {
                    tracing::error!(%workspace, %error, "a commit failed");
                    *lock(&self.failed_at) = Some(Instant::now());
                    metrics::counter!("wardkey_commit_failures_total").increment(1);
                    // If the batch failed before it ran any job, drop every queued write of the
                    // workspace. Each would only wait for the same failure in its turn.
                    if batch.unrun.is_none() {
                        drop(self.lanes.take(&workspace, usize::MAX));
                    }
                }
            }
            self.shared.watchers.wake(&workspace, batch.changed);
            self.lanes
                .release(workspace, batch.unrun.unwrap_or_default());
        }
    }

    fn run(
        &self,
        workspace: &Workspace,
        source: &dyn Source,
        batch: &mut Batch,
    ) -> Result<Changes> {
        let mut transaction = Transaction::new(View::open(workspace, &self.shared, source)?);
        self.notice_rollback(&mut transaction)?;
        if self.shared.database.is_shared() {
            self.run_prefetched(&mut transaction, batch)?;
        } else {
            self.run_one_by_one(&mut transaction, batch);
        }
        if transaction.size() > 0 {
            batch.chain_end = Some((transaction.size(), transaction.head().chain_hash));
        }
        let changes = transaction.into_changes();
        batch.changed.extend(changes.records.keys().cloned());
        batch.events = changes.events.len();
        Ok(changes)
    }

    /// Takes a batch of writes, fetches what they expect to read, and runs them.
    fn run_prefetched(&self, transaction: &mut Transaction<'_>, batch: &mut Batch) -> Result<()> {
        let workspace = transaction.workspace().clone();
        let mut jobs = self.lanes.take(&workspace, CONTENDED_BATCH);
        if let Some((first, _)) = jobs.front().map(|job| &job.queue)
            && jobs.iter().all(|job| job.queue.0 == *first)
            && !self.lanes.are_others_waiting(&workspace, first)
        {
            jobs.extend(self.lanes.take(&workspace, MAX_BATCH - CONTENDED_BATCH));
        }
        let plans = jobs
            .iter_mut()
            .map(|job| std::mem::take(&mut job.prefetch_plan));
        prefetch::fetch_all(transaction, plans)?;
        let began = Instant::now();
        while let Some(job) = jobs.pop_front() {
            batch.run(transaction, job);
            if began.elapsed() > MAX_BATCH_TIME {
                break;
            }
        }
        batch.unrun = Some(jobs);
        Ok(())
    }

    /// Runs writes as their turns come, until none is left or the batch has had its time.
    fn run_one_by_one(&self, transaction: &mut Transaction<'_>, batch: &mut Batch) {
        let workspace = transaction.workspace().clone();
        let began = Instant::now();
        let mut first = None;
        let mut is_mixed = false;
        let mut may_linger = true;
        batch.unrun = Some(VecDeque::new());
        for _ in 0..MAX_BATCH {
            let Some(job) = self.lanes.take(&workspace, 1).pop_front() else {
                break;
            };
            let holder = job.queue.0.clone();
            is_mixed |= *first.get_or_insert_with(|| holder.clone()) != holder;
            may_linger &= job.prefetch_plan.has_deferred_commit;
            may_linger &= batch.run(transaction, job);
            let time = began.elapsed();
            let is_contended = || is_mixed || self.lanes.are_others_waiting(&workspace, &holder);
            if time > MAX_BATCH_TIME || time > CONTENDED_BATCH_TIME && is_contended() {
                break;
            }
            if may_linger && let Some(left) = LINGER.checked_sub(time) {
                self.lanes.linger(&workspace, left);
            }
        }
    }

    /// Runs the rollback handler if the chain has lost the last event that this process saw at a
    /// commit. Fails in that case if there is no handler.
    fn notice_rollback(&self, tx: &mut Transaction<'_>) -> Result<()> {
        let Some((size, hash)) = lock(&self.chain_ends).get(tx.workspace()).copied() else {
            return Ok(());
        };
        if tx.chain_hash_at(size)? == Some(hash) {
            return Ok(());
        }
        let lost = || {
            LedgerError::Damaged(format!(
                "the chain has lost event {size}, which was committed"
            ))
        };
        let handler = self.shared.on_rollback.get().ok_or_else(lost)?;
        handler(tx, size)?;
        tx.end_write(true);
        Ok(())
    }
}
