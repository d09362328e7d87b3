//! The one way to put calls to the gate: judge them together, wait for their reviews, and claim
//! those that may run.
//!
//! No call is claimed while another of its submission is waited for, and nothing is waited for
//! after a claim. So a client that leaves during the wait has spent nothing, and every permit that
//! is won reaches the caller.

use std::future::pending;
use std::ops::ControlFlow;
use std::time::Duration;

use tokio::time::Instant;
use wardkey_evidence::json::Object;
use wardkey_policy::action::State;
use wardkey_policy::{Call, Permission, Reading};

use crate::actions::batch::{CheckedCall, Claimant, Entered, Round, SubmissionJudge};
use crate::actions::provenance::ProvenanceCache;
use crate::actions::record::ActionRecord;
use crate::actions::request::digest;
use crate::{
    ActionId, AgentOperations, Answer, Caller, ClaimToken, GateError, Outcome, Result, Runner,
    Submission, Summary,
};

/// The client that a submission waits for. `()` is one that needs no attention.
pub trait Waiter: Sync {
    /// Is told, before a wait for a review, which actions are left unclaimed, each with its call's
    /// position.
    fn hold(&self, _unclaimed: Vec<(usize, Summary)>) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Waits until the client has left. The wait then ends, and nothing is claimed.
    fn left(&self) -> impl Future<Output = ()> + Send {
        pending()
    }

    /// Whether the calls could still be carried out after a wait. If not, nothing is claimed.
    fn is_ready(&self) -> impl Future<Output = bool> + Send {
        async { true }
    }
}

impl Waiter for () {}

