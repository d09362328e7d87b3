//! Times what the MCP gateway adds to a call, beside a guarded action on the action API.
//!
//! `cargo bench --bench mcp` runs it. `docs/performance.md` has the method and the figures.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a benchmark that breaks should stop"
)]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/wardkey/harness.rs"]
mod harness;
mod timing;

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use harness::{Client, Server, refund, run, token};
use serde_json::{Value, json};
use timing::{median, peak_memory, time};

const ROUNDS: usize = 40;
const SAMPLES_PER_ROUND: usize = 50;
/// With this argument, the benchmark's own program is the server on stdio.
const AS_SERVER: &str = "--as-server";

const CONFIG: &str = r#"
agents.support = { authority.limit_usd = 100, budget.tool_calls = 1000000 }
rules = [
    { id = "small", tools = ["*refund"], when = "args.amount > 0 && args.amount <= 20", then = "allow" },
    { id = "limit", tools = ["*refund"], when = "args.amount > authority.limit_usd", then = "deny" },
]
mcp.pipe = { command = ['PROGRAM', "--as-server"], env.KEY.env = "TEST_PROVIDER_KEY" }
mcp.port = { url = "URL", headers.Authorization.env = "TEST_PROVIDER_KEY" }
"#;

fn main() {
    if std::env::args().any(|argument| argument == AS_SERVER) {
        return std::io::stdin()
            .lines()
            .filter_map(|line| answer(&line.unwrap()))
            .for_each(|line| println!("{line}"));
    }
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let (address, program) = (
        listener.local_addr().unwrap().to_string(),
        std::env::current_exe().unwrap(),
    );
    let router = axum::Router::new().route(
        "/mcp",
        axum::routing::post(async |body: String| answer(&body).unwrap_or_default()),
    );
    runtime.spawn(axum::serve(listener, router).into_future());

    let entry = format!(
        "output = 'trusted'\nonce = 'args.order'\nschema = '{}'",
        schema()
    );
    let tools = ["refund", "pipe_refund", "port_refund"]
        .map(|name| format!("[tools.{name}]\n{entry}\n"))
        .concat();
    let config = CONFIG
        .replace("PROGRAM", program.to_str().unwrap())
        .replace("URL", &format!("http://{address}/mcp"));
    let server = Server::start(&(config + &tools));
    let (mut agent, mut port) = (server.client("support", "agent"), Client::new(&address, ""));
    let mut child = Command::new(program)
        .arg(AS_SERVER)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut output) = (
        child.stdin.take().unwrap(),
        BufReader::new(child.stdout.take().unwrap()).lines(),
    );
    let mut pipe = move |request: &Value| {
        input.write_all(format!("{request}\n").as_bytes()).unwrap();
        serde_json::from_str(&output.next().unwrap().unwrap()).unwrap()
    };

    // They take turns, so that a busy moment of the machine falls on all alike.
    let [
        mut action,
        mut direct_pipe,
        mut via_pipe,
        mut direct_port,
        mut via_port,
    ] = [const { Vec::new() }; 5];
    for _ in 0..ROUNDS {
        let proposals = Vec::from_iter((0..SAMPLES_PER_ROUND).map(|_| refund(15)));
        action.extend(
            proposals
                .iter()
                .map(|proposal| time(|| run(&mut agent, proposal))),
        );
        direct_pipe.extend(calls("refund", &mut pipe));
        via_pipe.extend(calls("pipe_refund", |request| agent.post("/mcp", request)));
        direct_port.extend(calls("refund", |request| port.post("/mcp", request)));
        via_port.extend(calls("port_refund", |request| agent.post("/mcp", request)));
    }
    drop(pipe);
    child.wait().unwrap();

    let millis = |times| median(times).as_secs_f64() * 1e3;
    let action = millis(action);
    println!("a guarded action on the action API: {action:.3} ms");
    for (name, direct, via) in [
        ("stdio", direct_pipe, via_pipe),
        ("HTTP", direct_port, via_port),
    ] {
        let added = millis(via) - millis(direct);
        println!(
            "added to a call of a server on {name}: {added:.3} ms, {:.2}x",
            added / action
        );
    }
    println!("peak memory: {}", peak_memory(&server));
}

fn calls(tool: &str, mut send: impl FnMut(&Value) -> Value) -> Vec<std::time::Duration> {
    let call = |_| {
        let params = json!({ "name": tool, "arguments": { "order": token(), "amount": 15 } });
        let request =
            json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        time(|| assert_eq!(send(&request)["result"]["isError"], false))
    };
    (0..SAMPLES_PER_ROUND).map(call).collect()
}

fn schema() -> Value {
    let properties = json!({ "order": { "type": "string" }, "amount": { "type": "number" } });
    json!({ "type": "object", "required": ["order", "amount"], "properties": properties })
}

/// A server that answers at once.
fn answer(request: &str) -> Option<String> {
    let request: Value = serde_json::from_str(request).unwrap();
    let result = match request["method"].as_str()? {
        "initialize" => json!({ "protocolVersion": "2025-11-25", "capabilities": { "tools": {} } }),
        "tools/list" => json!({ "tools": [{ "name": "refund", "inputSchema": schema() }] }),
        _ => json!({ "content": [{ "type": "text", "text": "re_1" }], "isError": false }),
    };
    Some(json!({ "jsonrpc": "2.0", "id": request.get("id")?, "result": result }).to_string())
}
