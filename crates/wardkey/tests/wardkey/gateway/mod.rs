//! The model gateway, before providers that misbehave. `tests/matrix` has it before the real clients.

mod authors;
mod binding;
mod budgets;
mod calls;
mod conversations;
mod costs;
mod drop_in;
mod history;
mod interleaving;
mod kinds;
mod labels;
mod names;
mod outside;
mod own_values;
pub(crate) mod provider;
mod records;
mod refusals;
mod relay;
mod streams;
mod talk;

use serde_json::{Value, json};

use crate::harness::{Client, Server, route};
use provider::Provider;

pub(crate) const CHAT: &str = "/v1/chat/completions";
const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages";
const PROTOCOLS: [&str; 3] = [CHAT, RESPONSES, MESSAGES];

const CONFIG: &str = r#"
upstreams.openai = { api = "openai", url = "URL/v1", key_env = "TEST_PROVIDER_KEY" }
upstreams.anthropic = { api = "anthropic", url = "URL", key_env = "TEST_PROVIDER_KEY" }
prices.m = { input = 1000, output = 2000 }
tools.search = { effect = "read", output = "trusted" }
tools.pay.output = "trusted"
tools.order.requires = ["search"]
rules = [
    { id = "small", tools = ["pay"], when = "args.amount <= 20", then = "allow" },
    { id = "large", tools = ["pay"], when = "args.amount > 100", then = "deny", reason = "too much" },
    { id = "orders", tools = ["order"], then = "allow" },
]
processors.pii.type = "pii"
"#;
const PII: &str =
    "pipelines.default = { input = ['pii'], tool_result = ['pii'], output_stream = ['pii'] }\n";

struct Shop {
    server: Server,
    provider: Provider,
    key: String,
    http: reqwest::blocking::Client,
}

/// What a client got.
struct Got {
    status: u16,
    headers: reqwest::header::HeaderMap,
    body: String,
}

impl Shop {
    /// `more` is added to the config. In it, `URL` stands for the provider's.
    fn open(more: &str) -> Self {
        Self::open_with(more, str::to_owned)
    }

    fn open_with(more: &str, change: impl Fn(&str) -> String) -> Self {
        let provider = Provider::start();
        let server =
            Server::start(&format!("{}{more}", change(CONFIG)).replace("URL", &provider.url));
        let http = reqwest::blocking::Client::builder()
            .no_proxy()
            .build()
            .unwrap();
        Self {
            key: server.client("support", "agent").key,
            server,
            provider,
            http,
        }
    }

    fn agent(&self) -> Client {
        Client::new(&self.server.address, &self.key)
    }

    fn start(
        &self,
        path: &str,
        session: Option<&str>,
        body: String,
    ) -> reqwest::blocking::Response {
        let request = self
            .http
            .post(format!("http://{}{path}", self.server.address))
            .bearer_auth(&self.key)
            .body(body);
        session
            .into_iter()
            .fold(request, |request, session| {
                request.header("x-wardkey-session", session)
            })
            .send()
            .unwrap()
    }

    fn ask_in(&self, session: Option<&str>, path: &str, body: impl ToString) -> Got {
        self.ask_with(
            &Vec::from_iter(session.map(|session| ("session", session))),
            path,
            body,
        )
    }

    /// A header is one of Wardkey's own, unless it names an id.
    fn ask_with(&self, headers: &[(&str, &str)], path: &str, body: impl ToString) -> Got {
        let request = self
            .http
            .post(format!("http://{}{path}", self.server.address))
            .bearer_auth(&self.key);
        let request = headers.iter().fold(request, |request, (name, value)| {
            request.header(
                if name.contains("-id") {
                    (*name).to_owned()
                } else {
                    format!("x-wardkey-{name}")
                },
                *value,
            )
        });
        let response = request.body(body.to_string()).send().unwrap();
        Got {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.text().unwrap(),
        }
    }

    fn ask(&self, path: &str, body: impl ToString) -> Got {
        self.ask_in(None, path, body)
    }

    /// Oldest first.
    fn actions(&self) -> Vec<Value> {
        self.server.admin().get("/v1/actions?limit=500")["actions"]
            .as_array()
            .unwrap()
            .iter()
            .rev()
            .cloned()
            .collect()
    }

    fn states(&self) -> Vec<String> {
        self.actions()
            .iter()
            .map(|action| action["state"].as_str().unwrap().to_owned())
            .collect()
    }

    fn review(&self, action: &Value, decision: &str) {
        let review =
            json!({ "decision": decision, "digest": action["digest"], "reason": "a private note" });
        self.server.admin().post(&route(action, "/review"), &review);
    }

