//! `wardkey review`: shows the pending actions, or approves or rejects one.

use serde_json::json;
use wardkey_gate::ReviewDecision;
use wardkey_policy::CallDigest;

use super::actions::describe;
use super::output::Output;
use crate::api::action::{Action, Actions};
use crate::client::Client;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("answer").requires("id"))]
pub(super) struct Review {
    /// The action. Without it, the pending ones are shown
    id: Option<String>,
    /// Let it run
    #[arg(long, group = "answer")]
    approve: bool,
    /// Refuse it
    #[arg(long, group = "answer")]
    reject: bool,
    /// Why, for the record and for the agent's host. The model is not told
    #[arg(long, requires = "answer")]
    reason: Option<String>,
    /// What the agent is told, and may pass on to its user
    #[arg(long, requires = "answer")]
    message: Option<String>,
    /// Approve this many identical calls [default: as many as the rule allows]
    #[arg(long, requires = "answer")]
    uses: Option<u32>,
    /// Also allow this call's targets for the rest of its session
    #[arg(long, requires = "approve")]
    remember: bool,
    /// Answer only if the action has this digest
    #[arg(long, requires = "answer")]
    digest: Option<CallDigest>,
}

impl Review {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let client = Client::from_env()?;
        let Some(id) = self.id else {
            return pending(&client, out);
        };
        // An id names one call for ever, so the digest read here is the one that was shown before.
        let seen: Action = client.get(&["actions", &id], &[])?;
        let decision = if self.approve {
            ReviewDecision::Approve
        } else if self.reject {
            ReviewDecision::Reject
        } else {
            return out.show(&seen, describe);
        };
        let body = json!({ "decision": decision, "digest": self.digest.unwrap_or(seen.digest), "reason": self.reason, "message": self.message, "uses": self.uses, "remember": self.remember.then_some("session") });
        let answered: Action = client.post(&["actions", &id, "review"], body)?;
        out.show(
            &Action {
                arguments: seen.arguments,
                ..answered
            },
            describe,
        )
    }
}

fn pending(client: &Client, out: Output) -> anyhow::Result<()> {
    let Actions { actions, next } = client.get(&["actions"], &[("state", "pending".to_owned())])?;
    let with_call = |action: &Action| client.get(&["actions", &action.id.to_string()], &[]);
    let actions = actions
        .iter()
        .map(with_call)
        .collect::<anyhow::Result<_>>()?;
    out.show(&Actions { actions, next }, |Actions { actions, next }| {
        let last = match next {
            _ if actions.is_empty() => "Nothing waits for review.".to_owned(),
            Some(next) => {
                format!("Older ones wait too: wardkey actions --state pending --before {next}")
            }
            None => {
                "Answer with: wardkey review ID --approve (or --reject) --reason TEXT".to_owned()
            }
        };
        Vec::from_iter(actions.iter().map(describe).chain([last])).join("\n")
    })
}
