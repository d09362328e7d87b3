//! The queries that read a workspace from PostgreSQL. Each is answered from an index. Small records
//! and prefetched events are cached for the rest of the transaction.
//!
//! A list of keys is looked up one key at a time, in a subquery that `LIMIT 1` keeps apart. For
//! `key = ANY(..)`, a plan that is made while the table is small reads the whole workspace, and it
//! stays in use while the table grows.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use tokio_postgres::Row;
use wardkey_evidence::event::{Proof, SignedEvent};
use wardkey_evidence::{Hash, Timestamp};

use super::connection::{Connection, Query};
use super::first;
use crate::database::{
    Head, Link, PAGE_BYTES, PAGE_ROWS, Result, Source, StoredEvent, StoredPayload, StoredRecord,
    key_range, split,
};
use crate::{Clock, Index, LedgerError, Wanted};

/// The query that every transaction starts with. It reads the time, the keys in use, the chain's
/// head, and whose ledger it is.
pub(super) const STATE: &str = "
    SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
           (SELECT value FROM wardkey_records WHERE workspace = 'default' AND key = $2),
           size, peaks, chain_hash, time, (SELECT fingerprint FROM wardkey_ledger WHERE is_only)
    FROM (SELECT) AS always LEFT JOIN wardkey_heads ON workspace = $1";

/// The size of the largest record or event that is cached. A larger one is fetched each time it is
/// read.
const MAX_CACHED_BYTES: i32 = 16 << 10;

pub(super) struct PostgresSource<'a> {
    connection: &'a Connection,
    workspace: &'a str,
    now: Timestamp,
    keyring: Option<String>,
    head: Head,
    cache: RefCell<Cache>,
}

/// The records and events that a transaction has fetched. `None` stands for what is known to be
/// absent.
#[derive(Default)]
struct Cache {
    records: HashMap<String, Option<String>>,
    entries: HashMap<u64, (StoredEvent, Option<Vec<u8>>)>,
}

impl<'a> PostgresSource<'a> {
    /// Makes the source of one transaction. `state` is the answer to [`STATE`].
    pub(super) fn new(
        connection: &'a Connection,
        workspace: &'a str,
        state: &[Row],
        clock: Option<&Clock>,
    ) -> Result<Self> {
        first(state, |row| {
            let head = |size: i64| {
                Head::from_row(
                    size.cast_unsigned(),
                    row.try_get(3)?,
                    hash(row, 4)?,
                    row.try_get(5)?,
                )
            };
            Ok(Self {
                connection,
                workspace,
                now: clock.map_or(Timestamp::from_micros(row.try_get(0)?), Clock::now),
                keyring: row.try_get::<_, Option<_>>(1)?.map(utf8).transpose()?,
                head: row
                    .try_get::<_, Option<_>>(2)?
                    .map(head)
                    .transpose()?
                    .unwrap_or_default(),
                cache: RefCell::default(),
            })
        })
    }

    fn rows<T>(
        &self,
        (sql, params): Query<'_>,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.connection
            .query(sql, params)?
            .iter()
            .map(read)
            .collect()
    }

    fn texts(&self, query: Query<'_>) -> Result<Vec<String>> {
        self.rows(query, |row| text(row, 0))
    }
}