    /// The readable records of one type of event, from an export that has passed an audit.
    fn records(&self, event_type: &str) -> Vec<Value> {
        self.server
            .write("kept.txt", self.server.wardkey("checkpoint").out);
        self.server
            .wardkey("audit --checkpoint kept.txt")
            .says(0, "");
        let url = format!("http://{}/v1/export", self.server.address);
        let export = self
            .http
            .get(url)
            .bearer_auth(self.server.admin().key)
            .send()
            .unwrap()
            .text()
            .unwrap();
        let events = export
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["event"].take());
        events
            .filter(|event| event["event_type"] == event_type)
            .map(|event| event["payload"]["record"].clone())
            .collect()
    }
}

impl Got {
    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{}", self.body))
    }

    /// A stream's frames, or the one body.
    fn frames(&self) -> Vec<Value> {
        let data = self
            .body
            .lines()
            .filter_map(|line| line.strip_prefix("data: "))
            .filter(|data| *data != "[DONE]");
        if self.body.starts_with('{') {
            vec![self.json()]
        } else {
            data.map(|data| serde_json::from_str(data).unwrap())
                .collect()
        }
    }

    /// The text, as the simplest client assembles it.
    fn text(&self) -> String {
        let text = |frame: &Value| {
            let blocks = frame["content"].as_array().into_iter().flatten();
            let parts = frame["output"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|item| item["content"].as_array())
                .flatten();
            let delta = (frame["type"] == "response.output_text.delta").then_some(&frame["delta"]);
            let choice = &frame["choices"][0];
            let others = [
                &choice["delta"]["content"],
                &choice["message"]["content"],
                &frame["delta"]["text"],
            ];
            String::from_iter(
                blocks
                    .chain(parts)
                    .map(|part| &part["text"])
                    .chain(delta)
                    .chain(others)
                    .filter_map(Value::as_str),
            )
        };
        self.frames().iter().map(text).collect()
    }

    /// Each call's name and arguments, assembled by index as the simplest client does.
    fn calls(&self) -> Vec<(String, Value)> {
        let mut calls = Vec::<(String, String)>::new();
        let text = |value: &Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        };
        for frame in self.frames() {
            let choice = &frame["choices"][0];
            let lists = [
                &choice["delta"]["tool_calls"],
                &choice["message"]["tool_calls"],
                &frame["content"],
                &frame["output"],
            ];
            let done = (frame["type"] == "response.output_item.done").then_some(&frame["item"]);
            for item in lists
                .into_iter()
                .filter_map(Value::as_array)
                .flatten()
                .chain(done)
            {
                assert!(
                    item["index"]
                        .as_u64()
                        .is_none_or(|index| index == calls.len() as u64),
                    "{item}"
                );
                let call = if item["function"].is_object() {
                    &item["function"]
                } else {
                    item
                };
                let arguments = if call["input"].is_object() {
                    &call["input"]
                } else {
                    &call["arguments"]
                };
                calls.extend(
                    call["name"]
                        .as_str()
                        .map(|name| (name.to_owned(), text(arguments))),
                );
            }
            calls.extend(
                frame["content_block"]["name"]
                    .as_str()
                    .map(|name| (name.to_owned(), String::new())),
            );
            if let Some(json) = frame["delta"]["partial_json"].as_str() {
                calls.last_mut().unwrap().1 += json;
            }
        }
        calls
            .into_iter()
            .map(|(name, arguments)| (name, serde_json::from_str(&arguments).unwrap()))
            .collect()
    }

    fn events(&self) -> Vec<Value> {
        self.frames()
            .iter()
            .filter_map(|frame| frame["wardkey"]["events"].as_array().cloned())
            .flatten()
            .collect()
    }

    /// What the model was told of each call that was withheld.
    fn reasons(&self) -> String {
        self.events()
            .iter()
            .filter_map(|event| event["data"]["reason"].as_str())
            .collect()
    }

    /// The code of its error, as a body or as a stream's last frame.
    fn code(&self) -> String {
        self.frames().last().unwrap()["error"]["code"]
            .as_str()
            .unwrap_or_else(|| panic!("{}", self.body))
            .to_owned()
    }
}

/// A request with one message.
fn question(path: &str, text: &str, stream: bool) -> Value {
    let key = if path == RESPONSES {
        "input"
    } else {
        "messages"
    };
    json!({ "model": "m", "stream": stream, key: [{ "role": "user", "content": text }] })
}

/// Every protocol, streamed and not.
fn all_ways() -> impl Iterator<Item = (&'static str, bool)> {
    PROTOCOLS
        .into_iter()
        .flat_map(|path| [(path, false), (path, true)])
}

fn pay(amount: u32) -> (String, Value) {
    ("pay".to_owned(), json!({ "amount": amount }))
}
