//! What a run may use, and what it has used.

mod cycles;
mod run_usage;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use run_usage::{Allowance, Estimate, RunUsage, Spend};

const NANO: f64 = 1e9;

crate::worded! {
    /// One part of a budget, by its key.
    Limit {
        /// Model calls in a run.
        Steps = "steps",
        /// Claims in a run.
        ToolCalls = "tool_calls",
        /// Tokens in a run, sent and received.
        Tokens = "tokens",
        /// What a run's model calls cost.
        Cost = "cost_usd",
        /// A run's time, without its waits for a person.
        Seconds = "seconds",
        /// How often in a row a run may make the same call, or the same few.
        Repeats = "repeats",
        /// What all of an agent's model calls cost in one UTC day.
        DailyCost = "daily_cost_usd",
    }
}

/// An agent's limits. Each has a default.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[expect(missing_docs, reason = "`Limit` describes them")]
pub struct Budget {
    pub steps: u64,
    pub tool_calls: u64,
    pub tokens: u64,
    pub cost_usd: f64,
    pub seconds: u64,
    pub repeats: u64,
    pub daily_cost_usd: f64,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            steps: 1_000,
            tool_calls: 5_000,
            tokens: 50_000_000,
            cost_usd: 100.0,
            seconds: 24 * 60 * 60,
            repeats: 15,
            daily_cost_usd: 5_000.0,
        }
    }
}

impl Budget {
    /// Says that `limit` is reached, and how to raise it.
    pub fn explain(&self, limit: Limit) -> String {
        let cause = match limit {
            Limit::Steps => format!("the run has had its {} model calls", self.steps),
            Limit::ToolCalls => format!("the run has had its {} tool calls", self.tool_calls),
            Limit::Tokens => format!("the run has too little left of its {} tokens", self.tokens),
            Limit::Cost => format!("the run has too little left of its ${}", self.cost_usd),
            Limit::Seconds => format!("the run has had its {} seconds", self.seconds),
            Limit::Repeats => {
                format!(
                    "the run is in a loop, and has done this {} times in a row",
                    self.repeats
                )
            }
            Limit::DailyCost => format!(
                "the agent has too little left of today's ${}",
                self.daily_cost_usd
            ),
        };
        format!("{cause}; the policy sets this as the agent's `budget.{limit}`")
    }

    fn most(&self) -> Spend {
        Spend {
            tokens: self.tokens,
            nanousd: (self.cost_usd * NANO).round() as u64,
        }
    }

    fn most_daily(&self) -> u64 {
        (self.daily_cost_usd * NANO).round() as u64
    }
}
