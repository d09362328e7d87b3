//! A model call takes from its budgets before it is made, and gives back after what it did not use.

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use wardkey_ledger::{LedgerError, Transaction, View};
use wardkey_policy::budget::{Allowance, Budget, Estimate, Limit, RunUsage, Spend};
use wardkey_policy::document::Mode;
use wardkey_policy::record::Channel;
use wardkey_policy::{Marks, Permission, Policy, Source};

use crate::runs::Run;
use crate::turn::TurnTags;
use crate::{Caller, Gate, GateError, Result, Turn, names, sessions};

const MICROS_PER_DAY: i64 = 24 * 60 * 60 * 1_000_000;

/// What is set aside for one model call. It cannot be cloned, so it is settled at most once; and until it
/// is, it counts as spent.
#[derive(Debug)]
pub struct Reservation {
    day: i64,
    spend: Spend,
    allowance: Allowance,
}

impl Reservation {
    /// How much it is.
    pub fn spend(&self) -> Spend {
        self.spend
    }

    /// The longest reply that the budgets had room for.
    pub fn allowance(&self) -> Allowance {
        self.allowance
    }
}

/// What a finished model call takes from its budgets.
#[derive(Debug, Default)]
pub struct Charge {
    /// What it came to.
    pub spend: Spend,
    /// What was set aside for it.
    pub reservation: Option<Reservation>,
    /// Whether it is a step that has not been counted yet.
    pub is_step: bool,
}

/// What a step's request shows of its session.
#[derive(Clone, Debug, Default)]
pub struct Prompt {
    /// The tools whose results the model is about to read.
    pub tools: Vec<String>,
    /// The labels of whatever else it is about to read.
    pub labels: Marks,
    /// Whether the run has been waiting for its user.
    pub follows_person: bool,
}

/// What an agent has spent and reserved on one UTC day.
#[derive(Serialize, Deserialize)]
struct Day {
    number: i64,
    nanousd: u64,
    /// The part of that which is reserved.
    held: u64,
}

impl Day {
    fn today(view: &View<'_>, agent: &str) -> Result<Self> {
        let number = view.now().as_micros() / MICROS_PER_DAY;
        Ok(view
            .get(&names::day(agent))?
            .filter(|day: &Self| day.number == number)
            .unwrap_or(Self {
                number,
                nanousd: 0,
                held: 0,
            }))
    }

    fn reserve(self, nanousd: u64) -> Self {
        Self {
            nanousd: self.nanousd.saturating_add(nanousd),
            held: self.held.saturating_add(nanousd),
            ..self
        }
    }

    fn settle(self, reserved: u64, spent: u64) -> Self {
        let nanousd = self.nanousd.saturating_sub(reserved).saturating_add(spent);
        Self {
            nanousd,
            held: self.held.saturating_sub(reserved),
            ..self
        }
    }

    fn save(&self, tx: &mut Transaction<'_>, agent: &str) -> Result<()> {
        Ok(tx.put(names::day(agent), self)?)
    }
}

pub(crate) fn today(view: &View<'_>, agent: &str) -> Result<u64> {
    Day::today(view, agent).map(|day| day.nanousd)
}

/// Refuses a model call that `agent`'s budget has no `room` for, unless the policy only observes.
pub(crate) fn allowance(
    policy: &Policy,
    agent: &str,
    room: impl FnOnce(&Budget) -> std::result::Result<Allowance, Limit>,
) -> Result<Allowance> {
    if policy.document().mode == Mode::Observe {
        return Ok(Allowance {
            output_tokens: u64::MAX,
            limit: Limit::Tokens,
        });
    }
    let budget = policy.document().budget(agent);
    room(&budget).map_err(|limit| GateError::OverBudget(budget.explain(limit)))
}

