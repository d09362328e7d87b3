//! Labels a model call's session, and reserves its share of the budgets.

use tokio::sync::oneshot;
use wardkey_ledger::LedgerError;
use wardkey_policy::budget::{Estimate, RunUsage};
use wardkey_policy::record::Channel;
use wardkey_policy::{LabelSet, Permission, Source};

use crate::sessions::begun_calls::BegunCall;
use crate::sessions::budgets::{Day, allowance};
use crate::sessions::owners;
use crate::sessions::runs::Run;
use crate::sessions::session;
use crate::{
    AgentOperations, Caller, Destination, GateError, Pending, Reservation, Result, Turn, limits,
    record_keys,
};

/// What a step's request shows of its session.
#[derive(Clone, Debug, Default)]
pub struct Prompt {
    /// The tools whose results the model is about to read.
    pub tools: Vec<String>,
    /// The labels of whatever else the model is about to read.
    pub labels: LabelSet,
    /// Whether the run has been waiting for its user.
    pub follows_person: bool,
}

impl AgentOperations<'_> {
    /// Labels a session whose model reads results of `tools`, and other texts with `labels`. The
    /// labels are on disk when this returns.
    pub async fn label(
        self,
        caller: &Caller,
        turn: &Turn,
        tools: Vec<String>,
        labels: LabelSet,
    ) -> Result<()> {
        if tools.is_empty() && labels.is_empty() {
            return Ok(());
        }
        let turn = turn.tags(&self.gate.tagger(caller), caller);
        let policies = self.gate.policies.clone();
        let prefetch = self.gate.prefetch(|| [record_keys::session(&turn.session)]);
        let labelling = self
            .gate
            .queue(caller, Permission::Act, prefetch, move |tx, caller| {
                owners::enter(tx, &turn)?;
                session::expose_to_history(
                    tx,
                    caller,
                    &policies.active(tx)?.policy,
                    &turn.session,
                    &tools,
                )?;
                let rest = [(labels, Source::History { tool: None })];
                session::expose(tx, caller, &turn.session, Channel::History, rest)
            });
        labelling?.committed().await
    }

    /// Reserves what a model call may cost, or refuses the call, and labels the session for its
    /// `prompt`. A call with a `destination` is the server's, and is recorded even if the server stops.
    ///
    /// The labels are on disk first, in a write of their own. The reservation does not wait for the
    /// disk: its turn under the workspace's lock is enough to keep calls from overspending
    /// together. Call [`Self::secure`] before anything of the reply is passed on.
    pub async fn reserve(
        self,
        caller: &Caller,
        turn: &Turn,
        call: Estimate,
        prompt: Prompt,
        destination: Option<Destination>,
    ) -> Result<Reservation> {
        limits::label(
            "model",
            destination.as_ref().map(|destination| &destination.model),
        )?;
        self.label(caller, turn, prompt.tools, prompt.labels)
            .await?;
        let turn = turn.tags(&self.gate.tagger(caller), caller);
        let policies = self.gate.policies.clone();
        let follows_person = prompt.follows_person;
        let (sender, receiver) = oneshot::channel();
        let queued = self.gate.queue(
            caller,
            Permission::Act,
            self.gate
                .prefetch(|| turn.records(caller.name()))
                .deferred_commit(),
            move |tx, caller| {
                owners::enter(tx, &turn)?;
                let agent = caller.name();
                let mut run = Run::open(tx, &turn)?;
                if follows_person {
                    run.usage.resume(tx.now());
                }
                let day = Day::today(tx, agent)?;
                let policy = policies.active(tx)?.policy;
                let now = tx.now();
                let check_budget = |usage: &RunUsage, today| {
                    allowance(&policy, agent, |budget| {
                        usage.allows(budget, &call, today, now)
                    })
                };
                let allowance = check_budget(&run.usage, day.nanousd).map_err(|refusal| {
                    // Tell apart a call that is kept out only by other calls' reservations.
                    let without_reservations = check_budget(
                        &run.usage.clone().settled(),
                        day.nanousd.saturating_sub(day.held),
                    );
                    match (refusal, without_reservations) {
                        (GateError::OverBudget(reason), Ok(_)) => GateError::Reserved(reason),
                        (refusal, _) => refusal,
                    }
                })?;
                let spend = call.with_output(call.output_tokens.min(allowance.output_tokens));
                let begun = destination.map(|destination| BegunCall {
                    node: tx.node(),
                    actor: caller.actor(),
                    turn,
                    destination,
                    day: day.number,
                    spend,
                });
                let reservation = Reservation {
                    begun: begun.map(|begun| begun.save(tx)).transpose()?,
                    write: None,
                    day: day.number,
                    spend,
                    allowance,
                };
                run.usage.tick(tx.now());
                run.usage.reserve(spend);
                if call.is_step {
                    run.usage.count_step();
                }
                run.save(tx)?;
                day.reserve(spend.nanousd).save(tx, agent)?;
                // A caller that has left would never settle the reservation, so the write fails,
                // which undoes the reservation.
                sender
                    .send(reservation)
                    .map_err(|_| LedgerError::Uncertain.into())
            },
        )?;
        match receiver.await {
            Ok(reservation) => Ok(Reservation {
                write: Some(queued),
                ..reservation
            }),
            Err(_) => {
                queued.committed().await?;
                Err(LedgerError::Uncertain.into())
            }
        }
    }

    /// Waits until the `write` of a reservation is on disk. It is there already unless the provider
    /// was very quick.
    pub async fn secure(self, caller: &Caller, write: Pending<()>) -> Result<()> {
        if write.is_waiting() {
            self.gate.hasten(caller);
        }
        write.committed().await
    }
}
