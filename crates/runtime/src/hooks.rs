//! Runs a named pipeline for a host whose model does not pass the gateway. `docs/processors.md` has
//! the routes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wardkey_gate::{Caller, Charge};
use wardkey_policy::budget::{Estimate, Spend};
use wardkey_processors::{
    Abort, Conversation, Event, Interruption, Meter, Role, ToolUse, estimate_tokens,
};
use wardkey_protocols::Usage;

use crate::providers::prices::{Cost, dollars};
use crate::{
    Admission, AdmissionRequest, RequestContext, Result, Runtime, check_length, new_conversation,
    placeholders,
};

pub use crate::request::context::Reviewed;

/// One step of the host's loop.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HookRequest {
    session: String,
    run: Option<String>,
    parent_run: Option<String>,
    end_user: Option<String>,
    model: String,
    #[serde(default)]
    tools: Vec<String>,
    messages: Vec<Message>,
    #[serde(default)]
    structured: bool,
    #[serde(default)]
    reply: Vec<Message>,
    #[serde(default)]
    attempt: u32,
    usage: Option<Counts>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Message {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    id: Option<usize>,
    role: Role,
    text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    tool: Option<ToolUse>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Counts {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

/// What the pipeline made of a step. After an abort or a retry there are no messages.
#[derive(Default, Serialize)]
pub struct HookResponse {
    model: String,
    tools: Vec<String>,
    messages: Vec<Message>,
    hold_reply: bool,
    events: Vec<Event>,
    #[serde(skip_serializing_if = "Option::is_none")]
    abort: Option<Box<Abort>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry: Option<String>,
}

/// Which of its two requests a host sends for a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HookStage {
    /// The phases before the model's call.
    Request,
    /// The phases after the model's call.
    Reply,
}

impl Runtime {
    /// Runs one half of `pipeline`. The record of the run is on disk when this returns.
    pub async fn run_pipeline(
        self: &Arc<Self>,
        caller: Caller,
        pipeline: String,
        half: HookStage,
        mut question: HookRequest,
    ) -> Result<HookResponse> {
        let (setup, _place) = self.enter(&caller, 0)?;
        check_length(question.messages.len() + question.reply.len())?;
        let mut conversation = new_conversation(question.model.clone(), question.tools.clone())?;
        conversation.is_structured = question.structured;
        for message in question.messages.drain(..) {
            conversation.push(message.role, message.text, message.tool);
        }
        let typed = conversation
            .messages()
            .iter()
            .filter(|message| message.role == Role::User);
        let typed = Vec::from_iter(typed.map(|message| message.text.clone()));
        let ids = AdmissionRequest {
            session: question.session.clone(),
            run: question.run.clone(),
            parent_run: question.parent_run.clone(),
            end_user: question.end_user.clone(),
            is_step: half == HookStage::Request,
            pipeline: Some(pipeline),
            is_replay: half == HookStage::Reply,
            models: match half {
                HookStage::Request => vec![question.model.clone()],
                HookStage::Reply => Vec::new(),
            },
            ..AdmissionRequest::default()
        };
        let (admission, mut conversation) = self.admit(&setup, &caller, ids, conversation).await?;
        let context =
            RequestContext::new(Arc::clone(self), setup, caller, admission, &question.model);

        let priced = (half == HookStage::Reply).then(|| price(&context, &conversation, &question));
        let is_counted = question
            .usage
            .as_ref()
            .is_some_and(|counts| counts.input_tokens.and(counts.output_tokens).is_some());
        let known_cost = priced.and_then(|(_, cost)| cost.known().filter(|_| is_counted));
        let outcome = match priced {
            None => request(&context, &mut conversation, &typed).await,
            Some((_, cost)) => reply(&context, &mut conversation, question, cost, &typed).await,
        };
        context
            .record_run(
                priced.map(|(spend, _)| Charge {
                    spend,
                    ..Charge::default()
                }),
                known_cost,
            )?
            .committed()
            .await?;
        let answer = match outcome {
            Ok(answer) => answer,
            Err(failure) if failure.abort.is_some() => HookResponse {
                abort: failure.abort,
                ..HookResponse::default()
            },
            Err(failure) => return Err(failure),
        };
        Ok(HookResponse {
            model: conversation.model().to_owned(),
            tools: [conversation.tools(), &context.admission.output_tools].concat(),
            events: context.take_events(),
            ..answer
        })
    }
}

/// Runs the phases before the model's call, and counts the step against the budgets.
async fn request(
    context: &RequestContext,
    conversation: &mut Conversation,
    typed: &[String],
) -> Result<HookResponse> {
    context.prepare(conversation).await?;
    // A run that is over its limit is stopped before the host pays for another call.
    let is_guess = context
        .setup
        .prices
        .cost(conversation.model(), None, &Usage::tokens(0, 0))
        .is_guess;
    let runner = context.runner(0);
    let mut filters = runner.filters(conversation)?;
    filters.meter(|| Meter {
        run_usd: context.admission.step.spent_usd,
        is_guess,
        is_final: false,
    })?;
    filters.finish(String::new())?;
    // The host may never report the reply, so nothing is set aside for it but the step.
    let Admission { turn, prompt, .. } = &context.admission;
    let step = Estimate {
        is_step: true,
        ..Estimate::default()
    };
    context
        .runtime
        .gate
        .for_agents()
        .reserve(&context.caller, turn, step, prompt.clone(), None)
        .await?;
    let message = |message: &wardkey_processors::Message| Message {
        id: Some(message.id).filter(|id| *id < context.admission.given.messages),
        role: message.role,
        text: message.text.clone(),
        tool: message.tool.clone(),
    };
    let messages = conversation.messages().iter().map(message).collect();
    let hold_reply =
        runner.may_change_reply() || !placeholders::typed_by_user(conversation, typed).is_empty();
    Ok(HookResponse {
        messages,
        hold_reply,
        ..HookResponse::default()
    })
}

/// Runs the phases after the model's call, and restores the values behind placeholders.
async fn reply(
    context: &RequestContext,
    conversation: &mut Conversation,
    question: HookRequest,
    cost: Cost,
    typed: &[String],
) -> Result<HookResponse> {
    // The placeholders and what a judge may read come from the conversation as the model had it.
    context.screen(conversation).await?;
    let mut filters = context.runner(question.attempt).filters(conversation)?;
    let mut said = Vec::new();
    for Message { text, tool, .. } in question.reply.clone() {
        said.push((
            if tool.is_some() {
                text
            } else {
                filters.finish_json(text)?
            },
            tool,
        ));
    }
    filters.finish(String::new())?;
    filters.meter(|| Meter {
        run_usd: context.admission.step.spent_usd + dollars(cost.nanousd),
        is_guess: cost.is_guess,
        is_final: true,
    })?;
    drop(filters);

    let Reviewed { texts, added } = match context.review(question.attempt, conversation, said).await
    {
        Err(Interruption::Retry(feedback)) => {
            return Ok(HookResponse {
                retry: Some(feedback),
                ..HookResponse::default()
            });
        }
        reviewed => reviewed?,
    };
    let users_values = placeholders::typed_by_user(conversation, typed);
    let kept = question
        .reply
        .into_iter()
        .zip(texts)
        .enumerate()
        .map(|(id, (message, text))| {
            let text = if message.tool.is_some() {
                conversation.vault.restore_json(text)
            } else {
                users_values.for_text(&message.text).restore(&text)
            };
            Message {
                id: Some(id),
                text,
                ..message
            }
        });
    let added = added.into_iter().map(|text| Message {
        id: None,
        role: Role::Assistant,
        text,
        tool: None,
    });
    Ok(HookResponse {
        messages: kept.chain(added).collect(),
        ..HookResponse::default()
    })
}

/// What the host's model call takes from the budgets and what it costs, by the host's counts, or by
/// an estimate where it gives none.
fn price(
    context: &RequestContext,
    conversation: &Conversation,
    question: &HookRequest,
) -> (Spend, Cost) {
    let (input, output) = question.usage.as_ref().map_or((None, None), |counts| {
        (counts.input_tokens, counts.output_tokens)
    });
    let read = || {
        conversation
            .messages()
            .iter()
            .map(|message| estimate_tokens(&message.text))
            .sum()
    };
    let written = || {
        question
            .reply
            .iter()
            .map(|message| estimate_tokens(&message.text))
            .sum()
    };
    let usage = Usage::tokens(input.unwrap_or_else(read), output.unwrap_or_else(written));
    let cost = context.setup.prices.cost(&question.model, None, &usage);
    (cost.spend(&usage), cost)
}
