//! Processors, before a model that binds its thinking to all that came before it.

use serde_json::{Value, json};

use super::provider::{Scripted, reply};
use super::talk::Talk;
use super::{MESSAGES, Shop};
use crate::harness::token;

fn thinking_talk(shop: &Shop) -> Talk<'_> {
    let mut talk = Talk::new(shop, (MESSAGES, false), "Order").with("session", "s");
    (talk.fields["thinking"], talk.fields["system"]) =
        (json!({ "type": "adaptive" }), json!("Be brief."));
    talk.dialect = |reply| {
        let thinking = json!({ "type": "thinking", "thinking": "", "signature": token() });
        reply.replacen(r#""content":["#, &format!(r#""content":[{thinking},"#), 1)
    };
    talk
}

fn search(page: u32) -> (String, Value) {
    ("search".to_owned(), json!({ "page": page }))
}

/// Each request to the model has the system prompt and the tools of the one before, and begins with its messages.
fn assert_only_appended(shop: &Shop) {
    let requests = shop
        .provider
        .requests()
        .into_iter()
        .filter(|request| request.path == MESSAGES);
    let bodies = Vec::from_iter(
        requests.map(|request| serde_json::from_str::<Value>(&request.body).unwrap()),
    );
    for pair in bodies.windows(2) {
        assert_eq!(
            [&pair[0]["system"], &pair[0]["tools"]],
            [&pair[1]["system"], &pair[1]["tools"]]
        );
        assert!(
            pair[1]["messages"]
                .as_array()
                .unwrap()
                .starts_with(pair[0]["messages"].as_array().unwrap()),
            "{}",
            pair[1]
        );
    }
}

#[test]
fn hiding_tools_and_wrapping_up_only_append() {
    let shop = Shop::open(
        "processors.order.type = 'prerequisites'\nprocessors.end = { type = 'wrap_up', max_steps = 3 }\n\
         pipelines.default.input_step = ['order', 'end']",
    );
    let mut talk = thinking_talk(&shop);
    assert!(talk.gets(search(1)) && talk.gets(search(2)));
    talk.model_says("Done.");
    let last = shop.provider.last();
    assert_eq!(
        (
            last["tool_choice"].clone(),
            last.to_string().matches("finish now").count()
        ),
        (json!({ "type": "none" }), 2)
    );
    assert!(talk.user_says("And again").gets(search(3)));
    assert_only_appended(&shop);
}

#[test]
fn a_retry_stays_in_the_history_that_the_model_has() {
    let shop = Shop::open(
        "processors.own = { type = 'http', url = 'URL/own' }\npipelines.default = { output_step = ['own'], retries = 1 }",
    );
    let mut talk = thinking_talk(&shop);
    let (wrong, right) = (talk.reply(&["Wrong"], &[]), talk.reply(&[], &[search(1)]));
    talk.send(&[
        wrong,
        json!({ "retry": "Look it up." }).to_string(),
        right,
        "{}".to_owned(),
    ]);
    talk.tools_return("found");
    assert_eq!(
        talk.send(&[talk.reply(&["Right"], &[]), "{}".to_owned()])
            .text(),
        "Right"
    );
    assert!(!json!(talk.history).to_string().contains("Wrong"));
    assert_only_appended(&shop);
}

#[test]
fn thinking_that_is_unbound_is_given_up_and_the_session_goes_on() {
    let shop = Shop::open("");
    let mut talk = thinking_talk(&shop);
    assert!(talk.gets(search(1)));
    let ask = |talk: &Talk<'_>, errors: &[&str]| {
        shop.provider.replace_script([]);
        for error in errors {
            shop.provider.script(Scripted {
                status: Some(400),
                body: (*error).to_owned(),
                hangs: false,
            });
        }
        shop.provider.says(reply(MESSAGES, false, &["Done."], &[]));
        let status = shop.ask_in(Some("s"), MESSAGES, talk.request()).status;
        (status, shop.provider.requests().pop().unwrap())
    };
    assert_eq!(ask(&talk, &["max_tokens is too large"]).0, 400);
    for errors in [&["Invalid `signature` in `thinking` block"][..], &[]] {
        let (status, sent) = ask(&talk, errors);
        assert!(
            status == 200 && sent.body.contains("drop_block") && sent.body.contains("signature")
        );
        assert_eq!(
            sent.headers["anthropic-beta"],
            "thinking-binding-controls-2026-08-01"
        );
    }
    let (status, sent) = ask(
        &talk,
        &["thinking.block_binding: Extra inputs are not permitted"],
    );
    assert!(status == 200 && !sent.body.contains("drop_block") && !sent.body.contains("signature"));
}
