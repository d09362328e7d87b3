//! Serves a request that has a history, but asks for a token count or a compaction instead of a
//! reply.

use std::collections::HashSet;

use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use wardkey_fields::{Fields, Malformed, fields};
use wardkey_policy::record::Ending;
use wardkey_processors::{Conversation, Role, ToolUse, estimate_tokens};
use wardkey_protocols::{
    Edit, Protocol, SideTextScanner, ToolCall, Usage, read_compacted, scan_compacted,
};
use wardkey_runtime::{
    Failure, MAX_BODY_BYTES, ModelCallError, ModelCallRecorder, Route, placeholders,
};

use super::Exchange;
use crate::Result;
use crate::continuity::{Delivered, ProviderReply};

/// What is reserved for a compaction.
const SUMMARY_TOKENS: u64 = 16_384;

impl Exchange {
    /// Relays a request for a token count or a compaction, and returns the provider's answer.
    pub(crate) async fn relay_history(mut self, route: Route) -> Response {
        match self.relay(route).await {
            Ok((headers, answer)) => (headers, axum::Json(answer)).into_response(),
            Err(error) => self.error(error).0,
        }
    }

    async fn relay(
        &mut self,
        route: Route,
    ) -> std::result::Result<(HeaderMap, Fields), ModelCallError> {
        let mut conversation = std::mem::take(&mut self.conversation);
        self.context.screen(&mut conversation).await?;
        let body = self
            .request
            .render(self.context.admission.given, &conversation, &[], false)?;
        let (body, headers) = self.bindings.apply(&body, &self.headers)?;
        let body = self.continuity.for_provider(body.to_json());

        let is_compaction = route == Route::Compact;
        let upstream = self
            .context
            .setup
            .upstream(Some(self.request.protocol), conversation.model())?;
        let texts = conversation.messages().iter().filter(|_| is_compaction);
        let input_tokens = texts.map(|message| estimate_tokens(&message.text)).sum();
        let mut recorder =
            ModelCallRecorder::new(&self.context, upstream, conversation.model(), input_tokens);
        recorder
            .reserve(
                if is_compaction { SUMMARY_TOKENS } else { 0 },
                is_compaction,
            )
            .await?;
        let (headers, mut answer) = recorder
            .send_for_json(route.path(), &headers, body, MAX_BODY_BYTES)
            .await?;
        let (usage, calls) = if is_compaction {
            read_compacted(&answer, &self.offer).map_err(Failure::unreadable)?
        } else {
            (Some(Usage::default()), Vec::new())
        };
        recorder.complete(usage);
        self.refuse_new_calls(&conversation, &calls)?;
        if is_compaction && self.context.admission.guards_replies() {
            let runner = self.context.runner(0);
            let mut filters = runner.side_filters(&conversation)?;
            scan_compacted(
                &mut answer,
                &self.offer,
                &mut SideTextScanner::new(|text| filters.push(text)),
            )?;
        }
        recorder.ending = Ending::Answered;
        drop(recorder);

        if is_compaction {
            self.keep_compaction(&conversation, &mut answer).await?;
        }
        Ok((headers, answer))
    }

    /// Refuses a compaction with a call that is not in the history, since that call would reach the
    /// client unjudged.
    fn refuse_new_calls(&self, conversation: &Conversation, calls: &[ToolCall]) -> Result<()> {
        let mut known = HashSet::new();
        for message in conversation
            .messages()
            .iter()
            .filter(|message| message.role == Role::Assistant)
        {
            if let Some(ToolUse { id, name }) = &message.tool {
                known.insert((
                    self.continuity.provider_ids.get(id).unwrap_or(id),
                    name,
                    &message.text,
                ));
            }
        }
        if calls
            .iter()
            .all(|call| known.contains(&(&call.id, &call.name, &call.arguments)))
        {
            return Ok(());
        }
        Err(Failure::unreadable(Malformed::new(
            "it has a call that is not in the history",
        )))
    }

    /// Stores the compaction as a mark of its session. The user messages in it get their values
    /// back, so that the next request brings the same placeholders.
    async fn keep_compaction(
        &mut self,
        conversation: &Conversation,
        answer: &mut Fields,
    ) -> Result<()> {
        let entries: Vec<Fields> = answer.or_empty("output")?;
        let typed = placeholders::typed_by_user(conversation, self.continuity.said());
        if !typed.is_empty() {
            let mut history = fields! { "input": &entries };
            Protocol::Responses
                .dialect()
                .walk(&mut history, &mut |part| match part.role {
                    Role::User => Edit::Replace(typed.restore(&part.text)),
                    _ => Edit::Keep,
                })?;
            answer.set("output", history.or_empty::<Vec<Fields>>("input")?);
        }
        self.is_kept = true;
        let delivered = Delivered {
            turns: vec![ProviderReply {
                entries,
                refusals: Vec::new(),
            }],
            ..Delivered::default()
        };
        let to_store = self.continuity.values_to_store(
            Protocol::Responses,
            delivered,
            &self.context.labels(),
        )?;
        Ok(self.context.remember(to_store).await?)
    }
}
