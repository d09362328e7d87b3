//! One step of an agent's loop: the phases before the model, its attempts, and the gate after.

use std::collections::HashSet;
use std::time::Instant;

use serde_json::json;
use wardkey_fields::Fields;
use wardkey_processors::{Conversation, Role};
use wardkey_protocols::{Closing, Protocol, ToolCall, ToolName, is_approval_request};
use wardkey_runtime::{Failure, ModelCallError, lock};

use super::attempt::{Accepted, Attempt, AttemptOutcome};
use super::calls::{CallJudge, Disposition};
use super::{Exchange, approvals, results};
use crate::Result;
use crate::continuity::held::{self, CANCEL_TOOL, HeldCall, RUN_TOOL};
use crate::continuity::marks::TextMark;
use crate::continuity::{ProviderReply, Refusal, UnfollowedReasoning};
use crate::request::binding;

/// How many replies in a row may have all their calls refused, and still have the model asked
/// again.
const MAX_FRUITLESS_REPLIES: usize = 3;

impl Exchange {
    /// Asks the model until it gives a reply that the client can have, and ends that reply.
    pub(super) async fn take_steps(&mut self) -> std::result::Result<(), ModelCallError> {
        loop {
            let mut conversation = std::mem::take(&mut self.conversation);
            let mut hidden = conversation.tools().to_vec();
            self.context.prepare(&mut conversation).await?;
            let shown = HashSet::<&String>::from_iter(conversation.tools());
            hidden.retain(|tool| !shown.contains(tool));
            let offered = self.held_calls_to_offer(&conversation);
            if self.continuity.needs_text_mark() && self.client.mark.is_none() {
                self.client.unwritten_mark = Some(TextMark::new()?);
            }

            let body = self.render(&conversation, &hidden, &offered)?;
            let (accepted, additions) = self.ask(&conversation, body).await?;
            let Accepted {
                held,
                mut calls,
                provider_ids,
                approved,
                is_cut,
                added,
            } = accepted;
            // A call that is claimed must be delivered, so this may not fail after the claim.
            if !calls.is_empty() {
                self.context.secure().await?;
            }
            self.continuity.provider_ids.extend(provider_ids);
            let returned = results::of_approved(&self.request, approved)?;
            results::settle(&self.context, returned).await?;
            self.client.write(held).await?;
            self.client.end_text().await?;
            if is_cut && !calls.is_empty() {
                return Ok(self.end_cut_short(added, &calls).await?);
            }

            let began = Instant::now();
            let Self {
                context,
                request,
                continuity,
                holds,
                wait,
                ..
            } = &*self;
            let conversation = &conversation;
            let hidden = &hidden[..];
            let offered = &offered[..];
            let judge = CallJudge {
                context,
                request,
                continuity,
                conversation,
                hidden,
                offered,
                holds,
                wait: *wait,
            };
            let written = calls.clone();
            let dispositions = judge.decide(&mut calls).await?;
            self.wait = self.wait.saturating_sub(began.elapsed());
            self.note_holds(&dispositions);

            let is_delivered = |(call, disposition): (&ToolCall, &Disposition)| {
                matches!(disposition, Disposition::Delivered).then(|| call.clone())
            };
            let delivered = Vec::from_iter(calls.iter().zip(&dispositions).map(is_delivered));
            let unfollowed = self.unfollowed(written, &delivered);
            self.continuity.note_unfollowed(&unfollowed);
            let turn = self.turn(calls.clone(), dispositions);
            self.bindings
                .note(additions, turn.as_ref().map_or(&[], |turn| &turn.entries));
            if calls.is_empty() || delivered.iter().any(Option::is_some) {
                // A call that is claimed is delivered, even if its turn cannot be kept for the
                // model.
                self.turns.extend(turn.ok());
                self.withdraw_passed_over(offered, &delivered).await?;
                return Ok(self
                    .end(
                        added,
                        Closing {
                            calls: delivered,
                            ..Closing::default()
                        },
                    )
                    .await?);
            }
            let turn = turn?;
            if self.continuity.fruitless_replies >= MAX_FRUITLESS_REPLIES {
                return Err(self.give_up(&calls, &turn).into());
            }
            self.continuity
                .append(&mut self.request, &turn, &unfollowed)?;
            self.turns.push(turn);
            self.client.restart().await?;
            self.readmit().await?;
        }
    }

