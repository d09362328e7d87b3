//! The ledger in one SQLite file: one connection that writes, and a few that read.
//!
//! A commit goes to the `journal`, in its `encoding`, or through `store` to the tables. `source`
//! answers a read from the `tables` and the journal together.

mod encoding;
mod journal;
mod source;
mod store;
mod tables;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, TransactionBehavior};

use crate::database::{Changes, Database, Identity, Result, Source};
use crate::files::inode;
use crate::location::Purpose;
use crate::{
    Clock, LedgerError, Location, OpenError, Workspace, create_private_file, lock, lock_folder,
};
use journal::Journal;
use source::SqliteSource;

pub(crate) const FILE: &str = "ledger.sqlite";
/// The name that [`FILE`] gets once its ledger is in PostgreSQL.
pub(crate) const MOVED: &str = "moved.sqlite";

/// The schema's migrations. A database's `user_version` says how many it has had. No migration may
/// ever be edited.
const MIGRATIONS: &[&str] = &[include_str!("001.sql"), include_str!("002.sql")];
/// The first version of the schema that has a journal.
const JOURNAL_VERSION: u32 = 2;

/// The pause between tries for the write lock. A command may write beside the server, and SQLite's
/// own pauses grow so long that the command would seldom find the lock free.
const BUSY_PAUSE: Duration = Duration::from_millis(1);
const MAX_BUSY_PAUSES: i32 = 5_000;
/// How long a commit waits for readers to leave the log, so that it can be emptied.
const SCRUB_TIMEOUT: Duration = Duration::from_millis(20);

pub(crate) struct Sqlite {
    path: PathBuf,
    /// The inode of the file that the connections have open.
    inode: Option<u64>,
    clock: Clock,
    readers: Mutex<Vec<Connection>>,
    writer: Mutex<Connection>,
    /// Whether this process serves the ledger. Any other writes straight to the tables.
    is_serving: bool,
    /// The journal as of this process's latest commit, so that a transaction need not decode it.
    known_journal: Mutex<Journal>,
    /// Whether the write-ahead log may still hold something that was erased.
    needs_scrub: AtomicBool,
    lock: Option<File>,
}

impl Sqlite {
    /// Opens the file `name` in the location's folder.
    pub(crate) fn open(
        location: &Location,
        name: &str,
        purpose: Purpose,
    ) -> std::result::Result<Self, OpenError> {
        let path = location.folder.join(name);
        if !path.exists() {
            location.allow_new(purpose)?;
        }
        let lock = if purpose == Purpose::Visit {
            None
        } else {
            Some(lock_folder(&location.folder)?)
        };
        if !path.exists() {
            // SQLite gives its other files the mode of this one.
            create_private_file(&path, std::io::empty())
                .map_err(|error| OpenError::Io(path.clone(), error))?;
        }
        let mut connection = connect(
            &path,
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA secure_delete = ON; PRAGMA cache_size = -4096; PRAGMA journal_size_limit = 16777216;",
        )?;
        let is_serving = purpose == Purpose::Serve;
        let version = migrate(&mut connection, is_serving)?;
        if version as usize > MIGRATIONS.len() {
            return Err(OpenError::Newer(path.display().to_string(), version));
        }
        // A crash may have come between an erasure and its scrub, or between a commit and its sync.
        let needs_scrub = AtomicBool::new(is_serving && !scrub(&mut connection).unwrap_or(false));
        let clock = location
            .clocks
            .clone()
            .map_or_else(Clock::system, |clocks| clocks.wall);
        let inode = inode(&path);
        let writer = Mutex::new(connection);
        Ok(Self {
            path,
            inode,
            clock,
            readers: Mutex::default(),
            writer,
            is_serving,
            known_journal: Mutex::default(),
            needs_scrub,
            lock,
        })
    }

    /// Closes the database, leaving all of its data in the main file. Gives that file's path, and
    /// the folder's lock.
    pub(crate) fn close(self) -> Result<(PathBuf, Option<File>)> {
        lock(&self.readers).clear();
        let is_whole = scrub(&mut lock(&self.writer))?;
        is_whole
            .then_some((self.path, self.lock))
            .ok_or_else(|| LedgerError::Database("it is being read".to_owned()))
    }

    /// Fails if the database file was moved, replaced or removed. An open file outlives its name,
    /// but the next start would not find the claims that were written to it.
    fn check_in_place(&self) -> Result<()> {
        if inode(&self.path) == self.inode {
            return Ok(());
        }
        Err(LedgerError::Unavailable(format!(
            "{} was moved, replaced or removed while in use; put it back, or stop this server",
            self.path.display()
        )))
    }

    /// The journal of the transaction on `connection`.
    fn journal(&self, connection: &Connection) -> Result<Journal> {
        if !self.is_serving && schema_version(connection)? < JOURNAL_VERSION {
            return Ok(Journal::default());
        }
        Journal::read(connection, || lock(&self.known_journal).clone())
    }

    /// Runs `work` in a write transaction, with that transaction's journal, and commits.
    fn commit(
        &self,
        connection: &mut Connection,
        work: impl FnOnce(&Connection, &mut Journal) -> Result<()>,
    ) -> Result<()> {
        self.check_in_place()?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut journal = self.journal(&transaction)?;
        work(&transaction, &mut journal)?;
        transaction.commit()?;
        *lock(&self.known_journal) = journal;
        Ok(())
    }

