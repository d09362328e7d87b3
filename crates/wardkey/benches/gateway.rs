//! Times what the gateway adds to a model call, with PII guards on and its evidence written.
//!
//! `cargo bench --bench gateway` runs it. With `TENSORZERO_PYTHON` set to a Python that has the package
//! `tensorzero`, that gateway is timed beside it. `docs/performance.md` has the method and the figures.

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a benchmark that breaks should stop")]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/wardkey/harness.rs"]
mod harness;
mod timing;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use harness::{Client, Server};
use serde_json::{Value, json};
use timing::{median, peak_memory, time};

const ROUNDS: usize = 40;
const SAMPLES_PER_ROUND: usize = 100;
const CLIENTS: usize = 16;
const REQUESTS_PER_CLIENT: usize = 1_000;
const MODEL: &str = "gpt-5.2";
const STREAM_CHUNKS: usize = 2_000;

const CONFIG: &str = r#"
upstreams.mock = { api = "openai", url = "URL" }
processors.pii.type = "pii"
pipelines.default = { input = ["pii"], tool_result = ["pii"], output_stream = ["pii"] }
"#;
const PEER_CONFIG: &str = r#"
gateway = { disable_pseudonymous_usage_analytics = true, observability = { enabled = false } }
[models.mock]
routing = ["mock"]
providers.mock = { type = "openai", api_base = "URL", model_name = "gpt-5.2", api_key_location = "none" }
"#;
const PEER: &str = "import sys, tensorzero.tensorzero as t
gateway = t._start_http_gateway(config_file=sys.argv[1], clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False)
print('at', gateway.base_url, flush=True)
sys.stdin.read()";

/// One way to reach the model.
struct Way {
    name: &'static str,
    client: Client,
    path: String,
    body: String,
}

impl Way {
    fn new(name: &'static str, client: Client, path: &str, model: &str) -> Self {
        let system = "You are the support agent of a shop that sells laptops. Be brief and polite.";
        let user =
            "Hello, I ordered a laptop on 3 March and it has not come. Write to me at ada@example.com.";
        let messages = json!([{ "role": "system", "content": system }, { "role": "user", "content": user }]);
        Self {
            name,
            client,
            path: format!("{path}/chat/completions"),
            body: json!({ "model": model, "messages": messages }).to_string(),
        }
    }

    fn call(&self, client: &mut Client) {
        client.send("POST", &self.path, &self.body).unwrap().ok();
    }
}

fn main() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (url, whole, stream) =
        (format!("http://{address}/v1"), whole_reply().leak(), streamed_reply().leak());
    let (whole, stream): (&str, &str) = (whole, stream);
    let provider = move |body: String| async move {
        (
            [("content-type", "application/json")],
            if body.contains("\"stream\":true") { stream } else { whole },
        )
    };
    runtime.spawn(axum::serve(listener, axum::Router::new().fallback(provider)).into_future());

    let server = Server::start(&CONFIG.replace("URL", &url));
    let mut ways = vec![
        Way::new("direct", Client::new(&address, ""), "/v1", MODEL),
        Way::new("Wardkey", server.client("support", "agent"), "/v1", MODEL),
    ];
    let peer =
        std::env::var("TENSORZERO_PYTHON").ok().map(|python| start_peer(&python, &server, &url, &mut ways));

    println!("{:<12}{:>12}{:>12}{:>24}", "", "median", "added", format!("a second, {CLIENTS} clients"));
    let medians = measure(&ways);
    for (way, median) in ways.iter().zip(&medians) {
        let (all, added) =
            (median.as_secs_f64() * 1e3, median.saturating_sub(medians[0]).as_secs_f64() * 1e3);
        println!("{:<12}{all:>9.3} ms{added:>9.3} ms{:>24.0}", way.name, throughput(way));
    }
    let (http, url) = (
        reqwest::blocking::Client::builder().no_proxy().build().unwrap(),
        format!("http://{}", server.address),
    );
    let body = ways[1].body.replacen('{', "{\"stream\":true,", 1);
    let request =
        || http.post(format!("{url}{}", ways[1].path)).bearer_auth(&ways[1].client.key).body(body.clone());
    let read = || assert!(request().send().unwrap().text().unwrap().ends_with("[DONE]\n\n"));
    let streamed = median((0..21).map(|_| time(read)).collect()).as_secs_f64() * 1e3;
    println!(
        "A stream of {STREAM_CHUNKS} chunks through Wardkey: {streamed:.1} ms. Its peak memory: {}",
        peak_memory(&server)
    );
    // The peer ends when its input does.
    peer.into_iter().for_each(|peer| drop(peer.wait_with_output()));
}

