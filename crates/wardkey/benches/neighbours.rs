//! Times a quiet tenant's actions and halts beside each kind of noisy one.
//!
//! `cargo bench --bench neighbours` runs it. `docs/performance.md` has the method and the figures.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a benchmark that breaks should stop"
)]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/wardkey/harness.rs"]
mod harness;
mod timing;

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use harness::{Client, Server, refund, run, token};
use serde_json::{Value, json};
use timing::time;

const SAMPLES: usize = 1_000;
/// A sample ends early after this long, since some noise fills the disk quickly.
const MAX_TIME: Duration = Duration::from_secs(20);
const SAMPLES_PER_HALT: usize = 20;
/// The quiet tenant's pause between two actions.
const PAUSE: Duration = Duration::from_millis(3);
const WARM_UP: Duration = Duration::from_secs(2);
const CLIENTS: usize = 16;

const POLICY: &str = r#"
rules = [{ id = "sum", tools = ["sum"], when = "args.items.all(item, item >= 0)", then = "allow" }, { id = "refund", tools = ["refund"], then = "allow" }]
[tools]
refund = { output = "trusted", once = "args.order" }
look = { effect = "read" }
sum = { effect = "read", output = "trusted" }
mail = { targets = ["to"] }
login = { schema = { properties = { password = { pattern = '(?=.*[A-Z])(?=.*[0-9]).{8,}' } } } }
"#;

/// One way to be noisy: given a key, it prepares what each of its clients does over and over.
type Noise = fn(&Server, &str) -> Box<dyn Fn(&mut Client) + Sync>;

const NOISES: [(&str, Noise); 7] = [
    ("Small actions", |_, _| {
        Box::new(|client| drop(client.send("POST", "/v1/actions", refund(5).to_string())))
    }),
    ("A 32 KB text against a pattern with lookaheads", |_, _| {
        proposing("login", &json!({ "password": "a".repeat(32_000) }))
    }),
    ("240,000 numbers", |_, _| {
        proposing("sum", &json!({ "items": Vec::from_iter(0..240_000) }))
    }),
    ("A text of 4 MB", |_, _| {
        proposing("look", &json!({ "text": "a".repeat(4_000_000) }))
    }),
    (
        "Writes that are traced through 6 MB of reads",
        traced_writes,
    ),
    ("Scans of 1 MB", |_, _| {
        let body = json!({ "text": "Call +1 415 555 0132. ".repeat(45_000) }).to_string();
        Box::new(move |client| drop(client.send("POST", "/v1/scan", &body)))
    }),
    ("65 stalled uploads", stalled_uploads),
];

fn main() {
    println!(
        "| Noise | Its requests a second | Median | 99th percentile | Against alone | Slowest halt |\n|---|---|---|---|---|---|"
    );
    for is_same_workspace in [false, true] {
        for (name, noise) in NOISES {
            let server = Server::start(POLICY);
            let mut admin = server.admin();
            if !is_same_workspace {
                let made = admin.post("/v1/workspaces", &json!({ "name": "other" }));
                admin = Client::new(&server.address, made["key"].as_str().unwrap());
                let source = json!({ "source": POLICY }).to_string();
                admin.send("PUT", "/v1/policy", source).unwrap().ok();
            }
            let made = admin.post("/v1/keys", &json!({ "name": "noisy", "role": "agent" }));
            let place = if is_same_workspace {
                "the same"
            } else {
                "another"
            };
            let row = measure(&server, made["key"].as_str().unwrap(), noise);
            println!("| {name}, in {place} workspace | {row} |");
        }
    }
}

