//! Follows one action through its events. A bundle needs one replay, and an audit needs one for
//! each action.

use serde::{Deserialize, Serialize};
use wardkey_evidence::Timestamp;
use wardkey_evidence::event::{Link, VerifiedEvent};
use wardkey_policy::action::{Action, Proposed};
use wardkey_policy::record::{Proposal, Step, Subject};
use wardkey_policy::{Call, CallDigest};

use crate::fault::Fault;
use crate::policies::{Policies, Replay};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ActionReplay {
    next: Link,
    last: (u64, Timestamp),
    stage: Stage,
    /// The disclosed call, kept only while another verdict can come.
    call: Option<Box<Call>>,
    /// How many of the action's verdicts could not be replayed.
    pub(crate) unreplayed: u64,
}

#[derive(Clone, Serialize, Deserialize)]
enum Stage {
    Proposed(Box<Proposed>),
    Judged(Box<Action>),
}

impl ActionReplay {
    pub(crate) fn start(event: &VerifiedEvent, link: Link, step: &Step) -> Result<Self, Fault> {
        let (Link::FIRST, Step::DecisionCreated(subject)) = (link, step) else {
            return Err(if link == Link::FIRST {
                Fault::Unjudged
            } else {
                Fault::LeftOut
            });
        };
        let body = event.body();
        Ok(Self {
            next: link.next(event.proof().chain_hash),
            last: (event.seq(), body.occurred_at),
            stage: Stage::Proposed(Box::new(Proposed::new(
                subject.clone(),
                &body.actor,
                body.occurred_at,
            )?)),
            call: disclosed_call(event, subject)?.map(Box::new),
            unreplayed: 0,
        })
    }

    /// Applies the action's next event. For a verdict, returns whether it could be replayed.
    pub(crate) fn follow(
        &mut self,
        event: &VerifiedEvent,
        link: Link,
        step: &Step,
        policies: &Policies,
    ) -> Result<Option<Replay>, Fault> {
        let actor = &event.body().actor;
        let at = event.body().occurred_at;
        if link != self.next {
            return Err(Fault::LeftOut);
        }
        if event.seq() <= self.last.0 || at < self.last.1 {
            return Err(Fault::OutOfOrder);
        }
        self.next = link.next(event.proof().chain_hash);
        self.last = (event.seq(), at);
        match (&mut self.stage, step) {
            (Stage::Judged(action), _) => action.apply(step, actor, at)?,
            (Stage::Proposed(proposed), Step::PolicyEvaluated(judgement)) => {
                self.stage = Stage::Judged(Box::new(proposed.clone().judge(
                    judgement.clone(),
                    actor,
                    at,
                )?));
            }
            (Stage::Proposed(_), _) => return Err(Fault::Unjudged),
        }

        let action = self.action().ok_or(Fault::Unjudged)?;
        let replay = match step {
            Step::PolicyEvaluated(judgement) => {
                Some(policies.replay(event, judgement, action.agent(), self.call.as_deref())?)
            }
            _ => None,
        };
        if !action.is_unclaimed() {
            self.call = None;
        }
        if matches!(replay, Some(Replay::Impossible)) {
            self.unreplayed += 1;
        }
        Ok(replay)
    }

    /// How many of the action's verdicts could not be replayed, although its call was not erased.
    pub(crate) fn withheld(&self) -> u64 {
        if self.action().is_some_and(Action::is_erased) {
            0
        } else {
            self.unreplayed
        }
    }

    /// The action, once it has a verdict.
    pub(crate) fn action(&self) -> Option<&Action> {
        match &self.stage {
            Stage::Proposed(_) => None,
            Stage::Judged(action) => Some(action),
        }
    }
}

/// The call that a `decision_created` event discloses, checked against its digest.
fn disclosed_call(event: &VerifiedEvent, subject: &Subject) -> Result<Option<Call>, Fault> {
    let Some(payload) = event.payload() else {
        return Ok(None);
    };
    let Proposal { call, digest_salt } = payload.content()?;
    let digest = CallDigest::new(&digest_salt, &Call::identity(&call.tool, &call.arguments));
    if call.tool == subject.tool && call.undoes == subject.undoes && digest == subject.digest {
        Ok(Some(call))
    } else {
        Err(Fault::WrongDigest)
    }
}
