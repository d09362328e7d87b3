//! A call that the client does not get is answered to the model, and a held one can be taken up later.

use serde_json::{Value, json};

use super::provider::{chunk, reply, sse};
use super::talk::{FALLBACK, Talk, call};
use super::{CHAT, MESSAGES, PII, RESPONSES, Shop, all_ways, pay};
use crate::harness::{eventually, route};

fn by_id(tool: &str, action: &Value) -> (String, Value) {
    (tool.to_owned(), json!({ "action": action["id"] }))
}

fn offered(shop: &Shop) -> String {
    shop.provider.last()["tools"].to_string()
}

/// A conversation whose first call is held, and that call's action.
fn held<'a>(shop: &'a Shop, way: (&'static str, bool)) -> (Talk<'a>, Value) {
    let mut talk = Talk::new(shop, way, "Pay 50");
    assert!(!talk.gets(pay(50)));
    (talk, shop.latest())
}

#[test]
fn a_denial_goes_to_the_model_which_tries_another_way_and_remembers() {
    let shop = Shop::desk("");
    for way in all_ways() {
        let mut talk = Talk::new(&shop, way, "Pay");
        let got = talk.send(&[
            talk.reply(&["First."], &[pay(500)]),
            talk.reply(&["Second."], &[pay(5)]),
        ]);
        assert_eq!(got.calls(), [pay(5)]);
        assert_eq!(
            got.text(),
            if way.1 {
                "First.\n\nSecond."
            } else {
                "Second."
            }
        );
        assert!(got.reasons().contains("too much"));
        let told = talk.model_read();
        assert!(
            told[3].starts_with("result: Wardkey:") && told[3].contains("too much"),
            "{told:?}"
        );

        talk.tools_return("paid");
        talk.model_says("Done.");
        let later = Vec::from_iter(talk.model_read().iter().map(|part| part.replace('\n', "")));
        assert_eq!(
            later,
            [
                &told[..],
                &["assistant: Second.", "call: pay", "result: paid"].map(String::from)
            ]
            .concat()
        );
        assert!(!shop.provider.last().to_string().contains("call_wk"));
    }
}

#[test]
fn a_continued_stream_has_one_beginning_and_one_id() {
    let shop = Shop::desk("");
    for (path, opening) in [
        (CHAT, "\"role\""),
        (RESPONSES, "response.created\""),
        (MESSAGES, "message_start\""),
    ] {
        let mut talk = Talk::new(&shop, (path, true), "Pay");
        let second = talk
            .reply(&["Sorry."], &[])
            .replace("\"id\":\"c\"", "\"id\":\"other\"");
        let got = talk.send(&[talk.reply(&["Let me see."], &[pay(500)]), second]);
        assert_eq!(
            (
                got.body.matches(opening).count(),
                got.body.contains("other\"")
            ),
            (1, false),
            "{}",
            got.body
        );
        let frames = got.frames();
        assert_eq!(
            frames[0]["response"]["id"],
            frames.last().unwrap()["response"]["id"]
        );
    }
}

#[test]
fn the_client_gets_a_replys_allowed_calls_and_the_model_then_reads_of_the_others() {
    let shop = Shop::desk("");
    for way in all_ways() {
        let mut talk = Talk::new(&shop, way, "Pay");
        assert_eq!(
            talk.send(&[talk.reply(&["All."], &[pay(500), pay(5), pay(5), pay(6)])])
                .calls(),
            [pay(5), pay(6)]
        );
        talk.tools_return("paid");
        talk.model_says("Done.");
        let told = talk.model_read();
        assert_eq!(told.iter().filter(|part| *part == "call: pay").count(), 4);
        assert!(
            told[6].contains("too much") && told[7].contains("not made twice"),
            "{told:?}"
        );
        assert_eq!(told[8..], ["result: paid", "result: paid"]);
    }
}

