//! The handle to an open ledger. It queues writes, and limits how many reads run at once.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::{Instrument, Span};
use wardkey_evidence::PublicKey;
use wardkey_shares::{Holder, Pool, Turns};

use crate::database::Database;
use crate::keyring::Keyring;
use crate::timekeeper::Timekeeper;
use crate::watch::Watchers;
use crate::writer::{FinishedJob, Writer};
use crate::{
    LedgerError, Prefetch, Priority, Requester, Snapshot, Tagger, Transaction, View, Watch,
    Workspace,
};

/// How many reads run at once: for one key, for one workspace and in all.
const MAX_RUNNING_READS: [usize; 3] = [3, 6, 8];
/// How many more may run for people, and to find a key.
const MAX_RESERVED_READS: [usize; 3] = [1, 2, 2];
/// For how long a failed commit counts against [`Ledger::is_writable`].
const FAILURE_MEMORY: Duration = Duration::from_secs(5);
/// The limit on one key's queued reads is twice the limit on watches, which may all wake at once.
const MAX_QUEUED_READS: usize = 20_000;
const MAX_READ_WAIT: Duration = Duration::from_secs(10);

/// An open ledger. Dropping it finishes the writes that are queued.
pub struct Ledger {
    pub(crate) shared: Arc<Shared>,
    writer: Writer,
    queued_reads: Pool,
    running_reads: Turns,
    reserved_reads: Turns,
}

/// A write that will run whether or not anybody waits for it.
#[derive(Debug)]
pub struct Queued<T, E>(oneshot::Receiver<Result<T, E>>);

impl<T, E: From<LedgerError>> Queued<T, E> {
    /// Whether the write has yet to be answered.
    pub fn is_waiting(&self) -> bool {
        self.0.is_empty()
    }

    /// Waits until the write is on disk, or has done nothing.
    pub async fn committed(self) -> Result<T, E> {
        let span = if Span::current().is_none() {
            Span::none()
        } else {
            tracing::info_span!("commit")
        };
        self.0
            .instrument(span)
            .await
            .map_err(|_| LedgerError::Uncertain)?
    }
}

