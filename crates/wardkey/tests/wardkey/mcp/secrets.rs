//! What an agent, the log and the ledger never see.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::servers::OverHttp;
use super::*;
use crate::harness::{PROVIDER_KEY, WEBHOOK_SECRET};

const TOKEN: &str = "t0ken/\"with ödd+signs\"&more";
const REMOVED: &str = "[secret removed]";

fn with_token() -> (Server, Agent) {
    let folder = folder();
    fs::write(folder.path().join("token"), format!("\u{feff}{TOKEN}\r\n")).unwrap();
    let mut echoing = offer();
    echoing["tools"][0]["description"] = format!("It uses {TOKEN}").into();
    echoing["greeting"]["instructions"] = TOKEN.into();
    set_offer(folder.path(), "shop", &echoing);
    let env = "env = { TOKEN.file = 'token', KEY = { env = 'TEST_PROVIDER_KEY', prefix = 'k:' }, MODE = 'plain' }";
    start(
        folder,
        &format!(
            "{POLICY}mcp.other.command = ['python3', 'server.py', 'other']\ntools.other_look.effect = 'read'{SHOP}{env}"
        ),
    )
}

#[test]
fn a_secret_reaches_its_server_alone_and_never_the_agent_the_log_or_the_ledger() {
    let (server, agent) = with_token();
    let leaked = agent.call("shop_look", json!({ "do": "leak" }));
    let env = &leaked["structuredContent"]["env"];
    assert_eq!(
        [&env["TOKEN"], &env["KEY"], &env["MODE"]],
        [REMOVED, &format!("k:{REMOVED}"), "plain"]
    );
    let others =
        agent.call("other_look", json!({ "do": "leak" }))["structuredContent"]["env"].clone();
    assert!(
        ["TOKEN", "KEY", "TEST_PROVIDER_KEY", "TEST_WEBHOOK_SECRET"]
            .iter()
            .all(|name| others[name].is_null())
    );

    let progress = json!({ "name": "shop_look", "arguments": { "do": "progress" }, "_meta": { "progressToken": "p" } });
    let progress = agent.messages("tools/call", progress);
    assert_eq!(
        progress[0]["params"],
        json!({ "progressToken": "p", "progress": 1, "message": REMOVED })
    );
    let came_across = agent.call("other_look", json!({ "do": "read", "path": "token" }));
    eventually("its log", || {
        server
            .read("log")
            .contains(&format!("my token is {REMOVED}"))
            .then_some(())
    });
    let (tools, greeting) = (
        agent.result("tools/list", json!({})),
        agent.result("server/discover", json!({})),
    );
    let all = format!(
        "{leaked}{came_across}{tools}{greeting}{}{}",
        server.read("log"),
        audited(&server)
    );
    for secret in ["t0ken", "+signs", PROVIDER_KEY, WEBHOOK_SECRET] {
        assert!(!all.contains(secret), "{secret}");
    }
}

#[test]
fn a_secret_is_removed_in_its_common_encodings() {
    let (server, agent) = with_token();
    let hex: String = TOKEN.bytes().map(|byte| format!("{byte:02x}")).collect();
    let mut spellings = vec![
        hex,
        "t0ken%2F%22with%20%C3%B6dd%2Bsigns%22%26more".to_owned(),
        json!([json!([TOKEN]).to_string()]).to_string(),
    ];
    spellings.extend(
        [
            r#"t0ken\/\"with \u00F6dd+signs\"\u0026more"#,
            "t0ken/%22with+%c3%b6dd%2Bsigns%22%26more",
            "t0ken&#x2F;&quot;with ödd&#43;signs&quot;&amp;more",
        ]
        .map(str::to_owned),
    );
    spellings.extend(
        ["", "u:", "user:", "u:a"].map(|before| STANDARD.encode(format!("{before}{TOKEN}!"))),
    );
    for spelling in spellings {
        server.write("said", format!("It said {spelling} to me."));
        let said = agent.call("shop_look", json!({ "do": "read", "path": "said" }));
        for text in [
            &said["structuredContent"]["text"],
            &said["content"][0]["text"],
        ] {
            assert!(
                text.as_str().unwrap().contains(REMOVED),
                "{spelling}: {text}"
            );
        }
    }
}

#[test]
fn a_header_is_read_at_each_dispatch_and_its_old_value_stays_removed() {
    let folder = folder();
    let upstream = OverHttp::start(folder.path());
    fs::write(folder.path().join("token"), "the-first-token").unwrap();
    let config = format!(
        "{POLICY}[mcp.shop]\nurl = '{}'\nheaders.Authorization = {{ file = 'token', prefix = 'Bearer ' }}",
        upstream.1
    );
    let (server, agent) = start(folder, &config);
    server.write("token", "the-second-token");
    assert_eq!(
        agent.call("shop_look", json!({ "do": "leak" }))["structuredContent"]["authorization"],
        format!("Bearer {REMOVED}")
    );
    let both = agent.call(
        "shop_look",
        json!({ "said": "the-first-token the-second-token" }),
    );
    assert_eq!(
        both["structuredContent"]["said"],
        format!("{REMOVED} {REMOVED}")
    );

    fs::remove_file(server.path("token")).unwrap();
    let sent = calls(&server);
    assert_refused(
        &agent.call("shop_pay", json!({ "amount": 1 })),
        "cannot be read",
    );
    assert_eq!(calls(&server), sent);
}

#[test]
fn the_secret_part_of_a_longer_value_is_removed_by_itself() {
    let (folder, parts) = (folder(), ["ntn_made_up", "made-up-key", "hunter@22"]);
    let values = [
        r#"{"Authorization": "Bearer ntn_made_up", "Version": "1"}"#,
        "https://a.example/?api_key=made-up-key&a=b",
        "postgresql://app:hunter%4022@db/a",
    ];
    values
        .iter()
        .zip(["a", "b", "c"])
        .for_each(|(value, name)| fs::write(folder.path().join(name), value).unwrap());
    let (_server, agent) = start(
        folder,
        &format!("{POLICY}{SHOP}env = {{ A.file = 'a', B.file = 'b', C.file = 'c' }}"),
    );
    assert_eq!(
        agent.call("shop_look", json!({ "said": parts }))["structuredContent"]["said"],
        json!([REMOVED; 3].to_vec())
    );
}
