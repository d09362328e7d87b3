//! Copies a ledger from one database to another, byte for byte. A backup, a restore and a migration
//! are each such a copy.

use std::path::Path;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use wardkey_evidence::Hash;

use crate::database::{self, Changes, Database, Identity, PAGE_ROWS, Source};
use crate::files::{make_folder, sync_folder};
use crate::location::{Purpose, Result};
use crate::open::{keyring, on_new_thread};
use crate::secrets::Secrets;
use crate::sqlite::{self, Sqlite};
use crate::{Ledger, LedgerError, Location, OpenError, Workspace};

/// The name of a backup's database file. A server does not open a file of this name, so a backup
/// serves only by way of [`restore`].
const BACKUP: &str = "backup.sqlite";

/// A restored ledger, which no server will open until it is [`Self::complete`].
pub struct Restoration {
    /// The ledger.
    pub ledger: Arc<Ledger>,
    /// How many events the restored ledger has.
    pub events: u64,
    identity: Identity,
}

impl Restoration {
    /// Lets servers open the restored ledger.
    pub fn complete(self) -> Result<()> {
        Ok(on_new_thread(|| {
            self.ledger.shared.database.set_identity(&self.identity)
        })?)
    }
}

/// Copies a ledger that may be in use, with its keys, into `folder`. Gives the number of its
/// events.
pub fn back_up(location: &Location, folder: &Path) -> Result<u64> {
    on_new_thread(|| {
        let (source, identity) =
            location.connect(Purpose::Visit, None, |source| location.identity(source))?;
        keyring(location, &*source, &identity)?;
        let backup = in_folder(folder, location);
        let target = Sqlite::open(&backup, BACKUP, Purpose::Fill)?;
        reserve(&backup, &target, &identity)?;
        copy_secrets(location, &backup)?;
        let events = copy(&*source, &target)?;
        keyring(&backup, &target, &identity).map_err(|_| {
            OpenError::Refused(
                "a key was changed meanwhile, or the folder has other keys; back up again, to a new folder",
            )
        })?;
        target.set_identity(&identity)?;
        Ok(events)
    })
}

/// Copies the backup in `folder` to a place that has no ledger.
pub fn restore(folder: &Path, location: &Location) -> Result<Restoration> {
    on_new_thread(|| {
        let backup = in_folder(folder, location);
        let source = Sqlite::open(&backup, BACKUP, Purpose::Visit)?;
        let identity = backup.identity(&source)?;
        keyring(&backup, &source, &identity)?;
        // A backup from the middle of a rotation needs both of its payload keys.
        if location.secrets().path().exists()
            && !Secrets::read(&location.secrets())?.includes(&Secrets::read(&backup.secrets())?)
        {
            return Err(OpenError::Refused(
                "the data folder's secrets.json lacks a key that the backup has, as after a rotation; restore into a new \
                 folder, or move that file away if no ledger uses it; then give the restored one to every node",
            ));
        }
        let (target, events) = location.connect(Purpose::Fill, None, |target| {
            reserve(location, target, &identity)?;
            copy_secrets(&backup, location)?;
            Ok(copy(&source, target)?)
        })?;
        Ok(Restoration {
            ledger: Arc::new(Ledger::without_serving(location, target, identity.clone())?),
            events,
            identity,
        })
    })
}

/// Moves the SQLite ledger in the folder of `location` to its database. Gives the number of its
/// events.
pub fn migrate(location: &Location) -> Result<u64> {
    on_new_thread(|| {
        let folder = &location.folder;
        let old = in_folder(folder, location);
        // Only one of the two databases may ever serve, so the old one is renamed before the new
        // one is complete.
        let is_renamed = !folder.join(sqlite::FILE).exists();
        let source = Sqlite::open(
            &old,
            if is_renamed {
                sqlite::MOVED
            } else {
                sqlite::FILE
            },
            Purpose::Drain,
        )?;
        let identity = old.identity(&source)?;
        keyring(&old, &source, &identity)?;
        let (_, events) = location.connect(Purpose::Fill, None, |target| {
            if is_renamed && target.identity()?.is_none_or(|existing| existing.id != identity.id) {
                // The target's tables exist now, and no server may take them for a new ledger's.
                reserve(location, target, &Identity { id: String::new(), ..identity })?;
                return Err(OpenError::Refused(
                    "this ledger has been moved to another database; back that up, and restore it here",
                ));
            }
            reserve(location, target, &identity)?;
            let events = copy(&source, target)?;
            let (path, _lock) = source.close()?;
            let renamed =
                std::fs::rename(path, folder.join(sqlite::MOVED)).and_then(|()| sync_folder(folder));
            renamed.map_err(|error| OpenError::Io(folder.clone(), error))?;
            target.set_identity(&identity)?;
            Ok(events)
        })?;
        Ok(events)
    })
}

