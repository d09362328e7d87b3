//! The errors of opening, reading and writing a ledger.

use std::path::PathBuf;

use wardkey_evidence::json::JsonError;

/// Why a read or a write did not happen.
#[derive(Debug, thiserror::Error)]
pub enum LedgerError {
    /// A queue is full. Nothing was done.
    #[error("the server is too busy and did nothing; try again shortly")]
    Overloaded,
    /// A write may or may not be on disk.
    #[error("the ledger could not confirm the write; send the same request again")]
    Uncertain,
    /// The database cannot be reached, or this node lacks a key. A write that meets this changes
    /// nothing.
    #[error("the ledger is unavailable: {0}")]
    Unavailable(String),
    /// The database refused. A write that meets this changes nothing.
    #[error("the database failed: {0}")]
    Database(String),
    /// Something stored is not as it was written.
    #[error("stored data is damaged: {0}")]
    Damaged(String),
}

impl From<JsonError> for LedgerError {
    fn from(error: JsonError) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// Why a data folder cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum OpenError {
    #[error("cannot use {0}: {1}")]
    Io(PathBuf, std::io::Error),
    #[error(
        "another Wardkey is using {0}; stop it first. A second server needs a --data folder of its own"
    )]
    InUse(PathBuf),
    #[error(
        "{0}; check the host, user and database in the URL, and the password there or in PGPASSWORD"
    )]
    Unreachable(LedgerError),
    #[error("{0} is in format {1}, which needs a newer Wardkey")]
    Newer(String, u32),
    #[error(
        "{0} is missing, damaged or from another ledger; restore the one that belongs to this database, or copy it from another node"
    )]
    WrongSecrets(PathBuf),
    #[error(
        "{0} is locked; name the command that prints its key, with --unlock-command or WARDKEY_UNLOCK_COMMAND"
    )]
    Locked(PathBuf),
    #[error(
        "what the unlock command printed does not open {0}; check that it reads the secret which locked that file"
    )]
    WrongUnlockKey(PathBuf),
    #[error("{0} is not locked yet; run `wardkey lock` with the same unlock command")]
    NotLocked(PathBuf),
    #[error(
        "{0} has a ledger's secrets, but its database is missing, and a new one would forget what has run; check --database, use `wardkey migrate` or `wardkey restore`, or start in an empty folder"
    )]
    LostDatabase(PathBuf),
    #[error("there is no ledger in {0}; check --data and --database")]
    Absent(String),
    #[error(
        "{0} has a ledger already; if this command put it there, nothing is left to do. Otherwise choose an empty place, or move that one away"
    )]
    Occupied(String),
    #[error("a copy into {0} was cut short; run that command again")]
    Unfinished(String),
    #[error("{0}")]
    Refused(&'static str),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}
