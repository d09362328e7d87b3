//! The config file: reading it, and saying where it is wrong.

mod examples;
mod locate;

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use wardkey_evidence::Json;
use wardkey_policy::document::{Agent, Deadlines, Document, Mode, Rule, Tool};
use wardkey_policy::{Finding, Place, Policy, Severity};

use examples::Example;
use locate::Source;

/// As large as a policy sent over the API can be.
const MAX_FILE_BYTES: usize = crate::api::MAX_BODY_BYTES;

/// The file's top level. It is spelled out because `flatten` would lose the places of errors.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    mode: Mode,
    retention_days: Option<u32>,
    deadlines: Deadlines,
    agents: BTreeMap<String, Agent>,
    tools: BTreeMap<String, Tool>,
    rules: Vec<Rule>,
    examples: Vec<Example>,
}

/// A config file, and all that is wrong with it.
pub(crate) struct Checked {
    /// Absent if there is an error.
    pub(crate) policy: Option<Policy>,
    pub(crate) examples: usize,
    /// In the order of their lines.
    pub(crate) findings: Vec<Located>,
}

/// A finding, at its line.
#[derive(Serialize)]
pub(crate) struct Located {
    file: String,
    line: usize,
    pub(crate) severity: Severity,
    message: String,
}

impl fmt::Display for Located {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, severity, message } = self;
        f.write_str(&wardkey_evidence::visible(&format!("{file}:{line}: {severity}: {message}")))
    }
}

pub(crate) fn read(path: &Path) -> anyhow::Result<String> {
    let name = path.display();
    let file = std::fs::File::open(path)
        .with_context(|| format!("cannot read {name} (`wardkey init` writes a starter)"))?;
    let text = std::io::read_to_string(file.take(MAX_FILE_BYTES as u64 + 1));
    let text = text.with_context(|| format!("cannot read {name} (it must be saved as UTF-8 text)"))?;
    ensure!(text.len() <= MAX_FILE_BYTES, "{name} is over 4 MiB; make it smaller");
    Ok(text)
}

/// A schema may be given as JSON text, which generators write and which alone can say `null`.
fn read_json_schemas(tools: &mut BTreeMap<String, Tool>) -> Result<(), Vec<Finding>> {
    for (name, tool) in tools {
        if let Some(serde_json::Value::String(text)) = &tool.schema {
            let fault = |error| {
                vec![
                    Place::of("tools")
                        .key(name)
                        .key("schema")
                        .error(format_args!("a schema in quotes must be JSON: {error}")),
                ]
            };
            tool.schema = Some(Json::parse(text).and_then(|json| json.decode()).map_err(fault)?);
        }
    }
    Ok(())
}

impl Checked {
    pub(crate) fn file(path: &Path) -> anyhow::Result<Self> {
        Ok(Self::text(&path.display().to_string(), &read(path)?))
    }

    /// Parses, compiles and lints `text`, and runs its examples.
    pub(crate) fn text(name: &str, text: &str) -> Self {
        // The parser keeps line ends inside a string, where they would change the policy's digest.
        let text = text.replace("\r\n", "\n");
        let source = Source::new(name, &text);
        let File { mode, retention_days, deadlines, agents, mut tools, rules, examples } =
            match source.parse() {
                Ok(file) => file,
                Err(findings) => return Self { policy: None, examples: 0, findings },
            };
        let (policy, findings) = match read_json_schemas(&mut tools).and_then(|()| {
            Policy::compile(Document { mode, retention_days, deadlines, agents, tools, rules })
        }) {
            Ok(policy) => {
                let findings = [policy.lint(), examples::run(&policy, &examples)].concat();
                (
                    findings.iter().all(|finding| finding.severity < Severity::Error).then_some(policy),
                    findings,
                )
            }
            Err(errors) => (None, errors),
        };
        let mut findings = Vec::from_iter(findings.into_iter().map(|finding| source.locate(finding)));
        findings.sort_by_key(|finding| finding.line);
        Self { policy, examples: examples.len(), findings }
    }

    /// The policy, or the findings, one a line.
    pub(crate) fn into_policy(self) -> Result<Policy, String> {
        self.policy.ok_or_else(|| Vec::from_iter(self.findings.iter().map(Located::to_string)).join("\n"))
    }
}
