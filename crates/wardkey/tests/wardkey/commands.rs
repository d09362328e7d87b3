//! The command line, as an operator uses it.

use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::json;

use crate::command::{wardkey, wardkey_with};
use crate::harness::{Client, STARTER, Server, eventually, folded_tables, refund, route, run};

#[test]
fn the_demo_shows_the_main_job() {
    let folder = tempfile::tempdir().unwrap();
    let demo = wardkey(folder.path(), "demo --out kept")
        .says(0, "Refunds that really ran: re_A-1, re_A-2");
    let mut rest = demo.out.as_str();
    for words in [
        "the tool ran",
        "held",
        "approved by",
        "the tool ran",
        "denied by rule",
        "already spent",
        "VALID",
        "INVALID",
    ] {
        rest = rest
            .split_once(words)
            .unwrap_or_else(|| panic!("no \"{words}\" in {rest}"))
            .1;
    }
    wardkey(folder.path(), "verify kept/bundle.zip --key kept/key.pem")
        .says(0, "finance-lead approved it");
    wardkey(folder.path(), "verify kept/tampered.zip --key kept/key.pem").says(2, "was changed");
}

#[test]
fn init_writes_a_sound_starter_and_overwrites_nothing() {
    let folder = tempfile::tempdir().unwrap();
    wardkey(folder.path(), "serve").says(2, "`wardkey init` writes a starter");
    wardkey(folder.path(), "init").says(0, "Wrote wardkey.toml");
    assert_eq!(
        wardkey(folder.path(), "check --json").says(0, "").json()["examples"],
        3
    );
    wardkey(folder.path(), "init").says(1, "does not exist yet");
}

