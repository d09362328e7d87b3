//! The section `sandbox`, and the key of that name in a server's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wardkey_policy::{Finding, Place};
use wardkey_sandbox::{Jail, Limits, Walls};

use super::MAX_TIMEOUT_SECONDS;
use super::text::Survey;

const MEMORY_MB: u32 = 1_024;
const TIMEOUT_SECONDS: u32 = 30;
const OUTPUT_KB: u32 = 64;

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
    /// No secrets: a command could spell one in any way it likes.
    #[serde(default)]
    pub(crate) env: BTreeMap<String, String>,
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
    pub(crate) fn compile(&mut self, place: &Place, survey: &mut Survey<'_>) {
        survey.range(
            &place.key("timeout_seconds"),
            self.timeout_seconds.unwrap_or(1),
            1..=MAX_TIMEOUT_SECONDS,
        );
        survey.range(
            &place.key("output_kb"),
            self.output_kb.unwrap_or(1),
            1..=1_024,
        );
        let mut confinement = self.confinement();
        confinement.compile(place, survey);
        (self.folder, self.read) = (confinement.folder, confinement.read);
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
        }
    }
}

impl Confinement {
    /// What this machine lacks is only a warning, since the file may be meant for another.
    pub(crate) fn compile(&mut self, place: &Place, survey: &mut Survey<'_>) {
        survey.range(
            &place.key("memory_mb"),
            self.memory_mb.unwrap_or(MEMORY_MB),
            16..=1 << 20,
        );
        self.folder = survey.path(&self.folder);
        self.read = self.read.iter().map(|path| survey.path(path)).collect();
        if survey.base.starts_with(&self.folder) {
            let message = "this folder holds the config file, which the sandbox must not see; give it a folder of its own";
            return survey.error(&place.key("folder"), message);
        }
        let fault = Jail::new(&self.walls(Vec::new())).err();
        survey
            .findings
            .extend(fault.map(|fault| place.key("folder").warning(fault)));
    }

    /// Builds the walls, and makes sure that they hold on this machine.
    pub(crate) async fn jail(&self, secret: Vec<PathBuf>) -> Result<Jail, String> {
        let jail = Jail::new(&self.walls(secret))?;
        jail.probe().await.map(|()| jail)
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// A path that leads through a sandbox's folder can be made to lead anywhere, by a link left there.
    pub(crate) fn check_nesting(&self, place: &Place, writable: &[PathBuf]) -> Option<Finding> {
        let is_exposed = |path: &&PathBuf| {
            let real = path.canonicalize().ok();
            let mut way = path
                .ancestors()
                .skip(1)
                .chain(real.iter().filter_map(|real| real.parent()));
            way.any(|outer| {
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

    fn walls(&self, secret: Vec<PathBuf>) -> Walls {
        let Self {
            folder,
            read,
            network,
            memory_mb,
        } = self.clone();
        let private = Vec::from_iter(std::env::home_dir());
        Walls {
            folder,
            read,
            network,
            memory_mb: memory_mb.unwrap_or(MEMORY_MB),
            secret,
            private,
        }
    }
}
