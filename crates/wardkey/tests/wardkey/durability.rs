//! At most once, under races and kills.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Barrier, Mutex, RwLock};

use serde_json::{Value, json};

use crate::harness::{Client, STARTER, Server, eventually, refund, route, token};

const RACERS: usize = 32;

/// Runs `attempt` in 32 threads at the same moment.
fn race<T: Send>(client: &Client, attempt: impl Fn(&mut Client, usize) -> T + Sync) -> Vec<T> {
    let start = Barrier::new(RACERS);
    std::thread::scope(|scope| {
        let racer = |number| {
            let (mut client, start, attempt) = (client.clone(), &start, &attempt);
            scope.spawn(move || {
                client.send("GET", "/healthz", "").unwrap();
                start.wait();
                attempt(&mut client, number)
            })
        };
        Vec::from_iter((0..RACERS).map(racer))
            .into_iter()
            .map(|racer| racer.join().unwrap())
            .collect()
    })
}

/// Does what an adapter does, and counts 1 if the tool ran.
fn execute(agent: &mut Client, path: &str, mut request: Value) -> usize {
    request["claim"] = json!(token());
    let action = agent.post(path, &request);
    if action["granted"] == false {
        return 0;
    }
    agent.post(
        &route(&action, "/result"),
        &json!({ "claim": request["claim"], "status": "returned" }),
    );
    1
}

#[test]
fn one_of_32_racing_callers_executes() {
    let server = Server::start(&format!(
        "{STARTER}\n[tools.mail]\n[[rules]]\nid = 'mail'\ntools = ['mail']\nthen = 'allow'"
    ));
    let (mut agent, mut reviewer) = (
        server.client("support", "agent"),
        server.client("lead", "reviewer"),
    );

    let proposal = refund(50);
    let held = agent.post("/v1/actions", &proposal);
    reviewer.post(
        &route(&held, "/review"),
        &json!({ "decision": "approve", "digest": held["digest"] }),
    );
    let by_id = race(&agent, |agent, _| {
        execute(
            agent,
            &route(&held, "/claim"),
            json!({ "arguments": proposal["arguments"] }),
        )
    });

    let by_joining = race(&agent, |agent, number| {
        execute(
            agent,
            "/v1/actions",
            json!({ "session": "s", "call_id": number.to_string(), "tool": "mail", "arguments": {} }),
        )
    });
    let by_once_key = race(&agent, |agent, number| {
        execute(
            agent,
            "/v1/actions",
            json!({ "session": token(), "tool": "refund", "arguments": { "order": "A-1", "amount": number % 20 + 1 } }),
        )
    });
    assert_eq!(
        [by_id, by_joining, by_once_key].map(|executions| executions.iter().sum::<usize>()),
        [1, 1, 1]
    );
}

