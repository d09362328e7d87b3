//! The processors that steer the loop. Each is one small change to the conversation.

use async_trait::async_trait;
use serde_json::json;
use wildmatch::WildMatch;

use super::Built;
use crate::{Context, Conversation, Phase, Processor, Role, Settings, Step, Stop};

const WRAP_UP: &str = "You are close to the limit of steps. Start nothing new: finish now, and tell the user \
                       what is done and what is not.";
const FOOTER: &str = "This answer was written by an AI assistant.";

/// A processor that runs one function in one phase.
struct Steer<F>([Phase; 1], F);

fn steer(
    phase: Phase,
    change: impl Fn(&mut Conversation, &Context<'_>) + Send + Sync + 'static,
) -> Built {
    Ok(Box::new(Steer([phase], change)))
}

#[async_trait]
impl<F: Fn(&mut Conversation, &Context<'_>) + Send + Sync> Processor for Steer<F> {
    fn phases(&self) -> &[Phase] {
        &self.0
    }

    async fn process(
        &self,
        conversation: &mut Conversation,
        context: &Context<'_>,
    ) -> Result<(), Stop> {
        self.1(conversation, context);
        Ok(())
    }

    fn holds_reply(&self, _: &Step) -> bool {
        false
    }
}

pub(super) fn router(settings: &mut Settings) -> Built {
    let models: Vec<String> = settings.get("models")?.unwrap_or_default();
    steer(Phase::InputStep, move |conversation, context| {
        if let Some(model) = models.get(context.step.number).or(models.last()) {
            conversation.set_model(model);
            context.emit(
                "route",
                json!({ "model": model, "step": context.step.number }),
            );
        }
    })
}

pub(super) fn prerequisites(_: &mut Settings) -> Built {
    steer(Phase::InputStep, |conversation, context| {
        conversation.retain_tools(|tool| {
            !context
                .step
                .premature
                .iter()
                .any(|premature| premature == tool)
        });
    })
}

pub(super) fn wrap_up(settings: &mut Settings) -> Built {
    let max_steps = settings.number("max_steps", 25, 1..=10_000)?;
    let before = settings.number("before", max_steps.min(2), 1..=max_steps)?;
    let text = settings.get("text")?.unwrap_or_else(|| WRAP_UP.to_owned());
    steer(Phase::InputStep, move |conversation, context| {
        if context.step.number + before >= max_steps {
            conversation.push(Role::System, text.clone(), None);
        }
        if context.step.number + 1 >= max_steps {
            conversation.retain_tools(|_| false);
        }
    })
}

pub(super) fn tool_call_filter(settings: &mut Settings) -> Built {
    let globs: Vec<String> = settings
        .get("tools")?
        .unwrap_or_else(|| vec!["*".to_owned()]);
    let globs = Vec::from_iter(globs.iter().map(|glob| WildMatch::new(glob)));
    steer(Phase::InputStep, move |conversation, _| {
        // The user's last message never stands between a call and its result.
        let asked = conversation
            .messages()
            .iter()
            .rfind(|message| message.role == Role::User);
        let end = asked.map_or(0, |message| message.id);
        conversation.retain_messages(|message| {
            let is_listed = message
                .tool
                .as_ref()
                .is_some_and(|tool| globs.iter().any(|glob| glob.matches(&tool.name)));
            !is_listed || message.id >= end
        });
    })
}

pub(super) fn footer(settings: &mut Settings) -> Built {
    let text = settings.get("text")?.unwrap_or_else(|| FOOTER.to_owned());
    steer(Phase::OutputResult, move |conversation, _| {
        // A model that has seen the footer in its history may write it itself.
        if !conversation.is_structured && !conversation.new_text().trim_end().ends_with(&text) {
            conversation.push(Role::Assistant, text.clone(), None);
        }
    })
}
