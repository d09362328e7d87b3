//! Runs the call that takes an action back.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use wardkey_evidence::Json;
use wardkey_fields::fields;
use wardkey_gate::{ActionId, Answer, Caller, GateError, Reversal, Summary, Toolbox};
use wardkey_policy::Call;

use crate::Gateway;
use crate::accounts::User;
use crate::gateway::{Running, Unavailable};
use crate::tools::{Job, Tool, builtin};

/// How long the caller waits for an undo. A slower undo goes on, and is shown as claimed.
const MAX_WAIT: Duration = Duration::from_secs(45);

impl Toolbox for Running {
    fn serves(&self, tool: &str) -> bool {
        self.setup.serves(tool)
    }

    fn needs_snapshot(&self, tool: &str) -> bool {
        tool == builtin::Kind::Restore.name()
    }

    /// A result's structured content, or else its only text, which is parsed if it is JSON.
    fn value(&self, result: Json) -> Json {
        let text = match result.get("content") {
            Some(Json::Array(blocks)) if blocks.len() == 1 => {
                blocks.first().and_then(|block| block.get("text"))
            }
            _ => None,
        };
        let read = |text: &Json| {
            if let Json::String(text) = text {
                Json::parse(text).ok()
            } else {
                None
            }
        };
        let value = result
            .get("structuredContent")
            .cloned()
            .or_else(|| text.and_then(read).or(text.cloned()));
        value.unwrap_or(result)
    }
}

impl Gateway {
    /// How an action, or its whole run, would be taken back.
    pub async fn plan_undo(
        &self,
        caller: &Caller,
        id: ActionId,
        whole_run: bool,
    ) -> Result<Vec<Reversal>, GateError> {
        self.gate
            .for_people()
            .plan_undo(caller, id, whole_run, self.toolbox(caller))
            .await
    }

    /// Proposes to take an action back, and runs that call if it is allowed. Asking again finds the
    /// same undo.
    pub async fn undo(
        self: &Arc<Self>,
        caller: Caller,
        id: ActionId,
    ) -> Result<Summary, GateError> {
        let gateway = Arc::clone(self);
        let task_caller = caller.clone();
        let (opened, undo) = tokio::sync::oneshot::channel();
        // A claim must be followed up even if whoever asked has left.
        tokio::spawn(async move {
            let answer = gateway
                .gate
                .for_people()
                .undo(&task_caller, id, gateway.toolbox(&task_caller))
                .await;
            match answer {
                Ok(answer) => {
                    let _ = opened.send(Ok((answer.summary.id.clone(), answer.permit.is_some())));
                    gateway.run_undo(&task_caller, answer).await;
                }
                Err(error) => {
                    let _ = opened.send(Err(error));
                }
            }
        });
        let (id, is_running) = undo
            .await
            .map_err(|_| wardkey_ledger::LedgerError::Uncertain)??;
        self.gate
            .action(
                &caller,
                &id,
                if is_running { MAX_WAIT } else { Duration::ZERO },
            )
            .await
    }

    async fn run_undo(&self, caller: &Caller, answer: Answer) {
        let Some(permit) = answer.permit else { return };
        let call = permit.call();
        let tool = self.undoing_tool(caller, call).await;
        let job = Job {
            params: fields! { "arguments": &call.arguments },
            relay: None,
        };
        if let Err(error) = self
            .run_and_record(caller, permit, tool, job, pending())
            .await
        {
            tracing::error!(%error, "the result of an undo was not recorded");
        }
    }

    /// The tool that runs the undo `call`, with any account that the original's call used.
    async fn undoing_tool(&self, caller: &Caller, call: &Call) -> Result<Tool, String> {
        let tool = self
            .tool(&call.tool)
            .await
            .map_err(|unavailable| match unavailable {
                Unavailable::Unknown => format!("there is no tool `{}`", call.tool),
                Unavailable::OutOfService(why) => why,
            })?;
        tool.check(&call.arguments)?;
        let original = async {
            let id: ActionId = call.undoes.as_deref().unwrap_or_default().parse()?;
            self.gate.action(caller, &id, Duration::ZERO).await
        };
        let Summary {
            action,
            call: original,
            ..
        } = original.await.map_err(|error| error.for_caller())?;
        let user = original.and_then(|original| {
            Some(User {
                agent: action.agent().to_owned(),
                name: original.end_user?,
                is_verified: original.end_user_verified_by.is_some(),
            })
        });
        self.for_user(caller.workspace(), &call.tool, tool, user)
            .await
            .map_err(|missing| missing.why)
    }

    /// The tools that can run an undo for `caller`. A workspace that may not use the gateway has
    /// none.
    fn toolbox(&self, caller: &Caller) -> Arc<Running> {
        if self.runtime.admits(caller.workspace()) {
            self.running()
        } else {
            Arc::default()
        }
    }
}
