//! LoopGrid's one kind of rule: two thresholds on an amount.

use wardkey_evidence::json::Object;
use wardkey_evidence::{Hash, Json, object};

use super::Verdict;

/// A rule of the type `amount_threshold`.
#[derive(Clone, Copy, Debug)]
pub struct Threshold<'a> {
    /// The member of the proposed action that holds the amount.
    pub field: &'a str,
    /// Above this amount, a person must approve.
    pub auto_approve_max: f64,
    /// Above this amount, the action is blocked. Zero stands for no limit.
    pub hard_limit: f64,
}

/// What a rule says of an action.
#[derive(Clone, Copy, Debug)]
pub struct Ruling {
    /// The verdict.
    pub verdict: Verdict,
    /// The reason for the verdict, as a code.
    pub reason: &'static str,
    /// The limit that applied, if the amount was usable.
    pub limit: Option<f64>,
}

impl Ruling {
    /// The ruling of a rule whose type is not `amount_threshold`.
    pub const UNSUPPORTED: Self = Self {
        verdict: Verdict::ManualReview,
        reason: "unsupported_policy_rule",
        limit: None,
    };
}

impl<'a> Threshold<'a> {
    /// Reads a rule: `None` if it is of another type. The error is the member that has the wrong
    /// type.
    pub fn of(rule: &'a Object) -> Result<Option<Self>, &'static str> {
        if rule.get("type").and_then(Json::as_str) != Some("amount_threshold") {
            return Ok(None);
        }
        let given = |name| rule.get(name).filter(|value| **value != Json::Null);
        let number = |name| given(name).map_or(Some(0.0), Json::as_f64).ok_or(name);
        Ok(Some(Self {
            field: given("field")
                .map_or(Some("amount"), Json::as_str)
                .ok_or("field")?,
            auto_approve_max: number("auto_approve_max")?,
            hard_limit: number("hard_limit")?,
        }))
    }

    /// Judges the value of [`Self::field`], for an agent whose authority has this `limit_usd`.
    pub fn judge(&self, value: Option<&Json>, limit_usd: Option<&Json>) -> Ruling {
        let Some(amount) = value.and_then(amount) else {
            return Ruling {
                verdict: Verdict::ManualReview,
                reason: "amount_missing_or_invalid",
                limit: None,
            };
        };
        let limit = match limit_usd.and_then(Json::as_f64) {
            Some(agent_limit) if self.hard_limit == 0.0 => agent_limit,
            Some(agent_limit) => agent_limit.min(self.hard_limit),
            None => self.hard_limit,
        };
        let (verdict, reason) = if limit != 0.0 && amount > limit {
            (Verdict::Blocked, "action_exceeds_authorized_limit")
        } else if amount > self.auto_approve_max {
            (
                Verdict::ApprovalRequired,
                "action_exceeds_auto_approval_threshold",
            )
        } else {
            (
                Verdict::AutoAllowed,
                "action_within_auto_approval_threshold",
            )
        };
        Ruling {
            verdict,
            reason,
            limit: Some(if limit == 0.0 { self.hard_limit } else { limit }),
        }
    }
}

/// Reads a value as an amount. A negative number would pass every threshold, so it gives `None`.
pub fn amount(value: &Json) -> Option<f64> {
    value.as_f64().filter(|amount| *amount >= 0.0)
}

/// The digest of the policy whose `policy_id`, `version` and `rule` are these members.
pub fn digest(workspace: &str, policy: &Object) -> Hash {
    let [id, version, rule] = ["policy_id", "version", "rule"].map(|name| policy.get(name));
    Json::from(
        object! { "workspace_id": workspace, "policy_id": id, "version": version, "rule": rule },
    )
    .hash()
}