#[test]
fn an_operator_reviews_reconciles_halts_exports_and_audits() {
    let server = Server::start(&format!("deadlines.result_seconds = 1\n{STARTER}"));
    server.write("kept", server.wardkey("checkpoint").out);
    server.write("key.pem", server.wardkey("public-key").out);
    let mut agent = Client::new(
        &server.address,
        server.wardkey("key create support --role agent").out.trim(),
    );

    let mut proposal = refund(50);
    proposal["arguments"]["order"] = json!("A-1\u{9b}2J\u{202e}");
    proposal["session"] = json!("chat\nState      allowed\u{1b}[2J");
    let id = agent.post("/v1/actions", &proposal)["id"]
        .as_str()
        .unwrap()
        .to_owned();
    server
        .wardkey("review")
        .says(0, r#"{"amount":50,"order":"A-1\u009b2J\u202e"}"#)
        .says(0, r"chat\u000aState      allowed\u001b[2J");
    server
        .wardkey(&format!(
            "review {id} --approve --digest {}",
            "0".repeat(64)
        ))
        .says(1, "[call_mismatch]");
    server
        .wardkey(&format!("review {id} --approve --reason lost"))
        .says(0, "approved by admin: lost");
    server.wardkey("review").says(0, "Nothing waits");

    assert_eq!(agent.post("/v1/actions", &proposal)["granted"], true);
    eventually("the deadline", || {
        server
            .wardkey("actions --state unknown")
            .out
            .contains(&id)
            .then_some(())
    });
    server
        .wardkey(&format!("actions reconcile {id} --effect happened"))
        .says(0, "reconciled");
    server
        .wardkey(&format!(
            "actions receipt {id} --provider bank --reference re_1"
        ))
        .says(0, "Lacks      outcome");
    server
        .wardkey(&format!("actions outcome {id} --status succeeded"))
        .says(0, "receipt, outcome");
    assert_eq!(
        server.wardkey(&format!("actions show {id} --json")).json()["arguments"],
        proposal["arguments"]
    );

    server
        .wardkey(&format!("actions show {id}"))
        .says(0, "receipt by admin: bank re_1");

    server
        .wardkey("halt --agent support --reason drill")
        .says(0, "agent support");
    assert_eq!(
        agent.post("/v1/actions", &refund(5))["verdict"]["cause"],
        "halted"
    );
    server
        .wardkey("halt --agent support --lift")
        .says(0, "Nothing is halted");

    server
        .wardkey(&format!("export {id} --payloads"))
        .says(0, "Saved");
    server
        .wardkey(&format!("actions erase {id}"))
        .says(0, "payloads erased");
    server
        .wardkey(&format!("export {id}"))
        .says(1, "the file exists");
    server
        .wardkey(&format!("verify {id}.zip --key key.pem"))
        .says(0, r"A-1\u009b2J\u202e");

    let key = server.wardkey("key list --json").json()["keys"][1]["id"].take();
    server
        .wardkey(&format!("key revoke {}", key.as_str().unwrap()))
        .says(0, "the agent key of support");
    server
        .wardkey("audit --checkpoint kept")
        .says(0, "1 of the 2 verdicts were reached again");
    server.wardkey("export").says(0, "ledger.jsonl");
    wardkey(
        server.folder.path(),
        "audit ledger.jsonl --checkpoint kept --key key.pem",
    )
    .says(
        0,
        "1 of the verdicts could not be replayed, because the export does not disclose",
    );
}

#[test]
fn an_audit_catches_a_restored_or_edited_database() {
    let mut server = Server::start_on(None, tempfile::tempdir().unwrap(), STARTER);
    let action = run(&mut server.client("support", "agent"), &refund(5));
    server.write("kept", server.wardkey("checkpoint").out);
    let database = || folded_tables(&server);
    database()
        .execute("VACUUM INTO ?", [server.path("backup").to_str().unwrap()])
        .unwrap();
    run(&mut server.client("support", "agent"), &refund(5));
    server.write("later", server.wardkey("checkpoint").out);

    database()
        .execute(
            "UPDATE events SET body = replace(body, 'refund', 'lookup') WHERE body LIKE '%decision_created%'",
            [],
        )
        .unwrap();
    server
        .wardkey("audit --checkpoint kept")
        .says(2, "event 4: it was changed after it was signed");
    assert_eq!(
        server.admin().get(&route(&action, "/verification"))["valid"],
        false
    );

    server.process.kill().unwrap();
    server.process.wait().unwrap();
    std::fs::remove_file(server.path("wardkey-data/ledger.sqlite-wal")).unwrap();
    std::fs::rename(
        server.path("backup"),
        server.path("wardkey-data/ledger.sqlite"),
    )
    .unwrap();
    server.crash();
    server.wardkey("audit --checkpoint kept").says(0, "VALID");
    server
        .wardkey("audit --checkpoint later")
        .says(2, "its tail was cut");
}

#[test]
fn a_workspace_has_its_own_keys_policy_and_chain() {
    let server = Server::start(STARTER);
    let (url, key) = (
        format!("http://{}", server.address),
        server
            .wardkey("workspace create shop-2")
            .says(0, "wk_shop-2_")
            .out,
    );
    let there = |words| {
        wardkey_with(
            server.folder.path(),
            &[("WARDKEY_URL", &url), ("WARDKEY_KEY", &key)],
            words,
        )
    };
    let mut agent = Client::new(
        &server.address,
        there("key create support --role agent").out.trim(),
    );
    assert_eq!(agent.post("/v1/actions", &refund(5))["state"], "pending");
    there("policy activate wardkey.toml").says(0, "Version 2");
    run(&mut agent, &refund(5));

    server.wardkey("actions list").says(0, "no such actions");
    server.write("kept", there("checkpoint").out);
    there("audit --checkpoint kept").says(0, "/shop-2");
    server
        .wardkey("audit --checkpoint kept")
        .says(2, "is of the log");
}

#[test]
fn a_lost_admin_key_is_replaced_and_a_revoked_one_stays_revoked() {
    let mut server = Server::start("");
    let why = if server.database.is_some() {
        "its database is missing"
    } else {
        "another Wardkey is using"
    };
    wardkey(server.folder.path(), "serve --listen 127.0.0.1:0").says(2, why);
    let first = server.admin().key;
    std::fs::remove_file(server.path("wardkey-data/admin.key")).unwrap();
    server.crash();
    let id = server.wardkey("key list --json").json()["keys"][0]["id"].take();
    server
        .wardkey(&format!("key revoke {}", id.as_str().unwrap()))
        .says(0, "Revoked");

    server.write("wardkey-data/admin.key", first);
    server.crash();
    server.wardkey("key list").says(1, "[unauthenticated]");
}

#[test]
fn the_key_goes_only_to_the_configured_server() {
    let (folder, listener) = (
        tempfile::tempdir().unwrap(),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let address = listener.local_addr().unwrap();
    let list = |url: &str| {
        let ran = wardkey_with(
            folder.path(),
            &[("WARDKEY_URL", url), ("WARDKEY_KEY", "wk_secret")],
            "key list",
        );
        assert!(!ran.err.contains("secret"), "{}", ran.err);
        ran
    };
    list("http://wardkey.invalid").says(1, "must use https");
    list(&format!("http://user:secret@{address}")).says(1, "no user name");
    wardkey(folder.path(), "key list").says(1, "set WARDKEY_KEY");

    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut stream = listener.accept().unwrap().0;
            assert!(stream.read(&mut [0; 4096]).unwrap() > 0);
            write!(
                stream,
                "HTTP/1.1 307 Elsewhere\r\nlocation: http://{address}/other\r\ncontent-length: 0\r\n\r\n"
            )
            .unwrap();
        });
        list(&format!("http://{address}")).says(1, "answered 307");
    });
}
