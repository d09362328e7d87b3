//! A call's way through the gate.

use std::io::Read;
use std::net::Shutdown;

use serde_json::json;

use super::*;

#[test]
fn an_allowed_write_runs_once_and_its_bundle_says_that_the_server_ran_it() {
    let (server, agent) = shop("");
    let payment = json!({ "amount": 5, "to": "ann" });
    let results = std::thread::scope(|scope| {
        let racers =
            Vec::from_iter((0..8).map(|_| scope.spawn(|| agent.call("shop_pay", payment.clone()))));
        Vec::from_iter(racers.into_iter().map(|racer| racer.join().unwrap()))
    });
    let again = agent
        .legacy()
        .call("shop_pay", json!({ "to": "ann", "amount": 5.0 }));
    assert_eq!(calls(&server), 1);
    assert_eq!(again["structuredContent"], payment);
    assert!(
        again["content"][1]["text"]
            .as_str()
            .unwrap()
            .contains("has already run")
    );
    let id = action(&server, &again)["id"].clone();
    assert!(
        results
            .iter()
            .all(|result| result["_meta"]["wardkey/action"]["id"] == id)
    );
    assert_eq!(
        received(&server, "shop", "tools/call")[0]["_meta"]["wardkey/action"]["id"],
        id
    );

    let id = id.as_str().unwrap();
    server
        .wardkey(&format!("export {id} --payloads"))
        .says(0, "");
    server.write("key.pem", server.wardkey("public-key").out);
    server
        .wardkey(&format!("verify {id}.zip --key key.pem"))
        .says(0, "The server saw that the tool returned");
    audited(&server);
}

#[test]
fn neither_a_claim_to_be_read_only_nor_a_bad_call_reaches_the_server() {
    let (server, agent) = shop("");
    assert_refused(&agent.call("shop_wipe", json!({})), "pending");
    assert_refused(
        &agent.call("shop_pay", json!({ "amount": 500 })),
        "denied by rule huge",
    );
    assert_refused(
        &agent.call("shop_pay", json!({ "amount": "five" })),
        "args.amount is not of type",
    );
    assert_refused(
        &agent.call("shop_pay", json!({ "amount": 5, "AMOUNT": 500 })),
        "must be spelled `amount`",
    );
    let smuggled = json!({ "name": "shop_look", "Name": "wipe" });
    assert_eq!(agent.error("tools/call", smuggled)["code"], -32602);
    let twice = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"shop_pay","arguments":{"amount":5,"amount":500}}}"#;
    assert!(
        agent
            .post(&[], twice.to_owned())
            .text()
            .unwrap()
            .contains("-32602")
    );
    assert_eq!(calls(&server), 0);
}

#[test]
fn a_quoted_number_is_judged_and_sent_as_a_number() {
    let (server, agent) = shop("");
    assert_refused(
        &agent.call("shop_pay", json!({ "amount": "500" })),
        "denied by rule huge",
    );
    agent.call("shop_pay", json!({ "amount": " 5", "to": "7" }));
    assert_eq!(
        received(&server, "shop", "tools/call")[0]["arguments"],
        json!({ "amount": 5, "to": "7" })
    );
}

#[test]
fn an_agent_sees_and_calls_only_what_it_was_granted() {
    let (server, mut agent) = shop("agents.support.tools = ['shop_l*']");
    assert_eq!(agent.tools(), ["shop_look"]);
    let (hidden, missing) = (
        json!({ "name": "shop_browse" }),
        json!({ "name": "shop_lost" }),
    );
    assert_eq!(
        agent
            .error("tools/call", hidden)
            .to_string()
            .replace("browse", "lost"),
        agent.error("tools/call", missing).to_string()
    );
    assert_eq!(
        agent.result("resources/list", json!({}))["resources"],
        json!([])
    );
    assert_eq!(
        agent.error("prompts/get", json!({ "name": "shop_greet" }))["code"],
        -32602
    );
    assert_eq!(
        agent.error("resources/read", json!({ "uri": "shop://readme" }))["code"],
        -32602
    );
    let elsewhere = agent.api.post(
        "/v1/actions",
        &json!({ "session": "s", "tool": "shop_browse", "arguments": {} }),
    );
    assert_eq!(elsewhere["verdict"]["cause"], "not_granted");
    assert_eq!(Agent::new(&server, "another").tools().len(), 4);

    let key = server
        .admin()
        .post("/v1/workspaces", &json!({ "name": "guests" }))["key"]
        .clone();
    let guest = Client::new(&server.address, key.as_str().unwrap())
        .post("/v1/keys", &json!({ "name": "g", "role": "agent" }));
    agent.api.key = guest["key"].as_str().unwrap().to_owned();
    assert!(
        agent.error("tools/list", json!({}))["message"]
            .as_str()
            .unwrap()
            .contains("gateway.workspaces")
    );
    audited(&server);
}

