//! A call costs what its provider bills.

use serde_json::{Value, json};

use super::provider::reply;
use super::{CHAT, Got, MESSAGES, RESPONSES, Shop, question};

const METERED: &str = "processors.spend = { type = 'cost', limit_usd = 50 }\npipelines.default.output_stream = ['spend']\n";

/// Asks `model`, whose reply has `members`.
fn ask(shop: &Shop, path: &str, model: &str, members: &Value) -> Got {
    let mut answer: Value = serde_json::from_str(&reply(path, false, &["Done."], &[])).unwrap();
    answer
        .as_object_mut()
        .unwrap()
        .extend(members.as_object().unwrap().clone());
    shop.provider.says(answer);
    let mut request = question(path, "Hi", false);
    request["model"] = json!(model);
    shop.ask(path, request)
}

#[test]
fn tiers_caches_searches_and_other_models_runs_are_charged() {
    let shop = Shop::open(&format!(
        "{METERED}prices.own = {{ input = 1, output = 0, cache_write_1h = 4, web_search = 0.5 }}"
    ));
    let usage = |more: Value| {
        let mut usage = json!({ "input_tokens": 100_000, "output_tokens": 0 });
        usage
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        usage
    };
    let long_write = usage(json!({
        "cache_creation_input_tokens": 50_000,
        "cache_creation": { "ephemeral_1h_input_tokens": 50_000 },
        "server_tool_use": { "web_search_requests": 2 },
    }));
    let runs = [
        json!({ "type": "compaction" }),
        json!({ "type": "message" }),
        json!({ "type": "advisor_message", "model": "claude-opus-5" }),
    ];
    let searches = json!([{ "type": "web_search_call", "action": { "type": "search" } }, { "type": "web_search_call", "action": { "type": "open_page" } }]);
    let hidden_reasoning =
        json!({ "prompt_tokens": 0, "completion_tokens": 1_000, "total_tokens": 10_000 });
    let stated = json!({ "prompt_tokens": 1, "completion_tokens": 1, "cost": 0.25, "is_byok": true, "cost_details": { "upstream_inference_cost": 2.0 } });
    for (path, model, members, usd) in [
        (
            MESSAGES,
            "claude-sonnet-4-5",
            json!({ "usage": long_write }),
            0.3 + 0.3 + 0.02,
        ),
        (
            MESSAGES,
            "own",
            json!({ "usage": long_write }),
            0.1 + 0.2 + 1.0,
        ),
        (
            MESSAGES,
            "claude-sonnet-4-5",
            json!({ "usage": usage(json!({ "iterations": runs.map(usage) })) }),
            0.3 + 0.3 + 0.5,
        ),
        (
            RESPONSES,
            "gpt-5.5",
            json!({ "usage": usage(json!({})), "service_tier": "flex" }),
            0.25,
        ),
        (
            RESPONSES,
            "gpt-5.5",
            json!({ "usage": usage(json!({})), "output": searches }),
            0.51,
        ),
        (
            RESPONSES,
            "my-deployment",
            json!({ "usage": usage(json!({})), "model": "gpt-5.5" }),
            0.5,
        ),
        (CHAT, "gpt-5.5", json!({ "usage": hidden_reasoning }), 0.3),
        (CHAT, "acme/any", json!({ "usage": stated }), 2.25),
    ] {
        let cost = ask(&shop, path, model, &members).events().pop().unwrap()["data"].take();
        assert!(
            (cost["run_usd"].as_f64().unwrap() - usd).abs() < 1e-9 && cost["guessed"].is_null(),
            "{members}: {cost}"
        );
    }
}

#[test]
fn a_model_or_a_tier_that_the_list_lacks_works_and_says_that_its_price_is_a_guess() {
    let shop = Shop::open(METERED);
    for (model, speed, usd) in [
        ("claude-99", "standard", 1.5),
        ("claude-opus-5", "fast", 1.0),
    ] {
        let got = ask(
            &shop,
            MESSAGES,
            model,
            &json!({ "usage": { "input_tokens": 100_000, "output_tokens": 0, "speed": speed } }),
        );
        let cost = got.events().pop().unwrap()["data"].take();
        assert_eq!(
            (got.text().as_str(), &cost["run_usd"], &cost["guessed"]),
            ("Done.", &json!(usd), &json!(true))
        );
        assert!(got.reasons().contains("is a guess"));
    }
    let records = shop.records("model_completed");
    assert!(records.iter().all(
        |call| call["cost_nanousd"].is_null() && call["charged"]["nanousd"].as_u64() > Some(0)
    ));
}
