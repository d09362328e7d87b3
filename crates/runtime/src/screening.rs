//! Runs one phase of a pipeline on texts that are no part of a model's call: those that a host is
//! about to store, and those of a result that the MCP gateway is about to hand over.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wardkey_gate::{Caller, Turn};
use wardkey_policy::{Call, Policy};
use wardkey_processors::{Abort, Conversation, Event, Interruption, Phase, Role, ToolUse, Vault};
use wardkey_shares::share_processors;

use crate::{AdmissionRequest, RequestContext, Result, Runtime, check_length};

/// The texts that a host is about to store.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    session: String,
    run: Option<String>,
    end_user: Option<String>,
    texts: Vec<String>,
}

/// The texts that the host may store. After an abort there are none.
#[derive(Serialize)]
pub struct Screened {
    /// One text for each that was given. A text that a processor removed is empty.
    texts: Vec<String>,
    events: Vec<Event>,
    #[serde(skip_serializing_if = "Option::is_none")]
    abort: Option<Box<Abort>>,
}

impl Runtime {
    /// Runs the `input` phase of `pipeline` on texts that a host is about to store. The record of
    /// the run is on disk when this returns.
    pub async fn screen_memory(
        self: &Arc<Self>,
        caller: Caller,
        pipeline: String,
        draft: Draft,
    ) -> Result<Screened> {
        let Draft {
            session,
            run,
            end_user,
            texts,
        } = draft;
        let count = texts.len();
        let bytes = texts.iter().map(String::len).sum();
        let (setup, _place) = self.enter(&caller, bytes)?;
        check_length(count)?;
        let ids = AdmissionRequest {
            session,
            run,
            end_user,
            pipeline: Some(pipeline),
            ..AdmissionRequest::default()
        };
        let (admission, mut conversation) = self
            .admit(&setup, &caller, ids, Conversation::default())
            .await?;
        let context = RequestContext::new(Arc::clone(self), setup, caller, admission, "");

        for text in texts {
            conversation.push(Role::User, text, None);
        }
        let outcome = share_processors(
            context.caller.holder(),
            bytes,
            context.runner(0).run(Phase::Input, &mut conversation),
        )
        .await;
        context.record_run(None, None)?.committed().await?;
        let text = |id| {
            conversation
                .message(id)
                .map(|message| message.text.clone())
                .unwrap_or_default()
        };
        let (texts, abort) = match outcome {
            Ok(()) => ((0..count).map(text).collect(), None),
            Err(Interruption::Abort(abort)) => (Vec::new(), Some(abort)),
            Err(other) => return Err(other.into()),
        };
        Ok(Screened {
            texts,
            events: context.take_events(),
            abort,
        })
    }

    /// Whether `agent`'s pipeline may have `tool_result` processors. True also if the pipeline
    /// cannot be found.
    pub fn screens_results(&self, policy: &Policy, agent: &str) -> bool {
        match self.setup().pipeline(None, policy, agent) {
            Ok((_, pipeline)) => pipeline.has(Phase::ToolResult),
            Err(_) => true,
        }
    }

    /// Runs the agent's `tool_result` processors on the `texts` of the result of a call with these
    /// arguments. Returns the screened texts, and the values behind their placeholders.
    pub async fn screen_result(
        self: &Arc<Self>,
        caller: &Caller,
        turn: &Turn,
        (tool, arguments): (ToolUse, String),
        texts: Vec<String>,
    ) -> Result<(Vec<String>, Vault)> {
        let count = texts.len();
        let bytes = texts.iter().map(String::len).sum();
        let (setup, _place) = self.enter(caller, bytes)?;
        check_length(count)?;
        let Call {
            session,
            run,
            parent_run,
            end_user,
            ..
        } = turn.call();
        let ids = AdmissionRequest {
            session,
            run,
            parent_run,
            end_user,
            ..AdmissionRequest::default()
        };
        let (admission, mut conversation) = self
            .admit(&setup, caller, ids, Conversation::default())
            .await?;
        let context = RequestContext::new(Arc::clone(self), setup, caller.clone(), admission, "");

        conversation.push(Role::Assistant, arguments, Some(tool.clone()));
        for text in texts {
            conversation.push(Role::Tool, text, Some(tool.clone()));
        }
        conversation.mark_new(|message| message.role == Role::Tool);
        let outcome = share_processors(
            context.caller.holder(),
            bytes,
            context.runner(0).run(Phase::ToolResult, &mut conversation),
        )
        .await;
        context.record_run(None, None)?;
        outcome?;
        let text = |id| {
            conversation
                .message(id)
                .map(|message| message.text.clone())
                .unwrap_or_default()
        };
        Ok(((1..=count).map(text).collect(), conversation.vault))
    }
}
