//! A session's held calls, and the two tools by which the model runs or cancels them in a later
//! turn.
//!
//! Only the model can tell whether the user still wants a call, and it cannot be relied on to write
//! the arguments again letter for letter. So it is offered a tool that runs an approved call by its
//! id.

use serde::{Deserialize, Serialize};
use serde_json::json;
use wardkey_fields::{Fields, fields};
use wardkey_gate::{ActionId, AgentView, GateError, SessionValue};
use wardkey_policy::action::State;
use wardkey_protocols::{Dialect, ToolCall};

/// The name of the gateway's tool that runs an approved call.
pub(crate) const RUN_TOOL: &str = "run_approved_call";
/// The name of the gateway's tool that cancels a held call.
pub(crate) const CANCEL_TOOL: &str = "cancel_held_call";
/// How many of a session's latest held calls are offered. An older one still runs if the model
/// writes it again.
const MAX_HELD: usize = 16;

/// A call that was held, as its client would have got it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct HeldCall {
    pub(crate) action: ActionId,
    pub(crate) run: Option<String>,
    pub(crate) call: ToolCall,
    #[serde(skip)]
    pub(crate) is_approved: bool,
}

/// The session's held calls that still wait for a reviewer, or that are approved and unclaimed.
pub(super) fn open_calls(
    memory: &AgentView<'_>,
    session: &str,
) -> Result<Vec<HeldCall>, GateError> {
    let mut open = Vec::new();
    for held in memory
        .get_json::<Vec<HeldCall>>(&key(session))?
        .unwrap_or_default()
    {
        let action = memory.action(&held.action)?.action;
        if action.is_unclaimed() && action.overdue_step(memory.now()).is_none() {
            open.push(HeldCall {
                is_approved: action.state() == State::Allowed,
                ..held
            });
        }
    }
    Ok(open)
}

/// The session value that stores the latest of the session's `held` calls.
pub(super) fn session_value(session: &str, held: &[HeldCall]) -> SessionValue {
    let latest = held
        .get(held.len().saturating_sub(MAX_HELD)..)
        .unwrap_or_default();
    SessionValue::new(
        key(session),
        serde_json::to_string(latest).unwrap_or_default(),
    )
}

/// The definitions of the tools that run or cancel the `offered` calls. A tool that has no call to
/// act on is left out.
pub(crate) fn tools(dialect: &dyn Dialect, offered: &[HeldCall]) -> Vec<Fields> {
    let run = "Makes a call that was held, and that a reviewer has now approved, with exactly the approved arguments. \
               Call this now, unless the user has since changed or withdrawn the request. If you answer without \
               calling it, the approval is withdrawn.";
    let cancel = "Withdraws a call that still waits for a reviewer. Call this only if the user no longer wants it.";
    let tool = |(name, purpose, is_approved): (&str, &str, bool)| {
        let calls = Vec::from_iter(
            offered
                .iter()
                .filter(|held| held.is_approved == is_approved),
        );
        let list = Vec::from_iter(
            calls
                .iter()
                .map(|held| format!("{} is a call of `{}`", held.action, held.call.name)),
        );
        let ids = Vec::from_iter(calls.iter().map(|held| &held.action));
        let schema = json!({
            "type": "object",
            "properties": { "action": { "type": "string", "enum": ids } },
            "required": ["action"],
            "additionalProperties": false,
        });
        (!calls.is_empty())
            .then(|| dialect.function(name, &format!("{purpose} {}.", list.join("; ")), schema))
    };
    [(RUN_TOOL, run, true), (CANCEL_TOOL, cancel, false)]
        .into_iter()
        .filter_map(tool)
        .collect()
}

/// The held call that `call`, a call of the run tool or the cancel tool, names among `offered`.
pub(crate) fn named_by<'a>(call: &ToolCall, offered: &'a [HeldCall]) -> Option<&'a HeldCall> {
    let id: ActionId = Fields::parse(call.arguments.as_bytes())
        .ok()?
        .get("action")
        .ok()??;
    offered.iter().find(|held| held.action == id)
}

impl HeldCall {
    /// Returns the held call as a replacement for `asking`, the model's call of the run tool. It
    /// takes over the ids and the signature that tie `asking` to its turn.
    pub(crate) fn in_place_of(&self, asking: &ToolCall) -> ToolCall {
        let mut form = self.call.form.clone().without(&["extra_content"]);
        // The id of an item starts with its kind.
        let ids = [&form, &asking.form].map(|form| form.text("id").unwrap_or_default());
        let [held, new] = ids
            .each_ref()
            .map(|id| id.split_once('_').unwrap_or(("", id)));
        let id = if held.0 == new.0 {
            asking.form.text("id").ok()
        } else {
            Some(format!("{}_{}", held.0, new.1))
        };
        form.overlay(fields! { "id": id.filter(|_| form.has("id")), "extra_content": asking.form.get::<Fields>("extra_content").ok() });
        ToolCall {
            id: asking.id.clone(),
            form,
            position: asking.position,
            ..self.call.clone()
        }
    }
}

fn key(session: &str) -> String {
    format!("held/{session}")
}
