//! `wardkey erase`: erases all that is held of an end user or a session.

use serde_json::json;
use wardkey_gate::Erased;

use super::output::Output;
use crate::client::Client;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("whose").required(true))]
pub(super) struct Erase {
    /// Every session of this end user, with any agent
    #[arg(long, value_name = "NAME", group = "whose")]
    end_user: Option<String>,
    /// One session
    #[arg(long, value_name = "NAME", group = "whose", requires = "agent")]
    session: Option<String>,
    /// The agent whose session that is
    #[arg(
        long,
        value_name = "NAME",
        requires = "session",
        conflicts_with = "end_user"
    )]
    agent: Option<String>,
}

impl Erase {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let whose =
            json!({ "end_user": self.end_user, "agent": self.agent, "session": self.session });
        out.show(
            &Client::from_env()?.post(&["erasures"], whose)?,
            Erased::to_string,
        )
    }
}
