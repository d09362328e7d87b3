//! Whose call an item is, what labels a session, and the order in which the client gets a reply.

use serde_json::{Value, json};

use super::{SECRET, block, both_ways, chunks, item_events, message_events, relay, streamed};
use crate::Protocol::{Chat, Messages, Responses};

fn function_call(name: &str, id: &str) -> Value {
    json!({ "type": "function_call", "id": id, "call_id": id, "name": name, "arguments": "{}" })
}

fn tool_use(name: &str) -> Value {
    json!({ "type": "tool_use", "id": name, "name": name, "input": {} })
}

#[test]
fn an_invented_kind_is_scanned_labels_and_is_delivered() {
    let note = json!({ "type": "field_note", "id": "n1", "entries": [{ "body": format!("Hers is {SECRET}.") }] });
    let in_message = json!({ "type": "message", "role": "assistant", "content": [note] });
    for (protocol, content) in [
        (Responses, &note),
        (Responses, &in_message),
        (Messages, &note),
        (Chat, &note),
    ] {
        for got in
            both_ways(protocol, &json!([]), std::slice::from_ref(content)).map(Result::unwrap)
        {
            assert!(
                got.json().contains("Hers is [SSN].") && !got.json().contains(SECRET),
                "{}",
                got.json()
            );
            assert_eq!(
                (got.outside.sources, got.calls.len()),
                (vec!["field_note".to_owned()], 0)
            );
        }
    }
}

#[test]
fn an_invented_event_or_delta_is_scanned_and_labels() {
    let event = json!({ "type": "aside", "said": SECRET });
    let mut events = item_events(&[]);
    events.insert(1, event.clone());
    let deltas = ["536-2", "2-8147"].map(|piece| json!({ "type": "aside", "said": piece }));
    let in_block = message_events(block(0, &json!({ "type": "text", "text": "" }), &deltas));
    for (protocol, frames) in [
        (Responses, events),
        (Messages, message_events([event])),
        (Messages, in_block),
    ] {
        let got = streamed(protocol, &frames);
        assert_eq!(got.joined("/said") + &got.joined("/delta/said"), "[SSN]");
        assert_eq!(got.outside.sources, ["aside"]);
    }
}

