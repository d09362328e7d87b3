//! The section `sandbox`, and the key of that name in a server's section.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wardkey_policy::document::{Document, Rule};
use wardkey_policy::{Finding, Place};
use wardkey_sandbox::{Environment, Host, Jail, JailConfig, Limits, Proxy};
use wildmatch::WildMatch;

use super::MAX_TIMEOUT_SECONDS;
use super::text::ConfigChecker;

const MEMORY_MB: u32 = 1_024;
const TIMEOUT_SECONDS: u32 = 30;
const OUTPUT_KB: u32 = 64;
const DISK_MB: u32 = 10_240;

/// The built-in shell and file tools.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SandboxConfig {
    folder: PathBuf,
    #[serde(default)]
    read: Vec<PathBuf>,
    memory_mb: Option<u32>,
    timeout_seconds: Option<u32>,
    output_kb: Option<u32>,
    disk_mb: Option<u32>,
    /// The hosts that commands may reach, through a proxy.
    #[serde(default)]
    pub(crate) hosts: Vec<String>,
    /// No secrets: a command could spell one in any way it likes.
    #[serde(default)]
    env: BTreeMap<String, String>,
}

/// The walls around a server.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Confinement {
    folder: PathBuf,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    read: Vec<PathBuf>,
    #[serde(default)]
    network: bool,
    #[serde(skip_serializing)]
    memory_mb: Option<u32>,
}

impl SandboxConfig {
    pub(crate) fn compile(&mut self, place: &Place, checker: &mut ConfigChecker<'_>) {
        checker.range(
            &place.key("timeout_seconds"),
            self.timeout_seconds.unwrap_or(1),
            1..=MAX_TIMEOUT_SECONDS,
        );
        checker.range(
            &place.key("output_kb"),
            self.output_kb.unwrap_or(1),
            1..=1_024,
        );
        checker.range(
            &place.key("disk_mb"),
            self.disk_mb.unwrap_or(1),
            1..=u32::MAX,
        );
        for (index, host) in self.hosts.iter().enumerate() {
            if let Err(fault) = host.parse::<Host>() {
                checker.error(&place.key("hosts").index(index), fault);
            }
        }
        let mut confinement = self.confinement();
        confinement.compile(place, checker);
        self.folder = confinement.folder;
        self.read = confinement.read;
    }

    pub(crate) fn confinement(&self) -> Confinement {
        Confinement {
            folder: self.folder.clone(),
            read: self.read.clone(),
            network: false,
            memory_mb: self.memory_mb,
        }
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits {
            time: Duration::from_secs(self.timeout_seconds.unwrap_or(TIMEOUT_SECONDS).into()),
            output_bytes: (self.output_kb.unwrap_or(OUTPUT_KB) as usize) << 10,
            disk_mb: self.disk_mb.unwrap_or(DISK_MB),
        }
    }

    /// The variables of a command. A command's own servers on loopback are reached without the proxy.
    pub(crate) fn environment(&self) -> Environment {
        let mut env = Environment::new();
        if !self.hosts.is_empty() {
            let is_own = |name: &&str| {
                self.hosts
                    .iter()
                    .all(|host| host.split(':').next() != Some(name))
            };
            let own = Vec::from_iter(["localhost", "127.0.0.1", "::1"].into_iter().filter(is_own))
                .join(",");
            env.extend(["no_proxy", "NO_PROXY"].map(|name| (name.into(), own.clone().into())));
        }
        env.extend(
            self.env
                .iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
        env
    }

    /// Builds the jail, with the proxy that must run for as long as it is used, if it has `hosts`.
    pub(crate) async fn jail(&self, secret: Vec<PathBuf>) -> Result<(Jail, Option<Proxy>), String> {
        let hosts = self.hosts.iter().map(|host| host.parse());
        let hosts = hosts.collect::<Result<Vec<Host>, _>>()?;
        let proxy = (!hosts.is_empty()).then(|| Proxy::start(hosts)).transpose();
        let proxy = proxy.map_err(|error| format!("the sandbox's proxy cannot start: {error}"))?;
        let jail = self.confinement().jail(secret, proxy.as_ref()).await?;
        Ok((jail, proxy))
    }

    /// Warns of each rule that lets a model which has read untrusted text use the `hosts` unasked.
    pub(crate) fn check_waivers(&self, policy: &Document) -> Vec<Finding> {
        let is_waiver = |rule: &Rule| {
            !rule.waive.is_empty()
                && rule
                    .tools
                    .iter()
                    .any(|glob| WildMatch::new(glob).matches("sandbox_shell"))
        };
        let waivers = policy
            .rules
            .iter()
            .filter(|rule| !self.hosts.is_empty() && is_waiver(rule));
        let warning = |rule: &Rule| {
            Place::of("sandbox").key("hosts").warning(format_args!(
                "commands can send the folder's files to these hosts, and the rule `{}` waives a label for them; \
                 limit that rule with `when`, or remove its `waive`",
                rule.id
            ))
        };
        waivers
            .filter(|rule| rule.when.is_none())
            .map(warning)
            .collect()
    }
}

impl Confinement {
    /// Checks the section, and makes its paths absolute. What this machine lacks is only a warning,
    /// since the file may be meant for another machine.
    pub(crate) fn compile(&mut self, place: &Place, checker: &mut ConfigChecker<'_>) {
        checker.range(
            &place.key("memory_mb"),
            self.memory_mb.unwrap_or(MEMORY_MB),
            16..=1 << 20,
        );
        self.folder = checker.path(&self.folder);
        self.read = self.read.iter().map(|path| checker.path(path)).collect();
        if checker.base.starts_with(&self.folder) {
            let message = "this folder holds the config file, which the sandbox must not see; give it a folder of its own";
            return checker.error(&place.key("folder"), message);
        }
        if let Err(fault) = Jail::new(&self.walls(Vec::new())) {
            checker.findings.push(place.key("folder").warning(fault));
        }
    }

    /// Builds the jail, and makes sure that it isolates on this machine.
    pub(crate) async fn jail(
        &self,
        secret: Vec<PathBuf>,
        proxy: Option<&Proxy>,
    ) -> Result<Jail, String> {
        let jail = Jail::new(&JailConfig {
            proxy: proxy.map(Proxy::socket),
            ..self.walls(secret)
        })?;
        jail.probe().await?;
        Ok(jail)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Reports a path that leads through one of the `writable` folders of the sandboxes. A link
    /// left there could make such a path lead anywhere.
    pub(crate) fn check_nesting(&self, place: &Place, writable: &[PathBuf]) -> Option<Finding> {
        let is_exposed = |path: &&PathBuf| {
            let real = path.canonicalize().ok();
            let mut ancestors = path
                .ancestors()
                .skip(1)
                .chain(real.iter().filter_map(|real| real.parent()));
            ancestors.any(|outer| {
                outer
                    .canonicalize()
                    .is_ok_and(|outer| writable.iter().any(|folder| outer.starts_with(folder)))
            })
        };
        let path = self
            .read
            .iter()
            .chain([&self.folder])
            .find(is_exposed)?
            .display();
        Some(place.error(format_args!(
            "{path} lies in a sandbox's folder, where a command could replace it with a link; move it out"
        )))
    }

    fn walls(&self, secret: Vec<PathBuf>) -> JailConfig {
        let Self {
            folder,
            read,
            network,
            memory_mb,
        } = self.clone();
        let private = Vec::from_iter(std::env::home_dir());
        JailConfig {
            folder,
            read,
            network,
            proxy: None,
            memory_mb: memory_mb.unwrap_or(MEMORY_MB),
            secret,
            private,
        }
    }
}
