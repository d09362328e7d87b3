//! What a caller does after a proposal or a claim, and the words in which its model is told.

use wardkey_evidence::Json;
use wardkey_policy::Call;
use wardkey_policy::action::{Effect, State};

use crate::{Permit, Summary};

/// The answer to a proposal or a claim.
#[derive(Debug)]
#[must_use = "a permit that is dropped leaves its action claimed, and never run"]
pub struct Answer {
    /// The action.
    pub summary: Summary,
    /// Present if this attempt may run the tool.
    pub permit: Option<Permit>,
}

/// What the caller does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Next {
    /// Run the tool, once.
    Run,
    /// The action is allowed, and the request did not claim it.
    Claim,
    /// Ask again later. The action waits for a reviewer, or another attempt is running it.
    Wait,
    /// The same call has run. Use its recorded result.
    UseResult,
    /// The call will not run.
    Stop,
}

impl Answer {
    /// Makes the answer once its write is committed. `granted` is the call, if that write claimed
    /// it.
    pub(crate) fn committed(summary: Summary, granted: Option<Call>) -> Self {
        let permit = granted.map(|call| Permit::committed(&summary, call));
        Self { summary, permit }
    }

    /// What the caller does next.
    pub fn next(&self) -> Next {
        let Summary { action, output, .. } = &self.summary;
        match action.state() {
            _ if self.permit.is_some() => Next::Run,
            State::Allowed => Next::Claim,
            State::Pending => Next::Wait,
            State::Claimed if !action.is_released_without_result() => Next::Wait,
            State::Returned
                if output
                    .as_ref()
                    .is_some_and(|output| output.result.is_some()) =>
            {
                Next::UseResult
            }
            State::Denied
            | State::Rejected
            | State::Expired
            | State::Cancelled
            | State::Claimed
            | State::Returned
            | State::Failed
            | State::Unknown
            | State::Reconciled => Next::Stop,
        }
    }
}

impl Summary {
    /// What a model is told by an attempt that got no permit. A model may repeat anything to its
    /// user, so the message has no link, and of a reviewer's words only those meant for it.
    pub fn message(&self) -> String {
        let Self {
            id,
            action,
            reason,
            review,
            ..
        } = self;
        if let Some(successor) = &self.successor {
            return format!(
                "Wardkey: the same call was made again later, as {successor}, so it was not made here. Do not repeat it."
            );
        }
        let sentences = match (action.state(), action.effect()) {
            (State::Denied, _) => {
                format!("the call was denied, and was not made: {reason}. Try another way, or tell the user.")
            }
            (State::Pending, _) if action.awaits_end_user() => format!(
                "the call is pending as {id}, and has not been made. The user must approve it in their \
                 application, and you cannot do that for them ({reason}). Tell the user that it waits. Once it is \
                 approved, the same call will run."
            ),
            (State::Rejected, _) if review.as_ref().is_some_and(|review| review.asked_by.is_some()) => {
                "the user declined the call, and it was not made. Do not repeat it.".to_owned()
            }
            (State::Pending, _) => format!(
                "the call is pending as {id}, and has not been made. It needs a reviewer's approval ({reason}). \
                 Tell the user that it waits. Once it is approved, the same call will run."
            ),
            (State::Rejected, _) => {
                "a reviewer rejected the call, and it was not made. Do not repeat it. Tell the user."
                    .to_owned()
            }
            (State::Allowed, _) => format!("the call is allowed as {id}, and has not been made yet."),
            (state @ (State::Expired | State::Cancelled), _) => format!(
                "the call was not made, because its action {id} is {state}. Make it again only if it is still wanted."
            ),
            (State::Claimed, _) if action.is_released_without_result() => {
                format!(
                    "the same call is already being made, as {id}, so it was not made twice. Go by that result."
                )
            }
            (State::Claimed, _) => {
                format!(
                    "the same call is still running, as {id}, so it was not made twice. Ask again for its result."
                )
            }
            (State::Returned, _) | (_, Some(Effect::Happened)) => {
                format!("the same call has already run, as {id}, so it was not made again.")
            }
            (State::Failed | State::Unknown | State::Reconciled, Some(Effect::None))
                if !action.is_disputed() =>
            {
                format!("the call was tried as {id}, and had no effect. Make it again if it is still wanted.")
            }
            (State::Failed | State::Unknown | State::Reconciled, _) => format!(
                "the call was tried as {id}, and nobody knows whether it took effect. If it is made again, a \
                 reviewer will be asked."
            ),
        };
        format!("Wardkey: {sentences}{}", self.reviewers_message())
    }

    /// The sentence that passes on a reviewer's message for the agent. Empty if there is none, or if
    /// the action is no longer as the reviewer left it.
    pub fn reviewers_message(&self) -> String {
        let message = self
            .review
            .as_ref()
            .filter(|_| matches!(self.action.state(), State::Allowed | State::Rejected))
            .and_then(|review| review.message.as_deref());
        message
            .map(|message| format!(" The reviewer says: {}", Json::from(message).canonical()))
            .unwrap_or_default()
    }
}
