//! `wardkey actions`: lists and shows actions, and cancels, reconciles, observes or erases one.

use serde_json::json;
use wardkey_evidence::Json;
use wardkey_evidence::event::Voucher;
use wardkey_evidence::json::Object;
use wardkey_gate::ReviewDecision;
use wardkey_policy::Cause;
use wardkey_policy::action::{Effect, EvidenceKind, State};
use wardkey_policy::document::Ask;
use wardkey_policy::record::Outcome;

use super::output::{Output, fields, page};
use crate::api::action::{Action, Actions, Earlier, Observation};
use crate::api::filters::Filters;
use crate::client::Client;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct ActionsCommand {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    listing: Listing,
}

#[derive(clap::Args)]
struct Listing {
    #[command(flatten)]
    filters: Filters,
    /// Also list the writes to memory that ran with no review
    #[arg(long)]
    memory: bool,
    /// List only those older than this action
    #[arg(long, value_name = "ID")]
    before: Option<String>,
    /// List at most this many, up to 500
    #[arg(long, default_value_t = 50)]
    limit: usize,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List actions, newest first. This is the default
    List(Listing),
    /// Show an action's call, verdict, result and evidence
    Show { id: String },
    /// Withdraw an action that is not claimed
    Cancel {
        id: String,
        /// Why, for the record
        #[arg(long)]
        reason: Option<String>,
    },
    /// Say what a failed or unknown action did
    Reconcile {
        id: String,
        /// Only `none` lets the call be tried again
        #[arg(long, value_parser = ["happened", "none"])]
        effect: String,
        /// How you know, for the record
        #[arg(long)]
        reason: Option<String>,
    },
    /// Record the provider's receipt
    Receipt {
        id: String,
        /// Who gave it
        #[arg(long)]
        provider: String,
        /// The provider's id for what it did
        #[arg(long)]
        reference: String,
    },
    /// Record the effect that was seen
    Outcome {
        id: String,
        /// succeeded or failed
        #[arg(long)]
        status: Outcome,
    },
    /// Erase an action's arguments, result and reasons for good. Its proofs still hold
    Erase { id: String },
}

impl ActionsCommand {
    pub(super) fn run(self, out: Output) -> anyhow::Result<()> {
        let client = Client::from_env()?;
        let (id, route, body) = match self.command {
            None => return self.listing.run(&client, out),
            Some(Command::List(listing)) => return listing.run(&client, out),
            Some(Command::Show { id }) => {
                return out.show(&client.get(&["actions", &id], &[])?, describe);
            }
            Some(Command::Cancel { id, reason }) => (id, "cancel", json!({ "reason": reason })),
            Some(Command::Reconcile { id, effect, reason }) => (
                id,
                "reconcile",
                json!({ "effect": effect, "reason": reason }),
            ),
            Some(Command::Receipt {
                id,
                provider,
                reference,
            }) => (
                id,
                "receipt",
                json!({ "provider": provider, "reference": reference }),
            ),
            Some(Command::Outcome { id, status }) => (id, "outcome", json!({ "status": status })),
            Some(Command::Erase { id }) => (id, "erase", json!({})),
        };
        out.show(&client.post(&["actions", &id, route], body)?, describe)
    }
}

impl Listing {
    fn run(self, client: &Client, out: Output) -> anyhow::Result<()> {
        let mut query = self.filters.pairs();
        query.extend([
            ("memory", self.memory.to_string()),
            ("limit", self.limit.to_string()),
        ]);
        query.extend(self.before.map(|id| ("before", id)));
        let row = |action: &Action| {
            [
                action.id.to_string(),
                action.created_at.readable(),
                action.agent.clone(),
                action.tool.clone(),
                decision(action),
                action.state.to_string(),
                action.end_user.clone().unwrap_or_default(),
                reviewers(action),
            ]
        };
        out.show(
            &client.get(&["actions"], &query)?,
            |Actions { actions, next }| {
                let header = [
                    "ID",
                    "PROPOSED",
                    "AGENT",
                    "TOOL",
                    "VERDICT",
                    "STATE",
                    "END USER",
                    "REVIEWED BY",
                ];
                page(header, actions.iter().map(row), "actions", next.as_ref())
            },
        )
    }
}

/// Those who have approved an action so far, and whoever rejected it.
fn reviewers(
    Action {
        approvers, review, ..
    }: &Action,
) -> String {
    match review {
        Some(review) if review.decision == ReviewDecision::Reject => {
            let rejecter = format!("{} (rejected)", review.reviewer);
            [approvers.as_slice(), &[rejecter]].concat().join(", ")
        }
        Some(review) if review.vouched_by == Voucher::Host => {
            format!("{} (says the host)", review.reviewer)
        }
        Some(review) if approvers.is_empty() => review.reviewer.clone(),
        _ => approvers.join(", "),
    }
}

fn decision(Action { verdict, .. }: &Action) -> String {
    format!(
        "{}{}",
        verdict.decision,
        if verdict.enforced {
            ""
        } else {
            " (not enforced)"
        }
    )
}

