//! Reserving from budgets before a model call is made, and giving back afterwards what it did not
//! use.

use serde::{Deserialize, Serialize};
use wardkey_ledger::{Transaction, View};
use wardkey_policy::Policy;
use wardkey_policy::budget::{Allowance, Budget, Limit, Spend};
use wardkey_policy::document::Mode;

use super::runs::Run;
use super::turn::TurnTags;
use crate::{GateError, Pending, Result, record_keys};

const MICROS_PER_DAY: i64 = 24 * 60 * 60 * 1_000_000;

/// What is set aside for one model call. It cannot be cloned, so it is settled at most once; and
/// until it is, it counts as spent.
#[derive(Debug)]
pub struct Reservation {
    pub(crate) day: i64,
    pub(crate) spend: Spend,
    pub(crate) allowance: Allowance,
    /// The key of the record that says that the call has begun, if the server makes it.
    pub(crate) begun: Option<String>,
    /// The write that made the reservation, until [`Self::take_write`] takes it.
    pub(crate) write: Option<Pending<()>>,
}

impl Reservation {
    /// How much is set aside.
    pub fn spend(&self) -> Spend {
        self.spend
    }

    /// The longest reply that the budgets had room for.
    pub fn allowance(&self) -> Allowance {
        self.allowance
    }

    /// Takes the write that made the reservation. Pass it to [`crate::AgentOperations::secure`]
    /// before anything of the reply is passed on.
    pub fn take_write(&mut self) -> Option<Pending<()>> {
        self.write.take()
    }
}

/// What a finished model call takes from its budgets.
#[derive(Debug, Default)]
pub struct Charge {
    /// What the call used.
    pub spend: Spend,
    /// What was set aside for the call.
    pub reservation: Option<Reservation>,
    /// Whether the call is a step that has not been counted yet.
    pub is_step: bool,
}

impl Charge {
    /// Whether another node took this one for stopped, and has charged the call its reservation.
    pub(crate) fn is_written_off(&self, view: &View<'_>) -> Result<bool> {
        match &self.reservation {
            Some(Reservation {
                begun: Some(key),
                write: None,
                ..
            }) => Ok(!view.has(key)?),
            _ => Ok(false),
        }
    }

    /// Replaces the reservation with what the call used.
    pub(crate) fn settle(
        self,
        tx: &mut Transaction<'_>,
        agent: &str,
        turn: &TurnTags,
    ) -> Result<()> {
        if self.is_step {
            Run::update(tx, turn, |usage, _| usage.count_step())?;
        }
        let mut reserved = (0, Spend::default());
        if let Some(reservation) = self.reservation {
            reserved = (reservation.day, reservation.spend);
            if let Some(begun) = reservation.begun {
                tx.remove(begun);
            }
        }
        replace_reservation(tx, agent, turn, reserved, self.spend)
    }
}

/// Replaces what was reserved on a day with what was `spent`, in the run's usage and the agent's day.
/// A reservation from an earlier day gives nothing back to today.
pub(crate) fn replace_reservation(
    tx: &mut Transaction<'_>,
    agent: &str,
    turn: &TurnTags,
    (reserved_on, reserved): (i64, Spend),
    spent: Spend,
) -> Result<()> {
    Run::update(tx, turn, |usage, now| {
        usage.tick(now);
        usage.settle(reserved, spent);
    })?;
    let day = Day::today(tx, agent)?;
    let given_back = if reserved_on == day.number {
        reserved.nanousd
    } else {
        0
    };
    day.settle(given_back, spent.nanousd).save(tx, agent)
}

/// What an agent has spent and reserved on one UTC day.
#[derive(Serialize, Deserialize)]
pub(crate) struct Day {
    /// The day, counted from the Unix epoch.
    pub(crate) number: i64,
    pub(crate) nanousd: u64,
    /// The part of `nanousd` that is reserved, and not yet spent.
    pub(crate) held: u64,
}

impl Day {
    /// Loads the agent's record for today. A record of an earlier day counts as empty.
    pub(crate) fn today(view: &View<'_>, agent: &str) -> Result<Self> {
        let number = view.now().as_micros() / MICROS_PER_DAY;
        Ok(view
            .get(&record_keys::day(agent))?
            .filter(|day: &Self| day.number == number)
            .unwrap_or(Self {
                number,
                nanousd: 0,
                held: 0,
            }))
    }

    pub(crate) fn reserve(self, nanousd: u64) -> Self {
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

    pub(crate) fn save(&self, tx: &mut Transaction<'_>, agent: &str) -> Result<()> {
        Ok(tx.put(record_keys::day(agent), self)?)
    }
}

/// What `agent` has spent and reserved today, in billionths of a dollar.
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
