//! The section `http_tools.NAME`.

use std::time::Duration;

use reqwest::Method;
use schemars::JsonSchema;
use serde::Deserialize;
use wardkey_http::client::Address;
use wardkey_policy::Place;

use super::MAX_TIMEOUT_SECONDS;
use super::text::{ConfigChecker, Text, Texts};

const TIMEOUT_SECONDS: u32 = 30;

/// One request to a plain HTTP API, as a tool. Its schema is that of its entry under `tools`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpToolConfig {
    pub(crate) description: String,
    method: String,
    pub(crate) url: String,
    #[serde(default)]
    pub(crate) headers: Texts,
    #[serde(default)]
    pub(crate) query: Texts,
    #[serde(default)]
    pub(crate) body: Encoding,
    idempotency_header: Option<String>,
    timeout_seconds: Option<u32>,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Encoding {
    #[default]
    Json,
    Form,
}

impl HttpToolConfig {
    pub(crate) fn compile(&mut self, place: &Place, checker: &mut ConfigChecker<'_>) {
        if self.method().is_none() {
            checker.error(&place.key("method"), "use GET, POST, PUT, PATCH or DELETE");
        }
        if let Err(fault) = self.check_url() {
            checker.error(&place.key("url"), fault);
        }
        checker.text(&place.key("url"), "", &mut Text::Plain(self.url.clone()));
        checker.headers(&place.key("headers"), &mut self.headers);
        checker.texts(&place.key("query"), &mut self.query);
        checker.header_name(&place.key("idempotency_header"), self.idempotency_header());
        checker.range(
            &place.key("timeout_seconds"),
            self.timeout_seconds.unwrap_or(1),
            1..=MAX_TIMEOUT_SECONDS,
        );
    }

    fn check_url(&self) -> Result<(), String> {
        let fixed = self.url.split('{').next().unwrap_or_default();
        let has_path = fixed
            .split_once("://")
            .is_some_and(|(_, rest)| rest.trim_start_matches('/').contains(['/', '?']));
        if fixed != self.url && !has_path {
            return Err(
                "the host must be fixed; put an {argument} only in the path or the query"
                    .to_owned(),
            );
        }
        let is_named = |name: &str| !name.is_empty() && !name.contains(['/', '?', '&']);
        let braces = self.url.matches(['{', '}']).count();
        if self.url.contains('#')
            || braces != 2 * self.placeholders().count()
            || !self.placeholders().all(is_named)
        {
            return Err(
                "write it like https://api.example.com/orders/{id}, with each brace closed and no `#`"
                    .to_owned(),
            );
        }
        Address::new(fixed).map(drop)
    }

    /// The arguments that go into the URL.
    pub(crate) fn placeholders(&self) -> impl Iterator<Item = &str> {
        self.url
            .split('{')
            .skip(1)
            .filter_map(|rest| Some(rest.split_once('}')?.0))
    }

    pub(crate) fn method(&self) -> Option<Method> {
        let all = [
            Method::GET,
            Method::POST,
            Method::PUT,
            Method::PATCH,
            Method::DELETE,
        ];
        all.into_iter()
            .find(|method| method.as_str().eq_ignore_ascii_case(&self.method))
    }

    pub(crate) fn idempotency_header(&self) -> &str {
        self.idempotency_header
            .as_deref()
            .unwrap_or("Idempotency-Key")
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout_seconds.unwrap_or(TIMEOUT_SECONDS).into())
    }
}