/// Formats an action for a person. Every digit and character of the call is shown, since a person
/// may approve it on this alone.
pub(super) fn describe(action: &Action) -> String {
    let filled = |object: &Option<Object>| {
        object
            .as_ref()
            .filter(|object| !object.is_empty())
            .map(Object::exact)
    };
    let list = |kinds: &[EvidenceKind]| {
        Some(Vec::from_iter(kinds.iter().map(|kind| kind.as_str())).join(", "))
            .filter(|list| !list.is_empty())
    };
    let review = action.review.as_ref().map(|review| {
        let did = if review.decision == ReviewDecision::Approve {
            "approved"
        } else {
            "rejected"
        };
        let by_host = if review.asked_by.is_some() {
            " (on the agent's word that its end user answered)"
        } else if review.vouched_by == Voucher::Host {
            " (as named by the host)"
        } else {
            ""
        };
        let why = review
            .reason
            .as_ref()
            .filter(|reason| !reason.is_empty())
            .map(|reason| format!(": {reason}"));
        let is_by_label = matches!(action.verdict.cause, Cause::Untrusted | Cause::Private);
        let caveat = if is_by_label {
            ""
        } else {
            " (which lifts only holds by label, and not this kind)"
        };
        let remembered = review
            .remember
            .map(|duration| format!(", with its targets allowed {duration}{caveat}"));
        format!(
            "{did} by {}{by_host}{}{}",
            review.reviewer,
            remembered.unwrap_or_default(),
            why.unwrap_or_default()
        )
    });
    fields([
        ("Action", Some(action.id.to_string())),
        (
            "State",
            Some(format!(
                "{}{}",
                action.state,
                if action.erased {
                    ", payloads erased"
                } else {
                    ""
                }
            )),
        ),
        ("Agent", Some(action.agent.clone())),
        ("Tool", Some(action.tool.clone())),
        ("Arguments", action.arguments.as_ref().map(Object::exact)),
        ("Session", action.session.clone()),
        ("End user", action.end_user.clone()),
        (
            "Authority",
            filled(&action.authority).map(|stated| format!("{stated} (as the host states it)")),
        ),
        ("Context", filled(&action.context)),
        (
            "Verdict",
            Some(format!(
                "{} under policy version {}: {}",
                decision(action),
                action.verdict.policy_version,
                action.verdict.reason
            )),
        ),
        (
            "Uses",
            action
                .uses
                .filter(|uses| *uses > 1)
                .map(|uses| format!("one approval covers up to {uses} such calls")),
        ),
        (
            "Approvers",
            Some(action.approvers.join(", "))
                .filter(|_| action.needs.is_some() || action.approvers.len() > 1)
                .filter(|names| !names.is_empty()),
        ),
        ("Needs", action.needs.clone()),
        (
            "Asked",
            (action.ask == Some(Ask::EndUser))
                .then(|| "the end user; a reviewer may answer too".to_owned()),
        ),
        (
            "Targets",
            (action.can_remember == Some(true))
                .then(|| "--approve --remember allows them for the rest of the session".to_owned()),
        ),
        ("Earlier", action.earlier.as_ref().map(earlier_attempt)),
        (
            "Client",
            action.waiting.map(|waits| {
                if waits {
                    "is waiting"
                } else {
                    "is not waiting"
                }
                .to_owned()
            }),
        ),
        ("Review", review),
        (
            "Message",
            action
                .review
                .as_ref()
                .and_then(|review| review.message.clone()),
        ),
        (
            "Result",
            action
                .result
                .as_ref()
                .map(Json::canonical)
                .or(action.result_hash.map(|hash| format!("hash {hash}"))),
        ),
        ("Effect", action.effect.map(|effect| effect.to_string())),
        ("Undoes", action.undoes.clone()),
        ("Undo", Some(undo(action))),
        ("Proposed", Some(action.created_at.readable())),
        ("Expires", action.expires_at.map(|at| at.readable())),
        ("Evidence", list(&action.evidence.present)),
        ("Lacks", list(&action.evidence.missing)),
    ]) + &fields(
        action
            .observations
            .iter()
            .map(|observation| ("Observed", Some(observed(observation)))),
    )
}

fn earlier_attempt(
    Earlier {
        id,
        state,
        created_at,
        result,
    }: &Earlier,
) -> String {
    let result = result
        .as_ref()
        .map(|result| format!(", with {:.2000}", result.canonical()));
    format!(
        "{id}, proposed {}, is {state}{}",
        created_at.readable(),
        result.unwrap_or_default()
    )
}

fn undo(action: &Action) -> String {
    let is_void = matches!(
        action.state,
        State::Denied | State::Rejected | State::Expired | State::Cancelled
    );
    let may_take_effect = !is_void && action.effect != Some(Effect::None);
    match &action.undo {
        Some(undo) => format!("{} is {}", undo.id, undo.state),
        None if action.undoable && !action.erased && may_take_effect => {
            "its tool has an undo; `wardkey undo` says whether that can run".to_owned()
        }
        None => "it cannot be undone".to_owned(),
    }
}

fn observed(
    Observation {
        kind,
        by,
        finding,
        provider,
        reference,
        details,
    }: &Observation,
) -> String {
    let details = details.as_ref().map(Json::canonical);
    let parts = [finding, provider, reference, &details]
        .into_iter()
        .flatten()
        .map(String::as_str);
    format!("{kind} by {by}: {}", Vec::from_iter(parts).join(" "))
}
