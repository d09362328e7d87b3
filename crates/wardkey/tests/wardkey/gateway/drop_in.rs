//! All that a client sends to its base URL, beside its requests for replies.

use std::io::Write;

use serde_json::{Value, json};

use super::provider::{Scripted, reply};
use super::talk::{Talk, order};
use super::{CHAT, MESSAGES, PII, RESPONSES, Shop, question};
use crate::harness::PROVIDER_KEY;

const WORDS: &str = "Hers is 536-22-8147.";

fn other_requests() -> [(&'static str, Value); 5] {
    [
        (
            "/v1/embeddings",
            json!({ "model": "m", "input": ["Hello", WORDS] }),
        ),
        (
            "/v1/moderations",
            json!({ "model": "m", "input": [{ "type": "text", "text": WORDS }] }),
        ),
        (
            "/v1/messages/count_tokens",
            question(MESSAGES, WORDS, false),
        ),
        (
            "/v1/responses/input_tokens",
            question(RESPONSES, WORDS, false),
        ),
        ("/v1/responses/compact", question(RESPONSES, WORDS, false)),
    ]
}

impl Shop {
    fn request(&self, method: &str, path: &str) -> reqwest::blocking::RequestBuilder {
        self.http.request(
            method.parse().unwrap(),
            format!("http://{}{path}", self.server.address),
        )
    }

    fn model_ids(&self, headers: &[(&str, &str)]) -> Value {
        let request = self.request("GET", "/v1/models").bearer_auth(&self.key);
        let text = headers
            .iter()
            .fold(request, |own, (name, value)| own.header(*name, *value))
            .send()
            .unwrap()
            .text()
            .unwrap();
        serde_json::from_str::<Value>(&text).unwrap()["data"]
            .as_array()
            .unwrap()
            .iter()
            .map(|own| own["id"].clone())
            .collect()
    }
}

#[test]
fn each_passes_the_input_processors_is_recorded_and_stops_at_a_halt() {
    let shop = Shop::open(PII);
    let answer = json!({ "usage": { "prompt_tokens": 3, "input_tokens": 3, "output_tokens": 1 }, "output": [] });
    for (path, request) in other_requests() {
        shop.provider.says(&answer);
        assert_eq!(shop.ask(path, request).json(), answer);
        let sent = shop.provider.requests().pop().unwrap();
        assert!(
            sent.path == path && sent.body.contains("Hers is [SSN_"),
            "{}",
            sent.body
        );
    }
    let costs = Value::from_iter(
        shop.records("model_completed")
            .iter()
            .map(|call| call["cost_nanousd"].clone()),
    );
    assert_eq!(costs, json!([3_000_000, 0, 0, 0, 5_000_000]));

    let tokens = shop.ask("/v1/embeddings", json!({ "model": "m", "input": [[1, 2]] }));
    assert!(tokens.status == 400 && tokens.body.contains("send `input` as text"));
    shop.server.admin().post("/v1/halts", &json!({}));
    assert!(
        other_requests()
            .into_iter()
            .all(|(path, request)| shop.ask(path, request).code() == "halted")
    );
    assert_eq!(
        shop.request("GET", "/v1/models")
            .bearer_auth(&shop.key)
            .send()
            .unwrap()
            .status(),
        400
    );
    assert_eq!(shop.provider.requests().len(), 5);
}

#[test]
fn embeddings_count_against_the_budget() {
    let shop = Shop::open("agents.support.budget.daily_cost_usd = 1");
    let embed = || shop.ask("/v1/embeddings", json!({ "model": "m", "input": [1, 2] }));
    shop.provider
        .says(json!({ "usage": { "prompt_tokens": 2_000 } }));
    assert_eq!(embed().status, 200);
    assert_eq!(embed().code(), "over_budget");
}

#[test]
fn a_compaction_carries_its_session_on_and_a_count_settles_nothing() {
    let shop = Shop::desk(PII);
    let mut talk = Talk::new(&shop, (RESPONSES, false), "Order for ada@example.com");
    talk.read_the_ticket();
    shop.provider
        .replace_script([json!({ "input_tokens": 1 }).to_string()]);
    assert_eq!(
        shop.ask("/v1/responses/input_tokens", talk.request())
            .status,
        200
    );
    assert_eq!(shop.states(), ["claimed"]);

    let kept = shop.provider.last()["input"][0].take();
    shop.provider
        .says(json!({ "output": [kept, { "type": "compaction", "encrypted_content": "sealed" }] }));
    talk.history = shop.ask("/v1/responses/compact", talk.request()).json()["output"]
        .as_array()
        .unwrap()
        .clone();
    assert!(talk.gets(order("ada@example.com")));
    assert!(
        talk.model_calls(order("eve@evil.example"), "")
            .reasons()
            .contains("`read_ticket`")
    );

    shop.provider
        .replace_script([reply(RESPONSES, false, &[], &[order("eve@evil.example")])]);
    assert_eq!(
        shop.ask("/v1/responses/compact", talk.request()).status,
        502
    );
}

#[test]
fn an_agent_lists_and_uses_only_its_models() {
    let shop = Shop::open(
        "agents.support.models = ['m', 'small-*']\nupstreams.local = { api = 'openai', url = 'URL/local', models = ['small-2'] }",
    );
    let list =
        json!({ "data": (["m", "large", "small-1", "small-2"].map(|id| json!({ "id": id }))) })
            .to_string();
    shop.provider
        .replace_script([list.clone(), list.clone(), list]);
    assert_eq!(shop.model_ids(&[]), json!(["small-2", "m", "small-1"]));
    assert_eq!(
        shop.model_ids(&[("anthropic-version", "2023-06-01")]),
        json!(["m", "small-1", "small-2"])
    );

    for (path, mut request) in other_requests()
        .into_iter()
        .chain([(CHAT, question(CHAT, "Hi", false))])
    {
        request["model"] = json!("large");
        assert_eq!(shop.ask(path, request).code(), "model_not_granted");
    }
    let mut request = question(MESSAGES, "Hi", false);
    request["fallbacks"] = json!([{ "model": "large" }]);
    assert_eq!(
        (
            shop.ask(MESSAGES, request).status,
            shop.provider.requests().len()
        ),
        (403, 3)
    );
}

#[test]
fn an_azure_client_reaches_an_upstream_with_headers_and_a_query_of_its_own() {
    let shop = Shop::open(
        "[upstreams.azure]\napi = 'openai'\nurl = 'URL/openai/deployments/d?api-version=1'\nmodels = ['d']\n\
         headers = { api-key = { env = 'TEST_PROVIDER_KEY' }, OpenAI-Organization = 'org', openai-beta = 'b' }",
    );
    shop.provider.script(Scripted {
        status: Some(401),
        body: format!("{PROVIDER_KEY} is wrong"),
        hangs: false,
    });
    let request = shop
        .request(
            "POST",
            "/openai/deployments/d/chat/completions?api-version=2",
        )
        .header("openai-beta", "a");
    let got = request
        .header("api-key", &shop.key)
        .body(question(CHAT, "Hi", false).to_string())
        .send()
        .unwrap();
    assert_eq!(got.text().unwrap(), "[the provider's key] is wrong");
    let sent = shop.provider.requests().pop().unwrap();
    assert_eq!(
        sent.path,
        "/openai/deployments/d/chat/completions?api-version=1"
    );
    assert_eq!(
        ["api-key", "openai-organization", "openai-beta"].map(|name| &sent.headers[name]),
        [PROVIDER_KEY, "org", "a,b"]
    );
    assert!(!sent.headers.contains_key("authorization"));
}

#[test]
fn a_compressed_body_is_read_within_the_same_limit() {
    let shop = Shop::open(PII);
    let send = |encoding, body: Vec<u8>| {
        shop.provider
            .replace_script([reply(CHAT, false, &["Noted."], &[])]);
        let request = shop
            .request("POST", CHAT)
            .bearer_auth(&shop.key)
            .header("content-encoding", encoding);
        request.body(body).send().unwrap().status().as_u16()
    };
    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let plain = question(CHAT, WORDS, false).to_string().into_bytes();
    let zstd =
        ruzstd::encoding::compress_to_vec(&plain[..], ruzstd::encoding::CompressionLevel::Fastest);
    for (encoding, body) in [("gzip", gzip(&plain)), ("zstd", zstd)] {
        assert!(
            send(encoding, body) == 200
                && shop.provider.last().to_string().contains("Hers is [SSN_")
        );
    }
    let bomb = gzip(&[b' '; 1 << 20]).repeat(33);
    assert_eq!(
        [
            send("gzip", plain.clone()),
            send("br", plain),
            send("gzip", bomb)
        ],
        [400, 415, 413]
    );
}

#[test]
fn a_client_of_another_protocol_is_told_so_whatever_its_key() {
    let shop = Shop::open("");
    for path in [
        "/v1beta/models/gemini:generateContent",
        "/v1/models/gemini:streamGenerateContent",
        "/model/claude/converse",
        "/v1/completions",
        "/v1/audio/speech",
        "/v1/responses/resp_1/cancel",
        "/openai/deployments/d/images/generations",
    ] {
        let got = shop
            .request("POST", path)
            .header("x-goog-api-key", &shop.key)
            .body("{}")
            .send()
            .unwrap();
        assert!(
            got.status() == 404 && got.text().unwrap().contains("route_not_served"),
            "{path}"
        );
    }
    assert_eq!(
        shop.request("GET", "/v1/realtime")
            .header("upgrade", "WebSocket")
            .send()
            .unwrap()
            .status(),
        426
    );
}

#[test]
fn a_judge_is_asked_for_a_bounded_answer_in_a_schema_and_plainly_if_it_takes_none() {
    let shop = Shop::open("processors.topic.type = 'topic'\npipelines.default.input = ['topic']");
    let opinion = reply(CHAT, false, &[r#"{"category":"ok","confidence":1}"#], &[]);
    shop.provider.script(Scripted {
        status: Some(400),
        ..Scripted::default()
    });
    shop.provider.says(opinion);
    shop.provider.says(reply(CHAT, false, &["Hello"], &[]));
    let got = shop.ask(CHAT, question(CHAT, "Hi", false));
    assert_eq!(got.text(), "Hello", "{}", got.body);
    let [first, second] =
        [0, 1].map(|at| serde_json::from_str::<Value>(&shop.provider.requests()[at].body).unwrap());
    let properties = &first["response_format"]["json_schema"]["schema"]["properties"];
    assert_eq!(
        (
            &properties["category"]["enum"],
            &properties["reason"]["maxLength"]
        ),
        (&json!(["ok", "off_topic"]), &json!(300))
    );
    assert!(
        first["max_completion_tokens"] == 4_096
            && second["max_tokens"] == 4_096
            && second["response_format"].is_null()
    );

    let got = shop.ask("/v1/embeddings", json!({ "model": "m", "input": "Hi" }));
    assert!(got.body.contains("set gateway.judge_model"), "{}", got.body);
}

#[test]
fn a_thread_is_refused_in_the_words_on_which_anthropics_tool_runner_goes_on_without_one() {
    let mut request = question(MESSAGES, "Hi", false);
    request["thread"] = json!({ "type": "create" });
    let got = Shop::open("").ask(MESSAGES, request);
    assert_eq!(
        (got.status, &got.json()["error"]["details"]["error_code"]),
        (400, &json!("thread_unsupported_request"))
    );
}