fn measure(server: &Server, key: &str, noise: Noise) -> String {
    let mut quiet = Quiet::new(server);
    let (alone, _) = quiet.sample();
    let make_noise = noise(server, key);
    let is_over = AtomicBool::new(false);
    let requests = AtomicUsize::new(0);
    let mut beside = None;
    let elapsed = time(|| {
        thread::scope(|scope| {
            for _ in 0..CLIENTS {
                scope.spawn(|| {
                    let mut client = Client::new(&server.address, key);
                    while !is_over.load(Ordering::Relaxed) {
                        make_noise(&mut client);
                        requests.fetch_add(1, Ordering::Relaxed);
                    }
                });
            }
            thread::sleep(WARM_UP);
            beside = Some(quiet.sample());
            is_over.store(true, Ordering::Relaxed);
        });
    });
    let (beside, halt) = beside.unwrap();
    let millis = |time: Duration| time.as_secs_f64() * 1e3;
    let [median, slow, slow_alone] = [
        beside[beside.len() / 2],
        beside[beside.len() * 99 / 100],
        alone[alone.len() * 99 / 100],
    ]
    .map(millis);
    format!(
        "{:.0} | {median:.1} ms | {slow:.1} ms | {:.1}x of {slow_alone:.1} ms | {:.0} ms",
        requests.into_inner() as f64 / elapsed.as_secs_f64(),
        slow / slow_alone,
        millis(halt),
    )
}

struct Quiet {
    agent: Client,
    admin: Client,
}

impl Quiet {
    fn new(server: &Server) -> Self {
        server.client("idle", "agent");
        Self {
            agent: server.client("quiet", "agent"),
            admin: server.admin(),
        }
    }

    /// The times of its actions in order, and of the slowest halt.
    fn sample(&mut self) -> (Vec<Duration>, Duration) {
        let idle = json!({ "agent": "idle" });
        let mut times = Vec::new();
        let mut halt = Duration::ZERO;
        let began = Instant::now();
        for index in (0..SAMPLES).take_while(|_| began.elapsed() < MAX_TIME) {
            let proposal = refund(5);
            times.push(time(|| run(&mut self.agent, &proposal)));
            if index % SAMPLES_PER_HALT == 0 {
                halt = halt.max(time(|| self.admin.post("/v1/halts", &idle)));
                self.admin.post("/v1/halts/lift", &idle);
            }
            thread::sleep(PAUSE);
        }
        times.sort();
        (times, halt)
    }
}

/// Proposes one call again and again, each time in a new session.
fn proposing(tool: &str, arguments: &Value) -> Box<dyn Fn(&mut Client) + Sync> {
    let rest = format!(r#""tool":"{tool}","arguments":{arguments}}}"#);
    Box::new(move |client| {
        let body = format!(r#"{{"session":"{}",{rest}"#, token());
        client.send("POST", "/v1/actions", body).unwrap().ok();
    })
}

fn traced_writes(server: &Server, key: &str) -> Box<dyn Fn(&mut Client) + Sync> {
    let mut client = Client::new(&server.address, key);
    for page in 0..6 {
        let claim = token();
        let call = json!({ "session": "long", "tool": "look", "arguments": { "page": page }, "claim": claim });
        let read = client.post("/v1/actions", &call);
        let rows = Vec::from_iter((0..60_000).map(|row| format!("row {row}")));
        let result = json!({ "claim": claim, "status": "returned", "result": rows });
        client.post(&harness::route(&read, "/result"), &result);
    }
    Box::new(|client| {
        let to = Vec::from_iter((0..50).map(|_| format!("{}@example.com", token())));
        let call = json!({ "session": "long", "tool": "mail", "arguments": { "to": to } });
        drop(client.send("POST", "/v1/actions", call.to_string()));
    })
}

fn stalled_uploads(server: &Server, key: &str) -> Box<dyn Fn(&mut Client) + Sync> {
    let size = 4 << 20;
    let head = format!(
        "POST /v1/actions HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {key}\r\ncontent-length: {size}\r\n\r\n"
    );
    let upload = [head.into_bytes(), vec![b' '; size - 1]].concat();
    let links = Vec::from_iter((0..65).map(|_| {
        let mut link = TcpStream::connect(&server.address).unwrap();
        let _ = link.write_all(&upload);
        link
    }));
    Box::new(move |_| {
        let _open = &links;
        thread::sleep(WARM_UP);
    })
}
