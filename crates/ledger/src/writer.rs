//! Group commit: a thread runs all of a workspace's writes that are waiting, and syncs once for
//! them.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use wardkey_evidence::Hash;

use crate::database::{Changes, Result, Source};
use crate::lanes::{Job, Lanes};
use crate::ledger::Shared;
use crate::{LedgerError, Transaction, View, Workspace, lock, prefetch};

const MAX_BATCH: usize = 256;
/// A batch starts no further write once it has run this long, so that other nodes and workspaces
/// get their turn.
const MAX_BATCH_TIME: Duration = Duration::from_millis(500);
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

impl Writer {
    pub(crate) fn start(shared: &Arc<Shared>) -> std::io::Result<Self> {
        let state = Arc::new(WriterState {
            shared: Arc::clone(shared),
            lanes: Lanes::default(),
            chain_ends: Mutex::default(),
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

    pub(crate) fn submit(&self, workspace: &Workspace, job: Job) -> Result<()> {
        self.state.lanes.push(workspace, job)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.state.lanes.close();
        for thread in self.threads.drain(..) {
            drop(thread.join());
        }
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
                    for answer in batch.answers {
                        answer();
                    }
                    if let Some(chain_end) = batch.chain_end {
                        lock(&self.chain_ends).insert(workspace.clone(), chain_end);
                    }
                    metrics::histogram!("wardkey_commit_seconds").record(began.elapsed());
                    metrics::counter!("wardkey_writes_total").increment(writes as u64);
                    metrics::counter!("wardkey_events_total").increment(batch.events as u64);
                }
                Err(error) => {
                    tracing::error!(%workspace, %error, "a commit failed");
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
        let mut jobs = self.lanes.take(workspace, MAX_BATCH);
        if self.shared.database.is_shared() {
            prefetch::fetch_all(
                &transaction,
                jobs.iter_mut()
                    .map(|job| std::mem::take(&mut job.prefetch_plan)),
            )?;
        }
        let jobs = batch.unrun.insert(jobs);
        let began = Instant::now();
        let mut may_linger = !self.shared.database.is_shared();
        while let Some(Job {
            run, prefetch_plan, ..
        }) = jobs.pop_front()
        {
            // A job that panics loses its own changes, and no others.
            let done = catch_unwind(AssertUnwindSafe(|| run(&mut transaction))).ok();
            let is_kept = done.as_ref().is_some_and(|done| done.keep);
            transaction.end_write(is_kept);
            if let Some(done) = done {
                batch.answers.push(done.answer);
            }
            if began.elapsed() > MAX_BATCH_TIME {
                break;
            }
            may_linger &= is_kept && prefetch_plan.has_deferred_commit;
            if may_linger
                && jobs.is_empty()
                && let Some(left) = LINGER.checked_sub(began.elapsed())
            {
                self.lanes.linger(workspace, left);
                *jobs = self.lanes.take(workspace, MAX_BATCH);
            }
        }
        if transaction.size() > 0 {
            batch.chain_end = Some((transaction.size(), transaction.head().chain_hash));
        }
        let changes = transaction.into_changes();
        batch.changed.extend(changes.records.keys().cloned());
        batch.events = changes.events.len();
        Ok(changes)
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
