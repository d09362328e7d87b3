//! One call to the provider, and the output phases on its reply.

use std::borrow::Cow;
use std::collections::HashMap;

use axum::http::{HeaderMap, StatusCode};
use wardkey_fields::{Fields, has_more_values};
use wardkey_http::sse;
use wardkey_policy::record::Ending;
use wardkey_processors::{Conversation, Filters, Interruption, estimate_tokens};
use wardkey_protocols::{
    ApprovedCall, End, FrameContents, Offer, Piece, Protocol, SideTextScanner, ToolCall,
};
use wardkey_runtime::{
    Failure, MAX_BODY_BYTES, ModelCallError, ModelCallRecorder, RequestContext, Reviewed, Route,
    Upstream, placeholders, returned,
};

use super::{approvals, calls};
use crate::continuity::Continuity;
use crate::reply::delivery::ReplyWriter;
use crate::reply::own_values::OwnValues;
use crate::reply::text_filter::{Blocks, TextFilterStream};
use crate::request::Request;

/// The most bytes read of a stream. With the provider's framing, a stream is many times as long as
/// its text.
const MAX_STREAM_BYTES: usize = 4 * MAX_BODY_BYTES;
/// The most JSON values in a response or a frame. Log probabilities bring many.
const MAX_VALUES: usize = 3_000_000;
/// What is reserved for the reply to a request that sets no limit.
const LONG_OUTPUT_TOKENS: u64 = 16_384;
/// The highest limit that the gateway puts on a request that sets none. Every model accepts it.
const SAFE_OUTPUT_TOKENS: u64 = 4_096;
const CHANGED_TOO_LATE: &str =
    "a processor changed a reply that had been streamed; its `holds_reply` must be true";

/// Whether the processors accepted a reply, or rejected it with feedback for another attempt.
pub(crate) enum AttemptOutcome {
    Accepted(Accepted),
    Rejected {
        text: String,
        feedback: String,
        cost: u64,
        approved: Vec<ApprovedCall>,
    },
}

/// A reply that has passed the processors.
pub(crate) struct Accepted {
    /// What the client has not been sent yet.
    pub(crate) held: Vec<Piece>,
    pub(crate) calls: Vec<ToolCall>,
    /// The provider's id of each call, by the id that the gateway gave the call.
    pub(crate) provider_ids: HashMap<String, String>,
    pub(crate) approved: Vec<ApprovedCall>,
    pub(crate) is_cut: bool,
    /// Text from the processors.
    pub(crate) added: Vec<String>,
}

/// One call to the provider within a step.
pub(crate) struct Attempt<'a> {
    pub(crate) context: &'a RequestContext,
    pub(crate) upstream: &'a Upstream,
    pub(crate) request: &'a Request,
    pub(crate) offer: &'a Offer,
    pub(crate) continuity: &'a Continuity,
    pub(crate) conversation: &'a Conversation,
    /// How many of the step's replies a processor has rejected.
    pub(crate) number: u32,
    /// Whether this is the step's first call to the provider.
    pub(crate) is_first: bool,
    /// The cost of the step's rejected attempts, in nanodollars.
    pub(crate) earlier_cost: u64,
}

/// A reply as it arrives. The fields drop in order, so the filters have left their traces before
/// the recorder records the model call.
struct IncomingReply<'a> {
    filters: Filters<'a>,
    /// Absent if no processor guards the reply.
    sides: Option<SideTextScanner<'a>>,
    recorder: ModelCallRecorder<'a>,
    own_values: OwnValues,
    text_filter: TextFilterStream,
    blocks: Blocks,
    /// The pieces that are held back from the client. Absent if pieces go to it as they come.
    held: Option<Vec<Piece>>,
}

