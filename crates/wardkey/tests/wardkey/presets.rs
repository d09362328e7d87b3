//! The presets, and how a file takes them in.

use serde_json::json;

use crate::command::{Ran, wardkey};
use crate::harness::Server;

fn check(policy: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("wardkey.toml"), policy).unwrap();
    wardkey(folder.path(), "check")
}

#[test]
fn each_preset_passes_its_examples_and_says_what_it_cannot_stop() {
    let folder = tempfile::tempdir().unwrap();
    let listed = wardkey(folder.path(), "presets --json").json();
    let files =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/config/presets")).unwrap();
    assert_eq!(listed["presets"].as_array().unwrap().len(), files.count());
    for preset in listed["presets"].as_array().unwrap() {
        let name = preset["name"].as_str().unwrap();
        let text = wardkey(folder.path(), &format!("presets {name}"))
            .says(0, "It cannot stop")
            .out;
        assert!(
            !check(&text)
                .says(0, "is sound")
                .out
                .contains("examples passed: 0,"),
            "{name}"
        );
        check(&format!("presets = [{{ name = '{name}', prefix = 'a_' }}]")).says(0, "is sound");
    }
}

#[test]
fn a_preset_that_cannot_be_meant_is_refused() {
    for (policy, remedy) in [
        ("presets = ['git']", "did you mean `git@1`?"),
        ("presets = ['svn@1']", "there are codex@1"),
        ("presets = [{ name = 'git@1' }]", "write a preset as"),
        ("presets = ['git@1', 'git@1']", "is named twice"),
        (
            "[tools.a]\npresets = ['git@1']",
            "move it above the first [table]",
        ),
        (
            "[mcp.a]\nurl = 'http://127.0.0.1:1'\npreset = 'gti@1'",
            "wardkey.toml:3: error",
        ),
    ] {
        check(policy).says(2, remedy);
    }
}

#[test]
fn a_files_own_keys_and_rules_overrule_a_presets() {
    let server = Server::start(
        "presets = [{ name = 'fetch@1', prefix = 'web_' }]
         mcp.clock = { url = 'http://127.0.0.1:1', preset = 'time@1' }
         tools.clock_convert_time.private = true
         rules = [{ id = 'offline', tools = ['web_fetch'], then = 'deny' }]",
    );
    server.wardkey("check").says(0, "is sound");
    let policy = server.admin().get("/v1/policy")["policy"].take();
    let tool = &policy["tools"]["clock_convert_time"];
    assert_eq!(
        json!([tool["effect"], tool["private"], tool["door"]]),
        json!(["read", true, "mcp"])
    );
    assert_eq!(
        policy["rules"][1]["tools"],
        json!(["web_fetch", "web_prompts:get"])
    );
    let call = json!({ "session": "s", "tool": "web_fetch", "arguments": { "url": "https://example.com" } });
    assert_eq!(
        server.client("a", "agent").post("/v1/actions", &call)["state"],
        "denied"
    );
}
