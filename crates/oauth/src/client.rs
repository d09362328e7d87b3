//! Asks an authorization server for tokens.

use std::collections::BTreeMap;
use std::time::Duration;

use oauth2::basic::{
    BasicErrorResponse, BasicErrorResponseType, BasicRevocationErrorResponse,
    BasicTokenIntrospectionResponse, BasicTokenType,
};
use oauth2::url::form_urlencoded;
use oauth2::{
    AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet,
    EndpointSet, ExtraTokenFields, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken,
    RequestTokenError, Scope, StandardRevocableToken, StandardTokenResponse, TokenResponse,
    TokenUrl,
};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, Url};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::transport::{self, exchange};
use crate::{Claims, Error, Metadata, Result};

#[derive(Debug, Serialize, Deserialize)]
struct IdToken {
    id_token: Option<String>,
}

impl ExtraTokenFields for IdToken {}

type Answer = StandardTokenResponse<IdToken, BasicTokenType>;
type Inner<Authorization, Token> = oauth2::Client<
    BasicErrorResponse,
    Answer,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    Authorization,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    Token,
>;

/// A client's name and secret at an authorization server.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "RFC 7591 names them")]
pub struct Registration {
    pub client_id: String,
    pub client_secret: Option<String>,
    /// Absent: the way that the server lists.
    pub token_endpoint_auth_method: Option<String>,
}

/// Wardkey, as a client of one authorization server.
pub struct Client<'a> {
    /// The server.
    pub server: &'a Metadata,
    /// Who Wardkey is to the server.
    pub registration: Registration,
    /// Where the server sends a browser back to.
    pub redirect: &'a Url,
    /// What each request has beside its own parameters, such as the `resource` of RFC 8707.
    pub parameters: Vec<(&'a str, &'a str)>,
}

/// The values that bind one request for a code to its answer.
pub struct Request {
    /// Comes back with the code.
    pub state: String,
    /// The secret of PKCE, of 43 to 128 characters.
    pub verifier: String,
    /// Comes back in an ID token.
    pub nonce: Option<String>,
}

/// The query with which an authorization server sends a browser back.
#[derive(Default, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "RFC 6749 and RFC 9207 name them")]
pub struct Callback {
    pub code: String,
    pub state: String,
    pub iss: Option<String>,
    pub error: Option<String>,
}

/// What a grant gave.
#[derive(Clone)]
#[expect(missing_docs, reason = "RFC 6749 names them")]
pub struct Tokens {
    pub access_token: String,
    pub refresh_token: Option<String>,
    pub id_token: Option<String>,
    pub expires_in: Option<Duration>,
}

impl Registration {
    /// Registers Wardkey as a client of `server`, by RFC 7591.
    pub async fn request(server: &Metadata, redirect: &Url, scopes: &[String]) -> Result<Self> {
        let refused = || {
            Error::Refused(format!(
                "{} does not let Wardkey register itself; register it there with the redirect URI {redirect}, and give `oauth.client_id`",
                server.issuer
            ))
        };
        let mut methods = ["none", "client_secret_post"].into_iter();
        let method = methods.find(|method| server.lists_auth_method(method));
        let mut body = json!({
            "client_name": "Wardkey",
            "redirect_uris": [redirect],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": method.unwrap_or("client_secret_basic"),
        });
        if let Some(members) = body.as_object_mut().filter(|_| !scopes.is_empty()) {
            members.insert("scope".to_owned(), scopes.join(" ").into());
        }
        let request = transport::request(
            Method::POST,
            server.registration_endpoint.as_ref().ok_or_else(refused)?,
        )?;
        let request = request
            .header(CONTENT_TYPE, "application/json")
            .body(body.to_string());
        transport::json(request).await?.ok_or_else(refused)
    }
}

