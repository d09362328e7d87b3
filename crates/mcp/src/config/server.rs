//! The section `mcp.NAME`.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wardkey_http::client::Address;
use wardkey_policy::Place;

use super::sandbox::Confinement;
use super::text::{ConfigChecker, Text, Texts};
use super::{MAX_TIMEOUT_SECONDS, OAuthConfig, packages};
use crate::written_secrets::REMOVED;

const TIMEOUT_SECONDS: u32 = 300;

/// One tool server.
// What is serialised is what is pinned as its launch.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerConfig {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) command: Vec<Text>,
    #[serde(default, skip_serializing_if = "Texts::is_empty")]
    pub(crate) env: Texts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cwd: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sandbox: Option<Confinement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) url: Option<Text>,
    #[serde(default, skip_serializing_if = "Texts::is_empty")]
    pub(crate) headers: Texts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) oauth: Option<OAuthConfig>,
    /// The preset that declares the server's tools, such as `git@1`.
    #[serde(skip_serializing)]
    pub preset: Option<String>,
    #[serde(skip_serializing)]
    timeout_seconds: Option<u32>,
    /// The JSON of the keys above as they were written, but for any secret.
    #[serde(skip)]
    pub(crate) launch: String,
}

impl ServerConfig {
    pub(crate) fn compile(&mut self, place: &Place, checker: &mut ConfigChecker<'_>) {
        let written = serde_json::to_string(self).unwrap_or_default();
        let known = checker.secrets.len();
        self.check_shape(place, checker);
        let mut flag = String::new();
        for (index, text) in self.command.iter_mut().enumerate() {
            checker.text(&place.key("command").index(index), &flag, text);
            flag = text
                .plain()
                .filter(|word| word.starts_with('-'))
                .unwrap_or_default()
                .to_owned();
        }
        let words = Vec::from_iter(self.command.iter().map(|text| text.plain().unwrap_or("-")));
        if let Some(advice) = packages::unpinned(&words) {
            checker.findings.push(place.key("command").warning(advice));
        }
        checker.texts(&place.key("env"), &mut self.env);
        checker.headers(&place.key("headers"), &mut self.headers);
        if let Some(url) = &mut self.url {
            checker.text(&place.key("url"), "", url);
        }
        if let Some(oauth) = &mut self.oauth {
            oauth.compile(&place.key("oauth"), checker);
        }
        if let Some(sandbox) = &mut self.sandbox {
            sandbox.compile(&place.key("sandbox"), checker);
        }
        self.cwd = Some(checker.path(self.cwd.as_deref().unwrap_or(".".as_ref())));

        let spelled = checker.secrets.iter().skip(known).filter_map(Text::plain);
        self.launch = spelled.fold(written, |json, secret| {
            let quoted = serde_json::Value::from(secret).to_string();
            json.replace(quoted.get(1..quoted.len() - 1).unwrap_or(secret), REMOVED)
        });
    }

    fn check_shape(&self, place: &Place, checker: &mut ConfigChecker<'_>) {
        let has_url = self.url.is_some();
        if has_url != self.command.is_empty() {
            return checker.error(
                place,
                "give a server either a `command`, as a list of words, or a `url`",
            );
        }
        let has_authorization = self
            .headers
            .keys()
            .any(|name| name.eq_ignore_ascii_case("authorization"));
        let misplaced = [
            (
                "oauth",
                !has_url && self.oauth.is_some(),
                "only a server with a `url` takes OAuth",
            ),
            (
                "headers",
                has_authorization && self.oauth.is_some(),
                "OAuth sends its own `Authorization`; remove this one",
            ),
            (
                "env",
                has_url && !self.env.is_empty(),
                "a server with a `url` takes its secrets in `headers`",
            ),
            (
                "cwd",
                has_url && self.cwd.is_some(),
                "a server with a `url` has no folder; remove this",
            ),
            (
                "sandbox",
                has_url && self.sandbox.is_some(),
                "only a `command` can be confined; remove this",
            ),
            (
                "headers",
                !has_url && !self.headers.is_empty(),
                "a `command` takes its secrets in `env`",
            ),
            (
                "cwd",
                self.cwd.is_some() && self.sandbox.is_some(),
                "a confined server starts in its `folder`; remove this",
            ),
        ];
        for (key, _, message) in misplaced.into_iter().filter(|(_, is_so, _)| *is_so) {
            checker.error(&place.key(key), message);
        }
        if let Some(Err(fault)) = self.url.as_ref().and_then(Text::plain).map(Address::new) {
            checker.error(&place.key("url"), fault);
        }
        checker.range(
            &place.key("timeout_seconds"),
            self.timeout_seconds.unwrap_or(1),
            1..=MAX_TIMEOUT_SECONDS,
        );
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.unwrap_or(TIMEOUT_SECONDS).into())
    }
}
