//! Times the six calls of LoopGrid's Mastra adapter, on a small ledger beside a large one.
//!
//! `cargo bench --bench loopgrid` runs it. `docs/performance.md` has the method and the figures.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a benchmark that breaks should stop"
)]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/wardkey/harness.rs"]
mod harness;
mod timing;

use harness::{Client, Server, token};
use serde_json::{Value, json};
use timing::{median, peak_memory, time};

const ROUNDS: usize = 30;
const SAMPLES_PER_ROUND: usize = 10;
const CLIENTS: usize = 25;
const EVENTS_PER_DECISION: usize = 4;
const VERIFY: &str = "/api/v1/integrity/verify?workspace_id=default";

fn main() {
    let [(_small, few), (mut large, many)] = [100, 100_000].map(filled);
    let mut sides = [few, many].map(|client| (client, Vec::new()));
    for _ in 0..ROUNDS {
        for (client, times) in &mut sides {
            times.extend((0..SAMPLES_PER_ROUND).map(|_| time(|| six_calls(client))));
        }
    }
    let [few, many] = sides.map(|(_, times)| median(times).as_secs_f64() * 1e3);
    println!(
        "six calls: {few:.2} ms at 100 events, {many:.2} ms at 100,000: {:.2}x",
        many / few
    );
    println!("peak memory at 100,000: {}", peak_memory(&large));

    large.crash();
    let mut admin = large.admin();
    let first = time(|| while admin.send("GET", VERIFY, "").unwrap().status != 200 {});
    println!("the check of the whole chain after a start: {first:.1?}");
}

fn filled(events: usize) -> (Server, Client) {
    let server = Server::start("[loopgrid]\nenabled = true");
    let key = server
        .admin()
        .post("/api/v1/workspaces/default/keys", &json!({}));
    let mut client = Client::new(&server.address, key["api_key"].as_str().unwrap());
    std::thread::scope(|scope| {
        for mut client in vec![client.clone(); CLIENTS] {
            scope.spawn(move || {
                (0..events / EVENTS_PER_DECISION / CLIENTS).for_each(|_| six_calls(&mut client))
            });
        }
    });
    while client.send("GET", VERIFY, "").unwrap().status != 200 {}
    assert_eq!(client.get(VERIFY)["total_ledger_events"], events);
    (server, client)
}

fn six_calls(client: &mut Client) {
    let action = json!({ "tool": "refund", "amount": 15, "order": token() });
    let decision = json!({
        "decision_type": "refund",
        "agent": { "id": "support" },
        "proposed_action": action,
        "metadata": { "source": "mastra-native" },
        "idempotency_key": token(),
    });
    let created = client.post("/api/v1/decisions", &decision);
    let path = format!(
        "/api/v1/decisions/{}",
        created["decision_id"].as_str().unwrap()
    );
    let append = |client: &mut Client, kind: &str, payload: Value| {
        let event = json!({ "event_type": kind, "payload": payload, "idempotency_key": token() });
        client.post(&format!("{path}/events"), &event);
    };

    let question = json!({ "policy_id": "refund-policy", "proposed_action": action });
    let verdict = client.post("/api/v1/workspaces/default/policies/evaluate", &question);
    append(client, "policy_evaluated", verdict);
    assert_eq!(client.get(&path)["verification"]["valid"], true);
    append(client, "tool_requested", json!({ "tool": "refund" }));
    append(client, "tool_result", json!({ "status": "returned" }));
}
