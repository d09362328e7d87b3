//! The summary of a decision, which listings, the console and bundles show.

use wardkey_evidence::event::{Actor, PrivacyMode};
use wardkey_evidence::json::Object;
use wardkey_evidence::{Hash, Json, Timestamp, object};
use wardkey_ledger::{View, Workspace};
use wardkey_verify::loopgrid_rules::{DecisionState, Kind, Stage};

use super::decision::Part;
use super::{Decision, Event};
use crate::{DecisionId, Result};

const EMPTY: &Object = &Object::EMPTY;

/// A decision, with its first event and the latest of each other kind that matters.
#[derive(Debug)]
pub struct Summary {
    workspace: Workspace,
    decision: Decision,
    events: Vec<Event>,
}

impl Summary {
    pub(crate) fn load(view: &View<'_>, decision: Decision) -> Result<Self> {
        let (events, _) = decision.some_events(view, decision.latest.values().copied())?;
        Ok(Self {
            workspace: view.workspace().clone(),
            decision,
            events,
        })
    }

    /// Builds a summary from events that are already loaded.
    pub(crate) fn new(view: &View<'_>, decision: Decision, events: &[Event]) -> Self {
        let is_shown = |event: &&Event| {
            decision
                .latest
                .values()
                .any(|number| *number == event.number)
        };
        Self {
            workspace: view.workspace().clone(),
            events: events.iter().filter(is_shown).cloned().collect(),
            decision,
        }
    }

    /// The decision's id.
    pub fn id(&self) -> &DecisionId {
        &self.decision.id
    }

    /// When the decision was recorded.
    pub fn created_at(&self) -> Timestamp {
        self.decision.created_at
    }

    /// The decision's privacy mode, which says how much of its payloads was kept.
    pub fn privacy_mode(&self) -> PrivacyMode {
        self.decision.privacy_mode
    }

    /// What the decision's events have settled.
    pub fn state(&self) -> &DecisionState {
        &self.decision.state
    }

    /// The decision's agent, as the host names it.
    pub fn agent(&self) -> &str {
        &self.decision.agent
    }

    /// The decision's type, unless that is hidden or erased.
    pub fn decision_type(&self) -> Option<&str> {
        self.payload(Part::Opening)?.get("decision_type")?.as_str()
    }

    /// One of the objects that the decision was created with, such as `proposed_action`. The object
    /// is empty if hidden or erased.
    pub fn part(&self, name: &str) -> &Object {
        self.payload(Part::Opening)
            .and_then(|opening| opening.get(name)?.as_object())
            .unwrap_or(EMPTY)
    }

    /// Who gave the decision's verdict, and what can be read of the verdict.
    pub fn verdict(&self) -> Option<(&Actor, &Json)> {
        self.event(Part::Policy)
            .map(|event| (&event.body.actor, event.payload()))
    }

    /// Who reviewed the decision last, and what can be read of the review.
    pub fn review(&self) -> Option<(&Actor, &Json)> {
        self.event(Part::Approval)
            .map(|event| (&event.body.actor, event.payload()))
    }

    /// The event type of the decision's latest review.
    pub fn review_kind(&self) -> Option<Kind> {
        self.event(Part::Approval)?.body.event_type.parse().ok()
    }

    /// What a passkey signs to approve the decision. It binds the events that a reviewer reads, by
    /// their chain hashes: the first event, the verdict and the latest review.
    pub fn challenge(&self) -> Hash {
        let [opening, verdict, review] =
            [Part::Opening, Part::Policy, Part::Approval].map(|part| {
                self.event(part)
                    .map_or(Hash::ZERO, |event| event.entry.event.proof.chain_hash)
            });
        Hash::of_parts(&[
            b"wardkey/loopgrid/approval/1",
            opening.as_bytes(),
            verdict.as_bytes(),
            review.as_bytes(),
        ])
    }

    pub(crate) fn outcome(&self) -> Option<&Json> {
        self.payload(Part::Outcome)
    }

    pub(super) fn payload(&self, part: Part) -> Option<&Json> {
        self.event(part).map(Event::payload)
    }

