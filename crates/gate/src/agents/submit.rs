//! The one way to put calls to the gate: judge them together, wait for their reviews, and claim
//! those that may run.
//!
//! No call is claimed while another of its submission is waited for, and nothing is waited for
//! after a claim. So a client that leaves during the wait has spent nothing, and every permit that
//! is won reaches the caller.

use std::future::pending;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use wardkey_evidence::json::Object;
use wardkey_policy::action::State;
use wardkey_policy::{Call, Labels, Permission, Reading};

use crate::actions::batch::{CheckedCall, Claimant, Entered, Round, SubmissionJudge};
use crate::actions::groundwork::{Groundwork, PreparedCall};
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
        let proposed = Vec::from_iter(
            calls
                .into_iter()
                .map(|(call, runner)| CheckedCall::new(&tagger, caller, call, runner)),
        );
        // These also keep a large call from being freed under the lock.
        let for_permits = Vec::from_iter(proposed.iter().map(|call| {
            let call = call.as_ref().ok()?;
            Some(Arc::clone(call.request.prepared()))
        }));
        let round = self
            .judge_and_claim(caller, proposed, transcript, !wait.is_zero())
            .await?;
        let round = self.wait_and_claim(caller, round, deadline, waiter).await?;
        round.into_outcomes(&for_permits)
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
        let read_policies = policies.clone();
        let read_tagger = tagger.clone();
        let read_id = id.clone();
        let readings = self.gate.readings.clone();
        let read = self
            .gate
            .read(caller, Permission::Act, move |view, caller| {
                let record = ActionRecord::load_for(view, caller, &read_id)?;
                let subject = record.action().subject();
                let tool = tool.as_ref().unwrap_or(&subject.tool);
                if digest(&read_tagger, tool, &arguments).0 != subject.digest {
                    return Err(GateError::CallMismatch);
                }
                let policy = read_policies.active(view)?;
                let groundwork =
                    Groundwork::for_claims(view, &policy, caller.name(), &[record], readings)?;
                Ok((Arc::new(groundwork), arguments))
            });
        let (groundwork, arguments) = read.await?;
        let for_permit = PreparedCall::new(Call {
            arguments,
            ..Call::default()
        });
        let for_write = Arc::clone(&groundwork);
        let write = self.gate.queue(
            caller,
            Permission::Act,
            self.gate.prefetch_for(&id),
            move |tx, caller| {
                let record = ActionRecord::load_current(tx, &id)?;
                let entered = Entered::new(record, Claimant::Host(Some(token.hash(&tagger))));
                let batch = SubmissionJudge {
                    caller,
                    tagger: &tagger,
                    policy: &policies.active(tx)?,
                    groundwork: &for_write,
                };
                batch.claim(tx, vec![Ok(entered)], !wait.is_zero(), false)
            },
        );
        let round = write?.committed().await?;
        let round = self.wait_and_claim(caller, round, deadline, &()).await?;
        only_answer(round.into_outcomes(&[Some(for_permit)])?)
    }

    /// Finds or opens each call's action and claims those that may run, in one write. Most calls are
    /// in a session with no labels, and are prepared without a read. If one is not, the write changes
    /// nothing and hands the calls back, a read prepares them, and the write is tried a second time.
    async fn judge_and_claim(
        self,
        caller: &Caller,
        mut proposed: Vec<Result<CheckedCall>>,
        transcript: Vec<Reading>,
        may_wait: bool,
    ) -> Result<Round> {
        let mut groundwork = Arc::new(Groundwork::default());
        match self.gate.policies.last(caller.workspace()) {
            Some(policy) if transcript.is_empty() => {
                for call in proposed.iter().flatten() {
                    let evaluation = call.request.prepared().evaluation(&policy, caller.name());
                    evaluation.work_ahead(&Labels::new());
                }
            }
            _ => {
                (groundwork, proposed) =
                    self.prepare_proposals(caller, proposed, transcript).await?
            }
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
            let for_write = Arc::clone(&groundwork);
            let write = self
                .gate
                .queue(caller, Permission::Act, prefetch, move |tx, caller| {
                    let policy = &policies.active(tx)?;
                    for call in proposed.iter().flatten() {
                        if !for_write.is_from_read
                            && Groundwork::is_needed(
                                tx,
                                &policy.policy,
                                caller.name(),
                                &call.request,
                            )?
                        {
                            return Ok(ControlFlow::Continue(proposed));
                        }
                    }
                    let batch = SubmissionJudge {
                        caller,
                        tagger: &tagger,
                        policy,
                        groundwork: &for_write,
                    };
                    let entered = batch.enter(tx, proposed)?;
                    batch
                        .claim(tx, entered, may_wait, true)
                        .map(ControlFlow::Break)
                });
            match write?.committed().await? {
                ControlFlow::Break(round) if round.is_unprepared => {
                    return self.claim_again(caller, round, may_wait).await;
                }
                ControlFlow::Break(round) => return Ok(round),
                ControlFlow::Continue(unprepared) => {
                    (groundwork, proposed) = self
                        .prepare_proposals(caller, unprepared, Vec::new())
                        .await?;
                }
            }
        }
    }

    /// Prepares proposals in a read, and hands them back with their groundwork.
    async fn prepare_proposals(
        self,
        caller: &Caller,
        proposed: Vec<Result<CheckedCall>>,
        transcript: Vec<Reading>,
    ) -> Result<(Arc<Groundwork>, Vec<Result<CheckedCall>>)> {
        let readings = self.gate.readings.clone();
        let policies = self.gate.policies.clone();
        self.gate
            .read(caller, Permission::Act, move |view, caller| {
                let requests = Vec::from_iter(proposed.iter().flatten().map(|call| &call.request));
                let policy = policies.active(view)?;
                let groundwork = Groundwork::for_proposals(
                    view,
                    &policy,
                    caller.name(),
                    transcript,
                    &requests,
                    readings,
                )?;
                Ok((Arc::new(groundwork), proposed))
            })
            .await
    }

    /// Prepares the actions of a round that granted nothing in a read, and claims them in a write.
    async fn claim_again(self, caller: &Caller, round: Round, may_wait: bool) -> Result<Round> {
        let policies = self.gate.policies.clone();
        let readings = self.gate.readings.clone();
        let ids = Vec::from_iter(round.summaries().map(|(_, summary)| summary.id.clone()));
        let read = self
            .gate
            .read(caller, Permission::Act, move |view, caller| {
                let records = ids
                    .iter()
                    .map(|id| ActionRecord::load_for(view, caller, id));
                let records = records.collect::<Result<Vec<_>>>()?;
                Groundwork::for_claims(
                    view,
                    &policies.active(view)?,
                    caller.name(),
                    &records,
                    readings,
                )
            });
        let groundwork = Arc::new(read.await?);
        let for_write = Arc::clone(&groundwork);
        let tagger = self.gate.tagger(caller);
        let policies = self.gate.policies.clone();
        let write = self.gate.write(caller, Permission::Act, move |tx, caller| {
            let batch = SubmissionJudge {
                caller,
                tagger: &tagger,
                policy: &policies.active(tx)?,
                groundwork: &for_write,
            };
            let entered = round.reopen(tx)?;
            batch.claim(tx, entered, may_wait, false)
        });
        write.await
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
            round = self.claim_again(caller, round, may_wait).await?;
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