    /// Runs `work` in a transaction on a pooled read-only connection. The pool stays small because
    /// the ledger limits how many reads run at once.
    fn with_reader<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.check_in_place()?;
        let pooled = lock(&self.readers).pop();
        let mut connection = match pooled {
            Some(connection) => connection,
            None => connect(&self.path, "PRAGMA query_only = ON;")?,
        };
        let outcome = work(&*connection.transaction()?)?;
        lock(&self.readers).push(connection);
        Ok(outcome)
    }
}

impl Database for Sqlite {
    fn identity(&self) -> Result<Option<Identity>> {
        let read = |row: &rusqlite::Row<'_>| {
            Ok(Identity {
                id: row.get(0)?,
                fingerprint: tables::hash(row, 1)?,
            })
        };
        Ok(lock(&self.writer)
            .query_row("SELECT id, fingerprint FROM ledger", [], read)
            .optional()?)
    }

    fn set_identity(&self, Identity { id, fingerprint }: &Identity) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO ledger (rowid, id, fingerprint) VALUES (1, ?, ?)";
        lock(&self.writer).execute(sql, (id, fingerprint.as_bytes()))?;
        Ok(())
    }

    fn clear(&self) -> Result<()> {
        let sql =
            "DELETE FROM heads; DELETE FROM events; DELETE FROM payloads; DELETE FROM records";
        Ok(lock(&self.writer).execute_batch(sql)?)
    }

    fn read(
        &self,
        workspace: &Workspace,
        reader: &mut dyn FnMut(&dyn Source) -> Result<()>,
    ) -> Result<()> {
        self.with_reader(|connection| {
            let journal = self.journal(connection)?;
            reader(&SqliteSource::new(
                connection,
                &journal,
                workspace.as_str(),
                &self.clock,
            ))
        })
    }

    fn write(
        &self,
        workspace: &Workspace,
        batch: &mut dyn FnMut(&dyn Source) -> Result<Changes>,
    ) -> Result<()> {
        let workspace = workspace.as_str();
        let mut connection = lock(&self.writer);
        let mut has_erased = false;
        self.commit(&mut connection, |transaction, journal| {
            let source = SqliteSource::new(transaction, journal, workspace, &self.clock);
            let changes = batch(&source)?;
            // Some errors end the transaction. Storing the batch then would commit it row by row.
            if transaction.is_autocommit() {
                return Err(LedgerError::Database(
                    "the transaction was rolled back".to_owned(),
                ));
            }
            if changes.is_empty() {
                return Ok(());
            }
            if self.is_serving
                && journal.can_append(&changes)
                && !source.has_first_event_of(&changes)?
            {
                return journal.append(transaction, workspace, changes);
            }
            has_erased = changes.erases();
            journal.fold(transaction)?;
            store::store(transaction, workspace, &changes)
        })?;

        if has_erased {
            self.needs_scrub
                .store(!scrub(&mut connection).unwrap_or(false), Ordering::SeqCst);
        }
        Ok(())
    }

    fn tidy(&self) -> Result<()> {
        if self.needs_scrub.load(Ordering::SeqCst) {
            let mut connection = lock(&self.writer);
            self.needs_scrub
                .store(!scrub(&mut connection)?, Ordering::SeqCst);
        }
        let journal = self.with_reader(|connection| self.journal(connection))?;
        // A writer that is busy soon folds the journal itself.
        if !journal.is_empty()
            && let Ok(mut connection) = self.writer.try_lock()
        {
            self.commit(&mut connection, |transaction, journal| {
                journal.fold(transaction)
            })?;
        }
        Ok(())
    }

    fn workspaces(&self) -> Result<Vec<Workspace>> {
        self.with_reader(|connection| {
            let mut statement = connection.prepare_cached("SELECT workspace FROM heads")?;
            let names = statement.query_map([], |row| row.get::<_, String>(0))?;
            names
                .map(|name| {
                    name?
                        .parse()
                        .map_err(|error: &str| LedgerError::Damaged(error.to_owned()))
                })
                .collect()
        })
    }
}

fn connect(path: &Path, pragmas: &str) -> Result<Connection> {
    let mut connection =
        Connection::open_with_flags(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_CREATE)?;
    connection.busy_handler(Some(pause))?;
    connection.set_prepared_statement_cache_capacity(32);
    connection.execute_batch(pragmas)?;
    Ok(connection)
}

fn pause(earlier_pauses: i32) -> bool {
    std::thread::sleep(BUSY_PAUSE);
    earlier_pauses < MAX_BUSY_PAUSES
}

/// Returns the version that the database had, and brings it up to date if it is new or about to be
/// served. A backup, or the folder of an older server, stays readable for the release that made it.
fn migrate(connection: &mut Connection, is_serving: bool) -> Result<u32> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let found = schema_version(&transaction)?;
    if found == 0 || is_serving {
        for (version, migration) in (1u32..).zip(MIGRATIONS).skip(found as usize) {
            transaction.execute_batch(migration)?;
            transaction.pragma_update(None, "user_version", version)?;
        }
    }
    transaction.commit()?;
    Ok(found)
}

fn schema_version(connection: &Connection) -> Result<u32> {
    Ok(connection.pragma_query_value(None, "user_version", |row| row.get(0))?)
}

/// Empties the write-ahead log, and says whether readers let it.
fn scrub(connection: &mut Connection) -> Result<bool> {
    connection.busy_timeout(SCRUB_TIMEOUT)?;
    let is_blocked = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| {
        row.get::<_, bool>(0)
    });
    connection.busy_handler(Some(pause))?;
    Ok(!is_blocked?)
}

impl From<rusqlite::Error> for LedgerError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::DatabaseBusy) => {
                Self::Unavailable(error.to_string())
            }
            _ => Self::Database(error.to_string()),
        }
    }
}
