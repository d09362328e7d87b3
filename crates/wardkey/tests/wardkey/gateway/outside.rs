//! The processors that call out: judges, endpoints and webhooks.

use serde_json::{Value, json};

use super::provider::{Scripted, reply};
use super::{CHAT, MESSAGES, Shop, all_ways, pay, question};
use crate::harness::{WEBHOOK_SECRET, eventually};

#[test]
fn a_rejected_attempt_never_reaches_the_client_or_the_gate() {
    let shop = Shop::open(
        "processors.own = { type = 'http', url = 'URL/own' }\npipelines.default = { output_step = ['own'], retries = 1 }",
    );
    for (path, stream) in all_ways() {
        shop.provider
            .says(reply(path, stream, &["Wrong"], &[pay(5)]));
        shop.provider.says(json!({ "retry": "Be right." }));
        shop.provider
            .says(reply(path, stream, &["Right, I think"], &[]));
        shop.provider.says(json!({ "edit": [{ "id": 1, "text": "Right" }], "add": [{ "role": "assistant", "text": "Checked." }] }));
        let got = shop.ask(path, question(path, "Hi", stream));
        assert_eq!(got.text(), "Right\n\nChecked.");
        assert!(
            !got.body.contains("Wro")
                && !got.body.contains("think")
                && got.events()[0]["type"] == "retry"
        );
        let second = shop
            .provider
            .requests()
            .into_iter()
            .nth_back(1)
            .unwrap()
            .body;
        assert!(
            second.contains(
                r#"{"role":"assistant","content":"Wrong"},{"role":"user","content":"Be right."}"#
            ),
            "{second}"
        );
    }
    assert!(shop.actions().is_empty());
    let endings = Vec::from_iter(
        shop.records("model_completed")
            .iter()
            .map(|call| call["ending"].clone()),
    );
    assert_eq!(json!(endings), json!(["retried", "answered"].repeat(6)));
}

#[test]
fn an_endpoint_that_fails_or_is_not_understood_blocks() {
    let shop = Shop::open(
        "processors.own = { type = 'http', url = 'URL/own?token=hush', timeout_seconds = 0.5 }\npipelines.default.input = ['own']",
    );
    let answers = [
        (500, "{}", false),
        (200, r#"{"abrot":{}}"#, false),
        (200, "[]", false),
        (200, r#"{"model":"x"}"#, false),
        (200, "{", true),
    ];
    for (status, body, hangs) in answers {
        shop.provider.script(Scripted {
            status: Some(status),
            body: body.to_owned(),
            hangs,
        });
        let got = shop.ask(CHAT, question(CHAT, "Hi", true));
        assert!(
            got.json()["error"]["wardkey"]["metadata"]["failed"] == true
                && !got.body.contains("hush"),
            "{}",
            got.body
        );
    }
    assert!(
        shop.provider
            .requests()
            .iter()
            .all(|request| request.path == "/own?token=hush")
    );
}

#[test]
fn a_judge_is_asked_through_the_upstreams_and_its_escalation_is_in_the_inbox() {
    let shop = Shop::open(
        "processors.help = { type = 'escalation', model = 'claude-haiku' }\npipelines.default.input = ['help']",
    );
    shop.provider.says(reply(
        MESSAGES,
        false,
        &[r#"{"category":"needs_human","confidence":0.9,"reason":"Angry."}"#],
        &[],
    ));
    let got = shop.ask(CHAT, question(CHAT, "A manager, now", true));
    assert!(
        got.text().contains("a person") && got.body.contains("content_filter"),
        "{}",
        got.body
    );
    assert_eq!(got.events()[0]["data"]["action"], shop.actions()[0]["id"]);
    shop.server.wardkey("review").says(0, "A manager, now");
    assert_eq!(shop.records("model_completed")[0]["ending"], "judged");
}

#[test]
fn a_webhook_is_signed_and_sent_until_it_is_taken_through_a_crash() {
    let hooks = super::Provider::start();
    let config = "processors.hook = { type = 'webhook', url = 'HOOKS', secret_env = 'TEST_WEBHOOK_SECRET', tools = ['pay'] }";
    let mut shop = Shop::open(&format!(
        "{}\npipelines.default.tool_result = ['pii', 'hook']",
        config.replace("HOOKS", &hooks.url)
    ));
    let calls = ["pay", "search"]
        .map(|name| json!({ "id": name, "function": { "name": name, "arguments": "{\"n\":1}" } }));
    let results = ["pay", "search"]
        .map(|id| json!({ "role": "tool", "tool_call_id": id, "content": "{\"to\":\"ada@example.com\"}" }));
    let request = json!({ "model": "m", "messages": [{ "role": "assistant", "tool_calls": calls }, results[0], results[1]] });
    // The first attempt is refused, and the client sends its request twice.
    for _ in 0..2 {
        shop.provider.says(reply(CHAT, false, &["Done"], &[]));
        assert_eq!(shop.ask_in(Some("s"), CHAT, &request).text(), "Done");
    }
    eventually("the first attempt", || hooks.requests().pop());
    shop.server.crash();
    hooks.says("");
    let attempts = eventually("the second attempt", || {
        Some(hooks.requests()).filter(|attempts| attempts.len() == 2)
    });
    assert_eq!(
        attempts[0].headers["webhook-id"],
        attempts[1].headers["webhook-id"]
    );
    standardwebhooks::Webhook::new(WEBHOOK_SECRET)
        .unwrap()
        .verify(attempts[1].body.as_bytes(), &attempts[1].headers)
        .unwrap();
    let data = serde_json::from_str::<Value>(&attempts[1].body).unwrap()["data"].clone();
    assert!(
        data["arguments"]["n"] == 1
            && data["result"]["to"]
                .as_str()
                .unwrap()
                .starts_with("[EMAIL_"),
        "{data}"
    );
}
