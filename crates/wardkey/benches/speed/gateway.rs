//! What the model gateway adds to a call, with PII guards on and its evidence written.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Client, Server, token};
use crate::peers;
use crate::process::await_rest;
use crate::provider::{self, MODEL, PATH, PII};
use crate::table::Figure::{self, Times};
use crate::table::Table;
use crate::table::Target::{AtLeast, AtMost};
use crate::text::prose;
use crate::timing::{await_index, in_turns, spreads_in_turns, time};

const CLIENTS: usize = 16;
const CALLS: usize = 8_000;
const MESSAGES: usize = 500;
const PEER_MODEL: &str = "tensorzero::model_name::mock";

const PEER_CONFIG: &str = r#"
gateway = { disable_pseudonymous_usage_analytics = true, observability = { enabled = false } }
[models.mock]
routing = ["mock"]
providers.mock = { type = "openai", api_base = "http://ADDRESS/v1", model_name = "gpt-5.2", api_key_location = "none" }
"#;
const PEER: &str = "import sys, tensorzero.tensorzero as t
gateway = t._start_http_gateway(config_file=sys.argv[1], clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False)
print('at', gateway.base_url, flush=True)
sys.stdin.read()";

/// One way to reach the model.
#[derive(Clone)]
struct Way {
    client: Client,
    path: String,
    body: String,
}

impl Way {
    fn new(client: Client, path: &str, model: &str) -> Self {
        Self {
            client,
            path: path.to_owned(),
            body: provider::request(model, false),
        }
    }

    fn call(&mut self) -> Duration {
        time(|| {
            self.client
                .send("POST", &self.path, &self.body)
                .unwrap()
                .ok()
        })
    }

    fn crowd(&self) -> Duration {
        time(|| {
            std::thread::scope(|scope| {
                for mut way in vec![self.clone(); CLIENTS] {
                    scope.spawn(move || (0..CALLS / CLIENTS).for_each(|_| _ = way.call()));
                }
            });
        })
    }
}

pub(crate) fn beside_tensorzero(table: &mut Table) {
    let address = provider::answering();
    let server = provider::gateway(&address, PII);
    let mut direct = Way::new(Client::new(&address, ""), PATH, MODEL);
    let mut wardkey = Way::new(server.client("support", "agent"), PATH, MODEL);
    let (process, mut peer) = start_peer(&server, &address);

    let [base, ours, theirs] = spreads_in_turns(
        40,
        100,
        [&mut || direct.call(), &mut || wardkey.call(), &mut || {
            peer.call()
        }],
    );
    table.add(
        "Model gateway, added to a call",
        Times(ours.above(base)),
        ("TensorZero", Times(theirs.above(base))),
        AtMost(1.0),
    );
    let [ours, theirs] = in_turns(
        3,
        1,
        [
            &mut || wardkey.crowd() + time(|| await_index(&mut server.admin())),
            &mut || {
                await_rest(&server);
                peer.crowd()
            },
        ],
    );
    let reference = ("TensorZero", Figure::rate(CALLS, theirs));
    table.add(
        "Model gateway, 16 clients",
        Figure::rate(CALLS, ours),
        reference,
        AtLeast(0.7),
    );
    // The peer ends when its input does.
    process.wait_with_output().unwrap();
}

/// The conversation has grown through the gateway, one step at a time, as a real one does.
pub(crate) fn late_in_a_conversation(table: &mut Table) {
    let address = provider::answering();
    let server = provider::gateway(&address, PII);
    let mut direct = Way::new(Client::new(&address, ""), PATH, MODEL);
    let mut wardkey = Way::new(server.client("support", "agent"), PATH, MODEL);
    let (process, mut peer) = start_peer(&server, &address);
    let text = prose(900);
    let question = || json!({ "role": "user", "content": format!("{} {text}", token()) });
    let mut history = Vec::new();
    while history.len() < MESSAGES {
        history.push(question());
        let reply = wardkey
            .client
            .post(PATH, &json!({ "model": MODEL, "messages": history }));
        history.push(reply["choices"][0]["message"].clone());
    }
    let step = |way: &mut Way, model| {
        let messages = Value::from_iter(history.iter().cloned().chain([question()]));
        way.body = json!({ "model": model, "messages": messages }).to_string();
        way.call()
    };
    let [base, ours, theirs] = spreads_in_turns(
        20,
        10,
        [
            &mut || step(&mut direct, MODEL),
            &mut || step(&mut wardkey, MODEL),
            &mut || step(&mut peer, PEER_MODEL),
        ],
    );
    table.add(
        "Added to a step after 500 messages",
        Times(ours.above(base)),
        ("TensorZero", Times(theirs.above(base))),
        AtMost(1.5),
    );
    process.wait_with_output().unwrap();
}

fn start_peer(server: &Server, provider: &str) -> (Child, Way) {
    std::fs::write(
        server.path("peer.toml"),
        PEER_CONFIG.replace("ADDRESS", provider),
    )
    .unwrap();
    let mut command = peers::python("python");
    command
        .args(["-c", PEER])
        .arg(server.path("peer.toml"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    command.env_clear().envs([
        ("TENSORZERO_DISABLE_PSEUDONYMOUS_USAGE_ANALYTICS", "1"),
        ("RUST_LOG", "error"),
    ]);
    let mut peer = command.spawn().unwrap();
    let mut lines = BufReader::new(peer.stdout.as_mut().unwrap()).lines();
    let base = lines
        .find_map(|line| Some(line.unwrap().strip_prefix("at http://")?.to_owned()))
        .unwrap();
    let (address, path) = base.split_at(base.find('/').unwrap());
    let path = format!("{path}/chat/completions");
    (
        peer,
        Way::new(Client::new(address, "none"), &path, PEER_MODEL),
    )
}
