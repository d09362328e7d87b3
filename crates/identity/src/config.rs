//! The section `identity`. `docs/identity.md` explains each key.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;
use wardkey_gate::Rights;
use wardkey_http::client;
use wardkey_policy::{Finding, Place, Role};

const MAX_SESSION_MINUTES: u32 = 12 * 60;
/// Stands for every client that no agent names.
pub(crate) const ANY_CLIENT: &str = "*";

/// The company's identity provider.
#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Identity")]
pub struct Config {
    /// The provider's URL, as its tokens name it.
    pub(crate) issuer: String,
    /// Whom an agent's token must be for. The default is this server's public URL. A token for that with `/mcp` opens only MCP.
    pub(crate) audience: Option<String>,
    pub(crate) people: Option<People>,
    /// The agents that may present a token, by name.
    #[serde(default)]
    pub(crate) agents: BTreeMap<String, TokenAgent>,
}

/// How people sign in to the console.
#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct People {
    pub(crate) client_id: String,
    /// The environment variable with the client's secret, unless it has none.
    pub(crate) client_secret_env: Option<String>,
    /// What to ask for beside `openid`.
    #[serde(default = "default_scopes")]
    pub(crate) scopes: Vec<String>,
    #[serde(default = "default_name_claim")]
    pub(crate) name_claim: String,
    #[serde(default = "default_groups_claim")]
    pub(crate) groups_claim: String,
    /// How long a sign-in lasts, and so how soon somebody who has left is out.
    #[serde(default = "default_session_minutes")]
    pub(crate) session_minutes: u32,
    /// Whether invited accounts, which the provider cannot end, still sign in with a passkey alone.
    #[serde(default)]
    pub(crate) invited_accounts: bool,
    /// What the members of each of the provider's groups may do.
    pub(crate) groups: BTreeMap<String, Membership>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Membership {
    pub(crate) role: Role,
    /// The only agents that they see and act on.
    pub(crate) agents: Option<BTreeSet<String>>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TokenAgent {
    /// The provider's clients that act as this agent. `*` is any that no other agent names.
    pub(crate) client_ids: BTreeSet<String>,
    /// The claim that names the end user. Leave it out for a client that acts in its own name.
    pub(crate) end_user_claim: Option<String>,
    /// Whether only a host of yours has the tokens, and never their end users. It may then state `authority` and `context`.
    #[serde(default)]
    pub(crate) host: bool,
    /// Raise this to admit a client again whose key was revoked.
    #[serde(default)]
    pub(crate) generation: u32,
    /// The scopes that a token must have.
    #[serde(default)]
    pub(crate) scopes: BTreeSet<String>,
}

fn default_scopes() -> Vec<String> {
    vec!["email".to_owned(), "profile".to_owned()]
}

fn default_name_claim() -> String {
    "email".to_owned()
}

fn default_groups_claim() -> String {
    "groups".to_owned()
}

fn default_session_minutes() -> u32 {
    60
}

impl Config {
    /// All that is wrong with the section.
    pub fn check(&self) -> Vec<Finding> {
        let place = Place::of("identity");
        let mut findings = Vec::new();
        if let Err(fault) = wardkey_oauth::check_issuer(&self.issuer) {
            findings.push(place.key("issuer").error(fault));
        }
        if let Some(people) = &self.people {
            people.check(&place.key("people"), &mut findings);
            if self.audience.as_ref() == Some(&people.client_id) {
                findings.push(place.key("audience").error("with the console's client id, an ID token would pass for an agent's; register another audience"));
            }
        }
        let mut taken = BTreeSet::new();
        for (name, agent) in &self.agents {
            let place = place.key("agents").key(name).key("client_ids");
            if agent.client_ids.is_empty() {
                findings.push(place.error("name at least one client"));
            }
            for id in &agent.client_ids {
                if !taken.insert(id) {
                    findings.push(place.error(format_args!(
                        "another agent has the client `{id}`; give each client to one"
                    )));
                }
            }
        }
        findings
    }
}

impl People {
    fn check(&self, place: &Place, findings: &mut Vec<Finding>) {
        if let Some(Err(fault)) = self
            .client_secret_env
            .as_deref()
            .map(client::check_variable)
        {
            findings.push(place.key("client_secret_env").error(fault));
        }
        if !(1..=MAX_SESSION_MINUTES).contains(&self.session_minutes) {
            findings.push(
                place
                    .key("session_minutes")
                    .error(format_args!("use a number from 1 to {MAX_SESSION_MINUTES}")),
            );
        }
        if self.groups.is_empty() {
            findings.push(
                place
                    .key("groups")
                    .error("give at least one of the provider's groups a role"),
            );
        }
        for (name, Membership { role, agents }) in &self.groups {
            let place = place.key("groups").key(name);
            if !role.is_for_people() {
                findings.push(
                    place.error("a person is a reviewer, an observer, an auditor or an admin"),
                );
            } else if let Err(fault) = (Rights {
                agents: agents.clone(),
                ..(*role).into()
            })
            .check()
            {
                findings.push(place.error(fault));
            }
        }
    }
}
