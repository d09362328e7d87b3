//! Talks to the authorization server of one MCP server.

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

    /// Where a person grants Wardkey their account.
    pub(crate) async fn authorization_url(&self, request: &Request) -> Result<Url, Error> {
        let session = self.session().await?;
        let mut scopes = self.scopes(&session);
        let offline = OFFLINE_SCOPE.to_owned();
        if self.config.scopes.is_none()
            && session
                .resource()
                .server
                .scopes_supported
                .contains(&offline)
            && !scopes.contains(&offline)
        {
            scopes.push(offline);
        }
        self.client(&session).authorization_url(request, &scopes)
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
        Ok((
            session.issuer().clone(),
            self.client(&session).refresh(token).await?,
        ))
    }

    /// A token in the client's own name, with its issuer.
    pub(super) async fn own_token(&self) -> Result<(String, Tokens), Error> {
        let session = self.session().await?;
        Ok((
            session.issuer().clone(),
            self.client(&session)
                .own_token(&self.scopes(&session))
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

    /// Forgets the client that Wardkey registered, so that it registers anew.
    pub(crate) async fn forget_registration(&self) -> Result<(), Error> {
        let slot = self.registration_slot(&self.discover().await?.1);
        let forget = |stored: &mut Option<Registered>, _| *stored = None;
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

    fn scopes(&self, session: &Session) -> Vec<String> {
        self.config
            .scopes
            .as_ref()
            .unwrap_or(&session.resource().scopes)
            .clone()
    }

    fn client<'a>(&'a self, session: &'a Session) -> Client<'a> {
        let Resource { id, server, .. } = session.resource();
        Client {
            server,
            registration: session.registration.clone(),
            redirect: &self.redirect,
            resource: Some(id),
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
        match self.discovered.get(DISCOVERY_MAX_AGE, fetch()).await? {
            discovered if discovered.0 == url => Ok(discovered),
            _ => self.discovered.get(Duration::ZERO, fetch()).await,
        }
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
        let made = Registered(Registration::request(&resource.server, &self.redirect).await?);
        let keep = move |stored: &mut Option<Registered>, _| stored.get_or_insert(made).0.clone();
        store
            .change_credential(&slot, keep)
            .await
            .map_err(unavailable)
    }

    fn registration_slot(&self, resource: &Resource) -> CredentialSlot {
        let names = [
            "client",
            &self.server,
            &resource.server.issuer,
            self.redirect.as_str(),
        ];
        self.gate
            .for_server()
            .credential_slot(&Workspace::default(), &names, None)
    }
}
