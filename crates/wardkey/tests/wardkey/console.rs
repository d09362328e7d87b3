//! What goes with the console and needs no browser. `tests/console` has the rest.

use serde_json::{Value, json};

use crate::gateway::provider::Provider;
use crate::harness::{STARTER, Server, eventually, refund, route, run, token};

#[test]
fn notices_tell_of_held_expiring_and_unknown_actions_without_their_arguments() {
    let (hook, slack) = (Provider::start(), Provider::start());
    for _ in 0..3 {
        hook.says("ok");
        slack.says("ok");
    }
    let server = Server::start(&format!(
        "deadlines = {{ review_seconds = 20, result_seconds = 1 }}
        tools.refund.output = 'trusted'
        rules = [{{ id = 'small', tools = ['refund'], when = 'args.amount <= 20', then = 'allow' }}]
        notices.ops = {{ url = '{}', secret_env = 'TEST_WEBHOOK_SECRET' }}
        notices.team = {{ format = 'slack', url = '{}', events = ['held'] }}",
        hook.url, slack.url
    ));
    let (mut agent, calls) = (server.client("support", "agent"), [refund(50), refund(5)]);
    let [held, lost] = calls
        .each_ref()
        .map(|call| agent.post("/v1/actions", call)["id"].clone());

    let sent = eventually("three notices", || {
        Some(hook.requests()).filter(|sent| sent.len() == 3)
    });
    let bodies = Vec::from_iter(
        sent.iter()
            .map(|sent| serde_json::from_str::<Value>(&sent.body).unwrap()),
    );
    for (kind, id) in [
        ("action.held", &held),
        ("action.expiring", &held),
        ("action.unknown", &lost),
    ] {
        let data = &bodies.iter().find(|body| body["type"] == kind).unwrap()["data"];
        assert!(
            data["id"] == *id
                && data["url"]
                    .as_str()
                    .unwrap()
                    .ends_with(id.as_str().unwrap()),
            "{data}"
        );
    }
    assert!(
        sent.iter()
            .all(|sent| sent.headers.contains_key("webhook-signature"))
    );
    assert_eq!(slack.requests().len(), 1);
    assert!(
        slack.last()["text"]
            .as_str()
            .unwrap()
            .contains(&format!("/actions/{}|", held.as_str().unwrap()))
    );
    for notice in sent.iter().chain(&slack.requests()) {
        assert!(calls.iter().all(|call| {
            !notice
                .body
                .contains(call["arguments"]["order"].as_str().unwrap())
        }));
    }
}

#[test]
fn a_draft_is_tried_on_past_actions_and_not_activated() {
    let server = Server::start(STARTER);
    let mut agent = server.client("support", "agent");
    run(&mut agent, &refund(5));
    let changed = run(&mut agent, &refund(18));
    let before = server.admin().get("/v1/policy");

    server.write(
        "draft.toml",
        STARTER.replace("args.amount <= 20", "args.amount <= 15"),
    );
    server
        .wardkey("policy try draft.toml")
        .says(0, "1 of 2 verdicts would have differed")
        .says(0, changed["id"].as_str().unwrap());
    server
        .wardkey("policy try wardkey.toml")
        .says(0, "0 of 2 verdicts");
    agent.post("/v1/actions", &refund(50));
    let stricter = "[[rules]]\nid = 'two'\ntools = ['refund']\nwhen = 'args.amount > 20'\nthen = 'review'\nreviewers = 2";
    server.write("draft.toml", format!("{STARTER}\n{stricter}"));
    server
        .wardkey("policy try draft.toml")
        .says(0, "1 of 3 verdicts");
    assert_eq!(server.admin().get("/v1/policy"), before);
    assert_eq!(
        agent
            .send(
                "POST",
                "/v1/policy/try",
                json!({ "source": STARTER }).to_string()
            )
            .unwrap()
            .status,
        403
    );
}

