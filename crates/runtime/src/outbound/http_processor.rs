//! `http`: a processor that its user runs, in any language.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Value, json};
use wardkey_evidence::json;
use wardkey_http::client;
use wardkey_processors::{
    Context, Conversation, Event, Phase, Processor, Role, Settings, SettingsError, Stop,
    async_trait,
};

use super::endpoint::Endpoint;

const MAX_ANSWER_BYTES: usize = 4 << 20;

struct HttpProcessor(Endpoint);

pub(crate) fn build(settings: &mut Settings) -> Result<Box<dyn Processor>, SettingsError> {
    Ok(Box::new(HttpProcessor(Endpoint::read(settings)?)))
}

/// What the user's endpoint answers. A misspelt `abort` must not pass for consent, so an unknown
/// field is a failure.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    edit: Option<Vec<Edit>>,
    add: Option<Vec<Addition>>,
    model: Option<String>,
    tools: Option<HashSet<String>>,
    events: Option<Vec<Event>>,
    abort: Option<Abort>,
    retry: Option<String>,
}

#[derive(Deserialize)]
struct Edit {
    id: usize,
    text: String,
}

#[derive(Deserialize)]
struct Addition {
    role: Role,
    text: String,
}

#[derive(Deserialize)]
struct Abort {
    reason: String,
    #[serde(default)]
    metadata: Value,
}

#[async_trait]
impl Processor for HttpProcessor {
    fn phases(&self) -> &[Phase] {
        &[
            Phase::Input,
            Phase::ToolResult,
            Phase::InputStep,
            Phase::OutputStep,
            Phase::OutputResult,
        ]
    }

    async fn process(
        &self,
        conversation: &mut Conversation,
        context: &Context<'_>,
    ) -> Result<(), Stop> {
        let question = json!({
            "phase": context.phase,
            "agent": context.step.agent,
            "session": context.step.session,
            "step": context.step.number,
            "model": conversation.model(),
            "tools": conversation.tools(),
            "messages": conversation.messages(),
        });
        let response = self
            .0
            .post(&wardkey_ledger::new_id("msg"), question.to_string())
            .await
            .map_err(Stop::Failed)?;
        let body = client::body(response, MAX_ANSWER_BYTES)
            .await
            .map_err(Stop::Failed)?;
        let body = String::from_utf8_lossy(&body);
        // Serde would also fill a struct from an array.
        let is_object = body.trim_start().starts_with('{');
        match json::decode::<Answer>(&body) {
            Ok(answer) if is_object => answer.apply(conversation, context),
            _ => Err(Stop::Failed(
                "its answer is not a JSON object with only edit, add, model, tools, events, abort and retry"
                    .to_owned(),
            )),
        }
    }
}

impl Answer {
    fn apply(self, conversation: &mut Conversation, context: &Context<'_>) -> Result<(), Stop> {
        let phase = context.phase;
        let Self {
            edit,
            add,
            model,
            tools,
            events,
            abort,
            retry,
        } = self;
        let refuse = |what: &str| Err(Stop::Failed(format!("it cannot {what} in {phase}")));
        for event in events.into_iter().flatten() {
            context.emit(&event.kind, event.data);
        }
        if let Some(Abort { reason, metadata }) = abort {
            return Err(Stop::Abort { reason, metadata });
        }
        if let Some(feedback) = retry {
            return Err(Stop::Retry(feedback));
        }
        for Edit { id, text } in edit.into_iter().flatten() {
            match conversation.message(id) {
                Some(message) if message.text == text => {}
                Some(message)
                    if phase < Phase::OutputStream || message.is_new && !message.is_call() =>
                {
                    conversation.set_text(id, text);
                }
                _ => return refuse(&format!("edit message {id}")),
            }
        }
        for Addition { role, text } in add.into_iter().flatten() {
            match (phase, role) {
                (Phase::InputStep, Role::System | Role::User)
                | (Phase::OutputStep | Phase::OutputResult, Role::Assistant) => {
                    conversation.push(role, text, None)
                }
                _ => return refuse("add a message with that role"),
            }
        }
        if phase != Phase::InputStep && (model.is_some() || tools.is_some()) {
            return refuse("change the model or the tools");
        }
        if let Some(model) = &model {
            conversation.set_model(model);
        }
        conversation.retain_tools(|tool| tools.as_ref().is_none_or(|kept| kept.contains(tool)));
        Ok(())
    }
}
