//! The HTTP surface: keys, roles, bad input and the OpenAPI document.

use serde_json::{Value, json};

use crate::harness::{Answer, Client, STARTER, Server, eventually, refund, route, run, token};

const ROLES: [&str; 6] = [
    "agent", "reviewer", "observer", "auditor", "deployer", "admin",
];

#[track_caller]
fn assert_problem(answer: &Answer, status: u16, code: &str, words: &str) {
    let problem = answer.json();
    // The model routes answer in the providers' form.
    if problem["type"] == "error" {
        assert_eq!(
            (answer.status, &problem["error"]["code"]),
            (status, &json!(code)),
            "{problem}"
        );
        return assert!(
            problem["error"]["message"]
                .as_str()
                .unwrap()
                .contains(words),
            "{problem}"
        );
    }
    assert!(
        answer
            .head
            .contains("content-type: application/problem+json"),
        "{}",
        answer.head
    );
    assert_eq!(
        (answer.status, &problem["status"], &problem["code"]),
        (status, &json!(status), &json!(code)),
        "{problem}"
    );
    assert!(
        problem["detail"].as_str().unwrap().contains(words),
        "{problem}"
    );
}

/// Each method and path of the OpenAPI document, but for health.
fn operations(server: &Server) -> Vec<String> {
    let spec = server.admin().get("/v1/openapi.json");
    let paths = spec["paths"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(path, _)| !["/healthz", "/readyz"].contains(&path.as_str()));
    paths
        .flat_map(|(path, item)| {
            item.as_object()
                .unwrap()
                .keys()
                .map(move |method| format!("{} {path}", method.to_uppercase()))
        })
        .collect()
}

#[test]
fn no_route_but_health_works_without_a_live_key() {
    let server = Server::start(STARTER);
    let revoked = server
        .admin()
        .post("/v1/keys", &json!({ "name": "former", "role": "admin" }));
    let revoked_key = revoked["key"].as_str().unwrap();
    Client::new(&server.address, revoked_key).get("/v1/keys");
    server
        .admin()
        .send(
            "DELETE",
            &format!("/v1/keys/{}", revoked["id"].as_str().unwrap()),
            "",
        )
        .unwrap()
        .ok();

    let unknown = format!("wk_default_{}", "0".repeat(64));
    for key in [
        "",
        "nonsense",
        &unknown,
        revoked_key,
        &server.admin().key.replace("default", "other"),
    ] {
        let mut client = Client::new(&server.address, key);
        client.send("GET", "/healthz", "").unwrap().ok();
        for operation in operations(&server)
            .iter()
            .map(String::as_str)
            .chain(["GET /v1", "PATCH /v1/keys"])
        {
            let (method, path) = operation.split_once(' ').unwrap();
            assert_problem(
                &client
                    .send(
                        method,
                        &path
                            .replace("{id}", "x")
                            .replace("{name}", "x")
                            .replace("{session}", "x"),
                        "{}",
                    )
                    .unwrap(),
                401,
                "unauthenticated",
                "Bearer",
            );
        }
    }
}

