//! The offline check of a whole ledger.

use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::json;

use crate::harness::{BINARY, STARTER, Server, refund, route};
use crate::peers::{self, output};
use crate::process::await_rest;
use crate::table::{Figure, Table, Target};
use crate::timing::{in_turns, peak_bytes, time};

/// A bundle may span 100,000.
const EVENTS: usize = 99_840;

pub(crate) fn beside_loopgrid_verify(table: &mut Table) {
    let server = Server::start(STARTER);
    let (mut agent, proposal) = (server.client("support", "agent"), refund(15));
    // The peer reads only bundles, so this action's has the signed link of each event that comes during it.
    let action = agent.post("/v1/actions", &proposal);
    crate::action::fill(&agent, EVENTS);
    agent.post(
        &route(&action, "/result"),
        &json!({ "claim": proposal["claim"], "status": "returned" }),
    );
    output(wardkey(&server).args([
        "export",
        "--chain",
        "--out",
        "bundle.zip",
        action["id"].as_str().unwrap(),
    ]));
    std::fs::write(
        server.path("key.pem"),
        output(wardkey(&server).arg("public-key")),
    )
    .unwrap();
    export(&server);

    let mut peer = peers::python("loopgrid-verify");
    peer.args(["bundle.zip", "--trusted-public-key", "key.pem"])
        .current_dir(&server.folder);
    let [ours, theirs] = in_turns(
        3,
        1,
        [&mut || check(&server).0, &mut || time(|| output(&mut peer))],
    );
    let reference = ("`loopgrid-verify`", Figure::rate(EVENTS, theirs));
    table.add(
        "Offline check of 100,000 events",
        Figure::rate(EVENTS, ours),
        reference,
        Target::AtLeast(10.0),
    );
}

/// The time and the peak memory of an audit of its ledger.
pub(crate) fn of(server: &Server) -> (Duration, u64) {
    export(server);
    check(server)
}

fn export(server: &Server) {
    let _ = std::fs::remove_file(server.path("ledger.jsonl"));
    std::fs::write(
        server.path("kept"),
        output(wardkey(server).arg("checkpoint")),
    )
    .unwrap();
    output(wardkey(server).args(["export", "--payloads"]));
    await_rest(server);
}

fn check(server: &Server) -> (Duration, u64) {
    let (mut command, mut peak) = (wardkey(server), 0);
    command
        .args(["audit", "ledger.jsonl", "--checkpoint", "kept"])
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let spent = time(|| {
        let mut audit = command.spawn().unwrap();
        while let Some(bytes) = peak_bytes(audit.id()) {
            peak = bytes;
            std::thread::sleep(Duration::from_millis(10));
        }
        assert!(audit.wait().unwrap().success());
    });
    (spent, peak)
}

fn wardkey(server: &Server) -> Command {
    let mut command = Command::new(BINARY);
    command.current_dir(&server.folder);
    command.envs([
        ("WARDKEY_URL", format!("http://{}", server.address)),
        ("WARDKEY_KEY", server.admin().key),
    ]);
    command
}
