//! Reading and cancelling actions, which agents and people both do.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use wardkey_ledger::View;
use wardkey_policy::action::State;
use wardkey_policy::{Permission, Role};

use super::awaiting::Awaiting;
use crate::actions::approvals::cancel;
use crate::actions::record::{ActionRecord, DISPATCHED, MEMORY_STATUSES};
use crate::actions::summary::Detail;
use crate::actions::waiting::LEASE_SECONDS;
use crate::{ActionId, Caller, Gate, Result, Summary, limits, record_keys};

/// The longest that one request of the action API waits.
pub const MAX_WAIT: Duration = Duration::from_secs(LEASE_SECONDS as u64);

/// Which actions to list.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Only actions in this state.
    pub state: Option<State>,
    /// Only these agents' actions.
    pub agents: Option<BTreeSet<String>>,
    /// Only actions that are older than the one with this id.
    pub before: Option<ActionId>,
    /// Whether to leave out the writes to memory that ran with no review.
    pub hides_memory: bool,
}

impl Gate {
    /// Reads an action with its call. If the action is pending or claimed, first waits up to
    /// `wait`, and at most [`MAX_WAIT`], for its state to change. It does not wait while the server
    /// stops.
    pub async fn action(&self, caller: &Caller, id: &ActionId, wait: Duration) -> Result<Summary> {
        if !wait.is_zero() {
            let deadline = Instant::now() + wait.min(MAX_WAIT);
            let mut watch = self.ledger.watch(caller, record_keys::action(id))?;
            let first = self.current(caller, id, Detail::Listing).await?;
            let state = first.action.state();
            let is_client = state == State::Pending && caller.key().role == Role::Agent;
            let _awaiting = if is_client {
                Some(Awaiting::begin(self, caller, &first))
            } else {
                None
            };
            let mut is_waiting = matches!(state, State::Pending | State::Claimed);
            while is_waiting {
                tokio::select! {
                    biased;
                    () = self.stopping() => break,
                    () = sleep_until(deadline) => break,
                    () = watch.changed() => {}
                }
                let latest = self.current(caller, id, Detail::Listing).await?;
                is_waiting = latest.action.state() == state;
            }
        }
        self.current(caller, id, Detail::Call).await
    }

    /// Withdraws an action that has not been claimed.
    pub async fn cancel(&self, caller: &Caller, id: ActionId, reason: String) -> Result<Summary> {
        limits::reason(&reason)?;
        self.update(
            caller,
            Permission::Cancel,
            id,
            move |tx, caller, record| match record.action().state() {
                State::Cancelled => Ok(()),
                _ => cancel(tx, record, caller.actor(), reason),
            },
        )
        .await
    }

    /// Reads an action. A deadline that has passed is recorded first, so an overdue action is never
    /// shown in its earlier state.
    async fn current(&self, caller: &Caller, id: &ActionId, detail: Detail) -> Result<Summary> {
        loop {
            let read_id = id.clone();
            let read = self.read(caller, Permission::ReadOwn, move |view, caller| {
                let record = ActionRecord::load_for(view, caller, &read_id)?;
                if record.action().overdue_step(view.now()).is_some() {
                    return Ok(None);
                }
                Summary::new(view, record, detail).map(Some)
            });
            if let Some(summary) = read.await? {
                return Ok(summary);
            }
            let write_id = id.clone();
            let write = self.write(caller, Permission::ReadOwn, move |tx, caller| {
                ActionRecord::load_for(tx, caller, &write_id)?.apply_deadline(tx)
            });
            write.await?;
        }
    }
}

/// The record keys of up to `limit` actions that match `filter`, newest first.
pub fn keys(view: &View<'_>, filter: &Filter, limit: usize) -> Result<Vec<String>> {
    let mut statuses = Vec::from_iter(State::ALL.iter().map(|state| (*state, state.as_str())));
    statuses.push((State::Claimed, DISPATCHED));
    if !filter.hides_memory {
        statuses.extend(MEMORY_STATUSES);
    }
    statuses.retain(|(state, _)| filter.state.is_none_or(|only| only == *state));
    let statuses = Vec::from_iter(statuses.into_iter().map(|(_, status)| status));
    let before = filter
        .before
        .as_ref()
        .map_or_else(|| record_keys::action(char::MAX), record_keys::action);
    let Some(agents) = &filter.agents else {
        return Ok(view.list(&statuses, None, &before, limit)?);
    };
    let mut keys = Vec::new();
    for agent in agents {
        keys.extend(view.list(&statuses, Some(agent), &before, limit)?);
    }
    keys.sort_by(|a, b| b.cmp(a));
    keys.truncate(limit);
    Ok(keys)
}
