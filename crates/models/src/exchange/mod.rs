//! One step of an agent's loop: the phases before the model, its attempts, and the gate after.

use std::collections::HashSet;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tokio::sync::OwnedSemaphorePermit;
use wardkey_processors::{Conversation, Delivery, Event, Host, Phase, Role};
use wardkey_wire::{Fields, fields, sse};

use crate::attempt::{Attempt, Ended, Halt};
use crate::delivery::Delivering;
use crate::desk::Desk;
use crate::history::History;
use crate::outlet::Outlet;
use crate::protocol::Closing;
use crate::request::Request;
use crate::{Failure, Result};

/// A request that is admitted.
pub(crate) struct Exchange {
    desk: Desk,
    request: Request,
    headers: HeaderMap,
    history: History,
    conversation: Conversation,
    _place: OwnedSemaphorePermit,
}

impl Exchange {
    pub(crate) fn new(
        desk: Desk,
        request: Request,
        headers: HeaderMap,
        history: History,
        conversation: Conversation,
        place: OwnedSemaphorePermit,
    ) -> Self {
        Self { desk, request, headers, history, conversation, _place: place }
    }

    pub(crate) fn is_streamed(&self) -> bool {
        self.request.is_streamed
    }

    pub(crate) async fn answer(mut self) -> Response {
        let conversation = std::mem::take(&mut self.conversation);
        let mut client = Delivering::new(&self.desk, &self.request, &self.history, None);
        match self.run(conversation, &mut client).await {
            Ok(()) => {
                let (headers, body) = client.into_whole();
                (headers, [(header::CONTENT_TYPE, "application/json")], body).into_response()
            }
            Err(halt) => self.error(halt, &mut client).0,
        }
    }

    pub(crate) async fn stream(mut self, outlet: Outlet) {
        let conversation = std::mem::take(&mut self.conversation);
        let mut client = Delivering::new(&self.desk, &self.request, &self.history, Some(&outlet));
        if let Err(halt) = self.run(conversation, &mut client).await {
            let (response, frame) = self.error(halt, &mut client);
            let mut event = String::new();
            sse::write(&frame, self.request.protocol.names_events(), &mut event);
            outlet.fail(response, event).await;
        }
    }

    async fn run(
        &self,
        conversation: Conversation,
        client: &mut Delivering<'_>,
    ) -> std::result::Result<(), Halt> {
        match self.step(conversation, client).await {
            Err(Halt::Ours(Failure { abort: Some(abort), .. })) if abort.deliver == Delivery::Text => {
                let data =
                    json!({ "phase": abort.phase, "reason": abort.reason, "metadata": abort.metadata });
                self.desk.emit(Event { kind: "abort".to_owned(), processor: Some(abort.processor), data });
                client.drop_unsent();
                Ok(client
                    .close(vec![abort.message], Closing { is_blocked: true, ..Closing::default() })
                    .await?)
            }
            outcome => outcome,
        }
    }

    async fn step(
        &self,
        mut conversation: Conversation,
        client: &mut Delivering<'_>,
    ) -> std::result::Result<(), Halt> {
        let (desk, mut hidden) = (&self.desk, conversation.tools().to_vec());
        desk.prepare(&mut conversation).await?;
        let offered = HashSet::<&String>::from_iter(conversation.tools());
        hidden.retain(|tool| !offered.contains(tool));
        let upstream = desk.setup.upstream(Some(self.request.protocol), conversation.model())?;
        let mut body = self.render(&conversation, &hidden)?;

        let mut attempt = Attempt {
            desk,
            upstream,
            request: &self.request,
            conversation: &conversation,
            number: 0,
            earlier_cost: 0,
        };
        let accepted = loop {
            match attempt.run(&self.headers, &body, client).await? {
                Ended::Accepted(accepted) => break accepted,
                Ended::Rejected { text, feedback, cost } => {
                    let dialect = self.request.protocol.dialect();
                    if !text.trim().is_empty() {
                        dialect.append(&mut body, Role::Assistant, &text).map_err(Failure::from)?;
                    }
                    dialect.append(&mut body, Role::User, &feedback).map_err(Failure::from)?;
                    (attempt.number, attempt.earlier_cost) =
                        (attempt.number + 1, attempt.earlier_cost.saturating_add(cost));
                    client.drop_unsent();
                }
            }
        };
        client.write(accepted.held).await?;
        let outcome =
            desk.release(&self.request, &conversation, accepted.calls, &hidden, accepted.is_cut).await?;
        let notes = [accepted.added, outcome.notes].concat();
        Ok(client.close(notes, Closing { calls: outcome.released, ..Closing::default() }).await?)
    }

    fn render(&self, conversation: &Conversation, hidden: &[String]) -> Result<Fields> {
        let outputs = [Phase::OutputStream, Phase::OutputStep, Phase::OutputResult];
        let is_guarded = outputs.into_iter().any(|phase| self.desk.admission.pipeline.has(phase));
        self.request.render(self.desk.admission.given, conversation, hidden, is_guarded)
    }

    /// An error as a response of its own, and as the last frame of a stream that has begun.
    fn error(&self, halt: Halt, client: &mut Delivering<'_>) -> (Response, Fields) {
        match halt {
            Halt::Ours(failure) => {
                let (mut body, mut frame) =
                    (fields! { "type": "error", "error": failure.detail(false) }, client.error(&failure));
                let events = self.desk.take_events();
                if !events.is_empty() {
                    body.set("wardkey", fields! { "events": &events });
                    frame.set("wardkey", fields! { "events": &events });
                }
                ((failure.status, axum::Json(body)).into_response(), frame)
            }
            Halt::Refused(refusal) => {
                let message =
                    format_args!("the provider answered {}: {:.2000}", refusal.status, refusal.body);
                let frame = client.error(&Failure::upstream(message));
                (refusal.into_response(), frame)
            }
            Halt::Broken(frame) if !self.request.is_streamed => {
                ((StatusCode::BAD_GATEWAY, axum::Json(&frame)).into_response(), frame)
            }
            Halt::Broken(frame) => {
                let mut event = String::new();
                sse::write(&frame, self.request.protocol.names_events(), &mut event);
                (
                    (StatusCode::OK, [(header::CONTENT_TYPE, "text/event-stream")], event).into_response(),
                    frame,
                )
            }
        }
    }
}
