//! Records what follows a host's claim: the tool's result, and the receipts and outcomes that
//! observers report.

use wardkey_evidence::Json;
use wardkey_ledger::{Private, View};
use wardkey_policy::Permission;
use wardkey_policy::record::{Observation, Outcome, Output, Status, Step};

use crate::actions::record::step_at;
use crate::{ActionId, AgentOperations, Caller, ClaimToken, GateError, Result, Summary, limits};

const MAX_OBSERVATIONS: usize = 64;
const MAX_DETAILS_BYTES: usize = 64 << 10;

/// What the attempt that won an action reports.
#[derive(Debug)]
pub struct ToolResult {
    /// The token that won the claim.
    pub token: ClaimToken,
    /// Whether the tool returned or threw.
    pub status: Status,
    /// Whether a failure is known to have changed nothing.
    pub harmless: bool,
    /// What the tool returned or threw.
    pub output: Output,
}

impl AgentOperations<'_> {
    /// Records the tool's result. A result may come after the deadline, and may be sent again.
    pub async fn settle(
        self,
        caller: &Caller,
        id: ActionId,
        result: ToolResult,
    ) -> Result<Summary> {
        let ToolResult {
            token,
            status,
            harmless,
            output,
        } = result;
        if harmless && status == Status::Returned {
            return Err(GateError::Invalid(
                "`effect` goes only with the status `failed`; leave it out".to_owned(),
            ));
        }
        let step = Step::ToolResult {
            claim: token.hash(&self.gate.tagger(caller)),
            status,
            harmless,
        };
        let private = Private::erasable(&output)?;
        self.gate
            .update(caller, Permission::Act, id, move |tx, caller, record| {
                if record.action().is_dispatched() {
                    return Err(GateError::ClaimMismatch);
                }
                if !is_recorded(tx, record.events().result, &step, &private)? {
                    record.record(tx, step, caller.actor(), Some(private))?;
                }
                Ok(())
            })
            .await
    }

    /// Records the provider's receipt for a claimed action.
    pub async fn record_receipt(
        self,
        caller: &Caller,
        id: ActionId,
        provider: String,
        reference: String,
        details: Option<Json>,
    ) -> Result<Summary> {
        limits::label("provider", &provider)?;
        limits::label("reference", &reference)?;
        let receipt = Observation {
            provider: Some(provider),
            reference: Some(reference),
            details,
        };
        self.observe(caller, id, Step::ToolExecuted {}, receipt)
            .await
    }

    /// Records the effect that a claimed action was seen to have.
    pub async fn record_outcome(
        self,
        caller: &Caller,
        id: ActionId,
        status: Outcome,
        details: Option<Json>,
    ) -> Result<Summary> {
        self.observe(
            caller,
            id,
            Step::OutcomeObserved { status },
            Observation {
                details,
                ..Observation::default()
            },
        )
        .await
    }

    /// Records a receipt or an outcome, unless it repeats one that is already recorded.
    async fn observe(
        self,
        caller: &Caller,
        id: ActionId,
        step: Step,
        observation: Observation,
    ) -> Result<Summary> {
        let details = observation
            .details
            .as_ref()
            .map(Json::canonical)
            .unwrap_or_default();
        limits::length("details", &details, 0, MAX_DETAILS_BYTES)?;
        let private = Private::erasable(&observation)?;
        self.gate
            .update(
                caller,
                Permission::Observe,
                id,
                move |tx, caller, record| {
                    let earlier = &record.events().observations;
                    // The latest outcome counts, so an outcome that differs from it is recorded
                    // even if it repeats an earlier one.
                    let changes_outcome = match step {
                        Step::OutcomeObserved { status } => {
                            record.action().outcome() != Some(status)
                        }
                        _ => false,
                    };
                    if !changes_outcome
                        && is_recorded(tx, earlier.iter().copied(), &step, &private)?
                    {
                        return Ok(());
                    }
                    if earlier.len() >= MAX_OBSERVATIONS {
                        return Err(GateError::Conflict(format!(
                            "an action holds at most {MAX_OBSERVATIONS} receipts and outcomes"
                        )));
                    }
                    record.record(tx, step, caller.actor(), Some(private))?;
                    Ok(())
                },
            )
            .await
    }
}

/// Whether one of the events at `seqs` already records `step` with `content`. An erased payload is
/// taken to have been the same.
fn is_recorded(
    view: &View<'_>,
    seqs: impl IntoIterator<Item = u64>,
    step: &Step,
    content: &Private,
) -> Result<bool> {
    for seq in seqs {
        if step_at(view, seq)?.0 == *step {
            let Some(earlier) = view.entry(seq)?.payload else {
                return Ok(true);
            };
            if earlier.has_content_of(content.payload()) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
