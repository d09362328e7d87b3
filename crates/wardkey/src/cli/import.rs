//! `wardkey init --mcp`: turns the list of servers that MCP clients keep into sections of the config file.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, anyhow};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use toml::{Table, Value as Toml};

use super::output::Output;
use crate::config::{self, Checked, Origin};

const SECRETS: &str = "wardkey-secrets";
const MAX_FILE_BYTES: u64 = 64 << 20;
const HEADER: &str = "\
# A tool that is not declared needs a review for each call. `wardkey tools` lists their names, to declare like this:
#   [tools.NAME]
#   effect = \"read\"
";

/// One server, with the spellings of the common clients.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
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
}

pub(super) fn run(source: &Path, target: &Path, out: Output) -> anyhow::Result<()> {
    let (name, before) =
        (target.display().to_string(), target.exists().then(|| config::read(target)).transpose()?);
    let present =
        before.as_ref().and_then(|text| text.parse::<Table>().ok()?.remove("mcp")?.try_into::<Table>().ok());
    let mut taken = Vec::from_iter(present.into_iter().flatten().map(|(name, _)| name));
    let (mut added, mut secrets) =
        (if before.is_some() { String::new() } else { HEADER.to_owned() }, BTreeMap::new());
    let (mut imported, mut skipped) = (Vec::new(), BTreeMap::new());
    for (given, entry) in servers(source)? {
        let mut section = Section { name: own_name(&given), secrets: BTreeMap::new() };
        let is_taken = taken.contains(&section.name);
        match if is_taken { Err(format!("{name} has a server of that name")) } else { section.write(entry) } {
            Ok(text) => {
                added.push_str(&text);
                secrets.extend(section.secrets);
                taken.push(section.name.clone());
                imported.push(section.name);
            }
            Err(why) => _ = skipped.insert(given, why),
        }
    }
    let checked = Checked::text(&name, &(before.unwrap_or_default() + &added), Origin::ServerFile);
    let findings = Vec::from_iter(checked.findings.iter().map(ToString::to_string));
    checked
        .into_usable()
        .map_err(|faults| anyhow!("nothing was written, since {name} would have errors:\n{faults}"))?;
    save_secrets(target.parent().unwrap_or(Path::new("")), &secrets)?;
    let file = fs::File::options().append(true).create(true).open(target);
    file.and_then(|mut file| file.write_all(added.as_bytes()))
        .with_context(|| format!("cannot write {name}"))?;

    let files = Vec::from_iter(secrets.keys());
    out.show(&json!({ "file": name, "imported": imported, "skipped": skipped, "secrets": files, "warnings": findings }), |_| {
        let lines = imported.iter().map(|server| format!("Added [mcp.{server}] to {name}."));
        let lines = lines.chain(files.iter().map(|file| format!("Saved a secret as {file}.")));
        let lines = lines.chain(skipped.iter().map(|(server, why)| format!("Left out {server:?}: {why}.")));
        let next = "Replace those servers in your client with one: the command `wardkey mcp`, with an agent's WARDKEY_KEY.";
        Vec::from_iter(lines.chain(findings.clone()).chain((!imported.is_empty()).then(|| next.to_owned()))).join("\n")
    })
}

fn servers(source: &Path) -> anyhow::Result<Map<String, Value>> {
    let name = source.display();
    let text = fs::File::open(source).and_then(|file| std::io::read_to_string(file.take(MAX_FILE_BYTES)));
    let text = text.with_context(|| format!("cannot read {name} (it must be saved as UTF-8 text)"))?;
    let document: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).with_context(|| {
        format!("{name} is not plain JSON (remove any comments and trailing commas, and use straight quotes)")
    })?;
    let found = ["/mcpServers", "/servers", "/mcp/servers"]
        .iter()
        .find_map(|path| document.pointer(path)?.as_object());
    found
        .cloned()
        .with_context(|| format!("{name} has no object `mcpServers`; name your MCP client's config file"))
}

/// With no `_` in a name, no server's tools can be mistaken for another's.
fn own_name(given: &str) -> String {
    let words = given.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    format!("{:.32}", Vec::from_iter(words).join("-"))
}

struct Section {
    name: String,
    /// By their files.
    secrets: BTreeMap<String, String>,
}

