//! Puts a reply's tool calls to the gate, and decides which of them the client gets.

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
use wardkey_runtime::{Failure, RequestContext, lock};

use super::transcript;
use crate::Result;
use crate::continuity::held::{self, CANCEL_TOOL, HeldCall, RUN_TOOL};
use crate::continuity::{Continuity, marks};
use crate::request::Request;

/// The largest arguments or result of a call, as on the action API. A larger result is recorded as
/// its hash.
pub(crate) const MAX_VALUE_BYTES: usize = 4 << 20;
/// How much of a recorded result is repeated to a model, which has read it before.
pub(super) const MAX_REPEATED_CHARS: usize = 16_000;
const SPLIT_RULES: &str = "the policy has rules for it under one name, and a running total or a `once` key under another; \
    write them all for one name";

/// Gives each call an id that is a mark, and `{}` for empty arguments. Returns the provider's id
/// for each new id, except where the provider gave none, or repeated an earlier call's.
pub(crate) fn assign_ids(calls: &mut [ToolCall]) -> Result<HashMap<String, String>> {
    check_count(calls.len()).map_err(Failure::unreadable)?;
    let mut provider_ids = HashMap::new();
    let mut taken = HashSet::new();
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
pub(crate) enum Disposition {
    /// The client gets the call.
    Delivered,
    /// The client does not get the call, and the model gets this result for it.
    Answered {
        result: String,
        /// The call's action, if it waits for a reviewer.
        held: Option<ActionId>,
    },
}

impl Disposition {
    fn answered(result: String) -> Self {
        Self::Answered { result, held: None }
    }
}

/// The calls that this request has left held, and the other actions of their replies that are still
/// unclaimed.
#[derive(Default)]
pub(crate) struct Holds {
    pub(crate) calls: Vec<HeldCall>,
    pub(crate) unclaimed: Vec<ActionId>,
}

/// Has the gate judge the calls of one reply.
pub(crate) struct CallJudge<'a> {
    pub(crate) context: &'a RequestContext,
    pub(crate) request: &'a Request,
    pub(crate) continuity: &'a Continuity,
    pub(crate) conversation: &'a Conversation,
    /// The tools that a processor has hidden from the model.
    pub(crate) hidden: &'a [String],
    /// The held calls that the model could run or cancel.
    pub(crate) offered: &'a [HeldCall],
    /// The request's held calls. They are kept current during the wait, since the client may leave
    /// at any moment.
    pub(crate) holds: &'a Mutex<Holds>,
    pub(crate) wait: Duration,
}

