//! What a release stored opens, whole, in every later one. The fixtures are never made again: a new
//! format adds a folder.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::command::wardkey;
use crate::harness::{Client, Server, database, refund, route, run, token};

fn fixture() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1"))
}

/// Verifies the `bundles` of a format's fixture with their verdicts replayed, and audits its ledger.
fn assert_still_verifies(format: &str, bundles: &[&str]) {
    let fixture = fixture().with_file_name(format);
    for bundle in bundles {
        let report = wardkey(&fixture, &format!("verify {bundle} --key key.pem --json"))
            .says(0, "")
            .json();
        assert_eq!(report["replayed"], true);
    }
    wardkey(
        &fixture,
        "audit ledger.jsonl --checkpoint checkpoint.txt --key key.pem",
    )
    .says(0, "VALID");
}

#[test]
fn format_1_evidence_still_verifies() {
    assert_still_verifies("1", &["bundle.zip"]);
}

/// It has a write that was held as a repeat, and one that was held as a retry.
#[test]
fn format_2_evidence_still_verifies() {
    assert_still_verifies("2", &["repeat.zip", "retry.zip"]);
}

/// Its policy limits an agent's models, the provider ran a search, and a write was held for its placeholder.
#[test]
fn format_3_evidence_still_verifies() {
    assert_still_verifies("3", &["bundle.zip"]);
}

/// A lookalike name was allowed by a verdict in format 1, and then held by one in format 4. A respelled
/// argument was denied.
#[test]
fn format_4_evidence_still_verifies() {
    assert_still_verifies("4", &["bundle.zip"]);
}

/// Its policy has a glob and a preset. It has each new kind of origin, an end user's answer, and
/// remembered approvals.
#[test]
fn format_5_evidence_still_verifies() {
    assert_still_verifies("5", &["bundle.zip"]);
}

/// It has a config, model calls, an erased session, and keys that expire, deploy or are limited to an agent.
#[test]
fn format_6_evidence_still_verifies() {
    assert_still_verifies("6", &["bundle.zip", "question.zip"]);
}

#[test]
fn a_format_1_data_folder_still_serves() {
    let (folder, read) = (tempfile::tempdir().unwrap(), |name| {
        fs::read_to_string(fixture().join(name)).unwrap()
    });
    fs::create_dir(folder.path().join("wardkey-data")).unwrap();
    for name in ["admin.key", "ledger.sqlite", "secrets.json"] {
        fs::copy(
            fixture().join(name),
            folder.path().join("wardkey-data").join(name),
        )
        .unwrap();
    }
    let database = database::url(folder.path());
    database.iter().for_each(|url| {
        _ = wardkey(folder.path(), &format!("migrate --database {url}")).says(0, "Moved 43 events")
    });
    let server = Server::start_on(database, folder, &read("wardkey.toml"));
    let mut agent = Client::new(&server.address, read("agent.key").trim());
    assert_eq!(server.wardkey("public-key").out, read("key.pem"));

    for then in read("actions.jsonl")
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
    {
        let now = agent.get(&route(&then, ""));
        then.as_object()
            .unwrap()
            .iter()
            .for_each(|(field, value)| assert_eq!(&now[field], value, "{field}"));
        assert_eq!(agent.get(&route(&then, "/verification"))["valid"], true);
    }
    let again = |session| json!({ "session": session, "tool": "refund", "arguments": { "order": "A-1", "amount": 50 }, "claim": token() });
    assert_eq!(
        agent.post("/v1/actions", &again("chat"))["result"],
        json!({ "refund": "re_1" })
    );
    assert_eq!(
        agent.post("/v1/actions", &again("another"))["verdict"]["cause"],
        "once_spent"
    );

    let in_chat = || {
        server.admin().get("/v1/actions?session=chat")["actions"]
            .as_array()
            .unwrap()
            .len()
    };
    let count = in_chat();
    let erasure = json!({ "agent": "support", "session": "chat" });
    assert!(count > 1);
    assert_eq!(
        server.admin().post("/v1/erasures", &erasure)["actions"],
        count
    );
    assert_eq!(in_chat(), 0);

    run(&mut agent, &refund(5));
    server.write("kept", read("checkpoint.txt"));
    server.wardkey("audit --checkpoint kept").says(0, "VALID");
}

/// Both of its keys have been changed, and its decision is in strict mode.
#[test]
fn a_format_1_folder_with_loopgrids_decisions_and_a_hand_over_still_serves() {
    let (fixture, folder) = (fixture().join("loopgrid"), tempfile::tempdir().unwrap());
    wardkey(&fixture, "verify bundle.zip --key first.pem").says(0, "handed over");
    let copy = folder.path().join("backup");
    fs::create_dir(&copy).unwrap();
    for name in ["admin.key", "backup.sqlite", "secrets.json"] {
        fs::copy(fixture.join(name), copy.join(name)).unwrap();
    }
    let database = database::url(folder.path());
    let target = database
        .as_ref()
        .map(|url| format!(" --database {url}"))
        .unwrap_or_default();
    wardkey(folder.path(), &format!("restore backup{target}")).says(0, "Restored");
    let server = Server::start_on(
        database,
        folder,
        "loopgrid = { enabled = true, strict = true }",
    );

    let then: Value =
        serde_json::from_slice(&fs::read(fixture.join("then.json")).unwrap()).unwrap();
    let mut client = Client::new(&server.address, then["key"].as_str().unwrap());
    then["answers"]
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(path, answer)| assert_eq!(&client.get(path), answer, "{path}"));
    client.post(
        then["unjudged"].as_str().unwrap(),
        &json!({ "event_type": "policy_evaluated", "payload": then["verdict"] }),
    );
}
