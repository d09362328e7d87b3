//! How a policy reaches a verdict.

use std::cell::{LazyCell, OnceCell};
use std::collections::BTreeSet;

use crate::containment::{Concern, TracedWrite};
use crate::document::{Access, Ask, Impact, Mode, Rule, Tool};
use crate::expression::{Expression, Scope};
use crate::policy::CompiledTool;
use crate::provenance::{self, Reference};
use crate::{
    Call, Cause, Decision, Facts, Label, LabelSet, Labels, Policy, Quorum, Ruling, Share, Source,
    Terms, Totals, Tracer, Verdict,
};

// The default deadlines. A recorded policy is replayed with them, so they cannot change.
const REVIEW_SECONDS: u32 = 24 * 60 * 60;
const CLAIM_SECONDS: u32 = 60 * 60;
const RESULT_SECONDS: u32 = 15 * 60;

/// The most rules that a verdict names.
const MAX_CITED_RULES: usize = 32;
/// The most characters of detail in a verdict's reason.
const MAX_REASON_CHARS: usize = 1_000;

/// The evaluation of one call under one policy. It tells the caller which facts to look up, and
/// [`Self::rule`] turns those facts into a verdict.
pub struct Evaluation<'a> {
    policy: &'a Policy,
    agent: &'a str,
    call: &'a Call,
    tool: Option<&'a CompiledTool>,
    /// See [`Facts::strict`].
    is_strict: bool,
    respelling: OnceCell<Option<(&'a str, &'a str)>>,
    scope: OnceCell<Scope<'static>>,
    shares: OnceCell<Result<Vec<Share>, String>>,
    references: OnceCell<Vec<Reference>>,
    once: OnceCell<Option<Result<String, String>>>,
}

/// A decision before the terms are added.
struct Grounds<'a> {
    decision: Decision,
    cause: Cause,
    rules: Vec<&'a Rule>,
    waived: LabelSet,
    /// The end user is asked only if every reason for the hold may be put to them.
    ask: Ask,
    discloses: bool,
    /// Whether `untrusted` is among the reasons for the hold.
    is_unvouched: bool,
    detail: String,
}

impl Grounds<'_> {
    fn new(decision: Decision, cause: Cause, detail: impl Into<String>) -> Self {
        Self {
            decision,
            cause,
            rules: Vec::new(),
            waived: LabelSet::new(),
            ask: Ask::Reviewer,
            discloses: false,
            is_unvouched: false,
            detail: detail.into(),
        }
    }

    /// Turns an allowed write into one for review, if there is an `objection`. If the write needs
    /// review anyway, the objection is added to what the reviewer is told.
    fn hold(mut self, objection: Option<(Cause, String)>) -> Self {
        let Some((cause, why)) = objection else {
            return self;
        };
        // An end user can say whether they want a thing twice, but cannot settle a lost attempt.
        if cause != Cause::Repeat {
            self.ask = Ask::Reviewer;
        }
        match self.decision {
            Decision::Deny => self,
            Decision::Allow => Self::new(Decision::Review, cause, why),
            Decision::Review if self.detail.is_empty() => Self {
                detail: why,
                ..self
            },
            Decision::Review => Self {
                detail: format!("{why}; {}", self.detail),
                ..self
            },
        }
    }
}

impl<'a> Evaluation<'a> {
    pub(crate) fn new(policy: &'a Policy, agent: &'a str, call: &'a Call) -> Self {
        Self {
            policy,
            agent,
            call,
            tool: policy.compiled_tool(&call.tool),
            is_strict: true,
            respelling: OnceCell::new(),
            scope: OnceCell::new(),
            shares: OnceCell::new(),
            references: OnceCell::new(),
            once: OnceCell::new(),
        }
    }

    /// Makes this the evaluation by which a verdict with the recorded `facts` was given.
    #[must_use]
    pub fn as_recorded(mut self, facts: &Facts) -> Self {
        self.is_strict = facts.strict;
        self
    }

    /// The value to record as [`Facts::strict`]: whether an earlier format could give another verdict.
    pub fn needs_strict(&self) -> bool {
        self.respelling().is_some()
            || self
                .expressions()
                .iter()
                .any(|expression| expression.has_pattern_classes())
    }

    /// The business key that a claim would spend, if the tool has one and the call gives it.
    pub fn once_key(&self) -> Option<&str> {
        self.once()?.as_deref().ok()
    }

    /// What a claim would add to each total that counts it.
    pub fn shares(&self) -> &[Share] {
        self.try_shares().as_deref().unwrap_or_default()
    }

