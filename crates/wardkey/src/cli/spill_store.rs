//! Where an audit keeps what does not fit in its memory: a private temporary file, which has no
//! name.

use std::io;

use rusqlite::{Connection, OptionalExtension};

/// A key-value store in a temporary SQLite database.
pub(super) struct SqliteSpillStore(Connection);

impl SqliteSpillStore {
    /// Opens an empty store. SQLite makes the file only once its cache is full.
    pub(super) fn open() -> rusqlite::Result<Self> {
        let connection = Connection::open("")?;
        connection.execute_batch(
            "PRAGMA journal_mode = OFF; PRAGMA cache_size = -4096; PRAGMA page_size = 8192;
             CREATE TABLE shelf (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID; BEGIN",
        )?;
        Ok(Self(connection))
    }
}

impl wardkey_verify::SpillStore for SqliteSpillStore {
    fn put(&self, key: &str, value: &str) -> io::Result<()> {
        let statement = self
            .0
            .prepare_cached("INSERT OR REPLACE INTO shelf VALUES (?, ?)");
        statement
            .and_then(|mut statement| statement.execute([key, value]))
            .map(drop)
            .map_err(io::Error::other)
    }

    fn get(&self, key: &str) -> io::Result<Option<String>> {
        let statement = self
            .0
            .prepare_cached("SELECT value FROM shelf WHERE key = ?");
        statement
            .and_then(|mut statement| statement.query_row([key], |row| row.get(0)).optional())
            .map_err(io::Error::other)
    }
}
