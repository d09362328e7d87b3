//! Writes the suggested entries for some tools, as text to add to a policy. It copies the names of
//! tools and arguments, and nothing else of a definition or a call.

use std::fmt::{self, Write};

use anyhow::{anyhow, ensure};
use wardkey_evidence::visible;
use wardkey_policy::document::Impact;
use wardkey_policy::{Policy, Suggestion};

use super::definitions::{Definition, Definitions};
use crate::api::workspace;
use crate::client::Client;

const HEADER: &str = "
# Drafted from your tools' names, schemas and annotations. Check each entry before you rely on it.
# Every result counts as untrusted. Where no outsider can write one, add output = \"trusted\", or
# output = \"neutral\" if the model can. A write with no rule waits for a person.
";

/// Drafts an entry for each of `definitions`.
pub(super) fn catalogue(definitions: &Definitions) -> anyhow::Result<String> {
    ensure!(
        !definitions.is_empty(),
        "the server has seen no undeclared tool; set mode = \"observe\", run your agent, and try again"
    );
    let mut text = HEADER.to_owned();
    for (name, definition) in definitions {
        // A policy would read such a name as a glob, which could declare other tools.
        if name.contains(['*', '?']) {
            writeln!(
                text,
                "\n# {} is left out, because its name has a wildcard.",
                quoted(name)
            )?;
        } else {
            write_entry(&mut text, name, definition)?;
        }
    }
    Ok(text)
}

/// Removes from `definitions` the tools that the server's active policy declares.
pub(super) fn drop_declared(definitions: &mut Definitions) -> anyhow::Result<()> {
    let workspace::Policy { policy, .. } = Client::from_env()?.get(&["policy"], &[])?;
    let policy = Policy::from_json(policy).map_err(|_| {
        anyhow!("the server's policy cannot be read; use a command of the server's version")
    })?;
    definitions.retain(|name, _| policy.tool(name).is_none());
    Ok(())
}

fn write_entry(text: &mut String, name: &str, definition: &Definition) -> fmt::Result {
    let Suggestion {
        effect,
        high_stakes,
        targets,
        is_routine,
        reason,
    } = Suggestion::new(name, &definition.schema, &definition.annotations);
    writeln!(text, "\n[tools.{}] # {}", key(name), visible(&reason))?;
    writeln!(text, "effect = \"{effect}\"")?;
    if effect == Impact::Write {
        let caveat = if definition.is_from_calls {
            " # from some calls only: add any other argument that says who or what is acted on"
        } else {
            ""
        };
        let targets = Vec::from_iter(targets.iter().map(|target| quoted(target)));
        writeln!(text, "targets = [{}]{caveat}", targets.join(", "))?;
    }
    if high_stakes {
        writeln!(text, "high_stakes = true")?;
    }
    if is_routine {
        writeln!(
            text,
            "\n[[rules]] # after untrusted text, its targets must still be vouched for"
        )?;
        writeln!(text, "id = {}", quoted(name))?;
        writeln!(text, "tools = [{}]\nthen = \"allow\"", quoted(name))?;
    }
    Ok(())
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