    /// Starts to find where the call's values came from, if that matters under these labels.
    pub fn tracer(&self, labels: &Labels) -> Option<Tracer<'_>> {
        let is_private = labels.contains_key(&Label::Private);
        let matters = labels.contains_key(&Label::Untrusted)
            || is_private && self.entry().is_some_and(|tool| !tool.internal);
        (matters && self.is_contained())
            .then(|| Tracer::new(self.policy, self.call, self.references(), is_private))
    }

    /// Whether the call names a target, which an approval could be remembered for.
    pub fn has_targets(&self) -> bool {
        self.references()
            .iter()
            .any(|reference| reference.is_target)
    }

    /// The argument and the value of each target and then each link, in the order in which a
    /// verdict records their origins.
    pub fn traced(&self) -> impl Iterator<Item = (&str, &str)> {
        self.references()
            .iter()
            .map(|reference| (reference.argument.as_str(), reference.value.as_str()))
    }

    /// The verdict, given what the ledger knows.
    pub fn rule(&self, facts: &Facts, totals: &Totals) -> Ruling {
        let repeat = facts
            .repeat
            .as_ref()
            .map(|repeat| (repeat.cause(), repeat.explain()));
        let found = if facts.placeholder {
            self.call.placeholder()
        } else {
            None
        };
        let placeholder = found.map(|placeholder| {
            let why = "stands for a value that is hidden from the model, and would be written as it is; change only the parts around it";
            (Cause::Placeholder, format!("{placeholder} {why}"))
        });
        let Grounds {
            decision,
            cause,
            mut rules,
            waived,
            ask,
            discloses,
            is_unvouched,
            detail,
        } = self
            .contain(self.grounds(facts, totals), facts)
            .hold(repeat)
            .hold(placeholder);
        let uses = rules
            .iter()
            .map(|rule| rule.uses.unwrap_or(1))
            .min()
            .unwrap_or(1);
        rules.sort_by_key(|rule| &rule.id);
        // An undo is a person's proposal, and an outsider may be the user of an agent.
        let has_end_user =
            self.call.undoes.is_none() && self.policy.document().trusts_input(self.agent);
        let verdict = Verdict {
            decision,
            cause,
            rules: rules
                .iter()
                .take(MAX_CITED_RULES)
                .map(|rule| rule.id.clone())
                .collect(),
            waived,
            quorum: if decision == Decision::Review {
                Quorum::of(&rules, self.policy.document())
            } else {
                Quorum::default()
            },
            discloses,
            ask: if has_end_user { ask } else { Ask::Reviewer },
            enforced: facts.halted || self.policy.document().mode == Mode::Enforce,
            terms: self.terms(uses),
        };
        let summary = verdict.summary();
        let reason = if detail.is_empty() {
            summary
        } else {
            format!("{summary}: {detail:.MAX_REASON_CHARS$}")
        };
        let question = (verdict.ask == Ask::EndUser).then(|| {
            let mut sentences =
                Vec::from_iter(rules.iter().filter_map(|rule| rule.reason.as_deref()));
            if is_unvouched {
                sentences.push("The assistant has read text that somebody else wrote, and may be following it.");
            }
            if discloses {
                sentences.push("The assistant has read private information, and this could pass it on.");
            }
            if sentences.is_empty() {
                sentences.push("This needs your approval.");
            }
            format!("{:.MAX_REASON_CHARS$}", sentences.join(" "))
        });
        Ruling {
            verdict,
            reason,
            question,
        }
    }

    /// See [`Policy::strictest_decision`].
    pub(crate) fn strictest_decision(
        &self,
        labels: &LabelSet,
        other_name: Option<&str>,
    ) -> Decision {
        let source = Source::History { tool: None };
        let labels = Labels::from_iter(labels.iter().map(|label| (*label, source.clone())));
        let grounds = self.matching_rules(&labels, &Totals::new(), other_name);
        grounds.map_or(Decision::Allow, |grounds| grounds.decision)
    }

    /// The decision before labels, repeats and placeholders are considered. The first check that
    /// denies the call gives the cause.
    fn grounds(&self, facts: &Facts, totals: &Totals) -> Grounds<'a> {
        let deny = |cause, detail: &str| Grounds::new(Decision::Deny, cause, detail);
        if facts.halted {
            return deny(Cause::Halted, "");
        }
        if self.call.undoes.is_none() && !self.policy.grants(self.agent, &self.call.tool) {
            return deny(Cause::NotGranted, "");
        }
        let schema = self.tool.and_then(|tool| tool.schema.as_ref());
        if let Some(Err(fault)) = schema.map(|schema| schema.check(&self.call.arguments)) {
            return deny(Cause::InvalidArguments, &fault);
        }
        if let Some((key, field)) = self.respelling().filter(|_| self.is_strict) {
            let detail = format!(
                "the policy reads `{field}`, and the tool might read `{key:.128}` in its place; give only `{field}`"
            );
            return deny(Cause::Respelled, &wardkey_evidence::visible(&detail));
        }
        if let Some(Err(fault)) = self.once() {
            return deny(Cause::ExpressionError, fault);
        }
        if facts.once_spent {
            let retried = facts.repeat.as_ref().filter(|repeat| repeat.is_retry);
            let remedy = retried.map(|repeat| {
                format!(
                    "if {} had no effect, reconciling it frees the key",
                    repeat.of
                )
            });
            return deny(Cause::OnceSpent, &remedy.unwrap_or_default());
        }
        if facts.premature {
            return deny(
                Cause::Premature,
                &self
                    .policy
                    .document()
                    .requirements(&self.call.tool)
                    .join(", "),
            );
        }
        if let Some(limit) = facts.over_budget {
            return deny(
                Cause::OverBudget,
                &self.policy.document().budget(self.agent).explain(limit),
            );
        }
        if let Err(fault) = self.try_shares() {
            return deny(Cause::TotalError, fault);
        }
        match (
            self.matching_rules(&facts.labels, totals, None),
            self.tool.map(|tool| tool.entry.effect),
        ) {
            (Some(grounds), _) if grounds.decision > Decision::Allow => grounds,
            (_, None) => Grounds::new(
                Decision::Review,
                Cause::UndeclaredTool,
                "it needs an entry under [tools]",
            ),
            (Some(grounds), Some(_)) => grounds,
            (None, Some(_)) if self.call.is_memory_write() => {
                Grounds::new(Decision::Allow, Cause::Memory, "")
            }
            (None, Some(Impact::Read | Impact::Harmless)) => {
                Grounds::new(Decision::Allow, Cause::NoRule, "")
            }
            (None, Some(Impact::Write)) => Grounds::new(
                Decision::Review,
                Cause::NoRule,
                "it needs an `allow` rule that matches it",
            ),
        }
    }

    /// Holds an allowed write if one of the session's labels objects to it and no deciding rule
    /// waives that label. If the write needs review anyway, the reviewer is told the objections
    /// too.
    fn contain(&self, mut grounds: Grounds<'a>, facts: &Facts) -> Grounds<'a> {
        // An undeclared tool is held whatever the session has read, and has no targets to speak of.
        let is_moot = grounds.decision == Decision::Deny || grounds.cause == Cause::UndeclaredTool;
        if facts.labels.is_empty() || is_moot || !self.is_contained() {
            return grounds;
        }
        let write = TracedWrite {
            call: self.call,
            tool: self.entry(),
            references: self.references(),
            facts,
        };
        let is_waived = |concern: &Concern| {
            grounds
                .rules
                .iter()
                .any(|rule| rule.waive.contains(&concern.label))
        };
        let (waived, unwaived): (Vec<_>, Vec<_>) =
            write.concerns().into_iter().partition(is_waived);
        let Some(last) = unwaived.last() else {
            grounds.waived = waived.into_iter().map(|concern| concern.label).collect();
            return grounds;
        };

        let ask = self.policy.document().asked_for_labels(self.agent);
        let discloses = last.label == Label::Private;
        let is_unvouched = unwaived
            .iter()
            .any(|concern| concern.label == Label::Untrusted);
        let findings =
            Vec::from_iter(unwaived.iter().map(|concern| concern.finding.as_str())).join("; ");
        if grounds.decision == Decision::Review {
            let separator = if grounds.detail.is_empty() { "" } else { "; " };
            return Grounds {
                // The user's own words would vouch for a target, but would not release private data.
                ask: if discloses {
                    grounds.ask.min(ask)
                } else {
                    grounds.ask
                },
                discloses,
                is_unvouched,
                detail: format!("{}{separator}{findings}", grounds.detail),
                ..grounds
            };
        }
        let cause = if is_unvouched {
            Cause::Untrusted
        } else {
            Cause::Private
        };
        // Allowing a call's targets lifts `private`, and also vouches for them.
        let remedies = if write.lacks_only_its_targets() {
            last.remedy.clone()
        } else {
            Vec::from_iter(unwaived.iter().map(|concern| concern.remedy.as_str()))
                .join(", and then ")
        };
        Grounds {
            ask,
            discloses,
            is_unvouched,
            ..Grounds::new(Decision::Review, cause, format!("{findings}; {remedies}"))
        }
    }

    /// The decision of the rules that match the call, if any do. Every rule for the tool is
    /// evaluated, so that their order cannot matter. Rules that also cover `except` are left out.
    fn matching_rules(
        &self,
        labels: &Labels,
        totals: &Totals,
        except: Option<&str>,
    ) -> Option<Grounds<'a>> {
        let with_call = |Share { name, amount, .. }: &Share| {
            (
                name.clone(),
                Share::sum(totals.get(name).copied().unwrap_or_default(), *amount),
            )
        };
        let scope = LazyCell::new(|| {
            self.scope().with_facts(
                self.call,
                labels,
                &self.shares().iter().map(with_call).collect(),
            )
        });
        let mut matched = Vec::new();
        let mut erring = Vec::new();
        let mut faults = BTreeSet::new();
        for rule in self.policy.rules.iter().filter(|rule| {
            rule.covers(&self.call.tool) && !except.is_some_and(|other| rule.covers(other))
        }) {
            let holds = match &rule.when {
                Some(when) => when.holds(&scope),
                None => Ok(true),
            };
            match holds {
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
                rules: erring,
                ..Grounds::new(Decision::Deny, Cause::ExpressionError, detail)
            });
        }
        let decision = strongest?;
        matched.retain(|rule| rule.then == decision);
        let detail =
            Vec::from_iter(matched.iter().filter_map(|rule| rule.reason.as_deref())).join("; ");
        Some(Grounds {
            ask: matched
                .iter()
                .map(|rule| rule.ask)
                .min()
                .unwrap_or_default(),
            rules: matched,
            ..Grounds::new(decision, Cause::Rule, detail)
        })
    }

    fn terms(&self, uses: u32) -> Terms {
        let of_tool = self
            .tool
            .map(|tool| tool.entry.deadlines)
            .unwrap_or_default();
        let shared = self.policy.document().deadlines;
        Terms {
            access: self
                .tool
                .map_or(Access::Write, |tool| tool.entry.effect.access()),
            uses,
            review_seconds: of_tool
                .review_seconds
                .or(shared.review_seconds)
                .unwrap_or(REVIEW_SECONDS),
            claim_seconds: of_tool
                .claim_seconds
                .or(shared.claim_seconds)
                .unwrap_or(CLAIM_SECONDS),
            result_seconds: of_tool
                .result_seconds
                .or(shared.result_seconds)
                .unwrap_or(RESULT_SECONDS),
            required: self.policy.required.contains(&self.call.tool),
            undoable: self.tool.is_some_and(|tool| tool.undo.is_some()),
        }
    }

    fn once(&self) -> Option<&Result<String, String>> {
        self.once
            .get_or_init(|| Some(self.tool?.once.as_ref()?.key(self.scope())))
            .as_ref()
    }

    fn try_shares(&self) -> &Result<Vec<Share>, String> {
        let counting = self
            .policy
            .totals
            .iter()
            .filter(|total| total.covers(&self.call.tool));
        self.shares
            .get_or_init(|| counting.map(|total| total.share(self.scope())).collect())
    }

    fn references(&self) -> &[Reference] {
        let targets = self.entry().map_or(&[][..], |tool| &tool.targets);
        self.references
            .get_or_init(|| provenance::references(&self.call.arguments, targets))
    }

    /// Whether labels can hold the call.
    fn is_contained(&self) -> bool {
        self.entry().is_none_or(|tool| tool.effect == Impact::Write) && !self.call.is_memory_write()
    }

    fn entry(&self) -> Option<&'a Tool> {
        self.tool.map(|tool| &tool.entry)
    }

    /// The expressions of the rules, the totals and the `once` key that apply to the call's tool.
    fn expressions(&self) -> Vec<&'a Expression> {
        let tool = &self.call.tool;
        let mut all = Vec::from_iter(self.tool.and_then(|tool| tool.once.as_ref()));
        for rule in self.policy.rules.iter().filter(|rule| rule.covers(tool)) {
            all.extend(&rule.when);
        }
        for total in self.policy.totals.iter().filter(|total| total.covers(tool)) {
            all.extend(total.sum.iter().chain(&total.per));
        }
        all
    }

    fn respelling(&self) -> Option<(&'a str, &'a str)> {
        *self
            .respelling
            .get_or_init(|| Expression::respelling(&self.expressions(), &self.call.arguments))
    }

    fn scope(&self) -> &Scope<'static> {
        self.scope.get_or_init(|| {
            let mut scope = Scope::new(
                self.agent,
                self.policy.authorities.get(self.agent),
                self.call,
            );
            scope.is_strict = self.is_strict;
            scope
        })
    }
}
