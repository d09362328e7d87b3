//! A provider, and the request that goes to it.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;
use wardkey_http::client::{self, Address};
use wardkey_policy::{Finding, Place};
use wardkey_protocols::Protocol;
use wildmatch::WildMatch;

use super::prices;
use crate::{Failure, MAX_BODY_BYTES, Result};

const MAX_TIMEOUT_SECONDS: u64 = 3_600;
/// The client's headers that change what the provider does. Any other may hold its Wardkey key.
const FORWARDED: &[&str] = &["anthropic-version", "anthropic-beta", "openai-beta"];
/// The prefixes of the provider's headers that a client needs.
const RETURNED: &[&str] = &[
    "retry-after",
    "x-should-retry",
    "x-request-id",
    "request-id",
    "x-ratelimit-",
    "anthropic-ratelimit-",
];
/// The headers that say how a request travels, which no config may set.
const RESERVED: &[&str] = &[
    "host",
    "content-length",
    "transfer-encoding",
    "content-encoding",
    "accept-encoding",
];
const ANTHROPIC_VERSION: &str = "2023-06-01";

/// A provider as its user writes it.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UpstreamConfig {
    api: Api,
    url: String,
    key_env: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, HeaderText>,
    models: Option<Vec<String>>,
    timeout_seconds: Option<u64>,
}

/// The value of a header.
#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "write a text in quotes, or a secret as { env = \"NAME\" }, with an optional `prefix`"
)]
enum HeaderText {
    Plain(String),
    Secret {
        env: String,
        #[serde(default)]
        prefix: String,
    },
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Api {
    Openai,
    Anthropic,
}

/// A model provider that is ready to be called.
pub struct Upstream {
    /// The upstream's name in the config file.
    pub name: String,
    api: Api,
    base: Address,
    /// The headers from the config, with the provider's key. An error says what this process's
    /// environment lacks.
    headers: std::result::Result<HeaderMap, String>,
    /// The values in `headers` that came from the environment.
    secrets: Vec<String>,
    /// The globs of the models that it serves, each with its length without `*`.
    models: Vec<(usize, WildMatch)>,
    timeout: Duration,
    provider: OnceLock<Option<&'static str>>,
}

impl Upstream {
    pub(crate) fn new(name: String, config: UpstreamConfig) -> std::result::Result<Self, Finding> {
        let UpstreamConfig {
            api,
            url,
            key_env,
            headers,
            models,
            timeout_seconds,
        } = config;
        let place = Place::of("upstreams").key(&name);
        let timeout = timeout_seconds.unwrap_or(600);
        if !(1..=MAX_TIMEOUT_SECONDS).contains(&timeout) {
            return Err(place
                .key("timeout_seconds")
                .error(format_args!("use a number from 1 to {MAX_TIMEOUT_SECONDS}")));
        }
        let mut checked = Vec::new();
        if let Some(env) = key_env {
            client::check_variable(&env).map_err(|fault| place.key("key_env").error(fault))?;
            checked.push(match api {
                Api::Openai => (
                    header::AUTHORIZATION,
                    HeaderText::Secret {
                        env,
                        prefix: "Bearer ".to_owned(),
                    },
                ),
                Api::Anthropic => (
                    HeaderName::from_static("x-api-key"),
                    HeaderText::Secret {
                        env,
                        prefix: String::new(),
                    },
                ),
            });
        }
        for (name, text) in headers {
            let place = place.key("headers").key(&name);
            checked.push((
                check_header(&name, &text).map_err(|fault| place.error(fault))?,
                text,
            ));
        }
        let mut secrets = Vec::new();
        let headers = read_headers(checked, &mut secrets);
        let base = Address::new(&url).map_err(|fault| place.key("url").error(fault))?;
        // Anthropic's own clients take the base URL without its version, and others with it.
        let needs_version =
            api == Api::Anthropic && !base.url().path().trim_end_matches('/').ends_with("/v1");
        let models = models.unwrap_or_else(|| vec!["*".to_owned()]);
        Ok(Self {
            name,
            api,
            base: if needs_version {
                base.join(&["v1"])
            } else {
                base
            },
            headers,
            secrets,
            models: models
                .iter()
                .map(|glob| (glob.replace('*', "").len(), WildMatch::new(glob)))
                .collect(),
            timeout: Duration::from_secs(timeout),
            provider: OnceLock::new(),
        })
    }

    /// Why the upstream cannot be called, if it cannot.
    pub(crate) fn fault(&self) -> Option<&String> {
        self.headers.as_ref().err()
    }

    /// The price list's name for this provider, if the upstream's address tells it.
    pub(crate) fn provider(&self) -> Option<&'static str> {
        *self
            .provider
            .get_or_init(|| prices::provider_at(self.base.url().as_str()))
    }

    /// The protocol in which a judge at this upstream is asked.
    pub(crate) fn plainest_protocol(&self) -> Protocol {
        if self.api == Api::Anthropic {
            Protocol::Messages
        } else {
            Protocol::Chat
        }
    }

    /// How closely the upstream's globs name `model`, if it serves that model in `protocol`.
    pub(crate) fn fit(&self, protocol: Option<Protocol>, model: &str) -> Option<usize> {
        let speaks = protocol.is_none_or(|protocol| self.speaks(protocol));
        self.models
            .iter()
            .filter(|(_, glob)| speaks && glob.matches(model))
            .map(|(length, _)| *length)
            .max()
    }