#[test]
fn a_refused_turn_goes_back_with_its_reasoning_and_its_signatures() {
    let shop = Shop::desk("");
    let block = |kind: &str, index: usize, key: &str, value: Value| json!({ "type": format!("content_block_{kind}"), "index": index, key: value });
    let thinking = sse(&[
        json!({ "type": "message_start", "message": { "content": [] } }),
        block(
            "start",
            0,
            "content_block",
            json!({ "type": "thinking", "thinking": "", "signature": "" }),
        ),
        block(
            "delta",
            0,
            "delta",
            json!({ "type": "thinking_delta", "thinking": "Hm" }),
        ),
        block(
            "delta",
            0,
            "delta",
            json!({ "type": "thinking_delta", "thinking": "m." }),
        ),
        block(
            "delta",
            0,
            "delta",
            json!({ "type": "signature_delta", "signature": "sig" }),
        ),
        block("stop", 0, "delta", Value::Null),
        block(
            "start",
            1,
            "content_block",
            json!({ "type": "tool_use", "id": "t", "name": "pay", "input": { "amount": 500 } }),
        ),
        block("stop", 1, "delta", Value::Null),
        json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" } }),
    ]);
    let signed = json!({ "index": 0, "id": "t", "function": { "name": "pay", "arguments": "{\"amount\":500}" }, "extra_content": "sig" });
    let reasoning = ["Hm", "m."].map(|part| chunk(json!({ "reasoning_content": part }), None));
    let chat = sse(&[
        &reasoning[..],
        &[chunk(json!({ "tool_calls": [signed] }), Some("tool_calls"))],
    ]
    .concat());
    for (path, first) in [(MESSAGES, thinking), (CHAT, chat)] {
        let mut talk = Talk::new(&shop, (path, true), "Pay").with("session", path);
        talk.send(&[first]);
        let turn = shop.provider.last()["messages"][1].take();
        assert!(
            ["\"Hmm.\"", "\"sig\"", "\"id\":\"t\""]
                .iter()
                .all(|kept| turn.to_string().contains(kept)),
            "{turn}"
        );
        talk.user_says("Why?").model_says("It is too much.");
        let later = shop.provider.last()["messages"].take();
        assert_eq!(
            (&later[1], later.to_string().matches("Hmm.").count()),
            (&turn, 1)
        );
    }
}

#[test]
fn no_link_or_private_note_reaches_the_model_or_the_user() {
    let shop = Shop::desk("");
    for way in all_ways() {
        let (mut talk, action) = held(&shop, way);
        shop.review(&action, "reject");
        talk.user_says("Any news?").model_says("It was rejected.");
        assert!(
            talk.model_read()[2].contains("a reviewer rejected"),
            "{:?}",
            talk.model_read()
        );
        let seen = format!("{}{:?}", shop.provider.last(), talk.history);
        assert!(
            !seen.contains("private note") && !seen.contains("http"),
            "{seen}"
        );
    }
    assert!(
        shop.provider
            .requests()
            .iter()
            .all(|request| !request.body.contains(['\u{200B}', '\u{2060}']))
    );
}

#[test]
fn an_approved_call_runs_by_its_id_or_as_written_again_and_only_once() {
    let shop = Shop::desk("");
    for (way, is_by_id) in all_ways().flat_map(|way| [(way, true), (way, false)]) {
        let (mut talk, action) = held(&shop, way);
        shop.review(&action, "approve");
        talk.keep_only_texts().user_says("Go on.");
        let asking = if is_by_id {
            by_id("run_approved_call", &action)
        } else {
            pay(50)
        };
        assert_eq!(talk.model_calls(asking, "paid").calls(), [pay(50)]);
        assert!(
            offered(&shop).contains("run_approved_call")
                && talk.model_read()[2].contains("since approved")
        );

        assert!(talk.model_calls(pay(50), "paid").calls().is_empty());
        assert!(!offered(&shop).contains("run_approved_call"));
        assert!(
            talk.model_read()
                .pop()
                .unwrap()
                .ends_with("Its result was:\npaid")
        );
        assert_eq!(
            (&shop.latest()["id"], &shop.latest()["state"]),
            (&action["id"], &json!("returned"))
        );
    }
}

#[test]
fn a_call_that_the_user_has_called_off_does_not_run() {
    let shop = Shop::desk("");
    for way in all_ways() {
        let (mut talk, action) = held(&shop, way);
        shop.review(&action, "approve");
        // A request for a title is no answer to the user.
        let mut title = talk.clone();
        title.fields = json!({});
        title
            .user_says("Give this a title.")
            .model_says("A payment");
        assert_eq!(shop.latest()["state"], "allowed");
        talk.user_says("Never mind.").model_says("All right.");
        assert_eq!(shop.latest()["state"], "cancelled");
        assert!(!talk.user_says("Thanks.").gets(pay(50)));

        let (mut talk, action) = held(&shop, way);
        talk.user_says("Never mind.")
            .model_calls(by_id("cancel_held_call", &action), "");
        assert_eq!(shop.latest()["state"], "cancelled");
    }
}

