//! Tells a decision's events in plain words, and says on whose word each rests.

use wardkey_evidence::Json;
use wardkey_evidence::event::Voucher;

use super::DecisionEvent;
use crate::loopgrid_rules::Kind;
use crate::story::quoted;

pub(super) fn line(
    DecisionEvent {
        event,
        kind,
        payload,
    }: &DecisionEvent<'_>,
) -> String {
    let body = event.body();
    let actor = &event.body().actor;
    let who = match actor.vouched_by {
        Voucher::Server => actor.id.clone(),
        Voucher::Host => format!("{} (as named by the host)", actor.id),
    };
    let (verb_phrase, member) = match kind {
        Kind::DecisionCreated => ("proposed an action", Some("proposed_action")),
        Kind::ModelCompleted => ("reported a model's answer", None),
        Kind::PolicyEvaluated => ("gave the verdict", Some("decision")),
        Kind::HumanApproved => ("approved it", Some("reason")),
        Kind::HumanRejected => ("rejected it", Some("reason")),
        Kind::HumanAdjudicated => ("adjudicated it", None),
        Kind::ToolRequested | Kind::McpToolRequested => ("requested the tool", None),
        Kind::ToolResult | Kind::ToolExecuted | Kind::McpToolResult => {
            ("reported that the tool ran", None)
        }
        Kind::OutcomeObserved => ("reported the outcome", None),
        Kind::IncidentFlagged => ("flagged an incident", None),
        Kind::ReplayExecuted => ("replayed the verdict", Some("request")),
        Kind::CheckpointCreated => ("reported a checkpoint", None),
        Kind::TelemetryIngested => ("added telemetry", None),
        Kind::PayloadErased => ("reported an erasure", Some("reason")),
    };
    let detail = match payload
        .as_ref()
        .map(|payload| member.map_or(Some(payload), |name| payload.get(name)))
    {
        None => ", which is not disclosed".to_owned(),
        Some(Some(value)) if *value != Json::from("") => {
            format!(": {}", quoted(&value.canonical()))
        }
        Some(_) => String::new(),
    };
    let detail = if kind.is_review() && payload.is_none() {
        String::new()
    } else {
        detail
    };
    format!(
        "{}  {who} {verb_phrase}{detail}.",
        body.occurred_at.readable()
    )
}

pub(super) fn assertion(DecisionEvent { event, kind, .. }: &DecisionEvent<'_>) -> Option<String> {
    let actor = &event.body().actor;
    Some(match (kind, actor.vouched_by) {
        (Kind::DecisionCreated, _) => {
            "The server asserts the times. The host asserts the action, its agent, authority, model and context.".to_owned()
        }
        (Kind::PolicyEvaluated, Voucher::Host) => {
            "The verdict is asserted by the host, which wrote it: nothing here shows that a policy gives it for this action."
                .to_owned()
        }
        (Kind::PolicyEvaluated, Voucher::Server) => {
            "The server asserts that its registered policy gives the verdict for the proposed action.".to_owned()
        }
        (_, Voucher::Host) if kind.is_review() => format!(
            "The review is asserted by the host, which names {} as the reviewer: the server did not authenticate that person.",
            actor.id
        ),
        (_, Voucher::Server) if kind.is_review() => {
            format!("The server asserts that {} answered in its console.", actor.id)
        }
        _ if kind.is_request() || kind.is_execution() || *kind == Kind::OutcomeObserved => {
            "The host asserts which tool ran, how often, and what came of it.".to_owned()
        }
        _ => return None,
    })
}