    /// Whether the upstream's API has `protocol`.
    pub fn speaks(&self, protocol: Protocol) -> bool {
        (protocol == Protocol::Messages) == (self.api == Api::Anthropic)
    }

    pub(crate) fn post(
        &self,
        path: &[&str],
        given: &HeaderMap,
        body: String,
    ) -> Result<reqwest::RequestBuilder> {
        Ok(self
            .base
            .join(path)
            .post()
            .headers(self.headers(given)?)
            .timeout(self.timeout)
            .body(body))
    }

    /// Builds a GET of `path`, below the base URL, for a client that has `given` its headers.
    pub fn get(&self, path: &[&str], given: &HeaderMap) -> Result<reqwest::RequestBuilder> {
        Ok(self
            .base
            .join(path)
            .request(Method::GET)
            .headers(self.headers(given)?))
    }

    /// The headers for a request whose client has `given` its own. The config's headers replace the
    /// client's, but add to a list of betas.
    fn headers(&self, given: &HeaderMap) -> Result<HeaderMap> {
        let misconfigured =
            |fault| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "misconfigured", fault);
        let mut headers = pick(given, |name| FORWARDED.contains(&name));
        for (name, value) in self.headers.as_ref().map_err(misconfigured)? {
            if name.as_str().ends_with("-beta") {
                add_beta(&mut headers, name.clone(), value.as_bytes());
            } else {
                headers.insert(name, value.clone());
            }
        }
        if self.api == Api::Anthropic {
            headers
                .entry("anthropic-version")
                .or_insert(HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        Ok(headers)
    }

    /// The error for the client when a request to the upstream has failed or timed out.
    pub fn failure(&self, error: &reqwest::Error) -> Failure {
        if error.is_timeout() && !error.is_connect() {
            let message = format_args!(
                "the upstream `{}` took more than {} s",
                self.name,
                self.timeout.as_secs()
            );
            return Failure::new(StatusCode::GATEWAY_TIMEOUT, "upstream_timeout", message);
        }
        Failure::upstream(format_args!(
            "the upstream `{}` failed: {}",
            self.name,
            client::describe(error)
        ))
    }

    /// The provider's refusal, as its client gets it.
    pub async fn refusal(&self, response: reqwest::Response) -> Result<Refusal> {
        let status = response.status();
        if status.is_redirection() {
            return Err(Failure::upstream(format_args!(
                "the upstream `{}` redirects; give it its final `url`",
                self.name
            )));
        }
        let mut headers = returned(response.headers());
        headers.extend(pick(response.headers(), |name| {
            name == header::CONTENT_TYPE
        }));
        let body = client::body(response, MAX_BODY_BYTES)
            .await
            .map_err(Failure::upstream)?;
        Ok(Refusal {
            status,
            headers,
            body: self.without_key(&String::from_utf8_lossy(&body)),
        })
    }

    /// Removes the upstream's secrets from `text`, since an error about a key may quote it.
    pub fn without_key(&self, text: &str) -> String {
        let keys = self.secrets.iter().filter(|key| key.len() >= 8);
        keys.fold(text.to_owned(), |text, key| {
            text.replace(key, "[the provider's key]")
        })
    }
}

fn check_header(name: &str, text: &HeaderText) -> std::result::Result<HeaderName, &'static str> {
    let name =
        HeaderName::try_from(name).map_err(|_| "name a header with letters, digits and `-`")?;
    if RESERVED.contains(&name.as_str()) {
        return Err("the gateway sets this header itself; leave it out");
    }
    let written = match text {
        HeaderText::Plain(written) => written,
        HeaderText::Secret { env, prefix } => {
            client::check_variable(env)?;
            prefix
        }
    };
    HeaderValue::try_from(written).map_err(|_| "a header's value is one line of text")?;
    Ok(name)
}

/// Reads each secret from the environment, and adds it to `secrets`.
fn read_headers(
    texts: Vec<(HeaderName, HeaderText)>,
    secrets: &mut Vec<String>,
) -> std::result::Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (name, text) in texts {
        let text = match text {
            HeaderText::Plain(text) => text,
            HeaderText::Secret { env, prefix } => {
                let secret = client::secret(&env)?;
                secrets.push(secret.clone());
                prefix + &secret
            }
        };
        let mut value = HeaderValue::try_from(text).map_err(|_| {
            format!(
                "the variable for the header {name} has more than one line; set it to the key alone"
            )
        })?;
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

/// Adds to the list of betas in the header `name`. Some providers read only one such header.
pub fn add_beta(headers: &mut HeaderMap, name: HeaderName, beta: &[u8]) {
    let all = Vec::from_iter(
        headers
            .get_all(&name)
            .iter()
            .map(HeaderValue::as_bytes)
            .chain([beta]),
    );
    if let Ok(value) = HeaderValue::from_bytes(&all.join(&b',')) {
        headers.insert(name, value);
    }
}

/// A provider's error response, which is passed on to the client.
pub struct Refusal {
    /// The provider's HTTP status.
    pub status: StatusCode,
    headers: HeaderMap,
    /// The provider's body, with the upstream's secrets removed.
    pub body: String,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, self.headers, self.body).into_response()
    }
}

/// The provider's headers that go on to the client.
pub fn returned(headers: &HeaderMap) -> HeaderMap {
    pick(headers, |name| {
        RETURNED.iter().any(|start| name.starts_with(start))
    })
}

fn pick(headers: &HeaderMap, keep: impl Fn(&str) -> bool) -> HeaderMap {
    headers
        .iter()
        .filter(|(name, _)| keep(name.as_str()))
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
