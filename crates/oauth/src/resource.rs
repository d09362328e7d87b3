//! Finds the authorization server of an MCP server, by RFC 9728.

use reqwest::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::{Method, Url};
use serde::Deserialize;

use crate::metadata::{is_safe, is_same_issuer};
use crate::transport::{first_document, request, send, well_known, with_path};
use crate::{Error, Metadata, Result};

const DOCUMENT: &str = "oauth-protected-resource";
const PING: &str = r#"{"jsonrpc":"2.0","id":0,"method":"ping"}"#;

/// A protected resource, with its authorization server.
pub struct Resource {
    /// The resource indicator that its tokens are asked for with.
    pub id: String,
    /// The scopes that it asks for.
    pub scopes: Vec<String>,
    /// Its authorization server.
    pub server: Metadata,
}

#[derive(Deserialize)]
struct Document {
    resource: String,
    #[serde(default)]
    authorization_servers: Vec<String>,
    #[serde(default)]
    scopes_supported: Vec<String>,
}

impl Resource {
    /// Asks the server at `url` who authorizes it. That must be the configured `issuer`, or else be at
    /// the server's own origin, so that no server can make Wardkey call an address of its choice.
    pub async fn discover(url: &Url, issuer: Option<&str>) -> Result<Self> {
        if !is_safe(url) {
            return Err(Error::Refused(
                "a token needs a `url` that starts with https://".to_owned(),
            ));
        }
        let challenge = challenge(url).await?;
        let named =
            parameter(&challenge, "resource_metadata").and_then(|named| Url::parse(named).ok());
        let usual = [
            well_known(url, DOCUMENT),
            well_known(&with_path(url, "/"), DOCUMENT),
        ];
        let urls = named
            .filter(|named| named.origin() == url.origin())
            .into_iter()
            .chain(usual);
        // A server of revision 2025-03-26 has no such document, and is its own authorization server.
        let document = first_document(urls).await?.unwrap_or_else(|| Document {
            resource: with_path(url, url.path()).to_string(),
            authorization_servers: vec![
                issuer.map_or_else(|| url.origin().ascii_serialization(), str::to_owned),
            ],
            scopes_supported: Vec::new(),
        });
        if !covers(&document.resource, url) {
            return Err(Error::Refused(format!(
                "it asks for tokens for another resource, {:.200}",
                document.resource
            )));
        }
        let server =
            Metadata::of_server(choose(&document.authorization_servers, url, issuer)?).await?;
        if issuer.is_none() {
            if server
                .endpoints()
                .any(|endpoint| endpoint.origin() != url.origin())
            {
                return Err(unconfigured(&server.issuer));
            }
            if server.code_challenge_methods_supported.is_none() {
                return Err(Error::Refused(format!(
                    "{:.200} does not say that it supports PKCE; if it does, name it as `oauth.issuer`",
                    server.issuer
                )));
            }
        }
        let asked = parameter(&challenge, "scope")
            .map(|scopes| scopes.split_whitespace().map(str::to_owned).collect());
        Ok(Self {
            id: document.resource,
            scopes: asked.unwrap_or(document.scopes_supported),
            server,
        })
    }
}

/// The `WWW-Authenticate` with which the server answers a request that has no token.
async fn challenge(url: &Url) -> Result<String> {
    let ping = request(Method::POST, url)?
        .header(ACCEPT, "application/json, text/event-stream")
        .header(CONTENT_TYPE, "application/json");
    let response = send(ping.body(PING)).await?;
    let lines = response.headers().get_all(WWW_AUTHENTICATE).iter();
    Ok(Vec::from_iter(lines.filter_map(|line| line.to_str().ok())).join(", "))
}

/// The value of a challenge's parameter. Neither a URL nor a scope has a quote in it.
fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = [' ', ',']
        .iter()
        .find_map(|before| challenge.split_once(&format!("{before}{name}=")))?;
    match rest.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => rest.split([',', ' ']).next(),
    }
}

/// Whether `resource` is `url`, or a path that leads to it.
fn covers(resource: &str, url: &Url) -> bool {
    let folder = |url: &Url| format!("{}/", url.path().trim_end_matches('/'));
    Url::parse(resource).is_ok_and(|resource| {
        resource.origin() == url.origin() && folder(url).starts_with(&folder(&resource))
    })
}

fn choose<'a>(listed: &'a [String], url: &Url, issuer: Option<&str>) -> Result<&'a str> {
    let is_vouched_for = |listed: &&String| match issuer {
        Some(issuer) => is_same_issuer(listed, issuer),
        None => Url::parse(listed).is_ok_and(|listed| listed.origin() == url.origin()),
    };
    match (listed.iter().find(is_vouched_for), listed.first()) {
        (Some(chosen), _) => Ok(chosen),
        (None, Some(first)) => Err(unconfigured(first)),
        (None, None) => Err(Error::Refused(
            "it names no authorization server".to_owned(),
        )),
    }
}

fn unconfigured(issuer: &str) -> Error {
    Error::Refused(format!(
        "it is authorized by {issuer:.200}, at an address that the config does not name; if you trust that, give it as `oauth.issuer`"
    ))
}