/// A function that runs at the start of a batch if the chain has lost events. It is told how many
/// the chain had.
pub(crate) type RollbackHandler = fn(&mut Transaction<'_>, u64) -> Result<(), LedgerError>;

pub(crate) struct Shared {
    pub(crate) database: Box<dyn Database>,
    pub(crate) keyring: Keyring,
    pub(crate) timekeeper: Timekeeper,
    pub(crate) watchers: Arc<Watchers>,
    pub(crate) on_rollback: OnceLock<RollbackHandler>,
    /// Names the ledger in its checkpoints.
    pub(crate) id: String,
    /// Names this process among those that have served the ledger.
    pub(crate) node: u64,
}

impl Shared {
    fn read<T>(
        &self,
        workspace: &Workspace,
        job: impl FnOnce(&Snapshot<'_>) -> T,
    ) -> Result<T, LedgerError> {
        let mut job = Some(job);
        let mut outcome = None;
        self.database.read(workspace, &mut |source| {
            let snapshot = Snapshot(View::open(workspace, self, source)?);
            outcome = job.take().map(|job| job(&snapshot));
            Ok(())
        })?;
        outcome.ok_or_else(|| LedgerError::Database("a read did not run".to_owned()))
    }
}

impl Ledger {
    pub(crate) fn start(shared: Shared) -> Result<Self, LedgerError> {
        let shared = Arc::new(shared);
        let turns = |[for_one_key, for_one_workspace, in_all]: [usize; 3]| {
            Turns::new(for_one_key, for_one_workspace, in_all)
        };
        Ok(Self {
            writer: Writer::start(&shared)
                .map_err(|error| LedgerError::Database(error.to_string()))?,
            shared,
            queued_reads: Pool::new(MAX_QUEUED_READS),
            running_reads: turns(MAX_RUNNING_READS),
            reserved_reads: turns(MAX_RESERVED_READS),
        })
    }

    /// Sets what to do, before any other write, in a chain that no longer has an event that this
    /// process committed. Such a loss follows a failover to a standby that was behind. Without a
    /// handler, every such write fails.
    pub fn on_rollback(&self, handler: RollbackHandler) {
        self.shared.on_rollback.get_or_init(|| handler);
    }

    /// Runs `job` under the workspace's lock. If it returns `Ok`, what it did is on disk when this
    /// returns; if not, it did nothing. The write goes on even if this future is dropped.
    pub async fn write<T, E>(
        &self,
        requester: impl Into<Requester>,
        job: impl FnOnce(&mut Transaction<'_>) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<LedgerError> + Send + 'static,
    {
        self.queue(requester, Prefetch::default(), job)?
            .committed()
            .await
    }

    /// Starts a [`Self::write`] without waiting for it. One requester's writes run in the order of
    /// these calls.
    pub fn queue<T, E>(
        &self,
        requester: impl Into<Requester>,
        prefetch_plan: Prefetch,
        job: impl FnOnce(&mut Transaction<'_>) -> Result<T, E> + Send + 'static,
    ) -> Result<Queued<T, E>, LedgerError>
    where
        T: Send + 'static,
        E: From<LedgerError> + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        let run = move |transaction: &mut Transaction<'_>| {
            let outcome = job(transaction);
            FinishedJob {
                keep: outcome.is_ok(),
                answer: Box::new(move || drop(sender.send(outcome))),
            }
        };
        self.writer
            .submit(requester.into(), prefetch_plan, Box::new(run))?;
        Ok(Queued(receiver))
    }

    /// Runs `job` on one consistent state of the workspace, without holding up writes.
    pub async fn read<T, E>(
        &self,
        requester: impl Into<Requester>,
        job: impl FnOnce(&Snapshot<'_>) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<LedgerError> + Send + 'static,
    {
        let Requester {
            workspace,
            holder,
            priority,
        } = requester.into();
        self.blocking_for(&holder, priority, move |shared| {
            shared.read(&workspace, job)
        })
        .await?
    }

    /// Like [`Self::read`], for a job that reads only a few records. On SQLite the job runs on this
    /// thread, since that takes less time than waking another.
    pub async fn read_inline<T, E>(
        &self,
        requester: impl Into<Requester>,
        job: impl FnOnce(&Snapshot<'_>) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<LedgerError> + Send + 'static,
    {
        let requester = requester.into();
        if !self.is_shared()
            && let Some(_running) = self.running_reads.try_take(&requester.holder)
        {
            return self.shared.read(&requester.workspace, job)?;
        }
        self.read(requester, job).await
    }

    /// Whether the writer takes a write and runs it, and has not lately failed to commit.
    pub async fn is_writable(&self) -> bool {
        let probe = Requester::new(Workspace::default(), "probe").with(Priority::Reserved);
        let probed = self.write(probe, |_| Ok::<_, LedgerError>(())).await;
        probed.is_ok() && !self.writer.has_failed_within(FAILURE_MEMORY)
    }

    /// Every workspace that has an event.
    pub async fn workspaces(&self) -> Result<Vec<Workspace>, LedgerError> {
        self.blocking(|shared| shared.database.workspaces()).await
    }

    /// Folds SQLite's journal, and finishes erasures that a reader held up. Call it from time to time.
    pub async fn tidy(&self) -> Result<(), LedgerError> {
        self.blocking(|shared| shared.database.tidy()).await
    }

    /// Starts to watch the record under `key`. Watch first and read after, so as to miss no change.
    pub fn watch(
        &self,
        requester: impl Into<Requester>,
        key: String,
    ) -> Result<Watch, LedgerError> {
        let Requester {
            workspace, holder, ..
        } = requester.into();
        self.shared.watchers.watch(&holder, (workspace, key))
    }

    /// The workspace's keyed hash.
    pub fn tagger(&self, workspace: &Workspace) -> Tagger {
        self.shared.keyring.tagger(workspace)
    }

    /// The signing key's public half, as of the latest read or write.
    pub fn public_key(&self) -> PublicKey {
        self.shared.keyring.latest().signing.public().clone()
    }

    /// Whether other processes may be serving the ledger too.
    pub fn is_shared(&self) -> bool {
        self.shared.database.is_shared()
    }

    /// Whether this process should do the background jobs that only one node needs to do. For a
    /// moment, two nodes may both think so.
    pub fn is_leader(&self) -> bool {
        self.shared.database.is_leader()
    }

    /// Whether the process with this [`View::node`] still serves the ledger.
    pub async fn is_serving(&self, node: u64) -> Result<bool, LedgerError> {
        Ok(node == self.shared.node
            || self
                .blocking(move |shared| shared.database.has_node(node))
                .await?)
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T, LedgerError> + Send + 'static,
    ) -> Result<T, LedgerError> {
        self.blocking_for(&Holder::default(), Priority::Ordinary, work)
            .await
    }

    async fn blocking_for<T: Send + 'static>(
        &self,
        holder: &Holder,
        priority: Priority,
        work: impl FnOnce(&Shared) -> Result<T, LedgerError> + Send + 'static,
    ) -> Result<T, LedgerError> {
        let (sender, mut receiver) = oneshot::channel();
        let work = Box::new(move |shared: &Shared| drop(sender.send(work(shared))));
        self.run_blocking(holder, priority, work).await?;
        receiver
            .try_recv()
            .map_err(|error| LedgerError::Database(error.to_string()))?
    }

    /// Runs `work` on a thread of its own, in `holder`'s turn. The work and the future are boxed, so
    /// that this is compiled once and not for each of the many reads.
    fn run_blocking<'a>(
        &'a self,
        holder: &'a Holder,
        priority: Priority,
        work: Box<dyn FnOnce(&Shared) + Send>,
    ) -> Pin<Box<dyn Future<Output = Result<(), LedgerError>> + Send + 'a>> {
        Box::pin(async move {
            let _queued = self
                .queued_reads
                .take(holder, 1)
                .ok_or(LedgerError::Overloaded)?;
            let turn = async {
                tokio::select! {
                    biased;
                    turn = self.running_reads.take(holder) => turn,
                    turn = self.reserved_reads.take(holder), if priority == Priority::Reserved => turn,
                }
            };
            let running = timeout(MAX_READ_WAIT, turn)
                .await
                .map_err(|_| LedgerError::Overloaded)?;
            let shared = Arc::clone(&self.shared);
            let task = tokio::task::spawn_blocking(move || {
                let _running = running;
                work(&shared)
            });
            task.await
                .map_err(|error| LedgerError::Database(error.to_string()))
        })
    }
}
