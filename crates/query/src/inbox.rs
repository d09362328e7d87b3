//! Gathers the actions that wait for a review, each with all that a reviewer needs to answer it.

use std::sync::Arc;

use wardkey_evidence::Hash;
use wardkey_gate::stored::{
    ACTION_KEY_PREFIX, ActionRecord, Detail, Obstacle, action_keys, is_awaited, obstacles, step_at,
    waiting_key,
};
use wardkey_gate::{ActionId, ActivePolicy, Caller, Filter, GateError, Summary};
use wardkey_ledger::{Snapshot, Tagger, View, Wanted};
use wardkey_policy::action::State;
use wardkey_policy::provenance::Origin;
use wardkey_policy::record::{Consent, Remark, Remember, Step};
use wardkey_policy::{Permission, Policy};

use crate::index::lists::{Scan, Shelf, Trait};
use crate::{Queries, Result, Search, index};

const PAGE: usize = 20;
/// The held actions are counted up to this many.
const MAX_COUNTED: usize = 100;

/// An action, with what a person needs to judge it.
#[derive(Debug)]
pub struct Case {
    /// The action, with its call.
    pub summary: Summary,
    /// Each target and link in the call, with where it came from. Empty unless a label could hold
    /// the call.
    pub traced: Vec<Traced>,
    /// The run that the action is listed in.
    pub run: Hash,
    /// The end user that the call names, or else its session's.
    pub end_user: Option<String>,
    /// What would now stop the action at its claim.
    pub obstacles: Vec<Obstacle>,
    /// If the action is cancelled: who did that, and why unless that is erased.
    pub cancelled: Option<(String, Option<String>)>,
}

/// A target or a link in a call's arguments, with where it came from.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Traced {
    pub argument: String,
    pub value: String,
    pub origin: Origin,
    /// Whether the value's origin is trusted enough for the tool.
    pub is_vouched: bool,
}

/// The actions that wait for a person.
#[derive(Debug)]
pub struct Inbox {
    /// One page of them, the newest first.
    pub cases: Vec<Case>,
    /// The `before` that gives the next page, if there is one.
    pub next: Option<ActionId>,
}

/// The counts by which a page tells that the inbox has changed.
#[derive(Debug)]
pub struct InboxCounts {
    /// How many actions wait for a review, up to 100.
    pub held: usize,
    /// How many wait to be reconciled, up to 100, as far as the index has got.
    pub unsettled: usize,
    /// The counted actions that a client is waiting for.
    pub awaited: Vec<ActionId>,
    /// How many events the workspace's chain has.
    pub events: u64,
}

impl Case {
    /// What a passkey signs to approve the action for this many uses, and perhaps to remember that.
    pub fn challenge(&self, uses: u32, remember: Option<Remember>) -> Result<Hash> {
        let action = &self.summary.action;
        let id = self.summary.id.to_string();
        let subject = action.subject();
        let verdict = action.judgement().hash()?;
        Ok(Consent {
            action: &id,
            digest: subject.digest,
            session: subject.session,
            verdict,
            uses,
            remember,
        }
        .challenge())
    }

    /// For how long an approval could be remembered, if that would let later calls pass.
    pub fn offer_to_remember(&self) -> Option<Remember> {
        let call = self.summary.call.as_ref()?;
        self.summary
            .action
            .is_worth_remembering()
            .then(|| Remember::for_session_of(call))
    }

