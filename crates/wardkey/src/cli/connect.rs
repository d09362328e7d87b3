//! `wardkey connect`: connects, lists and removes accounts at tool servers that take OAuth.

use serde_json::json;
use wardkey_evidence::Timestamp;

use super::output::{Output, table};
use crate::api::connections::{Connection, ConnectionLink, Connections};
use crate::client::Client;

#[derive(clap::Args)]
pub(super) struct Connect {
    /// The server, as the config names it. With none, lists the servers' own accounts, or those of --end-user
    server: Option<String>,
    /// This end user's account [default: the server's own]
    #[arg(long, value_name = "NAME")]
    end_user: Option<String>,
    /// The agent that uses the end user's account. An admin needs this for a link
    #[arg(long, value_name = "NAME", requires = "end_user")]
    agent: Option<String>,
    /// Make the link for an end user whom the agent's tokens name
    #[arg(long, requires = "agent", conflicts_with = "remove")]
    verified: bool,
    /// Remove the account, and have its tokens revoked
    #[arg(long, requires = "server")]
    remove: bool,
    /// Register Wardkey anew at an authorization server that has forgotten it. All must then connect again
    #[arg(long, requires = "server", conflicts_with = "remove")]
    register: bool,
}

impl Connect {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let client = Client::from_env()?;
        let names = [
            ("agent", self.agent.clone()),
            ("end_user", self.end_user.clone()),
        ];
        let query = Vec::from_iter(
            names
                .into_iter()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        match self.server {
            None => out.show(
                &client.get(&["connections"], &query)?,
                |Connections { connections }| {
                    table(
                        ["SERVER", "AGENT", "END USER", "CONNECTED"],
                        connections.iter().map(row),
                        "No such account is connected.",
                    )
                },
            ),
            Some(server) if self.remove => out.show(
                &client.delete(&["connections", &server], &query)?,
                describe_removal,
            ),
            Some(server) => {
                let request = json!({
                    "agent": self.agent,
                    "end_user": self.end_user,
                    "end_user_verified": self.verified,
                    "register": self.register,
                });
                out.show(
                    &client.post(&["connections", &server], request)?,
                    |ConnectionLink { url }| url.clone(),
                )
            }
        }
    }
}

fn row(connection: &Connection) -> [String; 4] {
    [
        connection.server.clone(),
        connection.agent.clone().unwrap_or_default(),
        connection.end_user.clone().unwrap_or_default(),
        connection
            .connected_at
            .map(Timestamp::readable)
            .unwrap_or_default(),
    ]
}

fn describe_removal(Connections { connections }: &Connections) -> String {
    let words = if connections.is_empty() {
        "No such account was connected."
    } else if connections
        .iter()
        .all(|connection| connection.revoked == Some(true))
    {
        "The account is removed, and its tokens are revoked."
    } else {
        "The account is removed. Its authorization server did not revoke the tokens, so withdraw Wardkey's access there."
    };
    words.to_owned()
}