#[test]
fn racing_reviewers_give_one_outcome() {
    let server = Server::start(STARTER);
    let (held, mut reviewer) = (
        server
            .client("support", "agent")
            .post("/v1/actions", &refund(50)),
        server.client("lead", "reviewer"),
    );
    let accepted = race(&reviewer, |reviewer, number| {
        let decision = ["approve", "reject"][number % 2];
        let answer = reviewer.send(
            "POST",
            &route(&held, "/review"),
            json!({ "decision": decision, "digest": held["digest"] }).to_string(),
        );
        (answer.unwrap().status == 200).then_some(decision)
    });
    let accepted = Vec::from_iter(HashSet::<_>::from_iter(accepted.into_iter().flatten()));
    assert_eq!(
        json!(accepted),
        json!([reviewer.get(&route(&held, ""))["review"]["decision"]])
    );
    assert_eq!(
        reviewer.get(&route(&held, "/verification"))["story"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
}

const KILLS: usize = 50;
const WORKERS: usize = 6;

/// What the clients of a server that keeps dying were told.
#[derive(Default)]
struct Load {
    address: RwLock<String>,
    is_over: AtomicBool,
    tickets: AtomicUsize,
    answers: AtomicUsize,
    lost_answers: AtomicUsize,
    /// The order, the action and the token of each grant.
    grants: Mutex<Vec<(String, Value, String)>>,
    /// Each action, with the evidence that an answer said it had.
    acknowledged: Mutex<HashMap<String, HashSet<String>>>,
}

impl Load {
    /// Sends the same request until it is answered, as a client may.
    fn ask(&self, client: &mut Client, path: &str, body: &Value) -> Value {
        let action = eventually("an answer", || {
            client.address.clone_from(&self.address.read().unwrap());
            let answer = client.send("POST", path, body.to_string());
            answer
                .inspect_err(|_| _ = self.lost_answers.fetch_add(1, Ordering::SeqCst))
                .ok()
        });
        let action = action.ok().json();
        let present = action["evidence"]["present"]
            .as_array()
            .unwrap()
            .iter()
            .map(Value::to_string);
        self.acknowledged
            .lock()
            .unwrap()
            .entry(route(&action, ""))
            .or_default()
            .extend(present);
        self.answers.fetch_add(1, Ordering::SeqCst);
        action
    }

    /// Three workers want each order: two in one session, and one in another.
    fn work(&self, mut agent: Client, mut reviewer: Client) {
        while !self.is_over.load(Ordering::SeqCst) {
            let ticket = self.tickets.fetch_add(1, Ordering::SeqCst);
            let (order, claim) = (format!("order-{}", ticket / 3), token());
            let arguments = json!({ "order": order, "amount": if (ticket / 3).is_multiple_of(3) { 50 } else { 5 } });
            let proposal = json!({ "session": format!("{order}/{}", ticket % 2), "tool": "refund", "arguments": arguments, "claim": claim });
            let mut action = self.ask(&mut agent, "/v1/actions", &proposal);
            if action["state"] == "pending" {
                self.ask(
                    &mut reviewer,
                    &route(&action, "/review"),
                    &json!({ "decision": "approve", "digest": action["digest"] }),
                );
                action = self.ask(&mut agent, "/v1/actions", &proposal);
            }
            if action["granted"] == true {
                self.grants
                    .lock()
                    .unwrap()
                    .push((order, action.clone(), claim.clone()));
                self.ask(
                    &mut agent,
                    &route(&action, "/result"),
                    &json!({ "claim": claim, "status": "returned", "result": claim }),
                );
            }
        }
    }
}

#[test]
fn nothing_acknowledged_is_lost_or_granted_twice_over_50_kills() {
    let mut server = Server::start(STARTER);
    let (agent, reviewer) = (
        server.client("support", "agent"),
        server.client("lead", "reviewer"),
    );
    let load = Load {
        address: RwLock::new(server.address.clone()),
        ..Load::default()
    };
    std::thread::scope(|scope| {
        for _ in 0..WORKERS {
            scope.spawn(|| load.work(agent.clone(), reviewer.clone()));
        }
        for kill in 0..KILLS {
            let target = load.answers.load(Ordering::SeqCst) + 1 + kill * 7 % 19;
            eventually("some load", || {
                (load.answers.load(Ordering::SeqCst) >= target).then_some(())
            });
            if kill == KILLS / 2 {
                server.write(
                    "kept",
                    server
                        .admin()
                        .send("GET", "/v1/checkpoint", "")
                        .unwrap()
                        .ok()
                        .body,
                );
            }
            // Workers wait here, so none calls a port that this test no longer holds.
            let mut address = load.address.write().unwrap();
            server.crash();
            address.clone_from(&server.address);
        }
        load.is_over.store(true, Ordering::SeqCst);
    });
    assert!(
        load.lost_answers.into_inner() >= KILLS,
        "the kills missed the requests"
    );

    let (grants, mut admin) = (load.grants.into_inner().unwrap(), server.admin());
    let orders = HashSet::<_>::from_iter(grants.iter().map(|(order, ..)| order));
    assert_eq!(orders.len(), grants.len(), "an order was granted twice");
    assert_eq!(
        orders.len(),
        load.tickets.into_inner().div_ceil(3),
        "an order was never granted"
    );
    for (_, action, claim) in &grants {
        assert_eq!(admin.get(&route(action, ""))["result"], *claim);
    }
    for (path, told) in load.acknowledged.into_inner().unwrap() {
        let stored = HashSet::from_iter(
            admin.get(&path)["evidence"]["present"]
                .as_array()
                .unwrap()
                .iter()
                .map(Value::to_string),
        );
        assert!(
            told.is_subset(&stored),
            "{path} had {told:?}, and now has {stored:?}"
        );
    }
    server
        .wardkey("audit --checkpoint kept")
        .says(0, &format!("Each of the {} claims", grants.len()));
}
