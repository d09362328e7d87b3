//! `wardkey clear-labels`: removes the labels of a session or of a part of long-term memory.

use serde_json::json;

use super::output::Output;
use crate::api::sessions::Labels;
use crate::client::Client;

#[derive(clap::Args)]
pub(super) struct ClearLabels {
    /// The agent whose session it is, by its key's name
    #[arg(long, requires = "session")]
    agent: Option<String>,
    /// The session, as `wardkey actions show` prints it
    #[arg(long, requires = "agent")]
    session: Option<String>,
    /// In place of a session, a part of long-term memory
    #[arg(long, required_unless_present = "session", conflicts_with_all = ["agent", "session"])]
    store: Option<String>,
    /// Why, for the record
    #[arg(long)]
    reason: Option<String>,
}

impl ClearLabels {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let body = json!({ "agent": self.agent, "session": self.session, "store": self.store, "reason": self.reason });
        out.show(
            &Client::from_env()?.post(&["labels", "clear"], body)?,
            |Labels { labels }| {
                format!(
                    "Cleared: {}.",
                    Vec::from_iter(labels.iter().map(|label| label.as_str())).join(", ")
                )
            },
        )
    }
}
