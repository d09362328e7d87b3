//! The ledger in PostgreSQL, which any number of nodes can share. A chain's lock is an advisory
//! lock.

mod connection;
mod presence;
mod source;
mod store;

use std::sync::{Arc, Mutex};

use tokio_postgres::Row;
use tokio_postgres::types::ToSql;
use wardkey_evidence::Hash;

use crate::database::{Changes, Database, Identity, Result, Source};
use crate::location::Purpose;
use crate::watch::Watchers;
use crate::{Clock, LedgerError, Location, OpenError, Workspace, keyring, lock};
use connection::Connection;
use presence::Presence;
use source::{PostgresSource, hash};

use crate::DatabaseUrl;

/// The schema's migrations. The table `wardkey_format` says how many a database has had. No
/// migration may ever be edited.
const MIGRATIONS: &[&str] = &[include_str!("001.sql")];

const BEGIN_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY";
/// Begins a write. Each statement after the chain's lock must see all that the lock's last holder
/// committed.
const BEGIN_WRITE: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";
/// Takes a chain's lock. A node that freezes while it has the lock loses it.
const LOCK: &str = "SELECT set_config('idle_in_transaction_session_timeout', '10s', true), pg_advisory_xact_lock($1)";

pub(crate) struct Postgres {
    url: DatabaseUrl,
    clock: Option<Clock>,
    locks: LockKeys,
    /// The pool of idle connections. It stays small because the ledger limits how many reads and
    /// writes run at once.
    idle: Mutex<Vec<Connection>>,
    presence: Option<Presence>,
    /// The fingerprint of the ledger that this process serves, if it is a node.
    served: Option<Hash>,
}

/// The keys of advisory locks. They belong to a whole database, which may have a ledger in each of
/// its schemas.
#[derive(Clone, Copy)]
struct LockKeys(Hash);

impl LockKeys {
    fn key(self, name: &str) -> i64 {
        let [a, b, c, d, e, f, g, h, ..] =
            *Hash::of_parts(&[self.0.as_bytes(), name.as_bytes()]).as_bytes();
        i64::from_be_bytes([a, b, c, d, e, f, g, h])
    }

    fn node(self, node: u64) -> i64 {
        self.key(&format!("node/{node}"))
    }
}

impl Postgres {
    /// Connects to the database and brings its schema up to date. Also gives a lock that keeps
    /// other processes from starting until it is dropped.
    pub(crate) fn open(
        url: &DatabaseUrl,
        location: &Location,
        purpose: Purpose,
    ) -> std::result::Result<(Self, impl Sized + use<>), OpenError> {
        let setup = Connection::open(url).map_err(OpenError::Unreachable)?;
        let sql = "SELECT current_schema(), current_setting('fsync')::bool AND current_setting('full_page_writes')::bool";
        let (schema, is_durable): (Option<String>, bool) = first(&setup.query(sql, &[])?, |row| {
            Ok((row.try_get(0)?, row.try_get(1)?))
        })?;
        let schema = schema.ok_or(OpenError::Refused(
            "the database user's search_path has no schema that it may use; make one",
        ))?;
        if !is_durable {
            tracing::warn!(
                "PostgreSQL has `fsync` or `full_page_writes` off, so a power cut could reopen spent claims"
            );
        }
        let locks = LockKeys(Hash::of(format!("wardkey/{schema}")));
        setup.query("SELECT pg_advisory_lock($1)", &[&locks.key("setup")])?;

        let sql = "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'wardkey_format')";
        let found: i32 = if first(&setup.query(sql, &[])?, |row| Ok(row.try_get(0)?))? {
            first(
                &setup.query("SELECT version FROM wardkey_format", &[])?,
                |row| Ok(row.try_get(0)?),
            )?
        } else {
            location.allow_new(purpose)?;
            0
        };
        if found as usize > MIGRATIONS.len() {
            return Err(OpenError::Newer(url.to_string(), found.cast_unsigned()));
        }
        for (version, migration) in (1..).zip(MIGRATIONS).skip(found as usize) {
            setup.execute(&format!(
                "BEGIN; CREATE TABLE IF NOT EXISTS wardkey_format (version integer NOT NULL); {migration}
                 DELETE FROM wardkey_format; INSERT INTO wardkey_format VALUES ({version}); COMMIT"
            ))?;
        }
        Ok((
            Self {
                url: url.clone(),
                clock: location.clocks.clone().map(|clocks| clocks.wall),
                locks,
                idle: Mutex::default(),
                presence: None,
                served: None,
            },
            setup,
        ))
    }

    /// Makes this process known to the other nodes, and their writes to its watchers.
    pub(crate) fn join(&mut self, node: u64, watchers: Arc<Watchers>) -> Result<()> {
        self.served = self.identity()?.map(|identity| identity.fingerprint);
        self.presence = Some(Presence::start(
            self.url.clone(),
            self.locks,
            node,
            watchers,
        )?);
        Ok(())
    }

