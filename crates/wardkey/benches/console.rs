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
use harness::{Client, STARTER, Server, eventually, refund, run};
use serde_json::{Value, json};
use timing::{median, peak_memory, time};

const SAMPLES: usize = 200;
const CLIENTS: usize = 20;
/// Of the actions. Even the small ledger then fills the inbox's page.
const ONE_HELD_IN: usize = 5;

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
        let first = refund(15);
        let id = run(&mut agent, &first)["id"].as_str().unwrap().to_owned();
        fill(&agent, actions);
        let mut site = Self {
            browser: join(&server),
            server,
            pages: Vec::new(),
        };
        eventually("the index", || {
            site.get("/overview").contains("Up to date").then_some(())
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

fn fill(agent: &Client, actions: usize) {
    let act = |agent: &mut Client, number: usize| match number % ONE_HELD_IN {
        0 => agent.post("/v1/actions", &refund(50)),
        _ => run(agent, &refund(15)),
    };
    std::thread::scope(|scope| {
        for mut agent in vec![agent.clone(); CLIENTS] {
            scope.spawn(move || {
                (0..actions / CLIENTS).for_each(|number| drop(act(&mut agent, number)))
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
