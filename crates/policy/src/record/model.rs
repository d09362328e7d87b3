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
    /// The processors that ran, in the order in which they ended.
    pub processors: Vec<Trace>,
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
