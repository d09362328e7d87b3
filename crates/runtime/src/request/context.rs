//! One admitted request: the host of its processors, and the phases that every door runs alike.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use serde_json::Value;
use serde_json::json;
use wardkey_evidence::{Hash, Json};
use wardkey_gate::{Caller, Charge, GateError, Pending, ProcessorRun, SessionValue, Summary};
use wardkey_policy::action::State;
use wardkey_policy::record::Trace;
use wardkey_policy::{Call, Label, LabelSet};
use wardkey_processors::{
    Conversation, Event, Host, Interruption, Phase, Question, Role, Runner, ToolUse, async_trait,
};
use wardkey_protocols::{Offer, Protocol, ToolCall};
use wardkey_shares::share_processors;

use super::judge;
use crate::{Admission, Failure, Result, Runtime, Setup};

const ESCALATION_TOOL: &str = "escalate_to_human";
const MAX_ESCALATED_CHARS: usize = 8_000;
const MAX_BLOCK_CHARS: usize = 1_000;
const MAX_WAITING_EVENTS: usize = 1_024;

/// One admitted request. It runs the phases of the request's pipeline, and is their [`Host`].
pub struct RequestContext {
    /// The state that all requests share.
    pub runtime: Arc<Runtime>,
    /// The setup that the request began with.
    pub setup: Arc<Setup>,
    /// The agent that sent the request.
    pub caller: Caller,
    /// What was read from the ledger when the request was admitted.
    pub admission: Admission,
    /// The model that the client asked for.
    pub(crate) model: String,
    /// The protocol that the client spoke, if the request came to the model gateway.
    pub protocol: Option<Protocol>,
    /// The events that wait to be sent to the client.
    pub events: Events,
    /// The labels of the sources that, as the request's replies show, the model has read.
    reply_labels: Mutex<LabelSet>,
    traces: Mutex<Vec<Trace>>,
    /// The reason of the processor that blocked, until an event has it.
    block: Mutex<Option<String>>,
    /// The writes that put the request's model calls on record as begun, until they are on disk.
    unsecured: Mutex<Vec<Pending<()>>>,
    began: Instant,
}

/// The events that a client has yet to get.
#[derive(Clone, Default)]
pub struct Events(Arc<Mutex<Vec<Event>>>);

impl Events {
    /// Removes and returns the waiting events.
    pub fn take(&self) -> Vec<Event> {
        std::mem::take(&mut lock(&self.0))
    }
}

/// One part of a reply: its text, and the call that it is, if it is one.
pub(crate) type ReplyPart = (String, Option<ToolUse>);

/// What the output phases made of a reply.
pub struct Reviewed {
    /// The text of each part of the reply. A call's text is unchanged.
    pub texts: Vec<String>,
    /// The texts that processors added after the reply.
    pub added: Vec<String>,
}

impl RequestContext {
    /// Makes the context of a request for `model`, which is empty if the request names none.
    pub fn new(
        runtime: Arc<Runtime>,
        setup: Arc<Setup>,
        caller: Caller,
        admission: Admission,
        model: &str,
    ) -> Self {
        Self {
            runtime,
            setup,
            caller,
            admission,
            model: model.to_owned(),
            protocol: None,
            events: Events::default(),
            reply_labels: Mutex::default(),
            traces: Mutex::default(),
            block: Mutex::default(),
            unsecured: Mutex::default(),
            began: Instant::now(),
        }
    }

