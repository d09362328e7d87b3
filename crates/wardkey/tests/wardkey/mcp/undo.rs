//! Taking actions back.

use super::*;
use crate::harness::{run, token};

const UNDO: &str = r#"
agents.support.authority.limit = 10
tools.shop_wipe.output = "trusted"
tools.shop_pay = { output = "trusted", undo = { tool = "shop_wipe", args = { payee = "result.to", amount = "-args.amount", why = "'undo'" } } }
tools.book = { output = "trusted", undo = { tool = "shop_wipe", args = { amount = "0", ids = "[result.refund]" } } }
gateway.hold_seconds = 0
rules = [
    { id = "all", tools = ["shop_pay", "book"], then = "allow" },
    { id = "small-undos", tools = ["shop_wipe"], when = "session.undo && -args.amount <= authority.limit", then = "allow" },
]
"#;

fn id(result: &Value) -> &str {
    result["_meta"]["wardkey/action"]["id"].as_str().unwrap()
}

#[test]
fn an_undo_is_built_from_the_call_and_its_result_gated_linked_and_run_once() {
    let (server, agent) = start(folder(), &format!("{UNDO}{SHOP}"));
    let (small, large) = (
        agent.call("shop_pay", json!({ "amount": 2.5, "to": "ann" })),
        agent.call("shop_pay", json!({ "amount": 50, "to": "bob" })),
    );
    assert_refused(&agent.call("shop_wipe", json!({ "amount": -1 })), "pending");
    server
        .admin()
        .post("/v1/halts", &json!({ "agent": "support" }));
    server
        .wardkey(&format!("undo {} --dry-run", id(&small)))
        .says(0, r#"shop_wipe {"amount":-2.5,"payee":"ann","why":"undo"}"#);
    assert_eq!(calls(&server), 2);
    server
        .wardkey(&format!("undo {}", id(&small)))
        .says(0, "Undid");
    server
        .wardkey(&format!("undo {}", id(&small)))
        .says(0, "was already undone");
    let undo = server
        .admin()
        .post(&format!("/v1/actions/{}/undo", id(&small)), &json!({}));
    assert_eq!(
        (
            &undo["undoes"],
            &action(&server, &small)["undo"]["id"],
            calls(&server)
        ),
        (&json!(id(&small)), &undo["id"], 3)
    );
    assert_eq!(
        server
            .client("admin", "agent")
            .send("GET", &route(&undo, ""), "")
            .unwrap()
            .status,
        404
    );

    server
        .wardkey(&format!("undo {}", id(&large)))
        .says(1, "its undo is pending");
    let held = server
        .admin()
        .get(&route(&action(&server, &large)["undo"], ""));
    server
        .wardkey(&format!(
            "review {} --approve",
            held["id"].as_str().unwrap()
        ))
        .says(1, "somebody else must review it");
    approve(&server, &held);
    assert_eq!(calls(&server), 3);
    server
        .wardkey(&format!("undo {}", id(&large)))
        .says(0, "Undid");
    assert_eq!(
        received(&server, "shop", "tools/call")[3]["arguments"],
        json!({ "amount": -50, "payee": "bob", "why": "undo" })
    );
    server
        .admin()
        .post("/v1/halts/lift", &json!({ "agent": "support" }));
    assert_ne!(
        id(&agent.call("shop_pay", json!({ "amount": 2.5, "to": "ann" }))),
        id(&small)
    );
    audited(&server);
}

#[test]
fn a_reviewer_sees_what_can_be_undone_and_the_rest_is_refused_with_its_cause() {
    let (server, mut agent) = start(folder(), &format!("{UNDO}{SHOP}"));
    let pending = agent.call("shop_wipe", json!({ "amount": 1 }));
    server
        .wardkey(&format!("actions show {}", id(&pending)))
        .says(0, "it cannot be undone");
    let failed = agent.call("shop_pay", json!({ "amount": 1, "do": "fail" }));
    server
        .wardkey(&format!("actions show {}", id(&failed)))
        .says(0, "its tool has an undo");
    server
        .wardkey(&format!("undo {}", id(&failed)))
        .says(1, "reconcile it first");
    server
        .wardkey(&format!(
            "undo {}",
            id(&agent.call("shop_pay", json!({ "amount": 1 })))
        ))
        .says(1, "`to` is missing");

    let by_host = |tool| json!({ "session": "s", "tool": tool, "arguments": { "amount": 1 }, "claim": token() });
    assert_eq!(
        agent
            .api
            .send("POST", "/v1/actions", by_host("shop_pay").to_string())
            .unwrap()
            .status,
        409
    );
    let booked = run(&mut agent.api, &by_host("book"));
    server
        .wardkey(&format!("undo {}", booked["id"].as_str().unwrap()))
        .says(0, "Undid");
    assert_eq!(
        received(&server, "shop", "tools/call")[2]["arguments"]["ids"],
        json!(["re_1"])
    );
}

#[cfg(target_os = "linux")]
#[test]
fn an_undo_restores_a_file_and_a_run_is_undone_in_reverse_order() {
    use std::os::unix::fs::PermissionsExt;

    let (mut server, agent) = start(folder(), sandbox::SANDBOX);
    let (original, mode) = (b"\xff\x00the original", |server: &Server| {
        server
            .path("work/a")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777
    });
    server.write("work/a", original);
    fs::set_permissions(server.path("work/a"), fs::Permissions::from_mode(0o750)).unwrap();
    let in_run = |run: &str| {
        agent
            .with("x-wardkey-session", "s")
            .with("x-wardkey-run", run)
    };
    let write = |agent: &Agent, path: &str, content: &str| {
        agent.call(
            "sandbox_write_file",
            json!({ "path": path, "content": content }),
        )
    };
    let first = write(&in_run("1"), "a", "one");
    write(&in_run("2"), "kept", "another run's");
    write(
        &in_run("sub").with("x-wardkey-parent-run", "1"),
        "new/b",
        "a sub-agent's",
    );
    write(&in_run("1"), "a", "two");
    in_run("1").call("sandbox_shell", json!({ "command": "true" }));
    in_run("1").call("sandbox_delete_file", json!({ "path": "a" }));
    assert_eq!(
        agent.error("tools/call", json!({ "name": "sandbox:restore" }))["code"],
        -32602
    );
    server.crash();

    server
        .wardkey(&format!("undo {}", id(&first)))
        .says(1, "the file has changed since");
    let undone = server
        .wardkey(&format!("undo {} --run", id(&first)))
        .says(1, "1 of the run's writes cannot be undone");
    assert_eq!(undone.out.matches("Undid").count(), 4);
    assert_eq!(
        (
            fs::read(server.path("work/a")).unwrap().as_slice(),
            mode(&server)
        ),
        (original.as_slice(), 0o750)
    );
    assert!(server.path("work/kept").exists() && !server.path("work/new/b").exists());
    audited(&server);
}

#[cfg(target_os = "linux")]
#[test]
fn a_window_is_undone_back_to_the_named_action_and_erasure_takes_what_was_kept() {
    let (server, agent) = start(folder(), sandbox::SANDBOX);
    let writes = ["one", "two", "three"].map(|content| {
        agent.call(
            "sandbox_write_file",
            json!({ "path": "a", "content": content }),
        )
    });
    server
        .wardkey(&format!("undo {} --run", id(&writes[1])))
        .says(0, "Undid");
    assert_eq!(server.read("work/a"), "one");
    server
        .wardkey(&format!("actions erase {}", id(&writes[2])))
        .says(0, "erased");
    server
        .wardkey(&format!("undo {}", id(&writes[0])))
        .says(1, "has expired, or was erased");
}
