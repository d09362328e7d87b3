//! Cost may grow no faster than the input.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Client, Server, refund, route, run, token};
use crate::provider::{self, MODEL, PATH, PII};
use crate::table::Figure::Times;
use crate::table::Table;
use crate::table::Target::AtMost;
use crate::text::prose;
use crate::timing::{spreads_in_turns, time};

const POLICY: &str = r#"
agents.support.budget.tool_calls = 1000000
tools.read = { effect = "read" }
tools.refund = { output = "trusted", targets = ["order"] }
[[rules]]
id = "small"
tools = ["refund"]
when = "args.amount <= 20"
then = "allow"
"#;

/// One operation on an input of some size, which gives its time.
type Measure = Box<dyn FnMut() -> Duration>;

pub(crate) fn at_ten_times_the_size(table: &mut Table) {
    let mut add = |work, usual, size, measure: fn(usize) -> Measure| {
        let [large, small] =
            spreads_in_turns(10, 10, [&mut measure(size * 10), &mut measure(size)]);
        table.add(work, Times(large), (usual, Times(small)), AtMost(10.0));
    };
    add("An unknown history of 500 messages", "50", 50, conversation);
    add(
        "A traced write after 1,000 reads in its session",
        "100",
        100,
        session,
    );
    add("A call under 1,000 rules", "100", 100, rules);
    add(
        "A call with 1 MB of arguments",
        "100 KB",
        100_000,
        arguments,
    );
}

fn with_agent(server: Server, mut work: impl FnMut(&mut Client) -> Duration + 'static) -> Measure {
    let mut agent = server.client("support", "agent");
    Box::new(move || {
        let _running = &server;
        work(&mut agent)
    })
}

/// Each call brings the same earlier messages, which the gateway never delivered, and a new last one.
fn conversation(length: usize) -> Measure {
    let message = |number: usize, text: &str| json!({ "role": if number.is_multiple_of(2) { "user" } else { "assistant" }, "content": format!("{number} {text}") });
    let earlier = Vec::from_iter((0..length).map(|number| message(number, &prose(500))));
    with_agent(
        provider::gateway(&provider::answering(), PII),
        move |agent| {
            let messages = Value::from_iter(earlier.iter().cloned().chain([message(0, &token())]));
            let body = json!({ "model": MODEL, "messages": messages }).to_string();
            time(|| agent.send("POST", PATH, body).unwrap().ok())
        },
    )
}

/// Nothing in the session gave the write's target, so all that it remembers is searched.
pub(crate) fn session(reads: usize) -> Measure {
    let server = Server::start(POLICY);
    let (mut agent, text) = (server.client("support", "agent"), prose(1_000));
    for number in 0..reads {
        let claim = token();
        let read = json!({ "session": "long", "tool": "read", "arguments": { "ticket": number }, "claim": claim });
        let action = agent.post("/v1/actions", &read);
        agent.post(
            &route(&action, "/result"),
            &json!({ "claim": claim, "status": "returned", "result": text }),
        );
    }
    with_agent(server, |agent| {
        let mut write = refund(15);
        write["session"] = json!("long");
        time(|| assert_eq!(agent.post("/v1/actions", &write)["state"], "pending"))
    })
}

/// Every rule is for the tool that is called.
fn rules(count: usize) -> Measure {
    let rule = |number| {
        format!(
            "[[rules]]\nid = 'r{number}'\ntools = ['refund']\nwhen = 'args.amount > 0 && args.order == \"{number}\"'\nthen = 'deny'\n"
        )
    };
    let policy = POLICY.to_owned() + &String::from_iter((1..count).map(rule));
    with_agent(Server::start(&policy), |agent| {
        time(|| run(agent, &refund(15)))
    })
}

fn arguments(bytes: usize) -> Measure {
    let lines = Value::from_iter(
        (0..bytes / 100).map(|number| json!({ "line": number, "note": prose(77) })),
    );
    with_agent(Server::start(POLICY), move |agent| {
        let mut proposal = refund(15);
        proposal["arguments"]["lines"] = lines.clone();
        time(|| run(agent, &proposal))
    })
}
