//! Writes a batch's changes to SQLite.

use rusqlite::Connection;

use crate::database::{Changes, Head, Result, StoredEvent, StoredPayload, StoredRecord, joined};

pub(super) fn store(connection: &Connection, workspace: &str, changes: &Changes) -> Result<()> {
    if let Some(Head {
        tree,
        chain_hash,
        time,
    }) = &changes.head
    {
        connection
            .prepare_cached("INSERT OR REPLACE INTO heads VALUES (?, ?, ?, ?, ?)")?
            .execute((
                workspace,
                tree.size(),
                joined(tree.peaks()),
                chain_hash.as_bytes(),
                time.as_micros(),
            ))?;
    }
    for (seq, StoredEvent { event, nodes }) in &changes.events {
        connection
            .prepare_cached("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?
            .execute((
                workspace,
                seq,
                &event.body,
                event.proof.content_hash.as_bytes(),
                event.proof.previous_chain_hash.as_bytes(),
                event.proof.signature.as_bytes(),
                &event.proof.key_id,
                joined(nodes),
            ))?;
    }
    for (seq, StoredPayload { bytes, erasable }) in &changes.payloads {
        connection
            .prepare_cached("INSERT OR REPLACE INTO payloads VALUES (?, ?, ?, ?)")?
            .execute((workspace, erasable, seq, bytes))?;
    }
    for seq in &changes.erased {
        connection
            .prepare_cached(
                "DELETE FROM payloads WHERE workspace = ? AND erasable IN (0, 1) AND seq = ?",
            )?
            .execute((workspace, seq))?;
    }
    for (key, record) in &changes.records {
        match record {
            Some(record) => put(connection, workspace, key, record)?,
            None => connection
                .prepare_cached("DELETE FROM records WHERE workspace = ? AND key = ?")?
                .execute((workspace, key))?,
        };
    }
    Ok(())
}

fn put(
    connection: &Connection,
    workspace: &str,
    key: &str,
    record: &StoredRecord,
) -> Result<usize> {
    let sql = "INSERT INTO records VALUES (?1, ?2, ?3, ?4, ?5, ?6)
               ON CONFLICT DO UPDATE SET status = ?3, owner = ?4, due = ?5, value = ?6";
    let index = record.index.as_ref();
    Ok(connection.prepare_cached(sql)?.execute((
        workspace,
        key,
        index.map(|index| &*index.status),
        index.map(|index| &index.owner),
        index.and_then(|index| index.due).map(|due| due.as_micros()),
        &record.value,
    ))?)
}
