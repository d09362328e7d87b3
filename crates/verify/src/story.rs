//! Tells an event in plain words.

use serde::de::DeserializeOwned;
use wardkey_evidence::event::{ActorKind, VerifiedEvent, Voucher};

use wardkey_policy::record::{
    Approval, Asker, Exchange, Judgement, Notice, Observation, Output, Proposal, Reasoning, Record,
    Remark, Remember, Respondent, Status, Step,
};

use crate::fault::Fault;

/// A story quotes this much of a value. The bundle's disclosures hold all of it.
const MAX_QUOTED_CHARS: usize = 2_000;

pub(crate) fn line(event: &VerifiedEvent, record: &Record) -> Result<String, Fault> {
    let actor = &event.body().actor;
    let who = match actor.vouched_by {
        Voucher::Server => actor.id.clone(),
        Voucher::Host => format!("{} (as named by the host)", actor.id),
    };
    let sentence = match record {
        Record::Step(_, step) => step_sentence(event, step, &who)?,
        Record::Notice(Notice::ModelCompleted(completion)) => {
            let hash = disclosed_payload(event)?.map(|exchange: Exchange| {
                format!(" Its answer's hash is {}.", exchange.response_hash)
            });
            format!(
                "The model \"{}\" asked for this call.{}",
                completion.model,
                hash.unwrap_or_default()
            )
        }
        Record::Notice(Notice::PasskeyEnrolled(enrolment)) => {
            format!(
                "{who} enrolled the passkey {} for {}.",
                enrolment.passkey.fingerprint(),
                enrolment.passkey.site
            )
        }
        Record::Notice(_) => return Err(Fault::Unrelated),
    };
    Ok(format!(
        "{}  {sentence}",
        event.body().occurred_at.readable()
    ))
}

