//! Reads the config files of MCP clients. Each client lists and spells its servers in its own way,
//! and all are converted to the form of an `mcpServers` entry.

use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::{Map, Value, json};

const MAX_FILE_BYTES: u64 = 64 << 20;
/// The JSON pointers at which clients list their servers: those of Claude's clients and most
/// others, of VS Code and its settings, of Codex, of Zed and of opencode.
const LISTS: &[&str] = &[
    "/mcpServers",
    "/servers",
    "/mcp/servers",
    "/mcp_servers",
    "/context_servers",
    "/mcp",
];

/// Reads the servers in a client's config file, by name. Claude Code also keeps servers for each
/// project, and those of the current folder are included.
pub(super) fn servers(source: &Path) -> anyhow::Result<Map<String, Value>> {
    let name = source.display();
    let text =
        fs::File::open(source).and_then(|file| std::io::read_to_string(file.take(MAX_FILE_BYTES)));
    let text =
        text.with_context(|| format!("cannot read {name} (it must be saved as UTF-8 text)"))?;
    let text = text.trim_start_matches('\u{feff}');
    let document: Value = if source
        .extension()
        .is_some_and(|ending| ending.eq_ignore_ascii_case("toml"))
    {
        // The parser's own message would quote the line, which may hold a secret.
        toml::from_str(text).map_err(|error| {
            let line = error
                .span()
                .and_then(|span| text.get(..span.start))
                .map_or(0, |before| before.matches('\n').count());
            anyhow::anyhow!(
                "{name} is not TOML (check the quotes and backslashes of line {})",
                line + 1
            )
        })?
    } else {
        jsonc_parser::parse_to_serde_value(text, &Default::default()).with_context(|| {
            format!("{name} is not JSON (check that line's quotes, commas and backslashes)")
        })?
    };
    let here = document.get("projects").and_then(|all| {
        all.get(std::env::current_dir().ok()?.to_str()?)?
            .get("mcpServers")
    });
    let is_list = |path: &&&str| **path != "/mcp" || document.pointer("/mcp/servers").is_none();
    let lists = LISTS
        .iter()
        .filter(is_list)
        .filter_map(|path| document.pointer(path))
        .chain(here);
    let entries = lists.filter_map(Value::as_object).flatten();
    let servers =
        Map::from_iter(entries.map(|(name, entry)| (name.clone(), respelled(entry.clone()))));
    ensure!(
        !servers.is_empty(),
        "{name} has no server under `mcpServers`, `servers`, `mcp_servers`, `context_servers` or `mcp`; for those under \
         `projects`, run this in that project's folder"
    );
    Ok(servers)
}

/// Converts one client's entry for a server to the keys of an `mcpServers` entry.
fn respelled(entry: Value) -> Value {
    let Value::Object(mut entry) = entry else {
        return entry;
    };
    match entry.remove("command") {
        // opencode lists the program and its arguments together.
        Some(Value::Array(words)) => {
            if let Some((program, args)) = words.split_first() {
                entry.insert("command".to_owned(), program.clone());
                entry.insert("args".to_owned(), json!(args));
            }
        }
        // Zed's older form nests the program, as `path`, and its settings under `command`.
        Some(Value::Object(command)) => {
            for (key, value) in command {
                if value.is_null() {
                    continue;
                }
                let key = if key == "path" {
                    "command".to_owned()
                } else {
                    key
                };
                entry.insert(key, value);
            }
        }
        Some(command) => {
            entry.insert("command".to_owned(), command);
        }
        None => {}
    }
    if let Some(Value::Bool(is_enabled)) = entry.remove("enabled") {
        entry.entry("disabled").or_insert(json!(!is_enabled));
    }
    entry.retain(|key, value| key != "source" && !value.is_null());

    let reference = |variable: &Value| format!("${{{}}}", variable.as_str().unwrap_or_default());
    let mut take = |key: &str| entry.remove(key).unwrap_or_default();
    let members = |value: Value| {
        if let Value::Object(members) = value {
            members
        } else {
            Map::new()
        }
    };
    let mut env = members(take("environment"));
    let passed_on = take("env_vars");
    env.extend(
        passed_on
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|name| Some((name.as_str()?.to_owned(), json!(reference(name))))),
    );
    let mut headers = members(take("http_headers"));
    headers.extend(
        members(take("env_http_headers"))
            .into_iter()
            .map(|(name, variable)| (name, json!(reference(&variable)))),
    );
    let token_variable = take("bearer_token_env_var");
    if token_variable.is_string() {
        headers.insert(
            "Authorization".to_owned(),
            json!(format!("Bearer {}", reference(&token_variable))),
        );
    }
    for (key, more) in [("env", env), ("headers", headers)] {
        if let Value::Object(existing) = entry.entry(key).or_insert_with(|| json!({})) {
            existing.extend(more);
        }
    }
    Value::Object(entry)
}
