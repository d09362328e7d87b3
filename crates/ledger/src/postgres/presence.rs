//! A node's standing connection. Its locks tell the others that the node lives, and choose one to do the chores.
//!
//! It also looks at the records that are being watched. `NOTIFY` would spare it that, but takes one lock for all of a
//! database's commits, and loses what is sent while a listener is away.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::{Locks, first};
use crate::database::Result;
use crate::watch::{Name, Watchers};
use crate::{DatabaseUrl, LedgerError};

const LEAST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// With many watches, the pause grows to this many times what a look takes.
const PAUSE_FACTOR: u32 = 10;

/// A node that is frozen or cut off loses its locks after this. PostgreSQL has the setting from version 14.
const LEASE: &str =
    "SELECT set_config(name, '10s', false) FROM pg_settings WHERE name = 'idle_session_timeout'";

#[derive(Default)]
struct Standing {
    is_leader: AtomicBool,
    is_unfit: AtomicBool,
}

/// Dropping it ends its thread.
pub(super) struct Presence {
    standing: Arc<Standing>,
    _stop: Sender<()>,
}

struct Sentry {
    url: DatabaseUrl,
    locks: Locks,
    node: u64,
    watchers: Arc<Watchers>,
    standing: Arc<Standing>,
    /// The transaction that last wrote each watched record.
    seen: HashMap<Name, Option<String>>,
}

impl Presence {
    pub(super) fn start(
        url: DatabaseUrl,
        locks: Locks,
        node: u64,
        watchers: Arc<Watchers>,
    ) -> Result<Self> {
        let (standing, (stop, stopped)) = (Arc::<Standing>::default(), channel());
        let sentry = Sentry {
            url,
            locks,
            node,
            watchers,
            standing: Arc::clone(&standing),
            seen: HashMap::new(),
        };
        let connection = sentry.connect()?;
        let thread = std::thread::Builder::new().name("presence".to_owned());
        thread
            .spawn(move || sentry.run(connection, &stopped))
            .map_err(|error| LedgerError::Database(error.to_string()))?;
        Ok(Self {
            standing,
            _stop: stop,
        })
    }

    pub(super) fn is_leader(&self) -> bool {
        self.standing.is_leader.load(Ordering::Relaxed)
    }

    pub(super) fn set_fit(&self, is_fit: bool) {
        self.standing.is_unfit.store(!is_fit, Ordering::Relaxed);
    }
}

impl Sentry {
    /// A failure is not logged here: the chores and the requests meet the same one.
    fn run(mut self, connection: Connection, stopped: &Receiver<()>) {
        let (mut connection, mut pause, mut elected) =
            (Some(connection), LEAST_PAUSE, Instant::now());
        while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let began = Instant::now();
            let round = |connection: Connection| {
                if elected.elapsed() >= LONGEST_PAUSE {
                    elected = began;
                    self.stand(&connection).ok()?;
                }
                self.look(&connection).ok().map(|()| connection)
            };
            connection = connection.and_then(round).or_else(|| self.connect().ok());
            pause = connection.as_ref().map_or(LONGEST_PAUSE, |_| {
                (began.elapsed() * PAUSE_FACTOR).clamp(LEAST_PAUSE, LONGEST_PAUSE)
            });
        }
    }

    fn connect(&self) -> Result<Connection> {
        self.standing.is_leader.store(false, Ordering::Relaxed);
        let connection = Connection::open(&self.url)?;
        connection.execute(LEASE)?;
        connection.query(
            "SELECT pg_advisory_lock($1)",
            &[&self.locks.node(self.node)],
        )?;
        self.stand(&connection).map(|()| connection)
    }

    /// Takes the lead if nobody has it, or gives it up if unfit. It also shows that the connection still works.
    fn stand(&self, connection: &Connection) -> Result<()> {
        let Standing {
            is_leader,
            is_unfit,
        } = &*self.standing;
        let sql = "SELECT CASE WHEN $1 AND $2 THEN NOT pg_advisory_unlock($3) WHEN $1 OR $2 THEN $1 ELSE pg_try_advisory_lock($3) END";
        let [leads, cannot] = [is_leader, is_unfit].map(|flag| flag.load(Ordering::Relaxed));
        let rows = connection.query(sql, &[&leads, &cannot, &self.locks.key("leader")])?;
        first(&rows, |row| Ok(row.try_get(0)?))
            .map(|leads| is_leader.store(leads, Ordering::Relaxed))
    }

    /// Wakes the watchers of each record that has changed, or that is looked at for the first time.
    fn look(&mut self, connection: &Connection) -> Result<()> {
        let names = self.watchers.names();
        let (workspaces, keys): (Vec<_>, Vec<_>) = names
            .iter()
            .map(|(workspace, key)| (workspace.as_str(), key.as_bytes()))
            .unzip();
        let sql = "SELECT (SELECT xmin::text FROM wardkey_records WHERE workspace = wanted.workspace AND key = wanted.key)
                   FROM unnest($1::text[], $2::bytea[]) WITH ORDINALITY AS wanted (workspace, key, place) ORDER BY place";
        let rows = if names.is_empty() {
            Vec::new()
        } else {
            connection.query(sql, &[&workspaces, &keys])?
        };
        let before = std::mem::take(&mut self.seen);
        for (name, row) in names.into_iter().zip(rows) {
            let writer = row.try_get(0)?;
            if before.get(&name) != Some(&writer) {
                self.watchers.wake(&name.0, vec![name.1.clone()]);
            }
            self.seen.insert(name, writer);
        }
        Ok(())
    }
}
