//! Calls that are released to a model's client: the ids by which that client knows them, and the
//! results that it reports.

use wardkey_ledger::Private;
use wardkey_policy::action::State;
use wardkey_policy::record::{Output, Status, Step};
use wardkey_policy::{Call, Permission};

use crate::actions::authorizer::{Authorizer, RunBy};
use crate::actions::groundwork::Groundwork;
use crate::actions::handover::Handovers;
use crate::actions::record::ActionRecord;
use crate::actions::request::Request;
use crate::sessions::session;
use crate::{ActionId, AgentOperations, Caller, Result};

/// What a client says of one call.
#[derive(Debug)]
pub enum Reported {
    /// The client was to run the tool itself, and reports how that ended.
    Ran {
        /// Whether the tool returned or failed.
        status: Status,
        /// Whether a failure changed nothing.
        harmless: bool,
        /// What the tool gave.
        output: Output,
    },
    /// The client was to pass the call on for the server to run, and has some result for it.
    PassedOn {
        /// The client's name for the tool.
        name: String,
    },
}

impl AgentOperations<'_> {
    /// Makes the call id of `call` name the action `id`. The id is needed because a session may
    /// have several open actions for identical calls.
    pub async fn name_action(self, caller: &Caller, id: ActionId, call: Call) -> Result<()> {
        let request = Request::new(&self.gate.tagger(caller), caller, call, None)?;
        self.gate
            .write(caller, Permission::Act, move |tx, caller| {
                let record = ActionRecord::load_for(tx, caller, &id)?;
                request.point_at(tx, &record)
            })
            .await
    }

    /// Records the results of released calls that still lack one. `results` has the newest first.
    /// Stops at the first call that is already recorded as returned, and passes over any other
    /// call.
    pub async fn settle_released(
        self,
        caller: &Caller,
        results: Vec<(Call, Reported)>,
    ) -> Result<()> {
        let tagger = self.gate.tagger(caller);
        let policies = self.gate.policies.clone();
        let mut prepared = Vec::new();
        for (call, mut reported) in results {
            let private = match &mut reported {
                Reported::Ran { output, .. } => Some(Private::erasable(&std::mem::take(output))?),
                Reported::PassedOn { .. } => None,
            };
            if let Ok(request) = Request::new(&tagger, caller, call, None) {
                prepared.push((request, reported, private));
            }
        }
        self.gate
            .write(caller, Permission::Act, move |tx, caller| {
                for (request, reported, private) in prepared {
                    let Some(mut record) = request.find_by_id(tx)? else {
                        continue;
                    };
                    let action = record.action();
                    match (reported, action.claim()) {
                        (
                            Reported::Ran {
                                status, harmless, ..
                            },
                            Some(claim),
                        ) if action.is_released_without_result() => {
                            let step = Step::ToolResult {
                                claim,
                                status,
                                harmless,
                            };
                            record.record(tx, step, caller.actor(), private)?;
                        }
                        (Reported::Ran { .. }, _) if action.state() == State::Returned => break,
                        // The call never came to the server, so the client may have run a tool of
                        // its own under that name. It is counted as released, with that name's
                        // labels. Its result is not recorded, since that could unlock a call that
                        // the server makes with its own credentials.
                        (Reported::PassedOn { name }, None) => {
                            let handovers =
                                Handovers::load(tx, &tagger, caller.name(), request.digest())?;
                            if !handovers.remove(tx, record.id())? {
                                continue;
                            }
                            let policy = &policies.active(tx)?;
                            let groundwork = &Groundwork::default();
                            let authorizer = Authorizer {
                                caller,
                                tagger: &tagger,
                                policy,
                                run_by: RunBy::Client,
                                groundwork,
                                promised: &[],
                            };
                            authorizer.claim_afresh(tx, &mut record, wardkey_ledger::random()?)?;
                            session::expose_to_history(
                                tx,
                                caller,
                                &policy.policy,
                                request.session(),
                                &[name],
                            )?;
                        }
                        _ => {}
                    }
                }
                Ok(())
            })
            .await
    }
}
