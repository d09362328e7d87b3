//! Keys that are limited: to some agents, to policies, or in time.

use serde_json::{Value, json};

use crate::command::wardkey_with;
use crate::harness::{Client, STARTER, Server, refund, route, run};

fn key(server: &Server, request: &Value) -> Client {
    let made = server.admin().post("/v1/keys", request);
    Client::new(&server.address, made["key"].as_str().unwrap())
}

fn status(client: &mut Client, method: &str, path: &str, body: &Value) -> u16 {
    client.send(method, path, body.to_string()).unwrap().status
}

#[test]
fn a_reviewer_who_is_limited_to_an_agent_reaches_no_other() {
    let server = Server::start(&format!(
        "loopgrid.enabled = true\n{STARTER}\n[agents.billing]\nauthority.limit_usd = 100"
    ));
    let mut proposal = refund(50);
    proposal["end_user"] = json!("kim");
    let [own, foreign] = ["support", "billing"]
        .map(|agent| server.client(agent, "agent").post("/v1/actions", &proposal));
    let mut lead = key(
        &server,
        &json!({ "name": "lead", "role": "reviewer", "agents": ["support", "sales"] }),
    );
    let mut auditor = key(
        &server,
        &json!({ "name": "books", "role": "auditor", "agents": ["support"] }),
    );

    for client in [&mut lead, &mut auditor] {
        for list in [
            "actions",
            "actions?state=pending",
            "actions?end_user=kim",
            "actions?tool=refund",
            "runs",
        ] {
            let page = client.get(&format!("/v1/{list}")).to_string();
            assert!(
                page.contains("support") && !page.contains("billing"),
                "{list}: {page}"
            );
        }
        assert_eq!(
            client.get("/v1/actions?agent=billing")["actions"],
            json!([])
        );
        for rest in ["", "/evidence", "/verification"] {
            assert_eq!(status(client, "GET", &route(&own, rest), &json!({})), 200);
            assert_eq!(
                status(client, "GET", &route(&foreign, rest), &json!({})),
                404
            );
        }
        for (path, expected) in [
            ("/v1/export/actions.zip?agent=support", 200),
            ("/v1/export/actions.zip?agent=billing", 400),
            ("/v1/export/actions.zip?end_user=kim", 400),
            ("/v1/export/actions.zip?agent=support&complete=true", 403),
            ("/v1/export", 403),
            ("/v1/keys", 403),
            ("/v1/policy", 403),
            ("/v1/tools", 403),
            ("/metrics", 403),
        ] {
            assert_eq!(status(client, "GET", path, &json!({})), expected, "{path}");
        }
    }
    let approval = |action: &Value| json!({ "decision": "approve", "digest": action["digest"] });
    for (path, body, expected) in [
        (route(&foreign, "/review"), approval(&foreign), 404),
        (route(&foreign, "/cancel"), json!({}), 404),
        (route(&own, "/review"), approval(&own), 200),
        (
            "/v1/policy/try".to_owned(),
            json!({ "source": STARTER }),
            403,
        ),
        (
            "/v1/labels/clear".to_owned(),
            json!({ "agent": "billing", "session": "s" }),
            403,
        ),
        ("/v1/labels/clear".to_owned(), json!({ "store": "s" }), 403),
        ("/v1/halts".to_owned(), json!({}), 403),
        ("/v1/halts".to_owned(), json!({ "agent": "billing" }), 403),
        ("/v1/halts".to_owned(), json!({ "agent": "support" }), 200),
    ] {
        assert_eq!(
            status(&mut lead, "POST", &path, &body),
            expected,
            "{path} {body}"
        );
    }
    server.write("kept", server.wardkey("checkpoint").out);
    server.wardkey("audit --checkpoint kept").says(0, "VALID");
    server
        .wardkey("key create root --role admin --agent support")
        .says(1, "can be limited");
}

#[test]
fn a_deployer_tries_and_activates_a_policy_and_reads_no_action() {
    let server = Server::start(STARTER);
    let mut proposal = refund(15);
    proposal["end_user"] = json!("kimberly");
    run(&mut server.client("support", "agent"), &proposal);
    let (url, key) = (
        format!("http://{}", server.address),
        server.client("ci", "deployer").key,
    );
    let ci = |words: &str| {
        wardkey_with(
            server.folder.path(),
            &[("WARDKEY_URL", &url), ("WARDKEY_KEY", &key)],
            words,
        )
    };
    server.write(
        "stricter.toml",
        STARTER
            .replace("<= 20", "<= 10")
            .replace("amount = 15", "amount = 5"),
    );

    ci("policy try wardkey.toml --fail-on-change").says(0, "0 of 1");
    ci("policy try stricter.toml --fail-on-change").says(1, "1 of 1");
    let trial = ci("policy try stricter.toml --json").says(0, "refund").out;
    assert!(
        !trial.contains("kimberly") && !trial.contains("support"),
        "{trial}"
    );
    ci("policy activate stricter.toml").says(0, "Version 2");
    ci("actions").says(1, "may not");
    server.write("kept", server.wardkey("checkpoint").out);
    server.wardkey("audit --checkpoint kept").says(0, "VALID");
}

#[test]
fn a_list_of_keys_has_each_ones_end_and_last_use() {
    let server = Server::start(STARTER);
    let secret = server
        .wardkey("key create support --role agent --expires-at 2999-03")
        .says(0, "wk_")
        .out;
    let listed = || server.admin().get("/v1/keys")["keys"][1].take();
    assert!(
        listed()["expires_at"]
            .as_str()
            .unwrap()
            .starts_with("2999-04-01T00:00:00")
    );
    assert_eq!(listed()["last_used_at"], Value::Null);
    run(&mut Client::new(&server.address, secret.trim()), &refund(5));
    assert!(listed()["last_used_at"].as_str() > listed()["created_at"].as_str());
    server
        .wardkey("key create late --role agent --expires-at 2020-01")
        .says(1, "has passed");
}
