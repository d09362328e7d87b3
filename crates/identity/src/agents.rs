//! Admits an access token of the provider's in place of an agent's key.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use wardkey_gate::{Caller, Gate, GateError, Token};
use wardkey_policy::record::CompanyIdentity;

use crate::config::{ANY_CLIENT, TokenAgent};
use crate::{Provider, failure, name_in};

/// The claims in which providers name the client: RFC 9068's, OpenID Connect's, Okta's and Entra's.
const CLIENT_CLAIMS: [&str; 4] = ["client_id", "azp", "cid", "appid"];
const SCOPE_CLAIMS: [&str; 3] = ["scope", "scp", "roles"];

impl Provider {
    /// Whether any agent may present a token.
    pub fn admits_agents(&self) -> bool {
        !self.config.agents.is_empty()
    }

    /// The agent that `token` stands for. Unless the config names an audience, the token must be for one of
    /// `resources`.
    pub async fn authenticate(
        &self,
        gate: &Gate,
        token: &str,
        resources: Vec<String>,
    ) -> Result<Caller, GateError> {
        let is_mcp = |resource: &String| resource.ends_with("/mcp");
        let audiences = match &self.config.audience {
            None => resources,
            Some(audience) if is_mcp(audience) && !resources.iter().any(is_mcp) => {
                return Err(GateError::BadToken(format!(
                    "its audience must be {audience}, which opens only MCP"
                )));
            }
            Some(audience) => vec![audience.clone()],
        };
        let metadata = self.metadata().await?;
        let claims = self
            .keys
            .verify(&metadata, token, &audiences)
            .await
            .map_err(failure)?;
        let client = CLIENT_CLAIMS
            .iter()
            .find_map(|claim| claims.text(claim))
            .unwrap_or_default();
        let found = self.agent_of(client).or_else(|| self.agent_of(ANY_CLIENT));
        let (name, agent, entry) = found.ok_or_else(|| {
            GateError::BadToken(format!(
                "its client `{client:.200}` is no agent's; list it under [identity.agents]"
            ))
        })?;
        let granted = SCOPE_CLAIMS.iter().flat_map(|claim| claims.texts(claim));
        let granted = BTreeSet::from_iter(granted.flat_map(str::split_whitespace));
        if let Some(scope) = agent
            .scopes
            .iter()
            .find(|scope| !granted.contains(scope.as_str()))
        {
            return Err(GateError::MissingScope(scope.clone()));
        }
        let end_user = agent
            .end_user_claim
            .as_deref()
            .map(|claim| name_in(&claims, claim))
            .transpose()?;
        let identity = CompanyIdentity {
            issuer: metadata.issuer.clone(),
            subject: entry.clone(),
            groups: BTreeSet::new(),
        };
        gate.authenticate_token(Token {
            agent: name.clone(),
            client: identity,
            generation: agent.generation,
            end_user: end_user.map(str::to_owned),
            is_with_host: agent.host,
        })
        .await
    }

    /// The agent that lists `client`, with its name and that entry.
    fn agent_of(&self, client: &str) -> Option<(&String, &TokenAgent, &String)> {
        self.config
            .agents
            .iter()
            .find_map(|(name, agent)| Some((name, agent, agent.client_ids.get(client)?)))
    }

    /// The scopes that a client should ask for, to act for its user.
    pub fn scopes_for_users(&self) -> Vec<&str> {
        let for_users = self
            .config
            .agents
            .values()
            .filter(|agent| agent.end_user_claim.is_some());
        Vec::from_iter(BTreeSet::from_iter(
            for_users
                .flat_map(|agent| &agent.scopes)
                .map(String::as_str),
        ))
    }

    /// The document of RFC 9728 by which a client finds out where to get a token for `resource`.
    pub fn resource_metadata(&self, resource: &str) -> Value {
        let mut document = json!({
            "resource": resource,
            "resource_name": "Wardkey",
            "authorization_servers": [self.config.issuer],
            "bearer_methods_supported": ["header"],
        });
        let scopes = self.scopes_for_users();
        if let Some(members) = document.as_object_mut().filter(|_| !scopes.is_empty()) {
            members.insert("scopes_supported".to_owned(), scopes.into());
        }
        document
    }
}
