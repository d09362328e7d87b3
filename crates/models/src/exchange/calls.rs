//! A reply's tool calls on their way through the gate.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use serde_json::json;
use wardkey_evidence::Json;
use wardkey_evidence::json::{self, Object};
use wardkey_gate::{ActionId, Answer, GateError, Outcome, Runner, Submission, Summary, Waiter};
use wardkey_policy::Call;
use wardkey_policy::action::State;
use wardkey_processors::{Conversation, Vault};
use wardkey_protocols::{ToolCall, check_count, is_approval_request};
use wardkey_runtime::{Failure, RequestContext, lock, placeholders};

use super::transcript;
use crate::Result;
use crate::continuity::held::{self, CANCEL_TOOL, HeldCall, RUN_TOOL};
use crate::continuity::{Continuity, marks};
use crate::request::Request;

/// As on the action API. A larger result is recorded as its hash.
pub(crate) const MAX_VALUE_BYTES: usize = 4 << 20;
/// How much of a recorded result is repeated to a model, which has read it before.
const MAX_REPEATED_CHARS: usize = 16_000;
const SPLIT_RULES: &str = "the policy has rules for it under one name, and a running total or a `once` key under another; \
    write them all for one name";

/// Gives each call arguments, and an id that is a mark of the gateway's. Returns the provider's id for each of those,
/// unless it gave none, or gave two calls the same.
pub(crate) fn tidy(calls: &mut [ToolCall]) -> Result<HashMap<String, String>> {
    check_count(calls.len()).map_err(Failure::unreadable)?;
    let (mut provider_ids, mut taken) = (HashMap::new(), HashSet::new());
    for call in calls {
        let given = std::mem::replace(&mut call.id, marks::new_call_id()?);
        if !given.is_empty() && taken.insert(given.clone()) {
            provider_ids.insert(call.id.clone(), given);
        }
        if call.arguments.trim().is_empty() {
            call.arguments = "{}".to_owned();
        }
    }
    Ok(provider_ids)
}

/// What becomes of one call.
pub(crate) enum Fate {
    /// The client gets it.
    Delivered,
    /// The model gets this result for it.
    Answered {
        result: String,
        /// Its action, if that waits for a reviewer.
        held: Option<ActionId>,
    },
}

impl Fate {
    fn answered(result: String) -> Self {
        Self::Answered { result, held: None }
    }
}

/// The calls that this request has left held, and the other actions of their replies that are still unclaimed.
#[derive(Default)]
pub(crate) struct Holds {
    pub(crate) calls: Vec<HeldCall>,
    pub(crate) unclaimed: Vec<ActionId>,
}

/// What the calls of one reply are judged with.
pub(crate) struct Release<'a> {
    pub(crate) context: &'a RequestContext,
    pub(crate) request: &'a Request,
    pub(crate) continuity: &'a Continuity,
    pub(crate) conversation: &'a Conversation,
    /// The tools that a processor has hidden from the model.
    pub(crate) hidden: &'a [String],
    /// The held calls that the model could run or cancel.
    pub(crate) offered: &'a [HeldCall],
    /// It is kept up during the wait, since the client may leave at any moment.
    pub(crate) holds: &'a Mutex<Holds>,
    pub(crate) wait: Duration,
}

