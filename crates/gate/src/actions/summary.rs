//! An action as callers see it, with as many of its private parts decrypted as they need.

use wardkey_evidence::Json;
use wardkey_evidence::event::{Actor, Payload, Voucher};
use wardkey_ledger::View;
use wardkey_policy::Call;
use wardkey_policy::action::{Action, Effect, EvidenceKind, State};
use wardkey_policy::record::{
    Asker, Observation, Output, Reasoning, Remark, Remember, Respondent, Step,
};

use super::record::{ActionRecord, step_at};
use super::waiting;
use crate::{ActionId, Result, ReviewDecision, record_keys};

/// An action, as a door shows it.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The action's id.
    pub id: ActionId,
    /// The action's subject, verdict and state.
    pub action: Action,
    /// The reason for the verdict; a general one once the action is erased.
    pub reason: String,
    /// While the end user is asked: why, in words that are fit to show them.
    pub question: Option<String>,
    /// The approval or rejection that answered the action.
    pub review: Option<ReviewSummary>,
    /// What the tool gave. Listings leave this out.
    pub output: Option<Output>,
    /// The call that was proposed. Only [`crate::Gate::action`] gives this.
    pub call: Option<Call>,
    /// What was found out after the claim, in order. Only [`crate::Gate::action`] gives this.
    pub observations: Vec<ObservationSummary>,
    /// The latest action that was proposed to take this one back, with its state.
    pub undo: Option<(ActionId, State)>,
    /// The action that this one repeats, with its result. Only [`crate::Gate::action`] gives this.
    pub earlier: Option<Box<Summary>>,
    /// The action for the same call that needed no review, for which this held one was cancelled.
    pub(crate) successor: Option<ActionId>,
    /// Whether the action is pending, and a request of its agent's is waiting for the review.
    pub is_awaited: bool,
    /// Whether the request that ran the tool may have been meant for another session's identical
    /// call.
    pub(crate) is_interchangeable: bool,
}

/// A receipt, an outcome or a reconciliation.
#[derive(Clone, Debug)]
pub struct ObservationSummary {
    /// Whether this is a receipt, an outcome or a reconciliation.
    pub kind: EvidenceKind,
    /// Who recorded the observation.
    pub by: String,
    /// An outcome's status, or the effect that a reconciliation found.
    pub finding: Option<&'static str>,
    /// The observation's private part, unless that is erased. A reconciliation's reason is in the
    /// details.
    pub content: Observation,
}

/// Who answered a held call, and how.
#[derive(Clone, Debug)]
pub struct ReviewSummary {
    /// Whether the call was approved or rejected.
    pub decision: ReviewDecision,
    /// Who decided. For an end user this is the agent's key, with the end user's name if it is known.
    pub reviewer: Actor,
    /// Present if the end user decided: who asked them.
    pub asked_by: Option<Asker>,
    /// For how long the approval vouches for the call's targets, if it does.
    pub remember: Option<Remember>,
    /// The reviewer's reason, unless it is erased.
    pub reason: Option<String>,
    /// What the reviewer wants the agent to be told, unless it is erased.
    pub message: Option<String>,
}

/// Which of an action's large private parts a [`Summary`] decrypts.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    /// Neither the result nor the call.
    Listing,
    /// The result.
    Result,
    /// The result, the call, the observations and the action that is repeated.
    Call,
}

impl Summary {
    /// The names of those who have approved the action, even if somebody then rejected it.
    pub fn approvers(&self) -> Vec<&str> {
        let earlier = self.action.approvers().iter();
        let mut names = Vec::from_iter(earlier.map(|approver| approver.name.as_str()));
        let last = self.last_reviewer(ReviewDecision::Approve);
        names.extend(last.filter(|last| !names.contains(last)));
        names
    }

    /// The name of whoever rejected the action.
    pub fn rejecter(&self) -> Option<&str> {
        self.last_reviewer(ReviewDecision::Reject)
    }

    fn last_reviewer(&self, decision: ReviewDecision) -> Option<&str> {
        let review = self.review.as_ref()?;
        (review.decision == decision).then_some(&review.reviewer.id)
    }