#[test]
fn each_route_admits_only_its_roles() {
    let (all, staff) = (
        "agent reviewer observer auditor admin".to_owned(),
        "reviewer observer auditor admin",
    );
    let (claim, hash) = (token(), "0".repeat(64));
    let step = json!({ "session": "s", "model": "m", "messages": [] });
    let table = [
        ("POST /v1/responses", "agent", json!({ "model": "m" })),
        (
            "POST /v1/chat/completions",
            "agent",
            json!({ "model": "m" }),
        ),
        (
            "POST /v1/messages/count_tokens",
            "agent",
            json!({ "model": "m" }),
        ),
        (
            "POST /v1/responses/input_tokens",
            "agent",
            json!({ "model": "m" }),
        ),
        (
            "POST /v1/responses/compact",
            "agent",
            json!({ "model": "m" }),
        ),
        (
            "POST /v1/embeddings",
            "agent",
            json!({ "model": "m", "input": "" }),
        ),
        ("POST /v1/moderations", "agent", json!({ "input": "" })),
        ("GET /v1/models", "agent", json!({})),
        ("POST /v1/messages", "agent", json!({ "model": "m" })),
        ("POST /v1/pipelines/{name}/request", "agent", step.clone()),
        ("POST /v1/pipelines/{name}/reply", "agent", step),
        (
            "POST /v1/pipelines/{name}/memory",
            "agent",
            json!({ "session": "s", "texts": [] }),
        ),
        (
            "POST /mcp",
            "agent",
            json!({ "jsonrpc": "2.0", "id": 1, "method": "ping" }),
        ),
        ("GET /mcp", "agent", json!({})),
        ("DELETE /mcp", "agent", json!({})),
        ("GET /v1/tools", staff, json!({})),
        (
            "POST /v1/tools/approve",
            "reviewer admin",
            json!({ "digests": [hash] }),
        ),
        ("GET /v1/actions/{id}/undo", staff, json!({})),
        ("POST /v1/actions/{id}/undo", "reviewer admin", json!({})),
        (
            "POST /v1/sessions/{session}/inputs",
            "agent",
            json!({ "source": "user", "text": "" }),
        ),
        ("POST /v1/sessions/{session}/recalls", "agent", json!({})),
        (
            "POST /v1/labels/clear",
            "reviewer admin",
            json!({ "store": "s" }),
        ),
        ("POST /v1/scan", &all, json!({ "text": "" })),
        ("POST /v1/actions", "agent", refund(5)),
        (
            "POST /v1/actions/{id}/claim",
            "agent",
            json!({ "claim": claim, "arguments": {} }),
        ),
        (
            "POST /v1/actions/{id}/result",
            "agent",
            json!({ "claim": claim, "status": "failed" }),
        ),
        (
            "POST /v1/model-calls",
            "agent",
            json!({ "session": "s", "model": "m", "response_hash": hash }),
        ),
        (
            "POST /v1/actions/{id}/review",
            "reviewer admin",
            json!({ "decision": "approve", "digest": hash }),
        ),
        (
            "POST /v1/actions/{id}/cancel",
            "agent reviewer admin",
            json!({}),
        ),
        (
            "POST /v1/actions/{id}/reconcile",
            "reviewer observer admin",
            json!({ "effect": "none" }),
        ),
        (
            "POST /v1/actions/{id}/receipt",
            "observer admin",
            json!({ "provider": "p", "reference": "r" }),
        ),
        (
            "POST /v1/actions/{id}/outcome",
            "observer admin",
            json!({ "status": "failed" }),
        ),
        (
            "POST /v1/actions/{id}/answer",
            "agent",
            json!({ "decision": "approve", "digest": hash }),
        ),
        ("GET /v1/sessions/{session}/held", "agent", json!({})),
        ("POST /v1/tool-definitions", "agent", json!({ "tools": {} })),
        ("GET /v1/tool-definitions", staff, json!({})),
        ("POST /v1/actions/{id}/erase", "admin", json!({})),
        (
            "POST /v1/erasures",
            "admin",
            json!({ "end_user": "nobody" }),
        ),
        ("GET /v1/connections", "admin", json!({})),
        (
            "POST /v1/connections/{name}",
            "agent admin",
            json!({ "end_user": "kim" }),
        ),
        ("DELETE /v1/connections/{name}", "admin", json!({})),
        ("GET /v1/runs", staff, json!({})),
        ("GET /v1/export/actions.zip", staff, json!({})),
        ("GET /v1/export/actions.csv", staff, json!({})),
        ("GET /v1/invitations", "auditor admin", json!({})),
        ("DELETE /v1/invitations/{id}", "admin", json!({})),
        ("POST /v1/halts", "reviewer admin", json!({})),
        ("POST /v1/halts/lift", "admin", json!({})),
        (
            "PUT /v1/policy",
            "deployer admin",
            json!({ "source": STARTER }),
        ),
        (
            "POST /v1/policy/try",
            "reviewer observer auditor deployer admin",
            json!({ "source": STARTER }),
        ),
        (
            "POST /v1/invitations",
            "admin",
            json!({ "name": "n", "role": "admin" }),
        ),
        (
            "POST /v1/keys",
            "admin",
            json!({ "name": "n", "role": "admin" }),
        ),
        ("DELETE /v1/keys/{id}", "admin", json!({})),
        ("POST /v1/workspaces", "admin", json!({ "name": "w" })),
        ("GET /v1/keys", "auditor admin", json!({})),
        ("GET /v1/export", "auditor admin", json!({})),
        ("GET /v1/halts", staff, json!({})),
        (
            "GET /v1/policy",
            "reviewer observer auditor deployer admin",
            json!({}),
        ),
        ("GET /metrics", staff, json!({})),
    ];
    let open = [
        "actions",
        "actions/{id}",
        "actions/{id}/evidence",
        "actions/{id}/verification",
        "checkpoint",
        "public-key.pem",
        "openapi.json",
    ];

    let server = Server::start(STARTER);
    let mut clients = ROLES.map(|role| (role, server.client(role, role)));
    let action = run(
        &mut server.client("agent", "agent"),
        &json!({ "session": "s", "tool": "look_up_order", "arguments": {}, "claim": token() }),
    );
    for operation in operations(&server) {
        let is_open = open
            .iter()
            .any(|path| operation == format!("GET /v1/{path}"));
        let row = table
            .iter()
            .find(|(name, ..)| *name == operation)
            .map(|(_, roles, body)| (*roles, body));
        let (roles, body) = row
            .or(is_open.then_some((&all, &Value::Null)))
            .unwrap_or_else(|| panic!("{operation} has no row"));
        let (method, path) = operation.split_once(' ').unwrap();
        for (role, client) in &mut clients {
            let answer = client
                .send(
                    method,
                    &path
                        .replace("{id}", action["id"].as_str().unwrap())
                        .replace("{name}", "x"),
                    body.to_string(),
                )
                .unwrap();
            if roles.contains(*role) {
                let is_unconfigured = answer.status == 400
                    && String::from_utf8_lossy(answer.body.as_ref()).contains("\"unknown_");
                assert!(
                    [200, 204, 404, 405, 409].contains(&answer.status) || is_unconfigured,
                    "{operation} as {role}: {}",
                    answer.status
                );
            } else {
                assert_problem(&answer, 403, "forbidden", "use one with the role");
            }
        }
    }
}

