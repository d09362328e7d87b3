//! The config file: checking it, and changing it while the server runs.

use serde_json::json;

use crate::command::{Ran, wardkey};
use crate::harness::{STARTER, Server, eventually, refund};

fn check(contents: impl AsRef<[u8]>) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("w.toml"), contents).unwrap();
    wardkey(folder.path(), "check w.toml")
}

#[test]
fn check_names_the_file_the_line_and_the_remedy() {
    for (from, to, words) in [
        (
            "once = ",
            "onse = ",
            "error: unknown field `onse`, expected one of",
        ),
        (
            "then = \"deny\"",
            "then = \"block\"",
            "error: unknown variant `block`, expected one of `allow`, `review`, `deny`",
        ),
        (
            "then = \"deny\"",
            "then = \u{201c}deny\u{201d}",
            "error: this is not valid TOML",
        ),
        (
            "tools = [\"refund\"]",
            "tools = \"refund\"",
            "error: invalid type: string \"refund\", expected a sequence; put it in brackets",
        ),
        (
            "args.amount <= 20",
            "args.amount <=",
            "error: this is not valid CEL",
        ),
        (
            "args.amount <= 20",
            "args.amount <= 20 && args.amount > 30",
            "mistake: rule `small-refunds` can never match",
        ),
        (
            "exclusiveMinimum",
            "exclusiveMinimun",
            "mistake: `exclusiveMinimun` is not a JSON Schema keyword",
        ),
        (
            "type = \"number\"",
            "type = \"float\"",
            "error: this is not a usable JSON Schema",
        ),
        (
            "limit_usd = 100",
            "limit_usd = nan",
            "error: use a finite number",
        ),
        (
            "limit_usd = 100",
            "until = 2030-01-01",
            "error: rules have no type for dates",
        ),
        (
            "expect = \"review\"",
            "expect = \"allow\"",
            "error: example 2 expects `allow` but gets `review` (no rule allows this write: it needs an `allow` rule",
        ),
    ] {
        let line = STARTER
            .lines()
            .position(|line| line.contains(from))
            .unwrap()
            + 1;
        check(STARTER.replacen(from, to, 1)).says(2, &format!("w.toml:{line}: {words}"));
    }
    check([0xff, 0xfe, b'm', 0]).says(2, "saved as UTF-8");
    check("[[rules]]\nid = 'r'\ntools = ['drop_*']\nthen = 'deny'").says(0, "w.toml:3: warning");
    check("mode\u{a0}= 'observe'").says(2, "U+00A0");
    check("[tools.t]\nmode = 'observe'").says(2, "move it above the first [table]");
    let example = "[[examples]]\ntool = 'refnd'\nexpect = 'review'\n";
    check(example).says(
        0,
        "warning: example 1 holds only because the tool is not declared",
    );
    assert!(
        !check(format!("{example}cause = 'undeclared_tool'"))
            .says(0, "is sound")
            .out
            .contains("warning")
    );
    let in_json = check(r#"tools.t.schema = '{"properties": {"n": {"type": "number"}}}'"#)
        .says(0, "is sound")
        .out;
    assert_eq!(
        in_json,
        check("tools.t.schema.properties.n.type = 'number'").out
    );
    check("tools.t.schema = '{type: 1}'")
        .says(2, "w.toml:1: error: a schema in quotes must be JSON");
    check("").says(0, "is sound");
}

#[test]
fn a_file_saved_on_windows_is_the_same_policy() {
    let source = STARTER.replace(
        "\"args.amount <= 20\"",
        "'''\nargs.amount <= 20\n  && args.amount > 0\n'''",
    );
    let clean = check(&source).says(0, "examples passed: 3").out;
    assert_eq!(
        check(format!("\u{feff}{}", source.replace('\n', "\r\n"))).out,
        clean
    );
}

#[test]
fn a_saved_change_applies_and_a_bad_file_leaves_the_old_policy() {
    let mut server = Server::start(STARTER);
    let mut agent = server.client("support", "agent");
    server.write("wardkey.toml", STARTER.replace("<= 20", "<= 30"));
    let verdict = eventually("the new policy", || {
        Some(agent.post("/v1/actions", &refund(25))["verdict"].take())
            .filter(|verdict| verdict["decision"] == "allow")
    });
    assert_eq!(verdict["policy_version"], 2);

    for (bad, words) in [
        (STARTER.replace("<= 20", "<="), "not valid CEL"),
        (STARTER.replace("<= 20", "<= 60"), "example 2 expects"),
    ] {
        server.write("wardkey.toml", &bad);
        eventually("the complaint", || {
            server.read("log").contains(words).then_some(())
        });
        let refusal = server
            .admin()
            .send("PUT", "/v1/policy", json!({ "source": bad }).to_string())
            .unwrap()
            .json();
        assert!(
            refusal["code"] == "invalid_policy"
                && refusal["detail"].as_str().unwrap().contains(words)
        );
        assert_eq!(agent.post("/v1/actions", &refund(25))["verdict"], verdict);
    }
    wardkey(
        server.folder.path(),
        "serve --data other --listen 127.0.0.1:0",
    )
    .says(2, "example 2 expects");
    server.write("wardkey.toml", "\u{feff}\r\n");
    eventually("the complaint", || {
        server.read("log").contains("is empty").then_some(())
    });
    server.crash();
    assert_eq!(server.admin().get("/v1/policy")["version"], 2);

    server.write(
        "wardkey.toml",
        STARTER.replace("<= 20", "<= 30") + "# a comment",
    );
    server.crash();
    assert_eq!(server.admin().get("/v1/policy")["version"], 2);
}

#[test]
fn init_drafts_a_catalogue_that_fits_what_was_observed() {
    let server = Server::start("mode = 'observe'\n[tools.known]");
    server
        .wardkey("init --observed")
        .says(1, "seen no undeclared tool");
    let mut agent = server.client("support", "agent");
    let calls = [
        ("known", json!({})),
        (
            "send \"mail\".v2",
            json!({ "to": "someone@example.com", "cc": null, "x\"\n[[rules]]\u{e0041}": 1 }),
        ),
        ("refund", json!({ "order": "A-1", "amount": 5 })),
        (
            "refund",
            json!({ "order": 7, "amount": 5.5, "note": "late" }),
        ),
    ];
    let mut causes = || {
        let mut propose = |(tool, arguments): &(&str, _)| {
            agent.post(
                "/v1/actions",
                &json!({ "session": refund(0)["session"], "tool": tool, "arguments": arguments }),
            )
        };
        Vec::from_iter(
            calls
                .iter()
                .map(|call| propose(call)["verdict"]["cause"].take()),
        )
    };
    assert_eq!(
        causes(),
        [
            "no_rule",
            "undeclared_tool",
            "undeclared_tool",
            "undeclared_tool"
        ]
    );

    let draft = server
        .wardkey("init --observed")
        .says(0, "targets = [\"order\"] # from some calls only")
        .out;
    assert!(!draft.contains("someone") && !draft.contains("known"));
    server.write("next.toml", server.read("wardkey.toml") + &draft);
    server
        .wardkey("check next.toml")
        .says(0, "Tools: 3, rules: 0");
    server
        .wardkey("policy activate next.toml")
        .says(0, "Version 2 is active");
    assert_eq!(causes(), ["no_rule"; 4]);
}

#[test]
fn an_example_can_name_its_end_user() {
    let total = "totals.mine = { tools = ['pay'], per = 'session.end_user' }\ntools.pay = {}\n";
    let rule =
        "rules = [{ id = 'few', tools = ['pay'], when = 'totals.mine <= 3', then = 'allow' }]\n";
    let example = "examples = [{ tool = 'pay', end_user = 'c-1', expect = 'allow' }]\n";
    check([total, rule, example].concat()).says(0, "examples passed: 1");
}

#[test]
fn init_drafts_from_a_file_of_definitions_and_check_finds_a_name_that_none_has() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| std::fs::write(folder.path().join(name), text).unwrap();
    let schema = json!({ "properties": { "to": {}, "body": {} } });
    for tools in [
        json!({ "result": { "tools": [{ "name": "send", "inputSchema": schema }, { "name": "*" }] } }),
        json!({ "model": "m", "tools": [{ "function": { "name": "send", "parameters": schema } }, { "type": "web_search" }] }),
        json!([{ "name": "send", "input_schema": schema }]),
    ] {
        write("tools.json", format!("\u{feff}{tools}"));
        let draft = wardkey(folder.path(), "init --tools tools.json --prefix mail_")
            .says(0, "[tools.mail_send]")
            .out;
        let policy: toml::Table = draft.parse().unwrap();
        assert_eq!(
            json!(policy["tools"]),
            json!({ "mail_send": { "effect": "write", "targets": ["to"] } })
        );
        write("wardkey.toml", draft);
        wardkey(folder.path(), "check --tools tools.json --prefix mail_").says(0, "rules: 1");
    }
    write(
        "wardkey.toml",
        "presets = ['time@1']\n[tools.'sned_*']".to_owned(),
    );
    let found = wardkey(folder.path(), "check --tools tools.json")
        .says(2, "wardkey.toml:2: mistake: `sned_*` matches none");
    assert_eq!(found.out.lines().count(), 1);
    write("tools.json", "{}".to_owned());
    wardkey(folder.path(), "init --tools tools.json").says(1, "names no tool");
}
