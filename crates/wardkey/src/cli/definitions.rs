//! Gathers the definitions of real tools, from files or from a running server.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::{Map, Value, json};

use crate::api::action::{Action, Actions};
use crate::api::definitions::ToolDefinitions;
use crate::client::Client;
use crate::config;

/// How many of the newest actions are searched for tools that have no definition.
const MAX_ACTIONS: usize = 10_000;
const PAGE: usize = 500;
/// How many calls of such a tool are read for the names of its arguments.
const MAX_SAMPLES: usize = 50;

/// What is known of each tool, by the name that the policy uses.
pub(super) type Definitions = BTreeMap<String, Definition>;

/// The parts of a tool's definition that say what it does.
#[derive(Default)]
pub(super) struct Definition {
    pub(super) schema: Value,
    pub(super) annotations: Value,
    /// Whether no definition was seen, so that the schema has only the arguments of some calls.
    pub(super) is_from_calls: bool,
}

/// Where to find the tools that exist.
#[derive(clap::Args)]
pub(super) struct Sources {
    /// Take the tools that the running server serves, was offered, or has seen called
    #[arg(long)]
    pub(super) observed: bool,
    /// Take the tools in a JSON file: an MCP `tools/list` result, a model request, or a list of tools
    #[arg(long, value_name = "FILE")]
    tools: Vec<PathBuf>,
    /// Put this before the name of each tool in those files, as in `git_`
    #[arg(
        long,
        requires = "tools",
        default_value = "",
        hide_default_value = true
    )]
    prefix: String,
}

impl Sources {
    /// The tools of every source. `None`: no source was named.
    pub(super) fn gather(&self) -> anyhow::Result<Option<Definitions>> {
        if !self.observed && self.tools.is_empty() {
            return Ok(None);
        }
        let mut definitions = Definitions::new();
        if self.observed {
            definitions = observed(&Client::from_env()?)?;
        }
        for path in &self.tools {
            for (name, definition) in in_file(path)? {
                definitions.insert(format!("{}{name}", self.prefix), definition);
            }
        }
        Ok(Some(definitions))
    }
}

impl Definition {
    /// Reads a tool as MCP, OpenAI or Anthropic writes it.
    fn of(tool: &Value) -> Self {
        let tool = tool.get("function").unwrap_or(tool);
        let schema = ["inputSchema", "input_schema", "parameters"]
            .iter()
            .find_map(|key| tool.get(key));
        Self {
            schema: schema.cloned().unwrap_or_default(),
            annotations: tool.get("annotations").cloned().unwrap_or_default(),
            is_from_calls: false,
        }
    }
}

/// Each tool's schema, or null where only some of its calls are known.
pub(super) fn schemas(definitions: Definitions) -> BTreeMap<String, Value> {
    let schema = |definition: Definition| {
        if definition.is_from_calls {
            Value::Null
        } else {
            definition.schema
        }
    };
    definitions
        .into_iter()
        .map(|(name, definition)| (name, schema(definition)))
        .collect()
}

fn in_file(path: &Path) -> anyhow::Result<Definitions> {
    let name = path.display();
    let text = config::read_text(path, "give a JSON file of tool definitions")?;
    let json: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{name} is not JSON"))?;
    let list = ["/result/tools", "/tools", ""]
        .iter()
        .find_map(|at| json.pointer(at)?.as_array());
    let mut definitions = Definitions::new();
    for tool in list.into_iter().flatten() {
        let members = tool.get("tools").and_then(Value::as_array);
        for tool in members.map_or(std::slice::from_ref(tool), Vec::as_slice) {
            // A tool with no name is one that the provider runs.
            if let Some(name) = ["/name", "/function/name", "/custom/name"]
                .iter()
                .find_map(|at| tool.pointer(at)?.as_str())
            {
                definitions.insert(name.to_owned(), Definition::of(tool));
            }
        }
    }
    ensure!(
        !definitions.is_empty(),
        "{name} names no tool; it should be a list of definitions, or have one under `tools`"
    );
    Ok(definitions)
}

fn observed(client: &Client) -> anyhow::Result<Definitions> {
    let ToolDefinitions { tools } = client.get(&["tool-definitions"], &[])?;
    let mut definitions = Definitions::from_iter(
        tools
            .iter()
            .map(|(name, tool)| (name.clone(), Definition::of(tool))),
    );
    for (tool, calls) in latest_calls(client)? {
        if definitions.contains_key(&tool) {
            continue;
        }
        let mut properties = Map::new();
        for id in calls {
            let action: Action = client.get(&["actions", &id], &[])?;
            properties.extend(
                action
                    .arguments
                    .unwrap_or_default()
                    .into_iter()
                    .map(|(name, _)| (name, json!({}))),
            );
        }
        let schema = json!({ "properties": properties });
        definitions.insert(
            tool,
            Definition {
                schema,
                is_from_calls: true,
                ..Definition::default()
            },
        );
    }
    Ok(definitions)
}

/// The ids of each tool's latest calls.
fn latest_calls(client: &Client) -> anyhow::Result<BTreeMap<String, Vec<String>>> {
    let mut calls = BTreeMap::<_, Vec<_>>::new();
    let mut query = vec![("limit", PAGE.to_string())];
    for _ in 0..MAX_ACTIONS / PAGE {
        let Actions { actions, next } = client.get(&["actions"], &query)?;
        for action in actions {
            let ids = calls.entry(action.tool).or_default();
            if ids.len() < MAX_SAMPLES {
                ids.push(action.id.to_string());
            }
        }
        let Some(next) = next else { break };
        query.splice(1.., [("before", next.to_string())]);
    }
    Ok(calls)
}
