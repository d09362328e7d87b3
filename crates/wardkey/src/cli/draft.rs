//! Drafts the catalogue from recorded calls. It copies the names and types of arguments, never
//! their values.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use anyhow::ensure;
use wardkey_evidence::{Json, visible};
use wardkey_policy::MEMORY_TOOL;

use crate::api::action::{Action, Actions};
use crate::api::workspace::Policy;
use crate::client::Client;

/// How many of the newest actions are looked at.
const MAX_ACTIONS: usize = 10_000;
/// How many calls of each tool are read in full.
const MAX_SAMPLES: usize = 50;

/// What the recorded calls of one undeclared tool show.
#[derive(Default)]
struct ToolUsage {
    calls: usize,
    samples: usize,
    /// For each argument: in how many samples it was, and with which types.
    arguments: BTreeMap<String, (usize, BTreeSet<&'static str>)>,
}

/// Drafts a `[tools.NAME]` table for each undeclared tool that the server has seen called.
pub(super) fn catalogue(client: &Client) -> anyhow::Result<String> {
    let tools = observe(client)?;
    ensure!(
        !tools.is_empty(),
        "the server has seen no undeclared tool; set mode = \"observe\", run your agent, and try again"
    );
    let mut text =
        "\n# Drafted from recorded calls. Check each entry before you rely on it.\n".to_owned();
    for (
        name,
        ToolUsage {
            calls,
            samples,
            arguments,
        },
    ) in &tools
    {
        let name = key(name);
        writeln!(text, "\n[tools.{name}] # calls seen: {calls}")?;
        writeln!(
            text,
            "effect = \"write\" # change to \"read\" if it changes nothing and sends nothing out"
        )?;
        writeln!(
            text,
            "output = \"untrusted\" # change to \"trusted\" if no outsider can write its result"
        )?;
        writeln!(
            text,
            "targets = [] # for a write: the arguments that say who or what is acted on"
        )?;
        let required = arguments
            .iter()
            .filter(|(_, (seen, _))| seen == samples)
            .map(|(name, _)| quoted(name));
        writeln!(
            text,
            "schema.type = \"object\"\nschema.required = [{}]",
            Vec::from_iter(required).join(", ")
        )?;
        for (argument, (_, types)) in arguments {
            let kinds = match Vec::from_iter(types.iter().copied().map(quoted)).as_slice() {
                _ if types.iter().all(|kind| *kind == "null") => "{}".to_owned(),
                [one] => format!("{{ type = {one} }}"),
                many => format!("{{ type = [{}] }}", many.join(", ")),
            };
            writeln!(text, "schema.properties.{} = {kinds}", key(argument))?;
        }
    }
    Ok(text)
}

fn observe(client: &Client) -> anyhow::Result<BTreeMap<String, ToolUsage>> {
    let Policy { policy, .. } = client.get(&["policy"], &[])?;
    let is_declared = |tool: &str| {
        tool == MEMORY_TOOL
            || policy
                .get("tools")
                .and_then(|tools| tools.get(tool))
                .is_some()
    };
    let mut tools = BTreeMap::<_, ToolUsage>::new();
    let mut query = vec![("limit", 500.to_string())];
    for _ in 0..MAX_ACTIONS / 500 {
        let Actions { actions, next } = client.get(&["actions"], &query)?;
        for action in actions
            .into_iter()
            .filter(|action| !is_declared(&action.tool))
        {
            let seen = tools.entry(action.tool).or_default();
            seen.calls += 1;
            if seen.samples < MAX_SAMPLES {
                seen.add(client.get(&["actions", &action.id.to_string()], &[])?);
            }
        }
        let Some(next) = next else { break };
        query.splice(1.., [("before", next.to_string())]);
    }
    Ok(tools)
}

impl ToolUsage {
    fn add(&mut self, action: Action) {
        let Some(arguments) = action.arguments else {
            return;
        };
        self.samples += 1;
        for (name, value) in arguments {
            let (seen, types) = self.arguments.entry(name).or_default();
            *seen += 1;
            types.insert(match value {
                Json::Null => "null",
                Json::Bool(_) => "boolean",
                Json::Number(_) => "number",
                Json::String(_) => "string",
                Json::Array(_) => "array",
                Json::Object(_) => "object",
            });
        }
    }
}

fn key(name: &str) -> String {
    let is_bare = !name.is_empty()
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if is_bare {
        name.to_owned()
    } else {
        quoted(name)
    }
}

/// Quotes a name for TOML. A model chose the name, so it is escaped to stay on one line with
/// nothing hidden.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c.to_string() {
        plain if c != '"' && c != '\\' && visible(&plain) == plain => plain,
        _ => format!("\\U{:08X}", u32::from(c)),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)))
}
