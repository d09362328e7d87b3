//! Core's score of how much of a decision's evidence is there.

use wardkey_evidence::event::PrivacyMode;
use wardkey_evidence::json::Object;
use wardkey_evidence::{Json, object};
use wardkey_verify::loopgrid_rules::{Review, Verdict};

use super::decision::Part;
use super::is_given;
use crate::Summary;

#[derive(Clone, Copy, PartialEq)]
enum Status {
    NotApplicable,
    Present,
    Pending,
    Missing,
}

struct Check {
    id: &'static str,
    label: &'static str,
    is_present: bool,
    status: Status,
}

pub(crate) struct Coverage {
    checks: [Check; 9],
    /// The overall state's code, and its label.
    state: (&'static str, &'static str),
}

impl Coverage {
    pub(crate) fn of(summary: &Summary, is_valid: bool) -> Self {
        let state = summary.state();
        let is_waiting = state.is_waiting();
        let is_approved = state.review() == Some(Review::Approved);
        let is_blocked = state.verdict() == Some(Verdict::Blocked);
        let is_rejected = state.review() == Some(Review::Rejected);
        let is_hidden = summary.privacy_mode() == PrivacyMode::ProofOnly;
        let has = |value: Option<&Json>| value.is_some_and(is_given);
        let cites = |name| {
            has(summary
                .payload(Part::Policy)
                .and_then(|verdict| verdict.get(name)))
        };

        let check = |(id, label), is_present, applies, is_due| {
            let status = match (applies, is_present, is_due) {
                (false, ..) => Status::NotApplicable,
                (true, true, _) => Status::Present,
                (true, false, true) => Status::Pending,
                (true, false, false) => Status::Missing,
            };
            Check {
                id,
                label,
                is_present,
                status,
            }
        };
        let stated = |name, is_present: bool| check(name, is_present || is_hidden, true, false);
        let later = |name, part, applies| {
            check(
                name,
                has(summary.payload(part)) || is_hidden,
                applies,
                is_waiting || is_approved,
            )
        };
        let checks = [
            stated(
                ("agent_identity", "Agent identity"),
                has(summary.part("agent").get("id")),
            ),
            stated(
                ("authority", "Delegated authority"),
                !summary.part("authority").is_empty(),
            ),
            stated(
                ("model", "Model provenance"),
                has(summary.part("model").get("name")),
            ),
            stated(
                ("context", "Prompt / context version"),
                !summary.part("context").is_empty(),
            ),
            stated(
                ("policy", "Policy provenance"),
                cites("version") || cites("policy_id"),
            ),
            check(
                ("human_oversight", "Human oversight"),
                has(summary.payload(Part::Approval)),
                state.needs_review(),
                is_waiting,
            ),
            later(
                ("action", "Action evidence"),
                Part::Tool,
                !is_blocked && !is_rejected,
            ),
            later(("outcome", "Observed outcome"), Part::Outcome, !is_rejected),
            check(
                ("cryptographic_proof", "Cryptographic proof"),
                is_valid,
                true,
                false,
            ),
        ];
        let state = if !is_valid {
            ("integrity_alert", "Integrity alert")
        } else if is_waiting {
            (
                "awaiting_human_review",
                "In progress · awaiting human review",
            )
        } else if is_approved && summary.outcome().is_none() {
            (
                "awaiting_execution_outcome",
                "In progress · awaiting execution/outcome",
            )
        } else if checks.iter().any(|check| check.status == Status::Missing) {
            ("incomplete", "Incomplete evidence")
        } else {
            ("complete", "Evidence complete")
        };
        Self { checks, state }
    }

    /// The percentage of the applicable checks that pass, rounded as Python does.
    pub(crate) fn score(&self) -> u32 {
        (100.0 * self.count(Status::Present) as f64 / self.total() as f64).round_ties_even() as u32
    }

    pub(crate) fn to_json(&self) -> Object {
        let check = |check: &Check| {
            let status = match check.status {
                Status::NotApplicable => "not_applicable",
                Status::Present => "present",
                Status::Pending => "pending",
                Status::Missing => "missing",
            };
            object! { "id": check.id, "label": check.label, "present": check.is_present, "status": status }
        };
        let (state, label) = self.state;
        object! {
            "score": self.score(),
            "passed": self.count(Status::Present),
            "total": self.total(),
            "pending": self.count(Status::Pending),
            "missing": self.count(Status::Missing),
            "complete": state == "complete",
            "state": state,
            "label": label,
            "checks": Json::from_iter(self.checks.iter().map(check)),
        }
    }

    fn total(&self) -> usize {
        self.checks.len() - self.count(Status::NotApplicable)
    }

    fn count(&self, status: Status) -> usize {
        self.checks
            .iter()
            .filter(|check| check.status == status)
            .count()
    }
}
