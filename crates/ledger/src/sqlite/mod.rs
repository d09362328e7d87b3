//! The ledger in one SQLite file: one connection that writes, and a few that read.

mod source;
mod store;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use wardkey_evidence::Hash;

use crate::database::{Changes, Database, Result, Source};
use crate::files::{create_private_file, lock_folder};
use crate::{Clock, LedgerError, OpenError, Workspace, secrets};
use source::SqliteSource;

/// A database's `user_version` is the number of these that it has had. None may ever be edited.
const MIGRATIONS: &[&str] = &[include_str!("001.sql")];

const BUSY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a commit waits for readers to leave the log, so that it can be emptied.
const SCRUB_TIMEOUT: Duration = Duration::from_millis(20);

pub(crate) struct Sqlite {
    path: PathBuf,
    clock: Clock,
    readers: Mutex<Vec<Connection>>,
    writer: Mutex<Connection>,
    /// The write-ahead log may still hold a payload that was erased.
    needs_scrub: AtomicBool,
    _lock: File,
}

impl Sqlite {
    pub(crate) fn open(folder: &Path, clock: Clock) -> std::result::Result<Self, OpenError> {
        let lock = lock_folder(folder)?;
        let path = folder.join("ledger.sqlite");
        if !path.exists() {
            // A first start makes the database before the secrets.
            if folder.join(secrets::FILE).exists() {
                return Err(OpenError::LostDatabase(folder.to_owned()));
            }
            // SQLite gives its other files the mode of this one.
            create_private_file(&path, std::io::empty())
                .map_err(|error| OpenError::Io(path.clone(), error))?;
        }
        let mut connection = connect(
            &path,
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA secure_delete = ON; PRAGMA cache_size = -4096; PRAGMA journal_size_limit = 16777216;",
        )?;
        let version = migrate(&mut connection)?;
        if version as usize > MIGRATIONS.len() {
            return Err(OpenError::Newer(path, version));
        }
        // A crash may have come between an erasure and its scrub.
        let (writer, needs_scrub) = (Mutex::new(connection), AtomicBool::new(true));
        Ok(Self { path, clock, readers: Mutex::default(), writer, needs_scrub, _lock: lock })
    }

    /// The ledger's id and the fingerprint of its secrets, once they are set.
    pub(crate) fn identity(&self) -> Result<Option<(String, Hash)>> {
        let read = |row: &rusqlite::Row<'_>| Ok((row.get(0)?, source::hash(row, 1)?));
        Ok(lock(&self.writer).query_row("SELECT id, fingerprint FROM ledger", [], read).optional()?)
    }

    pub(crate) fn set_identity(&self, id: &str, fingerprint: &Hash) -> Result<()> {
        lock(&self.writer).execute("INSERT INTO ledger VALUES (?, ?)", (id, fingerprint.as_bytes()))?;
        Ok(())
    }

    /// The pool stays small because the ledger limits how many reads run at once.
    fn with_reader<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let pooled = lock(&self.readers).pop();
        let mut connection = pooled.map_or_else(|| connect(&self.path, "PRAGMA query_only = ON;"), Ok)?;
        let outcome = work(&*connection.transaction()?)?;
        lock(&self.readers).push(connection);
        Ok(outcome)
    }
}

impl Database for Sqlite {
    fn read(&self, workspace: &Workspace, reader: &mut dyn FnMut(&dyn Source) -> Result<()>) -> Result<()> {
        self.with_reader(|connection| {
            reader(&SqliteSource { connection, workspace: workspace.as_str(), clock: &self.clock })
        })
    }

    fn write(
        &self,
        workspace: &Workspace,
        batch: &mut dyn FnMut(&dyn Source) -> Result<Changes>,
    ) -> Result<()> {
        let mut connection = lock(&self.writer);
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let changes = batch(&SqliteSource {
            connection: &transaction,
            workspace: workspace.as_str(),
            clock: &self.clock,
        })?;
        // Some errors end the transaction. Storing the batch then would commit it row by row.
        if transaction.is_autocommit() {
            return Err(LedgerError::Database("the transaction was rolled back".to_owned()));
        }
        store::store(&transaction, workspace.as_str(), &changes)?;
        transaction.commit()?;

        if !changes.erased.is_empty() {
            self.needs_scrub.store(!scrub(&connection).unwrap_or(false), Ordering::SeqCst);
        }
        Ok(())
    }

    fn tidy(&self) -> Result<()> {
        if self.needs_scrub.load(Ordering::SeqCst) {
            let connection = lock(&self.writer);
            self.needs_scrub.store(!scrub(&connection)?, Ordering::SeqCst);
        }
        Ok(())
    }

    fn workspaces(&self) -> Result<Vec<Workspace>> {
        self.with_reader(|connection| {
            let mut statement = connection.prepare_cached("SELECT workspace FROM heads")?;
            let names = statement.query_map([], |row| row.get::<_, String>(0))?;
            names
                .map(|name| name?.parse().map_err(|error: &str| LedgerError::Damaged(error.to_owned())))
                .collect()
        })
    }
}

fn connect(path: &Path, pragmas: &str) -> Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(32);
    connection.execute_batch(pragmas)?;
    Ok(connection)
}

/// Brings an older database up to date, and returns the version that it had.
fn migrate(connection: &mut Connection) -> Result<u32> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found: u32 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
    for (version, migration) in (1u32..).zip(MIGRATIONS).skip(found as usize) {
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", version)?;
    }
    transaction.commit()?;
    Ok(found)
}

/// Empties the write-ahead log, and says whether readers let it.
fn scrub(connection: &Connection) -> Result<bool> {
    connection.busy_timeout(SCRUB_TIMEOUT)?;
    let is_blocked = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
    connection.busy_timeout(BUSY_TIMEOUT)?;
    Ok(!is_blocked?)
}

/// A panic inside a transaction rolls it back, so the connection is sound afterward.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl From<rusqlite::Error> for LedgerError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.to_string())
    }
}