impl Attempt<'_> {
    /// Sends `body` to the provider, passes the reply through the output phases, and records the
    /// model call.
    pub(crate) async fn run(
        &self,
        headers: &HeaderMap,
        body: &Fields,
        client: &mut ReplyWriter,
    ) -> Result<AttemptOutcome, ModelCallError> {
        let runner = self.context.runner(self.number);
        let texts = self
            .conversation
            .messages()
            .iter()
            .map(|message| message.text.as_str());
        let input_tokens = texts
            .chain(self.request.body.raw("tools"))
            .map(estimate_tokens)
            .sum();
        let filters = runner.filters(self.conversation)?;
        let mut side_filters = runner.side_filters(self.conversation)?;
        let sides = self
            .context
            .admission
            .guards_replies()
            .then(|| SideTextScanner::new(move |text| side_filters.push(text)));
        let mut recorder = ModelCallRecorder::new(
            self.context,
            self.upstream,
            self.conversation.model(),
            input_tokens,
        );
        recorder.is_secured_later = !self.request.is_streamed;
        let (_, asked) = self.request.output_limit();
        let mut body = match recorder
            .reserve(asked.unwrap_or(LONG_OUTPUT_TOKENS), self.is_first)
            .await?
        {
            Some(room) => {
                let limited = self
                    .request
                    .limited(body, room.min(asked.unwrap_or(SAFE_OUTPUT_TOKENS)));
                Cow::Owned(limited.ok_or_else(|| recorder.over_budget())?)
            }
            None => Cow::Borrowed(body),
        };
        let spent_approvals = if self.request.protocol == Protocol::Responses {
            approvals::spend(self.context, &mut body).await?
        } else {
            Vec::new()
        };
        let body = self.continuity.for_provider(body.to_json());
        // This is read now, because a filter that aborts is gone afterward.
        let is_metered = filters.is_metered();
        let mut incoming = IncomingReply {
            filters,
            sides,
            recorder,
            own_values: OwnValues::new(placeholders::typed_by_user(
                self.conversation,
                self.continuity.said(),
            )),
            text_filter: TextFilterStream::new(
                self.conversation.is_structured && runner.may_change_reply(),
            ),
            blocks: Blocks::default(),
            held: (!self.request.is_streamed || runner.holds_reply()).then(Vec::new),
        };
        let ended = async {
            let end = self.receive(headers, body, &mut incoming, client).await?;
            self.review(end, &mut incoming, client).await
        };
        let ended = ended.await;
        let IncomingReply {
            filters,
            sides,
            mut recorder,
            ..
        } = incoming;
        drop((filters, sides));
        recorder.ending = match &ended {
            Ok(AttemptOutcome::Accepted(_)) => Ending::Answered,
            Ok(AttemptOutcome::Rejected { .. }) => Ending::Retried,
            Err(ModelCallError::Ours(Failure { abort: Some(_), .. })) => Ending::Blocked,
            Err(ModelCallError::Ours(Failure { code, .. })) if code == "over_budget" => {
                Ending::Blocked
            }
            Err(ModelCallError::Ours(Failure {
                status: StatusCode::REQUEST_TIMEOUT,
                ..
            })) => Ending::Cancelled,
            Err(_) => Ending::Failed,
        };
        if !spent_approvals.is_empty() && recorder.surely_did_nothing() {
            let agents = self.context.runtime.gate.for_agents();
            agents
                .restore_approvals(&self.context.caller, &spent_approvals)
                .await?;
        }
        // A metering filter in the next step must see this step's cost, so wait for the commit.
        if let Some(recorded) = recorder.record()?.filter(|_| is_metered) {
            self.context.runtime.gate.hasten(&self.context.caller);
            recorded.committed().await?;
        }
        ended
    }

    async fn receive(
        &self,
        headers: &HeaderMap,
        body: String,
        incoming: &mut IncomingReply<'_>,
        client: &mut ReplyWriter,
    ) -> Result<End, ModelCallError> {
        self.meter(incoming)?;
        let mut response = incoming
            .recorder
            .send(Route::Reply(self.request.protocol).path(), headers, body)
            .await?;
        if !response.status().is_success() {
            let refusal = self.upstream.refusal(response).await?;
            incoming.recorder.receive(refusal.body.as_bytes());
            return Err(ModelCallError::Refused(Box::new(refusal)));
        }
        client.accept(returned(response.headers())).await?;

        let mut taken = FrameContents::default();
        let mut events = sse::Reader::default();
        let mut whole = Vec::new();
        let mut size = 0;
        let mut has_sentinel = false;
        let mut is_open = true;
        while is_open && !taken.is_over && !has_sentinel {
            let chunk = response
                .chunk()
                .await
                .map_err(|error| self.upstream.failure(&error))?;
            is_open = chunk.is_some();
            let chunk = chunk.unwrap_or_default();
            incoming.recorder.receive(&chunk);
            size += chunk.len();
            if size > MAX_STREAM_BYTES || whole.len().max(events.pending()) > MAX_BODY_BYTES {
                return Err(Failure::upstream(
                    "the provider's answer is too large; ask for fewer tokens",
                )
                .into());
            }
            if !self.request.is_streamed {
                whole.extend_from_slice(&chunk);
                continue;
            }
            // Some providers leave out the empty line after their last event.
            for sse::Event { name, data } in events.read(if is_open { &chunk } else { b"\n\n" }) {
                has_sentinel |= data.trim_ascii() == b"[DONE]";
                if !has_sentinel && !taken.is_over {
                    let outcome = self
                        .take(&name, &data, &mut taken, incoming, client)
                        .and_then(|()| Ok(self.meter(incoming)?))
                        .and_then(|()| Ok(incoming.recorder.check_length()?));
                    self.note_outside(&mut taken, incoming).await?;
                    if outcome.is_err() {
                        incoming.pass_on(client).await?;
                    }
                    outcome?;
                }
            }
            incoming.pass_on(client).await?;
        }
        if is_open {
            // A connection is used again only if its response was read to the end.
            tokio::spawn(tokio::time::timeout(
                std::time::Duration::from_secs(1),
                async move { response.chunk().await.is_ok() },
            ));
        }
        if !self.request.is_streamed {
            let outcome = self.take("", &whole, &mut taken, incoming, client);
            self.note_outside(&mut taken, incoming).await?;
            outcome?;
        }
        if let Some(sides) = incoming.sides.as_mut().filter(|_| !taken.is_over) {
            sides.end_all()?;
            for frame in sides.take_ready() {
                self.read(frame, &mut taken, incoming, client)?;
            }
        }
        let end = client
            .reply
            .end(has_sentinel)
            .map_err(Failure::unreadable)?;
        Ok(end.ok_or_else(|| Failure::upstream("the provider's stream ended early; ask again"))?)
    }

    fn take(
        &self,
        name: &str,
        data: &[u8],
        taken: &mut FrameContents,
        incoming: &mut IncomingReply<'_>,
        client: &mut ReplyWriter,
    ) -> Result<(), ModelCallError> {
        if has_more_values(data, MAX_VALUES) {
            return Err(Failure::upstream(
                "the provider's answer holds too many values; ask for fewer tokens",
            )
            .into());
        }
        let mut frame = Fields::parse(data).map_err(Failure::unreadable)?;
        if self.offer.has_hosted_mcp {
            frame = self
                .continuity
                .with_own_approval_ids(frame)
                .map_err(Failure::unreadable)?;
        }
        if self.request.protocol.names_events() && !name.is_empty() && !frame.has("type") {
            frame.set("type", name);
        }
        if let Some(sides) = &mut incoming.sides {
            self.request
                .protocol
                .dialect()
                .scan_sides(&mut frame, self.offer, sides)?;
            for earlier in sides.take_ready() {
                self.read(earlier, taken, incoming, client)?;
            }
        }
        self.read(frame, taken, incoming, client)
    }

    fn read(
        &self,
        frame: Fields,
        taken: &mut FrameContents,
        incoming: &mut IncomingReply<'_>,
        client: &mut ReplyWriter,
    ) -> Result<(), ModelCallError> {
        client
            .reply
            .read(frame, taken)
            .map_err(Failure::unreadable)?;
        incoming.recorder.generated_bytes = taken.generated_bytes;
        if let Some(error) = taken.error.take() {
            let error = Fields::parse(self.upstream.without_key(&error.to_json()).as_bytes());
            return Err(ModelCallError::Broken(error.map_err(Failure::unreadable)?));
        }
        for piece in taken.pieces.drain(..) {
            incoming.own_values.note(&piece);
            incoming.text_filter.take(piece, &mut incoming.filters)?;
        }
        Ok(())
    }

    /// Labels the session for what the model has read from outside, before the client gets anything
    /// that it wrote after.
    async fn note_outside(
        &self,
        taken: &mut FrameContents,
        incoming: &mut IncomingReply<'_>,
    ) -> Result<(), Failure> {
        if incoming.recorder.provider_calls.len() < taken.outside.provider_calls.len() {
            incoming
                .recorder
                .provider_calls
                .clone_from(&taken.outside.provider_calls);
        }
        let sources = std::mem::take(&mut taken.outside.sources);
        if sources.is_empty() {
            Ok(())
        } else {
            self.context.label(sources, self.offer).await
        }
    }

    fn meter(&self, incoming: &mut IncomingReply<'_>) -> Result<(), Interruption> {
        incoming
            .filters
            .meter(|| incoming.recorder.running(self.earlier_cost))
    }

    async fn review(
        &self,
        mut end: End,
        incoming: &mut IncomingReply<'_>,
        client: &mut ReplyWriter,
    ) -> Result<AttemptOutcome, ModelCallError> {
        incoming.recorder.complete(end.usage.take());
        let provider_ids = calls::assign_ids(&mut end.calls)?;
        incoming.recorder.call_ids = end.calls.iter().map(|call| call.id.clone()).collect();
        incoming.text_filter.finish(&mut incoming.filters)?;
        incoming.pass_on(client).await?;

        // The arguments of an output tool are structured output, so they count as the reply's text.
        let is_output = |call: &ToolCall| self.context.admission.output_tools.contains(&call.name);
        let mut reply = Vec::from_iter(
            incoming
                .blocks
                .texts
                .iter()
                .map(|text| (text.clone(), None)),
        );
        for call in &end.calls {
            if is_output(call) {
                reply.push((incoming.filters.finish_json(call.arguments.clone())?, None));
            } else {
                reply.push((call.arguments.clone(), Some(call.tool_use())));
            }
        }
        incoming
            .filters
            .meter(|| incoming.recorder.total(self.earlier_cost))?;

        let Reviewed { mut texts, added } = match self
            .context
            .review(self.number, self.conversation, reply)
            .await
        {
            Err(Interruption::Retry(feedback)) if incoming.held.is_some() => {
                let cost = incoming.recorder.cost().nanousd;
                return Ok(AttemptOutcome::Rejected {
                    text: incoming.blocks.texts.concat(),
                    feedback,
                    cost,
                    approved: end.approved,
                });
            }
            reviewed => reviewed?,
        };
        for (call, arguments) in end
            .calls
            .iter_mut()
            .zip(texts.split_off(incoming.blocks.texts.len()))
        {
            call.arguments = arguments;
        }
        let held = match incoming.held.take() {
            held if texts == incoming.blocks.texts => held.unwrap_or_default(),
            Some(held) => Blocks::rewrite(held, &texts),
            None => return Err(Failure::refused("wardkey_blocked", CHANGED_TOO_LATE).into()),
        };
        let held = incoming.own_values.restore(held, true);
        Ok(AttemptOutcome::Accepted(Accepted {
            held,
            calls: end.calls,
            provider_ids,
            approved: end.approved,
            is_cut: end.is_cut,
            added,
        }))
    }
}

impl IncomingReply<'_> {
    /// Sends or holds what has passed the filters.
    async fn pass_on(&mut self, client: &mut ReplyWriter) -> Result<(), Failure> {
        let ready = std::mem::take(&mut self.text_filter.ready);
        for piece in &ready {
            self.blocks.note(piece);
        }
        match &mut self.held {
            Some(held) => held.extend(ready),
            None => client.write(self.own_values.restore(ready, false)).await?,
        }
        Ok(())
    }
}
