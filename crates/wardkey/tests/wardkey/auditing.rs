//! What an auditor and a log shipper ask of the command line.

use serde_json::{Value, json};

use crate::harness::{STARTER, Server, eventually, refund, route, run};

fn for_user(user: &str, amount: u32) -> Value {
    let mut proposal = refund(amount);
    proposal["end_user"] = json!(user);
    proposal
}

fn events(server: &Server, options: &str) -> Vec<Value> {
    let printed = server.wardkey(&format!("events {options}")).says(0, "").out;
    printed
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

#[test]
fn one_command_gives_the_proof_of_all_that_was_done_for_a_customer() {
    let server = Server::start(STARTER);
    let mut agent = server.client("support", "agent");
    run(&mut agent, &for_user("somebody-else", 5));
    run(
        &mut server.client("billing", "agent"),
        &json!({ "session": "s", "end_user": "kim", "tool": "look_up_order", "arguments": {}, "claim": refund(0)["claim"] }),
    );
    run(&mut agent, &for_user("kim", 5));
    let held = agent.post("/v1/actions", &for_user("kim", 50));
    server.client("lead", "reviewer").post(
        &route(&held, "/review"),
        &json!({ "decision": "approve", "digest": held["digest"] }),
    );

    let month = format!("{:.7}", held["created_at"].as_str().unwrap());
    let question = format!("--agent support --end-user kim --since 2020-01 --until {month}");
    server
        .wardkey(&format!("actions {question}"))
        .says(0, "kim")
        .says(0, "lead");
    server
        .wardkey(&format!("export {question} --payloads"))
        .says(0, "actions.zip");
    server.write("key.pem", server.wardkey("public-key").out);
    let report = server
        .wardkey("verify actions.zip --key key.pem")
        .says(0, "2 actions")
        .says(0, "approved by lead");
    assert!(!report.out.contains("somebody-else"));
    server.wardkey("actions --since March").says(1, "2026-03");
}

#[test]
fn a_spreadsheet_keeps_users_text_as_text() {
    let server = Server::start(STARTER);
    let mut agent = server.client("support", "agent");
    let cells = [
        ("=1+1", "'=1+1"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("-2", "'-2"),
        ("007", "'007"),
        ("12 Mar", "'12 Mar"),
        ("$5", "'$5"),
        ("TRUE", "'TRUE"),
        ("c-42", "c-42"),
        ("'x", "''x"),
        ("a;\"é\",b", "a;\"\"é\"\",b"),
    ];
    for (user, _) in cells {
        run(&mut agent, &for_user(user, 5));
    }
    let csv = server.wardkey("export --csv --out -").says(0, "").out;
    assert!(csv.starts_with("\u{feff}\"id\","));
    for (_, cell) in cells {
        assert!(
            csv.contains(&format!(",\"support\",\"{cell}\",")),
            "{cell} in {csv}"
        );
    }
}

#[test]
fn a_cursor_gives_each_event_once_through_a_crash_and_refuses_another_ledger() {
    let mut server = Server::start(STARTER);
    run(&mut server.client("support", "agent"), &refund(5));
    let mut shipped = events(&server, "--cursor cursor");
    server.crash();
    run(&mut server.client("support", "agent"), &refund(5));
    shipped.extend(events(&server, "--cursor cursor"));
    assert_eq!(shipped, events(&server, "--after 0"));
    assert!(events(&server, "--cursor cursor").is_empty());

    let another = Server::start(STARTER);
    let mut agent = another.client("support", "agent");
    for _ in 0..10 {
        run(&mut agent, &refund(5));
    }
    another.write("cursor", server.read("cursor"));
    another
        .wardkey("events --cursor cursor")
        .says(1, "another ledger");
}

#[test]
fn verdicts_holds_and_reviews_are_counted() {
    let server = Server::start(STARTER);
    let mut agent = server.client("support", "agent");
    run(&mut agent, &refund(5));
    let held = agent.post("/v1/actions", &refund(50));
    server.admin().post(
        &route(&held, "/review"),
        &json!({ "decision": "reject", "digest": held["digest"] }),
    );
    let metrics = eventually("the index", || {
        let text =
            String::from_utf8(server.admin().send("GET", "/metrics", "").unwrap().body).unwrap();
        text.contains("wardkey_review_seconds_count")
            .then_some(text)
    });
    for (name, label) in [
        ("wardkey_verdicts_total", "decision=\"allow\""),
        ("wardkey_verdicts_total", "decision=\"review\""),
        ("wardkey_holds_total", "agent=\"support\""),
        ("wardkey_holds_ended_total", "answer=\"rejected\""),
        ("wardkey_review_seconds_count", "agent=\"support\""),
    ] {
        let is_it =
            |line: &str| line.starts_with(name) && line.contains(label) && line.ends_with(" 1");
        assert!(metrics.lines().any(is_it), "{name} {label} in {metrics}");
    }
}

#[test]
fn an_invitation_can_be_listed_and_ended() {
    let server = Server::start(STARTER);
    let link = server.wardkey("invite bo").says(0, "/join#").out;
    let open = server.admin().get("/v1/invitations")["invitations"].take();
    let invitation = open
        .as_array()
        .unwrap()
        .iter()
        .find(|open| open["name"] == "bo")
        .unwrap();
    let token = link
        .split_once("/join#")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap();
    assert!(!open.to_string().contains(token));

    let end = format!("invite --end {}", invitation["id"].as_str().unwrap());
    server.wardkey(&end).says(0, "bo");
    server.wardkey(&end).says(1, "");
    assert!(
        !server
            .wardkey("invite --list --json")
            .out
            .contains("\"bo\"")
    );
}