impl Source for PostgresSource<'_> {
    fn now(&self) -> Result<Timestamp> {
        Ok(self.now)
    }

    fn head(&self) -> Result<Head> {
        Ok(self.head.clone())
    }

    fn keyring(&self) -> Result<Option<String>> {
        Ok(self.keyring.clone())
    }

    fn prefetch(
        &self,
        Wanted {
            mut records,
            mut entries,
        }: Wanted,
    ) -> Result<()> {
        const RECORDS: &str = "
            SELECT key, CASE WHEN octet_length(value) <= $3 THEN value END FROM unnest($2::bytea[]) AS wanted, LATERAL (
                SELECT key, value FROM wardkey_records WHERE workspace = $1 AND key = wanted LIMIT 1
            ) AS record";
        const ENTRIES: &str = "
            SELECT seq, content_hash, previous_hash, signature, key_id, nodes, body, sealed
            FROM unnest($2::bigint[]) AS wanted
            CROSS JOIN LATERAL (SELECT * FROM wardkey_events WHERE workspace = $1 AND seq = wanted LIMIT 1) AS event
            LEFT JOIN LATERAL (
                SELECT sealed FROM unnest(ARRAY[true, false]) AS kind, LATERAL (
                    SELECT sealed FROM wardkey_payloads WHERE workspace = $1 AND erasable = kind AND seq = wanted LIMIT 1
                ) AS of_kind LIMIT 1
            ) AS payload ON true
            WHERE octet_length(body) + coalesce(octet_length(sealed), 0) <= $3";
        let mut cache = self.cache.borrow_mut();
        records.sort_unstable();
        records.dedup();
        records.retain(|key| !cache.records.contains_key(key));
        entries.retain(|seq| !cache.entries.contains_key(seq));
        if !records.is_empty() {
            let keys = Vec::from_iter(records.iter().map(String::as_bytes));
            let rows = self
                .connection
                .query(RECORDS, &[&self.workspace, &keys, &MAX_CACHED_BYTES])?;
            cache
                .records
                .extend(records.into_iter().map(|key| (key, None)));
            for row in rows {
                match row.try_get::<_, Option<_>>(1)? {
                    Some(value) => cache.records.insert(text(&row, 0)?, Some(utf8(value)?)),
                    None => cache.records.remove(&text(&row, 0)?),
                };
            }
        }
        if !entries.is_empty() {
            for row in self.connection.query(
                ENTRIES,
                &[&self.workspace, &signed_all(&entries), &MAX_CACHED_BYTES],
            )? {
                cache
                    .entries
                    .insert(unsigned(&row, 0)?, (event(&row)?, row.try_get(7)?));
            }
        }
        Ok(())
    }

    fn record(&self, key: &str) -> Result<Option<String>> {
        if let Some(value) = self.cache.borrow().records.get(key) {
            return Ok(value.clone());
        }
        let sql = "SELECT value FROM wardkey_records WHERE workspace = $1 AND key = $2";
        let value = self
            .texts((sql, &[&self.workspace, &key.as_bytes()]))?
            .pop();
        if value.as_ref().map_or(0, String::len) <= MAX_CACHED_BYTES as usize {
            self.cache
                .borrow_mut()
                .records
                .insert(key.to_owned(), value.clone());
        }
        Ok(value)
    }

    fn records_under(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<String>> {
        let sql = "SELECT value FROM wardkey_records WHERE workspace = $1 AND key >= $2 AND key < $3 ORDER BY key LIMIT $4";
        let [first, end] = key_range(prefix, after);
        self.texts((
            sql,
            &[
                &self.workspace,
                &first.as_bytes(),
                &end.as_bytes(),
                &signed(limit),
            ],
        ))
    }

    fn keys_in(
        &self,
        status: &str,
        owner: Option<&str>,
        before: &str,
        limit: usize,
    ) -> Result<Vec<String>> {
        // Compared as rows, the columns fit one index only.
        let workspace = &self.workspace;
        let before = &before.as_bytes();
        let limit = &signed(limit);
        match owner {
            Some(owner) => self.texts((
                "SELECT key FROM wardkey_records WHERE workspace = $1 AND owner = $2
                 AND (status, key) >= ($3, '') AND (status, key) < ($3, $4)
                 ORDER BY status DESC, key DESC LIMIT $5",
                &[workspace, &owner.as_bytes(), &status, before, limit],
            )),
            None => self.texts((
                "SELECT key FROM wardkey_records WHERE workspace = $1 AND status IS NOT NULL
                 AND (status, key) >= ($2, '') AND (status, key) < ($2, $3) ORDER BY status DESC, key DESC LIMIT $4",
                &[workspace, &status, before, limit],
            )),
        }
    }

    fn keys_due(&self, now: Timestamp, limit: usize) -> Result<Vec<String>> {
        let sql = "SELECT key FROM wardkey_records WHERE workspace = $1 AND due <= $2 ORDER BY due LIMIT $3";
        self.texts((sql, &[&self.workspace, &now.as_micros(), &signed(limit)]))
    }

    fn events(&self, seqs: Range<u64>) -> Result<Vec<StoredEvent>> {
        if let Some((event, _)) = self.cache.borrow().entries.get(&seqs.start)
            && seqs.end - seqs.start == 1
        {
            return Ok(vec![event.clone()]);
        }
        let sql = "SELECT seq, content_hash, previous_hash, signature, key_id, nodes, body FROM (
                       SELECT *, sum(octet_length(body)) OVER (ORDER BY seq) - octet_length(body) AS before
                       FROM wardkey_events WHERE workspace = $1 AND seq >= $2 AND seq < $3
                   ) AS page WHERE before < $4 ORDER BY seq";
        self.rows(
            (
                sql,
                &[
                    &self.workspace,
                    &signed(seqs.start),
                    &signed(seqs.end),
                    &signed(PAGE_BYTES),
                ],
            ),
            event,
        )
    }

    fn links(&self, seqs: &[u64]) -> Result<Vec<Link>> {
        let sql = "SELECT seq, content_hash, previous_hash, signature, key_id, nodes FROM unnest($2::bigint[]) AS wanted,
                   LATERAL (SELECT * FROM wardkey_events WHERE workspace = $1 AND seq = wanted LIMIT 1) AS event ORDER BY seq";
        self.rows((sql, &[&self.workspace, &signed_all(seqs)]), link)
    }

    fn sealed(&self, seq: u64) -> Result<Option<Vec<u8>>> {
        if let Some((_, sealed)) = self.cache.borrow().entries.get(&seq) {
            return Ok(sealed.clone());
        }
        let sql = "SELECT sealed FROM wardkey_payloads WHERE workspace = $1 AND erasable = true AND seq = $2
                   UNION ALL SELECT sealed FROM wardkey_payloads WHERE workspace = $1 AND erasable = false AND seq = $2";
        Ok(self
            .rows((sql, &[&self.workspace, &signed(seq)]), |row| {
                Ok(row.try_get(0)?)
            })?
            .pop())
    }

    fn oldest_erasable(&self, limit: usize) -> Result<Vec<u64>> {
        let sql = "SELECT seq FROM wardkey_payloads WHERE workspace = $1 AND erasable ORDER BY seq LIMIT $2";
        self.rows((sql, &[&self.workspace, &signed(limit)]), |row| {
            unsigned(row, 0)
        })
    }

    fn page_of_records(&self, prefix: &str, after: &str) -> Result<Vec<(String, StoredRecord)>> {
        let sql = "SELECT key, value, status, owner, due FROM (
                       SELECT *, sum(octet_length(value)) OVER (ORDER BY key) - octet_length(value) AS before
                       FROM wardkey_records WHERE workspace = $1 AND key >= $2 AND key < $3 ORDER BY key LIMIT $4
                   ) AS page WHERE before < $5 ORDER BY key";
        let [first, end] = key_range(prefix, after);
        self.rows(
            (
                sql,
                &[
                    &self.workspace,
                    &first.as_bytes(),
                    &end.as_bytes(),
                    &signed(PAGE_ROWS),
                    &signed(PAGE_BYTES),
                ],
            ),
            |row| {
                let due = row.try_get::<_, Option<_>>(4)?.map(Timestamp::from_micros);
                let index = |status: String| {
                    text(row, 3).map(|owner| Index {
                        status: status.into(),
                        owner,
                        due,
                    })
                };
                let index = row.try_get::<_, Option<_>>(2)?.map(index).transpose()?;
                Ok((
                    text(row, 0)?,
                    StoredRecord {
                        value: text(row, 1)?,
                        index,
                    },
                ))
            },
        )
    }

    fn page_of_payloads(&self, erasable: bool, after: u64) -> Result<Vec<(u64, StoredPayload)>> {
        let sql = "SELECT seq, sealed FROM (
                       SELECT *, sum(octet_length(sealed)) OVER (ORDER BY seq) - octet_length(sealed) AS before
                       FROM wardkey_payloads WHERE workspace = $1 AND erasable = $2 AND seq > $3 ORDER BY seq LIMIT $4
                   ) AS page WHERE before < $5 ORDER BY seq";
        self.rows(
            (
                sql,
                &[
                    &self.workspace,
                    &erasable,
                    &signed(after),
                    &signed(PAGE_ROWS),
                    &signed(PAGE_BYTES),
                ],
            ),
            |row| {
                Ok((
                    unsigned(row, 0)?,
                    StoredPayload {
                        bytes: row.try_get(1)?,
                        erasable,
                    },
                ))
            },
        )
    }
}

