//! Runs a permitted call on its tool, and records what came of it.

use serde_json::json;
use tracing::Instrument;
use wardkey_evidence::{Hash, Json};
use wardkey_fields::{Fields, fields};
use wardkey_gate::{Caller, Conclusion, GateError, Permit};
use wardkey_policy::record::{Output, Status};

use crate::Gateway;
use crate::rpc::{self, Reply, code, meta};
use crate::tools::{Job, Outcome, Runner, Tool};
use crate::upstream::{Fault, RequestExtras};

/// The size limit of a recorded result, as on the action API. A larger one is recorded as its hash.
const MAX_RECORDED_BYTES: usize = 4 << 20;

impl Gateway {
    /// Runs a permitted call until it ends or is `cancelled`, and records what came of it. The
    /// answer has no secrets left. A fault says whether the call may have been sent.
    pub(crate) async fn run_and_record(
        &self,
        caller: &Caller,
        permit: Permit,
        tool: Result<Tool, String>,
        job: Job,
        cancelled: impl Future<Output = ()>,
    ) -> Result<Result<(Reply, Status), Fault>, GateError> {
        let outcome = match tool {
            Err(why) => Err(Fault::Unsent(why)),
            Ok(tool) => tokio::select! {
                outcome = self.run(caller, &permit, tool, job).instrument(tracing::info_span!("tool", action = %permit.action())) => outcome,
                () = cancelled => Err(Fault::Lost("its client cancelled it".to_owned())),
            },
        };
        let (answer, conclusion) = match outcome.and_then(|outcome| self.scrub(outcome)) {
            Ok(Outcome {
                reply,
                status,
                harmless,
                receipt,
            }) => {
                let output = recorded(&reply);
                (
                    Ok((reply, status)),
                    Conclusion::Ended {
                        status,
                        harmless,
                        output,
                        receipt,
                    },
                )
            }
            Err(Fault::Unsent(why)) => {
                let why = self.secrets.scrub(why);
                let status = Status::Failed;
                let output = recorded(&Ok(rpc::text_result(&why, true)));
                (
                    Err(Fault::Unsent(why)),
                    Conclusion::Ended {
                        status,
                        harmless: true,
                        output,
                        receipt: None,
                    },
                )
            }
            Err(Fault::Lost(why)) => {
                let why = self.secrets.scrub(why);
                (Err(Fault::Lost(why.clone())), Conclusion::Lost(why))
            }
        };
        self.gate
            .for_agents()
            .conclude(caller, permit, conclusion)
            .await?;
        Ok(answer)
    }

    async fn run(
        &self,
        caller: &Caller,
        permit: &Permit,
        tool: Tool,
        job: Job,
    ) -> Result<Outcome, Fault> {
        let Job { mut params, relay } = job;
        let arguments = &permit.call().arguments;
        let (connection, method) = match tool.runner {
            Runner::Http(tool) => return tool.run(&self.secrets, permit).await,
            Runner::Builtin(sandbox, kind) => {
                return sandbox.run(kind, &self.gate, caller, permit).await;
            }
            Runner::Upstream {
                connection,
                method,
                name,
                end_user,
            } => {
                // A call that the model gateway handed over is recorded in that conversation's session.
                if end_user.is_some() && end_user != permit.call().end_user {
                    return Err(Fault::Unsent("its conversation names no end user, or another; name the same one at both gateways".to_owned()));
                }
                if let Some(name) = &name {
                    params.set("name", name);
                }
                (connection, method)
            }
        };
        let params = rpc::edit_meta(params, |metadata| {
            metadata.with(meta::ACTION, json!({ "id": permit.action() }))
        });
        let mirrored = tool
            .definition
            .map(|definition| definition.header_arguments.in_call(arguments))
            .unwrap_or_default();
        let reply = connection
            .call(
                caller.holder(),
                method,
                params,
                RequestExtras { mirrored, relay },
            )
            .await?;
        Ok(Outcome::of(reply.and_then(
            |result| match result.raw("resultType") {
                None | Some("\"complete\"") => Ok(result),
                Some(_) => Err(rpc::Error::new(
                    code::REFUSED,
                    "the server asked for more input or began a task, and Wardkey relays neither",
                )),
            },
        )))
    }

    fn scrub(&self, outcome: Outcome) -> Result<Outcome, Fault> {
        let scrub = |fields| {
            self.secrets
                .scrub_fields(fields)
                .map_err(|_| Fault::Lost("its answer could not be freed of secrets".to_owned()))
        };
        let reply = match outcome.reply {
            Ok(result) => Ok(scrub(result)?),
            Err(rpc::Error(error)) => Err(rpc::Error(scrub(error)?)),
        };
        Ok(Outcome { reply, ..outcome })
    }
}

/// What the record keeps of a reply: its JSON, or its hash if it is too large or cannot be parsed.
fn recorded(reply: &Reply) -> Output {
    let text = reply.as_ref().map_or_else(
        |error| fields! { "error": &error.0 }.to_json(),
        Fields::to_json,
    );
    let result = if text.len() <= MAX_RECORDED_BYTES {
        Json::parse(&text).ok()
    } else {
        None
    };
    Output {
        result_hash: result.is_none().then(|| Hash::of(&text)),
        result,
    }
}
