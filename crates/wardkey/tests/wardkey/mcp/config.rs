//! What `check` says of the gateway's sections, and importing them.

use super::*;
use crate::command::{Ran, wardkey};

fn check(config: &str) -> Ran {
    let folder = folder();
    fs::write(folder.path().join("wardkey.toml"), config).unwrap();
    wardkey(folder.path(), "check")
}

#[test]
fn check_warns_of_a_package_with_no_exact_version() {
    for (command, is_pinned) in [
        ("npx -y @scope/server", false),
        ("npx -y @scope/server@latest /srv@1.2.3", false),
        ("/usr/bin/npx server@^1.2.3", false),
        ("cmd /c npx.cmd --registry r@1.2.3 server@1", false),
        ("npx --package=server other@1.2.3", false),
        ("pnpm dlx server", false),
        ("uvx --python 3.12 server", false),
        ("uv tool run server>=1.2", false),
        ("npx -y @scope/server@2026.8.31 /srv", true),
        ("npx -p server@1.2.3-beta.1 bin", true),
        ("npx ./local", true),
        ("uvx server==1.2", true),
        ("uvx --from server@0.6.2 bin", true),
        ("node server.js", true),
    ] {
        let checked = check(&format!(
            "[mcp.a]\ncommand = {:?}",
            Vec::from_iter(command.split(' '))
        ))
        .says(0, "is sound");
        assert_eq!(
            checked.out.contains("wardkey.toml:2: warning:"),
            !is_pinned,
            "{command}: {}",
            checked.out
        );
    }
}

#[test]
fn check_names_the_line_and_the_remedy_and_never_a_secret() {
    let tool = "[http_tools.t]\ndescription = 'd'\nmethod = 'GET'";
    for (config, status, words) in [
        (
            "[mcp.a]".to_owned(),
            2,
            "1: error: give a server either a `command`",
        ),
        (
            "[mcp.a]\ncommand = 'node server.js'".to_owned(),
            2,
            "2: error: invalid type",
        ),
        (
            "[mcp.a]\nurl = 'example.com'".to_owned(),
            2,
            "2: error: give a whole URL",
        ),
        (
            "[mcp.a]\nurl = 'https://a.example'\nenv.A = 'b'".to_owned(),
            2,
            "3: error: a server with a `url` takes",
        ),
        (
            "[mcp.a]\ncommand = ['a']\nenv.PORT = 80".to_owned(),
            2,
            "3: error: write a text in quotes",
        ),
        (
            "[mcp.a]\ncommand = ['a']\nenv.A.env = 'hunter2-hunter2'".to_owned(),
            2,
            "3: error: give the name of an",
        ),
        (
            "[mcp.a]\ncommand = ['a', '--token', 'hunter2-hunter2']".to_owned(),
            0,
            "2: warning: this looks like a secret",
        ),
        (
            "[mcp.a]\ncommand = ['a']\n[mcp.a_b]\ncommand = ['b']".to_owned(),
            2,
            "3: error: the tools of `a` have names",
        ),
        (
            "[mcp.'a b']\ncommand = ['a']".to_owned(),
            2,
            "1: error: name it with",
        ),
        (
            "[sandbox]\nfolder = 'work'\nread = ['work/vendor']".to_owned(),
            2,
            "could replace it with a link",
        ),
        (
            "[sandbox]\nfolder = '.'".to_owned(),
            2,
            "2: error: this folder holds the config file",
        ),
        (
            format!("{tool}\nurl = 'https://{{host}}/a'"),
            2,
            "4: error: the host must be fixed",
        ),
        (
            format!("{tool}\nurl = 'https://a.example{{rest}}'"),
            2,
            "4: error: the host must be fixed",
        ),
        (
            format!("{tool}\nurl = 'https://a.example/{{id'"),
            2,
            "4: error: write it like",
        ),
        (
            format!("{tool}\nurl = 'https://a.example/{{id}}'\n[tools.t]\nschema = {{}}"),
            2,
            "add that to the properties",
        ),
        (
            "[tools.a]\nundo.tool = 'b'".to_owned(),
            2,
            "2: mistake: Wardkey does not run `b`",
        ),
        (
            "[tools.a]\nundo = { tool = 'b', args.why = 'sorry' }".to_owned(),
            2,
            "A fixed text needs inner quotes",
        ),
    ] {
        assert!(!check(&config).says(status, words).out.contains("hunter2"));
    }
}