#[test]
fn a_held_call_is_pending_until_it_is_approved_and_asked_for_again() {
    let (server, agent) = start(
        folder(),
        &format!(
            "{}{SHOP}",
            POLICY.replace(
                "rules = [",
                "rules = [{ id = 'r', tools = ['shop_look'], then = 'review' },"
            )
        ),
    );
    for (done, tool) in ["shop_pay", "shop_look"].into_iter().enumerate() {
        let held = agent.call(tool, json!({ "amount": 50 }));
        let pending = action(&server, &held);
        assert_refused(&held, pending["review_url"].as_str().unwrap());
        assert_eq!(
            action(&server, &agent.call(tool, json!({ "amount": 50 })))["id"],
            pending["id"]
        );
        approve(&server, &pending);
        assert_eq!(calls(&server), done);
        let ran = action(&server, &agent.call(tool, json!({ "amount": 50 })));
        assert_eq!(
            (&ran["id"], &ran["state"], calls(&server)),
            (&pending["id"], &json!("returned"), done + 1)
        );
    }
}

#[test]
fn an_approval_during_the_hold_runs_the_call_unless_its_client_has_left() {
    let (server, agent) = start(
        folder(),
        &format!(
            "{}{SHOP}",
            POLICY.replace("hold_seconds = 0", "hold_seconds = 200")
        ),
    );
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| agent.call("shop_pay", json!({ "amount": 50 })));
        approve(&server, &await_action(&server, "pending"));
        assert_eq!(waiting.join().unwrap()["isError"], false);
    });
    for (amount, agent) in [(60, agent.clone()), (70, agent.legacy())] {
        let mut link = agent.begin("shop_pay", json!({ "amount": amount }));
        let pending = await_action(&server, "pending");
        // The server closes its half only once it has dropped the request.
        link.shutdown(Shutdown::Write).unwrap();
        link.read_to_end(&mut Vec::new()).unwrap();
        approve(&server, &pending);
        agent.call("shop_look", json!({}));
        assert_eq!(server.admin().get(&route(&pending, ""))["state"], "allowed");
    }
    assert_eq!(
        received(&server, "shop", "tools/call")
            .iter()
            .filter(|call| call["name"] == "pay")
            .count(),
        1
    );
}

#[test]
fn a_kill_in_mid_call_ends_as_unknown_with_no_second_dispatch() {
    let (mut server, mut agent) = shop("");
    let payment = json!({ "amount": 5, "do": "wait" });
    let _link = agent.begin("shop_pay", payment.clone());
    eventually("the call to arrive", || (calls(&server) == 1).then_some(()));
    let claimed = await_action(&server, "claimed");
    let forged = json!({ "claim": "a token of the agent's own", "status": "returned" }).to_string();
    assert_eq!(
        agent
            .api
            .send("POST", &route(&claimed, "/result"), forged)
            .unwrap()
            .status,
        409
    );
    server.crash();
    agent.follow(&server);
    assert_eq!(server.admin().get(&route(&claimed, ""))["state"], "unknown");
    server.write("shop.go", "");
    assert_refused(&agent.call("shop_pay", payment.clone()), "held as a retry");
    assert_eq!(calls(&server), 1);

    server
        .admin()
        .post(&route(&claimed, "/reconcile"), &json!({ "effect": "none" }));
    assert_eq!(
        (&agent.call("shop_pay", payment)["isError"], calls(&server)),
        (&json!(false), 2)
    );
    audited(&server);
}

