//! The key `oauth` of a server's section.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wardkey_policy::Place;

use super::text::{ConfigChecker, Text};

/// How Wardkey gets tokens for a server.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct OAuthConfig {
    /// Whether each call runs with its end user's own account. The server's account then only lists tools.
    #[serde(default)]
    pub(crate) per_user: bool,
    /// Whether the server's account is the client itself, so that nobody need connect one.
    #[serde(default)]
    pub(crate) client_credentials: bool,
    /// The authorization server. It must be named unless it is at the server's own origin.
    pub(crate) issuer: Option<String>,
    /// Without it, Wardkey registers itself.
    pub(crate) client_id: Option<String>,
    pub(crate) client_secret: Option<Text>,
    /// The default is what the server asks for.
    pub(crate) scopes: Option<Vec<String>>,
    /// More parameters for each request to the authorization server. An empty `resource` leaves that out.
    #[serde(default)]
    pub(crate) parameters: BTreeMap<String, String>,
}

impl OAuthConfig {
    pub(super) fn compile(&mut self, place: &Place, checker: &mut ConfigChecker<'_>) {
        if let Some(Err(fault)) = self.issuer.as_deref().map(wardkey_oauth::check_issuer) {
            checker.error(&place.key("issuer"), fault);
        }
        match &mut self.client_secret {
            Some(Text::Plain(_)) => checker.error(
                &place.key("client_secret"),
                "keep the secret out of this file, with { env = \"NAME\" } or { file = \"PATH\" }",
            ),
            Some(_) if self.client_id.is_none() => {
                checker.error(place, "a `client_secret` needs its `client_id`")
            }
            Some(secret) => checker.text(&place.key("client_secret"), "", secret),
            None if self.client_credentials => checker.error(
                place,
                "`client_credentials` needs a `client_id` and a `client_secret`",
            ),
            None => {}
        }
    }
}
