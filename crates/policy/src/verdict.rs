//! A policy's answer to a call, and the facts that the answer rests on.

use serde::{Deserialize, Serialize};

use crate::budget::Limit;
use crate::document::{Access, Ask};
use crate::provenance::Origin;
use crate::{LabelSet, Labels, Quorum, Repeat};

crate::worded! {
    /// What a policy decides, from the weakest to the one that beats the others.
    Decision {
        /// The call may run.
        Allow = "allow",
        /// A person must decide.
        Review = "review",
        /// The call may not run.
        Deny = "deny",
    }
}

crate::worded! {
    /// What a decision rests on.
    Cause {
        /// The rules that the verdict lists.
        Rule = "rule",
        /// No rule matched, so a read or a harmless write is allowed, and any other needs review.
        NoRule = "no_rule",
        /// The tool is not in the catalogue.
        UndeclaredTool = "undeclared_tool",
        /// The agent's `tools` leave it out.
        NotGranted = "not_granted",
        /// The arguments break the tool's schema.
        InvalidArguments = "invalid_arguments",
        /// An expression could not be evaluated.
        ExpressionError = "expression_error",
        /// The call's `once` key is spent.
        OnceSpent = "once_spent",
        /// The agent or its workspace is halted.
        Halted = "halted",
        /// A tool that this one requires has not returned in the session.
        Premature = "premature",
        /// The run or its agent has reached a limit.
        OverBudget = "over_budget",
        /// The session has read untrusted text, and nothing vouches for the write.
        Untrusted = "untrusted",
        /// The session has read private data, and the write sends data out.
        Private = "private",
        /// What the call adds to a running total could not be worked out.
        TotalError = "total_error",
        /// No rule matched a write to long-term memory, which takes its session's labels along.
        Memory = "memory",
        /// The run has made the same write before, and another since.
        Repeat = "repeat",
        /// The session has tried the same write, and nobody knows whether that took effect.
        Retry = "retry",
        /// The write has a placeholder whose value was not restored.
        Placeholder = "placeholder",
        /// An argument that the policy reads is also given, or only given, in another case.
        Respelled = "respelled",
    }
}

/// What the ledger knew when a call was judged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Facts {
    /// The agent or its workspace is halted.
    pub halted: bool,
    /// Another action holds the call's `once` key.
    pub once_spent: bool,
    /// A tool that the call's tool requires has not returned in the session.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub premature: bool,
    /// The limit of the agent's budget that the call would break.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub over_budget: Option<Limit>,
    /// The labels that the session had when the call was proposed.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    /// For a write that a label could hold: where each distinct target came from, and then each link.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origins: Vec<Origin>,
    /// The earlier action that the call would repeat.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat: Option<Repeat>,
    /// The call is a write with a placeholder in its arguments.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub placeholder: bool,
    /// Whether the verdict is given by the strict reading of format 4: the classes of a pattern are
    /// ASCII, and a respelled argument denies. Every new verdict is, but this is recorded only where
    /// it could matter, so that other verdicts keep their older format.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub strict: bool,
}

/// A policy's answer. It holds nothing taken from the call, so it stays readable after erasure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Verdict {
    /// What was decided.
    pub decision: Decision,
    /// What the decision rests on.
    pub cause: Cause,
    /// The rules that decided, by id.
    pub rules: Vec<String>,
    /// The labels that would have held the call, had a deciding rule not waived them.
    #[serde(default, skip_serializing_if = "LabelSet::is_empty")]
    pub waived: LabelSet,
    /// Who must approve, if not just any one reviewer.
    #[serde(default, skip_serializing_if = "Quorum::is_empty")]
    pub quorum: Quorum,
    /// Whether one reason for the hold is that the call could send private data out. Formats before 5
    /// do not say.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub discloses: bool,
    /// Who is asked, if the call is held.
    #[serde(default, skip_serializing_if = "Ask::is_reviewer")]
    pub ask: Ask,
    /// False in observe mode, where the call goes ahead whatever was decided.
    pub enforced: bool,
    /// What governs the rest of the action's life.
    pub terms: Terms,
}

