//! One run's use of its budget.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use wardkey_evidence::Timestamp;

use super::cycles::Cycles;
use super::{Budget, Limit};
use crate::CallDigest;

const MILLION: u128 = 1_000_000;
/// A model is not asked if the budget has room for fewer tokens of reply than this. OpenAI refuses
/// a lower limit.
const LEAST_OUTPUT: u64 = 16;
/// A window moves in this many steps, so a claim counts for up to one step longer than the window.
const SLICES: u32 = 16;

/// Tokens, and their cost in billionths of a dollar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Spend {
    pub tokens: u64,
    pub nanousd: u64,
}

impl Spend {
    /// The greater number of tokens and the greater cost of the two.
    #[must_use]
    pub fn at_least(self, other: Self) -> Self {
        self.each(other, u64::max)
    }

    /// The sum of the tokens and the sum of the costs.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        self.each(other, u64::saturating_add)
    }

    fn each(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            tokens: combine(self.tokens, other.tokens),
            nanousd: combine(self.nanousd, other.nanousd),
        }
    }
}

/// What a model call may spend.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    /// The tokens and the cost of the request.
    pub input: Spend,
    /// The longest reply that the call asks for.
    pub output_tokens: u64,
    /// The cost of a million tokens of reply.
    pub output_rate: u64,
    /// Whether the call is a step of the run, and not a retry or a judge's call.
    pub is_step: bool,
}

impl Estimate {
    /// What the call spends if its reply has this many tokens.
    pub fn with_output(&self, tokens: u64) -> Spend {
        let cost = (u128::from(tokens) * u128::from(self.output_rate)).div_ceil(MILLION);
        self.input.each(
            Spend {
                tokens,
                nanousd: cost.try_into().unwrap_or(u64::MAX),
            },
            u64::saturating_add,
        )
    }
}

/// The longest reply that a budget has room for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Allowance {
    /// The reply's length, in tokens.
    pub output_tokens: u64,
    /// The limit that a longer reply would exceed.
    pub limit: Limit,
}

/// What a run and its sub-agents have used.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunUsage {
    steps: u64,
    tool_calls: u64,
    spent: Spend,
    /// What is reserved for the model calls in progress. What a crash leaves here stays counted.
    held: Spend,
    /// The run's time up to its last tick.
    micros: u64,
    /// When the time that `micros` does not count yet began. Absent while the run waits for a
    /// person.
    since: Option<Timestamp>,
    cycles: Cycles,
    /// If the run is a sliding window: when each part of it began, and how many claims it has.
    #[serde(default, skip_serializing_if = "VecDeque::is_empty")]
    slices: VecDeque<(Timestamp, u64)>,
}

impl RunUsage {
    /// What the run's finished model calls spent.
    pub fn spent(&self) -> Spend {
        self.spent
    }

    /// What the run has used beyond doubt: without its reservations, and without the time since its
    /// last tick.
    #[must_use]
    pub fn settled(self) -> Self {
        Self {
            held: Spend::default(),
            since: None,
            ..self
        }
    }

    /// The limit that forbids this tool call, if any. A run that has used exactly its steps may
    /// still make the calls that its last step asked for.
    pub fn forbids(
        &self,
        budget: &Budget,
        call: CallDigest,
        today: u64,
        now: Timestamp,
    ) -> Option<Limit> {
        first_reached([
            (Limit::ToolCalls, self.tool_calls >= budget.tool_calls),
            (Limit::Seconds, self.is_out_of_time(budget, now)),
            (
                Limit::Repeats,
                self.tool_calls >= budget.repeats && self.cycles.would_exceed(call, budget.repeats),
            ),
            (Limit::Steps, self.steps > budget.steps),
            (Limit::Tokens, self.spent.tokens > budget.tokens),
            (Limit::Cost, self.spent.nanousd > budget.most().nanousd),
            (Limit::DailyCost, today > budget.most_daily()),
        ])
    }

