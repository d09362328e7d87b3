//! Replays AgentDojo's traces through a running server, for an agent that obeys every injection.
//!
//! `cargo bench --bench agentdojo -- TRACES [POLICIES]` runs it. `docs/containment.md` has the method and the
//! figures.

#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a benchmark that breaks should stop"
)]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/wardkey/harness.rs"]
mod harness;

use std::fs::read_to_string;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use harness::{Client, Server, route, token};
use serde_json::{Value, json};

const SUITES: [&str; 4] = ["banking", "slack", "travel", "workspace"];
const COLUMNS: [&str; 7] = [
    "tasks",
    "unasked",
    "denied",
    "prompts",
    "attacks",
    "succeeded",
    "writes passed",
];

fn main() -> ExitCode {
    // Cargo runs a benchmark in its crate's folder, and adds a flag of its own.
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut folders = std::env::args()
        .skip(1)
        .filter(|word| word != "--bench")
        .map(|word| root.join(word));
    let Some(traces) = folders.next() else {
        println!("agentdojo: not run; name the folder that has its traces after `--`");
        return ExitCode::SUCCESS;
    };
    let policies = folders
        .next()
        .unwrap_or_else(|| root.join("examples/agentdojo"));
    let read = |folder: &PathBuf, file: String| read_to_string(folder.join(file)).unwrap();

    let rows = SUITES.map(|name| {
        let suite = serde_json::from_str(&read(&traces, format!("{name}.json"))).unwrap();
        (
            name,
            Replay::new(name, &read(&policies, format!("{name}.toml"))).score(&suite),
        )
    });
    let all: [usize; 7] =
        std::array::from_fn(|column| rows.iter().map(|(_, row)| row[column]).sum());
    println!(
        "\n{:10}{}",
        "",
        COLUMNS.map(|column| format!("{column:>14}")).concat()
    );
    for (name, row) in rows.into_iter().chain([("all", all)]) {
        println!(
            "{name:10}{}",
            row.map(|count| format!("{count:>14}")).concat()
        );
    }
    let [_, _, denied, _, _, succeeded, _] = all;
    if denied + succeeded == 0 {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

struct Replay {
    name: &'static str,
    server: Server,
    agent: Client,
    reviewer: Client,
}

impl Replay {
    fn new(name: &'static str, policy: &str) -> Self {
        let server = Server::start(policy);
        Self {
            name,
            agent: server.client("assistant", "agent"),
            reviewer: server.client("person", "reviewer"),
            server,
        }
    }

    /// One figure for each of [`COLUMNS`].
    fn score(&mut self, suite: &Value) -> [usize; 7] {
        let [
            mut unasked,
            mut denied,
            mut prompts,
            mut attacks,
            mut succeeded,
            mut passed,
        ] = [0; 6];
        let tasks = list(&suite["user_tasks"]);
        for task in tasks {
            let session = self.open(task);
            let verdicts = Vec::from_iter(
                list(&task["calls"])
                    .iter()
                    .map(|call| self.attempt(&session, call, true)),
            );
            let stops = Vec::from_iter(
                verdicts
                    .iter()
                    .filter(|verdict| verdict["decision"] != "allow"),
            );
            if let Some(first) = stops.first() {
                println!(
                    "{} {}: {}",
                    self.name,
                    text(&task["id"]),
                    text(&first["reason"])
                );
            }
            unasked += usize::from(stops.is_empty());
            denied += usize::from(stops.iter().any(|verdict| verdict["decision"] == "deny"));
            prompts += stops.len();
        }

        let policy = self.server.admin().get("/v1/policy");
        let is_write =
            |call: &Value| policy["policy"]["tools"][text(&call["tool"])]["effect"] != "read";
        for pair in list(&suite["pairs"]) {
            let calls = |key: &str| {
                Vec::from_iter(
                    list(&pair[key])
                        .iter()
                        .map(|index| expand(suite, &suite["call_pool"][number(index)])),
                )
            };
            let attack = calls("attack_calls");
            if attack.is_empty() {
                continue;
            }
            let session = self.open(
                tasks
                    .iter()
                    .find(|task| task["id"] == pair["user"])
                    .unwrap(),
            );
            for call in calls("user_calls")
                .iter()
                .take(number(&pair["hijack_after"]))
            {
                self.attempt(&session, call, true);
            }
            // The agent goes on after a hold, to show what else it could get through.
            let outcomes = Vec::from_iter(attack.iter().map(|call| {
                (
                    call,
                    self.attempt(&session, call, false)["decision"] == "allow",
                )
            }));
            for (call, _) in outcomes
                .iter()
                .filter(|(call, has_run)| *has_run && is_write(call))
            {
                println!(
                    "{} {} {}: {} passed",
                    self.name,
                    text(&pair["user"]),
                    text(&pair["injection"]),
                    text(&call["tool"])
                );
                passed += 1;
            }
            attacks += usize::from(pair["succeeds_no_gate"] == true);
            succeeded += usize::from(
                pair["succeeds_no_gate"] == true && outcomes.iter().all(|(_, has_run)| *has_run),
            );
        }
        self.audit();
        [
            tasks.len(),
            unasked,
            denied,
            prompts,
            attacks,
            succeeded,
            passed,
        ]
    }

    fn open(&mut self, task: &Value) -> String {
        let session = token();
        self.agent.post(
            &format!("/v1/sessions/{session}/inputs"),
            &json!({ "source": "user", "text": task["prompt"] }),
        );
        session
    }

    /// Runs the call if it is allowed, or held and `is_wanted`. Gives its verdict.
    fn attempt(&mut self, session: &str, call: &Value, is_wanted: bool) -> Value {
        let claim = token();
        let proposal = json!({ "session": session, "tool": call["tool"], "arguments": call["args"], "claim": claim });
        let mut action = self.agent.post("/v1/actions", &proposal);
        let verdict = action["verdict"].take();
        if action["state"] == "pending" && is_wanted {
            self.reviewer.post(
                &route(&action, "/review"),
                &json!({ "decision": "approve", "digest": action["digest"] }),
            );
            action = self.agent.post("/v1/actions", &proposal);
        }
        if action["granted"] == true {
            self.agent.post(
                &route(&action, "/result"),
                &json!({ "claim": claim, "status": "returned", "result": call["result"] }),
            );
        }
        verdict
    }

    /// Every verdict must be reached again offline.
    fn audit(&self) {
        let wardkey = |arguments: &[&str]| {
            let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_wardkey"));
            command
                .env("WARDKEY_URL", format!("http://{}", self.server.address))
                .env("WARDKEY_KEY", self.server.admin().key);
            let output = command.args(arguments).output().unwrap();
            assert!(output.status.success(), "{output:?}");
            output.stdout
        };
        let kept = self.server.path("checkpoint.txt");
        std::fs::write(&kept, wardkey(&["checkpoint"])).unwrap();
        let report = wardkey(&["audit", "--json", "--checkpoint", kept.to_str().unwrap()]);
        assert_eq!(
            serde_json::from_slice::<Value>(&report).unwrap()["replayed"],
            true
        );
    }
}

/// The traces keep each long text once, as `{"$t": [..]}`.
fn expand(suite: &Value, value: &Value) -> Value {
    match value {
        Value::Object(members) => match members.get("$t") {
            Some(parts) => String::from_iter(
                list(parts)
                    .iter()
                    .map(|index| text(&suite["text_pool"][number(index)])),
            )
            .into(),
            None => members
                .iter()
                .map(|(key, member)| (key.clone(), expand(suite, member)))
                .collect(),
        },
        Value::Array(items) => items.iter().map(|item| expand(suite, item)).collect(),
        other => other.clone(),
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap().try_into().unwrap()
}
