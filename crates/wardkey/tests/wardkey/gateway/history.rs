//! What a client refers to or sends again is checked as it was the first time.

use serde_json::{Value, json};

use super::provider::reply;
use super::{CHAT, PII, RESPONSES, Shop, pay, question};
use crate::harness::route;

#[test]
fn a_reference_is_replaced_by_what_was_delivered_even_after_a_crash() {
    let mut shop = Shop::open(PII);
    shop.provider.says(reply(
        RESPONSES,
        true,
        &["Ask desk@example.com"],
        &[pay(500)],
    ));
    shop.provider.says(reply(RESPONSES, true, &["Sorry"], &[]));
    let first = shop.ask(
        RESPONSES,
        json!({ "model": "m", "stream": true, "input": "I am ada@example.com" }),
    );
    let response = first.frames().pop().unwrap()["response"].clone();
    shop.server.crash();

    let references = response["output"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| json!({ "type": "item_reference", "id": item["id"] }));
    let requests = [
        json!({ "model": "m", "previous_response_id": response["id"], "input": "And?" }),
        json!({ "model": "m", "input": Value::from_iter(references) }),
    ];
    for request in &requests {
        shop.provider.says(reply(RESPONSES, false, &["Yes"], &[]));
        assert_eq!(shop.ask(RESPONSES, request).text(), "Yes");
        let sent = shop.provider.last().to_string();
        // What the client never got is put back, where its place in the history is known.
        let is_chained = request.get("previous_response_id").is_some();
        assert!(
            sent.contains("Ask [EMAIL_") && sent.contains("too much") == is_chained,
            "{sent}"
        );
        assert!(
            ["@", "item_reference", "previous_response_id"]
                .iter()
                .all(|hidden| !sent.contains(hidden)),
            "{sent}"
        );
    }
    assert!(!shop.server.contents().contains("ada@"));

    // It is one agent's, and goes with its session's actions.
    let own = std::mem::replace(&mut shop.key, shop.server.client("other", "agent").key);
    assert_eq!(shop.ask(RESPONSES, &requests[0]).code(), "unseen_history");
    shop.key = own;
    shop.server
        .admin()
        .post(&route(&shop.actions()[0], "/erase"), &json!({}));
    assert!(
        requests
            .iter()
            .all(|request| shop.ask(RESPONSES, request).code() == "unseen_history")
    );
}

#[test]
fn an_unseen_reference_passes_only_where_the_config_says_so() {
    let shop = Shop::open("gateway.unseen_history = 'allow'");
    let request = json!({ "model": "m", "previous_response_id": "resp_old", "input": [{ "type": "item_reference", "id": "msg_old" }] });
    shop.provider.says(reply(RESPONSES, false, &["Yes"], &[]));
    assert_eq!(
        (shop.ask(RESPONSES, &request).status, shop.provider.last()),
        (200, request)
    );
}

#[test]
fn what_an_endpoint_changed_or_blocked_stays_so_without_asking_it_again() {
    let shop = Shop::open(
        "processors.own = { type = 'http', url = 'URL/own' }\npipelines.default.input = ['own']",
    );
    let mut request = question(CHAT, "I am Ada", false);
    let mut turn = |verdict: Value, next: &str| {
        let is_blocked = verdict.get("abort").is_some();
        shop.provider.says(verdict);
        (!is_blocked).then(|| shop.provider.says(reply(CHAT, false, &["Noted"], &[])));
        assert_eq!(
            shop.ask(CHAT, &request).status,
            if is_blocked { 400 } else { 200 }
        );
        let messages = request["messages"].as_array_mut().unwrap();
        messages.extend((!is_blocked).then(|| json!({ "role": "assistant", "content": "Noted" })));
        messages.push(json!({ "role": "user", "content": next }));
    };
    turn(
        json!({ "edit": [{ "id": 0, "text": "I am NAME" }] }),
        "Something rude",
    );
    turn(json!({ "abort": { "reason": "rude" } }), "Sorry");
    turn(json!({}), "");

    let texts = |body: &Value, key| {
        Value::from_iter(
            body["messages"]
                .as_array()
                .unwrap()
                .iter()
                .map(|message| message[key].clone()),
        )
    };
    let asked: Value = serde_json::from_str(&shop.provider.requests()[3].body).unwrap();
    assert_eq!(texts(&asked, "new"), json!([false, false, false, true]));
    let expected = json!([
        "I am NAME",
        "Noted",
        "[This was blocked, and is withheld.]",
        "Sorry"
    ]);
    assert_eq!(texts(&shop.provider.last(), "content"), expected);
}

#[test]
fn a_blocked_message_blocks_when_it_is_resent_and_not_when_the_user_goes_on() {
    let shop = Shop::open(
        "processors.stop = { type = 'pii', action = 'block' }\npipelines.default = { input = ['stop'], tool_result = ['stop'] }",
    );
    let call = json!({ "role": "assistant", "tool_calls": [{ "id": "c", "function": { "name": "search" } }] });
    for messages in [
        json!([{ "role": "user", "content": "536-22-1234" }]),
        json!([call, { "role": "tool", "tool_call_id": "c", "content": "536-22-1234" }]),
    ] {
        let mut request = json!({ "model": "m", "messages": messages });
        assert_eq!(
            [(); 2].map(|()| shop.ask(CHAT, &request).status),
            [400, 400]
        );
        request["messages"]
            .as_array_mut()
            .unwrap()
            .push(json!({ "role": "user", "content": "Never mind" }));
        shop.provider.says(reply(CHAT, false, &["Fine"], &[]));
        assert_eq!(shop.ask(CHAT, &request).text(), "Fine");
        assert!(!shop.provider.last().to_string().contains("536-"));
    }
}