    /// Summarises `record`, decrypting the parts that `detail` asks for.
    pub fn new(view: &View<'_>, record: ActionRecord, detail: Detail) -> Result<Self> {
        let events = record.events();
        let (reason, question) = view
            .private::<Reasoning>(events.verdict)?
            .map(|reasoning| (reasoning.reason, reasoning.question))
            .unzip();
        let mut review = events.review.map(|seq| review(view, seq)).transpose()?;
        // Of several approvers, one may have chosen not to remember.
        if let Some(review) = review
            .as_mut()
            .filter(|_| record.action().remembered().is_none())
        {
            review.remember = None;
        }
        let output = events
            .result
            .filter(|_| detail >= Detail::Result)
            .map(|seq| view.private(seq))
            .transpose()?
            .flatten();
        let call = if detail == Detail::Call {
            record.proposal(view)?.map(|proposal| proposal.call)
        } else {
            None
        };
        let observed = events
            .observations
            .iter()
            .filter(|_| detail == Detail::Call);
        let observations = observed
            .map(|seq| observation(view, *seq))
            .collect::<Result<_>>()?;
        let undo = record
            .undo(view)?
            .map(|undo| (undo.id().clone(), undo.action().state()));
        let earlier = match &record.action().judgement().facts.repeat {
            Some(repeat) if detail == Detail::Call => {
                let earlier = ActionRecord::load(view, &record_keys::action(&repeat.of))?;
                Some(Box::new(Self::new(view, earlier, Detail::Result)?))
            }
            _ => None,
        };
        let is_awaited =
            record.action().state() == State::Pending && waiting::is_awaited(view, record.id())?;
        let is_interchangeable = record.is_interchangeable;
        let successor = record.successor().cloned();
        let (id, action) = record.into_parts();
        Ok(Self {
            reason: reason.unwrap_or_else(|| action.judgement().verdict.summary()),
            question: question.flatten().filter(|_| action.awaits_end_user()),
            id,
            action,
            review,
            output,
            call,
            observations,
            undo,
            earlier,
            successor,
            is_awaited,
            is_interchangeable,
        })
    }
}

/// A summary that is made in a write. Its result may be large, so it is parsed only afterward.
pub(crate) struct UnreadSummary {
    /// The summary, without its `output`.
    pub(crate) summary: Summary,
    output: Option<Payload>,
}

impl UnreadSummary {
    pub(crate) fn new(view: &View<'_>, record: ActionRecord) -> Result<Self> {
        let result = record.events().result.map(|seq| view.entry(seq));
        Ok(Self {
            output: result.transpose()?.and_then(|entry| entry.payload),
            summary: Summary::new(view, record, Detail::Listing)?,
        })
    }

    /// The summary with [`Detail::Result`].
    pub(crate) fn read(self) -> Result<Summary> {
        Ok(Summary {
            output: self.output.map(|output| output.content()).transpose()?,
            ..self.summary
        })
    }
}

/// Summarises the receipt, outcome or reconciliation at `seq`.
fn observation(view: &View<'_>, seq: u64) -> Result<ObservationSummary> {
    let (step, actor) = step_at(view, seq)?;
    let (kind, finding, content) = match step {
        Step::ActionReconciled { happened } => {
            let details = view
                .private::<Remark>(seq)?
                .map(|remark| Json::String(remark.reason));
            let effect = if happened {
                Effect::Happened
            } else {
                Effect::None
            };
            (
                EvidenceKind::Reconciliation,
                Some(effect.as_str()),
                Some(Observation {
                    details,
                    ..Observation::default()
                }),
            )
        }
        Step::OutcomeObserved { status } => (
            EvidenceKind::Outcome,
            Some(status.as_str()),
            view.private(seq)?,
        ),
        _ => (EvidenceKind::Receipt, None, view.private(seq)?),
    };
    Ok(ObservationSummary {
        kind,
        by: actor.id,
        finding,
        content: content.unwrap_or_default(),
    })
}

/// Summarises the approval or rejection at `seq`.
fn review(view: &View<'_>, seq: u64) -> Result<ReviewSummary> {
    let (step, reviewer) = step_at(view, seq)?;
    if let Step::EndUserAnswered(answer) = step {
        let respondent = view.private::<Respondent>(seq)?;
        let name = respondent
            .as_ref()
            .and_then(|respondent| respondent.end_user.clone());
        return Ok(ReviewSummary {
            decision: if answer.approved {
                ReviewDecision::Approve
            } else {
                ReviewDecision::Reject
            },
            reviewer: Actor {
                id: name.unwrap_or_else(|| "the end user".to_owned()),
                vouched_by: Voucher::Host,
                ..reviewer
            },
            asked_by: Some(answer.asked_by),
            remember: answer.remember,
            reason: respondent.map(|respondent| respondent.reason),
            message: None,
        });
    }
    let (decision, remember) = match step {
        Step::HumanApproved(approval) => (ReviewDecision::Approve, approval.remember),
        _ => (ReviewDecision::Reject, None),
    };
    let (reason, message) = view
        .private::<Remark>(seq)?
        .map(|remark| (remark.reason, remark.message))
        .unzip();
    Ok(ReviewSummary {
        decision,
        reviewer,
        asked_by: None,
        remember,
        reason,
        message: message.flatten(),
    })
}
