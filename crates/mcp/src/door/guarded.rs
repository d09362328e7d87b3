//! Takes one call through the gate: a tool call, or the reading of a resource or a prompt.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use wardkey_evidence::Json;
use wardkey_evidence::json::Object;
use wardkey_fields::Fields;
use wardkey_gate::{ActionId, Answer, GateError, Permit, Runner, Summary, Waiter};
use wardkey_policy::Call;
use wardkey_policy::action::State;
use wardkey_policy::record::Status;

use super::questions::Question;
use super::{Client, ProtocolVersion, RequestContext};
use crate::Gateway;
use crate::rpc::{self, Error, Reply, code, meta};
use crate::tools::{Job, Tool};
use crate::upstream::Fault;

/// The longest that a held call waits. Mastra's client gives up after 60 seconds, whatever progress
/// it is told of.
const MAX_HOLD: Duration = Duration::from_secs(45);

/// Why a call has no result.
pub(crate) enum Refusal {
    /// The request is at fault, or the server is.
    Error(Error),
    /// An explanation for the model to read, and the action that it is about.
    Explained(String, Option<Value>),
    /// A stateless client must ask its user, and then send the call again.
    Question(Question),
}

impl<E: Into<Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

impl Refusal {
    pub(crate) fn not_made(why: impl std::fmt::Display) -> Self {
        Self::Explained(format!("The call was not made: {why}."), None)
    }

    /// Turns the refusal into a reply. For a tool, an explanation becomes a result, so that the
    /// model reads it. Prompts and resources have only errors.
    pub(crate) fn into_reply(self, is_tool: bool) -> Reply {
        match self {
            Self::Error(error) => Err(error),
            Self::Question(_) => Err(Error::new(
                code::REFUSED,
                "the call waits for its user's approval",
            )),
            Self::Explained(text, action) if is_tool => {
                Ok(with_action(rpc::text_result(text, true), action))
            }
            Self::Explained(text, action) => {
                Err(Error::new(code::REFUSED, text).with_data(json!({ meta::ACTION: action })))
            }
        }
    }
}

/// A call, its client, and the way to find its tool, which may go out of service while the call is
/// held.
struct Waiting<'a, F> {
    client: &'a Client,
    call: &'a Call,
    find: F,
    /// Whether the client's user may yet be asked about the call.
    may_ask: AtomicBool,
    protocol_version: ProtocolVersion,
    /// The question for a stateless client. It ends the wait, since it can only be sent as the result.
    question: OnceLock<Question>,
}

impl<F, T> Waiting<'_, F>
where
    F: Fn() -> T,
    T: Future<Output = Result<Tool, Refusal>>,
{
    /// Puts the call to the client's user, once, if the policy and the client allow that.
    async fn ask(&self, summary: &Summary) {
        let question = Question::about(self.call, summary);
        let Some(question) = question.filter(|_| self.may_ask.swap(false, Ordering::Relaxed))
        else {
            return;
        };
        match self.protocol_version {
            ProtocolVersion::Legacy => self.client.ask(question.request()).await,
            ProtocolVersion::Modern => {
                self.question.get_or_init(|| question);
            }
        }
    }

    /// The tool, if the call can be sent to it now.
    async fn tool(&self) -> Result<Tool, Refusal> {
        let tool = (self.find)().await?;
        tool.check(&self.call.arguments).map_err(|fault| {
            Refusal::not_made(format_args!(
                "the arguments do not fit the tool's schema: {fault:.1000}"
            ))
        })?;
        if self.client.has_left() {
            return Err(Refusal::not_made("its client has left"));
        }
        Ok(tool)
    }
}

impl<F, T> Waiter for Waiting<'_, F>
where
    F: Fn() -> T + Sync,
    T: Future<Output = Result<Tool, Refusal>> + Send,
{
    async fn hold(&self, unclaimed: Vec<(usize, Summary)>) -> Result<(), GateError> {
        for (_, summary) in &unclaimed {
            self.ask(summary).await;
        }
        Ok(())
    }

    async fn left(&self) {
        if self.question.get().is_none() {
            self.client.left().await;
        }
    }

    async fn is_ready(&self) -> bool {
        self.tool().await.is_ok()
    }
}

