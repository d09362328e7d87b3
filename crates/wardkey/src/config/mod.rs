//! The config file: reading it, and saying where it is wrong.

mod catalogue;
mod examples;
mod locate;
pub(crate) mod presets;
pub(crate) mod recorded;
mod schema;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use wardkey_http::rate::RateLimits;
use wardkey_mcp::{HttpToolConfig, SandboxConfig, ServerConfig};
use wardkey_policy::document::{Agent, Deadlines, Document, Mode, Rule, Tool, Total};
use wardkey_policy::{Place, Policy, Severity};
use wardkey_processors::{Catalog, PipelineConfig};
use wardkey_runtime::{Config, NoticeConfig, Options, Price, Setup, UpstreamConfig};

use examples::Example;
use locate::Source;
use presets::NamedPreset;

pub(crate) use schema::schema;

/// The largest config file, which is as large as a policy sent over the API can be.
const MAX_FILE_BYTES: usize = crate::defaults::MAX_BODY_BYTES;

/// The types of processor that this binary has.
pub(crate) static CATALOG: OnceLock<Catalog> = OnceLock::new();

/// Where a config's text comes from, which decides the sections that it may have.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    /// The server's own file. Only its author, the operator, may name addresses and environment
    /// variables.
    ServerFile,
    /// A policy that a workspace's admin sends over the API.
    Api,
    /// A text from anybody, which is read for its policy alone. Of the operator's sections, only
    /// the tools that they declare count.
    Draft,
}

/// A policy, and what its server connects to.
// The policy's keys are spelled out, because `flatten` would lose the places of errors.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "wardkey.toml")]
struct File {
    mode: Mode,
    retention_days: Option<u32>,
    presets: Vec<NamedPreset>,
    deadlines: Deadlines,
    agents: BTreeMap<String, Agent>,
    tools: BTreeMap<String, Tool>,
    address_books: BTreeMap<String, Vec<String>>,
    groups: BTreeMap<String, BTreeSet<String>>,
    totals: BTreeMap<String, Total>,
    rules: Vec<Rule>,
    examples: Vec<Example>,
    gateway: Option<Options>,
    upstreams: BTreeMap<String, UpstreamConfig>,
    prices: BTreeMap<String, Price>,
    #[schemars(schema_with = "schema::processors")]
    processors: BTreeMap<String, Map<String, Value>>,
    pipelines: BTreeMap<String, PipelineConfig>,
    mcp: BTreeMap<String, ServerConfig>,
    http_tools: BTreeMap<String, HttpToolConfig>,
    sandbox: Option<SandboxConfig>,
    notices: BTreeMap<String, NoticeConfig>,
    loopgrid: Option<wardkey_loopgrid::Settings>,
    log: Option<wardkey_transparency::Config>,
    rate_limits: Option<RateLimits>,
    identity: Option<wardkey_identity::Config>,
}

impl File {
    /// Names the sections of this file that only the server's own file may have.
    fn operators_sections(&self) -> impl Iterator<Item = &'static str> {
        let sections = [
            ("gateway", self.gateway.is_some()),
            ("upstreams", !self.upstreams.is_empty()),
            ("prices", !self.prices.is_empty()),
            ("processors", !self.processors.is_empty()),
            ("pipelines", !self.pipelines.is_empty()),
            ("mcp", !self.mcp.is_empty()),
            ("http_tools", !self.http_tools.is_empty()),
            ("sandbox", self.sandbox.is_some()),
            ("notices", !self.notices.is_empty()),
            ("loopgrid", self.loopgrid.is_some()),
            ("log", self.log.is_some()),
            ("rate_limits", self.rate_limits.is_some()),
            ("identity", self.identity.is_some()),
        ];
        sections
            .into_iter()
            .filter(|(_, is_there)| *is_there)
            .map(|(name, _)| name)
    }
}

