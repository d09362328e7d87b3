//! Converts one server of a client's list to a section of the config file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};
use toml::Value as Toml;

use super::SECRETS;
use super::references::{Filled, fill};

/// One server, with the spellings of the common clients.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ServerEntry {
    command: String,
    args: Vec<Value>,
    env: Map<String, Value>,
    cwd: Option<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    url: Option<String>,
    headers: Map<String, Value>,
    #[serde(rename = "type", alias = "transport")]
    kind: String,
    disabled: bool,
    #[serde(flatten)]
    others: Map<String, Value>,
}

/// An imported server: its `[mcp.NAME]` section, and the secrets that were taken out of it.
#[derive(Default)]
pub(super) struct Section {
    pub(super) name: String,
    pub(super) toml: String,
    /// The server's secrets, by the file that each is saved in.
    pub(super) secrets: BTreeMap<String, String>,
    /// What the user should check after the import.
    pub(super) notes: BTreeSet<String>,
    project: String,
    /// The server's own variables, once its `env` is written.
    variables: BTreeMap<String, String>,
}

impl Section {
    /// Converts the entry of the server named `given`. The error says why the server is left out.
    pub(super) fn new(given: &str, entry: Value, project: &str) -> Result<Self, String> {
        // The parser's message would quote the value, which may be a secret.
        let entry: ServerEntry =
            serde_json::from_value(entry).map_err(|_| "a key of it has the wrong type")?;
        let mut section = Self {
            name: plain_name(given),
            project: project.to_owned(),
            ..Self::default()
        };
        let is_sse = entry.kind == "sse"
            || entry.kind.is_empty() && entry.url.as_ref().is_some_and(|url| url.ends_with("/sse"));
        let obstacles = [
            (entry.disabled, "it is disabled"),
            (
                section.name.is_empty(),
                "its name has no ASCII letter or digit",
            ),
            (
                is_sse,
                "it uses the retired SSE transport; give it a streamable HTTP address",
            ),
            (
                Path::new(&entry.command)
                    .file_stem()
                    .is_some_and(|stem| stem == "wardkey"),
                "it is Wardkey",
            ),
            (
                entry.command.trim().is_empty() && entry.url.is_none(),
                "it has no `command` or `url`",
            ),
        ];
        for (applies, why) in obstacles {
            if applies {
                return Err(why.to_owned());
            }
        }
        section.notes.extend(
            entry
                .others
                .keys()
                .map(|key| format!("its `{key}` is not imported")),
        );
        let keys = match &entry.url {
            Some(url) => vec![
                ("url", section.value("url", "", url)?),
                ("headers", section.table(&entry.headers)?),
            ],
            None => section.process(&entry)?,
        };
        let filled = keys
            .into_iter()
            .filter(|(_, value)| value.as_table().is_none_or(|table| !table.is_empty()));
        let lines: String = filled
            .map(|(key, value)| format!("{key} = {value}\n"))
            .collect();
        Ok(Self {
            toml: format!("\n[mcp.{}]\n{lines}", section.name),
            ..section
        })
    }

    /// Returns the keys of a server that runs as a child process. Some clients take a whole command
    /// line as `command`.
    fn process(
        &mut self,
        ServerEntry {
            command,
            args,
            env,
            cwd,
            ..
        }: &ServerEntry,
    ) -> Result<Vec<(&'static str, Toml)>, String> {
        let table = self.table(env)?;
        self.variables = env
            .iter()
            .map(|(name, value)| (name.clone(), text(value)))
            .collect();
        let is_line = args.is_empty()
            && command
                .split_whitespace()
                .next()
                .is_some_and(|first| !first.contains(['/', '\\']));
        let mut words = if is_line {
            command.split_whitespace().map(str::to_owned).collect()
        } else {
            vec![command.clone()]
        };
        words.extend(args.iter().map(text));
        if words
            .iter()
            .chain(cwd)
            .any(|word| word == "." || word.starts_with("./") || word.starts_with("../"))
        {
            self.notes
                .insert("a relative path in it now starts at the config file's folder".to_owned());
        }
        let flags = [""].into_iter().chain(words.iter().map(|word| {
            if word.starts_with('-') {
                word.as_str()
            } else {
                ""
            }
        }));
        let values = words
            .iter()
            .zip(flags)
            .enumerate()
            .map(|(at, (word, flag))| self.value(&format!("arg{at}"), flag, word));
        let mut keys = vec![
            ("command", Toml::Array(values.collect::<Result<_, _>>()?)),
            ("env", table),
        ];
        if let Some(folder) = cwd {
            keys.push((
                "cwd",
                fill(&format!("{folder}/"), &self.variables, &self.project)?
                    .text
                    .into(),
            ));
        }
        Ok(keys)
    }

    fn table(&mut self, members: &Map<String, Value>) -> Result<Toml, String> {
        let set = members.iter().filter(|(_, value)| !value.is_null());
        set.map(|(name, value)| Ok((name.clone(), self.value(name, name, &text(value))?)))
            .collect::<Result<_, _>>()
            .map(Toml::Table)
    }

    /// Returns the TOML for the value of `name`: the text itself, a reference to the variable that
    /// it names, or a reference to a file that holds it as a secret.
    fn value(&mut self, label: &str, name: &str, written: &str) -> Result<Toml, String> {
        let Filled { text, variable } = fill(written, &self.variables, &self.project)?;
        let (kind, source, prefix) = if let Some(variable) = variable {
            self.notes.insert(format!("set {variable} where Wardkey runs. It counts as a secret; if it is none, write its value instead"));
            ("env", variable, text.as_str())
        } else {
            let prefix = match wardkey_mcp::written_secrets(name, &text).as_slice() {
                [] => return Ok(text.into()),
                [first, rest @ ..] => text
                    .strip_suffix(first)
                    .filter(|_| rest.iter().all(|other| first.contains(other))),
            };
            let prefix = prefix.unwrap_or_default();
            let file = format!("{SECRETS}/{}.{}", self.name, plain_name(label));
            if self
                .secrets
                .insert(
                    file.clone(),
                    text.strip_prefix(prefix).unwrap_or(&text).to_owned(),
                )
                .is_some()
            {
                return Err(format!("two of its secrets have names like `{label}`"));
            }
            ("file", file, prefix)
        };
        let members = [(kind, source.as_str()), ("prefix", prefix)]
            .into_iter()
            .filter(|(_, text)| !text.is_empty());
        Ok(Toml::Table(
            members
                .map(|(key, text)| (key.to_owned(), text.into()))
                .collect(),
        ))
    }
}

/// Reduces a name to at most 32 ASCII letters, digits and hyphens. With no `_` in a name, no
/// server's tools can be mistaken for another's.
fn plain_name(given: &str) -> String {
    let words = given
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    format!("{:.32}", Vec::from_iter(words).join("-"))
}

fn text(value: &Value) -> String {
    value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned)
}
