//! Compiles the config's sections into the tools that the gateway serves.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};
use wardkey_policy::document::{Document, Rule};
use wardkey_policy::{Finding, Place, Severity, remedy};

use crate::config::http_tool::HttpToolConfig;
use crate::config::sandbox::SandboxConfig;
use crate::config::server::ServerConfig;
use crate::config::text::{ConfigChecker, Text};
use crate::names;
use crate::tools::{HttpTool, builtin};

const MAX_SERVERS: usize = 256;

/// Providers allow a tool's name 64 characters, and some clients put their own prefix before ours.
const MAX_SERVER_NAME: usize = 32;

const MAX_TOOL_NAME: usize = 64;

/// The gateway's sections of the config file.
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
    /// Every secret that the config names, and as plain texts the secrets that it spells out.
    pub(crate) secrets: Vec<Text>,
}

impl Config {
    /// The default policy entries of the tools that these sections bring. The file may override
    /// them.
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
            .chain(self.sandbox.iter().flat_map(builtin::catalogue))
            .collect()
    }

    /// The policy rules that these sections bring.
    pub fn rules(&self) -> impl Iterator<Item = Rule> {
        self.sandbox.iter().map(|_| builtin::restore_rule())
    }
}

impl Setup {
    /// Compiles a config from a file in the folder `base`, with that file's policy. It is usable
    /// only if none of the `findings` is an error.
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
        let mut checker = ConfigChecker {
            base,
            findings,
            secrets: &mut secrets,
        };
        if servers.len() > MAX_SERVERS {
            checker.error(
                &Place::of("mcp"),
                format_args!("name at most {MAX_SERVERS} servers"),
            );
        }
        for (name, server) in &mut servers {
            server.compile(&Place::of("mcp").key(name), &mut checker);
        }
        if let Some(sandbox) = &mut sandbox {
            sandbox.compile(&Place::of("sandbox"), &mut checker);
        }
        let mut compiled_tools = BTreeMap::new();
        for (name, mut config) in http_tools {
            let place = Place::of("http_tools").key(&name);
            config.compile(&place, &mut checker);
            let schema = policy
                .tools
                .get(&name)
                .and_then(|tool| tool.schema.as_ref());
            match HttpTool::new(&name, config, schema) {
                Ok(tool) => {
                    compiled_tools.insert(name, tool);
                }
                Err(fault) => checker.error(&place, fault),
            }
        }
        let setup = Self {
            servers,
            http_tools: compiled_tools,
            sandbox,
            secrets,
        };
        findings.extend(
            setup
                .check_names()
                .chain(setup.check_nesting())
                .chain(
                    setup
                        .sandbox
                        .iter()
                        .flat_map(|sandbox| sandbox.check_waivers(policy)),
                )
                .chain(setup.check_undos(policy)),
        );
        setup
    }

    /// Whether the gateway would be the one to run a tool of this name.
    pub(crate) fn serves(&self, tool: &str) -> bool {
        self.http_tools.contains_key(tool)
            || self.sandbox.is_some() && builtin::Kind::named(tool).is_some()
            || self
                .servers
                .keys()
                .any(|server| names::own_name(server, tool).is_some())
    }

    /// Checks that each name is well formed and shows whose tool it is. Otherwise one server could
    /// pose as another.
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

    /// Checks that no sandbox is given a path that leads through a sandbox's writable folder.
    fn check_nesting(&self) -> Vec<Finding> {
        let builtin_sandbox = self
            .sandbox
            .iter()
            .map(|sandbox| (Place::of("sandbox"), sandbox.confinement()));
        let servers = self.servers.iter().filter_map(|(name, server)| {
            Some((
                Place::of("mcp").key(name).key("sandbox"),
                server.sandbox.clone()?,
            ))
        });
        let all = Vec::from_iter(builtin_sandbox.chain(servers));
        let writable = Vec::from_iter(
            all.iter()
                .filter_map(|(_, confinement)| confinement.folder().canonicalize().ok()),
        );
        all.iter()
            .filter_map(|(place, confinement)| confinement.check_nesting(place, &writable))
            .collect()
    }

    /// Checks that the gateway runs each tool that the policy names as an undo.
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
