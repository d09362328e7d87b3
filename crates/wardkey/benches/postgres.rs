//! Durable signed events a second on PostgreSQL, from one node, from three and in four workspaces, beside bare batched inserts.
//!
//! `scripts/postgres run cargo bench --bench postgres` runs it. `docs/performance.md` has the method and the figures.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a benchmark that breaks should stop"
)]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/wardkey/harness.rs"]
mod harness;
mod timing;

use harness::{Client, STARTER, Server, refund, run};
use serde_json::{Value, json};
use timing::{Spread, await_index, median, peak_memory, time};
use tokio_postgres::NoTls;

const CLIENTS: usize = 96;
const ACTIONS_PER_CLIENT: usize = 50;
const EVENTS: usize = CLIENTS * ACTIONS_PER_CLIENT * 4;
const BATCH: usize = 64;
const WORKSPACES: usize = 4;
const ROUNDS: usize = 3;

fn main() {
    let first = Server::start(STARTER);
    let Some(url) = first.database.clone() else {
        return println!(
            "This needs a database: scripts/postgres run cargo bench --bench postgres"
        );
    };
    let agent = first.client("support", "agent");
    let others = [(); 2].map(|()| first.sibling());
    let nodes = [&first, &others[0], &others[1]].map(|node| Client::new(&node.address, &agent.key));
    let (mut admins, tenants): (Vec<_>, Vec<_>) = (0..WORKSPACES)
        .map(|number| workspace(&first, number))
        .unzip();
    let (mut bare, mut times) = (Bare::new(&url), [const { Vec::new() }; 4]);
    for _ in 0..ROUNDS {
        times[0].push(time(|| bare.insert()));
        times[1].push(time(|| load(&nodes[..1], &mut [first.admin()])));
        times[2].push(time(|| load(&nodes, &mut [first.admin()])));
        times[3].push(time(|| load(&tenants, &mut admins)));
    }
    let [bare, one, three, apart] = times.map(|times| EVENTS as f64 / median(times).as_secs_f64());
    println!("bare inserts, {BATCH} in a commit: {bare:>7.0} rows a second");
    println!(
        "one node:                    {one:>7.0} events a second, {:.2} of that",
        one / bare
    );
    println!(
        "three nodes:                 {three:>7.0} events a second, {:.2} of that",
        three / bare
    );
    println!(
        "one node, four workspaces:   {apart:>7.0} events a second, {:.2} of that",
        apart / bare
    );
    let mut alone = agent;
    let Spread { median, p99 } = Spread::of(Vec::from_iter(
        (0..500).map(|_| time(|| run(&mut alone, &refund(15)))),
    ));
    println!(
        "a guarded action, one client: {median:.2?} ({p99:.2?}); peak memory: {}",
        peak_memory(&first)
    );
}

/// The admin and an agent of a new workspace.
fn workspace(server: &Server, number: usize) -> (Client, Client) {
    let client = |made: Value| Client::new(&server.address, made["key"].as_str().unwrap());
    let name = json!({ "name": format!("tenant-{number}") });
    let mut admin = client(server.admin().post("/v1/workspaces", &name));
    let policy = json!({ "source": STARTER }).to_string();
    admin.send("PUT", "/v1/policy", policy).unwrap().ok();
    let agent = client(admin.post("/v1/keys", &json!({ "name": "support", "role": "agent" })));
    (admin, agent)
}

fn load(nodes: &[Client], admins: &mut [Client]) {
    std::thread::scope(|scope| {
        for mut agent in nodes.iter().cycle().take(CLIENTS).cloned() {
            scope.spawn(move || {
                (0..ACTIONS_PER_CLIENT).for_each(|_| drop(run(&mut agent, &refund(15))))
            });
        }
    });
    admins.iter_mut().for_each(await_index);
}

/// Rows of 800 bytes with three indexes and ordered keys. Each commit also updates one row, as a chain's head.
struct Bare {
    runtime: tokio::runtime::Runtime,
    client: tokio_postgres::Client,
    next: i64,
}

impl Bare {
    fn new(url: &str) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let (client, connection) = runtime
            .block_on(tokio_postgres::connect(url, NoTls))
            .unwrap();
        runtime.spawn(connection);
        let tables = "CREATE TABLE head AS SELECT 0::bigint AS size;
            CREATE TABLE rows (seq bigint PRIMARY KEY, id text UNIQUE, subject text, body bytea); CREATE INDEX ON rows (subject)";
        runtime.block_on(client.batch_execute(tables)).unwrap();
        Self {
            runtime,
            client,
            next: 0,
        }
    }

    fn insert(&mut self) {
        let sql = "WITH head AS (UPDATE head SET size = $1) INSERT INTO rows
            SELECT $1 + n, 'evt_' || lpad(($1 + n)::text, 32, '0'), 'act_' || lpad((($1 + n) / 4)::text, 32, '0'), body
            FROM unnest($2::bytea[]) WITH ORDINALITY AS batch (body, n)";
        let (statement, bodies) = (
            self.runtime.block_on(self.client.prepare(sql)).unwrap(),
            vec![&[7_u8; 800][..]; BATCH],
        );
        for _ in 0..EVENTS / BATCH {
            self.runtime
                .block_on(self.client.execute(&statement, &[&self.next, &bodies]))
                .unwrap();
            self.next += BATCH as i64;
        }
    }
}