impl Gateway {
    /// Has the gate judge a call of `tool`, waits a while if it is held, and runs it if it is
    /// permitted.
    pub(crate) async fn guard<T: Future<Output = Result<Tool, Refusal>> + Send>(
        &self,
        context: &RequestContext,
        client: &Client,
        (tool, arguments): (String, Object),
        job: Job,
        find: impl Fn() -> T + Sync,
    ) -> Result<Reply, Refusal> {
        let call = Call {
            tool,
            arguments,
            ..context.turn.call()
        };
        let waiting = Waiting {
            client,
            call: &call,
            find,
            may_ask: AtomicBool::new(context.may_ask),
            protocol_version: context.protocol_version,
            question: OnceLock::new(),
        };
        if let Some(refusal) = waiting.tool().await.err() {
            // The refusal is the answer whether or not the model gateway's action could be
            // cancelled.
            let reason = "the MCP gateway could not send it to its tool".to_owned();
            let _ = self
                .gate
                .for_agents()
                .decline_handover(&context.caller, call.clone(), reason)
                .await;
            return Err(refusal);
        }
        let wait = self.runtime.hold().min(MAX_HOLD);
        let answer = self
            .gate
            .for_agents()
            .propose(
                &context.caller,
                call.clone(),
                Runner::Server,
                wait,
                &waiting,
            )
            .await?;
        match answer {
            Answer {
                permit: Some(permit),
                ..
            } => {
                let tool = waiting
                    .tool()
                    .await
                    .map_err(|_| "its client left, or its tool went out of service");
                self.run_permitted(
                    context,
                    client,
                    &call,
                    permit,
                    tool.map_err(str::to_owned),
                    job,
                )
                .await
            }
            Answer {
                summary,
                permit: None,
            } => {
                if summary.action.is_unclaimed() {
                    waiting.tool().await?;
                }
                // With no time to wait, the question has not been asked yet.
                waiting.ask(&summary).await;
                if let Some(question) = waiting.question.into_inner() {
                    return Err(Refusal::Question(question));
                }
                self.answer_without_running(context, &call, summary).await
            }
        }
    }

    /// Runs a permitted call, and words its outcome for the agent.
    async fn run_permitted(
        &self,
        context: &RequestContext,
        client: &Client,
        call: &Call,
        permit: Permit,
        tool: Result<Tool, String>,
        job: Job,
    ) -> Result<Reply, Refusal> {
        let id = permit.action().clone();
        let explained =
            |text, state| Refusal::Explained(text, Some(json!({ "id": id, "state": state })));
        match self
            .run_and_record(&context.caller, permit, tool, job, client.cancelled())
            .await
        {
            Ok(Ok(reply)) => self.show(context, &id, call, reply).await,
            Ok(Err(Fault::Unsent(why))) => Err(explained(
                format!("The call had no effect: {why}."),
                State::Failed,
            )),
            Ok(Err(Fault::Lost(why))) => Err(explained(
                format!(
                    "The outcome of the call is unknown: {why}. It may have taken effect ({id}). If it is made again, a reviewer will be asked."
                ),
                State::Unknown,
            )),
            Err(error) => Err(explained(
                format!(
                    "The call may have taken effect, but its result was not recorded ({}). A person must check {id}.",
                    error.for_caller()
                ),
                State::Claimed,
            )),
        }
    }

    /// The answer to a call that this request may not run: the recorded result if there is one.
    async fn answer_without_running(
        &self,
        context: &RequestContext,
        call: &Call,
        summary: Summary,
    ) -> Result<Reply, Refusal> {
        let (id, state, public_url) = (&summary.id, summary.action.state(), &self.site.public_url);
        let recorded = summary
            .output
            .as_ref()
            .and_then(|output| output.result.as_ref());
        let recorded =
            recorded.filter(|_| state == State::Returned && summary.action.is_dispatched());
        if let Some(mut result) = recorded
            .map(Json::canonical)
            .and_then(|json| Fields::parse(json.as_bytes()).ok())
        {
            if result.has("content") {
                let note = format!("{} This is its recorded result.", summary.message());
                result.push("content", rpc::text_block(note))?;
            }
            return self
                .show(context, id, call, (Ok(result), Status::Returned))
                .await;
        }
        // The person at an MCP client is often its reviewer, and no other channel reaches them.
        let link = (state == State::Pending).then(|| id.review_url(public_url));
        let text = match &link {
            Some(link) => format!("{} A reviewer can decide at {link} .", summary.message()),
            None => summary.message(),
        };
        Err(Refusal::Explained(
            text,
            Some(json!({ "id": id, "state": state, "review_url": link })),
        ))
    }

    /// Passes a reply through the agent's processors, and adds the action's id and state to it.
    async fn show(
        &self,
        context: &RequestContext,
        id: &ActionId,
        call: &Call,
        (reply, status): (Reply, Status),
    ) -> Result<Reply, Refusal> {
        let action = Some(json!({ "id": id, "state": status }));
        match self.screen(context, id, call, reply).await {
            Ok(reply) => Ok(reply.map(|result| with_action(result, action))),
            Err(why) => Err(Refusal::Explained(
                format!("The call ran, but its result is withheld: {why}"),
                action,
            )),
        }
    }
}

/// Adds `action` to the `_meta` of a result.
fn with_action(result: Fields, action: Option<Value>) -> Fields {
    rpc::edit_meta(result, |metadata| metadata.with(meta::ACTION, action))
}