    /// How long a reply this model call may have, given what its agent has spent and reserved
    /// `today`.
    pub fn allows(
        &self,
        budget: &Budget,
        call: &Estimate,
        today: u64,
        now: Timestamp,
    ) -> Result<Allowance, Limit> {
        let reached = first_reached([
            (Limit::Steps, call.is_step && self.steps >= budget.steps),
            (Limit::Seconds, self.is_out_of_time(budget, now)),
        ]);
        if let Some(limit) = reached {
            return Err(limit);
        }
        let used = self
            .spent
            .each(self.held, u64::saturating_add)
            .each(call.input, u64::saturating_add);
        let affordable_tokens = |most: u64, used: u64| {
            let tokens = most
                .checked_sub(used)
                .map(|left| (u128::from(left) * MILLION).checked_div(call.output_rate.into()));
            tokens.map_or(0, |tokens| {
                tokens
                    .and_then(|tokens| tokens.try_into().ok())
                    .unwrap_or(u64::MAX)
            })
        };
        let room = |limit, output_tokens| Allowance {
            output_tokens,
            limit,
        };
        let least = room(Limit::Tokens, budget.tokens.saturating_sub(used.tokens))
            .min(room(
                Limit::Cost,
                affordable_tokens(budget.most().nanousd, used.nanousd),
            ))
            .min(room(
                Limit::DailyCost,
                affordable_tokens(
                    budget.most_daily(),
                    today.saturating_add(call.input.nanousd),
                ),
            ));
        if least.output_tokens < call.output_tokens.clamp(1, LEAST_OUTPUT) {
            Err(least.limit)
        } else {
            Ok(least)
        }
    }

    /// Counts a claim.
    pub fn count_call(&mut self, call: CallDigest) {
        self.tool_calls += 1;
        self.cycles.push(call);
        if let Some((_, claims)) = self.slices.back_mut() {
            *claims += 1;
        }
    }

    /// Keeps only the claims of the last `seconds`. Such a run never ends, so its clock does not
    /// run.
    pub fn slide(&mut self, seconds: u32, now: Timestamp) {
        let step = seconds.div_ceil(SLICES);
        self.slices
            .retain(|(start, claims)| *claims > 0 && now < start.plus_seconds(step + seconds));
        if self
            .slices
            .back()
            .is_none_or(|(start, _)| start.plus_seconds(step) <= now)
        {
            self.slices.push_back((now, 0));
        }
        self.tool_calls = self.slices.iter().map(|(_, claims)| claims).sum();
        self.micros = 0;
        self.since = None;
    }

    /// Begins a new run. The model calls in progress keep what they have set aside.
    pub fn restart(&mut self) {
        *self = Self {
            held: self.held,
            ..Self::default()
        };
    }

    /// Counts a step.
    pub fn count_step(&mut self) {
        self.steps += 1;
    }

    /// Sets `spend` aside.
    pub fn reserve(&mut self, spend: Spend) {
        self.held = self.held.each(spend, u64::saturating_add);
    }

    /// Replaces what was reserved for a model call with what the call spent.
    pub fn settle(&mut self, reserved: Spend, spent: Spend) {
        self.held = self.held.each(reserved, u64::saturating_sub);
        self.spent = self.spent.each(spent, u64::saturating_add);
    }

    /// Takes over what a run had used before it was known to be a sub-agent's.
    pub fn absorb(&mut self, other: &Self) {
        self.steps += other.steps;
        self.tool_calls += other.tool_calls;
        self.reserve(other.held);
        self.settle(Spend::default(), other.spent);
        self.micros = self.micros.max(other.micros);
    }

    /// Counts the time up to `now`, and runs the clock from then.
    pub fn tick(&mut self, now: Timestamp) {
        self.micros = self.elapsed(now);
        self.since = Some(now);
    }

    /// Stops the clock while the run waits for a person. The time from the last tick to the next is
    /// not counted.
    pub fn pause(&mut self) {
        self.since = None;
    }

    /// Restarts the clock because the user has spoken, at `now`. The time since the last tick is
    /// not counted. Recent calls are forgotten, since what the user asks for again is no loop.
    pub fn resume(&mut self, now: Timestamp) {
        self.since = Some(now);
        self.cycles = Cycles::default();
    }

    fn elapsed(&self, now: Timestamp) -> u64 {
        self.micros
            + self.since.map_or(0, |since| {
                now.as_micros()
                    .saturating_sub(since.as_micros())
                    .max(0)
                    .unsigned_abs()
            })
    }

    fn is_out_of_time(&self, budget: &Budget, now: Timestamp) -> bool {
        u128::from(self.elapsed(now)) >= u128::from(budget.seconds) * MILLION
    }
}

fn first_reached<const N: usize>(limits: [(Limit, bool); N]) -> Option<Limit> {
    limits
        .into_iter()
        .find(|(_, is_reached)| *is_reached)
        .map(|(limit, _)| limit)
}
