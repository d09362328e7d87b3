//! Guarded actions: one at a time, many at once, and on a large ledger.

use std::time::Duration;

use rusqlite::Connection;
use serde_json::{Value, json};

use crate::harness::{Client, STARTER, Server, refund, run, token};
use crate::process::await_rest;
use crate::table::Figure::{self, Bytes, Time, Times};
use crate::table::Table;
use crate::table::Target::{AtLeast, AtMost};
use crate::timing::{await_index, in_turns, spreads_in_turns, time};
use crate::{audit, growth, provider};

const CLIENTS: usize = 64;
const EVENTS_PER_ACTION: usize = 4;
const ROW: [u8; 800] = [7; _];

pub(crate) fn beside_its_floor(table: &mut Table) {
    let server = Server::start(STARTER);
    let (mut agent, database) = (
        server.client("support", "agent"),
        bare(&server, "CREATE TABLE rows (body BLOB)"),
    );
    let mut idler = Client::new(
        &provider::serve(axum::Router::new().fallback(async |_: axum::body::Bytes| "{}")),
        "",
    );
    let commit = || {
        database
            .prepare_cached("INSERT INTO rows VALUES (?)")
            .unwrap()
            .execute([ROW])
            .unwrap()
    };
    // Until a log has wrapped once, each sync also pays for the file's growth.
    (0..1_000).for_each(|_| _ = (commit(), guarded(&mut agent)));
    let body = proposal();
    let [ours, http, commits] = spreads_in_turns(
        60,
        50,
        [
            &mut || guarded(&mut agent),
            &mut || time(|| [(); 2].map(|()| idler.post("/", &body))),
            &mut || time(|| [commit(), commit()]),
        ],
    );
    let [http, commits] = [http.median, commits.median];
    let floor = format!("two round trips ({http:.0?}) and two commits ({commits:.0?})");
    table.add(
        "Guarded action",
        Times(ours),
        (&floor, Time(http + commits)),
        AtMost(2.0),
    );
}

pub(crate) fn traced_beside_plain(table: &mut Table) {
    let server = Server::start(STARTER);
    let mut agent = server.client("support", "agent");
    let [traced, plain] = spreads_in_turns(
        20,
        50,
        [&mut growth::session(100), &mut || guarded(&mut agent)],
    );
    table.add(
        "A write traced through 100 reads",
        Times(traced),
        ("a plain action", Times(plain)),
        AtMost(1.5),
    );
}

pub(crate) fn many_at_once(table: &mut Table) {
    const EVENTS: usize = 32_768;
    let server = Server::start(STARTER);
    let schema = "CREATE TABLE rows (seq INTEGER UNIQUE, id TEXT UNIQUE, subject TEXT, body BLOB);
                  CREATE INDEX by_subject ON rows (subject)";
    let (agent, mut database, mut seq) =
        (server.client("support", "agent"), bare(&server, schema), 0);
    let mut batch = || {
        let transaction = database.transaction().unwrap();
        for _ in 0..CLIENTS {
            seq += 1;
            let row = (
                seq,
                format!("evt_{seq:032}"),
                format!("act_{:032}", seq / EVENTS_PER_ACTION),
                ROW,
            );
            transaction
                .prepare_cached("INSERT INTO rows VALUES (?, ?, ?, ?)")
                .unwrap()
                .execute(row)
                .unwrap();
        }
        transaction.commit().unwrap();
    };
    let [ours, bare] = in_turns(
        3,
        1,
        [
            &mut || time(|| (fill(&agent, EVENTS), await_index(&mut server.admin()))),
            &mut || {
                await_rest(&server);
                time(|| (0..EVENTS / CLIENTS).for_each(|_| batch()))
            },
        ],
    );
    let reference = ("bare inserts, 64 in a commit", Figure::rate(EVENTS, bare));
    table.add(
        "Durable signed events, 64 clients",
        Figure::rate(EVENTS, ours),
        reference,
        AtLeast(0.2),
    );
}

pub(crate) fn with_a_million_events(table: &mut Table) {
    let [mut large, mut empty] = [(); 2].map(|()| Server::start(STARTER));
    let [mut many, mut few] = [&large, &empty].map(|server| server.client("support", "agent"));
    fill(&many, 100_000);
    let (_, earlier) = audit::of(&large);
    fill(&many, 900_000);
    await_rest(&large);
    let [ours, reference] = spreads_in_turns(
        60,
        50,
        [&mut || guarded(&mut many), &mut || guarded(&mut few)],
    );
    table.add(
        "Guarded action, 1,000,000 events stored",
        Times(ours),
        ("a new ledger", Times(reference)),
        AtMost(1.25),
    );

    let [ours, reference] = in_turns(
        21,
        1,
        [&mut || restart(&mut large, &many.key), &mut || {
            restart(&mut empty, &few.key)
        }],
    );
    table.add(
        "Start after a kill, 1,000,000 events stored",
        Time(ours),
        ("a new ledger", Time(reference)),
        AtMost(1.25),
    );
    let (_, later) = audit::of(&large);
    table.add(
        "Memory of an audit of 1,000,000 events",
        Bytes(later),
        ("100,000 events", Bytes(earlier)),
        AtMost(1.25),
    );
}

/// Adds about this many events, and no fewer.
pub(crate) fn fill(agent: &Client, events: usize) {
    std::thread::scope(|scope| {
        for mut agent in vec![agent.clone(); CLIENTS] {
            let actions = events.div_ceil(EVENTS_PER_ACTION * CLIENTS);
            scope.spawn(move || (0..actions).for_each(|_| drop(run(&mut agent, &proposal()))));
        }
    });
}

/// After some work, so that there is a write-ahead log to recover.
fn restart(server: &mut Server, key: &str) -> Duration {
    let mut agent = Client::new(&server.address, key);
    (0..50).for_each(|_| _ = guarded(&mut agent));
    time(|| server.crash())
}

fn guarded(agent: &mut Client) -> Duration {
    let proposal = proposal();
    time(|| run(agent, &proposal))
}

/// With the ids that an adapter sends.
fn proposal() -> Value {
    let mut proposal = refund(15);
    (proposal["call_id"], proposal["run"]) = (json!(token()), json!(token()));
    proposal
}

/// A database on the ledger's disk, with its durability.
fn bare(server: &Server, schema: &str) -> Connection {
    let database = Connection::open(server.path("bare.sqlite")).unwrap();
    let durable = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;";
    database.execute_batch(&[durable, schema].concat()).unwrap();
    database
}
