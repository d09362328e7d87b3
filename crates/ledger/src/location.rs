//! Where a ledger is, and why its database is being opened.

use std::path::PathBuf;

use crate::files::make_folder;
use crate::{Clocks, DatabaseUrl, KeyFile, OpenError, UnlockKey, secrets};

/// Where a ledger is.
#[derive(Clone)]
pub struct Location {
    /// The folder with the ledger's keys, and with its database unless that is PostgreSQL.
    pub folder: PathBuf,
    /// The ledger's PostgreSQL database. Without one, the ledger uses SQLite.
    pub database: Option<DatabaseUrl>,
    /// The key that locks the folder's key files, if they are locked.
    pub unlock_key: Option<UnlockKey>,
    /// Clocks to use in place of the database's and the machine's.
    pub clocks: Option<Clocks>,
}

pub(crate) type Result<T> = std::result::Result<T, OpenError>;

/// Why a database is opened.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// To serve the ledger. A missing database is made, unless the folder already has secrets.
    Serve,
    /// To run a command. The database must exist, and a server may be using it.
    Visit,
    /// To move the ledger out. The database must exist, and no server may be using it.
    Drain,
    /// To copy a ledger in. The database is made if need be.
    Fill,
}

impl Location {
    /// The key file of this name in the folder.
    pub fn key_file(&self, name: &str) -> KeyFile {
        KeyFile::new(self.folder.join(name), self.unlock_key.clone())
    }

    /// The file with the ledger's own keys.
    pub fn secrets(&self) -> KeyFile {
        self.key_file(secrets::FILE)
    }

    /// The name that messages give the location's database.
    pub(crate) fn name(&self) -> String {
        self.database
            .as_ref()
            .map_or_else(|| self.folder.display().to_string(), ToString::to_string)
    }

    /// Refuses to make a database that is missing, unless that is what `purpose` is for.
    pub(crate) fn allow_new(&self, purpose: Purpose) -> Result<()> {
        match purpose {
            // A first start makes the database before the secrets.
            Purpose::Serve if self.secrets().path().exists() => {
                Err(OpenError::LostDatabase(self.folder.clone()))
            }
            Purpose::Serve | Purpose::Fill => make_folder(&self.folder),
            Purpose::Visit | Purpose::Drain => Err(OpenError::Absent(self.name())),
        }
    }
}
