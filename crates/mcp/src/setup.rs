//! Compiles the config's sections into the tools that the gateway serves.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use wardkey_policy::document::{Document, Rule};
use wardkey_policy::{Finding, Place, Severity, remedy};

use crate::config::http_tool::HttpToolConfig;
use crate::config::sandbox::SandboxConfig;
use crate::config::server::ServerConfig;
use crate::config::text::{Survey, Text};
use crate::names;
use crate::tools::{HttpTool, builtin};

const MAX_SERVERS: usize = 256;

/// Providers allow a tool's name 64 characters, and some clients put their own prefix before ours.
const MAX_SERVER_NAME: usize = 32;

const MAX_TOOL_NAME: usize = 64;

/// The file's sections.
#[derive(Default)]
#[expect(missing_docs, reason = "each is the section of that name")]
pub struct Config {
    pub mcp: BTreeMap<String, ServerConfig>,
    pub http_tools: BTreeMap<String, HttpToolConfig>,
    pub sandbox: Option<SandboxConfig>,
}

/// A config that is ready to serve.
#[derive(Default)]
pub struct Setup {
    pub(crate) servers: BTreeMap<String, ServerConfig>,
    pub(crate) http_tools: BTreeMap<String, HttpTool>,
    pub(crate) sandbox: Option<SandboxConfig>,
    /// Each that is named, and as plain texts those that are spelled out.
    pub(crate) secrets: Vec<Text>,
}

impl Config {
    /// What the policy says of the tools that these sections bring, unless the file says otherwise.
    pub fn catalogue(&self, policy: &Document) -> BTreeMap<String, Value> {
        let is_served = |name: &&String| {
            self.mcp
                .keys()
                .any(|server| names::own_name(server, name).is_some())
        };
        let served = policy
            .tools
            .keys()
            .filter(is_served)
            .chain(self.http_tools.keys());
        let reads = self
            .mcp
            .keys()
            .flat_map(|server| [names::resources_of(server), names::prompts_of(server)]);
        let reads = reads.map(|name| (name, json!({ "effect": "read", "door": "mcp" })));
        let served = served.map(|name| (name.clone(), json!({ "door": "mcp" })));
        served
            .chain(reads)
            .chain(self.sandbox.iter().flat_map(|_| builtin::catalogue()))
            .collect()
    }

    /// The rules that they bring.
    pub fn rules(&self) -> impl Iterator<Item = Rule> {
        self.sandbox.iter().map(|_| builtin::restore_rule())
    }
}

impl Setup {
    /// Compiles a config from a file in the folder `base`, with that file's policy. It is usable only if
    /// none of the `findings` is an error.
    pub fn compile(
        config: Config,
        base: &Path,
        policy: &Document,
        findings: &mut Vec<Finding>,
    ) -> Self {
        let Config {
            mcp: mut servers,
            http_tools,
            mut sandbox,
        } = config;
        let mut secrets = Vec::new();
        let mut survey = Survey {
            base,
            findings,
            secrets: &mut secrets,
        };
        if servers.len() > MAX_SERVERS {
            survey.error(
                &Place::of("mcp"),
                format_args!("name at most {MAX_SERVERS} servers"),
            );
        }
        servers
            .iter_mut()
            .for_each(|(name, server)| server.compile(&Place::of("mcp").key(name), &mut survey));
        sandbox
            .iter_mut()
            .for_each(|sandbox| sandbox.compile(&Place::of("sandbox"), &mut survey));
        let http_tool = |(name, mut config): (String, HttpToolConfig)| {
            let place = Place::of("http_tools").key(&name);
            config.compile(&place, &mut survey);
            let schema = policy
                .tools
                .get(&name)
                .and_then(|tool| tool.schema.as_ref());
            let tool =
                HttpTool::new(&name, config, schema).map_err(|fault| survey.error(&place, fault));
            Some((name, tool.ok()?))
        };
        let http_tools = http_tools.into_iter().filter_map(http_tool).collect();
        let setup = Self {
            servers,
            http_tools,
            sandbox,
            secrets,
        };
        findings.extend(
            setup
                .check_names()
                .chain(setup.check_nesting())
                .chain(setup.check_undos(policy)),
        );
        setup
    }

    /// Whether a tool of this name would be one of ours.
    pub(crate) fn serves(&self, tool: &str) -> bool {
        self.http_tools.contains_key(tool)
            || self.sandbox.is_some() && builtin::Kind::named(tool).is_some()
            || self
                .servers
                .keys()
                .any(|server| names::own_name(server, tool).is_some())
    }

    /// A tool's name must say whose it is, or one server could pose as another.
    fn check_names(&self) -> impl Iterator<Item = Finding> {
        let servers = self
            .servers
            .keys()
            .map(|name| ("mcp", name, MAX_SERVER_NAME));
        let named = servers.chain(
            self.http_tools
                .keys()
                .map(|name| ("http_tools", name, MAX_TOOL_NAME)),
        );
        named.filter_map(|(section, name, most)| {
            let place = Place::of(section).key(name);
            if !(1..=most).contains(&name.len())
                || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
            {
                return Some(
                    place.error(format_args!("name it with 1 to {most} letters, digits, `_` and `-`")),
                );
            }
            let mut owners =
                self.servers.keys().map(String::as_str).chain(self.sandbox.iter().map(|_| builtin::OWNER));
            let is_taken = section == "mcp" && self.sandbox.is_some() && name == builtin::OWNER;
            let owner =
                owners.find(|owner| names::own_name(owner, name).is_some()).or(is_taken.then_some(name))?;
            Some(place.error(format_args!(
                "the tools of `{owner}` have names that start with `{owner}_`; rename one of the two"
            )))
        })
    }

    fn check_nesting(&self) -> Vec<Finding> {
        let own = self
            .sandbox
            .iter()
            .map(|sandbox| (Place::of("sandbox"), sandbox.confinement()));
        let servers = self.servers.iter().filter_map(|(name, server)| {
            Some((
                Place::of("mcp").key(name).key("sandbox"),
                server.sandbox.clone()?,
            ))
        });
        let all = Vec::from_iter(own.chain(servers));
        let writable = Vec::from_iter(
            all.iter()
                .filter_map(|(_, walls)| walls.folder().canonicalize().ok()),
        );
        all.iter()
            .filter_map(|(place, walls)| walls.check_nesting(place, &writable))
            .collect()
    }

    fn check_undos(&self, policy: &Document) -> impl Iterator<Item = Finding> {
        policy.tools.iter().filter_map(|(name, tool)| {
            let undo = &tool
                .undo
                .as_ref()
                .filter(|undo| !self.serves(&undo.tool))?
                .tool;
            let known = policy
                .tools
                .keys()
                .map(String::as_str)
                .filter(|tool| self.serves(tool));
            let remedy = remedy(undo, known, "serve it under [mcp] or [http_tools]");
            let message = format_args!(
                "Wardkey does not run `{undo}`, so it could not undo `{name}`; {remedy}"
            );
            Some(
                Place::of("tools")
                    .key(name)
                    .key("undo")
                    .finding(Severity::Mistake, message),
            )
        })
    }
}