#[test]
fn only_the_first_start_prints_an_invitation_and_no_log_has_it() {
    let mut server = Server::start(STARTER);
    let printed = eventually("the link", || {
        Some(server.read("printed")).filter(|text| text.contains("/join#"))
    });
    let token = printed
        .split_once("/join#")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap();
    assert!(!server.read("log").contains(token));
    server.crash();
    server
        .wardkey("invite ann --role reviewer")
        .says(0, "/join#");
    assert!(!server.read("printed").contains("/join#"));
}

#[test]
fn a_retry_is_in_the_notices_and_the_review_list_with_its_earlier_attempt() {
    let (hook, slack) = (Provider::start(), Provider::start());
    [&hook, &slack]
        .iter()
        .for_each(|receiver| receiver.says("ok"));
    let server = Server::start(&format!(
        "tools.refund.output = 'trusted'
        rules = [{{ id = 'all', tools = ['refund'], then = 'allow' }}]
        notices.ops = {{ url = '{}', secret_env = 'TEST_WEBHOOK_SECRET' }}
        notices.team = {{ format = 'slack', url = '{}' }}",
        hook.url, slack.url
    ));
    let (mut agent, mut call) = (server.client("support", "agent"), refund(5));
    let first = agent.post("/v1/actions", &call);
    let failure =
        json!({ "claim": call["claim"], "status": "failed", "result": "the bank hung up" });
    agent.post(&route(&first, "/result"), &failure);
    call["claim"] = json!(token());
    let retry = agent.post("/v1/actions", &call);
    let (first_id, retry_id) = (first["id"].as_str().unwrap(), retry["id"].as_str().unwrap());

    let [webhook, message] =
        [&hook, &slack].map(|own| eventually("the notice", || own.requests().pop()).body);
    assert_eq!(
        serde_json::from_str::<Value>(&webhook).unwrap()["data"]["earlier"]["id"],
        first_id
    );
    assert!(
        message.contains(first_id) && message.contains(retry_id),
        "{message}"
    );
    server
        .wardkey("review")
        .says(0, retry_id)
        .says(0, first_id)
        .says(0, "the bank hung up");
    server
        .wardkey(&format!("review {retry_id} --approve"))
        .says(0, "");
    assert_eq!(agent.get(&route(&first, ""))["state"], "reconciled");
    assert_eq!(agent.post("/v1/actions", &call)["granted"], true);
}

#[test]
fn a_host_that_asks_for_them_gets_notices_of_decisions_and_failures() {
    let hook = Provider::start();
    for _ in 0..4 {
        hook.says("ok");
    }
    let server = Server::start(&format!(
        "tools.refund = {{}}
        tools.hurry.deadlines.review_seconds = 1
        notices.app = {{ url = '{}', secret_env = 'TEST_WEBHOOK_SECRET', events = ['approved', 'rejected', 'expired', 'failed'] }}",
        hook.url
    ));
    let mut agent = server.client("support", "agent");
    let calls = [
        refund(1),
        refund(2),
        json!({ "session": "s", "tool": "hurry", "arguments": {} }),
    ];
    let [approved, rejected, expired] =
        calls.each_ref().map(|call| agent.post("/v1/actions", call));
    for (action, decision) in [(&approved, "approve"), (&rejected, "reject")] {
        server.admin().post(
            &route(action, "/review"),
            &json!({ "decision": decision, "digest": action["digest"] }),
        );
    }
    agent.post("/v1/actions", &calls[0]);
    agent.post(
        &route(&approved, "/result"),
        &json!({ "claim": calls[0]["claim"], "status": "failed" }),
    );

    let sent = eventually("four notices", || {
        Some(hook.requests()).filter(|sent| sent.len() == 4)
    });
    let bodies = sent
        .iter()
        .map(|sent| serde_json::from_str::<Value>(&sent.body).unwrap());
    let told = Value::from_iter(bodies.map(|body| {
        (
            body["type"].as_str().unwrap().to_owned(),
            body["data"]["id"].clone(),
        )
    }));
    assert_eq!(
        told,
        json!({
            "action.approved": approved["id"],
            "action.rejected": rejected["id"],
            "action.expired": expired["id"],
            "action.failed": approved["id"],
        })
    );
}
