//! Bundles as an auditor gets them.

use std::io::{Cursor, Read, Write};
use std::process::Command;

use serde_json::{Value, json};
use zip::write::SimpleFileOptions;
use zip::{ZipArchive, ZipWriter};

use crate::harness::{Client, STARTER, Server, refund, route, run};

fn download(client: &mut Client, action: &Value, query: &str) -> Vec<u8> {
    client
        .send("GET", &route(action, &format!("/evidence?{query}")), "")
        .unwrap()
        .ok()
        .body
}

fn unzip(bundle: &[u8]) -> Vec<(String, String)> {
    let mut archive = ZipArchive::new(Cursor::new(bundle)).unwrap();
    let file = |index| {
        let (mut file, mut text) = (archive.by_index(index).unwrap(), String::new());
        file.read_to_string(&mut text).unwrap();
        (file.name().unwrap().into_owned(), text)
    };
    (0..ZipArchive::new(Cursor::new(bundle)).unwrap().len())
        .map(file)
        .collect()
}

fn zip(files: &[(String, String)]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in files {
        archive
            .start_file(name, SimpleFileOptions::default())
            .unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn start() -> (Server, Client) {
    let server = Server::start(STARTER);
    server.write("key.pem", server.wardkey("public-key").out);
    let agent = server.client("support", "agent");
    (server, agent)
}

#[test]
fn loopgrid_verify_accepts_a_bundle_with_its_chain() {
    let (server, mut agent) = start();
    let odd = r#"{"session":"s\u2028","tool":"refund","claim":"0123456789abcdef","arguments":{"order":"\u0085\u2029\u007f😀","amount":5e1,
        "numbers":[1.0,-0.0,1e16,1e-7,123456789012345678901234567890],"😀":1,"\uffff":2},"context":{"fine":0.12345678901234567890123}}"#;
    let held = agent.send("POST", "/v1/actions", odd).unwrap().ok().json();
    let denied = agent.post("/v1/actions", &refund(500));
    let erased = run(&mut agent, &refund(5));
    server.admin().post(
        &route(&held, "/review"),
        &json!({ "decision": "approve", "digest": held["digest"], "reviewer": "é" }),
    );
    server.admin().post(&route(&erased, "/erase"), &json!({}));
    assert_eq!(
        agent.send("POST", "/v1/actions", odd).unwrap().json()["granted"],
        true
    );

    let passes = |bundle: Vec<u8>| {
        server.write("bundle.zip", bundle);
        server
            .wardkey("verify bundle.zip --key key.pem")
            .says(0, "VALID");
        let mut theirs = Command::new(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../.venv/bin/loopgrid-verify"
        ));
        let output = theirs
            .args(["bundle.zip", "--trusted-public-key", "key.pem"])
            .current_dir(&server.folder)
            .output();
        output
            .expect("scripts/test installs loopgrid-verify")
            .status
            .success()
    };
    for action in [&held, &denied, &erased] {
        assert!(
            passes(download(&mut agent, action, "chain=true"))
                && passes(download(&mut agent, action, "chain=true&payloads=true"))
        );
    }
    assert!(!passes(download(&mut agent, &held, "payloads=true")));
}

#[test]
fn a_bundle_holds_nothing_of_unrelated_events() {
    let (server, mut agent) = start();
    let (held, secret) = (
        agent.post("/v1/actions", &refund(50)),
        "the-unrelated-session",
    );
    for order in 0..100 {
        run(
            &mut agent,
            &json!({ "session": secret, "tool": "look_up_order", "arguments": { "order": order }, "claim": refund(0)["claim"] }),
        );
    }
    let adjacent = agent.post("/v1/actions", &refund(50));
    let [spread, adjacent] = [&held, &adjacent].map(|action| {
        server.admin().post(
            &route(action, "/review"),
            &json!({ "decision": "reject", "digest": action["digest"] }),
        );
        download(&mut agent, action, "payloads=true").len()
    });
    // Only the audit paths differ, by a few hashes.
    assert!(
        spread.abs_diff(adjacent) < 500,
        "{spread} against {adjacent}"
    );
    assert!(
        !format!(
            "{:?}",
            unzip(&download(&mut agent, &held, "payloads=true&chain=true"))
        )
        .contains(secret)
    );
}

