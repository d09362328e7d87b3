//! Talks to the authorization server of one MCP server.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_gate::{Credential, CredentialSlot, Gate, GateError};
use wardkey_http::client::Address;
use wardkey_ledger::Workspace;
use wardkey_oauth::{Cached, Callback, Client, Error, Registration, Request, Resource, Tokens};

use super::{Grant, Holder, User};
use crate::config::{OAuthConfig, Text};
use crate::secrets::Secrets;

const DISCOVERY_MAX_AGE: Duration = Duration::from_secs(3_600);
const OFFLINE_SCOPE: &str = "offline_access";

pub(crate) struct Authorizer {
    pub(crate) config: OAuthConfig,
    pub(super) gate: Arc<Gate>,
    server: String,
    url: Text,
    /// Where the authorization server sends a browser back to.
    redirect: Url,
    secrets: Arc<Secrets>,
    /// What was discovered, with the URL that it is of.
    discovered: Cached<(Url, Resource)>,
}

/// The client that Wardkey has registered itself as.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Registered(Registration);

impl Credential for Registered {
    fn kept_days(&self) -> u32 {
        36_500
    }
}

/// The server's client, once it is known.
struct Session {
    discovered: Arc<(Url, Resource)>,
    registration: Registration,
}

impl Session {
    fn resource(&self) -> &Resource {
        &self.discovered.1
    }

    fn issuer(&self) -> &String {
        &self.resource().server.issuer
    }
}

fn unavailable(error: GateError) -> Error {
    Error::Unavailable(error.for_caller())
}

impl Authorizer {
    pub(crate) fn new(
        server: String,
        url: Text,
        config: OAuthConfig,
        redirect: Url,
        gate: Arc<Gate>,
        secrets: Arc<Secrets>,
    ) -> Self {
        Self {
            config,
            gate,
            server,
            url,
            redirect,
            secrets,
            discovered: Cached::default(),
        }
    }

    /// The holder of `user`'s account at this server, or else of the server's own.
    pub(crate) fn holder(&self, user: Option<User>) -> Result<Holder, Error> {
        Ok(Holder {
            server: self.server.clone(),
            address: Hash::of(self.url()?.as_str()),
            user,
        })
    }

    /// Fails if nobody could grant Wardkey an account.
    pub(crate) async fn check(&self) -> Result<(), Error> {
        self.session().await.map(drop)
    }

    /// Where a person grants Wardkey their account.
    pub(crate) async fn authorization_url(&self, request: &Request) -> Result<Url, Error> {
        let session = self.session().await?;
        self.client(&session)
            .authorization_url(request, &self.scopes_for_people(session.resource()))
    }

    /// The tokens for the answer to `request`, with their issuer.
    pub(crate) async fn redeem(
        &self,
        request: &Request,
        callback: Callback,
    ) -> Result<(String, Tokens), Error> {
        let session = self.session().await?;
        Ok((
            session.issuer().clone(),
            self.client(&session).redeem(request, callback).await?,
        ))
    }

    /// New tokens in place of those of `grant`, with their issuer.
    pub(super) async fn refresh(&self, grant: Option<&Grant>) -> Result<(String, Tokens), Error> {
        let session = self.session().await?;
        let grant = grant.filter(|grant| grant.issuer == *session.issuer());
        let token = grant
            .and_then(|grant| grant.refresh_token.clone())
            .ok_or(Error::InvalidGrant)?;
        match self.client(&session).refresh(token).await {
            // A client that registered itself may expire. The next link registers another.
            Err(Error::InvalidClient) if self.config.client_id.is_none() => {
                self.forget_registration(Some(session.registration)).await?;
                Err(Error::InvalidGrant)
            }
            refreshed => Ok((session.issuer().clone(), refreshed?)),
        }
    }

    /// A token in the client's own name, with its issuer.
    pub(super) async fn own_token(&self) -> Result<(String, Tokens), Error> {
        let session = self.session().await?;
        Ok((
            session.issuer().clone(),
            self.client(&session)
                .own_token(&self.scopes(session.resource()))
                .await?,
        ))
    }

    /// Asks the authorization server to revoke `grant`, and says whether it did.
    pub(crate) async fn revoke(&self, grant: &Grant) -> bool {
        let Ok(session) = self.session().await else {
            return false;
        };
        let token = grant.refresh_token.as_ref().unwrap_or(&grant.access_token);
        grant.issuer == *session.issuer()
            && self
                .client(&session)
                .revoke(token)
                .await
                .unwrap_or_default()
    }

