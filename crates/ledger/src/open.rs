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
use crate::watch::Watchers;
use crate::{Ledger, Location, OpenError, Workspace, random};

impl Location {
    /// Opens its database, and runs `prepare` on it while no other process that is starting can.
    pub(crate) fn connect<T>(
        &self,
        purpose: Purpose,
        node: Option<(u64, Arc<Watchers>)>,
        prepare: impl FnOnce(&dyn Database) -> Result<T>,
    ) -> Result<(Box<dyn Database>, T)> {
        let Some(url) = &self.database else {
            let database = Sqlite::open(self, sqlite::FILE, purpose)?;
            return prepare(&database).map(|prepared| (Box::new(database) as _, prepared));
        };
        let (mut database, setup) = Postgres::open(url, self, purpose)?;
        let prepared = prepare(&database)?;
        drop(setup);
        node.map_or(Ok(()), |(node, watchers)| database.join(node, watchers))?;
        Ok((Box::new(database), prepared))
    }

    /// The identity of a whole ledger.
    pub(crate) fn identity(&self, database: &dyn Database) -> Result<Identity> {
        match database.identity()? {
            Some(identity) if identity.fingerprint == Hash::ZERO => {
                Err(OpenError::Unfinished(self.name()))
            }
            Some(identity) => Ok(identity),
            None => Err(OpenError::Absent(self.name())),
        }
    }

    fn found(&self, database: &dyn Database) -> Result<()> {
        if self.database.is_some() && self.folder.join(sqlite::FILE).exists() {
            return Err(OpenError::LostDatabase(self.folder.clone()));
        }
        if !self.secrets().exists() {
            make_folder(&self.folder)?;
            Secrets::generate()?.create(&self.secrets())?;
        }
        let keys = Secrets::read(&self.secrets())?.sets().next();
        let fingerprint = keys
            .ok_or_else(|| OpenError::WrongSecrets(self.secrets()))?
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
        apart(|| {
            let (node, watchers) = (u64::from_be_bytes(random_bytes()?), Watchers::new());
            let (database, identity) = location.connect(
                Purpose::Serve,
                Some((node, Arc::clone(&watchers))),
                |database| {
                    database
                        .identity()?
                        .map_or_else(|| location.found(database), |_| Ok(()))?;
                    location.identity(database)
                },
            )?;
            Self::as_node(location, database, identity, (node, watchers))
        })
    }

    /// Opens a ledger that a server may be using, for a command.
    pub(crate) fn visit(location: &Location) -> Result<Self> {
        apart(|| {
            let (database, identity) =
                location.connect(Purpose::Visit, None, |database| location.identity(database))?;
            Self::over(location, database, identity)
        })
    }

    /// One that takes no part in serving.
    pub(crate) fn over(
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
        Ok(Self::start(Shared {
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
    let mut stated = None;
    database.read(&Workspace::default(), &mut |source| {
        source.keyring().map(|own| stated = own)
    })?;
    Keyring::open(&location.secrets(), identity.fingerprint, stated)
}

/// Runs `work` on a thread of its own. A connection to PostgreSQL blocks, which a runtime's thread may not.
pub(crate) fn apart<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
