//! What the gateway can run, and the one place where a permit is spent on it.

pub(crate) mod builtin;

mod coercion;
mod definition;
mod encode;
mod http;
mod snapshot;

use std::sync::Arc;

use serde_json::json;
use tracing::Instrument;
use wardkey_evidence::json::Object;
use wardkey_evidence::{Hash, Json};
use wardkey_fields::{Fields, fields};
use wardkey_gate::{Caller, Conclusion, GateError, Permit};
use wardkey_policy::record::{Observation, Output, Status};

use crate::Gateway;
use crate::rpc::{self, Reply, code, meta};
use crate::upstream::{Connection, Extras, Fault, Relay};

pub(crate) use definition::{Definition, MAX_LISTED_NAME_BYTES, lookalike};
pub(crate) use http::{HttpTool, TURNED_AWAY};

/// As on the action API. A larger result is recorded as its hash.
const MAX_RECORDED_BYTES: usize = 4 << 20;

/// The name under which the policy and agents know what a server calls `own`.
pub(crate) fn full_name(server: &str, own: &str) -> String {
    format!("{server}_{own}")
}

pub(crate) fn own_name<'a>(server: &str, full: &'a str) -> Option<&'a str> {
    full.strip_prefix(server)?.strip_prefix('_')
}

/// The tool that reading one of a server's resources is a call of. No server's own tool has a colon.
pub(crate) fn resources_of(server: &str) -> String {
    full_name(server, "resources:read")
}

/// The same, for getting one of its prompts.
pub(crate) fn prompts_of(server: &str) -> String {
    full_name(server, "prompts:get")
}

/// Something that is in service.
pub(crate) struct Tool {
    /// Absent for a resource or a prompt.
    pub(crate) definition: Option<Arc<Definition>>,
    pub(crate) runner: Runner,
}

pub(crate) enum Runner {
    Upstream {
        connection: Arc<Connection>,
        method: &'static str,
        /// What the server calls the tool or the prompt.
        name: Option<String>,
    },
    Http(HttpTool),
    Builtin(Arc<builtin::Sandbox>, builtin::Kind),
}

/// One call, as it is to be sent.
pub(crate) struct Job {
    pub(crate) arguments: Object,
    /// The request's params, which hold the same arguments as their sender wrote them.
    pub(crate) params: Fields,
    pub(crate) relay: Option<Relay>,
}

/// What a tool said.
pub(crate) struct Outcome {
    reply: Reply,
    status: Status,
    /// Whether a failure is known to have changed nothing.
    harmless: bool,
    receipt: Option<Observation>,
}

impl Outcome {
    fn of(reply: Reply) -> Self {
        let has_returned = reply
            .as_ref()
            .is_ok_and(|result| result.raw("isError") != Some("true"));
        let status = if has_returned {
            Status::Returned
        } else {
            Status::Failed
        };
        let effect = |result: &Fields| result.get::<Fields>("_meta").ok()??.text(meta::EFFECT).ok();
        let harmless =
            !has_returned && reply.as_ref().ok().and_then(effect).as_deref() == Some("none");
        Self {
            reply,
            status,
            harmless,
            receipt: None,
        }
    }
}

impl Tool {
    /// What is wrong with these arguments, before the policy is asked.
    pub(crate) fn check(&self, arguments: &Object) -> Result<(), String> {
        self.definition
            .iter()
            .try_for_each(|definition| definition.check(arguments))?;
        if let Runner::Http(tool) = &self.runner {
            tool.check(arguments)
        } else {
            Ok(())
        }
    }
}

impl Gateway {
    /// Runs a permitted call until it ends or is `cancelled`, and records what came of it. The answer has no
    /// secrets left. A fault says whether the call may have been sent.
    pub(crate) async fn spend(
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
                let (status, output) =
                    (Status::Failed, recorded(&Ok(rpc::text_result(&why, true))));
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
            .conclude(caller, permit, conclusion)
            .await
            .map(|()| answer)
    }

    async fn run(
        &self,
        caller: &Caller,
        permit: &Permit,
        tool: Tool,
        job: Job,
    ) -> Result<Outcome, Fault> {
        let Job {
            arguments,
            mut params,
            relay,
        } = job;
        let (connection, method) = match tool.runner {
            Runner::Http(tool) => return tool.run(&self.secrets, permit, &arguments).await,
            Runner::Builtin(sandbox, kind) => {
                return sandbox
                    .run(kind, &self.gate, caller, permit, &arguments)
                    .await;
            }
            Runner::Upstream {
                connection,
                method,
                name,
            } => {
                name.iter().for_each(|name| params.set("name", name));
                (connection, method)
            }
        };
        let params = rpc::edit_meta(params, |own| {
            own.with(meta::ACTION, json!({ "id": permit.action() }))
        });
        let mirrored = tool
            .definition
            .map(|definition| definition.marked.in_call(&arguments))
            .unwrap_or_default();
        let reply = connection
            .call(method, params, Extras { mirrored, relay })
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

fn recorded(reply: &Reply) -> Output {
    let text = reply.as_ref().map_or_else(
        |error| fields! { "error": &error.0 }.to_json(),
        Fields::to_json,
    );
    let result = (text.len() <= MAX_RECORDED_BYTES)
        .then(|| Json::parse(&text).ok())
        .flatten();
    Output {
        result_hash: result.is_none().then(|| Hash::of(&text)),
        result,
    }
}