impl AgentOperations<'_> {
    /// Finds or opens an action for each call, waits for those that are held, and claims those that
    /// are allowed.
    pub async fn submit(
        self,
        caller: &Caller,
        submission: Submission,
        waiter: &impl Waiter,
    ) -> Result<Vec<Outcome>> {
        let Submission {
            calls,
            transcript,
            wait,
        } = submission;
        let deadline = Instant::now() + wait;
        let tagger = self.gate.tagger(caller);
        let for_permits = Vec::from_iter(calls.iter().map(|(call, _)| call.clone()));
        let proposed = calls
            .into_iter()
            .map(|(call, runner)| CheckedCall::new(&tagger, caller, call, runner));
        let round = self
            .judge_and_claim(caller, proposed.collect(), transcript, !wait.is_zero())
            .await?;
        let round = self.wait_and_claim(caller, round, deadline, waiter).await?;
        Ok(round.into_outcomes(for_permits))
    }

    /// Submits a single call through [`Self::submit`], and gives its answer.
    pub async fn propose(
        self,
        caller: &Caller,
        call: Call,
        runner: Runner,
        wait: Duration,
        waiter: &impl Waiter,
    ) -> Result<Answer> {
        let submission = Submission {
            calls: vec![(call, runner)],
            transcript: Vec::new(),
            wait,
        };
        only_answer(self.submit(caller, submission, waiter).await?)
    }

    /// Claims an action for the call that a host is about to run, which must be the one proposed.
    /// It waits as [`Self::submit`] does.
    pub async fn claim(
        self,
        caller: &Caller,
        id: ActionId,
        (tool, arguments): (Option<String>, Object),
        token: ClaimToken,
        wait: Duration,
    ) -> Result<Answer> {
        let deadline = Instant::now() + wait;
        let tagger = self.gate.tagger(caller);
        let policies = self.gate.policies.clone();
        let for_permit = Call {
            arguments: arguments.clone(),
            ..Call::default()
        };
        let write = self.gate.queue(
            caller,
            Permission::Act,
            self.gate.prefetch_for(&id),
            move |tx, caller| {
                let mut record = ActionRecord::load_for(tx, caller, &id)?;
                let subject = record.action().subject();
                let tool = tool.as_ref().unwrap_or(&subject.tool);
                let (call_digest, _) = digest(&tagger, tool, &arguments);
                if call_digest != subject.digest {
                    return Err(GateError::CallMismatch);
                }
                record.apply_deadline(tx)?;
                let entered = Entered::new(record, Claimant::Host(Some(token.hash(&tagger))));
                let batch = SubmissionJudge {
                    caller,
                    tagger: &tagger,
                    policy: &policies.active(tx)?,
                    provenance_cache: &ProvenanceCache::default(),
                };
                batch.claim(tx, vec![Ok(entered)], !wait.is_zero())
            },
        );
        let round = write?.committed().await?;
        let round = self.wait_and_claim(caller, round, deadline, &()).await?;
        only_answer(round.into_outcomes(vec![for_permit]))
    }

    /// Finds or opens each call's action and claims those that may run, in one write. Most calls
    /// need no search for where their values came from. If one does, the write changes nothing and
    /// hands the calls back, the search runs in a read, and the write is tried a second time.
    async fn judge_and_claim(
        self,
        caller: &Caller,
        mut proposed: Vec<Result<CheckedCall>>,
        transcript: Vec<Reading>,
        may_wait: bool,
    ) -> Result<Round> {
        let mut provenance_cache = None;
        if !transcript.is_empty() {
            (provenance_cache, proposed) =
                self.trace_provenance(caller, proposed, transcript).await?;
        }
        loop {
            let tagger = self.gate.tagger(caller);
            let policies = self.gate.policies.clone();
            let prefetch = self.gate.prefetch(|| {
                let policy = policies.last(caller.workspace());
                let records =
                    |call: &CheckedCall| call.records(&tagger, caller.name(), policy.as_deref());
                Vec::from_iter(proposed.iter().flatten().flat_map(records))
            });
            let write = self
                .gate
                .queue(caller, Permission::Act, prefetch, move |tx, caller| {
                    let policy = &policies.active(tx)?;
                    for call in proposed.iter().flatten() {
                        if provenance_cache.is_none()
                            && ProvenanceCache::is_needed(tx, &policy.policy, &call.request)?
                        {
                            return Ok(ControlFlow::Continue(proposed));
                        }
                    }
                    let batch = SubmissionJudge {
                        caller,
                        tagger: &tagger,
                        policy,
                        provenance_cache: &provenance_cache.unwrap_or_default(),
                    };
                    let entered = batch.enter(tx, proposed)?;
                    batch.claim(tx, entered, may_wait).map(ControlFlow::Break)
                });
            match write?.committed().await? {
                ControlFlow::Break(round) => return Ok(round),
                ControlFlow::Continue(untraced) => {
                    (provenance_cache, proposed) =
                        self.trace_provenance(caller, untraced, Vec::new()).await?
                }
            }
        }
    }

    /// Searches for where the calls' values came from, outside the workspace's lock. Hands the
    /// calls back with what it found.
    async fn trace_provenance(
        self,
        caller: &Caller,
        proposed: Vec<Result<CheckedCall>>,
        transcript: Vec<Reading>,
    ) -> Result<(Option<ProvenanceCache>, Vec<Result<CheckedCall>>)> {
        let policies = self.gate.policies.clone();
        self.gate
            .read(caller, Permission::Act, move |view, caller| {
                let requests = proposed.iter().flatten().map(|call| &call.request);
                let provenance_cache = ProvenanceCache::follow(
                    view,
                    &policies.active(view)?,
                    caller.name(),
                    transcript,
                    requests,
                )?;
                Ok((Some(provenance_cache), proposed))
            })
            .await
    }

    /// Waits and claims in turn, until a round leaves nothing to wait for.
    async fn wait_and_claim(
        self,
        caller: &Caller,
        mut round: Round,
        deadline: Instant,
        waiter: &impl Waiter,
    ) -> Result<Round> {
        while round.is_deferred {
            let is_any_held = round
                .summaries()
                .any(|(_, summary)| summary.action.state() == State::Pending);
            if is_any_held {
                let unclaimed = round
                    .summaries()
                    .filter(|(_, summary)| summary.action.is_unclaimed())
                    .map(|(at, summary)| (at, summary.clone()))
                    .collect();
                waiter.hold(unclaimed).await?;
            }
            let waits = Vec::from_iter(
                round
                    .awaited()
                    .map(|summary| self.wait_for_action(caller, summary, deadline)),
            );
            tokio::select! {
                biased;
                () = waiter.left() => break,
                waited = futures_util::future::try_join_all(waits) => waited?,
            };
            if !waiter.is_ready().await {
                break;
            }
            let may_wait = Instant::now() < deadline && !self.gate.is_stopping();
            let tagger = self.gate.tagger(caller);
            let policies = self.gate.policies.clone();
            let write = self.gate.write(caller, Permission::Act, move |tx, caller| {
                let batch = SubmissionJudge {
                    caller,
                    tagger: &tagger,
                    policy: &policies.active(tx)?,
                    provenance_cache: &ProvenanceCache::default(),
                };
                let entered = round.reopen(tx)?;
                batch.claim(tx, entered, may_wait)
            });
            round = write.await?;
        }
        Ok(round)
    }

    /// Waits until the action is neither held nor running, the deadline has come, or the server
    /// stops.
    async fn wait_for_action(
        self,
        caller: &Caller,
        summary: &Summary,
        deadline: Instant,
    ) -> Result<()> {
        let mut state = summary.action.state();
        while matches!(state, State::Pending | State::Claimed) && !self.gate.is_stopping() {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                break;
            }
            let latest = self.gate.action(caller, &summary.id, left).await?;
            state = latest.action.state();
        }
        Ok(())
    }
}

/// The answer to a submission of one call.
fn only_answer(mut outcomes: Vec<Outcome>) -> Result<Answer> {
    match outcomes.pop() {
        Some(Outcome::Judged(answer)) => Ok(*answer),
        Some(Outcome::Invalid(error)) => Err(error),
        Some(Outcome::PassedOn) | None => Err(GateError::Invalid(
            "the call was left to another door".to_owned(),
        )),
    }
}