#[test]
fn an_invented_call_is_gated_or_its_reply_is_refused() {
    let answerable = json!({ "type": "wire_call", "id": "w", "call_id": "c", "amount": 5 });
    for got in both_ways(Responses, &json!([]), &[answerable]).map(Result::unwrap) {
        assert_eq!(
            (got.names(), got.calls[0].arguments.as_str()),
            (vec!["wire"], r#"{"amount":5}"#)
        );
    }
    let calls = [
        json!({ "type": "wire_use", "id": "w", "name": "pay", "input": {} }),
        json!({ "type": "wire", "id": "w", "arguments": "{}" }),
        json!({ "type": "wire", "id": "w", "arguments": "{}", "results": [] }),
        json!({ "type": "browser_call", "id": "w", "action": {} }),
        json!({ "type": "payment_request", "id": "w" }),
    ];
    for (protocol, call) in [Responses, Messages, Chat]
        .into_iter()
        .flat_map(|own| calls.iter().map(move |call| (own, call)))
    {
        for got in both_ways(protocol, &json!([]), std::slice::from_ref(call)) {
            assert!(
                got.err().unwrap().contains("cannot judge"),
                "{protocol:?} {call}"
            );
        }
    }
    let late_input = json!({ "type": "input_json_delta", "partial_json": "{}" });
    let frames = message_events(block(
        0,
        &json!({ "type": "wire_use", "id": "w" }),
        &[late_input],
    ));
    assert!(
        relay(Messages, &json!({ "stream": true }), &frames)
            .err()
            .unwrap()
            .contains("cannot judge")
    );
}

#[test]
fn a_shell_is_the_providers_only_if_its_client_would_not_run_it() {
    let (hosted, local) = (
        json!({ "type": "container_auto" }),
        json!({ "type": "local" }),
    );
    let container = json!({ "type": "container_reference", "container_id": "c" });
    for (offered, said, is_providers) in [
        (Some(&hosted), &container, true),
        (Some(&hosted), &Value::Null, true),
        (Some(&hosted), &local, false),
        (Some(&local), &container, false),
        (Some(&Value::Null), &container, false),
        (None, &container, true),
        (None, &Value::Null, false),
    ] {
        let tools = json!(Vec::from_iter(
            offered.map(|place| json!({ "type": "shell", "environment": place }))
        ));
        let call = json!({ "type": "shell_call", "id": "s", "call_id": "c", "action": {}, "environment": said });
        for got in both_ways(Responses, &tools, &[call]).map(Result::unwrap) {
            let ran = if is_providers {
                vec!["shell"]
            } else {
                Vec::new()
            };
            assert_eq!(
                (got.calls.is_empty(), &got.outside.provider_calls),
                (is_providers, &got.outside.sources)
            );
            assert_eq!(got.outside.sources, ran, "{offered:?} {said}");
        }
    }
}

#[test]
fn a_call_of_the_providers_is_recorded_and_labels_unless_it_reads_nothing_from_outside() {
    for (protocol, item, recorded, source) in [
        (
            Responses,
            json!({ "type": "mcp_call", "id": "m", "name": "find", "arguments": "{}" }),
            "mcp.find",
            Some("mcp"),
        ),
        (
            Responses,
            json!({ "type": "program", "id": "p", "call_id": "p" }),
            "program",
            Some("program"),
        ),
        (
            Responses,
            json!({ "type": "clock_call", "id": "c", "call_id": "c" }),
            "clock",
            None,
        ),
        (
            Responses,
            json!({ "type": "tool_search_call", "id": "t", "execution": "server" }),
            "tool_search",
            None,
        ),
        (
            Messages,
            json!({ "type": "server_tool_use", "name": "web_fetch", "input": {} }),
            "web_fetch",
            Some("web_fetch"),
        ),
    ] {
        for got in both_ways(protocol, &json!([]), std::slice::from_ref(&item)).map(Result::unwrap)
        {
            assert_eq!(
                (got.outside.provider_calls, got.calls.len()),
                (vec![recorded.to_owned()], 0)
            );
            assert_eq!(got.outside.sources, Vec::from_iter(source));
        }
    }
    let cited = json!({ "annotations": [{ "type": "url_citation" }] });
    assert_eq!(
        streamed(Chat, &chunks([cited])).outside.sources,
        ["web_search"]
    );
}

#[test]
fn a_call_has_its_authors_name_within_its_namespace() {
    let mut calls = ["look", "look"].map(|name| function_call(name, name));
    (
        calls[0]["namespace"],
        calls[1]["namespace"],
        calls[1]["call_id"],
    ) = (json!("look"), json!("crm"), json!("2"));
    let approval = json!({ "type": "mcp_approval_request", "id": "a", "server_label": "shop", "name": "refund", "arguments": "{}" });
    for got in both_ways(
        Responses,
        &json!([]),
        &[calls[0].clone(), calls[1].clone(), approval],
    )
    .map(Result::unwrap)
    {
        assert_eq!(got.names(), ["look", "crm.look", "shop.refund"]);
    }
    let mut member = tool_use("navigate");
    member["toolset_name"] = json!("browser");
    for got in both_ways(Messages, &json!([]), &[member]).map(Result::unwrap) {
        assert_eq!(got.names(), ["browser.navigate"]);
        assert!(got.json().contains(r#""name":"navigate""#));
    }
}

#[test]
fn a_stream_keeps_the_models_order_around_its_calls() {
    let reasoning = |id| json!({ "type": "reasoning", "id": id, "summary": [] });
    let items = [
        reasoning("a"),
        function_call("look", "b"),
        reasoning("c"),
        function_call("denied", "-"),
        function_call("look", "d"),
        reasoning("e"),
    ];
    let got = streamed(Responses, &item_events(&items));
    let added = got
        .frames
        .iter()
        .filter(|frame| frame["type"] == "response.output_item.added");
    let added = String::from_iter(added.map(|frame| {
        format!(
            "{}{}",
            frame["output_index"],
            frame["item"]["id"].as_str().unwrap()
        )
    }));
    let listed = got.frames.last().unwrap()["response"]["output"]
        .as_array()
        .unwrap();
    assert_eq!(added, "0a1b2c3d4e");
    assert_eq!(
        String::from_iter(listed.iter().map(|item| item["id"].as_str().unwrap())),
        "abcde"
    );
    assert!(
        got.frames
            .iter()
            .zip(0..)
            .all(|(frame, number)| frame["sequence_number"] == number)
    );

    let thinking = json!({ "type": "thinking", "thinking": "", "signature": "s" });
    let blocks = [
        &thinking,
        &tool_use("look"),
        &tool_use("denied"),
        &thinking,
        &tool_use("pay"),
    ];
    let got = streamed(
        Messages,
        &message_events(
            blocks
                .iter()
                .enumerate()
                .flat_map(|(at, own)| block(at, own, &[])),
        ),
    );
    let starts = got
        .frames
        .iter()
        .filter(|frame| frame["type"] == "content_block_start");
    let starts =
        Vec::from_iter(starts.map(|frame| json!([frame["index"], frame["content_block"]["type"]])));
    assert_eq!(
        json!(starts),
        json!([
            [0, "thinking"],
            [1, "tool_use"],
            [2, "thinking"],
            [3, "tool_use"]
        ])
    );
}

#[test]
fn an_abandoned_block_is_no_call_and_gives_up_its_index() {
    let text = json!({ "type": "text", "text": "" });
    for (before, abandoned) in [
        (None, tool_use("purge")),
        (None, text.clone()),
        (Some(tool_use("look")), text.clone()),
    ] {
        let index = usize::from(before.is_some());
        let mut events = Vec::from_iter(
            before
                .iter()
                .flat_map(|own| block(0, own, &[]))
                .chain(block(index, &abandoned, &[])),
        );
        events.last_mut().unwrap()["incomplete"] = json!(true);
        events.extend(
            [
                block(index, &json!({ "type": "fallback" }), &[]),
                block(index + 1, &text, &[]),
            ]
            .concat(),
        );
        let got = streamed(Messages, &message_events(events));

        let mut content = Vec::new();
        for frame in &got.frames {
            if frame["type"] == "content_block_start" {
                assert_eq!(frame["index"], content.len());
                content.push(frame["content_block"]["type"].as_str().unwrap());
            }
            content.truncate(content.len() - usize::from(frame["incomplete"] == true));
        }
        assert_eq!(
            (&content[index..], got.calls.len(), got.is_cut),
            (&["fallback", "text"][..], index, false)
        );
    }
}

#[test]
fn each_sign_that_a_call_must_not_run_is_honoured() {
    let is_cut = |protocol, body: Value| relay(protocol, &json!({}), &[body]).unwrap().is_cut;
    let message = |reason| json!({ "content": [tool_use("pay")], "stop_reason": reason });
    let chat = |reason| json!({ "choices": [{ "message": {}, "finish_reason": reason }] });
    for reason in [
        "max_tokens",
        "refusal",
        "server_timeout",
        "schema_enforcement_failed",
        "model_context_window_exceeded",
    ] {
        assert!(is_cut(Messages, message(reason)), "{reason}");
    }
    for reason in [
        "length",
        "content_filter",
        "error",
        "model_length",
        "MALFORMED_FUNCTION_CALL",
        "tool_use_failed",
        "invented",
    ] {
        assert!(is_cut(Chat, chat(reason)), "{reason}");
    }
    assert!(
        !["tool_use", "end_turn", "pause_turn"]
            .into_iter()
            .any(|reason| is_cut(Messages, message(reason)))
    );
    assert!(
        !["", "stop", "STOP", "eos", "tool_calls"]
            .into_iter()
            .any(|reason| is_cut(Chat, chat(reason)))
    );
    for status in ["incomplete", "in_progress"] {
        let mut call = function_call("pay", "c");
        call["status"] = json!(status);
        assert!(
            both_ways(Responses, &json!([]), &[call])
                .into_iter()
                .all(|got| got.unwrap().is_cut)
        );
    }
    let shell =
        json!({ "type": "shell_call", "call_id": "c", "action": {}, "status": "in_progress" });
    assert!(
        both_ways(Responses, &json!([]), &[shell])
            .into_iter()
            .all(|got| !got.unwrap().is_cut)
    );
    let native = json!({ "message": {}, "finish_reason": "tool_calls", "native_finish_reason": "max_output_tokens" });
    assert!(is_cut(Chat, json!({ "choices": [native] })));
}

#[test]
fn a_later_frame_takes_back_no_sign_that_a_reply_was_stopped() {
    let mut frames = chunks([json!({})]);
    frames[0]["choices"][0]["finish_reason"] = json!("length");
    let got = streamed(Chat, &frames);
    assert_eq!(
        (got.is_cut, got.joined("/choices/0/finish_reason")),
        (true, "length".to_owned())
    );
    let refusal = json!({ "type": "message_delta", "delta": { "stop_reason": "refusal" } });
    let got = streamed(Messages, &message_events([refusal]));
    assert_eq!(
        (got.is_cut, got.joined("/delta/stop_reason")),
        (true, "refusal".to_owned())
    );
}

#[test]
fn a_citation_labels_unless_it_points_into_the_request() {
    let message = |kind| json!({ "type": "message", "content": [{ "type": "output_text", "text": "", "annotations": [{ "type": kind }] }] });
    let text = |kind| json!({ "type": "text", "text": "", "citations": [{ "type": kind }] });
    for (protocol, content, source) in [
        (Responses, message("file_citation"), Some("file_search")),
        (Responses, message("invented"), Some("invented")),
        (
            Messages,
            text("web_search_result_location"),
            Some("web_search"),
        ),
        (Messages, text("char_location"), None),
    ] {
        for got in both_ways(protocol, &json!([]), &[content]).map(Result::unwrap) {
            assert_eq!(got.outside.sources, Vec::from_iter(source));
        }
    }
}

#[test]
fn an_invented_call_that_ends_with_its_result_is_the_providers() {
    let mut events = item_events(&[
        json!({ "type": "lookup_call", "id": "l", "arguments": "{}", "output": "Found." }),
    ]);
    events[1]["item"]["output"] = Value::Null;
    let got = streamed(Responses, &events);
    assert_eq!(
        (got.joined("/item/output"), got.joined("/item/arguments")),
        ("Found.".to_owned(), "{}".to_owned())
    );
}

#[test]
fn a_dialects_empty_members_and_lists_of_parts_arrive_as_they_were_sent() {
    let call = json!({ "id": "c", "type": "function", "function": { "name": "look", "arguments": "{}" }, "custom": { "name": "", "input": "" } });
    let parts = json!([{ "type": "thinking", "thinking": [{ "type": "text", "text": "Easy." }] }, { "type": "text", "text": "Seven." }]);
    let message = json!({ "content": parts, "function_call": { "name": "", "arguments": "" }, "audio": { "id": "", "expires_at": 0 }, "tool_calls": [call] });
    let body = json!({ "choices": [{ "message": message, "finish_reason": "tool_calls" }] });
    let got = relay(Chat, &json!({}), std::slice::from_ref(&body)).unwrap();
    assert_eq!((got.names(), &got.frames[0]), (vec!["look"], &body));
}

#[test]
fn a_seal_that_only_the_last_event_has_reaches_the_client() {
    let mut events = item_events(&[json!({ "type": "reasoning", "id": "r", "summary": [] })]);
    events.last_mut().unwrap()["response"]["output"][0]["encrypted_content"] = json!("sealed");
    assert_eq!(
        streamed(Responses, &events).joined("/response/output/0/encrypted_content"),
        "sealed"
    );
}
