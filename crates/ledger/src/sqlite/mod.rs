//! The ledger in one SQLite file: one connection that writes, and a few that read.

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
use tables::SqliteSource;

pub(crate) const FILE: &str = "ledger.sqlite";
/// The name that [`FILE`] gets once its ledger is in PostgreSQL.
pub(crate) const MOVED: &str = "moved.sqlite";

/// The schema's migrations. A database's `user_version` says how many it has had. No migration may
/// ever be edited.
const MIGRATIONS: &[&str] = &[include_str!("001.sql")];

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
    /// Whether the write-ahead log may still hold a payload that was erased.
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
        let version = migrate(&mut connection)?;
        if version as usize > MIGRATIONS.len() {
            return Err(OpenError::Newer(path.display().to_string(), version));
        }
        // A crash may have come between an erasure and its scrub, or between a commit and its sync.
        let needs_scrub =
            AtomicBool::new(purpose == Purpose::Serve && !scrub(&mut connection).unwrap_or(false));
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
            reader(&SqliteSource {
                connection,
                workspace: workspace.as_str(),
                clock: &self.clock,
            })
        })
    }

    fn write(
        &self,
        workspace: &Workspace,
        batch: &mut dyn FnMut(&dyn Source) -> Result<Changes>,
    ) -> Result<()> {
        let mut connection = lock(&self.writer);
        self.check_in_place()?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let changes = batch(&SqliteSource {
            connection: &transaction,
            workspace: workspace.as_str(),
            clock: &self.clock,
        })?;
        // Some errors end the transaction. Storing the batch then would commit it row by row.
        if transaction.is_autocommit() {
            return Err(LedgerError::Database(
                "the transaction was rolled back".to_owned(),
            ));
        }
        store::store(&transaction, workspace.as_str(), &changes)?;
        transaction.commit()?;

        if !changes.erased.is_empty() {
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