/// What a verdict fixes for the rest of an action's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    /// Whether the call changes anything.
    pub access: Access,
    /// How many identical calls one approval may cover.
    pub uses: u32,
    /// The time for a review.
    pub review_seconds: u32,
    /// The time for the claim.
    pub claim_seconds: u32,
    /// The time for the result.
    pub result_seconds: u32,
    /// Whether another tool requires the call's tool.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
    /// Whether the call's tool declares an `undo`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub undoable: bool,
}

/// A verdict, and its reason in full.
#[derive(Clone, Debug)]
pub struct Ruling {
    /// The verdict.
    pub verdict: Verdict,
    /// The reason in full. It may quote the call, so it is erased with the call.
    pub reason: String,
    /// Present if the end user is asked: why, in words that are fit to show them.
    pub question: Option<String>,
}

impl Verdict {
    /// What happens to the call.
    pub fn effective(&self) -> Decision {
        if self.enforced {
            self.decision
        } else {
            Decision::Allow
        }
    }

    /// The reason, as far as it can be told without the call.
    pub fn summary(&self) -> String {
        let rules = format!(
            "rule{} {}",
            if self.rules.len() == 1 { "" } else { "s" },
            self.rules.join(", ")
        );
        match (self.cause, self.decision) {
            (Cause::Rule, Decision::Allow) if !self.waived.is_empty() => {
                let labels =
                    Vec::from_iter(self.waived.iter().map(|label| label.as_str())).join("` and `");
                format!("allowed by {rules}, waiving `{labels}`")
            }
            (Cause::Rule, Decision::Allow) => format!("allowed by {rules}"),
            (Cause::Rule, Decision::Review) if self.ask == Ask::EndUser => {
                format!("held for the user's approval by {rules}")
            }
            (Cause::Rule, Decision::Review) => format!("held for review by {rules}"),
            (Cause::Rule, Decision::Deny) => format!("denied by {rules}"),
            (Cause::NoRule, Decision::Allow) if self.terms.access == Access::Write => {
                "no rule matched, and the tool is harmless".to_owned()
            }
            (Cause::NoRule, Decision::Allow) => {
                "no rule matched, and the tool only reads".to_owned()
            }
            (Cause::NoRule, Decision::Review | Decision::Deny) => {
                "no rule allows this write".to_owned()
            }
            (Cause::UndeclaredTool, _) => "the tool is not declared in the policy".to_owned(),
            (Cause::NotGranted, _) => "the tool is not granted to this agent".to_owned(),
            (Cause::InvalidArguments, _) => "the arguments do not fit the tool's schema".to_owned(),
            (Cause::ExpressionError, _) if self.rules.is_empty() => {
                "the tool's `once` key could not be found".to_owned()
            }
            (Cause::ExpressionError, _) => format!("{rules} could not be evaluated"),
            (Cause::OnceSpent, _) => {
                "another action has already spent this call's `once` key".to_owned()
            }
            (Cause::Premature, _) => "other tools must return first".to_owned(),
            (Cause::OverBudget, _) => "over budget".to_owned(),
            (Cause::Untrusted, _) => "held after untrusted input".to_owned(),
            (Cause::Private, _) => "held after a private read".to_owned(),
            (Cause::TotalError, _) => "the call could not be added to a running total".to_owned(),
            (Cause::Memory, _) => {
                "no rule matched, and memory keeps the session's labels".to_owned()
            }
            (Cause::Repeat, _) => "held as a repeat".to_owned(),
            (Cause::Retry, _) => "held as a retry".to_owned(),
            (Cause::Respelled, _) => "an argument is spelled in another case".to_owned(),
            (Cause::Placeholder, _) => "held for a placeholder".to_owned(),
            (Cause::Halted, _) => "the agent or its workspace is halted".to_owned(),
        }
    }
}