    /// Runs `begin`, which must be safe to repeat, and then `rest`. A connection is kept only if
    /// both succeed.
    fn with_connection<B, T>(
        &self,
        begin: impl Fn(&Connection) -> Result<B>,
        rest: impl FnOnce(&Connection, B) -> Result<T>,
    ) -> Result<T> {
        let pooled = lock(&self.idle).pop();
        let began = std::time::Instant::now();
        let (connection, begun) = match pooled.map(|connection| (begin(&connection), connection)) {
            Some((Ok(begun), connection)) => (connection, begun),
            Some((Err(error), _)) if began.elapsed().as_secs() > 0 => return Err(error),
            // A pooled connection that fails at once was closed while it was idle, as by a restart.
            _ => {
                let fresh = Connection::open(&self.url)?;
                let begun = begin(&fresh)?;
                (fresh, begun)
            }
        };
        let outcome = rest(&connection, begun)?;
        lock(&self.idle).push(connection);
        Ok(outcome)
    }

    /// Makes a transaction's source, after checking that the database still holds this node's
    /// ledger. A node that runs on during a restore must not serve the half-made copy.
    fn source<'a>(
        &self,
        connection: &'a Connection,
        workspace: &'a str,
        state: &[Row],
    ) -> Result<PostgresSource<'a>> {
        let found: Option<&[u8]> = first(state, |row| Ok(row.try_get(6)?))?;
        if self
            .served
            .is_some_and(|served| found != Some(served.as_bytes()))
        {
            self.set_usable(false);
            return Err(LedgerError::Unavailable(
                "the database no longer has this node's ledger, or a restore of it has not finished"
                    .to_owned(),
            ));
        }
        PostgresSource::new(connection, workspace, state, self.clock.as_ref())
    }

    fn query(&self, sql: &'static str, params: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        self.with_connection(
            |connection| connection.query(sql, params),
            |_, rows| Ok(rows),
        )
    }
}

impl Database for Postgres {
    fn identity(&self) -> Result<Option<Identity>> {
        let rows = self.query("SELECT id, fingerprint FROM wardkey_ledger", &[])?;
        rows.first()
            .map(|row| {
                Ok(Identity {
                    id: row.try_get(0)?,
                    fingerprint: hash(row, 1)?,
                })
            })
            .transpose()
    }

    fn set_identity(&self, Identity { id, fingerprint }: &Identity) -> Result<()> {
        let sql = "INSERT INTO wardkey_ledger VALUES (true, $1, $2) ON CONFLICT (is_only) DO UPDATE SET id = $1, fingerprint = $2";
        self.query(sql, &[id, &&fingerprint.as_bytes()[..]])
            .map(drop)
    }

    fn clear(&self) -> Result<()> {
        self.query(
            "TRUNCATE wardkey_heads, wardkey_events, wardkey_payloads, wardkey_records",
            &[],
        )
        .map(drop)
    }

    fn read(
        &self,
        workspace: &Workspace,
        reader: &mut dyn FnMut(&dyn Source) -> Result<()>,
    ) -> Result<()> {
        let name = workspace.as_str();
        let keyring = keyring::RECORD.as_bytes();
        self.with_connection(
            |connection| {
                connection.pipeline([(BEGIN_READ, &[]), (source::STATE, &[&name, &keyring])])
            },
            |connection, [_, state]| {
                reader(&self.source(connection, name, &state)?)?;
                connection.query("COMMIT", &[]).map(drop)
            },
        )
    }

    fn write(
        &self,
        workspace: &Workspace,
        batch: &mut dyn FnMut(&dyn Source) -> Result<Changes>,
    ) -> Result<()> {
        let name = workspace.as_str();
        let keyring = keyring::RECORD.as_bytes();
        let key = self.locks.key(&format!("chain/{name}"));
        self.with_connection(
            |connection| {
                connection.pipeline([
                    (BEGIN_WRITE, &[]),
                    (LOCK, &[&key]),
                    (source::STATE, &[&name, &keyring]),
                ])
            },
            |connection, [.., state]| {
                let changes = batch(&self.source(connection, name, &state)?)?;
                store::commit(connection, name, &changes)
            },
        )
    }

    fn workspaces(&self) -> Result<Vec<Workspace>> {
        let parse = |name: &str| {
            name.parse()
                .map_err(|error: &str| LedgerError::Damaged(error.to_owned()))
        };
        let rows = self.query(
            "SELECT workspace FROM wardkey_heads ORDER BY workspace",
            &[],
        )?;
        rows.iter().map(|row| parse(row.try_get(0)?)).collect()
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn is_leader(&self) -> bool {
        self.presence.as_ref().is_some_and(Presence::is_leader)
    }

    fn set_usable(&self, is_usable: bool) {
        if let Some(presence) = &self.presence {
            presence.set_usable(is_usable);
        }
    }

    fn has_node(&self, node: u64) -> Result<bool> {
        let rows = self.query(
            "SELECT NOT pg_try_advisory_xact_lock_shared($1)",
            &[&self.locks.node(node)],
        )?;
        first(&rows, |row| Ok(row.try_get(0)?))
    }
}

/// Reads the row of a query that always gives one.
fn first<'a, T>(rows: &'a [Row], read: impl FnOnce(&'a Row) -> Result<T>) -> Result<T> {
    read(
        rows.first()
            .ok_or_else(|| LedgerError::Damaged("a query gave no row".to_owned()))?,
    )
}