/// A config file, and all that is wrong with it.
pub(crate) struct Checked {
    /// What the file sets up. Absent if it has an error.
    pub(crate) usable: Option<Usable>,
    /// How many examples the file has.
    pub(crate) examples: usize,
    /// The errors and warnings, in the order of their lines.
    pub(crate) findings: Vec<Located>,
}

/// What a sound config file sets up.
pub(crate) struct Usable {
    pub(crate) policy: Policy,
    pub(crate) sections: Sections,
}

/// Everything that a config file sets up besides its policy.
pub(crate) struct Sections {
    pub(crate) models: Setup,
    pub(crate) tools: wardkey_mcp::Setup,
    pub(crate) loopgrid: wardkey_loopgrid::Settings,
    pub(crate) log: wardkey_transparency::Setup,
    pub(crate) rates: RateLimits,
    pub(crate) identity: Option<wardkey_identity::Config>,
    /// The sections as the file has them, with any secrets.
    pub(crate) written: Map<String, Value>,
}

/// A finding, with the file and line that it is about.
#[derive(Serialize)]
pub(crate) struct Located {
    file: String,
    line: usize,
    pub(crate) severity: Severity,
    message: String,
}

impl fmt::Display for Located {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            file,
            line,
            severity,
            message,
        } = self;
        f.write_str(&wardkey_evidence::visible(&format!(
            "{file}:{line}: {severity}: {message}"
        )))
    }
}

/// Reads a config file, which must be UTF-8 and no larger than [`MAX_FILE_BYTES`].
pub(crate) fn read(path: &Path) -> anyhow::Result<String> {
    read_text(path, "`wardkey init` writes a starter")
}

/// Reads a file under a config's limits. `remedy` is for one that cannot be opened.
pub(crate) fn read_text(path: &Path, remedy: &str) -> anyhow::Result<String> {
    let name = path.display();
    let file =
        std::fs::File::open(path).with_context(|| format!("cannot read {name} ({remedy})"))?;
    let text = std::io::read_to_string(file.take(MAX_FILE_BYTES as u64 + 1));
    let text =
        text.with_context(|| format!("cannot read {name} (it must be saved as UTF-8 text)"))?;
    ensure!(
        text.len() <= MAX_FILE_BYTES,
        "{name} is over 4 MiB; make it smaller"
    );
    Ok(text)
}

/// Compiles the policy in a draft, and gives it with its warnings. Or returns its faults, one a line.
pub(crate) fn draft(text: &str) -> Result<(Policy, Vec<String>), String> {
    let checked = Checked::text("draft", text, Origin::Draft);
    let warnings = Vec::from_iter(checked.findings.iter().map(Located::to_string));
    Ok((checked.into_usable()?.policy, warnings))
}

impl Checked {
    /// Parses, compiles and lints `text`, and runs its examples. For a file, `name` is its path.
    pub(crate) fn text(name: &str, text: &str, origin: Origin) -> Self {
        Self::text_with_tools(name, text, origin, None)
    }

