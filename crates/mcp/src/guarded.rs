//! One call on its way through the gate: a tool's, or the reading of a resource or a prompt.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;
use wardkey_evidence::Json;
use wardkey_gate::{ActionId, Answer, GateError, Permit, Summary};
use wardkey_policy::Call;
use wardkey_policy::action::State;
use wardkey_policy::record::Status;
use wardkey_wire::Fields;

use crate::Gateway;
use crate::door::{Client, Visit};
use crate::rpc::{self, Error, Reply, code, meta};
use crate::tools::{Job, Tool};
use crate::upstream::Fault;

/// Mastra's client gives up after 60 seconds, whatever progress it is told of.
const MAX_HOLD: Duration = Duration::from_secs(45);

/// Why a call has no result.
pub(crate) enum Refusal {
    /// The request is at fault, or the server is.
    Error(Error),
    /// For the model to read, with the action that it is about.
    Said(String, Option<Value>),
}

impl<E: Into<Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

impl Refusal {
    pub(crate) fn not_made(why: impl std::fmt::Display) -> Self {
        Self::Said(format!("The call was not made: {why}."), None)
    }

    /// A tool's failure is a result, so that the model reads it. Anything else has only errors.
    pub(crate) fn into_reply(self, is_tool: bool) -> Reply {
        match self {
            Self::Error(error) => Err(error),
            Self::Said(text, action) if is_tool => Ok(naming(rpc::text_result(text, true), action)),
            Self::Said(text, action) => {
                Err(Error::new(code::REFUSED, text).with_data(json!({ meta::ACTION: action })))
            }
        }
    }
}

impl Gateway {
    /// Has the gate judge a call of `name`, waits a while if it is held, and runs it if it is permitted. `find`
    /// is asked again after a wait, since the tool may have gone out of service meanwhile.
    pub(crate) async fn guard<F: Future<Output = Result<Tool, Refusal>>>(
        &self,
        visit: &Visit,
        client: &Client,
        name: String,
        job: Job,
        find: impl Fn() -> F,
    ) -> Result<Reply, Refusal> {
        let call = Call { tool: name, arguments: job.arguments.clone(), ..visit.turn.call() };
        let deadline = Instant::now() + self.host.hold().min(MAX_HOLD);
        loop {
            let tool = find().await?;
            tool.check(&call.arguments).map_err(|fault| {
                Refusal::not_made(format_args!("the arguments do not fit the tool's schema: {fault:.1000}"))
            })?;
            if client.has_left() {
                return Err(Refusal::not_made("its client has left"));
            }
            let Answer { summary, permit } = self.gate.dispatch(&visit.caller, call.clone()).await?;
            if let Some(permit) = permit {
                return self.carry_out(visit, client, &call, permit, tool, job).await;
            }
            drop(tool);
            let summary = tokio::select! {
                summary = self.settled(visit, summary, deadline) => summary?,
                () = client.left() => return Err(Refusal::not_made("its client has left")),
            };
            if summary.action.state() != State::Allowed {
                return self.recount(visit, &call, summary).await;
            }
        }
    }

    async fn carry_out(
        &self,
        visit: &Visit,
        client: &Client,
        call: &Call,
        permit: Permit,
        tool: Tool,
        job: Job,
    ) -> Result<Reply, Refusal> {
        let id = permit.action().clone();
        let tool = if client.has_left() { Err("its client has left".to_owned()) } else { Ok(tool) };
        let said = |text, state| Refusal::Said(text, Some(json!({ "id": id, "state": state })));
        match self.spend(&visit.caller, permit, tool, job, client.cancelled()).await {
            Ok(Ok(reply)) => self.show(visit, &id, call, reply).await,
            Ok(Err(Fault::Unsent(why))) => {
                Err(said(format!("The call had no effect: {why}."), State::Failed))
            }
            Ok(Err(Fault::Lost(why))) => Err(said(
                format!(
                    "The outcome of the call is unknown: {why}. It may have taken effect; a person must check {id}."
                ),
                State::Unknown,
            )),
            Err(error) => Err(said(
                format!(
                    "The call may have taken effect, but its result was not recorded ({}). A person must check {id}.",
                    error.for_caller()
                ),
                State::Claimed,
            )),
        }
    }

    /// Waits for a review, or for the result of the same call in another request.
    async fn settled(
        &self,
        visit: &Visit,
        mut summary: Summary,
        deadline: Instant,
    ) -> Result<Summary, GateError> {
        while matches!(summary.action.state(), State::Pending | State::Claimed)
            && Instant::now() < deadline
            && !self.gate.is_stopping()
        {
            summary = self.gate.action(&visit.caller, &summary.id, deadline - Instant::now()).await?;
        }
        Ok(summary)
    }

    /// The answer to a call that this request may not run: the recorded result if there is one.
    async fn recount(&self, visit: &Visit, call: &Call, summary: Summary) -> Result<Reply, Refusal> {
        let (id, state, public_url) = (&summary.id, summary.action.state(), &self.site.public_url);
        let recorded = summary.output.as_ref().and_then(|output| output.result.as_ref());
        let recorded = recorded.filter(|_| state == State::Returned && summary.action.is_dispatched());
        if let Some(mut result) =
            recorded.map(Json::canonical).and_then(|json| Fields::parse(json.as_bytes()).ok())
        {
            if result.has("content") {
                let note = format!("The same call had already run, as {id}. This is its recorded result.");
                result.push("content", rpc::text_block(note))?;
            }
            return self.show(visit, id, call, (Ok(result), Status::Returned)).await;
        }
        let (why, link) =
            (summary.refusal(public_url), (state == State::Pending).then(|| id.review_url(public_url)));
        let text = match state {
            State::Pending => format!("The call is pending, and has not been made: {why}."),
            State::Claimed => format!(
                "The call was not made again: the same call is still running, as {id}. Ask again for its result."
            ),
            State::Denied => format!("The call was denied: {why}."),
            _ => format!("The call was not made: {why}."),
        };
        Err(Refusal::Said(text, Some(json!({ "id": id, "state": state, "review_url": link }))))
    }

    async fn show(
        &self,
        visit: &Visit,
        id: &ActionId,
        call: &Call,
        (reply, status): (Reply, Status),
    ) -> Result<Reply, Refusal> {
        let action = Some(json!({ "id": id, "state": status }));
        match self.screen(visit, id, call, reply).await {
            Ok(reply) => Ok(reply.map(|result| naming(result, action))),
            Err(why) => {
                Err(Refusal::Said(format!("The call ran, but its result is withheld: {why}"), action))
            }
        }
    }
}

fn naming(result: Fields, action: Option<Value>) -> Fields {
    rpc::edit_meta(result, |own| own.with(meta::ACTION, action))
}
