//! Stores a batch's changes and commits them, in one round trip. Each table's rows go as one array
//! for each column.

use tokio_postgres::types::ToSql;
use wardkey_evidence::event::Proof;

use super::connection::Connection;
use super::source::signed;
use crate::database::{Changes, Head, Result, StoredRecord, joined};

/// Stores all of a batch's changes. It is one statement, so that no `COMMIT` can follow a part of
/// it.
///
/// The head's row is written even if nothing has changed. What a batch has read may be the commit
/// of a node that was cut off while it waited for a standby, and only a commit that writes
/// something makes this batch wait for the standby too.
///
/// The rows to delete are found one key at a time, for the reason that `source.rs` gives. They keep
/// their addresses meanwhile, since the workspace is locked.
const STORE: &str = "
    WITH events AS (
        INSERT INTO wardkey_events SELECT $1, * FROM
        unnest($6::bigint[], $7::bytea[], $8::bytea[], $9::bytea[], $10::bytea[], $11::text[], $12::bytea[])
    ), payloads AS (
        INSERT INTO wardkey_payloads SELECT $1, * FROM unnest($13::bool[], $14::bigint[], $15::bytea[])
        ON CONFLICT (workspace, erasable, seq) DO UPDATE SET sealed = excluded.sealed
    ), erased AS (
        DELETE FROM wardkey_payloads WHERE ctid = ANY(ARRAY(
            SELECT (SELECT ctid FROM wardkey_payloads WHERE workspace = $1 AND erasable = kind AND seq = wanted)
            FROM unnest($16::bigint[]) AS wanted, unnest(ARRAY[true, false]) AS kind
        ))
    ), records AS (
        INSERT INTO wardkey_records SELECT $1, * FROM unnest($17::bytea[], $18::text[], $19::bytea[], $20::bigint[], $21::bytea[])
        ON CONFLICT (workspace, key) DO UPDATE
        SET status = excluded.status, owner = excluded.owner, due = excluded.due, value = excluded.value
    ), removed AS (
        DELETE FROM wardkey_records WHERE ctid = ANY(ARRAY(
            SELECT (SELECT ctid FROM wardkey_records WHERE workspace = $1 AND key = wanted) FROM unnest($22::bytea[]) AS wanted
        ))
    ), touched AS (
        UPDATE wardkey_heads SET size = size WHERE workspace = $1 AND $2::bigint IS NULL
    )
    INSERT INTO wardkey_heads SELECT $1::text, $2, $3::bytea, $4::bytea, $5::bigint WHERE $2 IS NOT NULL
    ON CONFLICT (workspace) DO UPDATE SET size = $2, peaks = $3, chain_hash = $4, time = $5";

pub(super) fn commit(connection: &Connection, workspace: &str, changes: &Changes) -> Result<()> {
    let Changes {
        head,
        events,
        payloads,
        erased,
        records,
        erases_record: _,
    } = changes;
    let head = head.as_ref();
    let proofs = |part: fn(&Proof) -> &[u8]| {
        Vec::from_iter(events.values().map(|stored| part(&stored.event.proof)))
    };
    let payloads = || payloads.iter().filter(|(seq, _)| !erased.contains(seq));
    let kept = || {
        records
            .iter()
            .filter_map(|(key, record)| Some((key, record.as_ref()?)))
    };
    let indexes = || kept().map(|(_, StoredRecord { index, .. })| index.as_ref());
    let params: [&(dyn ToSql + Sync); 22] = [
        &workspace,
        &head.map(|Head { tree, .. }| signed(tree.size())),
        &head.map(|Head { tree, .. }| joined(tree.peaks())),
        &head.map(|Head { chain_hash, .. }| &chain_hash.as_bytes()[..]),
        &head.map(|Head { time, .. }| time.as_micros()),
        &Vec::from_iter(events.keys().copied().map(signed)),
        &Vec::from_iter(events.values().map(|stored| stored.event.body.as_bytes())),
        &proofs(|proof| proof.content_hash.as_bytes()),
        &proofs(|proof| proof.previous_chain_hash.as_bytes()),
        &proofs(|proof| proof.signature.as_bytes()),
        &Vec::from_iter(events.values().map(|stored| &stored.event.proof.key_id)),
        &Vec::from_iter(events.values().map(|stored| joined(&stored.nodes))),
        &Vec::from_iter(payloads().map(|(_, payload)| payload.erasable)),
        &Vec::from_iter(payloads().map(|(seq, _)| signed(*seq))),
        &Vec::from_iter(payloads().map(|(_, payload)| &payload.bytes)),
        &Vec::from_iter(erased.iter().copied().map(signed)),
        &Vec::from_iter(kept().map(|(key, _)| key.as_bytes())),
        &Vec::from_iter(indexes().map(|index| index.map(|index| &*index.status))),
        &Vec::from_iter(indexes().map(|index| index.map(|index| index.owner.as_bytes()))),
        &Vec::from_iter(indexes().map(|index| Some(index?.due?.as_micros()))),
        &Vec::from_iter(kept().map(|(_, record)| record.value.as_bytes())),
        &Vec::from_iter(
            records
                .iter()
                .filter(|(_, record)| record.is_none())
                .map(|(key, _)| key.as_bytes()),
        ),
    ];
    connection
        .pipeline([(STORE, &params), ("COMMIT", &[])])
        .map(drop)
}
