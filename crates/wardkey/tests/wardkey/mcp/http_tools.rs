//! A plain HTTP API as a tool.

use super::*;
use crate::gateway::provider::{Provider, Scripted};
use crate::harness::PROVIDER_KEY;

fn api() -> (Provider, Server, Agent) {
    let provider = Provider::start();
    let config = r#"
        gateway.hold_seconds = 0
        rules = [{ id = "all", tools = ["*"], then = "allow" }]
        tools.refund = { output = "trusted", schema = { properties = { id = {}, amount = {}, note = {} } } }
        tools.charge = { output = "trusted", schema = { additionalProperties = true } }
        tools.find = { effect = "read", output = "trusted", schema = { additionalProperties = true } }

        [http_tools.refund]
        description = "Refund a payment."
        method = "POST"
        url = "URL/payments/{id}/refunds"
        headers.Authorization = { env = "TEST_PROVIDER_KEY", prefix = "Bearer " }
        timeout_seconds = 2

        [http_tools.charge]
        description = "Charge a card."
        method = "post"
        url = "URL/charges"
        body = "form"

        [http_tools.find]
        description = "Find payments."
        method = "GET"
        url = "URL/payments?account=ours"
        query."filter[owner]" = "me"
        query.key = { env = "TEST_PROVIDER_KEY" }"#;
    let (server, agent) = start(folder(), &config.replace("URL", &provider.url));
    (provider, server, agent)
}

#[test]
fn a_request_carries_the_secret_and_the_actions_id_and_its_response_is_the_receipt() {
    let (provider, server, agent) = api();
    provider.says(json!({ "id": "re_1", "echo": PROVIDER_KEY }));
    let result = agent.call(
        "refund",
        json!({ "id": "p_1", "amount": 9_007_199_254_740_993_u64, "note": "a\"\r\nb" }),
    );
    assert_eq!(
        result["structuredContent"],
        json!({ "id": "re_1", "echo": "[secret removed]" })
    );
    let (request, action) = (provider.requests().remove(0), action(&server, &result));
    assert_eq!(request.path, "/payments/p_1/refunds");
    assert_eq!(
        request.body,
        r#"{"amount":9007199254740993,"note":"a\"\r\nb"}"#
    );
    assert_eq!(
        request.headers["authorization"],
        format!("Bearer {PROVIDER_KEY}")
    );
    assert_eq!(
        request.headers["idempotency-key"],
        action["id"].as_str().unwrap()
    );
    let receipt = &action["observations"][0];
    assert_eq!(
        [
            &receipt["kind"],
            &receipt["provider"],
            &receipt["reference"]
        ],
        ["receipt", "127.0.0.1", "re_1"]
    );
    assert!(!audited(&server).contains(PROVIDER_KEY));
}

#[test]
fn arguments_stay_data_in_a_path_a_query_and_a_form() {
    let (provider, _server, agent) = api();
    for id in ["..", ".", "", "../admin", "a\\..\\b"] {
        assert_refused(
            &agent.call("refund", json!({ "id": id })),
            "goes into a path",
        );
    }
    assert_refused(
        &agent.call("refund", json!({ "id": ["a"] })),
        "must be a string",
    );
    assert_refused(
        &agent.call("refund", json!({ "id": "a", "destination": "mine" })),
        "destination",
    );
    assert_refused(
        &agent.call("find", json!({ "account": "theirs" })),
        "is fixed",
    );
    assert_refused(&agent.call("find", json!({ "key": "mine" })), "is fixed");
    assert_refused(
        &agent.call(
            "charge",
            json!({ "card": { "number": 1 }, "card[number]": 2 }),
        ),
        "bracket",
    );
    assert_refused(
        &agent.call("find", json!({ "filter": { "owner": "eve" } })),
        "is fixed",
    );
    assert!(provider.requests().is_empty());

    (0..3).for_each(|_| provider.says(""));
    agent.call("refund", json!({ "id": "a/b?c=d#e@f%2e" }));
    agent.call(
        "find",
        json!({ "q": "a&account=theirs", "tag": ["x", "y"] }),
    );
    agent.call(
        "charge",
        json!({ "amount": 12.50, "meta": { "a b": "c&d=é" }, "skipped": null }),
    );
    let sent = provider.requests();
    assert_eq!(sent[0].path, "/payments/a%2Fb%3Fc%3Dd%23e%40f%252e/refunds");
    assert_eq!(
        sent[1].path,
        format!(
            "/payments?account=ours&filter%5Bowner%5D=me&key={PROVIDER_KEY}&q=a%26account%3Dtheirs&tag=x&tag=y"
        )
    );
    assert_eq!(sent[2].body, "amount=12.5&meta%5Ba%20b%5D=c%26d%3D%C3%A9");
}

#[test]
fn no_redirect_is_followed_and_only_a_request_that_was_turned_away_may_be_repeated() {
    let (provider, server, agent) = api();
    for (count, (status, effect)) in [(307, "unknown"), (500, "unknown"), (429, "none")]
        .into_iter()
        .enumerate()
    {
        provider.script(Scripted {
            status: Some(status),
            body: "no".to_owned(),
            ..Scripted::default()
        });
        let result = agent.call("refund", json!({ "id": status }));
        assert_refused(&result, &format!("HTTP {status}"));
        assert_eq!(
            (
                &action(&server, &result)["effect"],
                provider.requests().len()
            ),
            (&json!(effect), count + 1)
        );
    }
    assert_refused(
        &agent.call("refund", json!({ "id": 500 })),
        "held as a retry",
    );
    provider.script(Scripted {
        hangs: true,
        ..Scripted::default()
    });
    let cut_short = agent.call("refund", json!({ "id": 429 }));
    assert_eq!(
        (
            &action(&server, &cut_short)["state"],
            provider.requests().len()
        ),
        (&json!("returned"), 4)
    );
}
