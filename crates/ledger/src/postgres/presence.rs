//! A node's long-lived connection. Its locks tell the other nodes that this one is alive, and elect
//! a leader to do the background jobs.
//!
//! The connection also polls the records that are being watched. `NOTIFY` would spare the polling,
//! but takes one lock for all of a database's commits, and loses what is sent while a listener is
//! away.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use super::connection::Connection;
use super::{LockKeys, first};
use crate::database::Result;
use crate::watch::{RecordName, Watchers};
use crate::{DatabaseUrl, LedgerError};

const LEAST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// With many watches, the pause grows to this many times what a poll takes.
const PAUSE_FACTOR: u32 = 10;

/// Makes a node that is frozen or cut off lose its locks after ten seconds. PostgreSQL has the
/// setting from version 14.
const LEASE: &str =
    "SELECT set_config(name, '10s', false) FROM pg_settings WHERE name = 'idle_session_timeout'";

#[derive(Default)]
struct NodeStatus {
    is_leader: AtomicBool,
    is_unusable: AtomicBool,
}

/// The handle to the thread that keeps a node's connection. Dropping the handle ends the thread.
pub(super) struct Presence {
    status: Arc<NodeStatus>,
    _stop: Sender<()>,
}

struct Poller {
    url: DatabaseUrl,
    locks: LockKeys,
    node: u64,
    watchers: Arc<Watchers>,
    status: Arc<NodeStatus>,
    /// The transaction that last wrote each watched record.
    last_writers: HashMap<RecordName, Option<String>>,
}

impl Presence {
    pub(super) fn start(
        url: DatabaseUrl,
        locks: LockKeys,
        node: u64,
        watchers: Arc<Watchers>,
    ) -> Result<Self> {
        let status = Arc::<NodeStatus>::default();
        let (stop, stopped) = channel();
        let poller = Poller {
            url,
            locks,
            node,
            watchers,
            status: Arc::clone(&status),
            last_writers: HashMap::new(),
        };
        let connection = poller.connect()?;
        let thread = std::thread::Builder::new().name("presence".to_owned());
        thread
            .spawn(move || poller.run(connection, &stopped))
            .map_err(|error| LedgerError::Database(error.to_string()))?;
        Ok(Self {
            status,
            _stop: stop,
        })
    }

    pub(super) fn is_leader(&self) -> bool {
        self.status.is_leader.load(Ordering::Relaxed)
    }

    pub(super) fn set_usable(&self, is_usable: bool) {
        self.status.is_unusable.store(!is_usable, Ordering::Relaxed);
    }
}

impl Poller {
    /// Polls until the [`Presence`] is dropped, and reconnects after a failure. A failure is not
    /// logged here: the background jobs and the requests meet the same one.
    fn run(mut self, connection: Connection, stopped: &Receiver<()>) {
        let mut connection = Some(connection);
        let mut pause = LEAST_PAUSE;
        let mut last_election = Instant::now();
        while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let began = Instant::now();
            if let Some(current) = &connection {
                let mut has_failed = false;
                if last_election.elapsed() >= LONGEST_PAUSE {
                    last_election = began;
                    has_failed = self.update_leadership(current).is_err();
                }
                if has_failed || self.poll_watched_records(current).is_err() {
                    // Close the connection first, since a new one waits for the node's lock.
                    connection = None;
                }
            }
            if connection.is_none() {
                connection = self.connect().ok();
            }
            pause = if connection.is_some() {
                (began.elapsed() * PAUSE_FACTOR).clamp(LEAST_PAUSE, LONGEST_PAUSE)
            } else {
                LONGEST_PAUSE
            };
        }
    }

    fn connect(&self) -> Result<Connection> {
        self.status.is_leader.store(false, Ordering::Relaxed);
        let connection = Connection::open(&self.url)?;
        connection.execute(LEASE)?;
        connection.query(
            "SELECT pg_advisory_lock($1)",
            &[&self.locks.node(self.node)],
        )?;
        self.update_leadership(&connection)?;
        Ok(connection)
    }

    /// Makes this node the leader if no node is, or steps down if this node cannot use the ledger.
    /// The query also shows that the connection still works.
    fn update_leadership(&self, connection: &Connection) -> Result<()> {
        let NodeStatus {
            is_leader,
            is_unusable,
        } = &*self.status;
        let sql = "SELECT CASE WHEN $1 AND $2 THEN NOT pg_advisory_unlock($3) WHEN $1 OR $2 THEN $1 ELSE pg_try_advisory_lock($3) END";
        let leads = is_leader.load(Ordering::Relaxed);
        let cannot_lead = is_unusable.load(Ordering::Relaxed);
        let rows = connection.query(sql, &[&leads, &cannot_lead, &self.locks.key("leader")])?;
        let leads_now: bool = first(&rows, |row| Ok(row.try_get(0)?))?;
        is_leader.store(leads_now, Ordering::Relaxed);
        Ok(())
    }

    /// Wakes the watchers of each record that has changed, or that is polled for the first time.
    fn poll_watched_records(&mut self, connection: &Connection) -> Result<()> {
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
        let before = std::mem::take(&mut self.last_writers);
        for (name, row) in names.into_iter().zip(rows) {
            let writer = row.try_get(0)?;
            if before.get(&name) != Some(&writer) {
                self.watchers.wake(&name.0, vec![name.1.clone()]);
            }
            self.last_writers.insert(name, writer);
        }
        Ok(())
    }
}