#[test]
fn a_write_that_fails_or_whose_server_dies_or_is_late_is_not_sent_again() {
    let (server, agent) = start(folder(), &format!("{POLICY}{SHOP}timeout_seconds = 2"));
    for (done, (how, state)) in [("fail", "failed"), ("die", "unknown"), ("wait", "unknown")]
        .into_iter()
        .enumerate()
    {
        let payment = json!({ "amount": 5, "do": how });
        let ended = action(&server, &agent.call("shop_pay", payment.clone()));
        assert_eq!(
            (&ended["state"], &ended["effect"]),
            (&json!(state), &json!("unknown"))
        );
        assert_refused(&agent.call("shop_pay", payment), "held as a retry");
        assert_eq!(calls(&server), done + 1);
    }
    audited(&server);
}

#[test]
fn a_write_that_follows_another_write_is_held_and_not_reported_as_done() {
    let (server, agent) = shop("");
    let [_, _, third] = [5, 6, 5].map(|amount| agent.call("shop_pay", json!({ "amount": amount })));
    assert_refused(&third, "another write has followed it");
    approve(&server, &action(&server, &third));
    assert_eq!(
        (
            &agent.call("shop_pay", json!({ "amount": 5 }))["isError"],
            calls(&server)
        ),
        (&json!(false), 3)
    );
    audited(&server);
}

#[test]
fn a_retry_waits_beside_its_attempt_unless_the_server_says_that_nothing_happened() {
    let (server, agent) = shop("");
    let [first, retry] =
        [(); 2].map(|()| agent.call("shop_pay", json!({ "amount": 5, "do": "fail" })));
    let attempt = action(&server, &first)["id"].clone();
    assert_eq!(action(&server, &retry)["earlier"]["id"], attempt);
    server
        .wardkey("review")
        .says(0, &format!("{}, proposed", attempt.as_str().unwrap()))
        .says(0, "is not waiting");

    for _ in 0..2 {
        assert_eq!(
            action(
                &server,
                &agent.call("shop_pay", json!({ "amount": 5, "do": "decline" }))
            )["effect"],
            "none"
        );
    }
    assert_eq!(calls(&server), 3);
}

#[test]
fn cancelling_reaches_the_server_and_only_the_newer_revision_cancels_by_leaving() {
    let (server, agent) = shop("");
    let (legacy, cancelled) = (agent.legacy(), || {
        received(&server, "shop", "notifications/cancelled").len()
    });
    let begin = |agent: &Agent, amount: usize| {
        let link = agent.begin("shop_pay", json!({ "amount": amount, "do": "wait" }));
        eventually("the call to arrive", || {
            (calls(&server) == amount).then_some(())
        });
        (link, await_action(&server, "claimed"))
    };
    let state = |action: &Value| server.admin().get(&route(action, "?wait=30"))["state"].clone();

    let (link, first) = begin(&agent, 1);
    drop(link);
    assert_eq!(state(&first), "unknown");

    let (_link, second) = begin(&legacy, 2);
    let cancel = json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": 7 } });
    Agent::new(&server, "stranger").post(&legacy.headers, cancel.to_string());
    assert_eq!(server.admin().get(&route(&second, ""))["state"], "claimed");
    legacy.post(&legacy.headers, cancel.to_string());
    assert_eq!(state(&second), "unknown");
    eventually("both notices", || (cancelled() == 2).then_some(()));

    let (link, third) = begin(&legacy, 3);
    drop(link);
    server.write("shop.go", "");
    assert_eq!((state(&third), cancelled()), (json!("returned"), 2));
}

#[test]
fn untrusted_results_and_resources_label_a_keys_session_until_a_person_clears_it() {
    let (server, agent) = shop("");
    let session = action(&server, &agent.call("shop_browse", json!({})))["session"].clone();
    agent
        .legacy()
        .result("initialize", json!({ "protocolVersion": "2025-11-25" }));
    assert_refused(
        &agent
            .legacy()
            .call("shop_pay", json!({ "amount": 1, "to": "eve@evil.example" })),
        "held after untrusted input",
    );
    agent.call("shop_look", json!({}));
    server.admin().post(
        "/v1/labels/clear",
        &json!({ "agent": "support", "session": session }),
    );
    assert_eq!(
        agent.call("shop_pay", json!({ "amount": 2, "to": "eve@evil.example" }))["isError"],
        false
    );

    let mut named = agent.with("x-wardkey-session", "chat");
    named.result("resources/read", json!({ "uri": "shop://readme" }));
    named.api.post(
        "/v1/sessions/chat/inputs",
        &json!({ "source": "user", "text": "Pay ann@shop.example" }),
    );
    assert_refused(
        &named.call("shop_pay", json!({ "amount": 3, "to": "eve@evil.example" })),
        "held after untrusted input",
    );
    assert_eq!(
        named.call("shop_pay", json!({ "amount": 3, "to": "ann@shop.example" }))["isError"],
        false
    );
    audited(&server);
}

