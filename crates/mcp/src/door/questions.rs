//! Puts a held call to the person at an MCP client, by elicitation, and records their answer.
//!
//! A question's id names its action, so any node can take the answer. An answer travels beside a
//! call's arguments or in a message of its own, and a model writes neither.

use serde_json::{Value, json};
use wardkey_evidence::visible;
use wardkey_fields::{Fields, fields};
use wardkey_gate::{ActionId, EndUserReview, GateError, ReviewDecision, Summary};
use wardkey_policy::action::State;
use wardkey_policy::record::{Asker, Remember};
use wardkey_policy::{Call, CallDigest};

use super::RequestContext;
use super::guarded::Refusal;
use crate::Gateway;

/// Longer arguments would not be read in a dialog, so such a call is left to a reviewer.
const MAX_SHOWN_BYTES: usize = 16 << 10;
/// A session id of the older revision starts with this if its client can show a form. The id is all
/// that a later request brings of its `initialize`.
pub(crate) const CAN_ASK_PREFIX: &str = "ask-";
/// The key of the question among a stateless result's `inputRequests`.
const KEY: &str = "wardkey";

/// Whether a client with these `capabilities` can show a form. One that names no mode can.
pub(crate) fn can_ask(capabilities: &Fields) -> bool {
    let elicitation = capabilities.get::<Fields>("elicitation").ok().flatten();
    elicitation.is_some_and(|modes| modes.has("form") || !modes.has("url"))
}

/// The question whether one held call may run.
pub(crate) struct Question {
    id: String,
    params: Value,
}

impl Question {
    /// The question about `call`, if its end user may answer it.
    pub(crate) fn about(call: &Call, summary: &Summary) -> Option<Self> {
        let action = &summary.action;
        let why = summary.question.as_ref()?;
        if call.arguments.exact().len() > MAX_SHOWN_BYTES {
            return None;
        }
        // Each value is JSON on one line, so no argument can pose as a part of the question.
        let mut message = format!("Allow this call of {}?\n", visible(&call.tool));
        for (name, value) in call.arguments.iter() {
            message += &format!("\n{}: {}", visible(name), visible(&value.exact()));
        }
        message += &format!("\n\nWhy you are asked: {}", visible(why));

        // Some clients accept a form with nothing to fill in, and show it to nobody.
        let mut properties =
            fields! { "approve": json!({ "type": "boolean", "title": "Allow this call" }) };
        if action.is_worth_remembering() {
            let title = format!("Also allow its targets {}", Remember::for_session_of(call));
            properties.set(
                "remember",
                json!({ "type": "boolean", "title": title, "default": false }),
            );
        }
        Some(Self {
            id: format!("{}/{}", summary.id, action.subject().digest),
            params: json!({
                "message": message,
                "requestedSchema": { "type": "object", "properties": properties, "required": ["approve"] },
            }),
        })
    }

    /// The request by which a server of the older revision asks.
    pub(crate) fn request(&self) -> Fields {
        fields! { "jsonrpc": "2.0", "id": &self.id, "method": "elicitation/create", "params": &self.params }
    }

    /// The result by which a stateless server asks. Its client then sends the call again.
    pub(crate) fn input_required(&self) -> Fields {
        let request = json!({ "method": "elicitation/create", "params": self.params });
        fields! { "resultType": "input_required", "inputRequests": json!({ KEY: request }), "requestState": &self.id }
    }
}

impl Gateway {
    /// Records the answer that a stateless call brings, if it brings one. A declined call ends here,
    /// since for a tool that may repeat it would otherwise become a new action.
    pub(super) async fn take_input_response(
        &self,
        context: &mut RequestContext,
        params: &Fields,
    ) -> Result<(), Refusal> {
        let Some(result) = params.or_empty::<Fields>("inputResponses")?.get(KEY)? else {
            return Ok(());
        };
        // A user who has dismissed the question is not asked again within the same call.
        context.may_ask = false;
        match self
            .take_answer(context, &params.text("requestState")?, &result)
            .await?
        {
            Some(summary) if summary.action.state() == State::Rejected => {
                let action = json!({ "id": summary.id, "state": State::Rejected });
                Err(Refusal::Explained(summary.message(), Some(action)))
            }
            _ => Ok(()),
        }
    }

    /// Records the `result` of the question with this `id`. A dismissed form leaves the call pending,
    /// and an answer that comes too late changes nothing.
    pub(super) async fn take_answer(
        &self,
        context: &RequestContext,
        id: &str,
        result: &Fields,
    ) -> Result<Option<Summary>, GateError> {
        let Some((action, digest)) = parse_id(id) else {
            return Ok(None);
        };
        let content: Fields = result.or_empty("content").unwrap_or_default();
        let decision = match (result.text("action").as_deref(), content.raw("approve")) {
            (Ok("accept"), Some("true")) => ReviewDecision::Approve,
            (Ok("accept"), Some("false")) | (Ok("decline"), _) => ReviewDecision::Reject,
            _ => return Ok(None),
        };
        let review = EndUserReview {
            decision,
            digest,
            remember: decision == ReviewDecision::Approve
                && content.raw("remember") == Some("true"),
            end_user: context.turn.call().end_user,
            reason: String::new(),
            asked_by: Asker::McpClient,
        };
        match self
            .gate
            .for_agents()
            .answer(&context.caller, action, review)
            .await
        {
            Ok(summary) => Ok(Some(summary)),
            Err(GateError::WrongState(_) | GateError::Conflict(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

fn parse_id(id: &str) -> Option<(ActionId, CallDigest)> {
    let (action, digest) = id.split_once('/')?;
    Some((action.parse().ok()?, digest.parse().ok()?))
}
