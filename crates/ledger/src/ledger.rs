use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use tokio::sync::{Semaphore, oneshot};
use wardkey_evidence::{PublicKey, Timestamp};

use crate::database::Database;
use crate::secrets::{self, Secrets};
use crate::sqlite::Sqlite;
use crate::watch::Watchers;
use crate::writer::{Done, Writer};
use crate::{LedgerError, OpenError, Snapshot, Tagger, Transaction, View, Watch, Workspace};

const MAX_RUNNING_READS: usize = 8;
/// As many as there can be watches, which may all wake at once, and as many again.
const MAX_QUEUED_READS: usize = 20_000;

/// Where SQLite, which runs in this process, gets the time.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> Timestamp + Send + Sync>);

impl Clock {
    /// A clock that asks `now`.
    pub fn new(now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self(Arc::new(now))
    }

    /// The operating system's clock.
    pub fn system() -> Self {
        Self::new(|| {
            let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            Timestamp::from_micros(elapsed.as_micros().try_into().unwrap_or(i64::MAX))
        })
    }

    /// The time.
    pub fn now(&self) -> Timestamp {
        self.0()
    }
}

/// An open ledger. Dropping it finishes the writes that are queued.
pub struct Ledger {
    shared: Arc<Shared>,
    writer: Writer,
    queued_reads: Semaphore,
    running_reads: Arc<Semaphore>,
}

/// A write that will run whether or not anybody waits for it.
pub struct Queued<T, E>(oneshot::Receiver<Result<T, E>>);

impl<T, E: From<LedgerError>> Queued<T, E> {
    /// Waits until it is on disk, or has done nothing.
    pub async fn committed(self) -> Result<T, E> {
        self.0.await.map_err(|_| LedgerError::Uncertain)?
    }
}

pub(crate) struct Shared {
    pub(crate) database: Box<dyn Database>,
    pub(crate) secrets: Secrets,
    pub(crate) watchers: Arc<Watchers>,
    id: String,
}

impl Ledger {
    /// Opens the SQLite ledger in `folder`, or makes one. The time taken does not grow with its size.
    pub fn open_sqlite(folder: &Path, clock: Clock) -> Result<Self, OpenError> {
        let database = Sqlite::open(folder, clock)?;
        let (secrets_path, identity) = (folder.join(secrets::FILE), database.identity()?);
        let secrets = Secrets::open(&secrets_path, identity.is_none())?;
        let id = match identity {
            Some((id, fingerprint)) if fingerprint == secrets.fingerprint => id,
            Some(_) => return Err(OpenError::WrongSecrets(secrets_path)),
            None => {
                let id = format!("{:.16}", crate::random()?);
                database.set_identity(&id, &secrets.fingerprint)?;
                id
            }
        };
        let shared =
            Arc::new(Shared { database: Box::new(database), secrets, watchers: Watchers::new(), id });
        Ok(Self {
            writer: Writer::start(Arc::clone(&shared))
                .map_err(|error| OpenError::Io(folder.to_owned(), error))?,
            shared,
            queued_reads: Semaphore::new(MAX_QUEUED_READS),
            running_reads: Arc::new(Semaphore::new(MAX_RUNNING_READS)),
        })
    }

    /// Runs `job` under the workspace's lock. If it returns `Ok`, what it did is on disk when this
    /// returns; if not, it did nothing. The write goes on even if this future is dropped.
    pub async fn write<T, E>(
        &self,
        workspace: &Workspace,
        job: impl FnOnce(&mut Transaction<'_>) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<LedgerError> + Send + 'static,
    {
        self.queue(workspace, job)?.committed().await
    }

    /// Starts a [`Self::write`] without waiting for it. A workspace's writes run in the order of
    /// these calls.
    pub fn queue<T, E>(
        &self,
        workspace: &Workspace,
        job: impl FnOnce(&mut Transaction<'_>) -> Result<T, E> + Send + 'static,
    ) -> Result<Queued<T, E>, LedgerError>
    where
        T: Send + 'static,
        E: From<LedgerError> + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        self.writer.submit(
            workspace.clone(),
            Box::new(move |transaction| {
                let outcome = job(transaction);
                Done { keep: outcome.is_ok(), answer: Box::new(move || drop(sender.send(outcome))) }
            }),
        )?;
        Ok(Queued(receiver))
    }

    /// Runs `job` on one consistent state of the workspace, without holding up writes.
    pub async fn read<T, E>(
        &self,
        workspace: &Workspace,
        job: impl FnOnce(&Snapshot<'_>) -> Result<T, E> + Send + 'static,
    ) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<LedgerError> + Send + 'static,
    {
        let workspace = workspace.clone();
        self.blocking(move |shared| {
            let (mut job, mut outcome) = (Some(job), None);
            shared.database.read(&workspace, &mut |source| {
                let snapshot = Snapshot {
                    view: View::open(&workspace, &shared.secrets, source)?,
                    ledger_id: &shared.id,
                };
                outcome = job.take().map(|job| job(&snapshot));
                Ok(())
            })?;
            outcome.ok_or_else(|| LedgerError::Database("a read did not run".to_owned()))
        })
        .await?
    }

    /// Every workspace that has an event.
    pub async fn workspaces(&self) -> Result<Vec<Workspace>, LedgerError> {
        self.blocking(|shared| shared.database.workspaces()).await
    }

    /// Finishes erasures that a reader held up. Call it from time to time.
    pub async fn tidy(&self) -> Result<(), LedgerError> {
        self.blocking(|shared| shared.database.tidy()).await
    }

    /// Starts to watch the record under `key`. Watch first and read after, so as to miss no change.
    pub fn watch(&self, workspace: &Workspace, key: String) -> Result<Watch, LedgerError> {
        self.shared.watchers.watch((workspace.clone(), key))
    }

    /// The workspace's keyed hash.
    pub fn tagger(&self, workspace: &Workspace) -> Tagger {
        self.shared.secrets.tagger(workspace)
    }

    /// The key that checks the ledger's events, checkpoints and bundles.
    pub fn public_key(&self) -> &PublicKey {
        self.shared.secrets.signing.public()
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T, LedgerError> + Send + 'static,
    ) -> Result<T, LedgerError> {
        let _queued = self.queued_reads.try_acquire().map_err(|_| LedgerError::Overloaded)?;
        let running =
            Arc::clone(&self.running_reads).acquire_owned().await.map_err(|_| LedgerError::Overloaded)?;
        let shared = Arc::clone(&self.shared);
        let task = tokio::task::spawn_blocking(move || {
            let _running = running;
            work(&shared)
        });
        task.await.map_err(|error| LedgerError::Database(error.to_string()))?
    }
}
