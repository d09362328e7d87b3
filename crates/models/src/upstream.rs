//! A provider, and the request that goes to it.

use std::sync::OnceLock;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;
use wardkey_policy::{Finding, Place};
use wardkey_wire::http::{self, Address};
use wildmatch::WildMatch;

use crate::{Failure, MAX_BODY_BYTES, Protocol, Result, prices};

const MAX_TIMEOUT_SECONDS: u64 = 3_600;
/// The client's headers that change what the provider does. Any other may hold its Wardkey key.
const FORWARDED: &[&str] = &["anthropic-version", "anthropic-beta", "openai-beta"];
/// How the headers start that a client needs from the provider.
const RETURNED: &[&str] =
    &["retry-after", "x-should-retry", "x-request-id", "request-id", "x-ratelimit-", "anthropic-ratelimit-"];
const ANTHROPIC_VERSION: &str = "2023-06-01";

/// A provider as its user writes it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpstreamConfig {
    api: Api,
    url: String,
    key_env: Option<String>,
    models: Option<Vec<String>>,
    timeout_seconds: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Api {
    Openai,
    Anthropic,
}

pub(crate) struct Upstream {
    pub(crate) name: String,
    api: Api,
    base: Address,
    /// `None` if it needs none.
    key: Option<std::result::Result<String, String>>,
    models: Vec<(usize, WildMatch)>,
    timeout: Duration,
    provider: OnceLock<Option<&'static str>>,
}

impl Upstream {
    pub(crate) fn new(name: String, config: UpstreamConfig) -> std::result::Result<Self, Finding> {
        let UpstreamConfig { api, url, key_env, models, timeout_seconds } = config;
        let (place, timeout) = (Place::of("upstreams").key(&name), timeout_seconds.unwrap_or(600));
        if !(1..=MAX_TIMEOUT_SECONDS).contains(&timeout) {
            return Err(place
                .key("timeout_seconds")
                .error(format_args!("use a number from 1 to {MAX_TIMEOUT_SECONDS}")));
        }
        key_env
            .as_deref()
            .map_or(Ok(()), http::check_variable)
            .map_err(|fault| place.key("key_env").error(fault))?;
        let base = Address::new(&url).map_err(|fault| place.key("url").error(fault))?;
        // Anthropic's own clients take the base URL without its version, and others with it.
        let needs_version =
            api == Api::Anthropic && !base.url().path().trim_end_matches('/').ends_with("/v1");
        let models = models.unwrap_or_else(|| vec!["*".to_owned()]);
        Ok(Self {
            name,
            api,
            base: if needs_version { base.join(&["v1"]) } else { base },
            key: key_env.as_deref().map(http::secret),
            models: models.iter().map(|glob| (glob.replace('*', "").len(), WildMatch::new(glob))).collect(),
            timeout: Duration::from_secs(timeout),
            provider: OnceLock::new(),
        })
    }

    /// Why it cannot be called, if it cannot.
    pub(crate) fn fault(&self) -> Option<&String> {
        self.key.as_ref()?.as_ref().err()
    }

    /// Whose prices it has, if its address says so.
    pub(crate) fn provider(&self) -> Option<&'static str> {
        *self.provider.get_or_init(|| prices::provider_at(self.base.url().as_str()))
    }

    /// The one that its judges are asked in.
    pub(crate) fn plainest_protocol(&self) -> Protocol {
        if self.api == Api::Anthropic { Protocol::Messages } else { Protocol::Chat }
    }

    /// How closely it names `model`, if it serves that in `protocol`.
    pub(crate) fn fit(&self, protocol: Option<Protocol>, model: &str) -> Option<usize> {
        let speaks =
            protocol.is_none_or(|protocol| (protocol == Protocol::Messages) == (self.api == Api::Anthropic));
        self.models.iter().filter(|(_, glob)| speaks && glob.matches(model)).map(|(length, _)| *length).max()
    }

    pub(crate) fn request(
        &self,
        protocol: Protocol,
        given: &HeaderMap,
        body: String,
    ) -> Result<reqwest::RequestBuilder> {
        let path: &[&str] = match protocol {
            Protocol::Chat => &["chat", "completions"],
            Protocol::Responses => &["responses"],
            Protocol::Messages => &["messages"],
        };
        let mut headers = pick(given, |name| FORWARDED.contains(&name));
        if self.api == Api::Anthropic {
            headers.entry("anthropic-version").or_insert(HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        let request = self.base.join(path).post().headers(headers).timeout(self.timeout).body(body);
        match (&self.key, self.api) {
            (Some(Err(fault)), _) => {
                Err(Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "misconfigured", fault))
            }
            (Some(Ok(key)), Api::Openai) => Ok(request.bearer_auth(key)),
            (Some(Ok(key)), Api::Anthropic) => Ok(request.header("x-api-key", key)),
            (None, _) => Ok(request),
        }
    }

    pub(crate) fn failure(&self, error: &reqwest::Error) -> Failure {
        if error.is_timeout() && !error.is_connect() {
            let message =
                format_args!("the upstream `{}` took more than {} s", self.name, self.timeout.as_secs());
            return Failure::new(StatusCode::GATEWAY_TIMEOUT, "upstream_timeout", message);
        }
        Failure::upstream(format_args!("the upstream `{}` failed: {}", self.name, http::describe(error)))
    }

    /// The provider's refusal, as its client gets it.
    pub(crate) async fn refusal(&self, response: reqwest::Response) -> Result<Refusal> {
        let status = response.status();
        if status.is_redirection() {
            return Err(Failure::upstream(format_args!(
                "the upstream `{}` redirects; give it its final `url`",
                self.name
            )));
        }
        let mut headers = returned(response.headers());
        headers.extend(pick(response.headers(), |name| name == header::CONTENT_TYPE));
        let body = http::body(response, MAX_BODY_BYTES).await.map_err(Failure::upstream)?;
        Ok(Refusal { status, headers, body: self.without_key(&String::from_utf8_lossy(&body)) })
    }

    /// An error about a key may quote it.
    pub(crate) fn without_key(&self, text: &str) -> String {
        match &self.key {
            Some(Ok(key)) if key.len() >= 8 => text.replace(key, "[the provider's key]"),
            _ => text.to_owned(),
        }
    }
}

pub(crate) struct Refusal {
    pub(crate) status: StatusCode,
    headers: HeaderMap,
    pub(crate) body: String,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, self.headers, self.body).into_response()
    }
}

/// The provider's headers that go on to the client.
pub(crate) fn returned(headers: &HeaderMap) -> HeaderMap {
    pick(headers, |name| RETURNED.iter().any(|start| name.starts_with(start)))
}

fn pick(headers: &HeaderMap, keep: impl Fn(&str) -> bool) -> HeaderMap {
    headers
        .iter()
        .filter(|(name, _)| keep(name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