    /// Calls the provider, and again for each reply that a processor rejects. Where thinking is
    /// bound, also returns the messages that the gateway added to the history.
    async fn ask(
        &mut self,
        conversation: &Conversation,
        mut body: Fields,
    ) -> std::result::Result<(Accepted, Vec<Fields>), ModelCallError> {
        let Self {
            context,
            request,
            offer,
            continuity,
            bindings,
            headers,
            client,
            ..
        } = self;
        let upstream = context
            .setup
            .upstream(Some(request.protocol), conversation.model())?;
        let dialect = request.protocol.dialect();
        let is_bound = binding::is_bound(request);
        let mut attempt = Attempt {
            context,
            upstream,
            request,
            offer,
            continuity,
            conversation,
            number: 0,
            is_first: true,
            earlier_cost: 0,
        };
        let accepted = loop {
            let (sent, headers) = bindings.apply(&body, headers)?;
            match attempt.run(&headers, &sent, client).await {
                Ok(AttemptOutcome::Accepted(accepted)) => break accepted,
                Ok(AttemptOutcome::Rejected {
                    text,
                    mut feedback,
                    cost,
                    approved,
                }) => {
                    // No further call is paid for while the ledger cannot record this one.
                    context.secure().await?;
                    approvals::report_made(&mut body, &approved)?;
                    results::settle(context, results::of_approved(request, approved)?).await?;
                    if is_bound {
                        // An assistant message would need its thinking, so the rejected reply is
                        // quoted instead.
                        feedback = format!("You were about to reply:\n\n{text}\n\n{feedback}");
                    } else if !text.trim().is_empty() {
                        dialect.append(&mut body, Role::Assistant, &text)?;
                    }
                    dialect.append(&mut body, Role::User, &feedback)?;
                    attempt.number += 1;
                    attempt.earlier_cost = attempt.earlier_cost.saturating_add(cost);
                    client.drop_unsent().await?;
                }
                Err(ModelCallError::Refused(refusal))
                    if is_bound && bindings.loosen(&refusal, &body) => {}
                Err(error) => return Err(error),
            }
            attempt.is_first = false;
        };

        let added = conversation
            .messages()
            .iter()
            .filter(|message| message.id >= context.admission.given.messages);
        let count = if is_bound {
            added.count() + attempt.number as usize
        } else {
            0
        };
        let mut messages: Vec<Fields> = if count > 0 {
            body.or_empty("messages")?
        } else {
            Vec::new()
        };
        Ok((
            accepted,
            messages.split_off(messages.len().saturating_sub(count)),
        ))
    }

    fn render(
        &self,
        conversation: &Conversation,
        hidden: &[String],
        offered: &[HeldCall],
    ) -> Result<Fields> {
        let admission = &self.context.admission;
        let dialect = self.request.protocol.dialect();
        let mut body = self.request.render(
            admission.given,
            conversation,
            hidden,
            admission.guards_replies(),
        )?;
        for tool in held::tools(dialect, offered) {
            body.push("tools", tool)?;
        }
        // One more refusal would end the request with an error, so the model is asked for text if
        // the client accepts text.
        let is_last =
            !self.turns.is_empty() && self.continuity.fruitless_replies >= MAX_FRUITLESS_REPLIES;
        let has_tools = body.has("tools") || !conversation.tools().is_empty();
        if is_last && has_tools && self.request.tool_choice() == "auto" {
            body.set("tool_choice", dialect.no_tool());
        }
        Ok(body)
    }