#[test]
fn a_hold_leaves_structured_output_readable() {
    let shop = Shop::desk("");
    for way in all_ways() {
        let mut talk = Talk::new(&shop, way, "Pay 50");
        let got = talk.send(&[
            talk.reply(&[], &[pay(50)]),
            talk.reply(&[r#"{"paid":false}"#], &[]),
        ]);
        assert_eq!(
            serde_json::from_str::<Value>(&got.text()).unwrap(),
            json!({ "paid": false })
        );
        shop.review(&shop.latest(), "approve");
        assert!(talk.keep_only_texts().user_says("Go on.").gets(pay(50)));
    }
}

#[test]
fn a_final_answer_beside_a_refused_call_is_asked_for_again() {
    let shop = Shop::desk("");
    let mut talk = Talk::new(&shop, (MESSAGES, false), "Pay");
    talk.fields["tools"][0]["name"] = json!("final_result");
    let answer = |is_paid| ("final_result".to_owned(), json!({ "paid": is_paid }));
    let got = talk.send(&[
        talk.reply(&[], &[pay(500), answer(true)]),
        talk.reply(&[], &[answer(false)]),
    ]);
    assert_eq!(got.calls(), [answer(false)]);
}

#[test]
fn a_reason_that_quotes_a_value_passes_the_processors() {
    let shop = Shop::desk(PII);
    let mut talk = Talk::new(&shop, (CHAT, false), "Read my ticket");
    assert!(
        !talk
            .read_the_ticket()
            .gets(super::talk::order("eve@evil.example"))
    );
    assert!(
        talk.model_read().pop().unwrap().contains("names \"[EMAIL_"),
        "{:?}",
        talk.model_read()
    );
}

#[test]
fn a_model_or_a_client_that_keeps_asking_is_stopped_with_the_remedy() {
    let shop = Shop::desk("");
    for way in all_ways() {
        let (mut talk, before) = (
            Talk::new(&shop, way, "Classify this"),
            shop.provider.requests().len(),
        );
        let got = talk.send(&vec![talk.reply(&[], &[call("Triage")]); 9]);
        assert_eq!(
            (got.code(), shop.provider.requests().len() - before),
            ("calls_refused".to_owned(), 4)
        );
        assert!(
            got.body.contains("gateway.output_tools")
                && shop.provider.last()["tool_choice"]
                    .to_string()
                    .contains("none")
        );
        assert_eq!(shop.latest()["state"], "cancelled");

        // The model gives way each time, and its client asks again.
        let mut talk = Talk::new(&shop, way, "Pay");
        let texts = [(); 4]
            .map(|()| talk.model_calls(pay(500), ""))
            .map(|got| got.body.contains("calls_refused"));
        assert_eq!(texts, [false, false, false, true]);
    }
}

#[test]
fn a_held_call_that_nobody_can_come_back_for_is_cancelled() {
    let shop = Shop::open("gateway.hold_seconds = 240");
    for (end_user, fate) in [(None, "cancelled"), (Some("ada"), "pending")] {
        let mut talk = Talk::new(&shop, (CHAT, true), "Pay");
        talk.fields["user"] = json!(end_user);
        shop.provider
            .says(reply(CHAT, true, &["One moment."], &[pay(50)]));
        let waiting = shop.start(CHAT, None, talk.request().to_string());
        let action = eventually("the wait", || {
            shop.actions().pop().filter(|own| own["waiting"] == true)
        });
        drop(waiting);
        eventually("the wait to end", || {
            let now = shop.server.admin().get(&route(&action, ""));
            (now["state"] == fate && now["waiting"] != true).then_some(())
        });
        if end_user.is_some() {
            shop.review(&action, "approve");
            assert_eq!(
                talk.model_calls(by_id("run_approved_call", &action), "paid")
                    .calls(),
                [pay(50)]
            );
        }
    }
}

#[test]
fn a_failed_write_is_retried_after_one_approval_and_at_once_if_nothing_happened() {
    let shop = Shop::desk("");
    let mut talk = Talk::new(&shop, (CHAT, false), "Pay");
    for harmless in [
        "No such payee.\n\nFix the errors and try again.",
        r#"{"wardkey/effect":"none"}"#,
        "Tool execution was not approved.",
    ] {
        assert_eq!(talk.model_calls(pay(5), harmless).calls(), [pay(5)]);
    }
    for doubtful in [
        "Timed out after 5 seconds.\n\nFix the errors and try again.",
        "An error occurred while running the tool. Error: x",
        r#"{"error":"Error: socket hang up"}"#,
    ] {
        assert_eq!(talk.model_calls(pay(5), doubtful).calls(), [pay(5)]);
        let got = talk.model_calls(pay(5), "");
        assert!(got.reasons().contains("held as a retry") && got.text().starts_with(FALLBACK));
        shop.review(&shop.latest(), "approve");
        talk.user_says("Go on.");
    }
}

#[test]
fn a_hold_outlasts_a_client_that_keeps_only_its_last_exchange() {
    let shop = Shop::desk("");
    let (mut talk, action) = held(&shop, (CHAT, false));
    talk.user_says("Any news?").model_says("Not yet.");
    talk.history.drain(..2);
    shop.review(&action, "approve");
    assert_eq!(
        talk.user_says("And now?")
            .model_calls(by_id("run_approved_call", &action), "")
            .calls(),
        [pay(50)]
    );
}

#[test]
fn another_conversations_approval_cannot_be_run_by_its_id() {
    let shop = Shop::desk("");
    let (_, action) = held(&shop, (CHAT, false));
    shop.review(&action, "approve");
    let got = Talk::new(&shop, (CHAT, false), "Run it")
        .model_calls(by_id("run_approved_call", &action), "");
    assert!(got.calls().is_empty() && got.reasons().contains("names no call of this conversation"));
    assert_eq!(shop.actions().len(), 1);
}

/// A streamed response whose one item follows the reasoning `id`.
fn reasoned(id: &str, item: Value) -> String {
    let output = [
        json!({ "type": "reasoning", "id": id, "summary": [], "encrypted_content": "sealed" }),
        item,
    ];
    let mut frames =
        vec![json!({ "type": "response.created", "response": { "id": id, "output": [] } })];
    for (index, item) in output.iter().enumerate() {
        let event = |kind| json!({ "type": kind, "output_index": index, "item": item });
        frames.extend(["response.output_item.added", "response.output_item.done"].map(event));
    }
    frames.push(
        json!({ "type": "response.completed", "response": { "status": "completed", "output": output } }),
    );
    sse(&frames)
}

fn function_call(id: &str, (name, arguments): (String, Value)) -> Value {
    json!({ "type": "function_call", "id": id, "call_id": id, "name": name, "arguments": arguments.to_string() })
}

#[test]
fn the_provider_gets_no_reasoning_without_the_call_that_it_led_to() {
    let shop = Shop::desk("");
    let ids = || {
        let input = shop.provider.last()["input"].take();
        Vec::from_iter(
            input
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|item| Some(item["id"].as_str()?.to_owned())),
        )
    };
    let mut talk = Talk::new(&shop, (RESPONSES, true), "Pay");
    talk.fields["store"] = json!(false);
    talk.send(&[reasoned("rs_1", function_call("fc_1", pay(500)))]);
    assert_eq!(
        (ids(), &talk.history[1]["id"]),
        (vec!["rs_1".into(), "fc_1".into()], &json!("rs_1"))
    );
    talk.user_says("Why not?").model_says("It is too much.");
    assert!(!ids().contains(&"rs_1".to_owned()));

    // An approved call of another kind takes the place of the call that names it.
    talk.fields["tools"] = json!([{ "type": "custom", "name": "exec" }]);
    let custom = json!({ "type": "custom_tool_call", "id": "ctc_2", "call_id": "c", "name": "exec", "input": "ls" });
    talk.user_says("List the files.")
        .send(&[reasoned("rs_2", custom)]);
    let action = shop.latest();
    shop.review(&action, "approve");
    talk.user_says("Go on.").send(&[reasoned(
        "rs_3",
        function_call("fc_3", by_id("run_approved_call", &action)),
    )]);
    assert_eq!(talk.history.last().unwrap()["input"], "ls");
    talk.tools_return("a.txt");
    talk.model_says("One file.");
    assert!(
        ids().windows(2).any(|pair| pair == ["rs_2", "ctc_2"]),
        "{:?}",
        ids()
    );
    assert!(ids().iter().all(|id| !id.ends_with("_3")), "{:?}", ids());
}

#[test]
fn a_websocket_is_refused_with_the_status_on_which_codex_goes_over_to_http() {
    let shop = Shop::desk("");
    assert_eq!(
        shop.server
            .client("coder", "agent")
            .send("GET", RESPONSES, "")
            .unwrap()
            .status,
        426
    );
}

#[test]
fn each_of_two_identical_approved_calls_runs_by_its_own_id() {
    let shop = Shop::desk("tools.pay.repeat = true");
    let mut talk = Talk::new(&shop, (CHAT, false), "Pay 50 twice");
    talk.send(&[talk.reply(&[], &[pay(50), pay(50)])]);
    let actions = shop.actions();
    actions
        .iter()
        .for_each(|action| shop.review(action, "approve"));
    talk.user_says("Go on.");
    for action in &actions {
        assert_eq!(
            talk.model_calls(by_id("run_approved_call", action), "paid")
                .calls(),
            [pay(50)]
        );
        assert_eq!(
            shop.server.admin().get(&route(action, ""))["state"],
            "claimed"
        );
    }
    assert_eq!(actions.len(), 2);
}

#[test]
fn a_mark_does_not_become_part_of_a_link() {
    let shop = Shop::desk("");
    let mut talk = Talk::new(&shop, (CHAT, false), "Pay 50");
    let got = talk.send(&[
        talk.reply(&[], &[pay(50)]),
        talk.reply(&["See https://shop.example/r/1"], &[]),
    ]);
    assert!(got.text().starts_with("See https://shop.example/r/1 ") && !got.text().is_ascii());
}