#[test]
fn bad_input_gets_a_problem_that_names_the_cause_and_records_nothing() {
    let server = Server::start(STARTER);
    let mut agent = server.client("support", "agent");
    let before = agent.send("GET", "/v1/checkpoint", "").unwrap().body;
    let with = |fields: &str| format!(r#"{{"session":"s","tool":"refund",{fields}}}"#).into_bytes();
    for (body, words) in [
        (Vec::new(), "missing field `session`"),
        (b"[\"s\",\"refund\",{}]".to_vec(), "send a JSON object"),
        (b"{\"session\":\"\xff\"}".to_vec(), "not UTF-8"),
        (with(r#""arguments":{}}{"#), "trailing"),
        (
            with(r#""arguments":{},"tool":"other""#),
            "duplicate field `tool`",
        ),
        (
            with(r#""arguments":{"a":{"amount":1,"amount":500}}"#),
            "the key \"amount\" appears twice",
        ),
        (
            with(r#""arguments":[]"#),
            "arguments: expected a JSON object",
        ),
        (with(r#""arguments":{"amount":NaN}"#), "arguments"),
        (with(r#""arguments":{"amount":1e999}"#), "range of a double"),
        (with(r#""arguments":{"note":"\ud800"}"#), "Unicode"),
        (
            with(&format!(
                r#""arguments":{{"a":{}{}}}"#,
                "[".repeat(100_000),
                "]".repeat(100_000)
            )),
            "64 levels",
        ),
        (
            with(r#""arguments":{},"verdict":"allow""#),
            "unknown field `verdict`",
        ),
        (
            with(r#""arguments":{},"claim":"short""#),
            "`claim` has 5 bytes; send 16 to 256",
        ),
        (
            with(&format!(r#""arguments":{{}},"run":"{}""#, "r".repeat(513))),
            "`run` has 513 bytes",
        ),
        (
            br#"{"session":"","tool":"refund","arguments":{}}"#.to_vec(),
            "`session` has 0 bytes",
        ),
        (
            br#"{"session":"s","tool":"ref\u202eund","arguments":{}}"#.to_vec(),
            "invisible character",
        ),
    ] {
        assert_problem(
            &agent.send("POST", "/v1/actions", body).unwrap(),
            400,
            "invalid_request",
            words,
        );
    }
    for (path, words) in [
        ("?limit=0", "`limit` is 1 to 500"),
        ("?state=held", "pending"),
        ("?before=x", "`before`"),
        ("?stat=x", "unknown field"),
    ] {
        assert_problem(
            &agent
                .send("GET", &format!("/v1/actions{path}"), "")
                .unwrap(),
            400,
            "invalid_request",
            words,
        );
    }
    assert_problem(
        &agent
            .send("POST", "/v1/actions", vec![b' '; 20 << 20])
            .unwrap(),
        413,
        "too_large",
        "4 MiB",
    );
    assert_problem(
        &agent.send("GET", "/v1/actions/..%2Fkey", "").unwrap(),
        404,
        "not_found",
        "no such action",
    );
    assert_problem(
        &agent.send("GET", "/v2", "").unwrap(),
        404,
        "not_found",
        "no such route",
    );
    assert_problem(
        &agent.send("DELETE", "/v1/actions", "").unwrap(),
        405,
        "method_not_allowed",
        "another method",
    );
    assert_eq!(
        agent.send("GET", "/v1/checkpoint", "").unwrap().body,
        before
    );
}

#[test]
fn a_call_and_a_result_at_the_limits_are_kept_shown_and_proved() {
    let server = Server::start(STARTER);
    let mut agent = server.client("support", "agent");
    let deep = (0..63).fold(json!(1), |inner, _| json!([inner]));
    let mut proposal = refund(5);
    (proposal["arguments"]["deep"], proposal["arguments"]["text"]) =
        (deep.clone(), json!("\u{2028}é".repeat(200_000)));
    proposal["context"] = json!({ "wide": vec![0; 249_998] });
    let action = agent.post("/v1/actions", &proposal);
    agent.post(
        &route(&action, "/result"),
        &json!({ "claim": proposal["claim"], "status": "returned", "result": [deep] }),
    );

    assert_eq!(
        agent.get(&route(&action, ""))["arguments"],
        proposal["arguments"]
    );
    assert_eq!(
        agent.get(&route(&action, "/verification"))["replayed"],
        true
    );
}

#[test]
fn a_held_action_says_what_a_reviewer_needs() {
    let server = Server::start(STARTER);
    let (mut agent, mut reviewer, proposal) = (
        server.client("support", "agent"),
        server.client("lead", "reviewer"),
        refund(50),
    );
    let held = agent.post("/v1/actions", &proposal);
    assert_eq!(
        (
            &held["state"],
            &held["granted"],
            &held["verdict"]["decision"]
        ),
        (&json!("pending"), &json!(false), &json!("review"))
    );
    assert_eq!(
        held["review_url"],
        format!("http://{}{}", server.address, route(&held, ""))
    );
    assert!(held["expires_at"].as_str() > held["created_at"].as_str());
    assert_eq!(
        reviewer.get(&route(&held, ""))["arguments"],
        proposal["arguments"]
    );

    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| agent.get(&route(&held, "?wait=60")));
        reviewer.post(
            &route(&held, "/review"),
            &json!({ "decision": "approve", "digest": held["digest"] }),
        );
        assert_eq!(waiting.join().unwrap()["review"]["reviewer"], "lead");
    });
    assert_eq!(
        agent.post(
            &route(&held, "/claim"),
            &json!({ "claim": proposal["claim"], "arguments": proposal["arguments"] })
        )["granted"],
        true
    );
    agent.post(
        &route(&held, "/result"),
        &json!({ "claim": proposal["claim"], "status": "returned", "result": null }),
    );
    assert_eq!(
        agent.get(&route(&held, "")).get("result"),
        Some(&Value::Null)
    );
}

#[test]
fn no_key_or_token_reaches_the_log_or_the_database() {
    let server = Server::start(STARTER);
    let (mut agent, proposal) = (server.client("support", "agent"), refund(5));
    run(&mut agent, &proposal);
    let (admin_file, text) = (
        server.read("wardkey-data/admin.key"),
        server.read("log") + &server.contents(),
    );
    for secret in [
        &agent.key,
        &server.admin().key,
        proposal["claim"].as_str().unwrap(),
    ] {
        assert!(
            !text
                .replacen(&admin_file, "", 1)
                .contains(secret.rsplit('_').next().unwrap())
        );
    }
    let database = ["ledger.sqlite", "ledger.sqlite-wal"]
        .into_iter()
        .filter(|_| server.database.is_none());
    #[cfg(unix)]
    for name in database.chain(["admin.key", "secrets.json"]) {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(
            server
                .path("wardkey-data")
                .join(name)
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600,
            "{name}"
        );
    }
}

#[test]
fn a_proposal_can_wait_for_its_review_and_its_answer_says_what_to_do_next() {
    let server = Server::start(STARTER);
    let mut agent = server.client("support", "agent");
    let step = |answer: &Value| {
        (
            answer["next"].as_str().unwrap().to_owned(),
            answer["message"].is_string(),
        )
    };
    let mut proposal = refund(50);
    let held = agent.post("/v1/actions", &proposal);
    assert_eq!(
        (step(&held), &held["waiting"]),
        (("wait".to_owned(), true), &json!(false))
    );

    proposal["wait"] = json!(60);
    let granted = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| agent.post("/v1/actions", &proposal));
        eventually("the wait", || {
            (server.admin().get(&route(&held, ""))["waiting"] == true).then_some(())
        });
        server.admin().post(
            &route(&held, "/review"),
            &json!({ "decision": "approve", "digest": held["digest"] }),
        );
        waiting.join().unwrap()
    });
    assert_eq!(
        (step(&granted), &granted["granted"]),
        (("run".to_owned(), false), &json!(true))
    );

    let result = json!({ "claim": proposal["claim"], "status": "returned", "result": "sent" });
    agent.post(&route(&held, "/result"), &result);
    proposal["claim"] = json!(token());
    assert_eq!(
        step(&agent.post("/v1/actions", &proposal)),
        ("use_result".to_owned(), true)
    );
    assert_eq!(
        step(&agent.post("/v1/actions", &refund(5000))),
        ("stop".to_owned(), true)
    );
}

#[test]
fn the_published_openapi_document_is_the_servers() {
    let served = Server::start("")
        .admin()
        .send("GET", "/v1/openapi.json", "")
        .unwrap()
        .ok();
    let (fresh, text) = (
        format!("{}/openapi.json", env!("CARGO_TARGET_TMPDIR")),
        String::from_utf8(served.body.clone()).unwrap(),
    );
    std::fs::write(&fresh, &text).unwrap();
    assert!(
        text == include_str!("../../../../docs/openapi.json"),
        "copy {fresh} to docs/"
    );
    for reference in text
        .split("\"$ref\": \"#")
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap())
    {
        assert!(
            served.json().pointer(reference).is_some(),
            "{reference} is not defined"
        );
    }
}