    fn new(view: &View<'_>, active: &ActivePolicy, record: ActionRecord) -> Result<Self> {
        let judgement = record.action().judgement();
        let call = record.proposal(view)?.map(|proposal| proposal.call);
        let mut traced = Vec::new();
        if let Some(call) = &call
            && !judgement.facts.origins.is_empty()
        {
            let policy = policy_of_verdict(view, active, &record)?;
            let evaluation = policy.evaluation_of(record.action().agent(), call);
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
        let run = index::runs::run_of(view, &record, call.as_ref())?;
        let end_user = match call.map(|call| call.end_user) {
            Some(None) => index::sessions::end_user(view, &record.action().subject().session)?,
            named => named.flatten(),
        };
        Ok(Self {
            end_user,
            obstacles: obstacles(view, &record)?,
            cancelled: cancellation(view, &record)?,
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
            .read(caller, Permission::ReadActions, move |view, caller| {
                let keys = action_keys(
                    view,
                    &Filter {
                        before,
                        ..pending(caller)
                    },
                    PAGE + 1,
                )?;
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

    /// One page of the actions that may have taken effect, and wait for somebody to find out.
    pub async fn unsettled(self, caller: &Caller, before: Option<ActionId>) -> Result<Inbox> {
        let search = Search {
            is_unsettled: true,
            before,
            limit: Some(PAGE),
            ..Search::default()
        };
        let found = self.search(caller, search).await?;
        let mut cases = Vec::new();
        for row in found.rows {
            cases.push(self.case(caller, row.summary.id).await?);
        }
        Ok(Inbox {
            cases,
            next: found.next,
        })
    }

    /// The [`Case`] of one action, in any state.
    pub async fn case(self, caller: &Caller, id: ActionId) -> Result<Case> {
        let policies = self.gate.policies.clone();
        self.gate
            .read(caller, Permission::ReadActions, move |view, caller| {
                Case::new(
                    view,
                    &policies.active(view)?,
                    ActionRecord::load_for(view, caller, &id)?,
                )
            })
            .await
    }

    /// Counts the held actions and the events, so that a page can tell that the inbox has changed.
    pub async fn inbox_counts(self, caller: &Caller) -> Result<InboxCounts> {
        let tagger = self.gate.tagger(caller);
        self.gate
            .read(caller, Permission::ReadActions, move |view, caller| {
                let unsettled = count_unsettled(view, &tagger, caller)?;
                let keys = action_keys(view, &pending(caller), MAX_COUNTED)?;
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
                    unsettled,
                    awaited,
                    events: view.size(),
                })
            })
            .await
    }
}

/// How many of the actions that the caller may see wait to be reconciled, up to [`MAX_COUNTED`].
fn count_unsettled(view: &Snapshot<'_>, tagger: &Tagger, caller: &Caller) -> Result<usize> {
    let agents = caller.confined_to();
    let lists = match &agents {
        Some(agents) => Vec::from_iter(agents.iter().map(|agent| Some(Trait::Agent(agent)))),
        None => vec![None],
    };
    let mut count = 0;
    for list in lists {
        let traits = [Trait::Unsettled].into_iter().chain(list);
        let mut scan = Scan::new(Shelf::Actions, tagger, traits, 1..view.size() + 1);
        while count < MAX_COUNTED && !scan.remaining.is_empty() {
            count += scan.next(view)?.len();
        }
    }
    Ok(count.min(MAX_COUNTED))
}

/// Who cancelled an action and why, if it is cancelled.
fn cancellation(
    view: &View<'_>,
    record: &ActionRecord,
) -> Result<Option<(String, Option<String>)>> {
    if record.action().state() != State::Cancelled {
        return Ok(None);
    }
    for seq in record.events().all.iter().rev() {
        if let (Step::ActionCancelled {}, actor) = step_at(view, *seq)? {
            let reason = view.private::<Remark>(*seq)?.map(|remark| remark.reason);
            return Ok(Some((actor.id, reason.filter(|reason| !reason.is_empty()))));
        }
    }
    Ok(None)
}

fn pending(caller: &Caller) -> Filter {
    Filter {
        agents: caller.confined_to(),
        state: Some(State::Pending),
        ..Filter::default()
    }
}

/// The policy that gave an action's latest verdict.
fn policy_of_verdict(
    view: &View<'_>,
    active: &ActivePolicy,
    record: &ActionRecord,
) -> Result<Arc<Policy>> {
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
