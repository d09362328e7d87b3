//! A reply's tool calls on their way through the gate.

use std::collections::HashSet;

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::time::Instant;
use wardkey_evidence::Json;
use wardkey_evidence::json::{self, Object};
use wardkey_gate::{Answer, Memo, Release, Summary};
use wardkey_policy::Call;
use wardkey_policy::action::State;
use wardkey_processors::{Conversation, Event, Host, ToolUse};
use wardkey_wire::{Malformed, Parsed};

use crate::desk::Desk;
use crate::protocol::ToolCall;
use crate::request::Request;
use crate::{Result, transcript};

pub(crate) const MAX_CALLS: usize = 128;
pub(crate) const MAX_ID_BYTES: usize = 512;
/// As on the action API. A larger result is recorded as its hash.
pub(crate) const MAX_VALUE_BYTES: usize = 4 << 20;
/// A user's words lead to their session for as long as a review and its approval usually last.
const HELD_DAYS: u32 = 2;

pub(crate) fn check_count(calls: usize) -> Parsed<()> {
    if calls > MAX_CALLS {
        Err(Malformed(format!("it has more than {MAX_CALLS} tool calls")))
    } else {
        Ok(())
    }
}

/// Gives each call an id of its own, which a client needs to answer it, and arguments.
pub(crate) fn tidy(calls: &mut [ToolCall], conversation: &Conversation) -> Parsed<()> {
    check_count(calls.len())?;
    if calls.is_empty() {
        return Ok(());
    }
    let mut ids = HashSet::<String>::from_iter(
        conversation.messages().iter().filter_map(|message| Some(message.tool.as_ref()?.id.clone())),
    );
    for call in calls {
        if !(1..=MAX_ID_BYTES).contains(&call.id.len()) || !ids.insert(call.id.clone()) {
            call.id = wardkey_ledger::new_id("call");
        }
        if call.arguments.trim().is_empty() {
            call.arguments = "{}".to_owned();
        }
    }
    Ok(())
}

/// What the calls of one reply came to.
#[derive(Default)]
pub(crate) struct Outcome {
    /// For each, what the client gets.
    pub(crate) released: Vec<Option<ToolCall>>,
    /// Why it does not get the others.
    pub(crate) notes: Vec<String>,
}

impl Desk {
    /// Has the gate judge the calls that `model` made, and waits a while for any that it holds.
    pub(crate) async fn release(
        &self,
        request: &Request,
        conversation: &Conversation,
        mut calls: Vec<ToolCall>,
        hidden: &[String],
        is_cut: bool,
    ) -> Result<Outcome> {
        let (mut proposals, mut screened) = (Vec::new(), Vec::new());
        for call in &mut calls {
            call.arguments = conversation.vault.restore_json(std::mem::take(&mut call.arguments));
            screened.push(match self.screen_call(call, hidden, is_cut) {
                Err(fault) => Some(Release::Invalid(fault.to_owned())),
                Ok(_) if self.admission.output_tools.contains(&call.name) => Some(Release::LeftToAdapter),
                Ok(arguments) => {
                    let model = Object::of("name", Json::from(conversation.model()));
                    proposals.push(Call {
                        model,
                        ..self.call(call.name.clone(), Some(call.id.clone()), arguments)
                    });
                    None
                }
            });
        }
        if let Some(leads) = &self.admission.leads {
            let proposed = calls.iter().zip(&screened).filter(|(_, screened)| screened.is_none());
            self.queue_memos(
                proposed.map(|(call, _)| self.lead(leads.call(&call.tool_use(), &call.arguments))).collect(),
            )?;
        }

        let mut judged = self.judge(request, proposals).await?.into_iter();
        let mut outcome = Outcome::default();
        for (call, screened) in calls.into_iter().zip(screened) {
            let refusal = match screened.or_else(|| judged.next()) {
                Some(Release::LeftToAdapter) => None,
                // This door dispatches by handing the call to its client, so here is where its permit is spent.
                Some(Release::Judged(answer)) => {
                    answer.permit.is_none().then(|| self.refusal(&answer.summary))
                }
                Some(Release::Invalid(reason)) => Some((reason, json!({}))),
                None => Some(("the gate gave no answer".to_owned(), json!({}))),
            };
            outcome
                .notes
                .extend(refusal.as_ref().map(|(reason, data)| self.withhold(&call, reason, data.clone())));
            outcome.released.push(refusal.is_none().then_some(call));
        }
        Ok(outcome)
    }