/// The ways take turns, so that a busy moment of the machine falls on all alike.
fn measure(ways: &[Way]) -> Vec<Duration> {
    let mut runs = Vec::from_iter(ways.iter().map(|way| (way, way.client.clone(), Vec::new())));
    for _ in 0..ROUNDS {
        for (way, client, times) in &mut runs {
            times.extend((0..SAMPLES_PER_ROUND).map(|_| time(|| way.call(client))));
        }
    }
    runs.into_iter().map(|(.., times)| median(times)).collect()
}

fn throughput(way: &Way) -> f64 {
    let spent = time(|| {
        std::thread::scope(|scope| {
            for mut client in vec![way.client.clone(); CLIENTS] {
                scope.spawn(move || (0..REQUESTS_PER_CLIENT).for_each(|_| way.call(&mut client)));
            }
        });
    });
    (CLIENTS * REQUESTS_PER_CLIENT) as f64 / spent.as_secs_f64()
}

fn start_peer(python: &str, server: &Server, url: &str, ways: &mut Vec<Way>) -> Child {
    std::fs::write(server.path("peer.toml"), PEER_CONFIG.replace("URL", url)).unwrap();
    let mut command = Command::new(python);
    command.args(["-c", PEER]).arg(server.path("peer.toml")).stdin(Stdio::piped()).stdout(Stdio::piped());
    command
        .env_clear()
        .envs([("TENSORZERO_DISABLE_PSEUDONYMOUS_USAGE_ANALYTICS", "1"), ("RUST_LOG", "error")]);
    let mut peer = command.spawn().unwrap();
    let mut lines = BufReader::new(peer.stdout.as_mut().unwrap()).lines();
    let base = lines.find_map(|line| Some(line.unwrap().strip_prefix("at http://")?.to_owned())).unwrap();
    let (address, path) = base.split_at(base.find('/').unwrap());
    ways.push(Way::new("TensorZero", Client::new(address, "none"), path, "tensorzero::model_name::mock"));
    peer
}

fn envelope(choice: Value) -> Value {
    json!({ "id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": MODEL, "choices": [choice] })
}

fn whole_reply() -> String {
    let content = "I am sorry for the wait. Your order left us on 5 March; call +1 415 555 0132 if it is not there by Friday.";
    let mut reply = envelope(
        json!({ "index": 0, "message": { "role": "assistant", "content": content }, "finish_reason": "stop" }),
    );
    reply["usage"] = json!({ "prompt_tokens": 50, "completion_tokens": 30, "total_tokens": 80 });
    reply.to_string()
}

fn streamed_reply() -> String {
    let words = ["The", " parcel", " left", " on", " Tuesday", "."].into_iter().cycle().take(STREAM_CHUNKS);
    let choices =
        words.map(|word| json!({ "index": 0, "delta": { "content": word }, "finish_reason": null }));
    let choices = choices.chain([json!({ "index": 0, "delta": {}, "finish_reason": "stop" })]);
    choices.map(|choice| format!("data: {}\n\n", envelope(choice))).collect::<String>() + "data: [DONE]\n\n"
}
