//! One request of a model's client, from its admission to the end of its reply.
//!
//! It is one step of the agent's loop (`step.rs`), or several: when the client can be given none of a reply's calls, the
//! gateway gives the model their results itself, and asks it again. `ending.rs` keeps what later requests need.
//! `relay.rs` serves a request that has a history, and asks for a count or a compaction in place of a reply.

pub(crate) mod attempt;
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
use tokio::sync::OwnedSemaphorePermit;
use wardkey_fields::{Fields, fields};
use wardkey_gate::Caller;
use wardkey_http::sse;
use wardkey_processors::{Conversation, Delivery, Event, Host};
use wardkey_protocols::{Closing, Offer, Protocol};
use wardkey_runtime::{
    Admission, Failure, ModelCallError, RequestContext, RequestIds, Route, Runtime, Setup,
    ambiguous_labels, is_slight, premature,
};

use crate::Result;
use crate::continuity::history::{History, Ids};
use crate::continuity::{Continuity, Names, Turn};
use crate::reply::delivery::Delivering;
use crate::reply::outlet::Outlet;
use crate::request::binding::Bindings;
use crate::request::{Reading, Request};
use calls::Holds;

/// Each sentence of a new message costs a lookup, so a longer conversation is recognised on a thread of its own.
const SLIGHT_BYTES: usize = 8 << 10;

/// A request that is admitted.
pub(crate) struct Exchange {
    context: RequestContext,
    /// With the history that its model has, which may be more than its client sent.
    request: Request,
    offer: Offer,
    headers: HeaderMap,
    history: History,
    bindings: Bindings,
    continuity: Continuity,
    /// What the next step's processors start from.
    conversation: Conversation,
    client: Delivering,
    /// The provider's replies so far.
    turns: Vec<Turn>,
    holds: Mutex<Holds>,
    /// For how much longer it may wait for reviews.
    wait: Duration,
    /// Whether what later requests need of it has been kept.
    is_kept: bool,
    _place: OwnedSemaphorePermit,
}

impl Exchange {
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
        let (reading, own_setup) = (request.read()?, Arc::clone(&setup));
        let recognised = runtime.gate.for_agents().recall_if(
            is_slight(&reading.conversation, SLIGHT_BYTES),
            &caller,
            move |memory| {
                let found = Continuity::recognise(
                    memory,
                    &own_setup,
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

        // A count may be of any text, so it says nothing of the conversation, and leaves nothing behind.
        let (is_count, offer) = (
            matches!(route, Route::CountTokens(_)),
            reading.offer.clone(),
        );
        let mut results = if is_count {
            Vec::new()
        } else {
            results::latest(&reading.conversation, &reading.states)
        };
        results.retain(|own| {
            !continuity.refused.contains(own.id()) && !continuity.inherited.contains(own.id())
        });
        let (admission, conversation) =
            admit(runtime, &setup, &caller, &request, &continuity, reading).await?;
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
            let (turn, tools) = (turn.clone(), routes.with_requirements(&step.premature));
            let still = runtime
                .gate
                .for_agents()
                .recall(&context.caller, move |memory| {
                    premature(memory, &turn, tools)
                });
            context.admission.step.premature = still.await?;
        }
        let ids = history
            .is_stored()
            .then(|| Ids::new(Arc::clone(&runtime.gate), context.caller.clone()));
        Ok(Self {
            client: Delivering::new(&request, offer.clone(), context.events.clone(), ids),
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

    pub(crate) fn is_streamed(&self) -> bool {
        self.request.is_streamed
    }

    pub(crate) async fn answer(mut self) -> Response {
        match self.run().await {
            Ok(()) => {
                let (headers, body) = self.client.take_whole();
                (headers, [(header::CONTENT_TYPE, "application/json")], body).into_response()
            }
            Err(error) => self.error(error).0,
        }
    }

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
        outcome
    }

    /// Admits the request once more, now that its history has grown.
    async fn readmit(&mut self) -> Result<()> {
        let (
            RequestContext {
                runtime,
                setup,
                caller,
                ..
            },
            reading,
        ) = (&self.context, self.request.read()?);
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

    /// An error as a response of its own, and as the last frame of a stream that has begun.
    fn error(&mut self, error: ModelCallError) -> (Response, Fields) {
        match error {
            ModelCallError::Ours(failure) => {
                let (mut body, mut frame) = (
                    fields! { "type": "error", "error": failure.detail(false) },
                    self.client.error(&failure),
                );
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
    let ids = RequestIds {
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
        ..RequestIds::default()
    };
    runtime
        .admit(setup, caller, ids, reading.into_conversation())
        .await
}