impl CallJudge<'_> {
    /// Has the gate judge `calls`, and waits a while for any that it holds. Each call is rewritten
    /// as the client or the model is to get it: its placeholders are restored, and a call of the
    /// run tool is replaced by the approved call that it names.
    pub(crate) async fn decide(&self, calls: &mut [ToolCall]) -> Result<Vec<Disposition>> {
        let mut dispositions = Vec::new();
        let mut submitted = Vec::new();
        let mut proposals = Vec::new();
        for call in calls.iter_mut() {
            if !is_approval_request(call) {
                call.arguments = self
                    .conversation
                    .vault
                    .restore_json(std::mem::take(&mut call.arguments));
            }
            let disposition = match self.take_up_held(call).await? {
                Some(disposition) => Some(disposition),
                None => match self.screen(call) {
                    Err(fault) => {
                        // No provider takes back arguments that are not JSON.
                        call.arguments = "{}".to_owned();
                        Some(self.refuse(call, fault))
                    }
                    Ok(_) if self.context.admission.output_tools.contains(&call.name) => {
                        Some(Disposition::Delivered)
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
            dispositions.push(disposition);
        }
        let mut judged = self.judge(proposals, &submitted).await?.into_iter();
        let mut dispositions = Vec::from_iter(
            dispositions
                .into_iter()
                .filter_map(|disposition| disposition.or_else(|| judged.next())),
        );
        // A final answer that was written beside a refused call may report that call as made.
        if dispositions
            .iter()
            .any(|disposition| matches!(disposition, Disposition::Answered { .. }))
        {
            for (call, disposition) in calls.iter().zip(&mut dispositions) {
                if self.context.admission.output_tools.contains(&call.name)
                    && matches!(disposition, Disposition::Delivered)
                {
                    *disposition = self.refuse(
                        call,
                        "another call of this reply was not made, so answer again after reading why",
                    );
                }
            }
        }
        Ok(dispositions)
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

    /// Returns `arguments` with the MCP gateway's placeholders restored, since that is the call
    /// that will run, and so the call to judge. The client never had those values, and does not get
    /// them.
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
            runtime,
            caller,
            admission,
            ..
        } = self.context;
        let sessions = vec![
            self.continuity.session.clone(),
            caller.mcp_session(None),
            caller.mcp_session(admission.turn.end_user()),
        ];
        let vault = runtime.kept_placeholders(caller, sessions, names).await?;
        Ok(json::decode(&vault.restore_json(arguments.to_owned())).ok())
    }

    /// Carries out `call` if it is for one of the gateway's own tools. Returns `None` if the call
    /// is still to be judged.
    async fn take_up_held(&self, call: &mut ToolCall) -> Result<Option<Disposition>> {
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
            let RequestContext {
                runtime, caller, ..
            } = self.context;
            let arguments = json::decode(&call.arguments);
            let (proposal, _) = self.proposal(call, arguments.unwrap_or_default()).await?;
            return match runtime
                .gate
                .for_agents()
                .name_action(caller, held.action.clone(), proposal)
                .await
            {
                // The policy now knows the tool by another name, so the call is judged as a new
                // one.
                Ok(()) | Err(GateError::CallMismatch) => Ok(None),
                Err(error) => Err(error.into()),
            };
        }
        let gate = &self.context.runtime.gate;
        let reason = "the model says that its user no longer wants it";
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
        Ok(Some(Disposition::answered(result)))
    }

    /// Returns a call's decoded arguments, or the reason why the call is not put to the gate.
    fn screen(&self, call: &ToolCall) -> std::result::Result<Object, &'static str> {
        // The gate denies a premature call itself, and so leaves evidence.
        let is_premature = self.context.admission.step.premature.contains(&call.name);
        if self.hidden.contains(&call.name) && !is_premature {
            Err("that tool is not available in this step")
        } else if call.name == wardkey_policy::MEMORY_TOOL {
            Err("that name is Wardkey's own, and no tool's")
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

    async fn judge(
        &self,
        calls: Vec<(Call, Runner)>,
        submitted: &[ToolCall],
    ) -> Result<Vec<Disposition>> {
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
        let waiting = HoldTracker {
            judge: self,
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

        let mut dispositions = Vec::new();
        let mut unclaimed = Vec::new();
        for (at, (outcome, call)) in outcomes.into_iter().zip(submitted).enumerate() {
            dispositions.push(match outcome {
                Outcome::PassedOn => Disposition::Delivered,
                Outcome::Invalid(error) => self.refuse(call, &error.to_string()),
                Outcome::Judged(answer) => match *answer {
                    // The model gateway runs a call by handing it to the client, so the permit is
                    // spent here.
                    Answer {
                        permit: Some(permit),
                        ..
                    } if permit.call().call_id.as_ref() == Some(&call.id) => Disposition::Delivered,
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
                        let disposition = self.report(call, &summary);
                        if summary.action.state() == State::Pending {
                            unclaimed.push((at, summary));
                        }
                        disposition
                    }
                },
            });
        }
        waiting.note(unclaimed);
        Ok(dispositions)
    }

    /// Answers a call that the gate judged, and did not grant.
    fn report(&self, call: &ToolCall, summary: &Summary) -> Disposition {
        let id = &summary.id;
        let state = summary.action.state();
        let held = (state == State::Pending).then(|| id.clone());
        let mut result = summary.message();
        let data = json!({
            "reason": result,
            "action": id,
            "state": state,
            "ask": held.as_ref().map(|_| summary.action.judgement().verdict.ask),
            "question": summary.question,
            "digest": held.as_ref().map(|_| summary.action.subject().digest),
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
                .any(|offered| offered.is_approved && offered.call.name == call.name)
        {
            result = format!(
                "{result} It differs from the call that is approved. `{RUN_TOOL}` makes that one."
            );
        }
        Disposition::Answered { result, held }
    }

    fn refuse(&self, call: &ToolCall, reason: &str) -> Disposition {
        self.context.tell_host(call, json!({ "reason": reason }));
        Disposition::answered(format!("Wardkey: the call was not made: {reason}."))
    }
}

/// Tracks a reply's held calls while the gate waits for their reviews.
struct HoldTracker<'a> {
    judge: &'a CallJudge<'a>,
    submitted: &'a [ToolCall],
}

impl HoldTracker<'_> {
    /// Notes the unclaimed actions, each with the position of its call. Returns all the calls that
    /// the request has left held.
    fn note(&self, unclaimed: Vec<(usize, Summary)>) -> Vec<HeldCall> {
        let mut holds = lock(self.judge.holds);
        for (at, Summary { id, action, .. }) in unclaimed {
            let is_new = holds.calls.iter().all(|held| held.action != id);
            if is_new
                && action.state() == State::Pending
                && let Some(call) = self.submitted.get(at)
            {
                let run = self.judge.continuity.run.clone();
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

impl Waiter for HoldTracker<'_> {
    /// Stores the held calls, so that a client that gives up and asks again can find them.
    async fn hold(&self, unclaimed: Vec<(usize, Summary)>) -> std::result::Result<(), GateError> {
        let to_store = self.judge.continuity.held_values(&self.note(unclaimed));
        self.judge.context.remember(to_store).await
    }
}
