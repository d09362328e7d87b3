use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use wardkey_evidence::json::Object;
use wardkey_evidence::{Hash, Json};
use wildmatch::WildMatch;

use crate::document::{Access, Deadlines, Document, Mode, Rule, Tool};
use crate::expression::{self, Expression, Scope};
use crate::schema::Schema;
use crate::{Call, Cause, Decision, Facts, Finding, Place, Ruling, Terms, Verdict};

// A recorded policy is replayed with these, so they cannot change.
const REVIEW_SECONDS: u32 = 24 * 60 * 60;
const CLAIM_SECONDS: u32 = 60 * 60;
const RESULT_SECONDS: u32 = 15 * 60;

const MAX_DEADLINE_SECONDS: u32 = 366 * 24 * 60 * 60;
const MAX_RETENTION_DAYS: u32 = 36_500;
const MAX_USES: u32 = 10_000;
const MAX_RULES: usize = 10_000;
const MAX_ID_BYTES: usize = 128;
/// A verdict names this many rules at most, and its reason has this many characters.
const MAX_CITED_RULES: usize = 32;
const MAX_REASON_CHARS: usize = 1_000;

/// A policy that is ready to judge.
pub struct Policy {
    document: Document,
    json: Json,
    digest: Hash,
    authorities: BTreeMap<String, Object>,
    pub(crate) tools: BTreeMap<String, CompiledTool>,
    pub(crate) rules: Vec<CompiledRule>,
}

pub(crate) struct CompiledTool {
    pub(crate) entry: Tool,
    schema: Option<Schema>,
    pub(crate) once: Option<Expression>,
}

pub(crate) struct CompiledRule {
    pub(crate) entry: Rule,
    pub(crate) globs: Vec<WildMatch>,
    pub(crate) when: Option<Expression>,
}

impl CompiledRule {
    pub(crate) fn covers(&self, tool: &str) -> bool {
        self.globs.iter().any(|glob| glob.matches(tool))
    }
}

impl Policy {
    /// Compiles a document, or lists every error in it.
    pub fn compile(document: Document) -> Result<Self, Vec<Finding>> {
        let text = serde_json::to_string(&document).map_err(whole)?;
        Self::from_parts(document, Json::parse(&text).map_err(whole)?)
    }

    /// Compiles a policy as the ledger recorded it.
    pub fn from_json(json: Json) -> Result<Self, Vec<Finding>> {
        Self::from_parts(json.decode().map_err(whole)?, json)
    }

    fn from_parts(document: Document, json: Json) -> Result<Self, Vec<Finding>> {
        let mut errors = Errors::default();
        errors.range(&Place::of("retention_days"), document.retention_days, MAX_RETENTION_DAYS);
        errors.deadlines(&Place::of("deadlines"), document.deadlines);
        if document.rules.len() > MAX_RULES {
            return Err(whole(format_args!("a policy has at most {MAX_RULES} rules; merge some")));
        }
        let (tools, rules) =
            expression::with_deep_stack(|| (errors.tools(&document), errors.rules(&document)))
                .map_err(whole)?;
        if !errors.0.is_empty() {
            return Err(errors.0);
        }
        let agents = json.get("agents").and_then(Json::as_object).into_iter().flat_map(Object::iter);
        let authorities = agents
            .filter_map(|(name, agent)| Some((name.to_owned(), agent.get("authority")?.as_object()?.clone())))
            .collect();
        Ok(Self { digest: Hash::of(json.canonical()), document, json, authorities, tools, rules })
    }

    /// Starts to judge `agent`'s call.
    pub fn examine<'a>(&'a self, agent: &'a str, call: &'a Call) -> Inquiry<'a> {
        Inquiry {
            policy: self,
            agent,
            call,
            tool: self.tools.get(&call.tool),
            scope: OnceCell::new(),
            once: OnceCell::new(),
        }
    }

    /// Mistakes that do not stop the policy from working, such as a rule that can never match.
    pub fn lint(&self) -> Vec<Finding> {
        crate::lint::run(self)
    }

    /// What its author wrote.
    pub fn document(&self) -> &Document {
        &self.document
    }

    /// The form that the ledger records.
    pub fn json(&self) -> &Json {
        &self.json
    }

    /// The hash of that form. Comments, layout and the order of keys do not change it.
    pub fn digest(&self) -> Hash {
        self.digest
    }
}

