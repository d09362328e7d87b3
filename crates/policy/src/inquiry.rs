//! How a policy reaches a verdict.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use crate::document::{Access, Mode, Rule};
use crate::expression::Scope;
use crate::policy::CompiledTool;
use crate::{Call, Cause, Decision, Facts, Policy, Ruling, Terms, Verdict};

// A recorded policy is replayed with these, so they cannot change.
const REVIEW_SECONDS: u32 = 24 * 60 * 60;
const CLAIM_SECONDS: u32 = 60 * 60;
const RESULT_SECONDS: u32 = 15 * 60;

/// A verdict names this many rules at most, and its reason has this many characters.
const MAX_CITED_RULES: usize = 32;
const MAX_REASON_CHARS: usize = 1_000;

/// One call before one policy. It names the facts that it needs, and then rules on them.
pub struct Inquiry<'a> {
    policy: &'a Policy,
    agent: &'a str,
    call: &'a Call,
    tool: Option<&'a CompiledTool>,
    scope: OnceCell<Scope>,
    once: OnceCell<Option<Result<String, String>>>,
}

/// A decision before the terms are added.
struct Grounds<'a> {
    decision: Decision,
    cause: Cause,
    rules: Vec<&'a Rule>,
    detail: String,
}

impl Grounds<'_> {
    fn new(decision: Decision, cause: Cause, detail: impl Into<String>) -> Self {
        Self { decision, cause, rules: Vec::new(), detail: detail.into() }
    }
}

impl<'a> Inquiry<'a> {
    pub(crate) fn new(policy: &'a Policy, agent: &'a str, call: &'a Call) -> Self {
        Self {
            policy,
            agent,
            call,
            tool: policy.tools.get(&call.tool),
            scope: OnceCell::new(),
            once: OnceCell::new(),
        }
    }

    /// The business key that a claim would spend, if the tool has one and the call gives it.
    pub fn once_key(&self) -> Option<&str> {
        self.once()?.as_deref().ok()
    }

    /// The verdict, given what the ledger knows.
    pub fn rule(&self, facts: Facts) -> Ruling {
        let Grounds { decision, cause, mut rules, detail } = self.grounds(facts);
        let uses = rules.iter().map(|rule| rule.uses.unwrap_or(1)).min().unwrap_or(1);
        rules.sort_by_key(|rule| &rule.id);
        let verdict = Verdict {
            decision,
            cause,
            rules: rules.iter().take(MAX_CITED_RULES).map(|rule| rule.id.clone()).collect(),
            enforced: facts.halted || self.policy.document().mode == Mode::Enforce,
            terms: self.terms(uses),
        };
        let summary = verdict.summary();
        let reason =
            if detail.is_empty() { summary } else { format!("{summary}: {detail:.MAX_REASON_CHARS$}") };
        Ruling { verdict, reason }
    }

    fn grounds(&self, facts: Facts) -> Grounds<'a> {
        let deny = |cause, detail: &str| Grounds::new(Decision::Deny, cause, detail);
        if facts.halted {
            return deny(Cause::Halted, "");
        }
        let schema = self.tool.and_then(|tool| tool.schema.as_ref());
        if let Some(Err(fault)) = schema.map(|schema| schema.check(&self.call.arguments)) {
            return deny(Cause::InvalidArguments, &fault);
        }
        if let Some(Err(fault)) = self.once() {
            return deny(Cause::ExpressionError, fault);
        }
        if facts.once_spent {
            return deny(Cause::OnceSpent, "");
        }
        if facts.premature {
            return deny(Cause::Premature, &self.policy.document().requirements(&self.call.tool).join(", "));
        }
        match (self.matching_rules(), self.tool.map(|tool| tool.entry.effect)) {
            (Some(grounds), _) if grounds.decision > Decision::Allow => grounds,
            (_, None) => Grounds::new(Decision::Review, Cause::UndeclaredTool, ""),
            (Some(grounds), Some(_)) => grounds,
            (None, Some(Access::Read)) => Grounds::new(Decision::Allow, Cause::NoRule, ""),
            (None, Some(Access::Write)) => Grounds::new(Decision::Review, Cause::NoRule, ""),
        }
    }

    /// Every rule for the tool is evaluated, so that their order cannot matter.
    fn matching_rules(&self) -> Option<Grounds<'a>> {
        let (mut matched, mut erring, mut faults) = (Vec::new(), Vec::new(), BTreeSet::new());
        for rule in self.policy.rules.iter().filter(|rule| rule.covers(&self.call.tool)) {
            match rule.when.as_ref().map_or(Ok(true), |when| when.holds(self.scope())) {
                Ok(true) => matched.push(&rule.entry),
                Ok(false) => {}
                Err(fault) => {
                    erring.push(&rule.entry);
                    faults.insert(fault);
                }
            }
        }
        let strongest = matched.iter().map(|rule| rule.then).max();
        if !erring.is_empty() && strongest != Some(Decision::Deny) {
            let detail = Vec::from_iter(faults).join("; ");
            return Some(Grounds {
                decision: Decision::Deny,
                cause: Cause::ExpressionError,
                rules: erring,
                detail,
            });
        }
        let decision = strongest?;
        matched.retain(|rule| rule.then == decision);
        let detail = Vec::from_iter(matched.iter().filter_map(|rule| rule.reason.as_deref())).join("; ");
        Some(Grounds { decision, cause: Cause::Rule, rules: matched, detail })
    }

    fn terms(&self, uses: u32) -> Terms {
        let own = self.tool.map(|tool| tool.entry.deadlines).unwrap_or_default();
        let shared = self.policy.document().deadlines;
        Terms {
            access: self.tool.map_or(Access::Write, |tool| tool.entry.effect),
            uses,
            review_seconds: own.review_seconds.or(shared.review_seconds).unwrap_or(REVIEW_SECONDS),
            claim_seconds: own.claim_seconds.or(shared.claim_seconds).unwrap_or(CLAIM_SECONDS),
            result_seconds: own.result_seconds.or(shared.result_seconds).unwrap_or(RESULT_SECONDS),
            required: self.policy.required.contains(&self.call.tool),
        }
    }

    fn once(&self) -> Option<&Result<String, String>> {
        self.once.get_or_init(|| Some(self.tool?.once.as_ref()?.key(self.scope()))).as_ref()
    }

    fn scope(&self) -> &Scope {
        self.scope.get_or_init(|| Scope::new(self.agent, self.policy.authorities.get(self.agent), self.call))
    }
}
