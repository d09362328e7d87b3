//! However a provider splits and numbers its reply, the client assembles what was checked.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use super::provider::{chunk, reply, sse};
use super::{CHAT, MESSAGES, PII, PROTOCOLS, RESPONSES, Shop, all_ways, pay, question};
use crate::harness::token;

/// How a provider tells the pieces of one call from another's.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Numbering {
    Index,
    /// From 7 downward, with the id and the name in every piece.
    Odd,
    /// Index 0 throughout, with the id in every piece.
    IdAlone,
    /// Neither, so its calls cannot interleave.
    Nothing,
}

#[test]
fn calls_in_any_interleaving_are_judged_and_released_whole() {
    let shop = Shop::open("");
    let numbering = prop::sample::select(vec![
        Numbering::Index,
        Numbering::Odd,
        Numbering::IdAlone,
        Numbering::Nothing,
    ]);
    let cases = (
        numbering,
        Just(vec![5, 500, 7, 900]).prop_shuffle(),
        1..9usize,
        prop::collection::vec(0..4usize, 60),
    );
    let config = Config {
        cases: 60,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&cases, |(numbering, amounts, size, turns)| {
        let pieces = |(at, amount): (usize, &u32)| {
            let (id, arguments) = (token(), pay(*amount).1.to_string());
            let parts = [&b""[..]].into_iter().chain(arguments.as_bytes().chunks(size)).enumerate().map(|(count, part)| {
                let (part, is_first) = (str::from_utf8(part).unwrap(), count == 0);
                let (index, has_id) = match numbering {
                    Numbering::Index => (Some(at), is_first),
                    Numbering::Odd => (Some(7 - at), true),
                    Numbering::IdAlone => (Some(0), true),
                    Numbering::Nothing => (None, false),
                };
                let name = (is_first || numbering == Numbering::Odd).then_some("pay");
                json!({ "index": index, "id": has_id.then_some(&id), "function": { "name": name, "arguments": part } })
            });
            parts.collect::<Vec<_>>().into_iter()
        };
        let mut queues = Vec::from_iter(amounts.iter().enumerate().map(pieces));
        let turns = turns.into_iter().filter(|_| numbering != Numbering::Nothing);
        let mut order = Vec::from_iter(turns.filter_map(|turn| queues[turn].next()));
        order.extend(queues.into_iter().flatten());
        let frames = order.into_iter().map(|piece| chunk(json!({ "tool_calls": [piece] }), None));
        shop.provider.says(sse(&Vec::from_iter(frames.chain([chunk(json!({}), Some("tool_calls"))]))));

        let got = shop.ask(CHAT, question(CHAT, "Pay", true));
        let mut calls = got.calls();
        calls.sort_by_key(|(_, arguments)| arguments["amount"].as_u64());
        prop_assert_eq!(calls, [pay(5), pay(7)]);
        prop_assert_eq!(got.reasons().matches("too much").count(), 2);
        prop_assert!(!got.body.contains(":500") && !got.body.contains(":900"));
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn text_is_redacted_wherever_a_reply_repeats_it_with_its_blocks_joined_or_apart() {
    let shop = Shop::open(PII);
    for (path, stream) in all_ways() {
        let ask = |blocks: &[&str]| {
            shop.provider.says(reply(path, stream, blocks, &[]));
            shop.ask(path, question(path, "Hi", stream))
        };
        let split = ask(&["Café: ada@example.com or grace@exa", "mple.com. Bye", "now"]);
        assert!(
            !split.body.contains("mple.com") && split.text().matches("[EMAIL_").count() == 2,
            "{}",
            split.body
        );
        assert!(split.text().starts_with("Café: [") && split.text().ends_with("]. Byenow"));
        if path != CHAT {
            let apart = ask(&["Card 4111 1111 1111 1111", "Done", "536-22-1234"]);
            assert!(
                !apart.body.contains("1111 1")
                    && !apart.body.contains("536-")
                    && apart.text().contains("]Done["),
                "{}",
                apart.body
            );
        }
    }
    shop.provider
        .says(reply(MESSAGES, false, &["One", "two and", " three"], &[]));
    let blocks = shop.ask(MESSAGES, question(MESSAGES, "Hi", false)).json()["content"].clone();
    assert_eq!(
        Value::from_iter(
            blocks
                .as_array()
                .unwrap()
                .iter()
                .map(|block| block["text"].clone())
        ),
        json!(["One", "two and", " three"])
    );
}

#[test]
fn events_may_be_framed_in_any_way_that_the_standard_allows() {
    let shop = Shop::open("");
    let plain = reply(CHAT, true, &["Héllo"], &[pay(5)]);
    let framings = [
        plain.replace('\n', "\r\n"),
        plain.replace('\n', "\r"),
        format!(
            "\u{feff}{}",
            plain.replace("data: ", ": note\nid: 1\ndata:").trim_end()
        ),
        plain.replace("\"choices\":", "\ndata: \"choices\":"),
    ];
    for framing in framings {
        shop.provider.says(framing);
        let got = shop.ask(CHAT, question(CHAT, "Hi", true));
        assert_eq!(
            (got.text(), got.calls()),
            ("Héllo".to_owned(), vec![pay(5)])
        );
        assert!(got.body.ends_with("data: [DONE]\n\n") && !got.body.contains("usage"));
    }
}

#[test]
fn a_stream_that_breaks_ends_in_an_error_and_releases_nothing() {
    let shop = Shop::open(PII);
    for path in PROTOCOLS {
        let whole = reply(path, true, &["Mail ada@example.co"], &[pay(5)]);
        let frames = Vec::from_iter(whole.split_inclusive("\n\n"));
        let start = frames[..frames.len() - if path == RESPONSES { 1 } else { 2 }].concat();
        let error = r#"data: {"type":"error","error":{"code":"overloaded"}}"#;
        for (end, code) in [
            ("", "upstream_failed"),
            ("data: {oops\n\n", "upstream_failed"),
            (error, "overloaded"),
        ] {
            shop.provider.says(format!("{start}{end}"));
            let got = shop.ask(path, question(path, "Hi", true));
            assert_eq!((got.code(), got.calls()), (code.to_owned(), vec![]));
            assert!(
                got.text().starts_with("Mail ") && !got.body.contains("ada"),
                "{}",
                got.body
            );
        }
    }
    assert!(shop.actions().is_empty());
}

#[test]
fn a_call_that_is_cut_short_or_ambiguous_is_not_released() {
    let shop = Shop::open("");
    let whole = reply(CHAT, false, &[], &[pay(5)]);
    let replies = [
        (
            whole.replace(
                r#""finish_reason":"tool_calls""#,
                r#""finish_reason":"length""#,
            ),
            "cut short",
        ),
        (
            whole.replace(r#"{\"amount\":5}"#, r#"{\"amount\":500,\"amount\":5}"#),
            "distinct keys",
        ),
        (
            whole.replace(r#"{\"amount\":5}"#, r#"{\"amount\":5}{}"#),
            "one JSON object",
        ),
        (whole.replace(r#""pay""#, r#""""#), "`tool` has 0 bytes"),
    ];
    for (answer, words) in replies {
        shop.provider
            .replace_script([answer, reply(CHAT, false, &["Sorry."], &[])]);
        let got = shop.ask(CHAT, question(CHAT, "Pay", false));
        assert!(
            got.calls().is_empty() && got.reasons().contains(words),
            "{}",
            got.body
        );
    }
    assert!(shop.actions().is_empty());
}

#[test]
fn what_only_a_responses_last_event_has_is_checked_too() {
    let shop = Shop::open(PII);
    let mut response: Value = serde_json::from_str(&reply(
        RESPONSES,
        false,
        &["To ada@example.com"],
        &[pay(500), pay(5)],
    ))
    .unwrap();
    let shell = json!({ "type": "shell_call", "id": "sh", "call_id": "c", "action": { "commands": ["rm -r /work"] } });
    response["output"].as_array_mut().unwrap().push(shell);
    shop.server.write(
        "wardkey.toml",
        shop.server.read("wardkey.toml").replace(
            "rules = [",
            "rules = [{ id = 'no', tools = ['shell'], then = 'deny' },",
        ),
    );
    crate::harness::eventually("the rule", || {
        (shop.server.admin().get("/v1/policy")["version"] == 2).then_some(())
    });
    shop.provider.says(sse(&[
        json!({ "type": "response.completed", "response": response }),
    ]));
    let got = shop.ask(RESPONSES, question(RESPONSES, "Hi", true));
    assert!(got.text().starts_with("To [EMAIL_") && got.calls() == [pay(5)]);
    assert!(
        ["@", ":500", "rm -r"]
            .iter()
            .all(|hidden| !got.body.contains(hidden)),
        "{}",
        got.body
    );
    assert_eq!(shop.states(), ["denied", "claimed", "denied"]);
}

#[test]
fn a_refusal_is_redacted_and_structured_text_stays_valid() {
    let shop = Shop::open(PII);
    for (path, stream) in all_ways().filter(|(path, _)| *path != MESSAGES) {
        let said = reply(path, stream, &["Not ada@example.com"], &[]);
        shop.provider.says(match path {
            CHAT => said.replace("\"content\"", "\"refusal\""),
            _ => said
                .replace("output_text", "refusal")
                .replace("\"text\"", "\"refusal\""),
        });
        let got = shop.ask(path, question(path, "Hi", stream));
        assert!(
            !got.body.contains('@') && got.body.contains("[EMAIL_") && got.text().is_empty(),
            "{}",
            got.body
        );

        let mut request = question(path, "Hi", stream);
        request["response_format"] = json!({ "type": "json_object" });
        request["text"] = json!({ "format": { "type": "json_object" } });
        shop.provider.says(reply(
            path,
            stream,
            &[r#"{"card": 4111111111111111, "to": "ada\u0040example.com"}"#],
            &[],
        ));
        let output: Value = serde_json::from_str(&shop.ask(path, request).text()).unwrap();
        assert!(
            ["card", "to"]
                .iter()
                .all(|key| output[key].as_str().unwrap().starts_with('[')),
            "{output}"
        );
    }
}

#[test]
fn a_chats_pieces_are_told_apart_whatever_they_repeat_or_lack() {
    let shop = Shop::open("");
    let piece = |index: Option<u8>, id: &str, name: &str, arguments: &str| {
        chunk(
            json!({ "tool_calls": [{ "index": index, "id": id, "function": { "name": name, "arguments": arguments } }] }),
            None,
        )
    };
    let (five, seven) = (r#"{"amount":5}"#, r#"{"amount":7}"#);
    let streams = [
        vec![
            piece(None, "a", "pay", five),
            piece(None, "a", "pay", ""),
            piece(None, "a", "", seven),
        ],
        vec![
            piece(Some(0), "a", "pay", ""),
            piece(Some(1), "", "", five),
            piece(Some(2), "b", "pay", seven),
        ],
        vec![
            piece(Some(0), "a", "pay", ""),
            piece(Some(0), "b", "", five),
            piece(Some(1), "c", "pay", seven),
        ],
        vec![
            piece(Some(0), "a", "pay", five),
            piece(Some(0), "a", "pay", ""),
            piece(Some(1), "b", "pay", seven),
        ],
    ];
    for frames in streams {
        shop.provider.says(sse(&frames) + "data: [DONE]\n\n");
        let got = shop.ask(CHAT, question(CHAT, "Pay", true));
        assert_eq!(
            (got.calls(), got.text()),
            (vec![pay(5), pay(7)], String::new()),
            "{frames:?}"
        );
    }
    shop.provider
        .says(sse(&[piece(Some(0), "a", "search", "")]) + "data: [DONE]\n\n");
    assert!(
        shop.ask(CHAT, question(CHAT, "Find", true))
            .text()
            .contains("cut short")
    );
}

#[test]
fn a_responses_items_are_told_apart_when_their_ids_repeat_or_change() {
    let shop = Shop::open("");
    let frames = || {
        let said = reply(RESPONSES, true, &["One", "Two"], &[pay(5), pay(7)]);
        Vec::from_iter(said.split_terminator("\n\n").map(|event| {
            serde_json::from_str::<Value>(event.trim_start_matches("data: ")).unwrap()
        }))
    };
    let ids: [fn() -> String; 3] = [token, || "same".to_owned(), String::new];
    for id in ids {
        let mut frames = frames();
        for frame in &mut frames {
            let places = ["/item_id".to_owned(), "/item/id".to_owned()]
                .into_iter()
                .chain((0..4).map(|at| format!("/response/output/{at}/id")));
            places
                .for_each(|place| _ = frame.pointer_mut(&place).map(|known| *known = json!(id())));
        }
        shop.provider.says(sse(&frames));
        let got = shop.ask(RESPONSES, question(RESPONSES, "Pay", true));
        assert_eq!(
            (got.text(), got.calls()),
            ("OneTwo".to_owned(), vec![pay(5), pay(7)])
        );
    }

    let call = json!({ "type": "function_call", "id": "i", "call_id": "c", "name": "pay", "arguments": "" });
    shop.provider.says(sse(&[
        json!({ "type": "response.output_item.added", "output_index": -1, "item": call }),
        json!({ "type": "response.function_call_arguments.done", "item_id": "i", "arguments": "{\"amount\":5}" }),
        json!({ "type": "response.completed", "response": { "output": [], "usage": { "input_tokens": 1.5 } } }),
    ]));
    assert_eq!(
        shop.ask(RESPONSES, question(RESPONSES, "Pay", true))
            .calls(),
        [pay(5)]
    );
}