fn step_sentence(event: &VerifiedEvent, step: &Step, who: &str) -> Result<String, Fault> {
    let because = || -> Result<String, Fault> {
        let remark = disclosed_payload(event)?.filter(|remark: &Remark| !remark.reason.is_empty());
        Ok(remark.map_or(".".to_owned(), |remark| {
            format!(": {}", quoted(&format!("\"{}\"", remark.reason)))
        }))
    };
    Ok(match step {
        Step::DecisionCreated(subject) => {
            let call = disclosed_payload(event)?.map(|proposal: Proposal| proposal.call);
            let arguments = call.as_ref().map(|call| quoted(&call.arguments.exact()));
            let user = call.and_then(|call| call.end_user.zip(call.end_user_verified_by));
            let user = user.map(|(name, issuer)| {
                format!(
                    ", for {}, whom a token of {} named",
                    quoted(&name),
                    quoted(&issuer)
                )
            });
            let arguments =
                arguments.unwrap_or_else(|| "arguments that are not disclosed".to_owned());
            match &subject.undoes {
                Some(original) => {
                    format!(
                        "{who} proposed to undo {original} by calling {} with {arguments}.",
                        subject.tool
                    )
                }
                None => format!(
                    "The agent {who} proposed to call {} with {arguments}{}.",
                    subject.tool,
                    user.unwrap_or_default()
                ),
            }
        }
        Step::PolicyEvaluated(Judgement {
            policy, verdict, ..
        }) => {
            let reason = disclosed_payload(event)?.map_or_else(
                || verdict.summary(),
                |reasoning: Reasoning| reasoning.reason,
            );
            let mode = if verdict.enforced {
                ""
            } else {
                ", which observe mode did not enforce"
            };
            format!(
                "Policy version {} gave the verdict \"{}\"{mode} ({reason}).",
                policy.version, verdict.decision
            )
        }
        Step::HumanApproved(approval) => {
            let what = if approval.uses > 1 {
                format!("up to {} such calls", approval.uses)
            } else {
                "it".to_owned()
            };
            let how = if approval.signed.is_some() {
                " with their passkey"
            } else {
                ""
            };
            format!(
                "{who}{} approved {what}{how}{}{}",
                signed_in_as(approval),
                remembering(approval.remember),
                because()?
            )
        }
        Step::EndUserAnswered(answer) => {
            let name =
                disclosed_payload(event)?.and_then(|respondent: Respondent| respondent.end_user);
            let name = name
                .map(|name| format!(" {}", quoted(&format!("\"{name}\""))))
                .unwrap_or_default();
            let did = if answer.approved {
                "approved"
            } else {
                "declined"
            };
            format!(
                "The end user{name} {did} it{}, on the word of {} of the agent {who}.",
                remembering(answer.remember),
                asker(answer.asked_by)
            )
        }
        Step::HumanRejected { .. } => format!("{who} rejected it{}", because()?),
        Step::ApprovalReused(reuse) => {
            format!(
                "That approval covered it, as use {} of {}.",
                reuse.number, reuse.approval.uses
            )
        }
        Step::ToolRequested { released: true, .. } => {
            format!("The model gateway released it to the agent {who}, once.")
        }
        Step::ToolRequested {
            dispatched: true, ..
        } => "The server set out to run it, once.".to_owned(),
        Step::ToolRequested { .. } => {
            format!("The agent {who} claimed it, and was granted one attempt.")
        }
        Step::ToolResult {
            status, harmless, ..
        } => {
            let result = disclosed_payload(event)?.and_then(|output: Output| output.result);
            let result = result
                .map(|result| format!(" with {}", quoted(&result.canonical())))
                .unwrap_or_default();
            let effect = if *harmless && *status == Status::Failed {
                ", and changed nothing"
            } else {
                ""
            };
            let witness = if event.body().actor.kind == ActorKind::System {
                "server saw"
            } else {
                "agent reported"
            };
            format!("The {witness} that the tool {status}{result}{effect}.")
        }
        Step::ToolExecuted {} => {
            let named = disclosed_payload(event)?
                .and_then(|receipt: Observation| receipt.reference.zip(receipt.provider));
            let named = named.map(|(reference, provider)| format!(": {reference} from {provider}"));
            format!(
                "{who} recorded the provider's receipt{}.",
                named.unwrap_or_default()
            )
        }
        Step::OutcomeObserved { status } => format!("{who} observed that it {status}."),
        Step::ActionExpired {} => "It expired without being claimed.".to_owned(),
        Step::ResultOverdue {} => "No result came by the deadline.".to_owned(),
        Step::DispatchLost {} => format!("The server could not learn the result{}", because()?),
        Step::ActionCancelled {} => format!("{who} cancelled it{}", because()?),
        Step::ActionReconciled { happened: true } => {
            format!("{who} found that it took effect{}", because()?)
        }
        Step::ActionReconciled { happened: false } => {
            format!("{who} found that it had no effect{}", because()?)
        }
        Step::PayloadErased {} => format!("{who} erased its private payloads."),
    })
}

fn remembering(remember: Option<Remember>) -> String {
    remember
        .map(|duration| format!(", and allowed its targets {duration}"))
        .unwrap_or_default()
}

/// Who asked an end user, as the start of "… of the agent".
pub(crate) fn asker(asked_by: Asker) -> &'static str {
    match asked_by {
        Asker::Host => "the host",
        Asker::McpClient => "the MCP client",
    }
}

pub(crate) fn disclosed_payload<T: DeserializeOwned>(
    event: &VerifiedEvent,
) -> Result<Option<T>, Fault> {
    Ok(event
        .payload()
        .map(|payload| payload.content())
        .transpose()?)
}

pub(crate) fn quoted(text: &str) -> String {
    match text.chars().count().checked_sub(MAX_QUOTED_CHARS) {
        Some(more @ 1..) => {
            format!(
                "{text:.MAX_QUOTED_CHARS$}[and {more} more characters, in the bundle's disclosures]"
            )
        }
        _ => text.to_owned(),
    }
}

/// Words on who an approver is to the company's provider, to follow their name.
pub(crate) fn signed_in_as(approval: &Approval) -> String {
    let Some(identity) = &approval.identity else {
        return String::new();
    };
    let groups = String::from_iter(
        identity
            .groups
            .iter()
            .map(|group| format!(", in the group {group}")),
    );
    format!(
        " ({})",
        quoted(&format!(
            "signed in as {} at {}{groups}",
            identity.subject, identity.issuer
        ))
    )
}
