//! One admitted request: the host of its processors, and the phases that every door runs alike.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::block_in_place;
use wardkey_evidence::{Hash, Json};
use wardkey_gate::{Caller, Charge, GateError, Pending, SessionValue, Summary};
use wardkey_policy::action::State;
use wardkey_policy::record::Trace;
use wardkey_policy::{Call, Marks};
use wardkey_processors::{
    Conversation, Event, Host, Interruption, Phase, Question, Role, Runner, ToolUse, async_trait,
};

use crate::admission::Admission;
use crate::protocol::Offer;
use crate::{Failure, Gateway, Protocol, Result, Setup, judge, transcript};

const ESCALATION_TOOL: &str = "escalate_to_human";
const MAX_ESCALATED_CHARS: usize = 8_000;
pub(crate) const LONG_TEXT_BYTES: usize = 128 << 10;
const MAX_WAITING_EVENTS: usize = 1_024;

pub(crate) struct RequestContext {
    pub(crate) gateway: Arc<Gateway>,
    pub(crate) setup: Arc<Setup>,
    pub(crate) caller: Caller,
    pub(crate) admission: Admission,
    /// The one that the client asked for.
    pub(crate) model: String,
    /// The one that it asked in, if it asked the gateway's own.
    pub(crate) protocol: Option<Protocol>,
    pub(crate) events: Events,
    /// The labels of what its replies have shown that their model read.
    reply_labels: Mutex<Marks>,
    traces: Mutex<Vec<Trace>>,
    began: Instant,
}

/// The events that a client has yet to get.
#[derive(Clone, Default)]
pub(crate) struct Events(Arc<Mutex<Vec<Event>>>);

impl Events {
    pub(crate) fn take(&self) -> Vec<Event> {
        std::mem::take(&mut lock(&self.0))
    }
}

/// One part of a reply: its text, and the call that it is, if it is one.
pub(crate) type ReplyPart = (String, Option<ToolUse>);

/// What the output phases made of a reply.
pub(crate) struct Reviewed {
    /// The text of each part. That of a call is as it was.
    pub(crate) texts: Vec<String>,
    pub(crate) added: Vec<String>,
}

impl RequestContext {
    pub(crate) fn new(
        gateway: Arc<Gateway>,
        setup: Arc<Setup>,
        caller: Caller,
        admission: Admission,
        model: &str,
    ) -> Self {
        Self {
            gateway,
            setup,
            caller,
            admission,
            model: model.to_owned(),
            protocol: None,
            events: Events::default(),
            reply_labels: Mutex::default(),
            traces: Mutex::default(),
            began: Instant::now(),
        }
    }

    pub(crate) fn runner(&self, attempt: u32) -> Runner<'_> {
        Runner {
            pipeline: &self.admission.pipeline,
            step: &self.admission.step,
            host: self,
            attempt,
        }
    }

    /// The labels that its session has.
    pub(crate) fn labels(&self) -> Marks {
        &self.admission.labels | &lock(&self.reply_labels)
    }

    /// Labels its session for `sources`, which a reply shows that its model has read. That is on disk when this returns.
    pub(crate) async fn label(&self, sources: Vec<String>, offer: &Offer) -> Result<()> {
        let Admission { policy, turn, .. } = &self.admission;
        let ambiguous = transcript::ambiguous_labels(&sources, offer);
        let labels = &ambiguous
            | &sources
                .iter()
                .flat_map(|source| policy.marks(source))
                .collect();
        if !labels.is_subset(&self.labels()) {
            lock(&self.reply_labels).extend(labels);
            self.gateway
                .gate
                .for_agents()
                .label(&self.caller, turn, sources, ambiguous)
                .await?;
        }
        Ok(())
    }

    /// Runs `input` and `tool_result`, and remembers what they did.
    pub(crate) async fn screen(&self, conversation: &mut Conversation) -> Result<()> {
        for seen in &self.admission.seen {
            conversation.mark_new(|message| seen.is_new(message.id));
            let size = conversation
                .messages()
                .iter()
                .map(|message| message.text.len())
                .sum();
            let outcome = aside_if_long(size, self.runner(0).run(seen.phase, conversation)).await;
            let memos = match &outcome {
                Ok(()) => seen.passed(conversation),
                Err(Interruption::Abort(abort)) if abort.is_failure => Vec::new(),
                Err(_) => seen.blocked(),
            };
            self.remember(memos).await?;
            outcome?;
        }
        Ok(())
    }

    /// Runs every phase before the model's call.
    pub(crate) async fn prepare(&self, conversation: &mut Conversation) -> Result<()> {
        self.screen(conversation).await?;
        let first = conversation
            .unanswered()
            .first()
            .map_or(usize::MAX, |message| message.id);
        conversation.mark_new(|message| message.id >= first && message.role != Role::System);
        Ok(self.runner(0).run(Phase::InputStep, conversation).await?)
    }

    /// Runs `output_step` on a reply, and `output_result` if it calls no tool.
    pub(crate) async fn review(
        &self,
        attempt: u32,
        asked: &Conversation,
        reply: Vec<ReplyPart>,
    ) -> std::result::Result<Reviewed, Interruption> {
        let (pipeline, runner) = (&self.admission.pipeline, self.runner(attempt));
        let is_final = reply.iter().all(|(_, tool)| tool.is_none());
        if !(pipeline.has(Phase::OutputStep) || is_final && pipeline.has(Phase::OutputResult)) {
            return Ok(Reviewed {
                texts: reply.into_iter().map(|(text, _)| text).collect(),
                added: Vec::new(),
            });
        }
        let (mut conversation, ids) = (
            asked.clone(),
            asked.next_id()..asked.next_id() + reply.len(),
        );
        conversation.mark_new(|_| false);
        reply.iter().for_each(|(text, tool)| {
            conversation.push(Role::Assistant, text.clone(), tool.clone())
        });
        runner.run(Phase::OutputStep, &mut conversation).await?;
        if is_final {
            runner.run(Phase::OutputResult, &mut conversation).await?;
        }
        let text = |(id, (given, tool)): (usize, ReplyPart)| match tool {
            Some(_) => given,
            None => conversation
                .message(id)
                .map(|message| message.text.clone())
                .unwrap_or_default(),
        };
        let added = conversation
            .messages()
            .iter()
            .filter(|message| message.id >= ids.end && message.role == Role::Assistant);
        Ok(Reviewed {
            added: added.map(|message| message.text.clone()).collect(),
            texts: ids.zip(reply).map(text).collect(),
        })
    }

    pub(crate) fn queue_memos(
        &self,
        memos: Vec<SessionValue>,
    ) -> std::result::Result<Option<Pending<()>>, GateError> {
        let (turn, days) = (&self.admission.turn, self.setup.options.history_days);
        (!memos.is_empty())
            .then(|| {
                self.gateway
                    .gate
                    .for_agents()
                    .remember(&self.caller, turn, days, memos)
            })
            .transpose()
    }

    pub(crate) async fn remember(
        &self,
        memos: Vec<SessionValue>,
    ) -> std::result::Result<(), GateError> {
        if let Some(pending) = self.queue_memos(memos)? {
            pending.committed().await?;
        }
        Ok(())
    }

    /// A call of this request's session and run.
    pub(crate) fn call(
        &self,
        tool: String,
        call_id: Option<String>,
        arguments: wardkey_evidence::json::Object,
    ) -> Call {
        Call {
            tool,
            call_id,
            arguments,
            ..self.admission.turn.call()
        }
    }

    /// The events that the client has yet to get.
    pub(crate) fn take_events(&self) -> Vec<Event> {
        self.events.take()
    }

    /// The traces that no event of the ledger has yet.
    pub(crate) fn take_traces(&self) -> Vec<Trace> {
        std::mem::take(&mut lock(&self.traces))
    }

    /// Records those, with the charge for a call that the host made.
    pub(crate) fn record_run(
        &self,
        charge: Option<Charge>,
    ) -> std::result::Result<Pending<()>, GateError> {
        self.gateway.gate.for_agents().record_pipeline_run(
            &self.caller,
            &self.admission.turn,
            self.take_traces(),
            charge,
        )
    }
}

