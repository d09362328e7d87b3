//! The calls that the model gateway delivers: the ids by which it knows them, and the results that its client asserts.

use wardkey_ledger::Private;
use wardkey_policy::action::State;
use wardkey_policy::record::{Output, Status, Step};
use wardkey_policy::{Call, Permission};

use crate::actions::authorizer::{Authorizer, RunBy};
use crate::actions::handover::Handovers;
use crate::actions::provenance::ProvenanceCache;
use crate::actions::record::ActionRecord;
use crate::actions::request::Request;
use crate::sessions::session;
use crate::{ActionId, AgentOperations, Caller, Result};

/// What a client says of one call.
#[derive(Debug)]
pub enum Reported {
    /// The client was to run the tool, and it ended so.
    Ran {
        /// Whether it returned or failed.
        status: Status,
        /// Whether a failure changed nothing.
        harmless: bool,
        /// What it gave.
        output: Output,
    },
    /// The client was to pass the call to the MCP gateway, and has some result for it.
    PassedOn {
        /// The client's name for the tool.
        name: String,
    },
}

impl AgentOperations<'_> {
    /// Makes `call` ask for the action `id`, by its call id. A session may have several open actions with one call.
    pub async fn name_action(self, caller: &Caller, id: ActionId, call: Call) -> Result<()> {
        let request = Request::new(&self.gate.tagger(caller), caller, call, None)?;
        self.gate
            .write(caller, Permission::Act, move |tx, caller| {
                let record = ActionRecord::load_for(tx, caller, &id)?;
                request.point_at(tx, &record)
            })
            .await
    }

    /// Records the results of the calls that are out, given the newest first. It stops at one whose result
    /// it has, and passes over any other call.
    pub async fn settle_released(
        self,
        caller: &Caller,
        results: Vec<(Call, Reported)>,
    ) -> Result<()> {
        let (tagger, policies) = (self.gate.tagger(caller), self.gate.policies.clone());
        let prepare =
            |(call, reported)| Some((Request::new(&tagger, caller, call, None).ok()?, reported));
        let results = Vec::from_iter(results.into_iter().filter_map(prepare));
        self.gate
            .write(caller, Permission::Act, move |tx, caller| {
                for (request, reported) in results {
                    let Some(mut record) = request.find_by_id(tx)? else {
                        continue;
                    };
                    let action = record.action();
                    match (reported, action.claim()) {
                        (
                            Reported::Ran {
                                status,
                                harmless,
                                output,
                            },
                            Some(claim),
                        ) if action.is_out() => {
                            let step = Step::ToolResult {
                                claim,
                                status,
                                harmless,
                            };
                            record.record(
                                tx,
                                step,
                                caller.actor(),
                                Some(Private::erasable(&output)?),
                            )?;
                        }
                        (Reported::Ran { .. }, _) if action.state() == State::Returned => break,
                        // The call never came to the server, so the client may have run a tool of its own under that
                        // name. It is counted as released, with that name's labels. Its result is not recorded, since
                        // that could unlock a call that the server makes with its own credentials.
                        (Reported::PassedOn { name }, None) => {
                            let handovers =
                                Handovers::load(tx, &tagger, caller.name(), request.digest())?;
                            if !handovers.remove(tx, record.id())? {
                                continue;
                            }
                            let (policy, provenance_cache) =
                                (&policies.active(tx)?, &ProvenanceCache::default());
                            let authorizer = Authorizer {
                                caller,
                                tagger: &tagger,
                                policy,
                                run_by: RunBy::Client,
                                provenance_cache,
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
