use serde::{Deserialize, Serialize};

use crate::document::Access;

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
        /// No rule matched, so a read is allowed and a write needs review.
        NoRule = "no_rule",
        /// The tool is not in the catalogue.
        UndeclaredTool = "undeclared_tool",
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
    }
}

/// What the ledger knew when a call was judged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Facts {
    /// The agent or its workspace is halted.
    pub halted: bool,
    /// Another action holds the call's `once` key.
    pub once_spent: bool,
    /// A tool that the call's requires has not returned in its session.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub premature: bool,
}

/// A policy's answer. It holds nothing taken from the call, so it stays readable after erasure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Verdict {
    /// What was decided.
    pub decision: Decision,
    /// What that rests on.
    pub cause: Cause,
    /// The rules that decided, by id.
    pub rules: Vec<String>,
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
    /// Whether another tool requires this one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub required: bool,
}

/// A verdict, and its reason in full.
#[derive(Clone, Debug)]
pub struct Ruling {
    /// The verdict.
    pub verdict: Verdict,
    /// It may quote the call, so it is erased with the call.
    pub reason: String,
}

impl Verdict {
    /// What happens to the call.
    pub fn effective(&self) -> Decision {
        if self.enforced { self.decision } else { Decision::Allow }
    }

    /// The reason, as far as it can be told without the call.
    pub fn summary(&self) -> String {
        let rules = format!("rule{} {}", if self.rules.len() == 1 { "" } else { "s" }, self.rules.join(", "));
        match (self.cause, self.decision) {
            (Cause::Rule, Decision::Allow) => format!("allowed by {rules}"),
            (Cause::Rule, Decision::Review) => format!("held for review by {rules}"),
            (Cause::Rule, Decision::Deny) => format!("denied by {rules}"),
            (Cause::NoRule, Decision::Allow) => "no rule matched, and the tool only reads".to_owned(),
            (Cause::NoRule, Decision::Review | Decision::Deny) => "no rule allows this write".to_owned(),
            (Cause::UndeclaredTool, _) => "the tool is not declared in the policy".to_owned(),
            (Cause::InvalidArguments, _) => "the arguments do not fit the tool's schema".to_owned(),
            (Cause::ExpressionError, _) if self.rules.is_empty() => {
                "the tool's `once` key could not be found".to_owned()
            }
            (Cause::ExpressionError, _) => format!("{rules} could not be evaluated"),
            (Cause::OnceSpent, _) => "another action has already spent this call's `once` key".to_owned(),
            (Cause::Premature, _) => "other tools must return first".to_owned(),
            (Cause::Halted, _) => "the agent or its workspace is halted".to_owned(),
        }
    }
}