#[test]
fn a_key_that_the_file_spells_out_replaces_the_built_in_one() {
    let config = "sandbox.folder = 'work'\ntools.sandbox_write_file = { repeat = false, internal = false, private = true }";
    let (server, _) = start(folder(), config);
    let tool = server.admin().get("/v1/policy")["policy"]["tools"]["sandbox_write_file"].clone();
    assert_eq!(
        [&tool["repeat"], &tool["internal"], &tool["private"]],
        [&json!(false), &Value::Null, &json!(true)]
    );
    assert_eq!(
        [&tool["output"], &tool["undo"]["tool"]],
        ["trusted", "sandbox:restore"]
    );
    let over_api = server
        .admin()
        .send("PUT", "/v1/policy", json!({ "source": SHOP }).to_string())
        .unwrap();
    assert!(
        over_api.json()["detail"]
            .as_str()
            .unwrap()
            .contains("read only from the server's own config file")
    );
}

#[test]
fn init_imports_a_clients_servers_and_moves_their_secrets_out() {
    let folder = folder();
    let servers = json!({ "mcpServers": {
        "shop": { "command": "python3", "args": ["server.py", "shop"], "env": { "API_TOKEN": "hunter2-hunter2", "KEY": "${TEST_PROVIDER_KEY}", "PORT": 80 } },
        "My Notes": { "command": "python3 server.py other", "env": {} },
        "off": { "command": "a", "disabled": true },
        "old": { "type": "sse", "url": "https://a.example/sse" },
        "asks": { "command": "a", "args": ["${UNSET}/a"] },
    } });
    fs::write(
        folder.path().join("client.json"),
        format!("\u{feff}{servers:#}").replace('\n', "\r\n"),
    )
    .unwrap();
    fs::write(folder.path().join("wardkey.toml"), POLICY.trim_end()).unwrap();
    let said = wardkey(folder.path(), "init --mcp client.json --json").json();
    assert_eq!(
        (
            &said["imported"],
            said["skipped"].as_object().unwrap().len()
        ),
        (&json!(["My-Notes", "shop"]), 3)
    );
    let config = fs::read_to_string(folder.path().join("wardkey.toml")).unwrap();
    wardkey(folder.path(), "init --mcp client.json").says(0, "has a server of that name");
    assert!(
        !config.contains("hunter2")
            && config == fs::read_to_string(folder.path().join("wardkey.toml")).unwrap()
    );

    let (server, agent) = start(folder, &config);
    await_status(&server, "My-Notes", "up");
    let env = agent.call("shop_look", json!({ "do": "leak" }))["structuredContent"]["env"].clone();
    assert_eq!(
        [&env["API_TOKEN"], &env["KEY"], &env["PORT"]],
        ["[secret removed]", "[secret removed]", "80"]
    );
}

#[test]
fn an_editors_file_imports_with_its_comments_and_references() {
    let folder = folder();
    let import = |json: &str| {
        fs::write(folder.path().join("client.json"), json).unwrap();
        wardkey(folder.path(), "init --mcp client.json")
    };
    import(r#"{ "mcpServers": {}, "projects": { "/elsewhere": {} } }"#).says(1, "has no server");
    import(r#"{ "mcpServers": { "a": } }"#).says(1, "is not JSON");
    let said = import(
        r#"{ "servers": { // mine
            "a": { "command": "/opt/My Tools/a", "cwd": "${workspaceFolder}", "envFile": ".env", "env": {
                "A": "${input:github-token}", "B": "${LEVEL:-info}", "USE_AUTH": "disabled", "JIRA_PROJECT_KEY": "PLATFORM",
                "TOKEN_FILE": "/run/token", "PGPASSWORD": "hunter2", "accessToken": "hunter2", "API_KEY_PROD": "/hunter2",
            } },
            "b": { "command": "bridge", "args": ["--header", "Authorization:${AUTH}"], "env": { "AUTH": "Bearer hunter2-hunter2" } },
        } }"#,
    );
    said.says(0, "its `envFile` is not imported")
        .says(0, "set GITHUB_TOKEN where Wardkey runs");
    let config = fs::read_to_string(folder.path().join("wardkey.toml")).unwrap();
    for kept in [
        r#"["/opt/My Tools/a"]"#,
        r#"B = "info""#,
        "disabled",
        "PLATFORM",
        "/run/token",
        r#"prefix = "Authorization:Bearer ""#,
    ] {
        assert!(config.contains(kept), "{kept} in {config}");
    }
    assert!(
        !config.contains("hunter2") && !config.contains("${"),
        "{config}"
    );
}