impl Client<'_> {
    /// The address at which a person grants `scopes`.
    pub fn authorization_url(&self, request: &Request, scopes: &[String]) -> Result<Url> {
        let Metadata {
            issuer,
            authorization_endpoint,
            code_challenge_methods_supported: methods,
            ..
        } = self.server;
        let has_pkce = methods
            .as_ref()
            .is_none_or(|methods| methods.iter().any(|method| method == "S256"));
        let endpoint = authorization_endpoint.clone().filter(|_| has_pkce);
        let endpoint = endpoint
            .ok_or_else(|| Error::Refused(format!("{issuer} offers no sign-in with PKCE")))?;
        let client = self.inner().set_auth_uri(AuthUrl::from_url(endpoint));
        let verifier = PkceCodeVerifier::new(request.verifier.clone());
        let mut asking = client
            .authorize_url(|| CsrfToken::new(request.state.clone()))
            .add_scopes(scopes.iter().cloned().map(Scope::new))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&verifier));
        // An OpenID provider grants offline access only if it has asked the person.
        let prompt = scopes
            .iter()
            .any(|scope| scope == "offline_access")
            .then_some("consent");
        let own = [("nonce", request.nonce.as_deref()), ("prompt", prompt)]
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)));
        for (name, value) in BTreeMap::from_iter(own.chain(self.parameters.iter().copied())) {
            asking = asking.add_extra_param(name, value);
        }
        Ok(asking.url().0)
    }

    /// Exchanges the code in `callback`, if that answers `request` and comes from this server.
    pub async fn redeem(&self, request: &Request, callback: Callback) -> Result<Tokens> {
        let Callback {
            code,
            state,
            iss,
            error,
        } = callback;
        if state != request.state {
            return Err(Error::Refused(
                "the answer's state is not that of this browser's latest attempt".to_owned(),
            ));
        }
        if let Some(error) = error {
            return Err(Error::Refused(format!(
                "the authorization server answered `{error:.64}`"
            )));
        }
        let is_ours = match iss {
            Some(issuer) => issuer == self.server.issuer,
            None => !self.server.authorization_response_iss_parameter_supported,
        };
        if !is_ours {
            return Err(Error::Refused(format!(
                "the answer does not come from the issuer {}",
                self.server.issuer
            )));
        }
        let client = self.inner();
        let mut asking = client
            .exchange_code(AuthorizationCode::new(code))
            .set_pkce_verifier(PkceCodeVerifier::new(request.verifier.clone()));
        for (name, value) in &self.parameters {
            asking = asking.add_extra_param(*name, *value);
        }
        tokens(asking.request_async(&exchange).await)
    }

    /// Exchanges a refresh token.
    pub async fn refresh(&self, token: String) -> Result<Tokens> {
        let (client, token) = (self.inner(), RefreshToken::new(token));
        let mut asking = client.exchange_refresh_token(&token);
        for (name, value) in &self.parameters {
            asking = asking.add_extra_param(*name, *value);
        }
        tokens(asking.request_async(&exchange).await)
    }

    /// Asks for a token in the client's own name.
    pub async fn own_token(&self, scopes: &[String]) -> Result<Tokens> {
        let client = self.inner();
        let mut asking = client
            .exchange_client_credentials()
            .add_scopes(scopes.iter().cloned().map(Scope::new));
        for (name, value) in &self.parameters {
            asking = asking.add_extra_param(*name, *value);
        }
        tokens(asking.request_async(&exchange).await)
    }

    /// Asks the server to revoke a token, by RFC 7009, and says whether it did.
    pub async fn revoke(&self, token: &str) -> Result<bool> {
        let Some(endpoint) = &self.server.revocation_endpoint else {
            return Ok(false);
        };
        let Registration {
            client_id,
            client_secret,
            ..
        } = &self.registration;
        let mut request = transport::request(Method::POST, endpoint)?;
        let mut form = vec![("token", token), ("client_id", client_id)];
        match client_secret {
            Some(secret) if self.sends_secret_in_body() => form.push(("client_secret", secret)),
            Some(secret) => {
                let encoded = |text: &String| {
                    String::from_iter(form_urlencoded::byte_serialize(text.as_bytes()))
                };
                request = request.basic_auth(encoded(client_id), Some(encoded(secret)));
            }
            None => {}
        }
        let body = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(form)
            .finish();
        let request = request
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(body);
        Ok(transport::send(request).await?.status().is_success())
    }

    /// Adds to an ID token's `claims` what the provider's UserInfo says of the same subject.
    pub async fn add_user_info(&self, claims: Claims, access_token: &str) -> Result<Claims> {
        let Some(endpoint) = &self.server.userinfo_endpoint else {
            return Ok(claims);
        };
        let info: Option<Claims> =
            transport::json(transport::request(Method::GET, endpoint)?.bearer_auth(access_token))
                .await?;
        Ok(
            match info.filter(|info| info.text("sub") == claims.text("sub")) {
                Some(Claims(info)) => Claims(info.into_iter().chain(claims.0).collect()),
                None => claims,
            },
        )
    }

    fn sends_secret_in_body(&self) -> bool {
        match &self.registration.token_endpoint_auth_method {
            Some(method) => method != "client_secret_basic",
            None => {
                self.server.lists_auth_method("client_secret_post")
                    && !self.server.lists_auth_method("client_secret_basic")
            }
        }
    }

    fn inner(&self) -> Inner<EndpointNotSet, EndpointSet> {
        let Registration {
            client_id,
            client_secret,
            ..
        } = self.registration.clone();
        let client = Inner::new(ClientId::new(client_id))
            .set_token_uri(TokenUrl::from_url(self.server.token_endpoint.clone()))
            .set_redirect_uri(RedirectUrl::from_url(self.redirect.clone()))
            .set_auth_type(if self.sends_secret_in_body() {
                AuthType::RequestBody
            } else {
                AuthType::BasicAuth
            });
        match client_secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret)),
            None => client,
        }
    }
}

/// An answer that cannot be read may hold a token, so no error quotes one.
fn tokens(
    answer: std::result::Result<Answer, RequestTokenError<Error, BasicErrorResponse>>,
) -> Result<Tokens> {
    let answer = answer.map_err(|error| match error {
        RequestTokenError::Request(error) => error,
        RequestTokenError::ServerResponse(refusal) => match refusal.error() {
            BasicErrorResponseType::InvalidGrant => Error::InvalidGrant,
            BasicErrorResponseType::InvalidClient => Error::InvalidClient,
            code => Error::Refused(format!(
                "the authorization server answered `{:.64}`; check what the config asks of it",
                code.as_ref()
            )),
        },
        RequestTokenError::Parse(..) | RequestTokenError::Other(_) => {
            Error::Unavailable("the authorization server's answer has no token".to_owned())
        }
    })?;
    Ok(Tokens {
        access_token: answer.access_token().secret().clone(),
        refresh_token: answer.refresh_token().map(|token| token.secret().clone()),
        id_token: answer.extra_fields().id_token.clone(),
        expires_in: answer.expires_in(),
    })
}
