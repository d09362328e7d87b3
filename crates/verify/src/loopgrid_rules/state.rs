//! Which event of a decision may follow which.

use serde::{Deserialize, Serialize};
use wardkey_evidence::Json;

/// The `metadata.source` of LoopGrid's Mastra adapter, which runs a tool whenever its request is
/// accepted.
const MASTRA: &str = "mastra-native";

wardkey_policy::worded! {
    /// The type of a decision's event.
    #[expect(missing_docs, reason = "the words say it")]
    Kind {
        DecisionCreated = "decision_created",
        ModelCompleted = "model_completed",
        PolicyEvaluated = "policy_evaluated",
        HumanApproved = "human_approved",
        HumanRejected = "human_rejected",
        ToolRequested = "tool_requested",
        ToolResult = "tool_result",
        ToolExecuted = "tool_executed",
        OutcomeObserved = "outcome_observed",
        HumanAdjudicated = "human_adjudicated",
        IncidentFlagged = "incident_flagged",
        ReplayExecuted = "replay_executed",
        CheckpointCreated = "checkpoint_created",
        TelemetryIngested = "telemetry_ingested",
        McpToolRequested = "mcp_tool_requested",
        McpToolResult = "mcp_tool_result",
        PayloadErased = "payload_erased",
    }
}

impl Kind {
    /// Whether the event says that a tool is about to run.
    pub fn is_request(self) -> bool {
        matches!(self, Self::ToolRequested | Self::McpToolRequested)
    }

    /// Whether the event says that a tool has run.
    pub fn is_execution(self) -> bool {
        matches!(
            self,
            Self::ToolResult | Self::ToolExecuted | Self::McpToolResult
        )
    }

    /// Whether the event is a person's answer.
    pub fn is_review(self) -> bool {
        matches!(
            self,
            Self::HumanApproved | Self::HumanRejected | Self::HumanAdjudicated
        )
    }
}

wardkey_policy::worded! {
    /// What a policy said.
    Verdict {
        /// It may run.
        AutoAllowed = "auto_allowed",
        /// It may run once a person approves.
        ApprovalRequired = "human_approval_required",
        /// The policy could not judge it, so a person must.
        ManualReview = "manual_review_required",
        /// It may not run.
        Blocked = "blocked",
        /// A word of the host's own, which stops nothing.
        Other = "other",
        /// The reader may not see it. A server always does.
        Hidden = "hidden",
    }
}

impl Verdict {
    /// The verdict in the payload of a `policy_evaluated` event.
    pub fn of(payload: &Json) -> Self {
        match payload.get("decision") {
            Some(Json::String(word)) if word == "block" => Self::Blocked,
            Some(Json::String(word)) => word
                .parse()
                .ok()
                .filter(|verdict| *verdict != Self::Hidden)
                .unwrap_or(Self::Other),
            _ => Self::Other,
        }
    }
}

/// What people have said of a decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Review {
    /// The decision's tool may run.
    Approved,
    /// The decision's tool may never run, whatever is said later.
    Rejected,
    /// Somebody has ruled on the decision. An earlier approval no longer stands.
    Adjudicated,
}

wardkey_policy::worded! {
    /// Where a decision stands.
    #[expect(missing_docs, reason = "the words say it")]
    Stage {
        Captured = "captured",
        ModelCaptured = "model_captured",
        Evaluated = "policy_evaluated",
        Authorized = "authorized_awaiting_execution",
        AwaitingReview = "awaiting_human_review",
        Approved = "approved_awaiting_execution",
        AwaitingOutcome = "awaiting_outcome",
        Rejected = "rejected",
        Blocked = "blocked",
        Complete = "evidence_complete",
    }
}

/// Why an event may not follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Refusal {
    #[error("the decision has been created already")]
    Created,
    #[error("the decision has its verdict already; record a new decision, or replay this one")]
    Evaluated,
    #[error("the decision has no verdict to review; append `policy_evaluated` first")]
    Unevaluated,
    #[error("the decision's verdict asks for no review")]
    NotAsked,
    #[error(
        "the decision has been reviewed already; append `human_adjudicated` to comment on that"
    )]
    Reviewed,
    #[error("the policy blocked this action, so it may not run")]
    Blocked,
    #[error("this action needs a person's approval, and has none")]
    Unapproved,
    #[error("a person rejected this action, so it may not run")]
    Rejected,
    #[error(
        "this decision's tool has been requested once already; record a new decision to run it again"
    )]
    Requested,
    #[error("no tool has run; append `tool_result` or `tool_executed` before the outcome")]
    Unexecuted,
}

impl Refusal {
    /// The refusal's error code on the wire.
    pub fn code(self) -> &'static str {
        match self {
            Self::Created => "decision_already_created",
            Self::Evaluated => "policy_already_evaluated",
            Self::Unevaluated => "review_without_policy",
            Self::NotAsked => "review_not_required",
            Self::Reviewed => "review_already_recorded",
            Self::Blocked => "action_blocked",
            Self::Unapproved => "approval_required",
            Self::Rejected => "action_rejected",
            Self::Requested => "tool_already_requested",
            Self::Unexecuted => "execution_missing",
        }
    }
}