    /// Checks `text` as [`Self::text`] does, and also its names against `real_tools`, if those are known.
    pub(crate) fn text_with_tools(
        name: &str,
        text: &str,
        origin: Origin,
        real_tools: Option<&BTreeMap<String, Value>>,
    ) -> Self {
        // The parser keeps line ends inside a string, where they would change the policy's digest.
        let text = text.replace("\r\n", "\n");
        let (file, source): (File, _) =
            match Source::new(name, &text).and_then(|source| Ok((source.parse()?, source))) {
                Ok(parsed) => parsed,
                Err(findings) => return Self::refused(findings),
            };
        let misplaced = |name| {
            Place::of(name)
                .error(format_args!("`{name}` is read only from the server's own config file; move it there, or pass over it with --policy-only"))
        };
        let mut findings: Vec<wardkey_policy::Finding> = Vec::new();
        if origin == Origin::Api {
            findings.extend(file.operators_sections().map(misplaced));
        }

        let own_sections = Vec::from_iter(file.operators_sections());
        let mut written = Map::new();
        if origin == Origin::ServerFile && !own_sections.is_empty() {
            match source.parse() {
                Ok(all) => written = all,
                Err(findings) => return Self::refused(findings),
            }
            written.retain(|name, _| own_sections.contains(&name.as_str()));
        }

        let File {
            mode,
            retention_days,
            presets,
            deadlines,
            agents,
            tools,
            address_books,
            groups,
            totals,
            rules,
            examples,
            ..
        } = file;
        let mut document = Document {
            mode,
            retention_days,
            deadlines,
            agents,
            tools,
            address_books,
            groups,
            totals,
            rules,
            ..Document::default()
        };
        let tools = wardkey_mcp::Config {
            mcp: file.mcp,
            http_tools: file.http_tools,
            sandbox: file.sandbox,
        };
        let completed = catalogue::complete(&mut document, presets, &tools, &source, &mut findings);
        let tools = match std::path::absolute(name)
            .ok()
            .as_deref()
            .and_then(Path::parent)
        {
            Some(base) if origin == Origin::ServerFile => {
                wardkey_mcp::Setup::compile(tools, base, &document, &mut findings)
            }
            _ => wardkey_mcp::Setup::default(),
        };
        let policy = completed.and_then(|()| Policy::compile(document));
        let policy = match policy {
            Ok(policy) => {
                let mut lints = policy.lint();
                lints.extend(
                    real_tools
                        .map(|real| policy.unmatched_names(real))
                        .unwrap_or_default(),
                );
                // A file may overrule a preset's rule, or lack one of its tools.
                findings.extend(
                    lints
                        .into_iter()
                        .filter(|lint| source.has_entry_of(&lint.place)),
                );
                findings.extend(examples::run(&policy, &examples));
                Some(policy)
            }
            Err(errors) => {
                findings.extend(errors);
                None
            }
        };

        let File {
            gateway,
            upstreams,
            prices,
            processors,
            pipelines,
            notices,
            ..
        } = file;
        let (config, server_policy) = match origin {
            Origin::ServerFile => (
                Config {
                    gateway: gateway.unwrap_or_default(),
                    upstreams,
                    prices,
                    processors,
                    pipelines,
                    notices,
                },
                policy.as_ref(),
            ),
            Origin::Api | Origin::Draft => (Config::default(), None),
        };
        let setup = Setup::compile(
            config,
            CATALOG.get_or_init(wardkey_runtime::catalog),
            server_policy,
        );
        let setup = match setup {
            Ok(setup) => {
                if let Some(policy) = server_policy {
                    findings.extend(setup.lint(policy));
                }
                Some(setup)
            }
            Err(errors) => {
                findings.extend(errors);
                None
            }
        };

        let loopgrid = file.loopgrid.unwrap_or_default();
        findings.extend(loopgrid.lint());
        let log = wardkey_transparency::Setup::compile(file.log.unwrap_or_default(), &mut findings);
        let rates = file.rate_limits.unwrap_or_default();
        let identity = file.identity;
        findings.extend(identity.iter().flat_map(wardkey_identity::Config::check));

        let usable = policy.zip(setup).map(|(policy, models)| Usable {
            policy,
            sections: Sections {
                models,
                tools,
                loopgrid,
                log,
                rates,
                identity,
                written,
            },
        });
        let usable = usable.filter(|_| {
            findings
                .iter()
                .all(|finding| finding.severity < Severity::Error)
        });
        let mut findings =
            Vec::from_iter(findings.into_iter().map(|finding| source.locate(finding)));
        findings.sort_by_key(|finding| finding.line);
        Self {
            usable,
            examples: examples.len(),
            findings,
        }
    }

    fn refused(findings: Vec<Located>) -> Self {
        Self {
            usable: None,
            examples: 0,
            findings,
        }
    }

    /// Returns what the file sets up, or else its findings, one a line.
    pub(crate) fn into_usable(self) -> Result<Usable, String> {
        self.usable
            .ok_or_else(|| Vec::from_iter(self.findings.iter().map(Located::to_string)).join("\n"))
    }
}
