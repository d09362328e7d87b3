//! Calls out, to the addresses in the config and to no other.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, Method, RequestBuilder, Response, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// An address from the config.
#[derive(Clone)]
pub struct Address {
    url: Url,
    client: Client,
}

impl Address {
    /// Accepts an `http` or `https` URL.
    pub fn new(url: &str) -> Result<Self, String> {
        let url = Url::parse(url.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("give a whole URL that starts with https:// or http://")?;
        Ok(Self {
            client: client(is_loopback(&url))?,
            url,
        })
    }

    /// The URL, which may hold a secret.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The address with more segments in its path.
    pub fn join(&self, segments: &[&str]) -> Self {
        let mut url = self.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(segments);
        }
        Self {
            url,
            client: self.client.clone(),
        }
    }

    /// Starts a request to this address.
    pub fn request(&self, method: Method) -> RequestBuilder {
        self.client.request(method, self.url.clone())
    }

    /// Starts a request that posts JSON to this address.
    pub fn post(&self) -> RequestBuilder {
        self.request(Method::POST)
            .header("content-type", "application/json")
    }
}

/// Whether `url` leads to this machine, which a proxy could not reach.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    match host.parse::<IpAddr>() {
        Ok(ip) => ip.to_canonical().is_loopback() || ip.is_unspecified(),
        Err(_) => host.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
    }
}

/// The shared client for loopback, or the one for all other addresses. Only the latter honours the
/// environment's proxy, which could not reach loopback. Both clients outlive a change of the
/// config, and so do their connections.
fn client(is_loopback: bool) -> Result<Client, String> {
    static CLIENTS: [OnceLock<Result<Client, String>>; 2] = [OnceLock::new(), OnceLock::new()];
    let [direct, proxied] = &CLIENTS;
    let build = || {
        let mut builder = Client::builder()
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .user_agent(concat!("wardkey/", env!("CARGO_PKG_VERSION")));
        if is_loopback {
            builder = builder.no_proxy();
        }
        builder.build().map_err(|error| describe(&error))
    };
    let shared = if is_loopback { direct } else { proxied };
    shared.get_or_init(build).clone()
}

/// Reads a response's whole body, and fails if it has more than `limit` bytes.
pub async fn body(mut response: Response, limit: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| describe(&error))? {
        if body.len() + chunk.len() > limit {
            return Err(format!("its answer is over {} MiB", limit >> 20));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Describes an error by its root cause alone. The error itself names the URL, which may hold a
/// secret.
pub fn describe(error: &reqwest::Error) -> String {
    let root =
        std::iter::successors(std::error::Error::source(error), |cause| cause.source()).last();
    root.map_or_else(|| "the request failed".to_owned(), ToString::to_string)
}

/// Reads the secret in an environment variable, and trims it, because a value pasted from a file
/// often ends in a line break.
pub fn secret(variable: &str) -> Result<String, String> {
    let value = std::env::var(variable)
        .ok()
        .map(|value| value.trim().to_owned())
        .filter(|value| !value.is_empty());
    value.ok_or_else(|| {
        format!("{variable} is not set; set it where the server runs, and restart that")
    })
}

/// Checks that `name` can be the name of an environment variable. Refuses what is likely the secret
/// itself, without quoting it.
pub fn check_variable(name: &str) -> Result<(), &'static str> {
    let is_name = (1..=64).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_name && !name.starts_with("whsec_") {
        Ok(())
    } else {
        Err("give the name of an environment variable, not its value")
    }
}
