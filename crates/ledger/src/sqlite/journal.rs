//! The latest small commits, one row each, until they are folded into the tables together.
//!
//! A commit to the tables writes pages of ten B-trees, and one to the journal writes pages of one.
//! Both are ordinary SQLite transactions, and a fold empties the journal in the transaction that
//! stores its rows. So every snapshot has each commit exactly once, and a crash needs no recovery.

use std::collections::BTreeMap;
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension};

use super::{encoding, store};
use crate::database::{Changes, Result};
use crate::secrets::random_bytes;

/// The most commits in the journal. The next one folds them, and its writers wait for that.
const MAX_COMMITS: usize = 16;
/// A larger commit goes straight to the tables. It has many writes to share their pages, or texts
/// that are not worth writing twice.
const MAX_COMMIT_BYTES: usize = 32 << 10;

/// The journal as one transaction sees it, the oldest commit first.
#[derive(Clone, Default)]
pub(super) struct Journal(Vec<Arc<Commit>>);

struct Commit {
    id: [u8; 16],
    workspace: String,
    changes: Changes,
}

impl Journal {
    /// Reads the journal of the transaction on `connection`. That is `known` if it ends with the
    /// same commit, since commits are only added at the end, or all removed.
    pub(super) fn read(connection: &Connection, known: impl FnOnce() -> Self) -> Result<Self> {
        let last_id = connection
            .prepare_cached("SELECT id FROM journal ORDER BY position DESC LIMIT 1")?
            .query_row([], |row| row.get::<_, [u8; 16]>(0))
            .optional()?;
        let Some(last_id) = last_id else {
            return Ok(Self::default());
        };
        let known = known();
        if known.0.last().is_some_and(|last| last.id == last_id) {
            return Ok(known);
        }
        let mut statement = connection
            .prepare_cached("SELECT id, workspace, changes FROM journal ORDER BY position")?;
        let mut rows = statement.query([])?;
        let mut commits = Vec::new();
        while let Some(row) = rows.next()? {
            commits.push(Arc::new(Commit {
                id: row.get(0)?,
                workspace: row.get(1)?,
                changes: encoding::decode(&row.get::<_, Vec<u8>>(2)?)?,
            }));
        }
        Ok(Self(commits))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The changes of each of the workspace's commits, the oldest first.
    pub(super) fn changes_of(&self, workspace: &str) -> Vec<&Changes> {
        let own = self.0.iter().filter(|commit| commit.workspace == workspace);
        own.map(|commit| &commit.changes).collect()
    }

    /// Whether `changes` may be appended. Reads count on three things: the journal erases nothing,
    /// it has only the payloads of its own events, and a workspace's first event is in the tables.
    pub(super) fn can_append(&self, changes: &Changes) -> bool {
        let has_event = |seq| changes.events.contains_key(seq);
        self.0.len() < MAX_COMMITS
            && !changes.erases()
            && changes.payloads.keys().all(has_event)
            && !has_event(&1)
            && changes.bytes() <= MAX_COMMIT_BYTES
    }

    /// Adds a commit to the journal.
    pub(super) fn append(
        &mut self,
        connection: &Connection,
        workspace: &str,
        changes: Changes,
    ) -> Result<()> {
        let id = random_bytes()?;
        connection
            .prepare_cached("INSERT INTO journal (id, workspace, changes) VALUES (?, ?, ?)")?
            .execute((id, workspace, encoding::encode(&changes)?))?;
        self.0.push(Arc::new(Commit {
            id,
            workspace: workspace.to_owned(),
            changes,
        }));
        Ok(())
    }

    /// Moves every commit from the journal into the tables.
    pub(super) fn fold(&mut self, connection: &Connection) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let mut merged = BTreeMap::<&str, Changes>::new();
        for commit in &self.0 {
            let earlier = merged.entry(&commit.workspace).or_default();
            earlier.extend(commit.changes.clone());
        }
        for (workspace, changes) in &merged {
            store::store(connection, workspace, changes)?;
        }
        connection
            .prepare_cached("DELETE FROM journal")?
            .execute([])?;
        self.0.clear();
        Ok(())
    }
}