/// What a decision's events have settled. It is kept apart from their payloads, so hiding or
/// erasing those changes nothing about what may follow.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct DecisionState {
    verdict: Option<Verdict>,
    review: Option<Review>,
    /// How many more times the decision's tool may be requested, if that is limited.
    requests_left: Option<u8>,
    has_model: bool,
    has_run: bool,
    has_outcome: bool,
}

impl DecisionState {
    /// The first state of a decision that was created with this payload.
    pub fn new(payload: Option<&Json>) -> Self {
        let source = payload.and_then(|payload| payload.get("metadata")?.get("source")?.as_str());
        Self {
            requests_left: (source == Some(MASTRA)).then_some(1),
            ..Self::default()
        }
    }

    /// The decision's verdict, once it has one.
    pub fn verdict(&self) -> Option<Verdict> {
        self.verdict
    }

    /// The decision's review, once it has one.
    pub fn review(&self) -> Option<Review> {
        self.review
    }

    /// Whether the decision's verdict asks for a person.
    pub fn needs_review(&self) -> bool {
        matches!(
            self.verdict,
            Some(Verdict::ApprovalRequired | Verdict::ManualReview)
        )
    }

    /// Whether the decision needs a review and has none. An adjudication counts as a review here.
    pub fn is_waiting(&self) -> bool {
        self.needs_review() && self.review.is_none()
    }

    /// Whether an event of this kind may come next.
    pub fn admits(&self, kind: Kind) -> Result<(), Refusal> {
        let is_blocked = self.verdict == Some(Verdict::Blocked);
        let is_rejected = self.review == Some(Review::Rejected);
        let is_hidden = self.verdict == Some(Verdict::Hidden);
        let refusals: &[(bool, Refusal)] = match kind {
            Kind::DecisionCreated => &[(true, Refusal::Created)],
            Kind::PolicyEvaluated => &[(self.verdict.is_some(), Refusal::Evaluated)],
            Kind::HumanApproved | Kind::HumanRejected => &[
                (self.verdict.is_none(), Refusal::Unevaluated),
                (!self.needs_review() && !is_hidden, Refusal::NotAsked),
                (self.is_answered(), Refusal::Reviewed),
            ],
            _ if kind.is_request() || kind.is_execution() => &[
                (is_blocked, Refusal::Blocked),
                (
                    self.needs_review() && self.review != Some(Review::Approved),
                    Refusal::Unapproved,
                ),
                (is_rejected, Refusal::Rejected),
                (
                    kind.is_request() && self.requests_left == Some(0),
                    Refusal::Requested,
                ),
            ],
            Kind::OutcomeObserved if self.verdict.is_some() && !is_hidden => &[
                (
                    self.needs_review() && self.review.is_none(),
                    Refusal::Unapproved,
                ),
                (
                    !is_blocked && !is_rejected && !self.has_run,
                    Refusal::Unexecuted,
                ),
            ],
            _ => &[],
        };
        for &(applies, refusal) in refusals {
            if applies {
                return Err(refusal);
            }
        }
        Ok(())
    }

    /// Updates the state with an event, whose payload is `None` if the reader may not see it.
    pub fn take(&mut self, kind: Kind, payload: Option<&Json>) {
        match kind {
            Kind::ModelCompleted => self.has_model = true,
            Kind::PolicyEvaluated => {
                self.verdict = Some(payload.map_or(Verdict::Hidden, Verdict::of))
            }
            _ if kind.is_review() && self.review == Some(Review::Rejected) => {}
            Kind::HumanApproved => self.review = Some(Review::Approved),
            Kind::HumanRejected => self.review = Some(Review::Rejected),
            Kind::HumanAdjudicated => self.review = Some(Review::Adjudicated),
            Kind::OutcomeObserved => self.has_outcome = true,
            _ if kind.is_request() => {
                self.requests_left = self.requests_left.map(|left| left.saturating_sub(1))
            }
            _ => self.has_run |= kind.is_execution(),
        }
    }

    /// The stage that the decision has reached.
    pub fn stage(&self) -> Stage {
        let stages = [
            (self.has_outcome, Stage::Complete),
            (self.verdict == Some(Verdict::Blocked), Stage::Blocked),
            (self.review == Some(Review::Rejected), Stage::Rejected),
            (self.has_run, Stage::AwaitingOutcome),
            (self.is_waiting(), Stage::AwaitingReview),
            (self.review.is_some(), Stage::Approved),
            (
                self.verdict == Some(Verdict::AutoAllowed),
                Stage::Authorized,
            ),
            (self.verdict.is_some(), Stage::Evaluated),
            (self.has_model, Stage::ModelCaptured),
        ];
        stages
            .into_iter()
            .find(|(holds, _)| *holds)
            .map_or(Stage::Captured, |(_, stage)| stage)
    }

    fn is_answered(&self) -> bool {
        matches!(self.review, Some(Review::Approved | Review::Rejected))
    }
}
