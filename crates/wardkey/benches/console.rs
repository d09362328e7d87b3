//! Times each page of the console with 100 actions stored, and with 100,000.
//!
//! `cargo bench --bench console` runs it. `docs/performance.md` has the method and the figures.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a benchmark that breaks should stop"
)]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../gate/tests/gate/device.rs"]
mod device;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/wardkey/harness.rs"]
mod harness;
mod timing;

use std::time::Duration;

use device::Device;
use harness::{Client, STARTER, Server, eventually, refund, route, run};
use serde_json::{Value, json};
use timing::{median, peak_memory, time};

const SAMPLES: usize = 200;
const CLIENTS: usize = 20;
/// Of so many actions one is held and one is rejected. Even the small ledger then fills the inbox's page.
const KINDS: usize = 5;

fn main() {
    let sites = [100, 100_000].map(Site::with);
    println!("page                         100 actions   100,000 actions   ratio");
    for (index, (name, _)) in sites[0].pages.iter().enumerate() {
        // They take turns, so that a busy moment of the machine falls on both alike.
        let sample = |_| {
            sites
                .each_ref()
                .map(|site| time(|| site.get(&site.pages[index].1)))
                .into()
        };
        let (small, large): (Vec<_>, Vec<_>) =
            (0..SAMPLES).map::<(Duration, Duration), _>(sample).unzip();
        let [small, large] = [small, large].map(|times| median(times).as_secs_f64() * 1e3);
        println!(
            "{name:<28} {small:>8.2} ms   {large:>12.2} ms   {:>4.2}x",
            large / small
        );
    }
    println!("peak memory: {}", peak_memory(&sites[1].server));
}

/// A server, and a person who is signed in to it.
struct Site {
    server: Server,
    browser: Client,
    pages: Vec<(&'static str, String)>,
}

impl Site {
    fn with(actions: usize) -> Self {
        let server = Server::start(STARTER);
        let mut agent = server.client("support", "agent");
        let mut first = refund(15);
        first["end_user"] = json!("first");
        let id = run(&mut agent, &first)["id"].as_str().unwrap().to_owned();
        fill(&agent, &server.client("lead", "reviewer"), actions);
        let mut site = Self {
            browser: join(&server),
            server,
            pages: Vec::new(),
        };
        eventually("the index", || {
            (!site.get("/actions?q=15").contains("has yet to take in")).then_some(())
        });
        let runs = site.get("/runs");
        let run = runs
            .split_once("href=\"/runs/")
            .unwrap()
            .1
            .split_once('"')
            .unwrap()
            .0;
        site.pages = vec![
            ("Inbox", "/".to_owned()),
            ("To reconcile", "/unsettled".to_owned()),
            ("Changed tools", "/tools".to_owned()),
            ("Actions", "/actions".to_owned()),
            ("Actions, by state", "/actions?state=returned".to_owned()),
            (
                "Search, for the oldest order",
                format!(
                    "/actions?q={}",
                    first["arguments"]["order"].as_str().unwrap()
                ),
            ),
            ("Search, for a common value", "/actions?q=15".to_owned()),
            (
                "Filter, by a common user",
                "/actions?end_user=user-0".to_owned(),
            ),
            (
                "Filter, by the oldest user",
                "/actions?end_user=first".to_owned(),
            ),
            ("Filter, by reviewer", "/actions?reviewer=lead".to_owned()),
            (
                "Filter, user, tool and day",
                "/actions?agent=support&end_user=user-0&tool=refund&since=2020-01-01".to_owned(),
            ),
            (
                "Filter, by a day with none",
                "/actions?tool=refund&until=2020-01-01".to_owned(),
            ),
            (
                "Filter, two that never meet",
                "/actions?end_user=user-0&reviewer=lead".to_owned(),
            ),
            ("Runs, by user", "/runs?end_user=user-0".to_owned()),
            ("The oldest action", format!("/actions/{id}")),
            ("Runs", "/runs".to_owned()),
            ("One run", format!("/runs/{run}")),
            ("Pipelines", "/pipelines".to_owned()),
            ("Policy", "/policy".to_owned()),
            ("Overview", "/overview".to_owned()),
            ("Keys", "/keys".to_owned()),
        ];
        site
    }

    fn get(&self, path: &str) -> String {
        String::from_utf8(
            self.browser
                .clone()
                .send("GET", path, "")
                .unwrap()
                .ok()
                .body,
        )
        .unwrap()
    }
}

/// Each kind of action has its own end user, so that a filter finds as much on a page of either ledger.
fn fill(agent: &Client, reviewer: &Client, actions: usize) {
    let act = |agent: &mut Client, reviewer: &mut Client, number: usize| {
        let (amount, end_user) = match number % KINDS {
            0 | 1 => (50, "user-1"),
            _ => (15, "user-0"),
        };
        let mut proposal = refund(amount);
        proposal["end_user"] = json!(end_user);
        match number % KINDS {
            0 => agent.post("/v1/actions", &proposal),
            1 => {
                let held = agent.post("/v1/actions", &proposal);
                let rejection = json!({ "decision": "reject", "digest": held["digest"] });
                reviewer.post(&route(&held, "/review"), &rejection)
            }
            _ => run(agent, &proposal),
        }
    };
    std::thread::scope(|scope| {
        for (mut agent, mut reviewer) in vec![(agent.clone(), reviewer.clone()); CLIENTS] {
            scope.spawn(move || {
                (0..actions / CLIENTS)
                    .for_each(|number| drop(act(&mut agent, &mut reviewer, number)))
            });
        }
    });
}

/// Takes the first start's invitation.
fn join(server: &Server) -> Client {
    let printed = std::fs::read_to_string(server.path("printed")).unwrap();
    let (origin, token) = printed
        .split_whitespace()
        .find_map(|word| word.split_once("/join#"))
        .unwrap();
    let mut browser = Client::new(&server.address, "");
    browser.headers = format!("origin: {origin}\r\n");
    let challenge =
        browser.post("/join/invitation", &json!({ "token": token }))["challenge"].take();
    let made = json!(Device::new(origin).create(&serde_json::from_value(challenge).unwrap()));
    let mut form = json!({ "token": token, "name": "ann", "ceremony": made["ceremony"] });
    for part in ["credential", "algorithm", "public_key"] {
        form[part] = Value::clone(&made["passkey"][part]);
    }
    let head = browser
        .send("POST", "/join", form.to_string())
        .unwrap()
        .head;
    let cookie = head
        .split_once("set-cookie: ")
        .unwrap()
        .1
        .split_once(';')
        .unwrap()
        .0;
    browser.headers = format!("cookie: {cookie}\r\n");
    browser
}
