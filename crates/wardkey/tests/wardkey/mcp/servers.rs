//! Servers that die, hang or talk nonsense.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use super::*;

/// The scripted server on a port.
pub(super) struct OverHttp(Child, pub(super) String);

impl OverHttp {
    pub(super) fn start(folder: &Path) -> Self {
        let mut command = Command::new("python3");
        let mut child = command
            .args(["server.py", "shop", "http"])
            .current_dir(folder)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let port = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        Self(child, format!("http://127.0.0.1:{port}/mcp"))
    }
}

impl Drop for OverHttp {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
fn a_dead_or_hanging_server_leaves_the_others_be_and_no_process_outlives_wardkey() {
    let folder = folder();
    set_offer(folder.path(), "other", &json!({ "hangs": true }));
    let others = r#"
        mcp.other.command = ["python3", "server.py", "other"]
        mcp.missing.command = ["no-such-program"]
        mcp.quitter.command = ["sh", "-c", "sleep 600 & echo $! >> quitter.pids"]"#;
    let (mut server, agent) = start(folder, &format!("{POLICY}{others}{SHOP}"));
    assert_eq!(agent.tools().len(), 4);
    assert_eq!(agent.call("shop_look", json!({}))["isError"], false);
    assert_eq!(
        agent.result("resources/list", json!({}))["resources"][0]["uri"],
        "shop://readme"
    );
    assert_refused(
        &agent.call("missing_tool", json!({})),
        "`missing` is not available",
    );
    assert!(
        await_status(&server, "missing", "down")["cause"]
            .as_str()
            .unwrap()
            .contains("cannot be started")
    );
    let first = eventually("a second try", || {
        Some(server.read("quitter.pids").split_once('\n')?.0.to_owned())
    });
    eventually("its child to end", || (!is_running(&first)).then_some(()));

    server.process.kill().unwrap();
    let ids = ["shop", "other", "quitter"]
        .map(|name| server.read(&format!("{name}.pids")))
        .concat();
    assert!(ids.lines().count() >= 5);
    eventually("every process to end", || {
        (!ids.lines().any(is_running)).then_some(())
    });
}

#[test]
fn a_tool_that_cannot_be_served_is_left_out_and_a_recursive_schema_is_still_checked() {
    let (folder, mut odd) = (folder(), offer());
    let tree = json!({ "type": "object", "required": ["size"], "properties": { "size": { "type": "integer" }, "left": { "$ref": "#" } } });
    odd["tools"][0]["inputSchema"] = tree;
    let named = |name: &str| json!({ "name": name, "inputSchema": { "type": "object" } });
    let more = [
        named("wipe"),
        named("resources:read"),
        named("two\nlines"),
        json!({ "name": "bare" }),
        json!({}),
    ];
    odd["tools"][1]["description"] = Value::Null;
    odd["tools"][1]["outputSchema"] = json!({ "type": "object", "$ref": "#/nowhere" });
    let unsure = json!({ "name": "unsure", "inputSchema": { "type": "object" }, "annotations": { "readOnlyHint": "yes" } });
    odd["tools"].as_array_mut().unwrap().push(unsure);
    odd["tools"].as_array_mut().unwrap().extend(more);
    set_offer(folder.path(), "shop", &odd);
    let (server, agent) = start(folder, &format!("{POLICY}{SHOP}"));
    assert_eq!(agent.tools(), ["shop_browse", "shop_look", "shop_pay"]);
    let mended = agent.result("tools/list", json!({}))["tools"][0].clone();
    assert_eq!(
        (mended.get("description"), mended.get("outputSchema")),
        (None, None)
    );
    assert!(
        server
            .read("log")
            .contains("the tool `wipe` is left out: two tools have that name")
    );
    assert_refused(
        &agent.call("shop_look", json!({ "size": "big" })),
        "args.size",
    );
    assert_eq!(
        agent.call("shop_look", json!({ "size": 1, "left": { "size": 2 } }))["isError"],
        false
    );
}

#[test]
fn a_call_that_a_lost_session_or_a_stopped_server_never_got_may_be_made_again() {
    let folder = folder();
    let upstream = OverHttp::start(folder.path());
    let (server, agent) = start(folder, &format!("{POLICY}mcp.shop.url = '{}'", upstream.1));
    let mut restarted = offer();
    restarted["session"] = "second".into();
    set_offer(server.folder.path(), "shop", &restarted);
    assert_eq!(
        action(&server, &agent.call("shop_pay", json!({ "amount": 1 })))["effect"],
        "none"
    );
    assert_eq!(
        (
            &agent.call("shop_pay", json!({ "amount": 1 }))["isError"],
            calls(&server)
        ),
        (&json!(false), 1)
    );

    drop(upstream);
    assert_refused(
        &agent.call("shop_pay", json!({ "amount": 2 })),
        "had no effect",
    );
    assert!(agent.tools().is_empty());
}
