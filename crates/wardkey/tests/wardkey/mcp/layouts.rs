//! Importing the servers of clients that spell them in their own ways.

use super::*;
use crate::command::wardkey;

fn imported(file: &str, text: &str) -> Value {
    let folder = folder();
    fs::write(folder.path().join(file), text).unwrap();
    wardkey(folder.path(), &format!("init --mcp {file}")).says(0, "Added");
    toml::from_str::<Value>(&fs::read_to_string(folder.path().join("wardkey.toml")).unwrap())
        .unwrap()["mcp"]
        .take()
}

#[test]
fn codex_zed_and_opencode_give_the_same_sections() {
    let codex = "\u{feff}[mcp_servers.notes]\r\ncommand = 'notes'\r\nargs = ['--stdio']\r\nenv_vars = ['NOTES_KEY']\r\n\
        [mcp_servers.crm]\nurl = 'https://crm.example/mcp'\nbearer_token_env_var = 'CRM_KEY'\n\
        [mcp_servers.off]\ncommand = 'off'\nenabled = false";
    let zed = json!({ "context_servers": {
        "notes": { "command": { "path": "notes", "args": ["--stdio"], "env": { "NOTES_KEY": "$NOTES_KEY" } } },
        "crm": { "url": "https://crm.example/mcp", "headers": { "Authorization": "Bearer $CRM_KEY" } },
        "extension": { "source": "extension", "settings": {} },
    } });
    let opencode = json!({ "mcp": {
        "notes": { "type": "local", "command": ["notes", "--stdio"], "environment": { "NOTES_KEY": "{env:NOTES_KEY}" } },
        "crm": { "type": "remote", "url": "https://crm.example/mcp", "headers": { "Authorization": "Bearer {env:CRM_KEY}" } },
        "off": { "type": "local", "command": ["off"], "enabled": false },
    } });
    let sections = json!({
        "notes": { "command": ["notes", "--stdio"], "env": { "NOTES_KEY": { "env": "NOTES_KEY" } } },
        "crm": { "url": "https://crm.example/mcp", "headers": { "Authorization": { "env": "CRM_KEY", "prefix": "Bearer " } } },
    });
    assert_eq!(imported("config.toml", codex), sections);
    assert_eq!(imported("settings.json", &zed.to_string()), sections);
    assert_eq!(
        imported("opencode.jsonc", &format!("// Mine\n{opencode}")),
        sections
    );
}

#[test]
fn a_dollar_sign_within_a_value_is_no_reference() {
    let server = json!({ "command": "sh", "args": ["-c", "echo $GREETING"], "env": { "PRICE": "$5", "WORD": "a$B" } });
    let section = imported(
        "a.json",
        &json!({ "mcpServers": { "a": server } }).to_string(),
    )["a"]
        .take();
    assert_eq!(
        (&section["command"][2], &section["env"]),
        (&server["args"][1], &server["env"])
    );
}

#[test]
fn a_broken_file_is_named_by_its_line_and_not_quoted() {
    let folder = folder();
    fs::write(
        folder.path().join("config.toml"),
        "[mcp_servers.a]\nenv.KEY = \"hunter22",
    )
    .unwrap();
    let said = wardkey(folder.path(), "init --mcp config.toml").says(1, "line 2");
    assert!(!said.err.contains("hunter22"));
}
