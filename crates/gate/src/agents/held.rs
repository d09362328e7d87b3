//! Tells a later turn where its session's held calls stand.

use wardkey_ledger::View;
use wardkey_policy::Permission;
use wardkey_policy::action::State;

use crate::actions::held;
use crate::actions::record::ActionRecord;
use crate::actions::summary::Detail;
use crate::sessions::owners;
use crate::{AgentOperations, Caller, Result, Summary, Turn};

const MAX_PLAIN_NAME_BYTES: usize = 64;

/// A session's held calls that have not run.
#[derive(Debug)]
pub struct HeldCalls {
    /// Their actions, the oldest first.
    pub actions: Vec<Summary>,
}

impl HeldCalls {
    /// What the session's model is told of them, if there are any. It quotes no argument, since a host
    /// puts it where a model expects instructions.
    pub fn message(&self) -> Option<String> {
        if self.actions.is_empty() {
            return None;
        }
        let mut message =
            "Wardkey: these calls of this conversation were held, and have not been made. \
                           If the user asks, say where each stands."
                .to_owned();
        for summary in &self.actions {
            let Summary {
                id, action, review, ..
            } = summary;
            let standing = match action.state() {
                State::Pending if action.awaits_end_user() => {
                    "waits for the user's approval in their application"
                }
                State::Pending => "waits for a reviewer",
                State::Allowed => "is approved, and runs when it is resumed or made again",
                State::Rejected
                    if review
                        .as_ref()
                        .is_some_and(|review| review.asked_by.is_some()) =>
                {
                    "was declined by the user"
                }
                State::Rejected => "was rejected by a reviewer",
                State::Expired => "has expired",
                State::Cancelled => "was cancelled",
                _ => "was denied",
            };
            let tool = &action.subject().tool;
            let name = if is_plain_name(tool) { tool } else { "a tool" };
            let repeat = match &action.judgement().facts.repeat {
                Some(repeat) if repeat.is_retry => {
                    " An earlier attempt at it may have taken effect."
                }
                Some(_) => " It repeats a call that was made.",
                None => "",
            };
            message += &format!(
                "\n- `{name}` ({id}) {standing}.{repeat}{}",
                summary.reviewers_message()
            );
        }
        Some(message)
    }

    fn of(view: &View<'_>, records: Vec<ActionRecord>) -> Result<Self> {
        let summaries = records
            .into_iter()
            .map(|record| Summary::new(view, record, Detail::Listing));
        Ok(Self {
            actions: summaries.collect::<Result<_>>()?,
        })
    }
}

/// Whether a tool's name, which a model may have made up, is too plain to hold an instruction.
fn is_plain_name(name: &str) -> bool {
    name.len() <= MAX_PLAIN_NAME_BYTES
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte))
}

impl AgentOperations<'_> {
    /// The held calls of the turn's session that have not run. Deadlines that have passed are recorded
    /// first.
    pub async fn held_calls(self, caller: &Caller, turn: &Turn) -> Result<HeldCalls> {
        let turn = turn.tags(&self.gate.tagger(caller), caller);
        let read = self.gate.read(caller, Permission::Act, move |view, _| {
            owners::confirm(view, &turn)?;
            let records = held::unfinished(view, &turn.session)?;
            if records
                .iter()
                .any(|record| record.action().overdue_step(view.now()).is_some())
            {
                return Ok(None);
            }
            HeldCalls::of(view, records).map(Some)
        });
        if let Some(held) = read.await? {
            return Ok(held);
        }
        self.gate
            .write(caller, Permission::Act, move |tx, _| {
                let mut records = held::unfinished(tx, &turn.session)?;
                for record in &mut records {
                    record.apply_deadline(tx)?;
                }
                HeldCalls::of(tx, records)
            })
            .await
    }
}
