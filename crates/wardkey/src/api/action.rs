//! The JSON form of an action in the API's answers.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wardkey_evidence::event::Voucher;
use wardkey_evidence::json::{self, Object as JsonObject};
use wardkey_evidence::{Hash, Json, Timestamp};
use wardkey_gate::{ActionId, Answer, Next, ObservationSummary, ReviewDecision, Summary};
use wardkey_policy::action::{Effect, State};
use wardkey_policy::document::Ask;
use wardkey_policy::record::{Asker, Remember};
use wardkey_policy::{CallDigest, Cause, Decision, LabelSet};

use super::Api;
use super::spec::{
    ActionEffect, ActionState, AskedBy, AskedPerson, EvidenceKind, NextStep, ReviewAnswer,
    SessionLabel, VerdictCause, VerdictDecision, VouchedBy,
};

/// One proposed call, and where it stands.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Action {
    #[schema(value_type = String)]
    pub(crate) id: ActionId,
    #[schema(value_type = ActionState)]
    pub(crate) state: State,
    /// True only in the answer to the claim that won.
    pub(crate) granted: bool,
    /// What to do now. Only in the answer to a proposal or a claim.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<NextStep>)]
    pub(crate) next: Option<Next>,
    /// In such an answer, unless it is granted: what to tell the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<String>,
    /// Binds the tool and its arguments.
    #[schema(value_type = String)]
    pub(crate) digest: CallDigest,
    pub(crate) tool: String,
    pub(crate) agent: String,
    #[schema(value_type = String, format = DateTime)]
    pub(crate) created_at: Timestamp,
    pub(crate) verdict: Verdict,
    pub(crate) evidence: Evidence,
    /// Whether its payloads were erased.
    pub(crate) erased: bool,
    /// When the wait of its state ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub(crate) expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) review_url: Option<String>,
    /// While it is pending, who is asked. A reviewer may answer either way.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<AskedPerson>)]
    pub(crate) ask: Option<Ask>,
    /// While its end user is asked: why, in words that are fit to show them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) question: Option<String>,
    /// While it is pending, whether an approval with `remember` could let later calls pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) can_remember: Option<bool>,
    /// While it is pending, whether a client is waiting for the review.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) waiting: Option<bool>,
    /// While it is pending, how many identical calls one approval may cover.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) uses: Option<u32>,
    /// While it is pending, whose approvals its rules still ask for, if not just any one reviewer's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) needs: Option<String>,
    /// Those who have approved it with keys of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) approvers: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) review: Option<Review>,
    #[serde(
        default,
        deserialize_with = "json::present",
        skip_serializing_if = "Option::is_none"
    )]
    #[schema(value_type = Option<Value>)]
    pub(crate) result: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub(crate) result_hash: Option<Hash>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<ActionEffect>)]
    pub(crate) effect: Option<Effect>,
    /// This and the rest of the call come only from reading one action. A list has `session` and `end_user` too.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub(crate) arguments: Option<JsonObject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) session: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) run: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) parent_run: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) end_user: Option<String>,
    /// The issuer of the token that named the end user. Without it, the name is the host's word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) end_user_verified_by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) call_id: Option<String>,
    /// As the request stated it. Where the policy sets the same key, the policy's was used.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub(crate) authority: Option<JsonObject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub(crate) context: Option<JsonObject>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub(crate) model: Option<JsonObject>,
    /// Whether its tool declared a call that takes it back.
    #[serde(default)]
    pub(crate) undoable: bool,
    /// The action that it takes back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) undoes: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) undo: Option<Undo>,
    /// Only from reading one action.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) observations: Vec<Observation>,
    /// Only from reading one action.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) earlier: Option<Earlier>,
}

/// The action that another would repeat.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Earlier {
    #[schema(value_type = String)]
    pub(crate) id: ActionId,
    #[schema(value_type = ActionState)]
    pub(crate) state: State,
    #[schema(value_type = String, format = DateTime)]
    pub(crate) created_at: Timestamp,
    #[serde(
        default,
        deserialize_with = "json::present",
        skip_serializing_if = "Option::is_none"
    )]
    #[schema(value_type = Option<Value>)]
    pub(crate) result: Option<Json>,
}

impl From<Summary> for Earlier {
    fn from(
        Summary {
            id, action, output, ..
        }: Summary,
    ) -> Self {
        let result = output.and_then(|output| output.result);
        Self {
            id,
            state: action.state(),
            created_at: action.created_at(),
            result,
        }
    }
}

/// The latest action that was proposed to take another back.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Undo {
    #[schema(value_type = String)]
    pub(crate) id: ActionId,
    #[schema(value_type = ActionState)]
    pub(crate) state: State,
}

/// A receipt, an outcome or a reconciliation.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Observation {
    #[schema(value_type = EvidenceKind)]
    pub(crate) kind: wardkey_policy::action::EvidenceKind,
    pub(crate) by: String,
    /// An outcome's status, or the effect that a reconciliation found.
    pub(crate) finding: Option<String>,
    pub(crate) provider: Option<String>,
    pub(crate) reference: Option<String>,
    /// For a reconciliation, its reason.
    #[schema(value_type = Option<Value>)]
    pub(crate) details: Option<Json>,
}

impl From<ObservationSummary> for Observation {
    fn from(
        ObservationSummary {
            kind,
            by,
            finding,
            content,
        }: ObservationSummary,
    ) -> Self {
        Self {
            kind,
            by,
            finding: finding.map(str::to_owned),
            provider: content.provider,
            reference: content.reference,
            details: content.details,
        }
    }
}

