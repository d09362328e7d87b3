//! The ready-made parts of a policy that a file can name. A preset becomes ordinary tools and rules,
//! so the ledger records all that it says.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use wardkey_policy::document::Rule;
use wardkey_policy::{Finding, Place, remedy};

macro_rules! presets {
    ($($name:literal),+ $(,)?) => {
        &[$(($name, include_str!(concat!("presets/", $name, ".toml")))),+]
    };
}

/// Each preset's name and text. A version that has been released never changes, since that would
/// change its users' policies.
pub(crate) const PRESETS: &[(&str, &str)] = presets![
    "codex@1",
    "fetch@1",
    "filesystem@1",
    "git@1",
    "handoffs@1",
    "mastra@1",
    "memory@1",
    "opencode@1",
    "time@1",
];

/// The most presets that one file may name.
const MAX_NAMED: usize = 512;

/// A preset, by its name and version, and perhaps with what its client puts before each tool's name.
#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "write a preset as \"git@1\", or as { name = \"git@1\", prefix = \"git_\" }"
)]
pub(super) enum NamedPreset {
    Plain(String),
    Prefixed { name: String, prefix: String },
}

#[derive(Deserialize)]
struct Preset {
    #[serde(default)]
    tools: BTreeMap<String, Map<String, Value>>,
    #[serde(default)]
    rules: Vec<Rule>,
}

/// What the presets of one file add to its policy.
#[derive(Default)]
pub(super) struct Expansion {
    /// The keys of each tool's entry.
    pub(super) tools: BTreeMap<String, Map<String, Value>>,
    pub(super) rules: Vec<Rule>,
}

/// The text of the preset `name`, or else what to write in its place.
pub(crate) fn text(name: &str) -> Result<&'static str, String> {
    if let Some((_, text)) = PRESETS.iter().find(|(known, _)| *known == name) {
        return Ok(text);
    }
    let names = || PRESETS.iter().map(|(name, _)| *name);
    let otherwise = match names().rfind(|known| known.split('@').next() == Some(name)) {
        Some(latest) => format!("did you mean `{latest}`?"),
        None => format!("there are {}", Vec::from_iter(names()).join(", ")),
    };
    Err(format!(
        "there is no preset `{name:.80}`; {}",
        remedy(name, names(), &otherwise)
    ))
}

impl Expansion {
    /// Expands each of `named`, which comes with its place in the file.
    pub(super) fn of(
        named: impl Iterator<Item = (Place, NamedPreset)>,
        findings: &mut Vec<Finding>,
    ) -> Self {
        let mut expansion = Self::default();
        for (index, (place, preset)) in named.enumerate() {
            if index == MAX_NAMED {
                findings.push(place.error(format_args!("name at most {MAX_NAMED} presets")));
                break;
            }
            let added = match preset {
                NamedPreset::Plain(name) => expansion.add(&name, ""),
                NamedPreset::Prefixed { name, prefix } => expansion.add(&name, &prefix),
            };
            findings.extend(added.err().map(|fault| place.error(fault)));
        }
        expansion
    }

    fn add(&mut self, name: &str, prefix: &str) -> Result<(), String> {
        let preset: Preset = toml::from_str(text(name)?).map_err(|error| error.to_string())?;
        for (tool, entry) in preset.tools {
            let tool = format!("{prefix}{tool}");
            if self.tools.get(&tool).is_some_and(|other| *other != entry) {
                return Err(format!(
                    "another preset declares `{tool}` differently; give one a `prefix`, or put their agents in different workspaces"
                ));
            }
            self.tools.insert(tool, entry);
        }
        let scope = if prefix.is_empty() {
            name.to_owned()
        } else {
            format!("{name}/{prefix}")
        };
        for mut rule in preset.rules {
            rule.id = format!("{scope}/{}", rule.id);
            if self.rules.iter().any(|other| other.id == rule.id) {
                return Err(format!("`{name}` is named twice; remove one"));
            }
            for tool in &mut rule.tools {
                tool.insert_str(0, prefix);
            }
            self.rules.push(rule);
        }
        Ok(())
    }
}
