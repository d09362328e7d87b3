//! The queries. Each is answered from an index, whatever the ledger's size.

use std::ops::Range;

use rusqlite::types::FromSql;
use rusqlite::{Connection, Params, Row};
use wardkey_evidence::event::{Proof, SignedEvent};
use wardkey_evidence::merkle::Frontier;
use wardkey_evidence::{Hash, Timestamp};

use crate::database::{Head, Result, Source, StoredEvent};
use crate::{Clock, LedgerError};

pub(super) struct SqliteSource<'a> {
    pub(super) connection: &'a Connection,
    pub(super) workspace: &'a str,
    pub(super) clock: &'a Clock,
}

impl SqliteSource<'_> {
    fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.connection.prepare_cached(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>()?)
    }

    fn column<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.rows(sql, params, |row| row.get(0))
    }
}

impl Source for SqliteSource<'_> {
    fn now(&self) -> Result<Timestamp> {
        Ok(self.clock.now())
    }

    fn head(&self) -> Result<Head> {
        let sql = "SELECT size, peaks, chain_hash, time FROM heads WHERE workspace = ?";
        let read = |row: &Row<'_>| {
            Ok((Frontier::from_parts(row.get(0)?, hashes(row, 1)?), hash(row, 2)?, row.get(3)?))
        };
        match self.rows(sql, [self.workspace], read)?.pop() {
            Some((Some(tree), chain_hash, time)) => {
                Ok(Head { tree, chain_hash, time: Timestamp::from_micros(time) })
            }
            Some((None, ..)) => {
                Err(LedgerError::Damaged("the chain's head does not fit its size".to_owned()))
            }
            None => Ok(Head::default()),
        }
    }

    fn record(&self, key: &str) -> Result<Option<String>> {
        Ok(self
            .column("SELECT value FROM records WHERE workspace = ? AND key = ?", [self.workspace, key])?
            .pop())
    }

    fn records_under(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<String>> {
        self.column(
            "SELECT value FROM records WHERE workspace = ? AND key >= ? AND key != ? AND key < ? ORDER BY key LIMIT ?",
            (self.workspace, prefix.max(after), after, format!("{prefix}{}", char::MAX), limit),
        )
    }

    fn keys_in(&self, status: &str, owner: Option<&str>, before: &str, limit: usize) -> Result<Vec<String>> {
        match owner {
            Some(owner) => self.column(
                "SELECT key FROM records INDEXED BY records_by_owner
                 WHERE workspace = ? AND owner = ? AND status = ? AND key < ? ORDER BY key DESC LIMIT ?",
                (self.workspace, owner, status, before, limit),
            ),
            None => self.column(
                "SELECT key FROM records INDEXED BY records_by_status
                 WHERE workspace = ? AND status = ? AND key < ? ORDER BY key DESC LIMIT ?",
                (self.workspace, status, before, limit),
            ),
        }
    }

    fn keys_due(&self, now: Timestamp, limit: usize) -> Result<Vec<String>> {
        self.column(
            "SELECT key FROM records INDEXED BY records_by_due WHERE workspace = ? AND due <= ? ORDER BY due LIMIT ?",
            (self.workspace, now.as_micros(), limit),
        )
    }

    fn events(&self, seqs: Range<u64>) -> Result<Vec<StoredEvent>> {
        let sql = "SELECT seq, body, content_hash, previous_hash, signature, key_id, nodes FROM events
                   WHERE workspace = ? AND seq >= ? AND seq < ? ORDER BY seq";
        self.rows(sql, (self.workspace, seqs.start, seqs.end), |row| {
            let proof =
                Proof::new(hash(row, 2)?, hash(row, 3)?, row.get::<_, [u8; 64]>(4)?.into(), row.get(5)?);
            Ok(StoredEvent {
                event: SignedEvent { seq: row.get(0)?, body: row.get(1)?, proof },
                nodes: hashes(row, 6)?,
            })
        })
    }

    fn sealed(&self, seq: u64) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT sealed FROM payloads WHERE workspace = ? AND erasable IN (0, 1) AND seq = ?";
        Ok(self.column(sql, (self.workspace, seq))?.pop())
    }

    fn oldest_erasable(&self, limit: usize) -> Result<Vec<u64>> {
        self.column(
            "SELECT seq FROM payloads WHERE workspace = ? AND erasable = 1 ORDER BY seq LIMIT ?",
            (self.workspace, limit),
        )
    }
}

pub(super) fn hash(row: &Row<'_>, column: usize) -> rusqlite::Result<Hash> {
    row.get::<_, [u8; 32]>(column).map(Hash::from)
}

fn hashes(row: &Row<'_>, column: usize) -> rusqlite::Result<Vec<Hash>> {
    Ok(row.get_ref(column)?.as_blob()?.as_chunks().0.iter().copied().map(Hash::from).collect())
}
