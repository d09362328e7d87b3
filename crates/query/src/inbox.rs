//! An action with all that a reviewer needs to answer it.

use std::sync::Arc;

use wardkey_evidence::Hash;
use wardkey_gate::stored::{
    ACTION_KEY_PREFIX, ActionRecord, Detail, action_keys, is_awaited, waiting_key,
};
use wardkey_gate::{ActionId, ActivePolicy, Caller, GateError, Summary};
use wardkey_ledger::{View, Wanted};
use wardkey_policy::action::State;
use wardkey_policy::provenance::Origin;
use wardkey_policy::record::Consent;
use wardkey_policy::{Permission, Policy};

use crate::{Queries, Result, index};

const PAGE: usize = 20;
/// The held actions are counted up to this many.
const MAX_COUNTED: usize = 100;

/// An action, for a person.
#[derive(Debug)]
pub struct Case {
    /// With its call.
    pub summary: Summary,
    /// If its session had read untrusted text: each target and link, with where it came from.
    pub traced: Vec<Traced>,
    /// The run that it is listed in.
    pub run: Hash,
}

/// A value that points somewhere.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Traced {
    pub argument: String,
    pub value: String,
    pub origin: Origin,
    /// Whether that origin is good enough for the tool.
    pub is_vouched: bool,
}

/// The actions that wait for a review.
#[derive(Debug)]
pub struct Inbox {
    /// The newest first.
    pub cases: Vec<Case>,
    /// If there are more, the id before which they come.
    pub next: Option<ActionId>,
}

/// How the inbox stands.
#[derive(Debug)]
pub struct InboxCounts {
    /// How many actions wait for a review, up to 100.
    pub held: usize,
    /// Those of them that a client is waiting for.
    pub awaited: Vec<ActionId>,
    /// How many events there are.
    pub events: u64,
}

impl Case {
    /// What a passkey signs to approve it for this many uses.
    pub fn challenge(&self, uses: u32) -> Result<Hash> {
        let (action, id) = (&self.summary.action, self.summary.id.to_string());
        let (subject, verdict) = (action.subject(), action.judgement().hash()?);
        Ok(Consent {
            action: &id,
            digest: subject.digest,
            session: subject.session,
            verdict,
            uses,
        }
        .challenge())
    }

    fn new(view: &View<'_>, active: &ActivePolicy, record: ActionRecord) -> Result<Self> {
        let (judgement, call) = (
            record.action().judgement(),
            record.proposal(view)?.map(|proposal| proposal.call),
        );
        let mut traced = Vec::new();
        if let Some(call) = call
            .as_ref()
            .filter(|_| !judgement.facts.origins.is_empty())
        {
            let policy = judge_of(view, active, &record)?;
            let evaluation = policy.examine(record.action().agent(), call);
            let high_stakes = policy.tool(&call.tool).is_some_and(|tool| tool.high_stakes);
            traced.extend(evaluation.traced().zip(&judgement.facts.origins).map(
                |((argument, value), origin)| Traced {
                    argument: argument.to_owned(),
                    value: value.to_owned(),
                    origin: origin.clone(),
                    is_vouched: origin.vouches(high_stakes),
                },
            ));
        }
        let run = index::run_of(view, &record, call.as_ref())?;
        Ok(Self {
            summary: Summary::new(view, record, Detail::Call)?,
            traced,
            run,
        })
    }
}

impl Queries<'_> {
    /// One page of the actions that wait for a review.
    pub async fn inbox(self, caller: &Caller, before: Option<ActionId>) -> Result<Inbox> {
        let policies = self.gate.policies.clone();
        self.gate
            .read(caller, Permission::ReadAll, move |view, _| {
                let keys =
                    action_keys(view, Some(State::Pending), None, before.as_ref(), PAGE + 1)?;
                let active = policies.active(view)?;
                let case = |key: &String| Case::new(view, &active, ActionRecord::load(view, key)?);
                let cases = keys
                    .iter()
                    .take(PAGE)
                    .map(case)
                    .collect::<Result<Vec<_>>>()?;
                Ok(Inbox {
                    next: cases
                        .last()
                        .filter(|_| keys.len() > PAGE)
                        .map(|last| last.summary.id.clone()),
                    cases,
                })
            })
            .await
    }

    /// One action, in any state.
    pub async fn case(self, caller: &Caller, id: ActionId) -> Result<Case> {
        let policies = self.gate.policies.clone();
        self.gate
            .read(caller, Permission::ReadAll, move |view, caller| {
                Case::new(
                    view,
                    &policies.active(view)?,
                    ActionRecord::load_for(view, caller, &id)?,
                )
            })
            .await
    }

    /// The figures by which a page tells that the inbox has changed.
    pub async fn pulse(self, caller: &Caller) -> Result<InboxCounts> {
        self.gate
            .read(caller, Permission::ReadAll, |view, _| {
                let keys = action_keys(view, Some(State::Pending), None, None, MAX_COUNTED)?;
                let ids = Vec::from_iter(
                    keys.iter()
                        .map(|key| key.trim_start_matches(ACTION_KEY_PREFIX)),
                );
                view.prefetch(|| Wanted::records(ids.iter().map(waiting_key)))?;
                let mut awaited = Vec::new();
                for id in ids.into_iter().map(str::parse) {
                    let id = id?;
                    if is_awaited(view, &id)? {
                        awaited.push(id);
                    }
                }
                Ok(InboxCounts {
                    held: keys.len(),
                    awaited,
                    events: view.size(),
                })
            })
            .await
    }
}

/// The policy that gave an action's latest verdict.
fn judge_of(view: &View<'_>, active: &ActivePolicy, record: &ActionRecord) -> Result<Arc<Policy>> {
    let digest = record.action().judgement().policy.digest;
    if digest == active.id.digest {
        return Ok(Arc::clone(&active.policy));
    }
    let compile = |seq: &u64| {
        Policy::from_json(view.private(*seq).ok()??)
            .ok()
            .filter(|policy| policy.digest() == digest)
    };
    record
        .events()
        .related
        .iter()
        .rev()
        .find_map(compile)
        .map(Arc::new)
        .ok_or_else(|| GateError::damaged("a policy cannot be read"))
}