/// The policy's latest answer.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Verdict {
    #[schema(value_type = VerdictDecision)]
    pub(crate) decision: Decision,
    pub(crate) reason: String,
    /// The ids of the rules that decided.
    pub(crate) rules: Vec<String>,
    #[schema(value_type = VerdictCause)]
    pub(crate) cause: Cause,
    /// Those of its session when it was proposed.
    #[serde(default, skip_serializing_if = "LabelSet::is_empty")]
    #[schema(value_type = Vec<SessionLabel>)]
    pub(crate) labels: LabelSet,
    /// The labels that would have held it, had a rule not waived them.
    #[serde(default, skip_serializing_if = "LabelSet::is_empty")]
    #[schema(value_type = Vec<SessionLabel>)]
    pub(crate) waived: LabelSet,
    pub(crate) policy_version: u32,
    /// False in observe mode.
    pub(crate) enforced: bool,
}

/// A person's answer.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Review {
    #[schema(value_type = ReviewAnswer)]
    pub(crate) decision: ReviewDecision,
    pub(crate) reviewer: String,
    #[schema(value_type = VouchedBy)]
    pub(crate) vouched_by: Voucher,
    /// Present if the end user answered: who asked them, and reported the answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<AskedBy>)]
    pub(crate) asked_by: Option<Asker>,
    /// Present if the approval also vouches for the call's targets: `"session"`, or `{"seconds": N}`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub(crate) remember: Option<Remember>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reason: Option<String>,
    /// What the reviewer wants the agent to be told.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) message: Option<String>,
}

/// The evidence that an action has, and what it still lacks.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Evidence {
    #[schema(value_type = Vec<EvidenceKind>)]
    pub(crate) present: Vec<wardkey_policy::action::EvidenceKind>,
    #[schema(value_type = Vec<EvidenceKind>)]
    pub(crate) missing: Vec<wardkey_policy::action::EvidenceKind>,
}

/// Some actions, newest first.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub(crate) struct Actions {
    pub(crate) actions: Vec<Action>,
    /// If there may be more, pass this as `before`. A page can be short, or empty, and still have it.
    #[schema(value_type = Option<String>)]
    pub(crate) next: Option<ActionId>,
}

impl Api {
    /// Builds the answer to a proposal or a claim. The API dispatches a call by telling the
    /// claimant to run it, so the permit is spent here.
    pub(super) fn answer(&self, answer: Answer) -> axum::Json<Action> {
        let next = Some(answer.next());
        let granted = answer.permit.is_some();
        let message = (!granted).then(|| answer.summary.message());
        axum::Json(Action {
            granted,
            next,
            message,
            ..self.action(answer.summary)
        })
    }

    /// Builds the response that shows one action.
    pub(super) fn show(&self, summary: Summary) -> axum::Json<Action> {
        axum::Json(self.action(summary))
    }

    /// Converts the gate's summary of an action to the API's form.
    pub(super) fn action(
        &self,
        Summary {
            id,
            action,
            reason,
            question,
            review,
            output,
            call,
            observations,
            undo,
            earlier,
            is_awaited,
            ..
        }: Summary,
    ) -> Action {
        let judgement = action.judgement();
        let is_pending = action.state() == State::Pending;
        let verdict = &judgement.verdict;
        let (present, missing) = action.evidence_kinds();
        let output = output.unwrap_or_default();
        let has_call = call.is_some();
        let call = call.unwrap_or_default();
        Action {
            state: action.state(),
            granted: false,
            next: None,
            message: None,
            ask: is_pending.then_some(verdict.ask),
            question,
            can_remember: is_pending.then(|| action.is_worth_remembering()),
            waiting: is_pending.then_some(is_awaited),
            earlier: earlier.map(|earlier| Earlier::from(*earlier)),
            digest: action.subject().digest,
            tool: action.subject().tool.clone(),
            agent: action.agent().to_owned(),
            created_at: action.created_at(),
            verdict: Verdict {
                decision: verdict.decision,
                reason,
                rules: verdict.rules.clone(),
                cause: verdict.cause,
                labels: judgement.facts.labels.keys().copied().collect(),
                waived: verdict.waived.clone(),
                policy_version: judgement.policy.version,
                enforced: verdict.enforced,
            },
            evidence: Evidence { present, missing },
            erased: action.is_erased(),
            expires_at: action.due(),
            review_url: is_pending.then(|| id.review_url(&self.public_url)),
            uses: is_pending.then_some(verdict.terms.uses),
            needs: action.needs(),
            approvers: action
                .approvers()
                .iter()
                .map(|approver| approver.name.clone())
                .collect(),
            review: review.map(|review| Review {
                decision: review.decision,
                reviewer: review.reviewer.id,
                vouched_by: review.reviewer.vouched_by,
                asked_by: review.asked_by,
                remember: review.remember,
                reason: review.reason,
                message: review.message,
            }),
            result: output.result,
            result_hash: output.result_hash,
            effect: action.effect(),
            arguments: has_call.then_some(call.arguments),
            session: has_call.then_some(call.session),
            run: call.run,
            parent_run: call.parent_run,
            end_user: call.end_user,
            end_user_verified_by: call.end_user_verified_by,
            call_id: call.call_id,
            authority: has_call.then_some(call.authority),
            context: has_call.then_some(call.context),
            model: has_call.then_some(call.model),
            undoable: verdict.terms.undoable,
            undoes: action.subject().undoes.clone(),
            undo: undo.map(|(id, state)| Undo { id, state }),
            observations: observations.into_iter().map(Observation::from).collect(),
            id,
        }
    }
}