impl Section {
    /// Its TOML, or why it has none.
    fn write(&mut self, entry: Value) -> Result<String, String> {
        // The parser's message would quote the value, which may be a secret.
        let entry: Entry = serde_json::from_value(entry).map_err(|_| "a key of it has the wrong type")?;
        let obstacles = [
            (entry.disabled, "it is disabled"),
            (self.name.is_empty(), "its name has no ASCII letter or digit"),
            (entry.kind == "sse", "it uses the retired SSE transport; give it a streamable HTTP address"),
            (Path::new(&entry.command).file_stem().is_some_and(|stem| stem == "wardkey"), "it is Wardkey"),
            (entry.command.trim().is_empty() && entry.url.is_none(), "it has no `command` or `url`"),
        ];
        obstacles.iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, why)| Err(*why))?;
        let mut keys = Vec::new();
        if let Some(url) = &entry.url {
            keys.extend([("url", self.value("url", "", url)?), ("headers", self.table(&entry.headers)?)]);
        } else {
            keys.extend([("command", self.command(&entry)?), ("env", self.table(&entry.env)?)]);
            keys.extend(entry.cwd.map(|folder| ("cwd", folder.into())));
        }
        let filled =
            keys.into_iter().filter(|(_, value)| value.as_table().is_none_or(|table| !table.is_empty()));
        Ok(format!(
            "\n[mcp.{}]\n{}",
            self.name,
            filled.map(|(key, value)| format!("{key} = {value}\n")).collect::<String>()
        ))
    }

    /// Some clients take a whole command line as `command`.
    fn command(&mut self, Entry { command, args, .. }: &Entry) -> Result<Toml, String> {
        let is_line = args.is_empty() && !Path::new(command).exists() && !command.contains(['"', '\'', '\\']);
        let mut words = if is_line {
            command.split_whitespace().map(str::to_owned).collect()
        } else {
            vec![command.clone()]
        };
        words.extend(args.iter().map(text));
        let flags = [""]
            .into_iter()
            .chain(words.iter().map(|word| if word.starts_with('-') { word.as_str() } else { "" }));
        let values = words
            .iter()
            .zip(flags)
            .enumerate()
            .map(|(at, (word, flag))| self.value(&format!("arg{at}"), flag, word));
        values.collect::<Result<_, _>>().map(Toml::Array)
    }

    fn table(&mut self, members: &Map<String, Value>) -> Result<Toml, String> {
        let set = members.iter().filter(|(_, value)| !value.is_null());
        set.map(|(name, value)| Ok((name.clone(), self.value(name, name, &text(value))?)))
            .collect::<Result<_, _>>()
            .map(Toml::Table)
    }

    /// The value of `name`: as it is, from the variable that it names, or from a file of its own.
    fn value(&mut self, label: &str, name: &str, text: &str) -> Result<Toml, String> {
        let home = std::env::home_dir().unwrap_or_default().display().to_string();
        let text = text.replace("${HOME}", &home).replace("${userHome}", &home);
        let (kind, source, prefix) = if let Some((prefix, reference)) = text.split_once("${") {
            let variable = reference.strip_suffix('}').map(|variable| variable.trim_start_matches("env:"));
            let variable = variable.filter(|name| {
                name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
            });
            (
                "env",
                variable
                    .ok_or(format!("its {label} has a `${{…}}` that only its client can fill in"))?
                    .to_owned(),
                prefix,
            )
        } else {
            let Some(start) =
                wardkey_mcp::written_secrets(name, &text).first().map(|secret| text.strip_suffix(secret))
            else {
                return Ok(text.into());
            };
            let (prefix, file) =
                (start.unwrap_or_default(), format!("{SECRETS}/{}.{}", self.name, own_name(label)));
            if self
                .secrets
                .insert(file.clone(), text.strip_prefix(prefix).unwrap_or(&text).to_owned())
                .is_some()
            {
                return Err(format!("two of its secrets have names like `{label}`"));
            }
            ("file", file, prefix)
        };
        let members =
            [(kind, source.as_str()), ("prefix", prefix)].into_iter().filter(|(_, text)| !text.is_empty());
        Ok(Toml::Table(members.map(|(key, text)| (key.to_owned(), text.into())).collect()))
    }
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn save_secrets(base: &Path, secrets: &BTreeMap<String, String>) -> anyhow::Result<()> {
    for (file, secret) in secrets {
        let (folder, path) = (base.join(SECRETS), base.join(file));
        if fs::read_to_string(&path).is_ok_and(|kept| kept == *secret) {
            continue;
        }
        anyhow::ensure!(!path.exists(), "{} holds another secret; move it away", path.display());
        let saved = fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join(".gitignore"), "*\n"))
            .and_then(|()| wardkey_ledger::create_private_file(&path, secret.as_bytes()));
        saved.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
