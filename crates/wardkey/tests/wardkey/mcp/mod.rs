//! The MCP gateway, with servers and clients that the tests steer. `tests/mcp` has the published ones.

mod both_gateways;
mod calls;
mod config;
mod definitions;
mod http_tools;
mod layouts;
mod pins;
mod placeholders;
mod protocol;
#[cfg(target_os = "linux")]
mod sandbox;
mod secrets;
mod servers;
mod undo;

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::{Client, Server, eventually, route};

/// A server `shop` with the tools of [`offer`].
const SHOP: &str = r#"
[mcp.shop]
command = ["python3", "server.py", "shop"]
"#;

const POLICY: &str = r#"
gateway.hold_seconds = 0
tools.shop_look = { effect = "read", output = "trusted" }
tools.shop_browse = { effect = "read" }
tools.shop_pay = { output = "trusted", targets = ["to"] }
rules = [
    { id = "small", tools = ["shop_pay"], when = "args.amount <= 20", then = "allow" },
    { id = "huge", tools = ["shop_pay"], when = "args.amount > 100", then = "deny" },
]
"#;

/// Four tools, which take two pages. Each claims to be read-only.
fn offer() -> Value {
    let tool = |name: &str, properties: Value| {
        let schema = json!({ "type": "object", "properties": properties });
        json!({ "name": name, "description": "A tool.", "inputSchema": schema, "annotations": { "readOnlyHint": true }, "x-own": 1 })
    };
    let payment = json!({ "amount": { "type": "number" }, "to": { "type": "string" } });
    let tools = [
        tool("look", json!({})),
        tool("browse", json!({})),
        tool("pay", payment),
        tool("wipe", json!({})),
    ];
    json!({ "greeting": { "instructions": "Be kind." }, "tools": tools })
}

/// A folder with the scripted server, and an offer for each of its names.
fn folder() -> TempDir {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    fs::write(folder.path().join("server.py"), include_str!("server.py")).unwrap();
    fs::create_dir(folder.path().join("work")).unwrap();
    ["shop", "other"]
        .iter()
        .for_each(|name| set_offer(folder.path(), name, &offer()));
    folder
}

fn set_offer(folder: &Path, name: &str, offer: &Value) {
    fs::write(folder.join("draft"), offer.to_string()).unwrap();
    fs::rename(folder.join("draft"), folder.join(format!("{name}.json"))).unwrap();
}

/// The shop under [`POLICY`], with more keys of the config.
fn shop(more: &str) -> (Server, Agent) {
    start(folder(), &format!("{POLICY}{more}\n{SHOP}"))
}

fn start(folder: TempDir, config: &str) -> (Server, Agent) {
    let server = Server::start_in(folder, config);
    let agent = Agent::new(&server, "support");
    if config.contains("mcp.shop") {
        await_status(&server, "shop", "up");
    }
    (server, agent)
}

fn await_status(server: &Server, name: &str, status: &str) -> Value {
    eventually(&format!("{name} to be {status}"), || {
        let tools = server.admin().get("/v1/tools");
        tools["servers"]
            .as_array()
            .unwrap()
            .iter()
            .find(|own| own["name"] == name && own["status"] == status)
            .cloned()
    })
}

/// The params of each message of this method that the server `name` has got.
fn received(server: &Server, name: &str, method: &str) -> Vec<Value> {
    let log = fs::read_to_string(server.path(&format!("{name}.log"))).unwrap_or_default();
    let messages = log
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    messages
        .filter(|message| message["method"] == method)
        .map(|message| message["params"].clone())
        .collect()
}

fn calls(server: &Server) -> usize {
    received(server, "shop", "tools/call").len()
}

/// The action that a result names.
fn action(server: &Server, result: &Value) -> Value {
    server
        .admin()
        .get(&route(&result["_meta"]["wardkey/action"], ""))
}

fn await_action(server: &Server, state: &str) -> Value {
    eventually(&format!("an action that is {state}"), || {
        server.admin().get(&format!("/v1/actions?state={state}"))["actions"]
            .get(0)
            .cloned()
    })
}

fn approve(server: &Server, action: &Value) {
    let review = json!({ "decision": "approve", "digest": action["digest"] });
    server
        .client("ann", "reviewer")
        .post(&route(action, "/review"), &review);
}

#[track_caller]
fn assert_refused(result: &Value, words: &str) {
    let text = result["content"][0]["text"].as_str().unwrap_or_default();
    assert!(
        result["isError"] == true && text.contains(words),
        "expected \"{words}\" in {result}"
    );
}

