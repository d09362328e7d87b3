//! The HTTP client by which commands call a running server.

use std::fmt;
use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Context;
use anyhow::{anyhow, bail, ensure};
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::{Method, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::api::problem::Problem;

/// How long to wait for an answer's head, and then for each read of its body.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: u64 = 64 << 20;

/// A failure that may pass: the server is down, busy or out of reach.
#[derive(Debug)]
pub(crate) struct Unanswered(pub(crate) String);

impl fmt::Display for Unanswered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unanswered {}

/// A blocking client for one server, with one key.
#[derive(Clone)]
pub(crate) struct Client {
    http: reqwest::blocking::Client,
    base: Url,
    authorization: HeaderValue,
}

impl Client {
    /// Makes a client from `WARDKEY_URL` and `WARDKEY_KEY`. The key comes from the environment
    /// alone, since other users can read a command line.
    pub(crate) fn from_env() -> anyhow::Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let key = variable("WARDKEY_KEY").context(
            "set WARDKEY_KEY to a key, as with: export WARDKEY_KEY=$(wardkey admin-key)",
        )?;
        Self::new(
            &variable("WARDKEY_URL")
                .unwrap_or_else(|| format!("http://{}", crate::defaults::DEFAULT_ADDRESS)),
            &key,
        )
    }

    /// Makes a client for `url`, which must use HTTPS unless it is on loopback.
    pub(crate) fn new(url: &str, key: &str) -> anyhow::Result<Self> {
        let base = Url::parse(url)
            .ok()
            .filter(|url| url.has_host() && url.username().is_empty() && url.password().is_none());
        let base = base
            .context("WARDKEY_URL must be like https://wardkey.example.com, with no user name")?;
        let host = base.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback =
            host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        let is_secure = base.scheme() == "https";
        ensure!(
            is_secure || base.scheme() == "http" && is_loopback,
            "WARDKEY_URL must use https unless it is on loopback, or the key would travel in the clear"
        );

        let mut http = reqwest::blocking::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(TIMEOUT);
        if !is_secure {
            // A machine without root certificates can still reach its own server.
            http = http.tls_certs_only([]);
        }
        Ok(Self {
            http: http.build()?,
            base,
            authorization: bearer(key)?,
        })
    }

    /// Makes a client for the same server that sends another key.
    pub(crate) fn with_key(&self, key: &str) -> anyhow::Result<Self> {
        Ok(Self {
            authorization: bearer(key)?,
            ..self.clone()
        })
    }

    /// Returns the address of the MCP gateway, and the `Authorization` header to send there.
    pub(crate) fn into_mcp(self) -> anyhow::Result<(Url, HeaderValue)> {
        Ok((self.url(&["mcp"])?, self.authorization))
    }

    /// Sends a GET and decodes the JSON answer. Each part of `path` follows `/v1`, and is escaped.
    pub(crate) fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, String)],
    ) -> anyhow::Result<T> {
        parse(self.download(path, query)?)
    }

    /// Sends a GET and returns the answer as text.
    pub(crate) fn text(&self, path: &[&str]) -> anyhow::Result<String> {
        text(self.download(path, &[])?)
    }

    /// Sends a GET and returns the response with its body unread, for the caller to stream.
    pub(crate) fn download(
        &self,
        path: &[&str],
        query: &[(&str, String)],
    ) -> anyhow::Result<Response> {
        self.send(self.request(Method::GET, path)?.query(query))
    }

    /// Sends a DELETE with a query, and decodes the JSON answer.
    pub(crate) fn delete<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, String)],
    ) -> anyhow::Result<T> {
        parse(self.send(self.request(Method::DELETE, path)?.query(query))?)
    }

    /// Posts a JSON body and decodes the JSON answer.
    pub(crate) fn post<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: Value,
    ) -> anyhow::Result<T> {
        self.call(Method::POST, path, body)
    }

    /// Sends a JSON body with `method` and decodes the JSON answer.
    pub(crate) fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: Value,
    ) -> anyhow::Result<T> {
        parse(
            self.send(
                self.request(method, path)?
                    .header(CONTENT_TYPE, "application/json")
                    .body(body.to_string()),
            )?,
        )
    }

    fn request(&self, method: Method, path: &[&str]) -> anyhow::Result<RequestBuilder> {
        let url = self.url(&[&["v1"], path].concat())?;
        Ok(self
            .http
            .request(method, url)
            .header(AUTHORIZATION, self.authorization.clone()))
    }

    fn url(&self, path: &[&str]) -> anyhow::Result<Url> {
        let mut url = self.base.clone();
        url.path_segments_mut()
            .map_err(|()| anyhow!("WARDKEY_URL cannot have a path"))?
            .pop_if_empty()
            .extend(path);
        Ok(url)
    }

    fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let origin = self.base.origin().ascii_serialization();
        let response = request.send().map_err(|error| {
            let cause = anyhow::Error::from(error.without_url());
            Unanswered(format!(
                "no answer from {origin} ({}); start `wardkey serve`, or set WARDKEY_URL",
                cause.root_cause()
            ))
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let message = match parse::<Problem>(response) {
            Ok(problem) => format!("{} [{}]", problem.detail, problem.code),
            Err(_) => {
                format!("{origin} answered {status}, and not as Wardkey does; check WARDKEY_URL")
            }
        };
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            bail!(Unanswered(message));
        }
        bail!(message)
    }
}

fn bearer(key: &str) -> anyhow::Result<HeaderValue> {
    let mut value = HeaderValue::try_from(format!("Bearer {}", key.trim()))
        .context("WARDKEY_KEY holds more than a key")?;
    value.set_sensitive(true);
    Ok(value)
}

fn text(response: Response) -> anyhow::Result<String> {
    let text = std::io::read_to_string(response.take(MAX_ANSWER_BYTES))
        .context("the server's answer was cut short")?;
    ensure!(
        (text.len() as u64) < MAX_ANSWER_BYTES,
        "the server's answer is over 64 MiB"
    );
    Ok(text)
}

fn parse<T: DeserializeOwned>(response: Response) -> anyhow::Result<T> {
    wardkey_evidence::json::decode(&text(response)?)
        .context("the server's answer is not what this version of Wardkey expects")
}