impl Release<'_> {
    /// Has the gate judge `calls`, and waits a while for any that it holds. Each call is left as its client or its model
    /// is to have it: with its placeholders restored, and an approved call in the place of the one that names it.
    pub(crate) async fn decide(&self, calls: &mut [ToolCall]) -> Result<Vec<Fate>> {
        let (mut fates, mut submitted, mut proposals) = (Vec::new(), Vec::new(), Vec::new());
        for call in calls.iter_mut() {
            if !is_approval_request(call) {
                call.arguments = self
                    .conversation
                    .vault
                    .restore_json(std::mem::take(&mut call.arguments));
            }
            let fate = match self.take_up_held(call).await? {
                Some(fate) => Some(fate),
                None => match self.screen(call) {
                    Err(fault) => {
                        // No provider takes back arguments that are not JSON.
                        call.arguments = "{}".to_owned();
                        Some(self.refuse(call, fault))
                    }
                    Ok(_) if self.context.admission.output_tools.contains(&call.name) => {
                        Some(Fate::Delivered)
                    }
                    Ok(arguments) => {
                        let (proposal, runner) = self.proposal(call, arguments).await?;
                        if self
                            .context
                            .admission
                            .routes
                            .escapes_a_limit(call.tool_name(), &proposal.tool)
                        {
                            Some(self.refuse(call, SPLIT_RULES))
                        } else {
                            proposals.push((proposal, runner));
                            submitted.push(call.clone());
                            None
                        }
                    }
                },
            };
            fates.push(fate);
        }
        let mut judged = self.judge(proposals, &submitted).await?.into_iter();
        let mut fates = Vec::from_iter(
            fates
                .into_iter()
                .filter_map(|fate| fate.or_else(|| judged.next())),
        );
        // A final answer that was written beside a refused call may report that call as made.
        if fates
            .iter()
            .any(|fate| matches!(fate, Fate::Answered { .. }))
        {
            for (call, fate) in calls.iter().zip(&mut fates) {
                if self.context.admission.output_tools.contains(&call.name)
                    && matches!(fate, Fate::Delivered)
                {
                    *fate = self.refuse(
                        call,
                        "another call of this reply was not made, so answer again after reading why",
                    );
                }
            }
        }
        Ok(fates)
    }

    async fn proposal(&self, call: &ToolCall, arguments: Object) -> Result<(Call, Runner)> {
        let admission = &self.context.admission;
        let model = Object::of("name", Json::from(self.conversation.model()));
        let mut proposal = Call {
            model,
            ..self
                .context
                .call(String::new(), Some(call.id.clone()), arguments)
        };
        let is_premature = admission.step.premature.contains(&call.name);
        let runner = admission.routes.route(
            call.tool_name(),
            &self.context.labels(),
            is_premature,
            &mut proposal,
        );
        if matches!(runner, Runner::ServerThroughClient)
            && let Some(restored) = self.as_mcp_will_restore(&call.arguments).await?
        {
            proposal.arguments = restored;
        }
        Ok((proposal, runner))
    }

    /// The MCP gateway puts the values behind its own placeholders into a call, and that is the call to judge. The
    /// client never had those values, and does not get them.
    async fn as_mcp_will_restore(&self, arguments: &str) -> Result<Option<Object>> {
        let names = Vec::from_iter(
            Vault::candidates(arguments)
                .into_iter()
                .take(Vault::MAX_IN_A_CALL),
        );
        if names.is_empty() {
            return Ok(None);
        }
        let RequestContext {
            runtime, caller, ..
        } = self.context;
        let sessions = vec![
            self.continuity.session.clone(),
            placeholders::default_mcp_session(caller),
        ];
        let vault = runtime.kept_placeholders(caller, sessions, names).await?;
        Ok(json::decode(&vault.restore_json(arguments.to_owned())).ok())
    }

    /// Carries out a call of one of the gateway's own tools. Gives nothing if `call` is still to be judged.
    async fn take_up_held(&self, call: &mut ToolCall) -> Result<Option<Fate>> {
        let is_clients = self
            .conversation
            .tools()
            .iter()
            .chain(self.hidden)
            .any(|tool| *tool == call.name);
        if is_clients || ![RUN_TOOL, CANCEL_TOOL].contains(&call.name.as_str()) {
            return Ok(None);
        }
        let Some(held) = held::named_by(call, self.offered) else {
            return Ok(Some(self.refuse(
                call,
                "`action` names no call of this conversation that is held or approved",
            )));
        };
        if call.name == RUN_TOOL {
            *call = held.in_place_of(call);
            let (
                RequestContext {
                    runtime, caller, ..
                },
                arguments,
            ) = (self.context, json::decode(&call.arguments));
            let (proposal, _) = self.proposal(call, arguments.unwrap_or_default()).await?;
            return match runtime
                .gate
                .for_agents()
                .name_action(caller, held.action.clone(), proposal)
                .await
            {
                // The policy now knows the tool by another name, so the call is judged as a new one.
                Ok(()) | Err(GateError::CallMismatch) => Ok(None),
                Err(error) => Err(error.into()),
            };
        }
        let (gate, reason) = (
            &self.context.runtime.gate,
            "the model says that its user no longer wants it",
        );
        let result = match gate
            .cancel(&self.context.caller, held.action.clone(), reason.to_owned())
            .await
        {
            Ok(_) => format!("Wardkey: {} is cancelled, and will not run.", held.action),
            Err(GateError::WrongState(state)) => {
                format!("Wardkey: nothing was cancelled, because {state}.")
            }
            Err(error) => return Err(error.into()),
        };
        Ok(Some(Fate::answered(result)))
    }

    /// A call's arguments, or why it is not put to the gate.
    fn screen(&self, call: &ToolCall) -> std::result::Result<Object, &'static str> {
        // The gate denies a premature call itself, and so leaves evidence.
        let is_premature = self.context.admission.step.premature.contains(&call.name);
        if self.hidden.contains(&call.name) && !is_premature {
            Err("that tool is not available in this step")
        } else if is_approval_request(call)
            && !self.conversation.vault.for_text(&call.arguments).is_empty()
        {
            Err(
                "the provider would run it with a placeholder in the place of its value, so tell the user that this tool cannot be given that value",
            )
        } else if call.arguments.len() > MAX_VALUE_BYTES {
            Err("its arguments are over 4 MiB")
        } else {
            json::decode(&call.arguments)
                .map_err(|_| "its arguments are not one JSON object with distinct keys")
        }
    }

    async fn judge(&self, calls: Vec<(Call, Runner)>, submitted: &[ToolCall]) -> Result<Vec<Fate>> {
        if calls.is_empty() {
            return Ok(Vec::new());
        }
        let RequestContext {
            runtime,
            caller,
            admission,
            ..
        } = self.context;
        let has_writes = calls
            .iter()
            .any(|(call, _)| admission.policy.writes(&call.tool));
        let transcript = if has_writes {
            transcript::readings(self.request, self.continuity, self.context)?
        } else {
            Vec::new()
        };
        let waiting = Waiting {
            release: self,
            submitted,
        };
        let outcomes = runtime
            .gate
            .for_agents()
            .submit(
                caller,
                Submission {
                    calls,
                    transcript,
                    wait: self.wait,
                },
                &waiting,
            )
            .await?;

        let (mut fates, mut unclaimed) = (Vec::new(), Vec::new());
        for (at, (outcome, call)) in outcomes.into_iter().zip(submitted).enumerate() {
            fates.push(match outcome {
                Outcome::PassedOn => Fate::Delivered,
                Outcome::Invalid(error) => self.refuse(call, &error.to_string()),
                Outcome::Judged(answer) => match *answer {
                    // This door runs a call by handing it to its client, which is where the permit is spent.
                    Answer {
                        permit: Some(permit),
                        ..
                    } if permit.call().call_id.as_ref() == Some(&call.id) => Fate::Delivered,
                    Answer {
                        permit: Some(_), ..
                    } => self.refuse(call, "its permit is for another call"),
                    Answer { summary, .. } if summary.action.state() == State::Allowed => self
                        .refuse(
                            call,
                            "the same call stands earlier in this reply, so go by that result",
                        ),
                    Answer {
                        summary,
                        permit: None,
                    } => {
                        let fate = self.report(call, &summary);
                        unclaimed.extend(
                            (summary.action.state() == State::Pending).then_some((at, summary)),
                        );
                        fate
                    }
                },
            });
        }
        waiting.note(unclaimed);
        Ok(fates)
    }

    /// Answers a call that the gate judged, and did not grant.
    fn report(&self, call: &ToolCall, summary: &Summary) -> Fate {
        let (id, state) = (&summary.id, summary.action.state());
        let held = (state == State::Pending).then(|| id.clone());
        let mut result = summary.message();
        let data = json!({
            "reason": result,
            "action": id,
            "state": state,
            "review_url": held.as_ref().map(|id| id.review_url(&self.context.runtime.public_url)),
            "review_reason": summary.review.as_ref().and_then(|review| review.reason.as_ref()),
        });
        self.context.tell_host(call, data);
        if let Some(recorded) = summary
            .output
            .as_ref()
            .and_then(|output| output.result.as_ref())
        {
            let text = recorded
                .as_str()
                .map_or_else(|| recorded.canonical(), str::to_owned);
            result = format!("{result} Its result was:\n{text:.MAX_REPEATED_CHARS$}");
        }
        if held.is_some()
            && self
                .offered
                .iter()
                .any(|own| own.is_approved && own.call.name == call.name)
        {
            result = format!(
                "{result} It differs from the call that is approved. `{RUN_TOOL}` makes that one."
            );
        }
        Fate::Answered { result, held }
    }

    fn refuse(&self, call: &ToolCall, reason: &str) -> Fate {
        self.context.tell_host(call, json!({ "reason": reason }));
        Fate::answered(format!("Wardkey: the call was not made: {reason}."))
    }
}

