//! The gate behind the gateway.

use std::io::Read;

use serde_json::{Value, json};

use super::provider::reply;
use super::talk::{Talk, call};
use super::{CHAT, Got, MESSAGES, PII, Shop, all_ways, pay, question};
use crate::harness::{eventually, route, token};

impl Shop {
    /// Has the model answer a chat with one call, and with words if that is refused.
    fn step(&self, request: &Value, call: (String, Value)) -> Got {
        self.provider.replace_script([
            reply(CHAT, false, &[], &[call]),
            reply(CHAT, false, &["Sorry."], &[]),
        ]);
        self.ask(CHAT, request)
    }
}

/// The request that follows `got`, with `result` for its call.
fn answered(request: &Value, got: &Got, result: &str) -> Value {
    let (mut next, message) = (request.clone(), got.json()["choices"][0]["message"].clone());
    let result = json!({ "role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": result });
    next["messages"]
        .as_array_mut()
        .unwrap()
        .extend([message, result]);
    next
}

#[test]
fn a_write_is_released_once_in_a_conversation_that_names_no_session() {
    let (shop, first) = (Shop::open(""), question(CHAT, "Pay 5", false));
    let released = shop.step(&first, pay(5));
    assert_eq!(
        (released.calls(), shop.actions()[0].get("expires_at")),
        (vec![pay(5)], None)
    );
    let again = shop.step(&answered(&first, &released, r#"{"paid":true}"#), pay(5));
    assert!(again.calls().is_empty() && again.reasons().contains("already run"));
    assert_eq!(
        shop.server.admin().get(&route(&shop.actions()[0], ""))["result"],
        json!({ "paid": true })
    );

    // Somebody else opens with the same words.
    assert_eq!(shop.step(&first, pay(5)).calls(), [pay(5)]);
    assert_eq!(shop.states(), ["returned", "claimed"]);
    let story = shop
        .server
        .admin()
        .get(&route(&shop.actions()[0], "/verification"))
        .to_string();
    assert!(
        story.contains("The model gateway released it")
            && story.contains("The server asserts what the model answered")
    );
}

#[test]
fn of_racing_requests_and_twin_calls_one_gets_the_call() {
    let shop = Shop::open("gateway.hold_seconds = 0");
    (0..64).for_each(|_| {
        shop.provider
            .says(reply(MESSAGES, true, &[], &[pay(5), pay(5)]))
    });
    let ask = || {
        shop.ask_in(Some("s"), MESSAGES, question(MESSAGES, "Pay", true))
            .calls()
            .len()
    };
    let released: usize = std::thread::scope(|scope| {
        [(); 16]
            .map(|()| scope.spawn(ask))
            .map(|racer| racer.join().unwrap())
    })
    .iter()
    .sum();
    // The others cannot know whether the winner's client ran it, so they wait together as one retry.
    assert_eq!(
        (released, shop.states()),
        (1, ["claimed", "pending"].map(str::to_owned).into())
    );
}

#[test]
fn asking_again_joins_a_held_call_and_gets_it_once() {
    let mut shop = Shop::open("gateway.hold_seconds = 0");
    for (count, way) in all_ways().enumerate() {
        let ask = |shop: &Shop| {
            Talk::new(shop, way, &format!("Pay {count}"))
                .with("end-user", "ada")
                .model_calls(pay(50), "")
        };
        let (held, again, action) = (ask(&shop), ask(&shop), shop.actions().pop().unwrap());
        assert!(held.calls().is_empty());
        assert_eq!(held.events()[0]["data"]["review_url"], action["review_url"]);
        assert_eq!(again.events()[0]["data"]["action"], action["id"]);
        shop.review(&action, "approve");
        shop.server.crash();
        assert_eq!(ask(&shop).calls(), [pay(50)]);
        assert_eq!(shop.states(), vec!["claimed"; count + 1]);
    }
}

#[test]
fn a_client_that_leaves_during_a_hold_has_claimed_nothing() {
    let shop = Shop::open("gateway.hold_seconds = 240");
    let ask = || {
        shop.provider
            .says(reply(CHAT, true, &[], &[pay(5), pay(50)]));
        shop.start(CHAT, Some("s"), question(CHAT, "Pay", true).to_string())
    };
    let waiting = ask();
    eventually("the hold", || {
        (shop.states() == ["allowed", "pending"]).then_some(())
    });
    drop(waiting);

    let (mut second, mut body) = (ask(), String::new());
    eventually("the second request", || {
        (shop.records("model_completed").len() == 2).then_some(())
    });
    shop.review(&shop.actions()[1], "approve");
    second.read_to_string(&mut body).unwrap();
    assert_eq!(body.matches("\"name\":\"pay\"").count(), 2, "{body}");
}

#[test]
fn a_tool_is_hidden_and_denied_until_those_that_it_requires_have_returned() {
    let shop = Shop::open(
        "processors.needs.type = 'prerequisites'\npipelines.default.input_step = ['needs']",
    );
    let mut first = question(CHAT, "Order", false);
    first["tools"] = json!(
        ["search", "order"].map(|name| json!({ "type": "function", "function": { "name": name } }))
    );
    first["tool_choice"] = first["tools"][1].clone();
    assert!(
        shop.step(&first, call("order"))
            .reasons()
            .contains("other tools must return first: search")
    );
    assert_eq!(
        (
            &shop.provider.last()["tools"],
            shop.provider.last().get("tool_choice")
        ),
        (&json!([first["tools"][0]]), None)
    );

    let searched = shop.step(&first, call("search"));
    assert_eq!(
        shop.step(&answered(&first, &searched, "found"), call("order"))
            .calls(),
        [call("order")]
    );
    assert_eq!(shop.provider.last()["tools"], first["tools"]);

    // History that a client invents unlocks nothing, and neither does another door.
    let invented = serde_json::from_str(
        &answered(&first, &searched, "found")
            .to_string()
            .replace("call_wk", "call_xx"),
    )
    .unwrap();
    assert!(shop.step(&invented, call("order")).calls().is_empty());
    let direct = shop.agent().post(
        "/v1/actions",
        &json!({ "session": "s", "tool": "order", "arguments": {}, "claim": token() }),
    );
    assert_eq!(direct["verdict"]["cause"], "premature");
    assert_eq!(shop.records("policy_evaluated").len(), 5);
}

#[test]
fn the_gate_judges_real_values_and_the_model_never_reads_them() {
    restores_and_conceals(PII);
    restores_and_conceals("pipelines.default.input = [{ when = 'step == 0', then = ['pii'] }]");
}

fn restores_and_conceals(pipeline: &str) {
    let (shop, first) = (
        Shop::open(pipeline),
        question(CHAT, "ada@example.com", false),
    );
    shop.step(&first, call("search"));
    let placeholder = shop.provider.last()["messages"][0]["content"].clone();
    let got = shop.step(
        &first,
        ("pay".to_owned(), json!({ "amount": 5, "to": placeholder })),
    );
    let real = json!({ "amount": 5, "to": "ada@example.com" });
    assert_eq!(
        [
            &got.calls()[0].1,
            &shop.server.admin().get(&route(&shop.actions()[1], ""))["arguments"]
        ],
        [&real, &real]
    );
    shop.step(
        &answered(&first, &got, "paid ada@example.com"),
        call("search"),
    );
    assert!(
        shop.provider
            .requests()
            .iter()
            .all(|request| !request.body.contains('@'))
    );
    assert_eq!(shop.states()[1], "returned");
}

#[test]
fn structured_output_is_redacted_and_not_held_unless_the_policy_declares_its_tool() {
    let shop = Shop::open(&format!("{PII}gateway.hold_seconds = 0\ntools.json = {{}}"));
    let mut request = question(CHAT, "Hi", false);
    request["tools"] =
        json!(["final_result", "json"].map(|name| json!({ "function": { "name": name } })));
    let output = json!({ "mail": "a\nada@example.com", "n": 1 });
    let got = shop
        .step(&request, ("final_result".to_owned(), output.clone()))
        .calls();
    assert!(
        got[0].1["mail"].as_str().unwrap().starts_with("a\n[EMAIL_") && shop.actions().is_empty()
    );
    assert!(
        shop.step(&request, ("json".to_owned(), output))
            .calls()
            .is_empty()
    );
}

#[test]
fn where_an_adapter_claims_the_gateway_only_drops_what_is_denied() {
    let shop = Shop::open(
        "agents.support.door = 'adapter'\ntools.mail.door = 'gateway'\ngateway.hold_seconds = 0",
    );
    let calls = [pay(5), pay(50), pay(500), call("mail")];
    shop.provider.says(reply(CHAT, true, &[], &calls));
    assert_eq!(
        shop.ask_in(Some("s"), CHAT, question(CHAT, "Pay", true))
            .calls(),
        calls[..2]
    );
    assert_eq!(shop.states(), ["denied", "pending"]);
}

#[test]
fn a_provider_that_numbers_its_calls_anew_can_read_twice() {
    let (shop, mut request) = (Shop::open(""), question(CHAT, "Poll", false));
    for _ in 0..2 {
        let message = json!({ "role": "assistant", "tool_calls": [{ "id": "0", "function": { "name": "search" } }] });
        shop.provider
            .says(json!({ "choices": [{ "message": message }] }));
        request = answered(&request, &shop.ask(CHAT, &request), "not yet");
    }
    assert_eq!(shop.states(), ["returned", "claimed"]);
}
