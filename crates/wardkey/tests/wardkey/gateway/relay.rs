//! What passes untouched, what is refused, and the evidence of both.

use std::io::Read;

use serde_json::json;
use wardkey_evidence::Hash;

use super::provider::{Scripted, reply};
use super::{CHAT, MESSAGES, PII, RESPONSES, Shop, all_ways, question};
use crate::harness::{Client, PROVIDER_KEY, eventually};

#[test]
fn unknown_fields_images_and_signed_blocks_keep_their_bytes_beside_a_redaction() {
    let shop = Shop::open(PII);
    let schema = r#"{"properties":{"z":{"const":12345678901234567890123},"a":{"const":1.10}}}"#;
    let thinking = r#"{"type":"thinking","thinking":"ada@example.com \u00e9","signature":"c2ln"}"#;
    let image =
        r#"{"type":"image","source":{"data":"NDExMQ=="},"cache_control":{"type":"ephemeral"}}"#;
    let request = format!(
        r#"{{"model":"m","novel":[1e400],"tools":[{{"name":"pay","input_schema":{schema}}}],"messages":[{{"role":"assistant","content":[{thinking}]}},{{"role":"user","content":[{image},{{"type":"text","text":"I am ada@example.com","x":1}}]}}]}}"#
    );
    let answer = format!(
        r#"{{"novel":0.10,"content":[{thinking},{{"type":"text","text":"Hi","x":1}}],"stop_reason":"end_turn"}}"#
    );
    shop.provider.says(&answer);
    let got = shop.ask(MESSAGES, &request).body;
    assert_eq!(
        got.split_once(r#","wardkey":"#).unwrap().0,
        answer.strip_suffix('}').unwrap()
    );

    let sent = shop.provider.requests().pop().unwrap();
    let placeholder = format!("[EMAIL_{:.9}", sent.body.split_once("[EMAIL_").unwrap().1);
    assert_eq!(
        sent.body,
        request.replace("I am ada@example.com", &format!("I am {placeholder}"))
    );
    assert_eq!(
        (sent.path.as_str(), &sent.headers["x-api-key"]),
        (MESSAGES, &PROVIDER_KEY.parse().unwrap())
    );
    assert!(!format!("{:?}", sent.headers).contains(&shop.key));
}

#[test]
fn a_providers_error_passes_without_its_key_and_a_redirect_is_not_followed() {
    let shop = Shop::open("");
    for (path, stream) in all_ways() {
        shop.provider.script(Scripted {
            status: Some(429),
            body: format!("slow down, {PROVIDER_KEY}"),
            hangs: false,
        });
        let got = shop.ask(path, question(path, "Hi", stream));
        assert_eq!(
            (got.status, got.body.as_str()),
            (429, "slow down, [the provider's key]")
        );
        assert!(got.headers["retry-after"] == "7" && !got.headers.contains_key("set-cookie"));
    }
    shop.provider.script(Scripted {
        status: Some(307),
        ..Scripted::default()
    });
    assert_eq!(shop.ask(CHAT, question(CHAT, "Hi", false)).status, 502);
    assert_eq!(shop.provider.requests().len(), 7);
    assert!(
        shop.records("model_completed")
            .iter()
            .all(|call| call["ending"] == "failed" && call["cost_nanousd"].is_null())
    );
    assert!(!shop.server.read("log").contains(PROVIDER_KEY));
}

#[test]
fn what_the_gateway_could_not_see_is_refused_before_the_provider_is_called() {
    let shop = Shop::open("");
    let cases = [
        (CHAT, r#"{"model":"m","n":2}"#, "leave `n` out"),
        (
            CHAT,
            r#"{"model":"m","functions":[]}"#,
            "send them as `tools`",
        ),
        (
            CHAT,
            r#"{"model":"m","messages":[{"role":"user","content":"a","content":"b"}]}"#,
            "a repeated key",
        ),
        (
            CHAT,
            r#"{"model":"m","messages":[{"role":"user","content":{"text":"a"}}]}"#,
            "`content` has the wrong type",
        ),
        (
            CHAT,
            r#"{"model":"m","messages":[{"role":"User","content":"a"}]}"#,
            "`role` is none of",
        ),
        (CHAT, r#"{"messages":[]}"#, "give `model` a name"),
        (MESSAGES, "[]", "not one JSON object"),
        (RESPONSES, r#"{"model":"m","background":true}"#, "stream it"),
        (
            RESPONSES,
            r#"{"model":"m","conversation":"c"}"#,
            "use `previous_response_id`",
        ),
    ];
    for (path, body, words) in cases {
        let got = shop.ask(path, body);
        assert!(
            got.status == 400 && got.body.contains(words),
            "{body}: {}",
            got.body
        );
    }
    shop.server.wardkey("halt").says(0, "");
    assert_eq!(shop.ask(CHAT, question(CHAT, "Hi", true)).code(), "halted");
    assert!(shop.provider.requests().is_empty());
}

#[test]
fn only_the_servers_file_names_addresses_and_only_listed_workspaces_use_them() {
    let shop = Shop::open("");
    let source = json!({ "source": "[upstreams.mine]\napi = 'openai'\nurl = 'http://127.0.0.1:1'\nkey_env = 'HOME'" });
    let refused = shop
        .server
        .admin()
        .send("PUT", "/v1/policy", source.to_string())
        .unwrap();
    assert!(
        refused.json()["detail"]
            .as_str()
            .unwrap()
            .contains("only from the server's own config file")
    );

    let made = shop
        .server
        .admin()
        .post("/v1/workspaces", &json!({ "name": "other" }));
    let agent = Client::new(&shop.server.address, made["key"].as_str().unwrap())
        .post("/v1/keys", &json!({ "name": "a", "role": "agent" }));
    let mut agent = Client::new(&shop.server.address, agent["key"].as_str().unwrap());
    assert_eq!(
        agent
            .send("POST", CHAT, question(CHAT, "Hi", false).to_string())
            .unwrap()
            .status,
        403
    );

    shop.server.write(
        "wardkey.toml",
        shop.server.read("wardkey.toml") + "gateway.workspaces = ['other']",
    );
    shop.provider.says(reply(CHAT, false, &["Hello"], &[]));
    eventually("the new config", || {
        agent
            .send("POST", CHAT, question(CHAT, "Hi", false).to_string())
            .ok()
            .filter(|got| got.status == 200)
    });
}

#[test]
fn each_call_leaves_its_hashes_usage_cost_and_processors() {
    let shop = Shop::open(&format!(
        "{PII}processors.stop = {{ type = 'pii', action = 'block' }}\npipelines.strict.input = ['stop']"
    ));
    let mut said = String::new();
    for (path, stream) in all_ways() {
        said = reply(path, stream, &["Hello"], &[]);
        shop.provider.says(&said);
        assert_eq!(
            shop.ask(path, question(path, "I am ada@example.com", stream))
                .text(),
            "Hello"
        );
    }
    let calls = shop.records("model_completed");
    assert_eq!(calls.len(), 6);
    for call in calls {
        assert_eq!(
            json!([
                call["input_tokens"],
                call["output_tokens"],
                call["cost_nanousd"]
            ]),
            json!([10, 5, 20_000_000])
        );
        let traces = call["processors"]
            .as_array()
            .unwrap()
            .iter()
            .inspect(|trace| assert!(trace["micros"].is_u64()));
        let traces = Vec::from_iter(traces.map(|trace| json!([trace["phase"], trace["outcome"]])));
        assert_eq!(
            json!(traces),
            json!([
                ["input", "changed"],
                ["tool_result", "passed"],
                ["output_stream", "passed"]
            ])
        );
    }
    shop.server
        .wardkey("export --payloads --out all.jsonl")
        .says(0, "");
    let (export, sent) = (
        shop.server.read("all.jsonl"),
        shop.provider.requests().pop().unwrap().body,
    );
    assert!(
        [Hash::of(said), Hash::of(sent)]
            .iter()
            .all(|hash| export.contains(&hash.to_string()))
            && !export.contains("ada@")
    );

    let step = json!({ "session": "s", "model": "m", "messages": [{ "role": "user", "text": "ada@example.com" }] });
    assert_eq!(
        shop.agent().post("/v1/pipelines/strict/request", &step)["abort"]["processor"],
        "stop"
    );
    assert_eq!(
        shop.records("pipeline_ran")[0]["processors"][0]["outcome"],
        "aborted"
    );
}

#[test]
fn a_client_that_leaves_cancels_the_call_and_it_is_not_free() {
    let shop = Shop::open("");
    for path in super::PROTOCOLS {
        let whole = reply(path, true, &["A long story that never ends"], &[]);
        shop.provider.script(Scripted {
            body: whole.split_at(whole.len() / 2).0.to_owned(),
            hangs: true,
            status: None,
        });
        shop.start(path, None, question(path, "Tell one", true).to_string())
            .read_exact(&mut [0; 8])
            .unwrap();
        eventually("the provider's call to end", || {
            (shop.provider.open() == 0).then_some(())
        });
    }
    let calls = eventually("the records", || {
        Some(shop.records("model_completed")).filter(|calls| calls.len() == 3)
    });
    assert!(
        calls
            .iter()
            .all(|call| call["ending"] == "cancelled" && call["cost_nanousd"].as_u64() > Some(0)),
        "{calls:?}"
    );
}

#[test]
fn a_stream_stops_at_its_budget_and_the_run_takes_no_further_step() {
    let shop = Shop::open(
        "processors.spend = { type = 'cost', limit_usd = 0.1 }\npipelines.default.output_stream = ['spend']",
    );
    for path in super::PROTOCOLS {
        shop.provider
            .says(reply(path, true, &[&"word ".repeat(100)], &[]));
        let got = shop.ask_in(Some(path), path, question(path, "Go on", true));
        assert!(
            (100..250).contains(&got.text().len()) && got.events()[0]["type"] == "cost",
            "{}",
            got.body
        );
        assert_eq!(
            (got.status, got.code()),
            (200, "wardkey_blocked".to_owned())
        );
        assert_eq!(
            shop.ask_in(Some(path), path, question(path, "Go on", true))
                .status,
            400
        );
    }
    assert_eq!(shop.provider.requests().len(), 3);
}

#[test]
fn a_scan_counts_in_code_points() {
    let found = Shop::open("")
        .agent()
        .post("/v1/scan", &json!({ "text": "😀 é a@example.com" }));
    assert_eq!(
        found,
        json!({ "findings": [{ "type": "email", "start": 4, "end": 17 }] })
    );
}
