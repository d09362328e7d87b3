//! Budgets, before a provider.

use serde_json::json;

use super::provider::{Scripted, reply};
use super::{CHAT, MESSAGES, PROTOCOLS, RESPONSES, Shop, question};

#[test]
fn parallel_requests_of_a_run_and_its_sub_agents_cannot_overspend() {
    let shop = Shop::open("agents.support.budget.steps = 3");
    (0..16).for_each(|_| shop.provider.says(reply(CHAT, false, &["Hello"], &[])));
    let ask = |n: u32| {
        let headers = [
            ("session", "s"),
            ("run", &n.to_string()),
            ("parent-run", "0"),
        ];
        let got = shop.ask_with(&headers, CHAT, question(CHAT, "Hi", false));
        assert!(
            got.status == 200 || (got.status, got.code()) == (400, "over_budget".to_owned()),
            "{}",
            got.body
        );
    };
    std::thread::scope(|scope| (0..16).for_each(|n| _ = scope.spawn(move || ask(n))));
    assert_eq!(shop.provider.requests().len(), 3);
}

#[test]
fn a_reply_is_limited_to_the_room_that_is_left() {
    let shop = Shop::open("agents.support.budget.tokens = 101");
    for (path, key, asked, sent) in [
        (CHAT, "max_completion_tokens", None, 100),
        (CHAT, "max_tokens", Some(500), 100),
        (RESPONSES, "max_output_tokens", None, 100),
        (MESSAGES, "max_tokens", Some(50), 50),
    ] {
        let mut request = question(path, "Hi", false);
        asked
            .into_iter()
            .for_each(|asked| request[key] = json!(asked));
        shop.provider.says(reply(path, false, &["Hello"], &[]));
        assert_eq!(
            (
                shop.ask(path, request).status,
                shop.provider.last()[key].take()
            ),
            (200, json!(sent))
        );
    }
    shop.provider
        .says(reply(CHAT, true, &[&"word ".repeat(400)], &[]));
    let ignored = shop.ask(CHAT, question(CHAT, "Hi", true));
    assert!(
        ignored.code() == "over_budget" && ignored.text().len() < 1000,
        "{}",
        ignored.body
    );
}

#[test]
fn a_broken_stream_keeps_its_reservation_and_a_refusal_does_not() {
    let shop = Shop::open("agents.support.budget.tokens = 1000");
    for path in PROTOCOLS {
        let (whole, ask) = (reply(path, true, &["A long story"], &[]), || {
            shop.ask_in(Some(path), path, question(path, "Hi", true))
        });
        shop.provider.script(Scripted {
            body: "{}".to_owned(),
            hangs: false,
            status: Some(429),
        });
        assert_eq!(ask().status, 429);
        shop.provider
            .says(whole.split_at(whole.find("\n\n").unwrap() + 2).0);
        assert_eq!(ask().code(), "upstream_failed");
        assert_eq!(ask().code(), "over_budget");
    }
}

#[test]
fn a_model_with_no_price_is_not_free() {
    let shop = Shop::open(
        "agents.support.budget.daily_cost_usd = 0.002\nprices.local = { input = 0, output = 0 }",
    );
    let ask = |model: &str| {
        let mut request = question(CHAT, "Hi", false);
        request["model"] = json!(model);
        shop.provider.says(reply(CHAT, false, &["Hello"], &[]));
        shop.ask(CHAT, request).status
    };
    assert_eq!(ask("nameless"), 200);
    assert!((0..20).any(|_| ask("nameless") == 400));
    assert_eq!(ask("local"), 200);
    let first = &shop.records("model_completed")[0];
    assert!(
        first["cost_nanousd"].is_null() && first["charged"]["nanousd"].as_u64() > Some(0),
        "{first}"
    );
}

#[test]
fn a_call_that_times_out_is_not_free() {
    let shop = Shop::open_with("agents.support.budget.tokens = 1000", |config| {
        config.replace(
            "api = \"openai\",",
            "api = \"openai\", timeout_seconds = 1,",
        )
    });
    shop.provider.script(Scripted {
        body: String::new(),
        hangs: true,
        status: None,
    });
    let ask = || {
        shop.ask_in(Some("s"), CHAT, question(CHAT, "Hi", false))
            .code()
    };
    assert_eq!([ask(), ask()], ["upstream_timeout", "over_budget"]);
}

#[test]
fn calls_that_each_reserve_the_whole_budget_take_turns() {
    let shop = Shop::open("agents.support.budget.tokens = 1000");
    (0..4).for_each(|_| shop.provider.says(reply(CHAT, false, &["Hello"], &[])));
    let ask = || {
        assert_eq!(
            shop.ask_in(Some("s"), CHAT, question(CHAT, "Hi", false))
                .status,
            200
        )
    };
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(ask)));
}

#[test]
fn a_lowered_limit_lowers_the_thinking_or_refuses_it() {
    let mut request = question(MESSAGES, "Hi", false);
    request["max_tokens"] = json!(9000.0);
    request["thinking"] = json!({ "type": "enabled", "budget_tokens": 8000 });
    let shop = Shop::open("agents.support.budget.tokens = 6001");
    shop.provider.says(reply(MESSAGES, false, &["Hello"], &[]));
    assert_eq!(shop.ask(MESSAGES, &request).status, 200);
    let sent = shop.provider.last();
    assert_eq!(
        [&sent["max_tokens"], &sent["thinking"]["budget_tokens"]],
        [6000, 3000]
    );
    assert_eq!(
        Shop::open("agents.support.budget.tokens = 1000")
            .ask(MESSAGES, &request)
            .code(),
        "over_budget"
    );
}
