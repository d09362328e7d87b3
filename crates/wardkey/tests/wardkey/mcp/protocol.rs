//! The two revisions, and the bridge.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::*;
use crate::harness::BINARY;

#[test]
fn unknown_fields_pass_both_ways_and_each_revision_gets_its_own_form() {
    let (server, agent) = shop("");
    let params = json!({ "name": "shop_look", "x-new": [1], "requestState": "s", "_meta": { "trace": "t" } });
    let (modern, legacy) = (
        agent.result("tools/call", params.clone()),
        agent.legacy().result("tools/call", params),
    );
    assert_eq!(
        (&modern["x-own"], &modern["resultType"], &legacy["x-own"]),
        (&json!(1), &json!("complete"), &json!(1))
    );
    assert!(legacy["resultType"].is_null());
    for sent in received(&server, "shop", "tools/call") {
        let action = &sent["_meta"]["wardkey/action"];
        assert_eq!(
            sent,
            json!({ "name": "look", "x-new": [1], "_meta": { "trace": "t", "wardkey/action": action } })
        );
    }
    let listed = agent.result("tools/list", json!({}));
    assert_eq!(
        (&listed["tools"][0]["x-own"], &listed["cacheScope"]),
        (&json!(1), &json!("private"))
    );
    (0..2).for_each(|_| {
        drop(
            agent
                .legacy()
                .result("initialize", json!({ "protocolVersion": "2025-06-18" })),
        )
    });
    assert_eq!(received(&server, "shop", "initialize").len(), 1);
}

#[test]
fn a_resource_or_a_prompt_is_asked_of_its_own_server_alone() {
    let (server, agent) = shop("mcp.other.command = ['python3', 'server.py', 'other']");
    await_status(&server, "other", "up");
    let read = agent.result("resources/read", json!({ "uri": "other://readme" }));
    assert_eq!(
        [
            &read["contents"][0]["text"],
            &action(&server, &read)["tool"]
        ],
        ["from other", "other_resources:read"]
    );
    assert_eq!(
        agent
            .legacy()
            .error("resources/read", json!({ "uri": "nobody://data" }))["code"],
        -32002
    );
    assert_eq!(
        (
            received(&server, "shop", "resources/read").len(),
            received(&server, "other", "resources/read").len()
        ),
        (0, 1)
    );
    assert_eq!(
        agent.result("prompts/list", json!({}))["prompts"],
        json!([{ "name": "other_greet" }, { "name": "shop_greet" }])
    );
    assert_eq!(
        agent.result("prompts/get", json!({ "name": "shop_greet" }))["messages"][0]["content"]["text"],
        "greet"
    );
}

#[test]
fn a_request_that_is_malformed_or_says_two_things_is_refused() {
    let (server, agent) = shop("");
    let (headers, body) = agent.request("tools/call", json!({ "name": "shop_look" }));
    let with = |name: &'static str, value: &str| {
        let others = headers.iter().filter(|(other, _)| *other != name).cloned();
        Vec::from_iter(others.chain([(name, value.to_owned())]))
    };
    for (headers, body, status, code) in [
        (with("mcp-name", "shop_browse"), body.clone(), 400, -32020),
        (with("mcp-method", "tools/list"), body.clone(), 400, -32020),
        (
            with("mcp-protocol-version", "2025-11-25"),
            body.clone(),
            400,
            -32020,
        ),
        (
            with("mcp-protocol-version", "2031-01-01"),
            body.replace("2026-07-28", "2031-01-01"),
            400,
            -32022,
        ),
        (
            with("mcp-method", "tools/burn"),
            body.replace("tools/call", "tools/burn"),
            404,
            -32601,
        ),
        (
            with("origin", "https://evil.example"),
            body.clone(),
            403,
            -32000,
        ),
        (
            headers.clone(),
            body.replace("clientCapabilities", "other"),
            400,
            -32602,
        ),
        (Vec::new(), format!("[{body}]"), 400, -32600),
        (Vec::new(), "{".to_owned(), 400, -32700),
        (
            Vec::new(),
            r#"{"jsonrpc":"2.0","id":{},"method":"ping"}"#.to_owned(),
            400,
            -32600,
        ),
    ] {
        let response = agent.post(&headers, body.clone());
        let got = (
            response.status().as_u16(),
            serde_json::from_str::<Value>(&response.text().unwrap()).unwrap(),
        );
        assert_eq!(
            (got.0, &got.1["error"]["code"]),
            (status, &json!(code)),
            "{headers:?} {body}"
        );
    }
    assert_eq!(calls(&server), 0);
    assert!(
        agent
            .post(&with("mcp-name", "=?base64?c2hvcF9sb29r?="), body)
            .text()
            .unwrap()
            .contains("\"result\"")
    );
}

#[test]
fn the_bridge_serves_pipes_reports_changes_and_ends_with_its_input() {
    let (server, agent) = start(
        folder(),
        &format!(
            "{}{SHOP}",
            POLICY.replace("hold_seconds = 0", "hold_seconds = 200")
        ),
    );
    let mut command = Command::new(BINARY);
    command
        .args(["mcp", "--session", "desk"])
        .env("WARDKEY_KEY", &agent.api.key)
        .env("WARDKEY_URL", format!("http://{}", server.address));
    let mut bridge = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut output) = (
        bridge.stdin.take().unwrap(),
        BufReader::new(bridge.stdout.take().unwrap()).lines(),
    );
    let mut send = |line: &str| writeln!(input, "{line}").unwrap();
    let mut until = |words: &str| {
        output
            .by_ref()
            .map(Result::unwrap)
            .find(|line| line.contains(words))
            .unwrap()
    };

    send(
        &agent
            .legacy()
            .request("initialize", json!({ "protocolVersion": "2025-11-25" }))
            .1,
    );
    until("Be kind.");
    send(r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#);
    send("nonsense");
    until("-32700");
    send(
        &agent
            .request("tools/call", json!({ "name": "shop_look" }))
            .1,
    );
    let response: Value = serde_json::from_str(&until("resultType")).unwrap();
    assert_eq!(action(&server, &response["result"])["session"], "desk");
    server
        .admin()
        .send("PUT", "/v1/policy", json!({ "source": "" }).to_string())
        .unwrap()
        .ok();
    until("notifications/tools/list_changed");

    send(
        &agent
            .legacy()
            .request("tools/call", json!({ "name": "shop_pay" }))
            .1,
    );
    await_action(&server, "pending");
    drop(input);
    assert!(bridge.wait().unwrap().success());
}