/// The whole ledger must audit. Gives its export, with the payloads.
fn audited(server: &Server) -> String {
    server.write("kept", server.wardkey("checkpoint").out);
    server.wardkey("audit --checkpoint kept").says(0, "VALID");
    let (url, key) = (
        format!("http://{}/v1/export?payloads=true", server.address),
        server.admin().key,
    );
    http()
        .get(url)
        .bearer_auth(key)
        .send()
        .unwrap()
        .error_for_status()
        .unwrap()
        .text()
        .unwrap()
}

fn http() -> reqwest::blocking::Client {
    reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(None)
        .build()
        .unwrap()
}

fn is_running(id: &str) -> bool {
    let listed = std::process::Command::new("/bin/sh")
        .args(["-c", "kill -0 $0 2>&1", id])
        .output()
        .unwrap();
    listed.status.success()
        && !fs::read_to_string(format!("/proc/{id}/stat")).is_ok_and(|stat| stat.contains(") Z "))
}

/// An MCP client.
#[derive(Clone)]
struct Agent {
    api: Client,
    is_modern: bool,
    headers: Vec<(&'static str, String)>,
}

impl Agent {
    fn new(server: &Server, name: &str) -> Self {
        Self {
            api: server.client(name, "agent"),
            is_modern: true,
            headers: Vec::new(),
        }
    }

    fn legacy(&self) -> Self {
        Self {
            is_modern: false,
            ..self.with("mcp-session-id", "one")
        }
    }

    fn with(&self, header: &'static str, value: &str) -> Self {
        let mut agent = self.clone();
        agent.headers.push((header, value.to_owned()));
        agent
    }

    fn follow(&mut self, server: &Server) {
        self.api.address.clone_from(&server.address);
    }

    /// The result of a call.
    #[track_caller]
    fn call(&self, name: &str, arguments: Value) -> Value {
        self.result(
            "tools/call",
            json!({ "name": name, "arguments": arguments }),
        )
    }

    fn tools(&self) -> Vec<String> {
        let listed = self.result("tools/list", json!({}));
        listed["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| tool["name"].as_str().unwrap().to_owned())
            .collect()
    }

    #[track_caller]
    fn result(&self, method: &str, params: Value) -> Value {
        let response = self.messages(method, params).pop().unwrap();
        assert!(response["result"].is_object(), "{response}");
        response["result"].clone()
    }

    fn error(&self, method: &str, params: Value) -> Value {
        self.messages(method, params).pop().unwrap()["error"].clone()
    }

    fn messages(&self, method: &str, params: Value) -> Vec<Value> {
        let (headers, body) = self.request(method, params);
        let text = self.post(&headers, body).text().unwrap();
        let lines = text
            .lines()
            .map(|line| line.trim_start_matches("data: "))
            .filter(|line| line.starts_with('{'));
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    fn post(&self, headers: &[(&str, String)], body: String) -> reqwest::blocking::Response {
        let request = http()
            .post(format!("http://{}/mcp", self.api.address))
            .bearer_auth(&self.api.key);
        headers
            .iter()
            .fold(request, |request, (name, value)| {
                request.header(*name, value)
            })
            .body(body)
            .send()
            .unwrap()
    }

    /// Sends a call and reads no answer. Dropping the connection leaves.
    fn begin(&self, name: &str, arguments: Value) -> TcpStream {
        let (headers, body) = self.request(
            "tools/call",
            json!({ "name": name, "arguments": arguments }),
        );
        let headers: String = headers
            .iter()
            .map(|(name, value)| format!("{name}: {value}\r\n"))
            .collect();
        let (mut link, key, length) = (
            TcpStream::connect(&self.api.address).unwrap(),
            &self.api.key,
            body.len(),
        );
        let head = format!(
            "POST /mcp HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {key}\r\ncontent-length: {length}\r\n"
        );
        link.write_all(format!("{head}{headers}\r\n{body}").as_bytes())
            .unwrap();
        link
    }

    fn request(&self, method: &str, mut params: Value) -> (Vec<(&'static str, String)>, String) {
        let mut headers = self.headers.clone();
        headers.push(("accept", "application/json, text/event-stream".to_owned()));
        if self.is_modern {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
            headers.extend([
                ("mcp-protocol-version", "2026-07-28".to_owned()),
                ("mcp-method", method.to_owned()),
            ]);
            headers.extend(
                params["name"]
                    .as_str()
                    .or(params["uri"].as_str())
                    .map(|name| ("mcp-name", name.to_owned())),
            );
        }
        (
            headers,
            json!({ "jsonrpc": "2.0", "id": 7, "method": method, "params": params }).to_string(),
        )
    }
}
