//! Keys that a command unlocks.

use std::fs;

use serde_json::Value;

use crate::command::{Ran, wardkey_with};
use crate::harness::{STARTER, Server, refund, run};

const SECRET: &str = "4f1c0e6b9a7d2358c4e1f0a9b8d7c6e5";
const VAULT: Option<&str> = Some("cat vault");

/// Runs a command on the server's folder and database.
fn with(server: &Server, unlock: Option<&str>, words: &str) -> Ran {
    let env = [
        ("PATH", Some("/usr/bin:/bin")),
        ("WARDKEY_UNLOCK_COMMAND", unlock),
        ("WARDKEY_DATABASE", server.database.as_deref()),
    ];
    let env = Vec::from_iter(
        env.into_iter()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    wardkey_with(server.folder.path(), &env, words)
}

/// A server whose keys were in the clear at first, with those keys.
fn locked() -> (Server, Vec<String>) {
    let mut server = Server::start(STARTER);
    run(&mut server.client("support", "agent"), &refund(5));
    let secrets: Value = serde_json::from_str(&server.read("wardkey-data/secrets.json")).unwrap();
    let mut keys = vec![server.admin().key];
    keys.extend(
        ["signing", "payload", "tagging"].map(|kind| secrets[kind].as_str().unwrap().to_owned()),
    );
    server.write("vault", format!("{SECRET}\r\n"));
    with(&server, VAULT, "serve --listen 127.0.0.1:0").says(2, "run `wardkey lock`");
    for command in ["rotate payload --prepare", "backup early"] {
        with(&server, VAULT, command).says(1, "run `wardkey lock`");
    }
    with(&server, VAULT, "lock").says(0, "are locked");
    server.crash();
    (server, keys)
}

#[test]
fn a_copy_of_a_locked_folder_is_useless_alone() {
    let (server, keys) = locked();
    run(&mut server.client("support", "agent"), &refund(5));
    let stored = server.contents();
    assert!(keys.iter().all(|key| !stored.contains(key)) && !stored.contains(SECRET));

    with(&server, VAULT, "backup copy").says(0, "locked");
    let copy = crate::harness::database::contents(&server.path("copy"), None);
    assert!(keys.iter().all(|key| !copy.contains(key)));
    for (unlock, words) in [
        (None, "is locked; name the command"),
        (
            Some("echo another-secret-that-is-long-enough-to-be-one"),
            "does not open",
        ),
        (Some("echo short"), "under 32 bytes"),
        (Some("exit 3"), "unlock command failed"),
    ] {
        for command in [
            "admin-key --data copy",
            "restore copy --data stolen",
            "rotate signing",
        ] {
            with(&server, unlock, command).says(1, words);
        }
    }
}

#[test]
fn a_wrong_or_missing_key_stops_the_start() {
    let (mut server, _) = locked();
    server.process.kill().unwrap();
    server.process.wait().unwrap();
    let serve = "serve --listen 127.0.0.1:0";
    with(&server, None, serve).says(2, "is locked");
    with(
        &server,
        Some("echo another-secret-that-is-long-enough-to-be-one"),
        serve,
    )
    .says(2, "does not open");
    let unsteady = Some("od -An -N32 -tx1 /dev/urandom");
    with(&server, unsteady, "serve --listen 127.0.0.1:0 --data new")
        .says(2, "the same secret each time");
    assert!(!server.path("new/secrets.json").exists());
}

#[test]
fn locked_keys_are_rotated_backed_up_restored_and_locked_anew() {
    let (mut server, _) = locked();
    for key in ["signing", "payload"] {
        with(&server, VAULT, &format!("rotate {key} --prepare")).says(0, "");
        with(&server, VAULT, &format!("rotate {key}")).says(0, "now");
        run(&mut server.client("support", "agent"), &refund(5));
    }
    assert!(!server.contents().contains("\"tagging\""));

    with(&server, VAULT, "backup copy").says(0, "Saved");
    let env = [
        ("PATH", "/usr/bin:/bin"),
        ("WARDKEY_UNLOCK_COMMAND", "cat vault"),
    ];
    wardkey_with(server.folder.path(), &env, "restore copy --data restored").says(0, "Restored");
    assert_eq!(
        with(&server, VAULT, "admin-key --data restored").out.trim(),
        server.admin().key
    );

    server.write("old", format!("#!/bin/sh\necho {SECRET}"));
    fs::set_permissions(
        server.path("old"),
        std::os::unix::fs::PermissionsExt::from_mode(0o700),
    )
    .unwrap();
    server.write("vault", SECRET.repeat(2));
    with(&server, VAULT, "lock").says(1, "does not open");
    with(&server, VAULT, "lock --old-command ./old").says(0, "are locked");
    server.crash();
    server.write("kept", server.wardkey("checkpoint").out);
    server.wardkey("audit --checkpoint kept").says(0, "VALID");

    with(&server, VAULT, "lock --remove").says(0, "in the clear");
    assert!(server.read("wardkey-data/admin.key").starts_with("wk_"));
}
