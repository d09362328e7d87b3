//! Where a ledger is, and why its database is being opened.

use std::path::PathBuf;

use crate::files::make_folder;
use crate::{Clock, DatabaseUrl, OpenError, secrets};

/// Where a ledger is.
#[derive(Clone)]
pub struct Location {
    /// Has its keys, and its database unless that is PostgreSQL.
    pub folder: PathBuf,
    /// Its PostgreSQL database.
    pub database: Option<DatabaseUrl>,
    /// What tells the time in place of the database.
    pub clock: Option<Clock>,
}

pub(crate) type Result<T> = std::result::Result<T, OpenError>;

/// Why a database is opened.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// It is made, unless there are secrets that it should go with.
    Serve,
    /// It must exist, and a server may be using it.
    Visit,
    /// It must exist, and no server may be using it.
    Drain,
    /// It is made if need be.
    Fill,
}

impl Location {
    pub(crate) fn secrets(&self) -> PathBuf {
        self.folder.join(secrets::FILE)
    }

    /// How messages name its database.
    pub(crate) fn name(&self) -> String {
        self.database
            .as_ref()
            .map_or_else(|| self.folder.display().to_string(), ToString::to_string)
    }

    /// Refuses to make a database that is missing, unless that is what `purpose` is for.
    pub(crate) fn allow_new(&self, purpose: Purpose) -> Result<()> {
        match purpose {
            // A first start makes the database before the secrets.
            Purpose::Serve if self.secrets().exists() => {
                Err(OpenError::LostDatabase(self.folder.clone()))
            }
            Purpose::Serve | Purpose::Fill => make_folder(&self.folder),
            Purpose::Visit | Purpose::Drain => Err(OpenError::Absent(self.name())),
        }
    }
}