#[test]
fn a_call_is_disclosed_only_on_request_and_stays_text_in_the_report() {
    let (_server, mut agent) = start();
    let mut proposal = refund(5);
    proposal["arguments"]["order"] = json!("<script>alert(1)</script>\u{202e}");
    let action = run(&mut agent, &proposal);
    let withheld = format!("{:?}", unzip(&download(&mut agent, &action, "")));
    assert!(
        !withheld.contains("alert")
            && !withheld.contains("limit_usd")
            && withheld.contains("was not replayed")
    );

    let (_, report) = unzip(&download(&mut agent, &action, "payloads=true"))
        .into_iter()
        .find(|(name, _)| name == "report.html")
        .unwrap();
    assert!(
        report.contains("&lt;script&gt;alert(1)&lt;/script&gt;\\u202e")
            && !report.contains("<script"),
        "{report}"
    );
}

#[test]
fn a_bundle_with_any_file_changed_added_or_removed_is_invalid() {
    let (server, mut agent) = start();
    let action = run(&mut agent, &refund(5));
    let files = unzip(&download(&mut agent, &action, "payloads=true"));
    let verify = |bundle: &[u8]| {
        server.write("bundle.zip", bundle);
        server.wardkey("verify bundle.zip --key key.pem --json")
    };
    assert_eq!(verify(&zip(&files)).says(0, "").json()["state"], "returned");

    for (index, (name, _)) in files.iter().enumerate() {
        let mut forged = files.clone();
        forged[index].1.push('x');
        verify(&zip(&forged)).says(2, name);
        forged.remove(index);
        verify(&zip(&forged)).says(2, name);
    }
    let inside = |folder: &str| {
        Vec::from_iter(
            files
                .iter()
                .map(|(name, text)| (format!("{folder}{name}"), text.clone())),
        )
    };
    for folder in ["", "evidence/", "March/act 1/", "evidence\\"] {
        let desktop = [
            ".DS_Store",
            "__MACOSX/",
            "__MACOSX/._report.html",
            "evidence/Thumbs.db",
        ];
        let desktop = desktop.map(|name| (name.to_owned(), String::new()));
        let report = verify(&zip(&[inside(folder), desktop.to_vec()].concat()));
        report.says(
            0,
            "no evidence: .DS_Store, __MACOSX/._report.html, evidence/Thumbs.db.",
        );
    }
    let beside = vec![("report.html".to_owned(), "All is well".to_owned())];
    let report = verify(&zip(&[inside("evidence/"), beside].concat()));
    assert_eq!(
        report.says(2, "not signed: report.html").json()["unreadable"],
        true
    );
    verify(&zip(&[inside("a/"), inside("b/")].concat())).says(2, "holds 2 bundles");

    let mut added = zip(&[
        vec![("report.htmx".to_owned(), "All is well".to_owned())],
        files,
    ]
    .concat());
    verify(&added).says(2, "not signed: report.htmx");
    while let Some(at) = added.windows(5).position(|window| window == b".htmx") {
        added[at + 4] = b'l';
    }
    verify(&added).says(2, "two files of one name");
    verify(&zip(&[("public-key.pem".to_owned(), " ".repeat(1 << 20))])).says(2, "unpacks to more");
    verify(b"not a bundle").says(2, "not a readable ZIP");
    server
        .wardkey("verify missing.zip --key key.pem")
        .says(2, "NOT CHECKED")
        .says(2, "cannot read missing.zip");
    server
        .wardkey("verify bundle.zip --key wardkey.toml")
        .says(2, "not an Ed25519 public key");
}