/// However a request ends, what its processors did is recorded.
impl Drop for RequestContext {
    fn drop(&mut self) {
        let has_traces = !lock(&self.traces).is_empty();
        if has_traces && let Err(error) = self.record_run(None) {
            tracing::error!(%error, "a pipeline's run was not recorded");
        }
    }
}

#[async_trait]
impl Host for RequestContext {
    fn emit(&self, event: Event) {
        let mut events = lock(&self.events.0);
        if events.len() == MAX_WAITING_EVENTS {
            events.remove(0);
        }
        events.push(event);
    }

    fn trace(&self, trace: Trace) {
        lock(&self.traces).push(Trace {
            end_micros: self.began.elapsed().as_micros().try_into().ok(),
            ..trace
        });
    }

    fn pseudonym(&self, value: &str) -> Hash {
        self.gateway
            .gate
            .for_agents()
            .pseudonym(&self.caller, value)
    }

    async fn ask(
        &self,
        Question {
            model,
            instructions,
            text,
            schema,
        }: Question<'_>,
    ) -> std::result::Result<String, String> {
        let model = model
            .or(self.setup.options.judge_model.as_deref())
            .unwrap_or(&self.model);
        judge::ask(self, model, instructions, text, Some(schema))
            .await
            .map_err(|failure| failure.message)
    }

    async fn post(
        &self,
        processor: &str,
        topic: &str,
        body: String,
    ) -> std::result::Result<(), String> {
        let posted = self
            .gateway
            .gate
            .for_agents()
            .post(
                &self.caller,
                &self.admission.turn,
                processor.to_owned(),
                topic,
                body,
            )
            .await;
        self.gateway.has_mail.notify_one();
        posted.map_err(|error| error.for_caller())
    }

    async fn escalate(&self, reason: &str, message: &str) -> std::result::Result<Value, String> {
        let arguments =
            json!({ "reason": reason, "message": format!("{message:.MAX_ESCALATED_CHARS$}") });
        let arguments = Json::encode(&arguments)
            .and_then(Json::into_object)
            .map_err(|error| error.to_string())?;
        let call = self.call(ESCALATION_TOOL.to_owned(), None, arguments);
        let answer = self
            .gateway
            .gate
            .for_agents()
            .propose(
                &self.caller,
                call,
                wardkey_gate::Runner::Host(None),
                Duration::ZERO,
                &(),
            )
            .await;
        let Summary {
            id, action, review, ..
        } = answer
            .map_err(|error| Failure::from(error).message)?
            .summary;
        // The user must not be promised a person who will never be asked.
        if review.is_none() && action.state() != State::Pending {
            return Err(format!(
                "no reviewer would see it; have the policy hold `{ESCALATION_TOOL}` for review"
            ));
        }
        Ok(
            json!({ "action": id, "review_url": id.review_url(&self.gateway.public_url), "reason": reason }),
        )
    }
}

/// Scanning a long text would stall the other requests of this thread, so they are moved to another.
pub(crate) async fn aside_if_long<T>(bytes: usize, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    if bytes < LONG_TEXT_BYTES || Handle::current().runtime_flavor() != RuntimeFlavor::MultiThread {
        return work.await;
    }
    poll_fn(|context| block_in_place(|| work.as_mut().poll(context))).await
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
