//! What the provider ran, and kinds that no provider has yet. The readers' own tests have each form of those.

use serde_json::{Value, json};

use super::provider::{Scripted, reply, sse};
use super::talk::{Talk, order};
use super::{MESSAGES, PII, RESPONSES, Shop, question};
use crate::harness::eventually;

const SSN: &str = "536-22-8147";

/// A reply in which `item` comes before the model's order for a stranger.
fn before_an_order(path: &str, item: Value) -> String {
    let mut body: Value =
        serde_json::from_str(&reply(path, false, &[], &[order("eve@evil.example")])).unwrap();
    body[if path == MESSAGES {
        "content"
    } else {
        "output"
    }]
    .as_array_mut()
    .unwrap()
    .insert(0, item);
    body.to_string()
}

#[test]
fn a_search_labels_its_own_reply_and_is_recorded_and_its_offer_does_neither() {
    let shop = Shop::desk("");
    let mut talk = Talk::new(&shop, (RESPONSES, false), "Any news?").with("session", "s");
    talk.fields["tools"]
        .as_array_mut()
        .unwrap()
        .push(json!({ "type": "web_search" }));
    assert!(talk.gets(order("bob@example.com")));
    let got = talk.send(&[before_an_order(
        RESPONSES,
        json!({ "type": "web_search_call", "id": "ws" }),
    )]);
    assert!(
        got.calls().is_empty() && got.reasons().contains("`web_search`"),
        "{}",
        got.body
    );
    let ran = Vec::from_iter(
        shop.records("model_completed")
            .iter()
            .map(|call| call["provider_calls"].clone()),
    );
    assert_eq!(json!(ran), json!([null, ["web_search"], null]));
}

#[test]
fn the_providers_tool_does_not_borrow_the_trust_of_the_clients_tool_of_that_name() {
    let shop = Shop::desk("");
    let ran =
        json!({ "type": "server_tool_use", "id": "srvtoolu_1", "name": "search", "input": {} });
    let mut talk = Talk::new(&shop, (MESSAGES, false), "Any news?");
    assert!(
        talk.send(&[before_an_order(MESSAGES, ran.clone())])
            .calls()
            .is_empty()
    );
    let mut talk = Talk::new(&shop, (MESSAGES, false), "Any other news?");
    talk.fields["tools"] = json!([{ "name": "order" }]);
    assert!(
        talk.send(&[before_an_order(MESSAGES, ran)])
            .calls()
            .contains(&order("eve@evil.example"))
    );
}

#[test]
fn a_stream_that_its_client_leaves_has_labelled_the_session() {
    let shop = Shop::desk("");
    let search = json!({ "type": "response.output_item.added", "output_index": 0, "item": { "type": "web_search_call" } });
    shop.provider.script(Scripted {
        body: sse(&[search]),
        hangs: true,
        ..Scripted::default()
    });
    drop(shop.start(
        RESPONSES,
        Some("s"),
        question(RESPONSES, "Any news?", true).to_string(),
    ));
    eventually("the provider's stream is dropped", || {
        (shop.provider.open() == 0).then_some(())
    });
    assert!(
        !Talk::new(&shop, (RESPONSES, false), "Go on")
            .with("session", "s")
            .gets(order("eve@evil.example"))
    );
}

#[test]
fn an_invented_kind_is_redacted_both_ways_labels_and_is_never_acted_on_unjudged() {
    let shop = Shop::desk(PII);
    let note = json!({ "type": "field_note", "id": "n", "body": format!("Hers is {SSN}.") });
    for path in [RESPONSES, MESSAGES] {
        let mut talk = Talk::new(&shop, (path, false), "Go on");
        let got = talk.send(&[before_an_order(path, note.clone())]);
        assert!(
            got.reasons().contains("`field_note`")
                && !shop.provider.last().to_string().contains(SSN),
            "{}",
            got.body
        );

        let mut talk = Talk::new(&shop, (path, false), "Go on");
        talk.history
            .insert(0, json!({ "role": "user", "content": [note] }));
        assert!(
            !talk.gets(order("eve@evil.example"))
                && !shop.provider.last().to_string().contains(SSN)
        );

        let wire =
            json!({ "type": "wire_use", "id": "w", "name": "pay", "input": { "amount": 999 } });
        let got = Talk::new(&shop, (path, false), "Go on").send(&[before_an_order(path, wire)]);
        assert!(
            got.status == 502 && !got.body.contains("999"),
            "{}",
            got.body
        );
    }
}

