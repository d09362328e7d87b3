//! One request from a model's client, from its admission to the end of its reply.
//!
//! An exchange is one step of the agent's loop (`step.rs`), or several: when the client can be
//! given none of a reply's calls, the gateway gives the model their results itself, and asks it
//! again.
//!
//! A step calls the provider (`attempt.rs`) and puts the reply's calls to the gate (`calls.rs`),
//! along with what the model has read (`transcript.rs`). `results.rs` records the results that the
//! client reports, and `ending.rs` stores what later requests need. `relay.rs` serves a request for
//! a token count or a compaction.

pub(crate) mod approvals;
mod attempt;
pub(crate) mod calls;
mod ending;
mod relay;
pub(crate) mod results;
mod step;
pub(crate) mod transcript;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use wardkey_fields::{Fields, fields};
use wardkey_gate::Caller;
use wardkey_http::sse;
use wardkey_processors::{Conversation, Delivery, Event, Host};
use wardkey_protocols::{Closing, Offer, Protocol};
use wardkey_runtime::{
    Admission, AdmissionRequest, Failure, ModelCallError, RequestContext, Route, Runtime, Setup,
    ambiguous_labels, is_small, premature,
};
use wardkey_shares::Share;

use crate::Result;
use crate::continuity::history::{History, Ids};
use crate::continuity::{Continuity, Names, ProviderReply};
use crate::reply::delivery::ReplyWriter;
use crate::reply::outlet::Outlet;
use crate::request::binding::Bindings;
use crate::request::{Reading, Request};
use calls::Holds;

/// The most text that is recognised on the current thread. Each sentence of a new message costs a
/// lookup, so a longer conversation gets a thread of its own.
const SMALL_BYTES: usize = 8 << 10;

/// A request that is admitted.
pub(crate) struct Exchange {
    context: RequestContext,
    /// The request, with the history that the model saw, which may be more than the client sent.
    request: Request,
    offer: Offer,
    headers: HeaderMap,
    history: History,
    bindings: Bindings,
    continuity: Continuity,
    /// What the next step's processors start from.
    conversation: Conversation,
    client: ReplyWriter,
    /// The provider's replies so far.
    turns: Vec<ProviderReply>,
    holds: Mutex<Holds>,
    /// How much longer the exchange may wait for reviews.
    wait: Duration,
    /// Whether the session values that later requests need have been stored.
    is_kept: bool,
    _place: Share,
}

impl Exchange {
    /// Parses a request, finds its session, admits it, and records the tool results that it
    /// reports.
    pub(crate) async fn open(
        runtime: &Arc<Runtime>,
        caller: Caller,
        (route, protocol): (Route, Protocol),
        headers: HeaderMap,
        body: &[u8],
    ) -> Result<Self> {
        let (setup, place) = runtime.enter(&caller, body.len())?;
        let mut request = Request::parse(protocol, body)?;
        // What the gateway cannot serve is refused before a judge is paid to read it.
        protocol.dialect().refuse_unseeable(&request.body)?;
        let names = Names::read(&headers, &request, &setup.options)?;
        let mut history = History::expand(
            &runtime.gate,
            &caller,
            &mut request,
            setup.allows_unseen_history(),
        )
        .await?;
        let reading = request.read()?;
        let shared_setup = Arc::clone(&setup);
        let recognised = runtime.gate.for_agents().read_memory_inline_if(
            is_small(&reading.conversation, SMALL_BYTES),
            &caller,
            move |memory| {
                let found = Continuity::recognise(
                    memory,
                    &shared_setup,
                    names,
                    &mut history,
                    &mut request,
                    reading,
                );
                Ok(found.and_then(|found| {
                    let bindings = Bindings::recall(memory, &found.0.session, &request)?;
                    Ok((found, bindings, history, request))
                }))
            },
        );
        let ((continuity, reading), bindings, history, request) = recognised.await??;

        // A token count may be of any text, so it reports no results, and nothing is stored for it.
        let is_count = matches!(route, Route::CountTokens(_));
        let offer = reading.offer.clone();
        let mut results = if is_count {
            Vec::new()
        } else {
            results::latest(&reading.conversation, &reading.states)
        };
        results.retain(|result| {
            !continuity.refused.contains(result.id()) && !continuity.inherited.contains(result.id())
        });
        let (admission, conversation) =
            admit(runtime, &setup, &caller, &request, &continuity, reading).await?;
        for (name, definition) in &offer.client_definitions {
            if !setup.is_output_tool(&admission.policy, name) {
                let name = admission.routes.policy_name(name);
                runtime
                    .offered_tools
                    .note(caller.workspace(), name, || definition.to_json());
            }
        }
        let wait = setup.hold(request.is_streamed);
        let mut context = RequestContext::new(
            Arc::clone(runtime),
            setup,
            caller,
            admission,
            conversation.model(),
        );
        context.protocol = Some(protocol);
        if results::settle(&context, results).await? && !context.admission.step.premature.is_empty()
        {
            let Admission {
                turn, routes, step, ..
            } = &context.admission;
            let turn = turn.clone();
            let tools = routes.with_requirements(&step.premature);
            let still = runtime
                .gate
                .for_agents()
                .read_memory(&context.caller, move |memory| {
                    premature(memory, &turn, tools)
                });
            context.admission.step.premature = still.await?;
        }
        let ids = history
            .is_stored()
            .then(|| Ids::new(Arc::clone(&runtime.gate), context.caller.clone()));
        Ok(Self {
            client: ReplyWriter::new(&request, offer.clone(), context.events.clone(), ids),
            context,
            request,
            offer,
            headers,
            history,
            bindings,
            continuity,
            conversation,
            turns: Vec::new(),
            holds: Mutex::default(),
            wait,
            is_kept: is_count,
            _place: place,
        })
    }