/// A SQLite ledger in `folder`, whose keys are locked like those of `location`.
fn in_folder(folder: &Path, location: &Location) -> Location {
    Location {
        folder: folder.to_owned(),
        database: None,
        unlock_key: location.unlock_key.clone(),
        clocks: None,
    }
}

/// Marks `target` as an unfinished copy, unless it has a ledger. An earlier such copy is thrown
/// away.
fn reserve(location: &Location, target: &dyn Database, identity: &Identity) -> Result<()> {
    if target
        .identity()?
        .is_some_and(|existing| existing.fingerprint != Hash::ZERO)
    {
        return Err(OpenError::Occupied(location.name()));
    }
    target.set_identity(&Identity {
        fingerprint: Hash::ZERO,
        ..identity.clone()
    })?;
    Ok(target.clear()?)
}

fn copy_secrets(from: &Location, to: &Location) -> Result<()> {
    make_folder(&to.folder)?;
    if to.secrets().path().exists() {
        Ok(())
    } else {
        Secrets::read(&from.secrets())?.create(&to.secrets())
    }
}

/// Copies each workspace as of one moment, and reads it back. The default workspace is last, since
/// it names the keys.
fn copy(source: &dyn Database, target: &dyn Database) -> database::Result<u64> {
    let mut workspaces = source.workspaces()?;
    let mut events = 0;
    workspaces.sort_by_key(|workspace| *workspace == Workspace::default());
    for workspace in workspaces {
        let written = walk(source, &workspace, |mut page| {
            events += page.events.len() as u64;
            target.write(&workspace, &mut |_| Ok(std::mem::take(&mut page)))
        })?;
        if walk(target, &workspace, |_| Ok(()))? != written {
            return Err(LedgerError::Damaged(format!(
                "the copy of the workspace {workspace} differs from it"
            )));
        }
    }
    Ok(events)
}

/// Gives `visit` all of a workspace, page by page, and returns a hash of it.
fn walk(
    database: &dyn Database,
    workspace: &Workspace,
    mut visit: impl FnMut(Changes) -> database::Result<()>,
) -> database::Result<Hash> {
    let mut digest = Sha256::new();
    database.read(workspace, &mut |source| {
        pages(source, |page| {
            if let Some(head) = &page.head {
                digest.update(format!("{head:?}"));
            }
            for stored in page.events.values() {
                digest.update(format!(
                    "{}{:?}{:?}",
                    stored.event.seq, stored.event.proof, stored.nodes
                ));
                digest.update(&stored.event.body);
            }
            for (seq, stored) in &page.payloads {
                digest.update(format!("{seq}{}", stored.erasable));
                digest.update(&stored.bytes);
            }
            for (key, stored) in page
                .records
                .iter()
                .filter_map(|(key, stored)| Some((key, stored.as_ref()?)))
            {
                digest.update(format!("{key}{:?}", stored.index));
                digest.update(&stored.value);
            }
            visit(page)
        })
    })?;
    Ok(Hash::from(<[u8; 32]>::from(digest.finalize())))
}

fn pages(
    source: &dyn Source,
    mut visit: impl FnMut(Changes) -> database::Result<()>,
) -> database::Result<()> {
    let head = source.head()?;
    let mut next = 1;
    while next <= head.tree.size() {
        let end = next + u64::from(PAGE_ROWS);
        let page = source.events(next..end)?;
        next = page.last().map_or(end, |last| last.event.seq + 1);
        visit(Changes {
            events: page
                .into_iter()
                .map(|stored| (stored.event.seq, stored))
                .collect(),
            ..Changes::default()
        })?;
    }
    for erasable in [false, true] {
        let mut page = source.page_of_payloads(erasable, 0)?;
        while let Some(&(last, _)) = page.last() {
            visit(Changes {
                payloads: page.into_iter().collect(),
                ..Changes::default()
            })?;
            page = source.page_of_payloads(erasable, last)?;
        }
    }
    let mut page = source.page_of_records("", "")?;
    while let Some(last) = page.last().map(|(key, _)| key.clone()) {
        visit(Changes {
            records: page
                .into_iter()
                .map(|(key, record)| (key, Some(record)))
                .collect(),
            ..Changes::default()
        })?;
        page = source.page_of_records("", &last)?;
    }
    visit(Changes {
        head: Some(head),
        ..Changes::default()
    })
}
