//! Signs a person in by OpenID Connect's code flow.
//!
//! Nothing is stored until the provider has answered, so a stranger can fill no disk. The browser keeps
//! one random value, from which the state, the nonce and the secret of PKCE are derived.

use std::collections::BTreeSet;

use reqwest::Url;
use wardkey_evidence::Hash;
use wardkey_gate::{Arrival, Employee, Gate, GateError, Rights};
use wardkey_ledger::Workspace;
use wardkey_oauth::{Callback, Claims, Client, Metadata, Registration, Request};
use wardkey_policy::Role;
use wardkey_policy::record::CompanyIdentity;

use crate::config::People;
use crate::{Provider, failure, name_in};

/// Somebody whose groups give several roles gets the first of these.
const ROLES: [Role; 4] = [Role::Admin, Role::Reviewer, Role::Auditor, Role::Observer];

/// One browser's attempt to sign in.
pub struct SignIn<'a> {
    provider: &'a Provider,
    people: &'a People,
    gate: &'a Gate,
    redirect: Url,
    /// The value that only the browser has.
    seed: Hash,
}

impl Provider {
    /// Whether people sign in at the provider.
    pub fn admits_people(&self) -> bool {
        self.config.people.is_some()
    }

    /// Whether an account that the provider does not know is kept out of the console.
    pub fn excludes_invited_accounts(&self) -> bool {
        self.config
            .people
            .as_ref()
            .is_some_and(|people| !people.invited_accounts)
    }

    /// The attempt of the browser that has `seed`, and that is sent back to `redirect`. `None` if people
    /// do not sign in at the provider.
    pub fn sign_in<'a>(&'a self, gate: &'a Gate, redirect: Url, seed: Hash) -> Option<SignIn<'a>> {
        let people = self.config.people.as_ref()?;
        Some(SignIn {
            provider: self,
            people,
            gate,
            redirect,
            seed,
        })
    }
}

impl SignIn<'_> {
    /// Where to send the browser.
    pub async fn url(&self) -> Result<Url, GateError> {
        let metadata = self.provider.metadata().await?;
        let others = self
            .people
            .scopes
            .iter()
            .filter(|scope| *scope != "openid")
            .cloned();
        let scopes = Vec::from_iter(["openid".to_owned()].into_iter().chain(others));
        self.client(&metadata)?
            .authorization_url(&self.request(), &scopes)
            .map_err(failure)
    }

    /// Checks the provider's answer, and signs its person in.
    pub async fn finish(&self, callback: Callback) -> Result<Arrival, GateError> {
        let request = self.request();
        let metadata = self.provider.metadata().await?;
        let client = self.client(&metadata)?;
        let tokens = client.redeem(&request, callback).await.map_err(failure)?;
        let audience = std::slice::from_ref(&self.people.client_id);
        let id_token = tokens.id_token.unwrap_or_default();
        let mut claims = self
            .provider
            .keys
            .verify(&metadata, &id_token, audience)
            .await
            .map_err(failure)?;
        if claims.text("nonce") != request.nonce.as_deref() {
            return Err(GateError::BadToken(
                "its nonce is not that of this sign-in".to_owned(),
            ));
        }
        if claims
            .text("azp")
            .is_some_and(|party| party != self.people.client_id)
        {
            return Err(GateError::BadToken(
                "it was given to another client".to_owned(),
            ));
        }
        if claims.get(&self.people.name_claim).is_none()
            || claims.get(&self.people.groups_claim).is_none()
        {
            claims = client
                .add_user_info(claims, &tokens.access_token)
                .await
                .map_err(failure)?;
        }
        let employee = self.employee(&metadata, &claims).await?;
        self.gate
            .for_people()
            .sign_in_employee(self.derive("use"), employee)
            .await
    }

    async fn employee(&self, metadata: &Metadata, claims: &Claims) -> Result<Employee, GateError> {
        let People {
            name_claim,
            groups_claim,
            session_minutes,
            ..
        } = self.people;
        let name = name_in(claims, name_claim)?.to_owned();
        let groups = BTreeSet::from_iter(claims.texts(groups_claim).into_iter().map(str::to_owned));
        let identity = CompanyIdentity {
            issuer: metadata.issuer.clone(),
            subject: name_in(claims, "sub")?.to_owned(),
            groups,
        };
        let groups = &identity.groups;
        let Some(rights) = self.rights(groups) else {
            self.gate.for_people().suspend_employee(&identity).await?;
            tracing::warn!(
                subject = identity.subject,
                groups = groups.len(),
                claim = groups_claim,
                "a sign-in was refused, since none of its groups has a role"
            );
            return Err(GateError::BadToken(
                "none of your groups has a role here; ask an admin to add you to one that has"
                    .to_owned(),
            ));
        };
        Ok(Employee {
            name,
            identity,
            rights,
            sign_in_seconds: session_minutes * 60,
        })
    }

    /// The highest role that `groups` give, over all the agents for which they give that role.
    fn rights(&self, groups: &BTreeSet<String>) -> Option<Rights> {
        let memberships = Vec::from_iter(
            groups
                .iter()
                .filter_map(|group| self.people.groups.get(group)),
        );
        let role = ROLES.into_iter().find(|role| {
            memberships
                .iter()
                .any(|membership| membership.role == *role)
        })?;
        let limits = memberships
            .iter()
            .filter(|membership| membership.role == role)
            .map(|membership| membership.agents.clone());
        let agents = limits
            .collect::<Option<Vec<_>>>()
            .map(|limits| limits.into_iter().flatten().collect());
        Some(Rights {
            agents,
            ..role.into()
        })
    }

    fn client<'a>(&'a self, server: &'a Metadata) -> Result<Client<'a>, GateError> {
        let secret = self
            .people
            .client_secret_env
            .as_deref()
            .map(wardkey_http::client::secret);
        let registration = Registration {
            client_id: self.people.client_id.clone(),
            client_secret: secret.transpose().map_err(GateError::ProviderDown)?,
            token_endpoint_auth_method: None,
        };
        Ok(Client {
            server,
            registration,
            redirect: &self.redirect,
            parameters: Vec::new(),
        })
    }

    fn request(&self) -> Request {
        let [state, verifier, nonce] =
            ["state", "verifier", "nonce"].map(|name| self.derive(name).to_string());
        Request {
            state,
            verifier,
            nonce: Some(nonce),
        }
    }

    fn derive(&self, name: &str) -> Hash {
        let tagger = self.gate.ledger.tagger(&Workspace::default());
        tagger.tag("company sign-in", &[name.as_bytes(), self.seed.as_bytes()])
    }
}