fn whole(error: impl std::fmt::Display) -> Vec<Finding> {
    vec![Place::default().error(error)]
}

/// Compiles the parts of a document, and gathers every error rather than stopping at the first.
#[derive(Default)]
struct Errors(Vec<Finding>);

impl Errors {
    fn tools(&mut self, document: &Document) -> BTreeMap<String, CompiledTool> {
        let compile = |(name, entry): (&String, &Tool)| {
            let place = Place::of("tools").key(name);
            self.deadlines(&place.key("deadlines"), entry.deadlines);
            let schema = self.keep(&place.key("schema"), entry.schema.as_ref().map(Schema::compile));
            let once = self.keep(&place.key("once"), entry.once.as_deref().map(Expression::compile));
            (name.clone(), CompiledTool { entry: entry.clone(), schema, once })
        };
        document.tools.iter().map(compile).collect()
    }

    fn rules(&mut self, document: &Document) -> Vec<CompiledRule> {
        let mut ids = BTreeSet::new();
        let mut rules = Vec::new();
        for (index, entry) in document.rules.iter().enumerate() {
            let place = Place::of("rules").index(index);
            if !(1..=MAX_ID_BYTES).contains(&entry.id.len()) {
                self.0.push(
                    place.key("id").error(format_args!("give the rule an id of 1 to {MAX_ID_BYTES} bytes")),
                );
            } else if !ids.insert(&entry.id) {
                self.0.push(
                    place.key("id").error(format_args!("two rules have the id `{}`; rename one", entry.id)),
                );
            }
            if entry.uses.is_some() && entry.then != Decision::Review {
                self.0.push(
                    place.key("uses").error("`uses` counts approvals, so it needs `then = \"review\"`"),
                );
            }
            self.range(&place.key("uses"), entry.uses, MAX_USES);
            let when = self.keep(&place.key("when"), entry.when.as_deref().map(Expression::compile));
            let globs = entry.tools.iter().map(|glob| WildMatch::new(glob)).collect();
            rules.push(CompiledRule { entry: entry.clone(), globs, when });
        }
        rules
    }

    fn deadlines(&mut self, place: &Place, deadlines: Deadlines) {
        self.range(&place.key("review_seconds"), deadlines.review_seconds, MAX_DEADLINE_SECONDS);
        self.range(&place.key("claim_seconds"), deadlines.claim_seconds, MAX_DEADLINE_SECONDS);
        self.range(&place.key("result_seconds"), deadlines.result_seconds, MAX_DEADLINE_SECONDS);
    }

    fn range(&mut self, place: &Place, value: Option<u32>, most: u32) {
        if value.is_some_and(|value| !(1..=most).contains(&value)) {
            self.0.push(place.error(format_args!("use a number from 1 to {most}, or leave the key out")));
        }
    }

    fn keep<T>(&mut self, place: &Place, compiled: Option<Result<T, String>>) -> Option<T> {
        compiled?.map_err(|message| self.0.push(place.error(message))).ok()
    }
}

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
            enforced: facts.halted || self.policy.document.mode == Mode::Enforce,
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
        let shared = self.policy.document.deadlines;
        Terms {
            access: self.tool.map_or(Access::Write, |tool| tool.entry.effect),
            uses,
            review_seconds: own.review_seconds.or(shared.review_seconds).unwrap_or(REVIEW_SECONDS),
            claim_seconds: own.claim_seconds.or(shared.claim_seconds).unwrap_or(CLAIM_SECONDS),
            result_seconds: own.result_seconds.or(shared.result_seconds).unwrap_or(RESULT_SECONDS),
        }
    }

    fn once(&self) -> Option<&Result<String, String>> {
        self.once.get_or_init(|| Some(self.tool?.once.as_ref()?.key(self.scope()))).as_ref()
    }

    fn scope(&self) -> &Scope {
        self.scope.get_or_init(|| Scope::new(self.agent, self.policy.authorities.get(self.agent), self.call))
    }
}