    /// The session's held calls that this step's model may run or cancel. A request for a title or
    /// a summary offers no tools, and so is offered no held call.
    fn held_calls_to_offer(&self, conversation: &Conversation) -> Vec<HeldCall> {
        let tools = conversation.tools();
        let has_same_name = tools
            .iter()
            .any(|tool| [RUN_TOOL, CANCEL_TOOL].contains(&tool.as_str()));
        if self.continuity.held.is_empty() || has_same_name || self.request.tool_choice() == "none"
        {
            return Vec::new();
        }
        // A toolset is offered by its own name, and a call may leave its namespace out.
        let namespaces = &self.context.admission.routes.namespaces;
        let is_on_offer = |name: ToolName<'_>| {
            tools
                .iter()
                .any(|tool| namespaces.name(tool).own() == name.own() || tool == name.namespace)
        };
        let may_take_up = |held: &&HeldCall| {
            let is_from_this_run = held.run == self.continuity.run;
            let may_act_on = is_from_this_run || !self.context.admission.turn.is_delegated();
            may_act_on
                && (held.is_approved || !is_from_this_run)
                && is_on_offer(held.call.tool_name())
                && !is_approval_request(&held.call)
        };
        self.continuity
            .held
            .iter()
            .filter(may_take_up)
            .cloned()
            .collect()
    }

    /// Adds the calls that this step has left waiting to the session's held calls.
    fn note_holds(&mut self, dispositions: &[Disposition]) {
        let is_waiting = |held: &&HeldCall| {
            dispositions.iter().any(|disposition| match disposition {
                Disposition::Answered { held: Some(id), .. } => *id == held.action,
                _ => false,
            })
        };
        self.continuity.add_held(&Vec::from_iter(
            lock(&self.holds).calls.iter().filter(is_waiting).cloned(),
        ));
    }

    /// The reasoning in the provider's latest reply that led to one of the calls `written`, and to
    /// none of `delivered`.
    fn unfollowed(
        &self,
        written: Vec<ToolCall>,
        delivered: &[Option<ToolCall>],
    ) -> UnfollowedReasoning {
        if written.is_empty() || self.request.protocol != Protocol::Responses {
            return UnfollowedReasoning::default();
        }
        UnfollowedReasoning::of(
            &self.client.reply.turn(written).unwrap_or_default(),
            delivered,
        )
    }

    /// The provider's latest reply as a part of the history, with the results that the gateway
    /// gives.
    fn turn(&self, calls: Vec<ToolCall>, dispositions: Vec<Disposition>) -> Result<ProviderReply> {
        let dialect = self.request.protocol.dialect();
        let mut made = Vec::new();
        let mut refusals = Vec::new();
        for (call, disposition) in calls.into_iter().zip(dispositions) {
            let Disposition::Answered { result, held } = disposition else {
                made.push(call);
                continue;
            };
            let call = dialect.answerable(call);
            let provider_id = self.continuity.provider_ids.get(&call.id).cloned();
            let kind = call.form.text("type").unwrap_or_default();
            refusals.push(Refusal {
                id: call.id.clone(),
                provider_id,
                kind,
                result,
                held,
            });
            made.push(call);
        }
        let entries = self
            .client
            .reply
            .turn(made)
            .and_then(|turn| dialect.as_history(turn, &self.request.body));
        Ok(ProviderReply {
            entries: entries.map_err(Failure::unreadable)?,
            refusals,
        })
    }

    /// Ends a reply that was cut short, without its calls, which may be incomplete. The finish
    /// reason tells the client too, and the client decides what follows.
    async fn end_cut_short(&mut self, mut notes: Vec<String>, calls: &[ToolCall]) -> Result<()> {
        let reason = "the model's reply was cut short";
        for call in calls {
            self.context.tell_host(call, json!({ "reason": reason }));
            notes.push(format!(
                "The call to `{:.128}` was not made: {reason}.",
                call.name
            ));
        }
        self.turns.clear();
        self.end(
            notes,
            Closing {
                calls: vec![None; calls.len()],
                ..Closing::default()
            },
        )
        .await
    }

    /// The error for a model, or a client, that goes on asking for what cannot be granted.
    fn give_up(&self, calls: &[ToolCall], turn: &ProviderReply) -> Failure {
        let name = calls.first().map_or("", |call| &call.name);
        let remedy = if self
            .context
            .admission
            .policy
            .tool(&self.context.admission.routes.policy_name(name))
            .is_none()
        {
            format!(
                "the policy does not declare `{name:.128}`: if it carries structured output, add it to \
                 gateway.output_tools, and otherwise declare it under [tools]"
            )
        } else if turn.refusals.iter().any(|refusal| refusal.held.is_some()) {
            "it waits for a reviewer: ask again once it is approved, or let the model answer in text"
                .to_owned()
        } else {
            "change the request or the policy, or let the model answer in text; the `withheld` events say why"
                .to_owned()
        };
        let count = MAX_FRUITLESS_REPLIES + 1;
        Failure::refused(
            "calls_refused",
            format_args!(
                "{count} replies in a row had only calls that could not be made, the last of `{name:.128}`; {remedy}"
            ),
        )
    }
}