    /// A runner of the request's pipeline, with this context as its host. `attempt` counts the
    /// retries of the step, from 0.
    pub fn runner(&self, attempt: u32) -> Runner<'_> {
        Runner {
            pipeline: &self.admission.pipeline,
            step: &self.admission.step,
            host: self,
            attempt,
        }
    }

    /// The labels that the request's session has.
    pub fn labels(&self) -> LabelSet {
        &self.admission.labels | &lock(&self.reply_labels)
    }

    /// Labels the request's session for `sources`, which a reply shows that the model has read. The
    /// labels are on disk when this returns.
    pub async fn label(&self, sources: Vec<String>, offer: &Offer) -> Result<()> {
        let Admission { policy, turn, .. } = &self.admission;
        let ambiguous = ambiguous_labels(&sources, offer);
        let labels = &ambiguous
            | &sources
                .iter()
                .flat_map(|source| policy.result_labels(source))
                .collect();
        if !labels.is_subset(&self.labels()) {
            lock(&self.reply_labels).extend(labels);
            self.runtime
                .gate
                .for_agents()
                .label(&self.caller, turn, sources, ambiguous)
                .await?;
        }
        Ok(())
    }

    /// Runs `input` and `tool_result`, and remembers what they did.
    pub async fn screen(&self, conversation: &mut Conversation) -> Result<()> {
        for history in &self.admission.histories {
            conversation.mark_new(|message| history.is_new(message.id));
            let size = conversation
                .messages()
                .iter()
                .map(|message| message.text.len())
                .sum();
            let outcome = share_processors(
                self.caller.holder(),
                size,
                self.runner(0).run(history.phase, conversation),
            )
            .await;
            let values = match &outcome {
                Ok(()) => history.passed(conversation),
                Err(Interruption::Abort(abort)) if abort.is_failure => Vec::new(),
                Err(_) => history.blocked(),
            };
            self.remember(values).await?;
            outcome?;
        }
        Ok(())
    }

    /// Runs every phase before the model's call.
    pub async fn prepare(&self, conversation: &mut Conversation) -> Result<()> {
        self.screen(conversation).await?;
        let first = conversation
            .unanswered()
            .first()
            .map_or(usize::MAX, |message| message.id);
        conversation.mark_new(|message| message.id >= first && message.role != Role::System);
        Ok(self.runner(0).run(Phase::InputStep, conversation).await?)
    }

    /// Runs `output_step` on a reply, and `output_result` if it calls no tool.
    pub async fn review(
        &self,
        attempt: u32,
        asked: &Conversation,
        reply: Vec<ReplyPart>,
    ) -> std::result::Result<Reviewed, Interruption> {
        let pipeline = &self.admission.pipeline;
        let runner = self.runner(attempt);
        let is_final = reply.iter().all(|(_, tool)| tool.is_none());
        if !(pipeline.has(Phase::OutputStep) || is_final && pipeline.has(Phase::OutputResult)) {
            return Ok(Reviewed {
                texts: reply.into_iter().map(|(text, _)| text).collect(),
                added: Vec::new(),
            });
        }
        let mut conversation = asked.clone();
        let ids = asked.next_id()..asked.next_id() + reply.len();
        conversation.mark_new(|_| false);
        for (text, tool) in &reply {
            conversation.push(Role::Assistant, text.clone(), tool.clone());
        }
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

    /// Queues `values` to be kept with the session for `gateway.history_days`. Returns `None` if
    /// there are none.
    pub fn queue_session_values(
        &self,
        values: Vec<SessionValue>,
    ) -> std::result::Result<Option<Pending<()>>, GateError> {
        if values.is_empty() {
            return Ok(None);
        }
        let turn = &self.admission.turn;
        let days = self.setup.options.history_days;
        self.runtime
            .gate
            .for_agents()
            .remember(&self.caller, turn, days, values)
            .map(Some)
    }

    /// Keeps `values` with the session for `gateway.history_days`, and waits until they are on
    /// disk.
    pub async fn remember(&self, values: Vec<SessionValue>) -> std::result::Result<(), GateError> {
        if let Some(pending) = self.queue_session_values(values)? {
            pending.committed().await?;
        }
        Ok(())
    }

    /// Waits until every model call that the request has sent is on disk, at least as begun.
    pub async fn secure(&self) -> std::result::Result<(), GateError> {
        let writes = std::mem::take(&mut *lock(&self.unsecured));
        for write in writes {
            let agents = self.runtime.gate.for_agents();
            agents.secure(&self.caller, write).await?;
        }
        Ok(())
    }

    /// Notes a write that [`Self::secure`] must wait for.
    pub(crate) fn note_unsecured(&self, write: Pending<()>) {
        lock(&self.unsecured).push(write);
    }

    /// A call of this request's session and run.
    pub fn call(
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

    /// Sends the client's program a `withheld` event, which says that it does not get `call`.
    pub fn tell_host(&self, call: &ToolCall, mut data: Value) {
        if let Value::Object(members) = &mut data {
            members.extend(
                [("tool", &call.name), ("call_id", &call.id)]
                    .map(|(key, value)| (key.to_owned(), json!(value))),
            );
            members.retain(|_, value| !value.is_null());
        }
        self.emit(Event {
            kind: "withheld".to_owned(),
            processor: None,
            data,
        });
    }

    /// Removes and returns the events that the client has yet to get.
    pub fn take_events(&self) -> Vec<Event> {
        self.events.take()
    }

    /// Removes and returns the traces that no event of the ledger has yet.
    pub(crate) fn take_traces(&self) -> Vec<Trace> {
        std::mem::take(&mut lock(&self.traces))
    }

    /// Removes and returns the reason of a block that no event of the ledger has yet.
    pub(crate) fn take_block(&self) -> Option<String> {
        lock(&self.block).take()
    }

    /// Records the traces that are not yet in the ledger, with the charge for a model call that the
    /// host made, and its cost if that is known.
    pub(crate) fn record_run(
        &self,
        charge: Option<Charge>,
        cost_nanousd: Option<u64>,
    ) -> std::result::Result<Pending<()>, GateError> {
        let run = ProcessorRun {
            processors: self.take_traces(),
            config: self.setup.version,
            charge,
            cost_nanousd,
            blocked: self.take_block(),
        };
        let agents = self.runtime.gate.for_agents();
        agents.record_pipeline_run(&self.caller, &self.admission.turn, run)
    }
}

/// However a request ends, what its processors did is recorded.
impl Drop for RequestContext {
    fn drop(&mut self) {
        let has_traces = !lock(&self.traces).is_empty();
        if has_traces && let Err(error) = self.record_run(None, None) {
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

    fn note_block(&self, reason: &str) {
        lock(&self.block).get_or_insert_with(|| format!("{reason:.MAX_BLOCK_CHARS$}"));
    }

    fn pseudonym(&self, value: &str) -> Hash {
        self.runtime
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
            .runtime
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
        self.runtime.has_mail.notify_one();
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
            .runtime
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
            json!({ "action": id, "review_url": id.review_url(&self.runtime.public_url), "reason": reason }),
        )
    }
}

/// Locks `mutex`, even if it is poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The label `untrusted` if one of `sources` has the name of one of the client's own tools, since
/// what the policy says of that name is meant for the tool. Otherwise no label.
pub fn ambiguous_labels(sources: &[String], offer: &Offer) -> LabelSet {
    if sources
        .iter()
        .any(|source| offer.client_names.contains(source))
    {
        LabelSet::from_iter([Label::Untrusted])
    } else {
        LabelSet::default()
    }
}
