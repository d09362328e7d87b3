//! What stays readable of a model call, and of the processors around it.

use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;

use crate::budget::Spend;

/// A model's answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Completion {
    /// The session's keyed hash, as in [`super::Subject::session`].
    pub session: Hash,
    /// A keyed hash of the session and the run.
    pub run: Option<Hash>,
    /// The model's name.
    pub model: String,
    /// Who serves the model.
    pub provider: Option<String>,
    /// Tokens sent.
    pub input_tokens: Option<u64>,
    /// Tokens received.
    pub output_tokens: Option<u64>,
    /// The call's cost in billionths of a dollar, if the model's price is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_nanousd: Option<u64>,
    /// What the run's budget was charged, which is more where the price or the counts are not
    /// known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub charged: Option<Spend>,
    /// How the call ended. Present if the server made the call, and absent if a host reported it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
    /// The processors that ran for the call, in the order in which they ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub processors: Vec<Trace>,
    /// The tool of each call that the provider ran itself, unjudged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub provider_calls: Vec<String>,
    /// The version of the config that the call ran under, if the server made the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<u32>,
    /// How long the call took, if the server made it. The event is dated at its end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub micros: Option<u64>,
}

/// What model calls have cost, in billionths of a dollar, kept apart by how well that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Costs {
    /// The tokens that providers or hosts reported.
    pub tokens: u64,
    /// Reported tokens at a known price.
    pub known: u64,
    /// Tokens that Wardkey had to count itself, or a price that it had to guess.
    pub estimated: u64,
    /// What budgets were charged beyond those two, for calls that did not reach their end.
    pub reserved: u64,
}

impl Costs {
    /// The sum of each figure.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_add(other.tokens),
            known: self.known.saturating_add(other.known),
            estimated: self.estimated.saturating_add(other.estimated),
            reserved: self.reserved.saturating_add(other.reserved),
        }
    }
}

impl Completion {
    /// What the call adds to a total. That is nothing if a pipeline's event has its cost.
    pub fn costs(&self) -> Costs {
        let charged = self.charged.unwrap_or_default();
        if self.ending.is_none() && charged == Spend::default() {
            return Costs::default();
        }
        let is_counted = self.input_tokens.or(self.output_tokens).is_some();
        let is_whole = !matches!(
            self.ending,
            Some(Ending::Blocked | Ending::Failed | Ending::Cancelled)
        );
        let (known, estimated) = match self.cost_nanousd {
            Some(cost) if is_counted => (cost, 0),
            Some(cost) => (0, cost),
            None if is_counted || is_whole => (0, charged.nanousd),
            None => (0, 0),
        };
        let [input, output] =
            [self.input_tokens, self.output_tokens].map(Option::unwrap_or_default);
        Costs {
            tokens: input.saturating_add(output),
            known,
            estimated,
            reserved: charged.nanousd.saturating_sub(known + estimated),
        }
    }
}

impl PipelineRun {
    /// What the host's own model call adds to a total.
    pub fn costs(&self) -> Costs {
        let charged = self.charged.unwrap_or_default();
        match self.cost_nanousd {
            Some(known) => Costs {
                tokens: charged.tokens,
                known,
                ..Costs::default()
            },
            None => Costs {
                estimated: charged.nanousd,
                ..Costs::default()
            },
        }
    }
}

crate::worded! {
    /// How a call that the server made ended.
    Ending {
        /// Its reply passed the processors.
        Answered = "answered",
        /// A processor blocked its reply.
        Blocked = "blocked",
        /// A processor had the model asked again.
        Retried = "retried",
        /// The provider refused, broke off or could not be understood.
        Failed = "failed",
        /// Whoever asked left first.
        Cancelled = "cancelled",
        /// It answered a processor that judges.
        Judged = "judged",
    }
}

/// Processors that ran apart from any model call of the server's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PipelineRun {
    /// The session's keyed hash, as in [`Completion::session`].
    pub session: Hash,
    /// The run's keyed hash, as in [`Completion::run`].
    pub run: Option<Hash>,
    /// What the run's budget was charged for a call that the host made, as in
    /// [`Completion::charged`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub charged: Option<Spend>,
    /// That call's cost in billionths of a dollar, if the host gave its tokens and the price is
    /// known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost_nanousd: Option<u64>,
    /// The processors that ran, in the order in which they ended.
    pub processors: Vec<Trace>,
    /// The version of the config that the processors ran under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<u32>,
}

/// What one processor did in one phase.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trace {
    /// The processor's name in the config.
    pub name: String,
    /// The phase in which the processor ran.
    pub phase: Phase,
    /// What the processor did.
    pub outcome: Conduct,
    /// How long the processor took.
    pub micros: u64,
    /// When the processor ended, counted from the start of the request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end_micros: Option<u64>,
}

crate::worded! {
    /// A point in an agent's loop at which processors run, in the order of a step.
    Phase {
        /// On the user's new messages.
        Input = "input",
        /// On new results of tools.
        ToolResult = "tool_result",
        /// Before each model call.
        InputStep = "input_step",
        /// On the reply's text, as it arrives.
        OutputStream = "output_stream",
        /// After each model call.
        OutputStep = "output_step",
        /// After a reply that calls no tool.
        OutputResult = "output_result",
    }
}

crate::worded! {
    /// What a processor did.
    Conduct {
        /// It let everything be.
        Passed = "passed",
        /// It changed something.
        Changed = "changed",
        /// It found something, and only said so.
        Warned = "warned",
        /// It had the model asked again.
        Retried = "retried",
        /// It blocked.
        Aborted = "aborted",
        /// It failed or timed out, and so blocked.
        Failed = "failed",
        /// It failed or timed out, and the config lets that pass.
        FailedOpen = "failed_open",
        /// Something else ended the phase first.
        Cancelled = "cancelled",
    }
}