/// Converts a number to a `bigint`. A number that is too large becomes the maximum, which is past
/// every row.
pub(super) fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn signed_all(numbers: &[u64]) -> Vec<i64> {
    numbers.iter().copied().map(signed).collect()
}

fn unsigned(row: &Row, column: usize) -> Result<u64> {
    Ok(row.try_get::<_, i64>(column)?.cast_unsigned())
}

fn utf8(bytes: Vec<u8>) -> Result<String> {
    String::from_utf8(bytes).map_err(|_| LedgerError::Damaged("a text is not UTF-8".to_owned()))
}

fn text(row: &Row, column: usize) -> Result<String> {
    utf8(row.try_get(column)?)
}

fn array<const N: usize>(row: &Row, column: usize) -> Result<[u8; N]> {
    let bytes: &[u8] = row.try_get(column)?;
    bytes
        .try_into()
        .map_err(|_| LedgerError::Damaged("a hash or a signature has the wrong length".to_owned()))
}

pub(super) fn hash(row: &Row, column: usize) -> Result<Hash> {
    array(row, column).map(Hash::from)
}

fn link(row: &Row) -> Result<Link> {
    let proof = Proof::new(
        hash(row, 1)?,
        hash(row, 2)?,
        array(row, 3)?.into(),
        row.try_get(4)?,
    );
    Ok(Link {
        seq: unsigned(row, 0)?,
        proof,
        nodes: split(row.try_get(5)?),
    })
}

fn event(row: &Row) -> Result<StoredEvent> {
    let Link { seq, proof, nodes } = link(row)?;
    Ok(StoredEvent {
        event: SignedEvent {
            seq,
            body: text(row, 6)?,
            proof,
        },
        nodes,
    })
}
