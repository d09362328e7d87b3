//! What a decision's verdict would have been under another threshold.

use wardkey_evidence::json::Object;
use wardkey_evidence::{Json, object};
use wardkey_ledger::Transaction;
use wardkey_verify::loopgrid_rules::{self, Kind, Threshold};

use super::{Decision, NewEvent};
use crate::write_context::WriteContext;
use crate::{DecisionId, Result, Summary};

const DEFAULT_THRESHOLD: f64 = 500.0;

pub(crate) struct Request {
    pub(crate) mode: &'static str,
    pub(crate) threshold: Option<f64>,
    /// The request's other fields, which are recorded but which only a live replay would use.
    pub(crate) rest: Object,
}

/// Replays a decision, records both the request and the result as an event, and returns the result.
pub(crate) fn replay(
    tx: &mut Transaction<'_>,
    context: &WriteContext,
    id: &DecisionId,
    request: Request,
) -> Result<Object> {
    let mut decision = Decision::load(tx, id)?;
    let result = if request.mode == "live" {
        object! { "mode": "live", "status": "unavailable", "reason": "Wardkey calls no model for a replay; use the mode `policy`" }
    } else {
        compare(&Summary::load(tx, decision.clone())?, request.threshold)
    };
    let asked = request
        .rest
        .with(object! { "mode": request.mode, "policy_threshold": request.threshold });
    let payload = object! { "request": asked, "result": result.clone() };
    decision.append(
        tx,
        NewEvent::new(
            Kind::ReplayExecuted,
            context.access.system_actor("replay-engine"),
            payload,
        ),
    )?;
    Ok(result)
}

fn compare(summary: &Summary, asked: Option<f64>) -> Object {
    let recorded = |name| summary.verdict()?.1.get(name);
    let recorded_threshold = recorded("human_approval_threshold")
        .and_then(Json::as_f64)
        .unwrap_or(DEFAULT_THRESHOLD);
    let zero = Json::from(0.0);
    let threshold = asked.unwrap_or(recorded_threshold);
    let value = summary
        .part("proposed_action")
        .get("amount")
        .filter(|value| **value != Json::Null)
        .unwrap_or(&zero);
    let judge = |auto_approve_max| {
        Json::from(
            Threshold {
                field: "amount",
                auto_approve_max,
                hard_limit: 0.0,
            }
            .judge(Some(value), None)
            .verdict
            .as_str(),
        )
    };
    let side = |threshold: f64, decision: &Json, version: Json| {
        object! { "threshold": threshold, "amount": loopgrid_rules::amount(value), "decision": decision, "policy_version": version }
    };
    let hidden = || {
        summary
            .state()
            .verdict()
            .map(|verdict| verdict.as_str().into())
    };
    let original = recorded("decision")
        .filter(|verdict| verdict.as_str().is_some())
        .cloned()
        .or_else(hidden);
    let original = original.unwrap_or_else(|| judge(recorded_threshold));
    let other = judge(threshold);
    object! {
        "mode": "policy",
        "original": side(recorded_threshold, &original, recorded("version").into()),
        "counterfactual": side(threshold, &other, "counterfactual".into()),
        "changed": original != other,
        "explanation": format!("With a threshold of {threshold}, the verdict would be {}.", other.canonical()),
        "note": "A replay adds an event, and changes nothing about what the decision allows.",
    }
}
