//! The work that time alone brings: deadlines and retention.

use wardkey_evidence::event::Actor;
use wardkey_ledger::{Snapshot, Transaction, Workspace};
use wardkey_policy::record::Step;

use crate::actions::approvals;
use crate::actions::record::{ActionRecord, recorded};
use crate::controls::policies::PolicyCache;
use crate::sessions::values;
use crate::{GateError, Result, ServerOperations, record_keys};

/// How many of each chore go into one write, so that requests get their turn in between.
const CHORES_PER_WRITE: usize = 64;

impl ServerOperations<'_> {
    /// Records the deadlines that have passed, and erases what is past its retention. A claim does
    /// not depend on this: every write to an action checks its deadline first.
    pub async fn upkeep(self) -> Result<()> {
        let mut outcome = self.gate.ledger.tidy().await.map_err(GateError::from);
        for workspace in self.gate.ledger.workspaces().await? {
            // One workspace's damage does not hold up the others.
            outcome = outcome.and(self.keep_up(&workspace).await);
        }
        outcome
    }

    async fn keep_up(self, workspace: &Workspace) -> Result<()> {
        loop {
            let policies = self.gate.policies.clone();
            let (due, old) = self
                .gate
                .ledger
                .read(workspace, move |view| chores(view, &policies))
                .await?;
            if due.is_empty() && old.is_empty() {
                return Ok(());
            }
            let is_all = due.len().max(old.len()) < CHORES_PER_WRITE;
            self.gate
                .ledger
                .write(workspace, move |tx| {
                    due.iter().try_for_each(|key| apply_deadline(tx, key))?;
                    old.into_iter()
                        .try_for_each(|(seq, subject)| retire(tx, seq, &subject))
                })
                .await?;
            if is_all {
                return Ok(());
            }
        }
    }
}

fn apply_deadline(tx: &mut Transaction<'_>, key: &str) -> Result<()> {
    if key.starts_with(record_keys::MEMOS) {
        values::expire(tx, key)
    } else {
        ActionRecord::load(tx, key)?.apply_deadline(tx)
    }
}

/// The keys of the actions and memos that are due, and the position and subject of each payload that is too old.
type Chores = (Vec<String>, Vec<(u64, String)>);

fn chores(view: &Snapshot<'_>, policies: &PolicyCache) -> Result<Chores> {
    let mut old = Vec::new();
    if let Some(days) = policies.active(view)?.policy.document().retention_days {
        let cutoff = view.now().minus_days(days);
        for seq in view.oldest_erasable(CHORES_PER_WRITE)? {
            let body = view.event(seq)?.unverified_body()?;
            if body.occurred_at > cutoff {
                break;
            }
            old.push((seq, body.subject));
        }
    }
    Ok((view.due(CHORES_PER_WRITE)?, old))
}

/// An action is erased whole when its oldest payload is too old.
fn retire(tx: &mut Transaction<'_>, seq: u64, subject: &str) -> Result<()> {
    tx.erase(seq);
    let Some(mut record) = tx.get::<ActionRecord>(&record_keys::action(subject))? else {
        return Ok(());
    };
    record.apply_deadline(tx)?;
    erase(tx, &mut record, Actor::server())
}

pub(crate) fn erase(
    tx: &mut Transaction<'_>,
    record: &mut ActionRecord,
    actor: Actor,
) -> Result<()> {
    if let Some(model_event) = record.model_event(tx)? {
        tx.erase(model_event);
    }
    let last = record
        .events()
        .all
        .last()
        .map(|seq| recorded(tx, *seq))
        .transpose()?;
    if matches!(last, Some((Step::PayloadErased {}, _))) {
        return Ok(());
    }
    if record.action().is_unclaimed() {
        approvals::cancel(tx, record, actor.clone(), String::new())?;
    }
    record.events().all.iter().for_each(|seq| tx.erase(*seq));
    record
        .record(tx, Step::PayloadErased {}, actor, None)
        .map(drop)
}
