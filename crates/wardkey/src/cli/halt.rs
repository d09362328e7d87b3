//! `wardkey halt`: halts an agent or the workspace, lifts a halt, or lists the halts.

use serde_json::json;

use super::output::{Output, table};
use crate::api::workspace::{self, Halts};
use crate::client::Client;

#[derive(clap::Args)]
pub(super) struct Halt {
    /// Only this agent, by its key's name [default: the whole workspace]
    #[arg(long)]
    agent: Option<String>,
    /// End the halt
    #[arg(long)]
    lift: bool,
    /// Only list the halts in force
    #[arg(long, conflicts_with_all = ["agent", "lift", "reason"])]
    list: bool,
    /// Why, for the record
    #[arg(long)]
    reason: Option<String>,
}

impl Halt {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let client = Client::from_env()?;
        let body = json!({ "agent": self.agent, "reason": self.reason });
        let halts = if self.list {
            client.get(&["halts"], &[])?
        } else if self.lift {
            client.post(&["halts", "lift"], body)?
        } else {
            client.post(&["halts"], body)?
        };
        out.show(&halts, |Halts { halts }| {
            let row = |halt: &workspace::Halt| {
                let whom = halt
                    .agent
                    .as_ref()
                    .map_or("the whole workspace".to_owned(), |agent| {
                        format!("agent {agent}")
                    });
                [
                    whom,
                    halt.by.clone(),
                    halt.since.readable(),
                    halt.reason.clone().unwrap_or_default(),
                ]
            };
            let listed = table(
                ["HALTED", "BY", "SINCE", "REASON"],
                halts.iter().map(row),
                "Nothing is halted in this key's workspace.",
            );
            if halts.iter().any(|halt| halt.rollback) {
                format!("{listed}\n{}", wardkey_gate::Halt::ROLLBACK_REMEDY)
            } else {
                listed
            }
        })
    }
}
