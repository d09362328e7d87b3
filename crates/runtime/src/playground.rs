//! Sends a person's own texts through a pipeline, and reports each effect as it happens. A judge is
//! really asked, but no webhook is sent and nothing is escalated to a person.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use wardkey_evidence::Hash;
use wardkey_gate::Caller;
use wardkey_policy::record::Trace;
use wardkey_processors::{
    Conversation, Event, Host, Interruption, Outline, Phase, Question, Role, Runner, ToolUse,
    async_trait,
};

use crate::request::judge;
use crate::{AdmissionRequest, Failure, RequestContext, Result, Runtime};

const MAX_TEXT_BYTES: usize = 64 << 10;
const INSTRUCTIONS: &str = "You are a helpful assistant.";

/// The texts of one step. An empty text is left out.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Trial {
    pipeline: String,
    /// The user's message.
    message: String,
    /// A tool's result.
    result: String,
    /// The text that stands for the model's reply. If it is empty, `model` is asked.
    reply: String,
    model: String,
}

/// Something that happened in a trial.
#[derive(Debug)]
pub enum Effect {
    /// A phase begins.
    Began(Phase),
    /// A processor has ended.
    Ran(Trace),
    /// The model's reply, which no processor has seen yet.
    Replied(String),
    /// A processor has told the client something.
    Emitted(Event),
    /// This text is new, or has changed.
    Text(Role, String),
    /// The step has been stopped, for this reason.
    Stopped(String),
    /// The step has passed every phase.
    Ended,
}

/// What runs in each phase of a pipeline.
pub type Phases = Vec<(Phase, Vec<Outline>)>;

/// The host of a trial's processors, which reports what they do as effects.
struct TrialHost<'a> {
    context: &'a RequestContext,
    effects: &'a mpsc::Sender<Effect>,
}

impl Runtime {
    /// Each pipeline's name, and what runs in each phase. A workspace that may not use them has
    /// none.
    pub fn outlines(&self, caller: &Caller) -> Vec<(String, Phases)> {
        if !self.admits(caller.workspace()) {
            return Vec::new();
        }
        let setup = self.setup();
        let phases = |pipeline: &wardkey_processors::Pipeline| {
            Phase::ALL
                .iter()
                .map(|phase| (*phase, pipeline.outline(*phase)))
                .collect()
        };
        setup
            .pipelines
            .iter()
            .map(|(name, pipeline)| (name.to_owned(), phases(pipeline)))
            .collect()
    }

    /// Runs a trial for a reviewer. Effects that `effects` has no room for are dropped.
    pub async fn run_trial(
        self: &Arc<Self>,
        reviewer: &Caller,
        trial: Trial,
        effects: &mpsc::Sender<Effect>,
    ) -> Result<()> {
        if trial.message.is_empty()
            || [&trial.message, &trial.result, &trial.reply]
                .iter()
                .any(|text| text.len() > MAX_TEXT_BYTES)
        {
            return Err(Failure::invalid(
                "write a message, and keep each text under 64 KiB",
            ));
        }
        let agent = self.gate.for_people().playground(reviewer).await?;
        let (setup, _place) = self.enter(&agent, 0)?;
        let session = wardkey_ledger::new_id("trial");
        let pipeline = Some(trial.pipeline.clone());
        let empty = Conversation::new(trial.model.clone(), Vec::new());
        let (admission, conversation) = self
            .admit(
                &setup,
                &agent,
                AdmissionRequest {
                    session,
                    pipeline,
                    ..AdmissionRequest::default()
                },
                empty,
            )
            .await?;
        let context = RequestContext::new(Arc::clone(self), setup, agent, admission, &trial.model);
        TrialHost {
            context: &context,
            effects,
        }
        .run(trial, conversation)
        .await
    }
}

