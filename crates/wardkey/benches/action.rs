//! Times a guarded action beside its floor: two bare HTTP round trips and two durable SQLite commits.
//!
//! `cargo bench --bench action` runs it. `docs/performance.md` has the method and the figures.

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a benchmark that breaks should stop")]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/wardkey/harness.rs"]
mod harness;
mod timing;

use std::time::Duration;

use harness::{Client, STARTER, Server, refund, run, token};
use serde_json::json;
use timing::{median, peak_memory, time};

const ROUNDS: usize = 20;
const SAMPLES_PER_ROUND: usize = 50;
const CLIENTS: usize = 64;
const EVENTS_PER_ACTION: usize = 4;

fn main() {
    let server = Server::start(STARTER);
    let (mut agent, mut floor) = (server.client("support", "agent"), Floor::new(&server));
    let mut stored = 0;
    println!("events stored   guarded action   floor (HTTP + commits)      ratio   peak memory");
    for events in [0_usize, 10_000, 100_000] {
        let actions = events.saturating_sub(stored) / EVENTS_PER_ACTION / CLIENTS * CLIENTS;
        let filling = time(|| fill(&agent, actions));
        let [guarded, http, commits] = measure(&mut agent, &mut floor).map(|time| time.as_secs_f64() * 1e3);
        let (sum, memory) = (http + commits, peak_memory(&server));
        println!(
            "{events:>13}   {guarded:>11.3} ms   {sum:.3} ms ({http:.3} + {commits:.3})   {:>5.2}x   {memory:>11}",
            guarded / sum
        );
        stored = events + ROUNDS * SAMPLES_PER_ROUND * EVENTS_PER_ACTION;
        if events == 100_000 {
            println!(
                "{CLIENTS} clients: {:.0} durable signed events a second",
                (actions * EVENTS_PER_ACTION) as f64 / filling.as_secs_f64()
            );
        }
    }
}

/// The three medians. They take turns, so that a busy moment of the machine falls on all alike.
fn measure(agent: &mut Client, floor: &mut Floor) -> [Duration; 3] {
    let [mut guarded, mut http, mut commits] = [const { Vec::new() }; 3];
    let proposal = || {
        let mut proposal = refund(15);
        (proposal["call_id"], proposal["run"]) = (json!(token()), json!(token()));
        proposal
    };
    for _ in 0..ROUNDS {
        let proposals = Vec::from_iter((0..SAMPLES_PER_ROUND).map(|_| proposal()));
        guarded.extend(proposals.iter().map(|proposal| time(|| run(agent, proposal))));
        http.extend(
            proposals.iter().map(|proposal| time(|| [(); 2].map(|()| floor.client.post("/", proposal)))),
        );
        commits.extend(proposals.iter().map(|_| time(|| [(); 2].map(|()| floor.commit()))));
    }
    [guarded, http, commits].map(median)
}

fn fill(agent: &Client, actions: usize) {
    std::thread::scope(|scope| {
        for mut agent in vec![agent.clone(); CLIENTS] {
            scope.spawn(move || (0..actions / CLIENTS).for_each(|_| drop(run(&mut agent, &refund(15)))));
        }
    });
}

/// An HTTP server that does nothing, and a table with no index on the ledger's disk.
struct Floor {
    client: Client,
    database: rusqlite::Connection,
    _runtime: tokio::runtime::Runtime,
}

impl Floor {
    fn new(server: &Server) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let client = Client::new(&listener.local_addr().unwrap().to_string(), "");
        let router = axum::Router::new().fallback(async |_: axum::body::Bytes| "{}");
        runtime.spawn(axum::serve(listener, router).into_future());

        let database = rusqlite::Connection::open(server.path("floor.sqlite")).unwrap();
        let setup = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; CREATE TABLE rows (body BLOB);";
        database.execute_batch(setup).unwrap();
        let floor = Self { client, database, _runtime: runtime };
        // Until the log has wrapped once, each sync also pays for the file's growth.
        (0..1_000).for_each(|_| floor.commit());
        floor
    }

    fn commit(&self) {
        self.database.prepare_cached("INSERT INTO rows VALUES (?)").unwrap().execute([[7_u8; 800]]).unwrap();
    }
}