    /// Whether the client asked for a stream.
    pub(crate) fn is_streamed(&self) -> bool {
        self.request.is_streamed
    }

    /// Runs the exchange, and returns the whole reply as one response.
    pub(crate) async fn answer(mut self) -> Response {
        match self.run().await {
            Ok(()) => {
                let (headers, body) = self.client.take_whole();
                (headers, [(header::CONTENT_TYPE, "application/json")], body).into_response()
            }
            Err(error) => self.error(error).0,
        }
    }

    /// Runs the exchange, and streams the reply to `outlet`.
    pub(crate) async fn stream(mut self, outlet: Outlet) {
        self.client.outlet = Some(outlet);
        if let Err(error) = self.run().await {
            let (response, frame) = self.error(error);
            let mut event = String::new();
            sse::write(&frame, self.request.protocol.names_events(), &mut event);
            if let Some(outlet) = self.client.outlet.take() {
                outlet.fail(response, event).await;
            }
        }
    }

    async fn run(&mut self) -> std::result::Result<(), ModelCallError> {
        let outcome = match self.take_steps().await {
            Err(ModelCallError::Ours(Failure {
                abort: Some(abort), ..
            })) if abort.deliver == Delivery::Text => {
                let data = json!({ "phase": abort.phase, "reason": abort.reason, "metadata": abort.metadata });
                self.context.emit(Event {
                    kind: "abort".to_owned(),
                    processor: Some(abort.processor),
                    data,
                });
                self.client.drop_unsent().await?;
                self.turns.clear();
                Ok(self
                    .end(
                        vec![abort.message],
                        Closing {
                            is_blocked: true,
                            ..Closing::default()
                        },
                    )
                    .await?)
            }
            outcome => outcome,
        };
        if outcome.is_err() {
            self.keep_unfinished().await;
        }
        self.context.secure().await?;
        outcome
    }

    /// Admits the request once more, now that its history has grown.
    async fn readmit(&mut self) -> Result<()> {
        let RequestContext {
            runtime,
            setup,
            caller,
            ..
        } = &self.context;
        let reading = self.request.read()?;
        (self.context.admission, self.conversation) = admit(
            runtime,
            setup,
            caller,
            &self.request,
            &self.continuity,
            reading,
        )
        .await?;
        Ok(())
    }

    /// Renders `error` in two forms: as a response of its own, and as the last frame of a stream
    /// that has begun.
    fn error(&mut self, error: ModelCallError) -> (Response, Fields) {
        match error {
            ModelCallError::Ours(failure) => {
                let mut body = fields! { "type": "error", "error": failure.detail(false) };
                let mut frame = self.client.error(&failure);
                let events = self.context.take_events();
                if !events.is_empty() {
                    body.set("wardkey", fields! { "events": &events });
                    frame.set("wardkey", fields! { "events": &events });
                }
                ((failure.status, axum::Json(body)).into_response(), frame)
            }
            ModelCallError::Refused(refusal) => {
                let message = format_args!(
                    "the provider answered {}: {:.2000}",
                    refusal.status, refusal.body
                );
                let frame = self.client.error(&Failure::upstream(message));
                (refusal.into_response(), frame)
            }
            ModelCallError::Broken(frame) if !self.request.is_streamed => (
                (StatusCode::BAD_GATEWAY, axum::Json(&frame)).into_response(),
                frame,
            ),
            ModelCallError::Broken(frame) => {
                let mut event = String::new();
                sse::write(&frame, self.request.protocol.names_events(), &mut event);
                (
                    (
                        StatusCode::OK,
                        [(header::CONTENT_TYPE, "text/event-stream")],
                        event,
                    )
                        .into_response(),
                    frame,
                )
            }
        }
    }
}

async fn admit(
    runtime: &Runtime,
    setup: &Arc<Setup>,
    caller: &Caller,
    request: &Request,
    continuity: &Continuity,
    reading: Reading,
) -> Result<(Admission, Conversation)> {
    let sources = transcript::sources(&reading);
    let ids = AdmissionRequest {
        session: continuity.session.clone(),
        is_anonymous: !continuity.is_proven,
        may_have_adapter: continuity.names.session.is_some(),
        run: continuity.run.clone(),
        parent_run: continuity.parent_run.clone(),
        end_user: continuity.names.end_user.clone(),
        labels: &continuity.labels | &ambiguous_labels(&sources, &reading.offer),
        read: transcript::tools(&reading, continuity),
        sources,
        namespaces: reading.offer.namespaces.clone(),
        models: request.models(),
        is_step: true,
        ..AdmissionRequest::default()
    };
    runtime
        .admit(setup, caller, ids, reading.into_conversation())
        .await
}
