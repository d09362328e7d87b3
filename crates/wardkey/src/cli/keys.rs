//! `wardkey key`, `invite` and `workspace`: manage keys, console invitations and workspaces.

use reqwest::Method;
use serde_json::json;
use wardkey_evidence::Timestamp;
use wardkey_policy::Role;
use wardkey_query::end_of;

use super::output::{Output, table};
use crate::api::keys::{Invitation, Invitations, Key, Keys, OpenInvitation};
use crate::client::Client;

#[derive(clap::Subcommand)]
pub(super) enum KeyCommand {
    /// Make a key, and print its secret. That is not shown again
    Create {
        /// Its holder. For an agent, the name that the policy knows it by
        name: String,
        /// agent, reviewer, observer, auditor, deployer or admin
        #[arg(long)]
        role: Role,
        /// Limit a reviewer, an auditor or an observer to this agent. Repeat it for more
        #[arg(long = "agent", value_name = "NAME")]
        agents: Option<Vec<String>>,
        /// When it stops working: an RFC 3339 time, or the end of a day or a month in UTC, such as 2027-03
        #[arg(long, value_name = "TIME")]
        expires_at: Option<String>,
    },
    /// List the live keys
    List,
    /// Revoke a key, and end the invitations for its name
    Revoke {
        /// As `wardkey key list` shows it
        id: String,
    },
}

impl KeyCommand {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let client = Client::from_env()?;
        match self {
            Self::Create {
                name,
                role,
                agents,
                expires_at,
            } => {
                let expires_at = expires_at
                    .map(|text| end_of("--expires-at", &text))
                    .transpose()?;
                let request = json!({ "name": name, "role": role, "agents": agents, "expires_at": expires_at });
                out.show(&client.post(&["keys"], request)?, secret)
            }
            Self::List => out.show(&client.get(&["keys"], &[])?, |Keys { keys }| {
                let row = |key: &Key| {
                    [
                        key.id.clone(),
                        key.name.clone(),
                        key.role.to_string(),
                        key.created_at.readable(),
                        key.last_used_at
                            .map(Timestamp::readable)
                            .unwrap_or_default(),
                        key.expires_at.map(Timestamp::readable).unwrap_or_default(),
                        Vec::from_iter(key.agents.iter().flatten().cloned()).join(", "),
                    ]
                };
                table(
                    [
                        "ID",
                        "NAME",
                        "ROLE",
                        "CREATED",
                        "LAST USED",
                        "EXPIRES",
                        "AGENTS",
                    ],
                    keys.iter().map(row),
                    "There are no keys.",
                )
            }),
            Self::Revoke { id } => out.show(
                &client.call(Method::DELETE, &["keys", &id], json!({}))?,
                |key: &Key| format!("Revoked {}, the {} key of {}.", key.id, key.role, key.name),
            ),
        }
    }
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub(super) struct Invite {
    /// The person, as the policy's groups and the record will name them
    #[arg(group = "what")]
    name: Option<String>,
    /// reviewer, observer, auditor or admin
    #[arg(long, default_value = "reviewer", requires = "name")]
    role: Role,
    /// Limit them to this agent. Repeat it for more
    #[arg(long = "agent", value_name = "NAME", requires = "name")]
    agents: Option<Vec<String>>,
    /// Only list the invitations that can still be used
    #[arg(long, group = "what")]
    list: bool,
    /// End this invitation, as --list shows it
    #[arg(long, value_name = "ID", group = "what")]
    end: Option<String>,
}

impl Invite {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let client = Client::from_env()?;
        let name = |invitation: &OpenInvitation| {
            let name = invitation.name.as_deref();
            name.unwrap_or("the first admin").to_owned()
        };
        if let Some(id) = self.end {
            let ended = client.call(Method::DELETE, &["invitations", &id], json!({}))?;
            return out.show(&ended, |ended| {
                format!("Ended the invitation for {}.", name(ended))
            });
        }
        if self.list {
            let row = |open: &OpenInvitation| {
                [
                    open.id.clone(),
                    name(open),
                    open.role.to_string(),
                    open.by.clone(),
                    open.expires_at.readable(),
                ]
            };
            return out.show(
                &client.get(&["invitations"], &[])?,
                |Invitations { invitations }| {
                    table(
                        ["ID", "NAME", "ROLE", "BY", "EXPIRES"],
                        invitations.iter().map(row),
                        "No invitation is open.",
                    )
                },
            );
        }
        let made = client.post(
            &["invitations"],
            json!({ "name": self.name, "role": self.role, "agents": self.agents }),
        )?;
        out.show(&made, |Invitation { url }| url.clone())
    }
}

#[derive(clap::Subcommand)]
pub(super) enum WorkspaceCommand {
    /// Make a workspace, and print its first admin key. That is not shown again
    Create {
        /// Lowercase letters, digits, `-` and `_`
        name: String,
    },
}

impl WorkspaceCommand {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let Self::Create { name } = self;
        out.show(
            &Client::from_env()?.post(&["workspaces"], json!({ "name": name }))?,
            secret,
        )
    }
}

/// Returns a key's secret alone, so that a shell can capture it.
fn secret(key: &Key) -> String {
    key.key.clone().unwrap_or_default()
}