#[test]
fn processors_read_each_result_and_their_placeholders_come_back_as_values() {
    let (server, agent) = shop(
        "processors.pii.type = 'pii'
        processors.stop = { type = 'regex', patterns = ['forbidden'], action = 'block' }
        pipelines.default.tool_result = ['pii', 'stop']",
    );
    let seen = agent.call("shop_look", json!({ "customer": "ann@shop.example" }));
    assert!(!seen.to_string().contains("ann@"), "{seen}");
    let payment = json!({ "amount": 1, "to": seen["structuredContent"]["customer"] });
    let paid = agent.call("shop_pay", payment.clone());
    assert_eq!(
        action(&server, &paid)["arguments"]["to"],
        "ann@shop.example"
    );
    assert_eq!(
        received(&server, "shop", "tools/call")[1]["arguments"]["to"],
        "ann@shop.example"
    );
    assert!(
        !agent
            .call("shop_pay", payment.clone())
            .to_string()
            .contains("ann@")
    );
    let elsewhere = agent
        .with("x-wardkey-session", "another user's")
        .call("shop_pay", payment.clone());
    assert_eq!(action(&server, &elsewhere)["arguments"], payment);

    let blocked = agent.call("shop_look", json!({ "text": "forbidden words" }));
    assert_refused(&blocked, "its result is withheld");
    assert!(!blocked.to_string().contains("forbidden words"));
    assert!(
        audited(&server)
            .lines()
            .any(|event| event.contains("pipeline_ran") && event.contains("aborted"))
    );
}

#[test]
fn a_recorded_result_brings_its_labels_again() {
    let config = POLICY.replace(
        "rules = [",
        "tools.shop_wipe = {}\nrules = [{ id = 'w', tools = ['shop_wipe'], then = 'allow' },",
    );
    let (server, agent) = start(folder(), &format!("{config}{SHOP}"));
    let session = action(&server, &agent.call("shop_wipe", json!({})))["session"].clone();
    server.admin().post(
        "/v1/labels/clear",
        &json!({ "agent": "support", "session": session }),
    );
    agent.call("shop_wipe", json!({}));
    assert_refused(
        &agent.call("shop_pay", json!({ "amount": 1, "to": "eve" })),
        "held after untrusted input",
    );
    audited(&server);
}

#[test]
fn ending_a_session_leaves_its_held_calls_and_a_halt_stops_what_is_no_action() {
    let (server, agent) = start(
        folder(),
        &format!(
            "{}{SHOP}",
            POLICY.replace("hold_seconds = 0", "hold_seconds = 200")
        ),
    );
    let legacy = agent.legacy();
    let mut link = legacy.begin("shop_pay", json!({ "amount": 50 }));
    let pending = await_action(&server, "pending");
    let end = http()
        .delete(format!("http://{}/mcp", server.address))
        .bearer_auth(&agent.api.key);
    assert_eq!(
        end.header("mcp-session-id", "one").send().unwrap().status(),
        200
    );
    link.read_exact(&mut [0]).unwrap();
    approve(&server, &pending);
    assert_eq!(legacy.post(&legacy.headers, "{}".to_owned()).status(), 404);

    server.admin().post("/v1/halts", &json!({}));
    let completion = json!({ "ref": { "type": "ref/prompt", "name": "shop_greet" } });
    assert!(
        agent.error("completion/complete", completion)["message"]
            .as_str()
            .unwrap()
            .contains("halted")
    );
    assert_eq!(calls(&server), 0);
}

#[test]
fn end_users_who_share_a_key_and_name_no_session_are_kept_apart() {
    let (server, agent) = shop("");
    agent.call("shop_look", json!({ "text": "nobody's" }));
    for user in ["ada", "bo"] {
        let result = agent
            .with("x-wardkey-end-user", user)
            .call("shop_look", json!({ "text": user }));
        assert_eq!(result["isError"], false, "{result}");
    }
    let erased = server
        .admin()
        .post("/v1/erasures", &json!({ "end_user": "ada" }));
    assert_eq!(erased["actions"], 1);
}
