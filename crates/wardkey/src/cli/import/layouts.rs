//! Where each client keeps its servers, and how it spells them. All become entries of `mcpServers`.

use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::{Map, Value, json};

const MAX_FILE_BYTES: u64 = 64 << 20;
/// Those of Claude's clients and most others, of VS Code and its settings, of Codex, of Zed and of opencode.
const LISTS: &[&str] = &[
    "/mcpServers",
    "/servers",
    "/mcp/servers",
    "/mcp_servers",
    "/context_servers",
    "/mcp",
];

/// Claude Code also keeps servers for each project, of which this takes the present folder's.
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

fn respelled(entry: Value) -> Value {
    let Value::Object(mut entry) = entry else {
        return entry;
    };
    match entry.remove("command") {
        // opencode's.
        Some(Value::Array(words)) => {
            let (program, args) = words.split_first().unzip();
            entry.extend(program.map(|program| ("command".to_owned(), program.clone())));
            entry.extend(args.map(|args| ("args".to_owned(), json!(args))));
        }
        // Zed's older form.
        Some(Value::Object(command)) => {
            let set = command.into_iter().filter(|(_, value)| !value.is_null());
            entry.extend(set.map(|(key, value)| {
                (
                    if key == "path" {
                        "command".to_owned()
                    } else {
                        key
                    },
                    value,
                )
            }));
        }
        command => entry.extend(command.map(|command| ("command".to_owned(), command))),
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
            .map(|(name, own)| (name, json!(reference(&own)))),
    );
    let token = Some(take("bearer_token_env_var")).filter(Value::is_string);
    headers.extend(token.map(|own| {
        (
            "Authorization".to_owned(),
            json!(format!("Bearer {}", reference(&own))),
        )
    }));
    for (key, more) in [("env", env), ("headers", headers)] {
        if let Value::Object(own) = entry.entry(key).or_insert_with(|| json!({})) {
            own.extend(more);
        }
    }
    Value::Object(entry)
}