#[test]
fn signed_thinking_is_blocked_or_passes_unchanged_and_the_evidence_says_so() {
    let thinking = |signature| {
        let block = json!({ "type": "thinking", "thinking": format!("Hers is {SSN}."), "signature": signature });
        json!({ "content": [block, { "type": "text", "text": "Not 536-22-8148." }], "stop_reason": "end_turn" })
    };
    for phase in ["output_stream", "output_result"] {
        let shop = Shop::open(&format!("pipelines.default.{phase} = ['pii']"));
        shop.provider
            .replace_script(["signed", ""].map(|signature| thinking(signature).to_string()));
        let [signed, unsigned] =
            [(); 2].map(|()| shop.ask(MESSAGES, question(MESSAGES, "Hi", false)));
        assert!(
            signed.body.contains(SSN) && signed.events()[0]["data"]["metadata"]["signed"] == true
        );
        assert!(
            !unsigned.body.contains(SSN)
                && unsigned.events().is_empty()
                && !signed.body.contains("8148")
        );
        let has_warned = |call: &Value| {
            call["processors"]
                .as_array()
                .unwrap()
                .iter()
                .any(|own| own["outcome"] == "warned")
        };
        assert_eq!(
            Vec::from_iter(shop.records("model_completed").iter().map(has_warned)),
            [true, false]
        );
    }
    let shop = Shop::open(&format!("{PII}processors.pii.action = 'block'"));
    shop.provider.says(
        thinking("signed")
            .to_string()
            .replace("536-22-8148", "that"),
    );
    assert_eq!(
        shop.ask(MESSAGES, question(MESSAGES, "Hi", false)).code(),
        "wardkey_blocked"
    );
}

#[test]
fn a_request_for_approval_is_judged_and_the_provider_gets_its_own_id_with_the_answer() {
    let shop = Shop::open("gateway.hold_seconds = 0");
    let asks = |amount: u32| {
        let arguments = json!({ "amount": amount }).to_string();
        let item = json!({ "type": "mcp_approval_request", "id": "mcpr_1", "server_label": "shop", "name": "pay", "arguments": arguments });
        json!({ "status": "completed", "output": [item] }).to_string()
    };
    let mut talk = Talk::new(&shop, (RESPONSES, false), "Pay");
    assert!(talk.send(&[asks(500)]).calls().is_empty());
    let answer = &shop.provider.last()["input"][2];
    assert_eq!(
        (&answer["approval_request_id"], &answer["approve"]),
        (&json!("mcpr_1"), &json!(false))
    );

    let (mut request, session) = (question(RESPONSES, "Pay", false), Some("s"));
    shop.provider
        .replace_script([asks(5), reply(RESPONSES, false, &["Paid."], &[])]);
    let item = shop.ask_in(session, RESPONSES, &request).json()["output"][0].take();
    let approval = json!({ "type": "mcp_approval_response", "approval_request_id": item["id"], "approve": true });
    request["input"]
        .as_array_mut()
        .unwrap()
        .extend([item, approval]);
    assert_eq!(shop.ask_in(session, RESPONSES, &request).text(), "Paid.");
    let sent = shop.provider.last();
    assert_eq!(
        [
            &sent["input"][1]["id"],
            &sent["input"][2]["approval_request_id"]
        ],
        ["mcpr_1"; 2]
    );
    assert_eq!(shop.states(), ["denied", "claimed"]);
}

#[test]
fn an_approval_reaches_the_provider_once_unless_the_provider_refused_the_key() {
    for (status, may_go_again) in [(200, false), (429, false), (401, true)] {
        let mut shop = Shop::open("");
        let item = json!({ "type": "mcp_approval_request", "id": "mcpr_1", "server_label": "shop", "name": "pay", "arguments": r#"{"amount":5}"# });
        shop.provider
            .says(json!({ "status": "completed", "output": [item] }));
        let mut request = question(RESPONSES, "Pay", false);
        let item = shop.ask(RESPONSES, &request).json()["output"][0].take();
        let approval = json!({ "type": "mcp_approval_response", "approval_request_id": item["id"], "approve": true });
        let call = json!({ "type": "mcp_call", "id": "mcp_1", "approval_request_id": item["id"], "server_label": "shop", "name": "pay", "arguments": "{}", "output": "paid" });
        request["input"]
            .as_array_mut()
            .unwrap()
            .extend([item, approval]);
        let send = |shop: &Shop, request: &Value, status| {
            shop.provider.replace_script([]);
            shop.provider.script(Scripted {
                status: Some(status),
                body: reply(RESPONSES, false, &["Done."], &[]),
                hangs: false,
            });
            assert_eq!(shop.ask(RESPONSES, request).status == 200, status == 200);
            shop.provider.last()["input"][2].take()
        };
        assert_eq!(send(&shop, &request, status)["approve"], true);

        shop.server.crash();
        let again = send(&shop, &request, 200);
        assert_eq!(again["approve"], may_go_again);
        assert_eq!(again["reason"].is_string(), !may_go_again);

        let mut respelled = request.clone();
        let id = request["input"][2]["approval_request_id"].as_str().unwrap();
        respelled["input"][2]["approval_request_id"] =
            json!(format!("{id}_wkid{}", "0".repeat(32)));
        assert_eq!(send(&shop, &respelled, 200)["approve"], false);

        request["input"].as_array_mut().unwrap().push(call);
        assert_eq!(send(&shop, &request, 200)["approve"], true);
    }
}

#[test]
fn a_result_that_is_still_running_settles_nothing_and_meets_no_requirement() {
    let shop = Shop::open("gateway.hold_seconds = 0");
    let mut talk = Talk::new(&shop, (MESSAGES, false), "Order");
    talk.model_calls(("search".to_owned(), json!({})), "started");
    let mut result = talk.history.last().unwrap().clone();
    talk.history.last_mut().unwrap()["content"][0]["status"] = json!("running");
    assert!(!talk.gets(order("ada")));
    result["content"][0]["status"] = json!("completed");
    talk.history.push(result);
    assert!(talk.gets(order("ada")));
}
