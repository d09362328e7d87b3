//! The work that time alone brings: deadlines and retention.

use wardkey_evidence::event::Actor;
use wardkey_ledger::{Snapshot, Transaction, Workspace};
use wardkey_policy::record::Step;

use crate::actions::approvals;
use crate::actions::record::{ActionRecord, step_at};
use crate::controls::ages::Ages;
use crate::controls::policies::PolicyCache;
use crate::identity::keys;
use crate::sessions::values;
use crate::{GateError, Result, ServerOperations, record_keys};

/// How many deadlines, and how many old payloads, go into one write, so that requests get their
/// turn in between.
const ITEMS_PER_WRITE: usize = 64;

impl ServerOperations<'_> {
    /// Records the deadlines that have passed, and erases what is past its retention. A claim does
    /// not depend on this: every write to an action checks its deadline first.
    pub async fn upkeep(self) -> Result<()> {
        let mut outcome = self.gate.ledger.tidy().await.map_err(GateError::from);
        for workspace in self.gate.ledger.workspaces().await? {
            // One workspace's damage does not hold up the others.
            outcome = outcome.and(self.upkeep_workspace(&workspace).await);
        }
        outcome
    }

    async fn upkeep_workspace(self, workspace: &Workspace) -> Result<()> {
        loop {
            let policies = self.gate.policies.clone();
            let DueWork { due, old, ages } = self
                .gate
                .ledger
                .read(workspace, move |view| due_work(view, &policies))
                .await?;
            if due.is_empty() && old.is_empty() && ages.is_none() {
                return Ok(());
            }
            let is_last_batch = due.len().max(old.len()) < ITEMS_PER_WRITE;
            self.gate
                .ledger
                .write(workspace, move |tx| {
                    if let Some(ages) = ages {
                        ages.save(tx)?;
                    }
                    for key in &due {
                        apply_deadline(tx, key)?;
                    }
                    for (seq, subject) in old {
                        erase_old_payload(tx, seq, &subject)?;
                    }
                    Ok::<_, GateError>(())
                })
                .await?;
            if is_last_batch {
                return Ok(());
            }
        }
    }
}

fn apply_deadline(tx: &mut Transaction<'_>, key: &str) -> Result<()> {
    if key.starts_with(record_keys::VALUES) {
        values::expire(tx, key)
    } else if let Some(id) = key.strip_prefix(record_keys::KEYS) {
        if tx.has(key)? {
            keys::revoke(tx, id.to_owned(), Actor::server())?;
        }
        Ok(())
    } else {
        ActionRecord::load(tx, key)?.apply_deadline(tx)
    }
}

struct DueWork {
    /// The keys of the actions, stored values and expired keys that are due.
    due: Vec<String>,
    /// The position and the subject of each payload that is too old.
    old: Vec<(u64, String)>,
    /// Present if the record is to be saved.
    ages: Option<Ages>,
}

fn due_work(view: &Snapshot<'_>, policies: &PolicyCache) -> Result<DueWork> {
    let ages = Ages::load(view)?;
    let mut old = Vec::new();
    if let Some(days) = policies.active(view)?.policy.document().retention_days {
        for seq in view.oldest_erasable(ITEMS_PER_WRITE)? {
            let body = view.event(seq)?.unverified_body()?;
            if !ages.is_as_old_as(view, body.occurred_at, days) {
                break;
            }
            old.push((seq, body.subject));
        }
    }
    Ok(DueWork {
        due: view.due(ITEMS_PER_WRITE)?,
        old,
        ages: Some(ages).filter(|ages| ages.needs_saving),
    })
}

/// Erases a payload that is past its retention. If it is an action's, the whole action is erased
/// with it.
fn erase_old_payload(tx: &mut Transaction<'_>, seq: u64, subject: &str) -> Result<()> {
    tx.erase(seq);
    let Some(mut record) = tx.get::<ActionRecord>(&record_keys::action(subject))? else {
        return Ok(());
    };
    record.apply_deadline(tx)?;
    erase(tx, &mut record, Actor::server())
}

/// Erases the payloads of an action and of the model call that asked for it. An action that is not
/// claimed yet is cancelled first.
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
        .map(|seq| step_at(tx, *seq))
        .transpose()?;
    if matches!(last, Some((Step::PayloadErased {}, _))) {
        return Ok(());
    }
    if record.action().is_unclaimed() {
        approvals::cancel(tx, record, actor.clone(), String::new())?;
    }
    for seq in &record.events().all {
        tx.erase(*seq);
    }
    record.record(tx, Step::PayloadErased {}, actor, None)?;
    Ok(())
}
