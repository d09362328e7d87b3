//! What came of a call that the server ran itself.

use std::collections::HashSet;

use wardkey_evidence::Hash;
use wardkey_evidence::event::Actor;
use wardkey_ledger::{Private, Transaction, View, Wanted};
use wardkey_policy::action::State;
use wardkey_policy::record::{Observation, Output, Status, Step};

use crate::dossier::{ActionRecord, DISPATCHED, remark};
use crate::{Caller, Gate, GateError, Permit, Result, names};

const ABANDONED_PER_WRITE: usize = 256;

/// What came of a dispatch.
#[derive(Debug)]
pub enum Conclusion {
    /// The tool answered, or was never reached.
    Ended {
        /// Whether it returned or failed.
        status: Status,
        /// Whether a failure is known to have changed nothing.
        harmless: bool,
        /// What it gave.
        output: Output,
        /// What its provider gave as proof.
        receipt: Option<Observation>,
    },
    /// It may have run, and no answer will come, for this reason.
    Lost(String),
}

impl Gate {
    /// Spends a permit. What happened is recorded even if the caller's key has been revoked meanwhile.
    pub async fn conclude(
        &self,
        caller: &Caller,
        permit: Permit,
        conclusion: Conclusion,
    ) -> Result<()> {
        let key = names::action(permit.action());
        let (status, harmless, output, receipt) = match conclusion {
            Conclusion::Ended {
                status,
                harmless,
                output,
                receipt,
            } => (status, harmless, output, receipt),
            Conclusion::Lost(reason) => {
                return self
                    .ledger
                    .write(caller.workspace(), move |tx| lose(tx, &key, reason))
                    .await;
            }
        };
        // The result of an interchangeable call may be another user's, so its session must never read it.
        let (output, receipt) = match output.result {
            Some(result) if permit.is_interchangeable => (
                Output {
                    result: None,
                    result_hash: Some(Hash::of(result.canonical())),
                },
                None,
            ),
            _ => (output, receipt),
        };
        let (output, receipt) = (
            Private::erasable(&output)?,
            receipt.as_ref().map(Private::erasable).transpose()?,
        );
        let write = self.ledger.write(caller.workspace(), move |tx| {
            let mut record = ActionRecord::load(tx, &key)?;
            record.apply_deadline(tx)?;
            let claim = record.action().claim().ok_or(GateError::ClaimMismatch)?;
            record.record(
                tx,
                Step::ToolResult {
                    claim,
                    status,
                    harmless,
                },
                Actor::server(),
                Some(output),
            )?;
            if receipt.is_some() {
                record.record(tx, Step::ToolExecuted {}, Actor::server(), receipt)?;
            }
            Ok(())
        });
        write.await
    }

    /// Marks as unknown the calls that were running in a process that has stopped. Call it before serving, and from
    /// time to time if there are other nodes.
    pub async fn abandon_dispatches(&self) -> Result<()> {
        for workspace in self.ledger.workspaces().await? {
            let mut before = Some(names::action(char::MAX));
            while let Some(end) = before {
                let running = self
                    .ledger
                    .read(&workspace, move |view| running(view, &end))
                    .await?;
                before = running
                    .get(ABANDONED_PER_WRITE - 1)
                    .map(|(key, _)| key.clone());
                let mut gone = HashSet::from([None]);
                for node in HashSet::<u64>::from_iter(running.iter().filter_map(|(_, node)| *node))
                {
                    gone.extend((!self.ledger.is_serving(node).await?).then_some(Some(node)));
                }
                let lost =
                    Vec::from_iter(running.into_iter().filter(|(_, node)| gone.contains(node)));
                let abandon = |tx: &mut Transaction<'_>, key: &str| {
                    lose(tx, key, "the server stopped during the call".to_owned())
                };
                if !lost.is_empty() {
                    self.ledger
                        .write(&workspace, move |tx| {
                            lost.iter().try_for_each(|(key, _)| abandon(tx, key))
                        })
                        .await?;
                }
            }
        }
        Ok(())
    }
}

/// A page of the calls that the server is running, each with its node.
fn running(view: &View<'_>, before: &str) -> Result<Vec<(String, Option<u64>)>> {
    let keys = view.list(&[DISPATCHED], None, before, ABANDONED_PER_WRITE)?;
    view.prefetch(|| Wanted::records(keys.clone()))?;
    keys.into_iter()
        .map(|key| ActionRecord::load(view, &key).map(|record| (key, record.node())))
        .collect()
}

fn lose(tx: &mut Transaction<'_>, key: &str, reason: String) -> Result<()> {
    let mut record = ActionRecord::load(tx, key)?;
    record.apply_deadline(tx)?;
    if record.action().state() == State::Claimed {
        record.record(
            tx,
            Step::DispatchLost {},
            Actor::server(),
            Some(remark(reason)?),
        )?;
    }
    Ok(())
}
