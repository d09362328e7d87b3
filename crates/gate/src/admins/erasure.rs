//! Erases actions, other events' private payloads, and what a session has stored. Each write erases
//! little, so that requests get their turn in between.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_ledger::{Transaction, Wanted};
use wardkey_policy::Permission;
use wardkey_policy::action::State;
use wardkey_policy::record::Notice;

use crate::actions::record::ActionRecord;
use crate::controls::outbox;
use crate::notices::announce;
use crate::server::upkeep::erase;
use crate::sessions::begun_calls::{self, BegunCall};
use crate::sessions::{inputs, owners, values};
use crate::{ActionId, AdminOperations, Caller, Result, Summary, record_keys};

const EVENTS_PER_WRITE: usize = 32;
const RECORDS_PER_WRITE: usize = 256;
/// How many running model calls are looked through.
const MAX_RUNNING: usize = 100_000;

/// How many things of each kind an erasure has removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Erased {
    /// Sessions.
    pub sessions: usize,
    /// Actions, among them writes to memory.
    pub actions: usize,
    /// Those of the actions that had not run, and were cancelled.
    pub cancelled: usize,
    /// Model calls, runs of processors and other events that belong to no action.
    pub other_events: usize,
    /// Texts that sessions were told.
    pub inputs: usize,
    /// Stored values: history, placeholders, snapshots and credentials.
    pub stored_values: usize,
    /// Webhooks that had yet to be delivered.
    pub webhooks: usize,
    /// Calls of models and tools that were still running. What they leave needs another erasure.
    pub running: usize,
    /// Accounts at tools whose tokens are deleted, but were not revoked by their issuer.
    pub unrevoked: usize,
}

impl Erased {
    /// Whether anything was removed.
    pub fn has_any(self) -> bool {
        Self { running: 0, ..self } != Self::default()
    }
}

impl AddAssign for Erased {
    fn add_assign(&mut self, other: Self) {
        self.sessions += other.sessions;
        self.actions += other.actions;
        self.cancelled += other.cancelled;
        self.other_events += other.other_events;
        self.inputs += other.inputs;
        self.stored_values += other.stored_values;
        self.webhooks += other.webhooks;
        self.running += other.running;
        self.unrevoked += other.unrevoked;
    }
}

impl fmt::Display for Erased {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::default() {
            return f.write_str(
                "Nothing is held under that name. It is erased already, or is spelled otherwise.",
            );
        }
        write!(
            f,
            "Erased. Sessions: {}. Actions: {}, of which {} had not run and are cancelled. Model calls and other events: {}. \
             Inputs: {}. Pieces of history and other stored values: {}. Waiting webhooks: {}. Backups and earlier exports \
             still have them.",
            self.sessions,
            self.actions,
            self.cancelled,
            self.other_events,
            self.inputs,
            self.stored_values,
            self.webhooks
        )?;
        if self.running > 0 {
            write!(
                f,
                " Calls that are still running: {}. Erase again once they have ended.",
                self.running
            )?;
        }
        if self.unrevoked > 0 {
            write!(
                f,
                " Accounts at tools whose tokens were not revoked: {}. Withdraw Wardkey's access there.",
                self.unrevoked
            )?;
        }
        Ok(())
    }
}

impl AdminOperations<'_> {
    /// Erases an action's private payloads and all that its session has stored, and cancels the
    /// action if it is not claimed yet.
    pub async fn erase(self, caller: &Caller, id: ActionId) -> Result<Summary> {
        let job = |tx: &mut Transaction<'_>, caller: &Caller, record: &mut ActionRecord| {
            erase(tx, record, caller.actor())
        };
        let summary = self
            .gate
            .update(caller, Permission::Administer, id, job)
            .await?;
        self.erase_stored(caller, summary.action.subject().session)
            .await?;
        Ok(summary)
    }

    /// Erases the payloads of the events at `seqs`. An action's event takes its whole action along.
    pub async fn erase_events(self, caller: &Caller, seqs: &[u64]) -> Result<Erased> {
        let mut erased = Erased::default();
        for seqs in seqs.chunks(EVENTS_PER_WRITE).map(<[u64]>::to_vec) {
            let write = self
                .gate
                .write(caller, Permission::Administer, |tx, caller| {
                    let mut erased = Erased::default();
                    for seq in seqs {
                        erased += erase_event(tx, caller, seq)?;
                    }
                    Ok(erased)
                });
            erased += write.await?;
        }
        Ok(erased)
    }

    /// Erases a session's inputs, stored values and waiting webhooks.
    pub async fn erase_stored(self, caller: &Caller, session: Hash) -> Result<Erased> {
        let mut erased = Erased::default();
        loop {
            let write = self
                .gate
                .write(caller, Permission::Administer, move |tx, _| {
                    Ok(Erased {
                        inputs: inputs::erase(tx, &session, RECORDS_PER_WRITE)?,
                        stored_values: values::erase(tx, &session, RECORDS_PER_WRITE)?,
                        webhooks: outbox::erase(tx, &session, RECORDS_PER_WRITE)?,
                        ..Erased::default()
                    })
                });
            let round = write.await?;
            erased += round;
            // A webhook that is being sent moves to another key, so only an empty round shows that
            // none is left.
            if round.webhooks == 0 && round.inputs.max(round.stored_values) < RECORDS_PER_WRITE {
                return Ok(erased);
            }
        }
    }

    /// How many model calls of these sessions have begun, and are not on record yet.
    pub async fn running_model_calls(
        self,
        caller: &Caller,
        sessions: BTreeSet<Hash>,
    ) -> Result<usize> {
        let read = self
            .gate
            .read(caller, Permission::Administer, move |view, _| {
                let end = record_keys::begun_call(char::MAX);
                let keys = view.list(&[begun_calls::STATUS], None, &end, MAX_RUNNING)?;
                view.prefetch(|| Wanted::records(keys.clone()))?;
                let mut count = 0;
                for key in keys {
                    let call = view.get::<BegunCall>(&key)?;
                    count +=
                        usize::from(call.is_some_and(|call| sessions.contains(&call.turn.session)));
                }
                Ok(count)
            });
        read.await
    }

    /// Records that a session is erased, and takes it off its end user's list. Call this last, so
    /// that an erasure that breaks off can find the session again.
    pub async fn finish_erasure(self, caller: &Caller, session: Hash) -> Result<()> {
        let write = self
            .gate
            .write(caller, Permission::Administer, move |tx, caller| {
                owners::unlist(tx, &session)?;
                announce(tx, Notice::SessionErased { session }, caller.actor(), None)?;
                Ok(())
            });
        write.await
    }
}

fn erase_event(tx: &mut Transaction<'_>, caller: &Caller, seq: u64) -> Result<Erased> {
    let subject = tx.event(seq)?.unverified_body()?.subject;
    let Some(mut record) = tx.get::<ActionRecord>(&record_keys::action(subject))? else {
        let other_events = usize::from(tx.entry(seq)?.payload.is_some());
        tx.erase(seq);
        return Ok(Erased {
            other_events,
            ..Erased::default()
        });
    };
    record.apply_deadline(tx)?;
    let erased = Erased {
        actions: usize::from(!record.action().is_erased()),
        cancelled: usize::from(record.action().is_unclaimed()),
        running: usize::from(
            record.action().state() == State::Claimed && record.action().is_dispatched(),
        ),
        ..Erased::default()
    };
    erase(tx, &mut record, caller.actor())?;
    Ok(erased)
}
