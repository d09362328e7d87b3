//! The queries that read a workspace from SQLite's tables, as [`crate::database::Source`] describes
//! them. Each is answered from an index, whatever the ledger's size.

use std::ops::Range;

use rusqlite::types::FromSql;
use rusqlite::{Connection, Params, Row};
use wardkey_evidence::event::{Proof, SignedEvent};
use wardkey_evidence::{Hash, Timestamp};

use crate::Index;
use crate::database::{
    Head, Link, PAGE_BYTES, PAGE_ROWS, Result, StoredEvent, StoredPayload, StoredRecord, key_range,
    split,
};

pub(super) struct Tables<'a> {
    pub(super) connection: &'a Connection,
    pub(super) workspace: &'a str,
}

impl Tables<'_> {
    fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self
            .connection
            .prepare_cached(sql)?
            .query_map(params, read)?
            .collect::<rusqlite::Result<_>>()?)
    }

    /// The first rows of a query, until their values in `column` come to [`PAGE_BYTES`].
    fn page<T>(
        &self,
        sql: &str,
        params: impl Params,
        column: usize,
        read: impl Fn(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query(params)?;
        let mut page = Vec::new();
        let mut bytes = 0;
        while bytes < PAGE_BYTES as usize
            && let Some(row) = rows.next()?
        {
            bytes += row.get_ref(column)?.as_bytes().map_or(0, <[u8]>::len);
            page.push(read(row)?);
        }
        Ok(page)
    }

    fn column<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.rows(sql, params, |row| row.get(0))
    }

    pub(super) fn head(&self) -> Result<Head> {
        let sql = "SELECT size, peaks, chain_hash, time FROM heads WHERE workspace = ?";
        let read = |row: &Row<'_>| {
            Ok(Head::from_row(
                row.get(0)?,
                row.get_ref(1)?.as_blob()?,
                hash(row, 2)?,
                row.get(3)?,
            ))
        };
        Ok(self
            .rows(sql, [self.workspace], read)?
            .pop()
            .transpose()?
            .unwrap_or_default())
    }

    pub(super) fn record(&self, key: &str) -> Result<Option<String>> {
        Ok(self
            .column(
                "SELECT value FROM records WHERE workspace = ? AND key = ?",
                [self.workspace, key],
            )?
            .pop())
    }

    /// Gives each value after its key.
    pub(super) fn records_under(
        &self,
        prefix: &str,
        after: &str,
        limit: usize,
    ) -> Result<Vec<(String, String)>> {
        let [first, end] = key_range(prefix, after);
        self.rows(
            "SELECT key, value FROM records WHERE workspace = ? AND key >= ? AND key < ? ORDER BY key LIMIT ?",
            (self.workspace, first, end, limit),
            |row| Ok((row.get(0)?, row.get(1)?)),
        )
    }

    pub(super) fn keys_in(
        &self,
        status: &str,
        owner: Option<&str>,
        before: &str,
        limit: usize,
    ) -> Result<Vec<String>> {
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

    /// Gives each key after the time at which it is due.
    pub(super) fn keys_due(
        &self,
        now: Timestamp,
        limit: usize,
    ) -> Result<Vec<(Timestamp, String)>> {
        self.rows(
            "SELECT due, key FROM records INDEXED BY records_by_due WHERE workspace = ? AND due <= ? ORDER BY due LIMIT ?",
            (self.workspace, now.as_micros(), limit),
            |row| Ok((Timestamp::from_micros(row.get(0)?), row.get(1)?)),
        )
    }

    pub(super) fn events(&self, seqs: Range<u64>) -> Result<Vec<StoredEvent>> {
        let sql =
            "SELECT seq, content_hash, previous_hash, signature, key_id, nodes, body FROM events
                   WHERE workspace = ? AND seq >= ? AND seq < ? ORDER BY seq";
        self.page(sql, (self.workspace, seqs.start, seqs.end), 6, |row| {
            let Link { seq, proof, nodes } = link(row)?;
            Ok(StoredEvent {
                event: SignedEvent {
                    seq,
                    body: row.get(6)?,
                    proof,
                },
                nodes,
            })
        })
    }

    pub(super) fn link(&self, seq: u64) -> Result<Option<Link>> {
        let sql = "SELECT seq, content_hash, previous_hash, signature, key_id, nodes FROM events WHERE workspace = ? AND seq = ?";
        Ok(self.rows(sql, (self.workspace, seq), link)?.pop())
    }

    pub(super) fn sealed(&self, seq: u64) -> Result<Option<Vec<u8>>> {
        // For `erasable IN (0, 1)`, SQLite would build a table each time.
        let sql = "SELECT sealed FROM payloads WHERE workspace = ?1 AND erasable = 1 AND seq = ?2
                   UNION ALL SELECT sealed FROM payloads WHERE workspace = ?1 AND erasable = 0 AND seq = ?2 LIMIT 1";
        Ok(self.column(sql, (self.workspace, seq))?.pop())
    }

    pub(super) fn oldest_erasable(&self, limit: usize) -> Result<Vec<u64>> {
        self.column(
            "SELECT seq FROM payloads WHERE workspace = ? AND erasable = 1 ORDER BY seq LIMIT ?",
            (self.workspace, limit),
        )
    }

    pub(super) fn page_of_records(
        &self,
        prefix: &str,
        after: &str,
    ) -> Result<Vec<(String, StoredRecord)>> {
        let sql = "SELECT key, value, status, owner, due FROM records
                   WHERE workspace = ? AND key >= ? AND key < ? ORDER BY key LIMIT ?";
        let [first, end] = key_range(prefix, after);
        self.page(sql, (self.workspace, first, end, PAGE_ROWS), 1, |row| {
            let listed = row.get::<_, Option<String>>(2)?.zip(row.get(3)?);
            let due = row.get::<_, Option<i64>>(4)?;
            let index = listed.map(|(status, owner)| Index {
                status: status.into(),
                owner,
                due: due.map(Timestamp::from_micros),
            });
            Ok((
                row.get(0)?,
                StoredRecord {
                    value: row.get(1)?,
                    index,
                },
            ))
        })
    }

    pub(super) fn page_of_payloads(
        &self,
        erasable: bool,
        after: u64,
    ) -> Result<Vec<(u64, StoredPayload)>> {
        let sql = "SELECT seq, sealed FROM payloads WHERE workspace = ? AND erasable = ? AND seq > ? ORDER BY seq LIMIT ?";
        self.page(
            sql,
            (self.workspace, erasable, after, PAGE_ROWS),
            1,
            |row| {
                Ok((
                    row.get(0)?,
                    StoredPayload {
                        bytes: row.get(1)?,
                        erasable,
                    },
                ))
            },
        )
    }
}

pub(super) fn hash(row: &Row<'_>, column: usize) -> rusqlite::Result<Hash> {
    row.get::<_, [u8; 32]>(column).map(Hash::from)
}

fn link(row: &Row<'_>) -> rusqlite::Result<Link> {
    let proof = Proof::new(
        hash(row, 1)?,
        hash(row, 2)?,
        row.get::<_, [u8; 64]>(3)?.into(),
        row.get(4)?,
    );
    Ok(Link {
        seq: row.get(0)?,
        proof,
        nodes: split(row.get_ref(5)?.as_blob()?),
    })
}
