//! Reads and checks the config file's `[log]`.

use schemars::JsonSchema;
use serde::Deserialize;
use wardkey_evidence::checkpoint::NoteKey;
use wardkey_http::client::Address;
use wardkey_ledger::Workspace;
use wardkey_policy::{Finding, Place};

const MAX_WITNESSES: usize = 32;

/// The config file's `[log]`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "Log")]
pub struct Config {
    /// Serve the tiles, to anybody.
    publish: bool,
    /// Whose logs are published and witnessed. Absent: that of `default`.
    workspaces: Option<Vec<String>>,
    witnesses: Vec<WitnessConfig>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WitnessConfig {
    url: String,
    #[schemars(with = "String")]
    key: NoteKey,
}

/// The config file's `[log]`, checked and ready to use.
#[derive(Default)]
pub struct Setup {
    pub(crate) publish: bool,
    pub(crate) workspaces: Vec<Workspace>,
    pub(crate) witnesses: Vec<(NoteKey, Address)>,
}

impl Setup {
    /// Checks `config`, and adds what is wrong with it to `findings`.
    pub fn compile(config: Config, findings: &mut Vec<Finding>) -> Self {
        let place = Place::of("log");
        let mut setup = Self {
            publish: config.publish,
            ..Self::default()
        };
        for name in config
            .workspaces
            .unwrap_or_else(|| vec![Workspace::default().to_string()])
        {
            match name.parse() {
                Ok(workspace) => setup.workspaces.push(workspace),
                Err(fault) => findings.push(place.key("workspaces").error(fault)),
            }
        }
        for (at, WitnessConfig { url, key }) in config.witnesses.into_iter().enumerate() {
            let place = place.key("witnesses").index(at);
            if at == MAX_WITNESSES {
                findings
                    .push(place.error(format_args!("a log has at most {MAX_WITNESSES} witnesses")));
                continue;
            }
            if setup
                .witnesses
                .iter()
                .any(|(known, _)| known.key == key.key)
            {
                findings.push(
                    place
                        .key("key")
                        .error("another witness has this key; remove one of them"),
                );
                continue;
            }
            match Address::new(&url) {
                Ok(address) => setup
                    .witnesses
                    .push((key, address.join(&["add-checkpoint"]))),
                Err(fault) => findings.push(place.key("url").error(fault)),
            }
        }
        setup
    }
}
