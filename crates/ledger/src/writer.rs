//! Group commit: one thread runs all the writes that are waiting, and syncs once for them.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, TrySendError, sync_channel};
use std::thread::JoinHandle;

use crate::ledger::Shared;
use crate::{LedgerError, Transaction, View, Workspace};

const MAX_QUEUED_WRITES: usize = 4096;
const MAX_BATCH: usize = 256;
/// Writes evaluate policies, whose evaluators recurse.
const STACK_BYTES: usize = 16 << 20;

pub(crate) type Job = Box<dyn FnOnce(&mut Transaction<'_>) -> Done + Send>;

/// A job that has run. Even a refusal may rest on an earlier write of its batch, so no answer is
/// given before the commit. Dropping it unanswered tells the caller that the write is uncertain.
pub(crate) struct Done {
    pub(crate) keep: bool,
    pub(crate) answer: Box<dyn FnOnce()>,
}

pub(crate) struct Writer {
    // Fields drop in order: closing the queue is what lets the thread end.
    queue: SyncSender<(Workspace, Job)>,
    _thread: JoinOnDrop,
}

impl Writer {
    pub(crate) fn start(shared: Arc<Shared>) -> std::io::Result<Self> {
        let (queue, jobs) = sync_channel(MAX_QUEUED_WRITES);
        let thread = std::thread::Builder::new().name("ledger".to_owned()).stack_size(STACK_BYTES);
        Ok(Self { queue, _thread: JoinOnDrop(Some(thread.spawn(move || run(&shared, &jobs))?)) })
    }

    pub(crate) fn submit(&self, workspace: Workspace, job: Job) -> Result<(), LedgerError> {
        self.queue.try_send((workspace, job)).map_err(|error| match error {
            TrySendError::Full(_) => LedgerError::Overloaded,
            TrySendError::Disconnected(_) => LedgerError::Uncertain,
        })
    }
}

/// A lone write is committed at once. Batches form from what arrives during the sync before.
fn run(shared: &Shared, queue: &Receiver<(Workspace, Job)>) {
    while let Ok(first) = queue.recv() {
        let mut batches: BTreeMap<Workspace, Vec<Job>> = BTreeMap::new();
        for (workspace, job) in [first].into_iter().chain(queue.try_iter()).take(MAX_BATCH) {
            batches.entry(workspace).or_default().push(job);
        }
        for (workspace, jobs) in batches {
            commit(shared, &workspace, jobs);
        }
    }
}

fn commit(shared: &Shared, workspace: &Workspace, mut jobs: Vec<Job>) {
    let (mut answers, mut changed) = (Vec::new(), Vec::new());
    let committed = shared.database.write(workspace, &mut |source| {
        let mut transaction = Transaction::new(View::open(workspace, &shared.secrets, source)?);
        for job in jobs.drain(..) {
            // A job that panics loses its own changes, and no others.
            let done = catch_unwind(AssertUnwindSafe(|| job(&mut transaction))).ok();
            transaction.end_write(done.as_ref().is_some_and(|done| done.keep));
            answers.extend(done.map(|done| done.answer));
        }
        let changes = transaction.into_changes();
        changed.extend(changes.records.keys().cloned());
        Ok(changes)
    });
    match committed {
        Ok(()) => answers.into_iter().for_each(|answer| answer()),
        Err(error) => tracing::error!(%workspace, %error, "a commit failed"),
    }
    shared.watchers.wake(workspace, changed);
}

struct JoinOnDrop(Option<JoinHandle<()>>);

impl Drop for JoinOnDrop {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            let _ = thread.join();
        }
    }
}
