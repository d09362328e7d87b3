//! Records what came of a call that the server ran itself, or that it cannot run.

use wardkey_evidence::Hash;
use wardkey_evidence::event::Actor;
use wardkey_ledger::{Priority, Private};
use wardkey_policy::record::{Observation, Output, Status, Step};
use wardkey_policy::{Call, Permission};

use crate::actions::approvals;
use crate::actions::handover::Handovers;
use crate::actions::record::{ActionRecord, record_dispatch_lost};
use crate::actions::request::Request;
use crate::{AgentOperations, Caller, GateError, Permit, Result, record_keys};

/// What came of a call that the server ran itself.
#[derive(Debug)]
pub enum Conclusion {
    /// The tool answered, or was never reached.
    Ended {
        /// Whether the tool returned or failed.
        status: Status,
        /// Whether a failure is known to have changed nothing.
        harmless: bool,
        /// What the tool gave.
        output: Output,
        /// What the tool's provider gave as proof of the effect.
        receipt: Option<Observation>,
    },
    /// The tool may have run, and no answer will come. Holds the reason.
    Lost(String),
}

impl AgentOperations<'_> {
    /// Spends a permit, and records what came of its call. That is recorded even if the caller's
    /// key has been revoked meanwhile.
    pub async fn conclude(
        self,
        caller: &Caller,
        permit: Permit,
        conclusion: Conclusion,
    ) -> Result<()> {
        let requester = caller.requester(Priority::Reserved);
        let key = record_keys::action(permit.action());
        let (status, harmless, output, receipt) = match conclusion {
            Conclusion::Ended {
                status,
                harmless,
                output,
                receipt,
            } => (status, harmless, output, receipt),
            Conclusion::Lost(reason) => {
                return self
                    .gate
                    .ledger
                    .write(requester, move |tx| record_dispatch_lost(tx, &key, reason))
                    .await;
            }
        };
        // The result of an interchangeable call may be another user's, so its session must never
        // read it.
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
        let output = Private::erasable(&output)?;
        let receipt = receipt.as_ref().map(Private::erasable).transpose()?;
        let write = self.gate.ledger.write(requester, move |tx| {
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

    /// Cancels the action that was handed over for `call`, if there is one, because the server
    /// cannot run it.
    pub async fn decline_handover(self, caller: &Caller, call: Call, reason: String) -> Result<()> {
        let tagger = self.gate.tagger(caller);
        let request = Request::new(&tagger, caller, call, None)?;
        self.gate
            .write(caller, Permission::Act, move |tx, caller| {
                let handed_over = Handovers::load(tx, &tagger, caller.name(), request.digest())?
                    .take(tx, &request)?;
                match handed_over {
                    Some(mut record) if record.action().is_unclaimed() => {
                        approvals::cancel(tx, &mut record, Actor::server(), reason)
                    }
                    _ => Ok(()),
                }
            })
            .await
    }
}
