//! The actions that need a person or have been decided, and when to say so.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use wardkey_evidence::Timestamp;
use wardkey_gate::stored::{ActionRecord, action_key, enqueue};
use wardkey_gate::{ActionId, GateError};
use wardkey_ledger::{Transaction, Workspace};
use wardkey_policy::Decision;
use wardkey_policy::action::{Action, State};
use wardkey_policy::document::Access;
use wardkey_policy::record::{Status, Step};

use super::Batch;
use crate::{Queries, Result};

const ALERTS: &str = "index/alert/";
/// An index that is being built again tells of no decision older than this.
const MAX_NEWS_DAYS: u32 = 1;
const ALERTS_PER_WRITE: usize = 64;
/// A held action is expiring for the last quarter of its time, or for this long if that is less.
const MAX_WARNING_SECONDS: u32 = 60 * 60;

/// What there is to tell of an action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AlertKind {
    /// It waits for a review.
    Held,
    /// It still does, and its time is nearly up.
    Expiring,
    /// It got no result, and may have taken effect.
    Unknown,
    /// It was held, and has been approved.
    Approved,
    /// It was held, and has been rejected or declined.
    Rejected,
    /// It was held, and nobody answered or claimed it in time.
    Expired,
    /// It was held, and has been cancelled.
    Cancelled,
    /// It is a write whose tool threw.
    Failed,
}

impl AlertKind {
    /// Whether somebody must act. The other kinds tell a host that it can go on.
    pub fn needs_a_person(self) -> bool {
        matches!(self, Self::Held | Self::Expiring | Self::Unknown)
    }

    /// The decision or the failure that the event at `seq` brought about, if any.
    fn of_step(seq: u64, step: &Step, record: &ActionRecord) -> Option<Self> {
        let action = record.action();
        let verdict = &action.judgement().verdict;
        match step {
            _ if record.events().review == Some(seq) && action.state() == State::Rejected => {
                Some(Self::Rejected)
            }
            _ if record.events().review == Some(seq) => Some(Self::Approved),
            Step::ActionExpired {} if verdict.effective() == Decision::Review => {
                Some(Self::Expired)
            }
            Step::ActionCancelled {} if verdict.effective() == Decision::Review => {
                Some(Self::Cancelled)
            }
            Step::ToolResult {
                status: Status::Failed,
                ..
            } if verdict.terms.access == Access::Write => Some(Self::Failed),
            _ => None,
        }
    }
}

/// A notice about an action. It holds nothing of the call's arguments.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Alert<'a> {
    pub kind: AlertKind,
    pub workspace: &'a Workspace,
    pub id: &'a ActionId,
    pub action: &'a Action,
    pub at: Timestamp,
}

/// An alert that is scheduled for the time `at`.
#[derive(Serialize, Deserialize)]
struct Due {
    at: Timestamp,
    id: ActionId,
    kind: AlertKind,
}

impl Due {
    fn key(&self) -> String {
        format!(
            "{ALERTS}{:020}/{}/{:?}",
            self.at.as_micros(),
            self.id,
            self.kind
        )
    }
}

impl Queries<'_> {
    /// Puts messages in the outbox for each alert that is due and still applies. `compose` gives an
    /// alert's messages, each as its receiver and its body.
    pub async fn post_alerts<F>(self, compose: F) -> Result<()>
    where
        F: Fn(&Alert<'_>) -> Vec<(String, String)> + Clone + Send + 'static,
    {
        for workspace in self.gate.ledger.workspaces().await? {
            loop {
                let read = self.gate.ledger.read(&workspace, |view| {
                    let first = view.under::<Due>(ALERTS, ALERTS_PER_WRITE)?;
                    Ok::<_, GateError>(Vec::from_iter(
                        first.into_iter().filter(|due| due.at <= view.now()),
                    ))
                });
                let due = read.await?;
                let compose = compose.clone();
                if due.is_empty() {
                    break;
                }
                self.gate
                    .ledger
                    .write(&workspace, move |tx| {
                        for alert in &due {
                            post(tx, alert, &compose)?;
                        }
                        Ok::<_, GateError>(())
                    })
                    .await?;
            }
        }
        Ok(())
    }
}

/// Removes a due alert, and puts its messages in the outbox if it still applies.
fn post(
    tx: &mut Transaction<'_>,
    due: &Due,
    compose: impl Fn(&Alert<'_>) -> Vec<(String, String)>,
) -> Result<()> {
    if !tx.has(&due.key())? {
        return Ok(());
    }
    tx.remove(due.key());
    let record = ActionRecord::load(tx, &action_key(&due.id))?;
    let action = record.action();
    let still_applies = match due.kind {
        AlertKind::Held | AlertKind::Expiring => {
            action.state() == State::Pending && action.overdue_step(tx.now()).is_none()
        }
        AlertKind::Unknown => action.is_unsettled(),
        AlertKind::Approved => action.state() == State::Allowed || action.claim().is_some(),
        AlertKind::Rejected | AlertKind::Expired | AlertKind::Cancelled | AlertKind::Failed => true,
    };
    if !still_applies {
        return Ok(());
    }
    let alert = Alert {
        kind: due.kind,
        workspace: tx.workspace(),
        id: &due.id,
        action,
        at: tx.now(),
    };
    for (to, body) in compose(&alert) {
        match enqueue(tx, wardkey_ledger::new_id("msg"), to, &body, None) {
            // A receiver that has been down for long must not hold up the alerts for ever.
            Err(GateError::Conflict(cause)) => tracing::error!(cause, "a notice is dropped"),
            other => other?,
        }
    }
    Ok(())
}

impl Batch<'_> {
    /// Schedules a step's alerts. It goes by where the action stands now, so an index that is catching
    /// up raises alerts only for what is still open.
    pub(super) fn add_alerts(
        &mut self,
        seq: u64,
        at: Timestamp,
        step: &Step,
        record: &ActionRecord,
    ) -> Result<()> {
        let action = record.action();
        let id = record.id();
        let alerts = match (step, action.due()) {
            (Step::PolicyEvaluated(judgement), Some(end))
                if action.state() == State::Pending
                    && judgement.verdict.effective() == Decision::Review =>
            {
                let warning = i64::from(
                    (judgement.verdict.terms.review_seconds / 4).min(MAX_WARNING_SECONDS),
                );
                let late = Timestamp::from_micros(end.as_micros() - warning * 1_000_000);
                // Reviewers hear of a question for the end user only if that user leaves it open.
                let held =
                    (!action.awaits_end_user()).then(|| (action.created_at(), AlertKind::Held));
                Vec::from_iter(held.into_iter().chain([(late, AlertKind::Expiring)]))
            }
            (Step::ResultOverdue {} | Step::DispatchLost {}, _) if action.is_unsettled() => {
                vec![(action.created_at(), AlertKind::Unknown)]
            }
            _ if at < self.view.now().minus_days(MAX_NEWS_DAYS) => Vec::new(),
            _ => Vec::from_iter(AlertKind::of_step(seq, step, record).map(|kind| (at, kind))),
        };
        for (at, kind) in alerts {
            let due = Due {
                at,
                id: id.clone(),
                kind,
            };
            self.put(due.key(), &due)?;
        }
        Ok(())
    }
}