impl Gate {
    /// Labels a session whose model reads results of `tools`, and other texts with `labels`. That is on disk when this
    /// returns.
    pub async fn label(
        &self,
        caller: &Caller,
        turn: &Turn,
        tools: Vec<String>,
        labels: Marks,
    ) -> Result<()> {
        if tools.is_empty() && labels.is_empty() {
            return Ok(());
        }
        let (turn, policies) = (
            turn.tags(&self.tagger(caller), caller),
            self.policies.clone(),
        );
        let prefetch = self.prefetch(|| [names::session(&turn.session)]);
        let labelling = self.queue(caller, Permission::Act, prefetch, move |tx, caller| {
            sessions::enter(tx, &turn)?;
            sessions::expose_to_history(
                tx,
                caller,
                &policies.active(tx)?.policy,
                &turn.session,
                &tools,
            )?;
            let rest = [(labels, Source::History { tool: None })];
            sessions::expose(tx, caller, &turn.session, Channel::History, rest)
        });
        labelling?.committed().await
    }

    /// Sets aside what a model call may come to, or refuses it, and labels the session for its `prompt`.
    ///
    /// The labels are on disk first, in a write of their own. The reservation does not wait for the disk: its turn under
    /// the workspace's lock is enough to keep calls from overspending together, and a crash in the next few milliseconds forgets one estimate.
    pub async fn reserve(
        &self,
        caller: &Caller,
        turn: &Turn,
        call: Estimate,
        prompt: Prompt,
    ) -> Result<Reservation> {
        self.label(caller, turn, prompt.tools, prompt.labels)
            .await?;
        let (turn, policies) = (
            turn.tags(&self.tagger(caller), caller),
            self.policies.clone(),
        );
        let follows_person = prompt.follows_person;
        let (sender, receiver) = oneshot::channel();
        let queued = self.queue(
            caller,
            Permission::Act,
            self.prefetch(|| turn.records(caller.name()))
                .deferred_commit(),
            move |tx, caller| {
                sessions::enter(tx, &turn)?;
                let (agent, mut run) = (caller.name(), Run::open(tx, &turn)?);
                if follows_person {
                    run.usage.resume(tx.now());
                }
                let (day, policy, now) = (
                    Day::today(tx, agent)?,
                    policies.active(tx)?.policy,
                    tx.now(),
                );
                let room = |usage: &RunUsage, today| {
                    allowance(&policy, agent, |budget| {
                        usage.allows(budget, &call, today, now)
                    })
                };
                let allowance = room(&run.usage, day.nanousd).map_err(|refusal| {
                    match (
                        refusal,
                        room(
                            &run.usage.clone().settled(),
                            day.nanousd.saturating_sub(day.held),
                        ),
                    ) {
                        (GateError::OverBudget(reason), Ok(_)) => GateError::Reserved(reason),
                        (refusal, _) => refusal,
                    }
                })?;
                let spend = call.with_output(call.output_tokens.min(allowance.output_tokens));
                let reservation = Reservation {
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
                // A caller that has left would never settle it, and an error undoes it.
                sender
                    .send(reservation)
                    .map_err(|_| LedgerError::Uncertain.into())
            },
        )?;
        match receiver.await {
            Ok(reservation) => Ok(reservation),
            Err(_) => queued
                .committed()
                .await
                .and(Err(LedgerError::Uncertain.into())),
        }
    }
}

impl Charge {
    pub(crate) fn settle(
        self,
        tx: &mut Transaction<'_>,
        agent: &str,
        turn: &TurnTags,
    ) -> Result<()> {
        let Self {
            spend,
            reservation,
            is_step,
        } = self;
        Run::update(tx, turn, |usage, now| {
            usage.tick(now);
            usage.settle(
                reservation
                    .as_ref()
                    .map(Reservation::spend)
                    .unwrap_or_default(),
                spend,
            );
            if is_step {
                usage.count_step();
            }
        })?;
        let day = Day::today(tx, agent)?;
        let reserved = reservation
            .filter(|reservation| reservation.day == day.number)
            .map_or(0, |reservation| reservation.spend.nanousd);
        day.settle(reserved, spend.nanousd).save(tx, agent)
    }
}
