//! Group commit: a thread runs all of a workspace's writes that are waiting, and syncs once for them.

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
/// A batch starts no further write after this, so that other nodes and workspaces get their turn.
const MAX_BATCH_TIME: Duration = Duration::from_millis(500);
/// How long a batch of unhurried writes stays open for more. On PostgreSQL none does, since it would hold up other nodes.
const LINGER: Duration = Duration::from_millis(5);
/// How many workspaces can commit at once, where the database lets them.
const SHARED_THREADS: usize = 8;
/// Writes evaluate policies, whose evaluators recurse.
const STACK_BYTES: usize = 16 << 20;

/// A job that has run. Even a refusal may rest on an earlier write of its batch, so no answer is
/// given before the commit. Dropping it unanswered tells the caller that the write is uncertain.
pub(crate) struct Done {
    pub(crate) keep: bool,
    pub(crate) answer: Box<dyn FnOnce()>,
}

pub(crate) struct Writer {
    crew: Arc<Crew>,
    threads: Vec<JoinHandle<()>>,
}

struct Crew {
    shared: Arc<Shared>,
    lanes: Lanes,
    /// The size and the last hash of each chain, as of this process's latest commit to it.
    marks: Mutex<HashMap<Workspace, (u64, Hash)>>,
}

#[derive(Default)]
struct Batch {
    /// Absent until the chain is locked.
    unrun: Option<VecDeque<Job>>,
    answers: Vec<Box<dyn FnOnce()>>,
    changed: Vec<String>,
    events: usize,
    mark: Option<(u64, Hash)>,
}

impl Writer {
    pub(crate) fn start(shared: &Arc<Shared>) -> std::io::Result<Self> {
        let crew = Arc::new(Crew {
            shared: Arc::clone(shared),
            lanes: Lanes::default(),
            marks: Mutex::default(),
        });
        let mut writer = Self {
            crew,
            threads: Vec::new(),
        };
        for _ in 0..if shared.database.is_shared() {
            SHARED_THREADS
        } else {
            1
        } {
            let crew = Arc::clone(&writer.crew);
            let thread = std::thread::Builder::new()
                .name("ledger".to_owned())
                .stack_size(STACK_BYTES);
            writer.threads.push(thread.spawn(move || crew.work())?);
        }
        Ok(writer)
    }

    pub(crate) fn submit(&self, workspace: &Workspace, job: Job) -> Result<()> {
        self.crew.lanes.push(workspace, job)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.crew.lanes.close();
        self.threads
            .drain(..)
            .for_each(|thread| drop(thread.join()));
    }
}

impl Crew {
    /// A lone write is committed at once. Batches form from what arrives during the commit before, or the wait for the lock.
    fn work(&self) {
        while let Some(workspace) = self.lanes.claim() {
            let (mut batch, began) = (Batch::default(), Instant::now());
            match self.shared.database.write(&workspace, &mut |source| {
                self.run(&workspace, source, &mut batch)
            }) {
                Ok(()) => {
                    let writes = batch.answers.len();
                    batch.answers.into_iter().for_each(|answer| answer());
                    lock(&self.marks).extend(batch.mark.map(|mark| (workspace.clone(), mark)));
                    metrics::histogram!("wardkey_commit_seconds").record(began.elapsed());
                    metrics::counter!("wardkey_writes_total").increment(writes as u64);
                    metrics::counter!("wardkey_events_total").increment(batch.events as u64);
                }
                Err(error) => {
                    tracing::error!(%workspace, %error, "a commit failed");
                    metrics::counter!("wardkey_commit_failures_total").increment(1);
                    // Each would only wait for the same failure in its turn.
                    batch
                        .unrun
                        .is_none()
                        .then(|| self.lanes.take(&workspace, usize::MAX));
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
            prefetch::fulfil(
                &transaction,
                jobs.iter_mut()
                    .map(|job| std::mem::take(&mut job.prefetch_plan)),
            )?;
        }
        let (jobs, began) = (batch.unrun.insert(jobs), Instant::now());
        let mut may_linger = !self.shared.database.is_shared();
        while let Some(Job {
            run, prefetch_plan, ..
        }) = jobs.pop_front()
        {
            // A job that panics loses its own changes, and no others.
            let done = catch_unwind(AssertUnwindSafe(|| run(&mut transaction))).ok();
            let is_kept = done.as_ref().is_some_and(|done| done.keep);
            transaction.end_write(is_kept);
            batch.answers.extend(done.map(|done| done.answer));
            if began.elapsed() > MAX_BATCH_TIME {
                break;
            }
            may_linger &= is_kept && prefetch_plan.has_deferred_commit;
            if let Some(left) = LINGER
                .checked_sub(began.elapsed())
                .filter(|_| may_linger && jobs.is_empty())
            {
                self.lanes.linger(workspace, left);
                *jobs = self.lanes.take(workspace, MAX_BATCH);
            }
        }
        batch.mark =
            Some((transaction.size(), transaction.head().chain_hash)).filter(|(size, _)| *size > 0);
        let changes = transaction.into_changes();
        batch.changed.extend(changes.records.keys().cloned());
        batch.events = changes.events.len();
        Ok(changes)
    }

    fn notice_rollback(&self, tx: &mut Transaction<'_>) -> Result<()> {
        let Some((size, hash)) = lock(&self.marks).get(tx.workspace()).copied() else {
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
        self.shared.on_rollback.get().ok_or_else(lost)?(tx, size)?;
        tx.end_write(true);
        Ok(())
    }
}