impl TrialHost<'_> {
    async fn run(&self, trial: Trial, mut conversation: Conversation) -> Result<()> {
        conversation.push(Role::User, trial.message, None);
        self.phase(Phase::Input, &mut conversation).await?;
        if !trial.result.is_empty() {
            let tool = Some(ToolUse {
                id: "trial".to_owned(),
                name: "tool".to_owned(),
            });
            conversation.push(Role::Assistant, "{}".to_owned(), tool.clone());
            conversation.push(Role::Tool, trial.result, tool);
            conversation.mark_new(|message| message.role == Role::Tool);
            self.phase(Phase::ToolResult, &mut conversation).await?;
        }
        self.phase(Phase::InputStep, &mut conversation).await?;

        let reply = if !trial.reply.is_empty() {
            trial.reply
        } else if conversation.model().is_empty() {
            return Ok(());
        } else {
            self.ask_model(&conversation).await?
        };
        self.tell(Effect::Began(Phase::OutputStream));
        self.tell(Effect::Replied(reply.clone()));
        let filtered = self
            .runner()
            .filters(&conversation)
            .and_then(|mut filters| filters.finish(reply.clone()))?;
        if filtered != reply {
            self.tell(Effect::Text(Role::Assistant, filtered.clone()));
        }
        conversation.mark_new(|_| false);
        conversation.push(Role::Assistant, filtered, None);
        self.phase(Phase::OutputStep, &mut conversation).await?;
        self.phase(Phase::OutputResult, &mut conversation).await
    }

    async fn phase(&self, phase: Phase, conversation: &mut Conversation) -> Result<()> {
        if !self.context.admission.pipeline.has(phase) {
            return Ok(());
        }
        let before = conversation.clone();
        self.tell(Effect::Began(phase));
        self.runner().run(phase, conversation).await.map_err(
            |interruption| match interruption {
                Interruption::Retry(feedback) => Failure::invalid(format_args!(
                    "The model would be asked again, and told: {feedback}"
                )),
                abort => abort.into(),
            },
        )?;
        for message in conversation.messages() {
            let old = before.message(message.id);
            if old.is_none_or(|old| old.text != message.text) {
                self.tell(Effect::Text(message.role, message.text.clone()));
            }
        }
        Ok(())
    }

    async fn ask_model(&self, conversation: &Conversation) -> Result<String> {
        let said = conversation
            .messages()
            .iter()
            .filter(|message| matches!(message.role, Role::User | Role::Tool));
        let question = Vec::from_iter(said.map(|message| message.text.as_str())).join("\n\n");
        let instructions = format!("{INSTRUCTIONS}\n{}", conversation.instructions());
        judge::ask(
            self.context,
            conversation.model(),
            &instructions,
            &question,
            None,
        )
        .await
    }

    fn runner(&self) -> Runner<'_> {
        Runner {
            host: self,
            ..self.context.runner(0)
        }
    }

    fn tell(&self, effect: Effect) {
        let _ = self.effects.try_send(effect);
    }
}

#[async_trait]
impl Host for TrialHost<'_> {
    fn emit(&self, event: Event) {
        self.tell(Effect::Emitted(event));
    }

    fn trace(&self, trace: Trace) {
        self.context.trace(trace.clone());
        self.tell(Effect::Ran(trace));
    }

    fn pseudonym(&self, value: &str) -> Hash {
        self.context.pseudonym(value)
    }

    async fn ask(&self, question: Question<'_>) -> std::result::Result<String, String> {
        self.context.ask(question).await
    }

    async fn post(&self, processor: &str, _: &str, _: String) -> std::result::Result<(), String> {
        self.emit(Event {
            kind: "would send its webhook".to_owned(),
            processor: Some(processor.to_owned()),
            data: Value::Null,
        });
        Ok(())
    }

    async fn escalate(&self, reason: &str, _: &str) -> std::result::Result<Value, String> {
        Ok(json!({ "reason": reason, "review_url": "(nobody is called in from the playground)" }))
    }
}
