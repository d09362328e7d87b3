//! What an authorization server says of itself, by RFC 8414 or OpenID Connect Discovery.

use reqwest::Url;
use serde::Deserialize;
use wardkey_http::client::is_loopback;

use crate::transport::{first_document, well_known, with_path};
use crate::{Error, Result};

/// An authorization server's metadata.
#[derive(Clone, Debug, Deserialize)]
pub struct Metadata {
    /// The server's name, exactly as its tokens have it.
    pub issuer: String,
    pub(crate) authorization_endpoint: Option<Url>,
    pub(crate) token_endpoint: Url,
    pub(crate) jwks_uri: Option<Url>,
    pub(crate) userinfo_endpoint: Option<Url>,
    pub(crate) registration_endpoint: Option<Url>,
    pub(crate) revocation_endpoint: Option<Url>,
    /// The scopes that the server knows, if it lists them.
    #[serde(default)]
    pub scopes_supported: Vec<String>,
    pub(crate) code_challenge_methods_supported: Option<Vec<String>>,
    pub(crate) token_endpoint_auth_methods_supported: Option<Vec<String>>,
    #[serde(default)]
    pub(crate) authorization_response_iss_parameter_supported: bool,
}

/// Parses the URL of an issuer, to which secrets can be sent.
pub fn check_issuer(issuer: &str) -> std::result::Result<Url, &'static str> {
    let url = Url::parse(issuer)
        .ok()
        .filter(|url| is_safe(url) && url.query().is_none());
    url.ok_or("give the issuer's URL, which starts with https:// and has no query")
}

pub(crate) fn is_safe(url: &Url) -> bool {
    url.scheme() == "https" || url.scheme() == "http" && is_loopback(url)
}

pub(crate) fn is_same_issuer(one: &str, other: &str) -> bool {
    one.trim_end_matches('/') == other.trim_end_matches('/')
}

impl Metadata {
    /// Fetches the metadata of an OpenID provider.
    pub async fn of_provider(issuer: &str) -> Result<Self> {
        Self::fetch(issuer, |[oauth, inserted, appended]| {
            [appended, inserted, oauth]
        })
        .await
    }

    /// Fetches the metadata of an authorization server, in the order that MCP prescribes.
    pub(crate) async fn of_server(issuer: &str) -> Result<Self> {
        Self::fetch(issuer, |urls| urls).await
    }

    async fn fetch(issuer: &str, order: fn([Url; 3]) -> [Url; 3]) -> Result<Self> {
        let url = check_issuer(issuer).map_err(|fault| Error::Refused(fault.to_owned()))?;
        let appended = format!(
            "{}/.well-known/openid-configuration",
            url.path().trim_end_matches('/')
        );
        let urls = [
            well_known(&url, "oauth-authorization-server"),
            well_known(&url, "openid-configuration"),
            with_path(&url, &appended),
        ];
        let found: Option<Self> = first_document(order(urls)).await?;
        let metadata = found.ok_or_else(|| {
            Error::Unavailable(format!(
                "{issuer} publishes no OAuth or OpenID metadata; check `issuer`"
            ))
        })?;
        if !is_same_issuer(&metadata.issuer, issuer) {
            return Err(Error::Refused(format!(
                "{issuer} calls itself {:.200}; check `issuer`",
                metadata.issuer
            )));
        }
        // Only an issuer on this machine may lead to another address on it.
        if !metadata
            .endpoints()
            .all(|endpoint| is_safe(endpoint) && (is_loopback(&url) || !is_loopback(endpoint)))
        {
            return Err(Error::Refused(format!(
                "{issuer} names an endpoint that lacks HTTPS or is on loopback"
            )));
        }
        Ok(metadata)
    }

    /// Each address that Wardkey may call, or send a browser to.
    pub(crate) fn endpoints(&self) -> impl Iterator<Item = &Url> {
        let optional = [
            &self.authorization_endpoint,
            &self.jwks_uri,
            &self.userinfo_endpoint,
            &self.registration_endpoint,
            &self.revocation_endpoint,
        ];
        optional.into_iter().flatten().chain([&self.token_endpoint])
    }

    /// Whether the server lists this way for a client to prove itself.
    pub(crate) fn lists_auth_method(&self, method: &str) -> bool {
        self.token_endpoint_auth_methods_supported
            .iter()
            .flatten()
            .any(|listed| listed == method)
    }
}
