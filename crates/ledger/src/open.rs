//! Finds a ledger's database and its keys, and checks that they belong together.

use std::sync::{Arc, OnceLock};

use wardkey_evidence::Hash;

use crate::database::{Database, Identity};
use crate::files::make_folder;
use crate::keyring::Keyring;
use crate::ledger::Shared;
use crate::location::{Purpose, Result};
use crate::postgres::Postgres;
use crate::secrets::{Secrets, random_bytes};
use crate::sqlite::{self, Sqlite};
use crate::timekeeper::Timekeeper;
use crate::watch::Watchers;
use crate::{Clock, Ledger, Location, OpenError, Workspace, random};

impl Location {
    /// Opens the location's database, and runs `prepare` on it while no other process that is
    /// starting can.
    pub(crate) fn connect<T>(
        &self,
        purpose: Purpose,
        node: Option<(u64, Arc<Watchers>)>,
        prepare: impl FnOnce(&dyn Database) -> Result<T>,
    ) -> Result<(Box<dyn Database>, T)> {
        let Some(url) = &self.database else {
            let database = Sqlite::open(self, sqlite::FILE, purpose)?;
            let prepared = prepare(&database)?;
            return Ok((Box::new(database), prepared));
        };
        let (mut database, setup_lock) = Postgres::open(url, self, purpose)?;
        let prepared = prepare(&database)?;
        drop(setup_lock);
        if let Some((node, watchers)) = node {
            database.join(node, watchers)?;
        }
        Ok((Box::new(database), prepared))
    }

    /// The identity of the ledger in `database`. Fails if there is none, or if a copy into the
    /// database is unfinished.
    pub(crate) fn identity(&self, database: &dyn Database) -> Result<Identity> {
        match database.identity()? {
            Some(identity) if identity.fingerprint == Hash::ZERO => {
                Err(OpenError::Unfinished(self.name()))
            }
            Some(identity) => Ok(identity),
            None => Err(OpenError::Absent(self.name())),
        }
    }

    /// Gives an empty database an identity, and makes the secrets file if there is none.
    fn create_ledger(&self, database: &dyn Database) -> Result<()> {
        if self.database.is_some() && self.folder.join(sqlite::FILE).exists() {
            return Err(OpenError::LostDatabase(self.folder.clone()));
        }
        if !self.secrets().path().exists() {
            make_folder(&self.folder)?;
            Secrets::generate()?.create(&self.secrets())?;
        }
        let keys = Secrets::read(&self.secrets())?.sets().next();
        let fingerprint = keys
            .ok_or_else(|| OpenError::WrongSecrets(self.secrets().path().to_owned()))?
            .fingerprint();
        Ok(database.set_identity(&Identity {
            id: format!("{:.16}", random()?),
            fingerprint,
        })?)
    }
}

impl Ledger {
    /// Opens the ledger to serve it, or makes one. The time taken does not grow with its size.
    pub fn open(location: &Location) -> Result<Self> {
        on_new_thread(|| {
            let node = u64::from_be_bytes(random_bytes()?);
            let watchers = Watchers::new();
            let (database, identity) = location.connect(
                Purpose::Serve,
                Some((node, Arc::clone(&watchers))),
                |database| {
                    if database.identity()?.is_none() {
                        location.create_ledger(database)?;
                    }
                    location.identity(database)
                },
            )?;
            Self::as_node(location, database, identity, (node, watchers))
        })
    }

    /// Opens a ledger that a server may be using, for a command.
    pub(crate) fn open_for_command(location: &Location) -> Result<Self> {
        on_new_thread(|| {
            let (database, identity) =
                location.connect(Purpose::Visit, None, |database| location.identity(database))?;
            Self::without_serving(location, database, identity)
        })
    }

    /// Makes a ledger over an open database, without joining the nodes that serve it.
    pub(crate) fn without_serving(
        location: &Location,
        database: Box<dyn Database>,
        identity: Identity,
    ) -> Result<Self> {
        Self::as_node(location, database, identity, (0, Watchers::new()))
    }

    fn as_node(
        location: &Location,
        database: Box<dyn Database>,
        identity: Identity,
        (node, watchers): (u64, Arc<Watchers>),
    ) -> Result<Self> {
        let keyring = keyring(location, &*database, &identity)?;
        let steady = location
            .clocks
            .as_ref()
            .map_or_else(Clock::steady, |clocks| clocks.steady.clone());
        Ok(Self::start(Shared {
            timekeeper: Timekeeper::new(steady),
            database,
            keyring,
            watchers,
            on_rollback: OnceLock::new(),
            id: identity.id,
            node,
        })?)
    }
}

pub(crate) fn keyring(
    location: &Location,
    database: &dyn Database,
    identity: &Identity,
) -> Result<Keyring> {
    let mut record = None;
    database.read(&Workspace::default(), &mut |source| {
        record = source.keyring()?;
        Ok(())
    })?;
    Keyring::open(location.secrets(), identity.fingerprint, record)
}

/// Runs `work` on a thread of its own. A connection to PostgreSQL blocks, which a runtime's thread
/// may not.
pub(crate) fn on_new_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