    /// Forgets the client that Wardkey registered, so that it registers anew. If `refused` is given, a
    /// client that has replaced that one stays.
    pub(crate) async fn forget_registration(
        &self,
        refused: Option<Registration>,
    ) -> Result<(), Error> {
        let slot = self.registration_slot(&self.discover().await?.1);
        let forget = move |stored: &mut Option<Registered>, _| {
            stored.take_if(|Registered(stored)| refused.is_none_or(|refused| refused == *stored));
        };
        self.gate
            .for_server()
            .change_credential(&slot, forget)
            .await
            .map_err(unavailable)
    }

    fn url(&self) -> Result<Url, Error> {
        let address = self
            .secrets
            .reveal(&self.url)
            .and_then(|url| Address::new(&url));
        Ok(address.map_err(Error::Unavailable)?.url().clone())
    }

    fn scopes(&self, resource: &Resource) -> Vec<String> {
        self.config
            .scopes
            .as_ref()
            .unwrap_or(&resource.scopes)
            .clone()
    }

    /// The scopes that a person is asked for. Some servers give a refresh token only for one more.
    fn scopes_for_people(&self, resource: &Resource) -> Vec<String> {
        let (mut scopes, offline) = (self.scopes(resource), OFFLINE_SCOPE.to_owned());
        if self.config.scopes.is_none()
            && resource.server.scopes_supported.contains(&offline)
            && !scopes.contains(&offline)
        {
            scopes.push(offline);
        }
        scopes
    }

    fn client<'a>(&'a self, session: &'a Session) -> Client<'a> {
        let Resource { id, server, .. } = session.resource();
        let mut parameters = BTreeMap::from([("resource", id.as_str())]);
        parameters.extend(
            self.config
                .parameters
                .iter()
                .map(|(name, value)| (name.as_str(), value.as_str())),
        );
        Client {
            server,
            registration: session.registration.clone(),
            redirect: &self.redirect,
            parameters: parameters
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .collect(),
        }
    }

    /// A URL in a file can change while the config does not.
    async fn discover(&self) -> Result<Arc<(Url, Resource)>, Error> {
        let url = self.url()?;
        let fetch = || async {
            Ok((
                url.clone(),
                Resource::discover(&url, self.config.issuer.as_deref()).await?,
            ))
        };
        for max_age in [DISCOVERY_MAX_AGE, Duration::ZERO] {
            let discovered = self.discovered.get(max_age, fetch()).await?;
            if discovered.0 == url {
                return Ok(discovered);
            }
        }
        Err(Error::Unavailable(
            "its new address does not answer".to_owned(),
        ))
    }

    async fn session(&self) -> Result<Session, Error> {
        let discovered = self.discover().await?;
        let registration = match self.config.client_id.clone() {
            Some(client_id) => {
                let secret = self
                    .config
                    .client_secret
                    .as_ref()
                    .map(|secret| self.secrets.reveal(secret));
                Registration {
                    client_id,
                    client_secret: secret.transpose().map_err(Error::Unavailable)?,
                    token_endpoint_auth_method: None,
                }
            }
            None => self.registration(&discovered.1).await?,
        };
        Ok(Session {
            discovered,
            registration,
        })
    }

    /// The client that Wardkey has registered, or registers now. Of two nodes, the first to store its own wins.
    async fn registration(&self, resource: &Resource) -> Result<Registration, Error> {
        let (store, slot) = (self.gate.for_server(), self.registration_slot(resource));
        let (stored, _) = store
            .credential(&slot.workspace, &slot.tag)
            .await
            .map_err(unavailable)?;
        if let Some(Registered(registration)) = stored {
            return Ok(registration);
        }
        let scopes = self.scopes_for_people(resource);
        let made =
            Registered(Registration::request(&resource.server, &self.redirect, &scopes).await?);
        let keep = move |stored: &mut Option<Registered>, _| stored.get_or_insert(made).0.clone();
        store
            .change_credential(&slot, keep)
            .await
            .map_err(unavailable)
    }

    fn registration_slot(&self, resource: &Resource) -> CredentialSlot {
        let scopes = self.config.scopes.as_deref().unwrap_or_default().join(" ");
        let names = [
            "client",
            &self.server,
            &resource.server.issuer,
            self.redirect.as_str(),
            &scopes,
        ];
        self.gate
            .for_server()
            .credential_slot(&Workspace::default(), &names, None)
    }
}