    /// About how many bytes of memory the summary takes.
    pub(super) fn size(&self) -> usize {
        let size = |Event { entry, .. }: &Event| {
            entry.event.body.len()
                + entry
                    .payload
                    .as_ref()
                    .map_or(0, |payload| payload.as_str().len())
        };
        self.events.iter().map(size).sum()
    }

    fn event(&self, part: Part) -> Option<&Event> {
        let number = self.decision.latest.get(&part)?;
        self.events.iter().find(|event| event.number == *number)
    }

    /// The fields of the summary that need no payload.
    pub(super) fn outline(&self) -> Result<Object> {
        Ok(object! {
            "decision_id": self.id().to_string(),
            "workspace_id": self.workspace.as_str(),
            "privacy_mode": Json::encode(&self.privacy_mode())?,
            "created_at": self.created_at(),
            "event_count": self.decision.events,
            "lifecycle": self.lifecycle(),
        })
    }

    pub(crate) fn shown_type(&self) -> Json {
        let stated = self
            .payload(Part::Opening)
            .and_then(|opening| opening.get("decision_type"));
        stated
            .cloned()
            .unwrap_or_else(|| "protected_decision".into())
    }

    pub(crate) fn to_json(&self) -> Result<Object> {
        let parts = [
            "agent",
            "authority",
            "model",
            "context",
            "input",
            "proposed_action",
            "metadata",
        ];
        let parts = parts
            .into_iter()
            .map(|name| (name.to_owned(), self.part(name).clone().into()));
        Ok(self.outline()?.with(parts.collect()).with(object! {
            "decision_type": self.shown_type(),
            "service_name": self.payload(Part::Opening).and_then(|opening| opening.get("service_name")),
            "policy": self.payload(Part::Policy),
            "approval": self.payload(Part::Approval),
            "approval_event": self.review_kind().map(Kind::as_str),
            "tool": self.payload(Part::Tool),
            "outcome": self.outcome(),
            "last_replay": self.payload(Part::Replay),
        }))
    }

    pub(super) fn lifecycle(&self) -> Object {
        use Kind::{
            HumanAdjudicated, HumanApproved, HumanRejected, IncidentFlagged, McpToolRequested,
            McpToolResult, ModelCompleted, OutcomeObserved, PolicyEvaluated, ReplayExecuted,
            ToolExecuted, ToolRequested,
        };
        let running = &[
            ToolRequested,
            ToolExecuted,
            McpToolRequested,
            McpToolResult,
            OutcomeObserved,
        ];
        let stage = self.state().stage();
        let (label, next): (_, &[Kind]) = match stage {
            Stage::Captured => (
                "Decision captured",
                &[
                    ModelCompleted,
                    PolicyEvaluated,
                    ToolRequested,
                    ToolExecuted,
                    OutcomeObserved,
                ],
            ),
            Stage::ModelCaptured => (
                "Model evidence captured",
                &[
                    PolicyEvaluated,
                    ToolRequested,
                    ToolExecuted,
                    OutcomeObserved,
                ],
            ),
            Stage::Evaluated => ("Policy evaluated", running),
            Stage::Authorized => ("In progress · authorized, awaiting execution", running),
            Stage::AwaitingReview => (
                "In progress · awaiting human review",
                &[HumanApproved, HumanRejected],
            ),
            Stage::Approved => ("In progress · approved, awaiting execution", running),
            Stage::AwaitingOutcome => ("In progress · awaiting outcome", &[OutcomeObserved]),
            Stage::Rejected => (
                "Rejected by human reviewer",
                &[OutcomeObserved, ReplayExecuted, HumanAdjudicated],
            ),
            Stage::Blocked => (
                "Blocked by policy",
                &[OutcomeObserved, ReplayExecuted, HumanAdjudicated],
            ),
            Stage::Complete => (
                "Evidence complete",
                &[ReplayExecuted, IncidentFlagged, HumanAdjudicated],
            ),
        };
        object! {
            "state": stage.as_str(),
            "label": label,
            "terminal": matches!(stage, Stage::Rejected | Stage::Blocked | Stage::Complete),
            "expected_next": Json::from_iter(next.iter().map(|kind| kind.as_str())),
        }
    }
}