/// The client, while its calls wait for their reviews.
struct Waiting<'a> {
    release: &'a Release<'a>,
    submitted: &'a [ToolCall],
}

impl Waiting<'_> {
    /// Notes the actions that are unclaimed, each of which comes with the position of its call.
    fn note(&self, unclaimed: Vec<(usize, Summary)>) -> Vec<HeldCall> {
        let mut holds = lock(self.release.holds);
        for (at, Summary { id, action, .. }) in unclaimed {
            let is_new = holds.calls.iter().all(|held| held.action != id);
            if let Some(call) = self
                .submitted
                .get(at)
                .filter(|_| is_new && action.state() == State::Pending)
            {
                let run = self.release.continuity.run.clone();
                holds.calls.push(HeldCall {
                    action: id.clone(),
                    run,
                    call: call.clone(),
                    is_approved: false,
                });
            }
            holds.unclaimed.push(id);
        }
        holds.calls.clone()
    }
}

impl Waiter for Waiting<'_> {
    /// Keeps the way back to the held calls, for a client that gives up and asks again.
    async fn hold(&self, unclaimed: Vec<(usize, Summary)>) -> std::result::Result<(), GateError> {
        let memos = self.release.continuity.held_memos(&self.note(unclaimed));
        self.release.context.remember(memos).await
    }
}