    /// A call's arguments, or why it is not put to the gate.
    fn screen_call(
        &self,
        call: &ToolCall,
        hidden: &[String],
        is_cut: bool,
    ) -> std::result::Result<Object, &'static str> {
        // The gate denies a premature call itself, and so leaves evidence.
        let is_hidden = hidden.contains(&call.name) && !self.admission.step.premature.contains(&call.name);
        if is_cut {
            Err("the model's reply was cut short")
        } else if is_hidden {
            Err("that tool is not available in this step")
        } else if call.arguments.len() > MAX_VALUE_BYTES {
            Err("its arguments are over 4 MiB")
        } else {
            json::decode(&call.arguments)
                .map_err(|_| "its arguments are not one JSON object with distinct keys")
        }
    }

    async fn judge(&self, request: &Request, proposals: Vec<Call>) -> Result<Vec<Release>> {
        if proposals.is_empty() {
            return Ok(Vec::new());
        }
        let (gate, hold) = (&self.gateway.gate, self.setup.hold());
        let has_writes = proposals.iter().any(|call| self.admission.policy.writes(&call.tool));
        let read = || if has_writes { transcript::readings(request, self) } else { Ok(Vec::new()) };
        let mut releases = gate.release(&self.caller, read()?, proposals.clone(), !hold.is_zero()).await?;
        self.update_leads(&releases).await?;
        if !hold.is_zero() && held(&releases).next().is_some() {
            let deadline = Instant::now() + hold;
            try_join_all(Vec::from_iter(held(&releases).map(|summary| self.wait(summary, deadline)))).await?;
            releases = gate.release(&self.caller, read()?, proposals, false).await?;
            self.update_leads(&releases).await?;
        }
        Ok(releases)
    }

    async fn wait(&self, held: &Summary, deadline: Instant) -> Result<()> {
        while let Some(left) = deadline
            .checked_duration_since(Instant::now())
            .filter(|left| !left.is_zero() && !self.gateway.gate.is_stopping())
        {
            if self.gateway.gate.action(&self.caller, &held.id, left).await?.action.state() != State::Pending
            {
                break;
            }
        }
        Ok(())
    }

    /// Keeps the ways back to this session while a call is held, until an approved one is released.
    async fn update_leads(&self, releases: &[Release]) -> Result<()> {
        let Some(leads) = &self.admission.leads else { return Ok(()) };
        let link =
            |summary: &Summary| self.lead(leads.link(&summary.id.review_url(&self.gateway.public_url)));
        let mut memos = Vec::from_iter(held(releases).map(link));
        if !memos.is_empty() {
            memos.push(self.lead(leads.words()));
        } else if answers(releases).any(|answer| answer.permit.is_some() && answer.summary.review.is_some()) {
            memos.push(Memo { key: leads.words(), value: None });
        } else {
            return Ok(());
        }
        Ok(self
            .gateway
            .gate
            .remember(&self.caller, &self.admission.turn, HELD_DAYS, memos)?
            .committed()
            .await?)
    }

    fn lead(&self, key: String) -> Memo {
        Memo { key, value: Some(self.admission.turn.session().to_owned()) }
    }

    fn refusal(&self, summary: &Summary) -> (String, Value) {
        let (id, state, public_url) = (&summary.id, summary.action.state(), &self.gateway.public_url);
        let link = (state == State::Pending).then(|| id.review_url(public_url));
        (summary.refusal(public_url), json!({ "action": id, "state": state, "review_url": link }))
    }

    /// Tells the client's program, and gives the sentence for its user.
    fn withhold(&self, call: &ToolCall, reason: &str, mut data: Value) -> String {
        let more = [("tool", call.name.as_str()), ("call_id", &call.id), ("reason", reason)];
        if let Value::Object(members) = &mut data {
            members.extend(more.map(|(key, value)| (key.to_owned(), value.into())));
            members.retain(|_, value| !value.is_null());
        }
        self.emit(Event { kind: "withheld".to_owned(), processor: None, data });
        format!("The call to `{:.128}` was not made: {reason}.", call.name)
    }
}

impl ToolCall {
    pub(crate) fn tool_use(&self) -> ToolUse {
        ToolUse { id: self.id.clone(), name: self.name.clone() }
    }
}

fn answers(releases: &[Release]) -> impl Iterator<Item = &Answer> {
    releases.iter().filter_map(|release| match release {
        Release::Judged(answer) => Some(answer.as_ref()),
        Release::LeftToAdapter | Release::Invalid(_) => None,
    })
}

fn held(releases: &[Release]) -> impl Iterator<Item = &Summary> {
    answers(releases).map(|answer| &answer.summary).filter(|summary| summary.action.state() == State::Pending)
}
