//! Config values that may be secrets, and the checks that the gateway's sections share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use reqwest::header::HeaderName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wardkey_http::client;
use wardkey_policy::{Finding, Place};

use crate::written_secrets;

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "write a text in quotes, or a secret as { env = \"NAME\" } or { file = \"PATH\" }, with an optional `prefix`"
)]
pub(crate) enum Text {
    Plain(String),
    Env(FromEnv),
    File(FromFile),
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FromEnv {
    pub(crate) env: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) prefix: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FromFile {
    pub(crate) file: PathBuf,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) prefix: String,
}

impl Text {
    pub(crate) fn plain(&self) -> Option<&str> {
        if let Self::Plain(text) = self {
            Some(text)
        } else {
            None
        }
    }
}

/// Variables, headers or parameters, by name.
pub(crate) type Texts = BTreeMap<String, Text>;

/// Checks the values of the config's sections, and collects the findings and the secrets.
pub(crate) struct ConfigChecker<'a> {
    /// The folder of the config file.
    pub(crate) base: &'a Path,
    pub(crate) findings: &'a mut Vec<Finding>,
    /// Every secret that the checked values name or spell out.
    pub(crate) secrets: &'a mut Vec<Text>,
}

impl ConfigChecker<'_> {
    /// Checks a text, and makes its path absolute.
    pub(crate) fn text(&mut self, place: &Place, name: &str, text: &mut Text) {
        match text {
            Text::Plain(plain) => {
                let written = written_secrets(name, plain);
                if !written.is_empty() {
                    self.findings.push(place.warning(
                        "this looks like a secret; keep it out of this file, with { env = \"NAME\" } or { file = \"PATH\" }",
                    ));
                }
                self.secrets.extend(written.into_iter().map(Text::Plain));
                return;
            }
            Text::Env(from) => {
                if let Err(fault) = client::check_variable(&from.env) {
                    self.findings.push(place.error(fault));
                }
            }
            Text::File(from) => from.file = self.path(&from.file),
        }
        self.secrets.push(text.clone());
    }

    pub(crate) fn texts(&mut self, place: &Place, texts: &mut Texts) {
        for (name, text) in texts {
            self.text(&place.key(name), name, text);
        }
    }

    pub(crate) fn headers(&mut self, place: &Place, headers: &mut Texts) {
        for name in headers.keys() {
            self.header_name(&place.key(name), name);
        }
        self.texts(place, headers);
    }

    pub(crate) fn header_name(&mut self, place: &Place, name: &str) {
        if HeaderName::try_from(name).is_err() {
            self.error(place, "name a header with letters, digits and `-`");
        }
    }

    /// Resolves a path that is relative to the config file, or starts with `~`.
    pub(crate) fn path(&self, path: &Path) -> PathBuf {
        let in_home = path
            .strip_prefix("~")
            .ok()
            .zip(std::env::home_dir())
            .map(|(rest, home)| home.join(rest));
        in_home
            .unwrap_or_else(|| self.base.join(path))
            .components()
            .collect()
    }

    pub(crate) fn range(
        &mut self,
        place: &Place,
        value: u32,
        range: std::ops::RangeInclusive<u32>,
    ) {
        if !range.contains(&value) {
            self.error(
                place,
                format_args!("use a number from {} to {}", range.start(), range.end()),
            );
        }
    }

    pub(crate) fn error(&mut self, place: &Place, message: impl std::fmt::Display) {
        self.findings.push(place.error(message));
    }
}
