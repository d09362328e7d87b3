//! Compiles a document into a policy.

use std::collections::{BTreeMap, BTreeSet};

use wardkey_evidence::json::Object;
use wardkey_evidence::{Hash, Json};
use wildmatch::WildMatch;

use crate::document::{Deadlines, Document, Rule, Tool};
use crate::expression::{self, Expression};
use crate::finding::remedy;
use crate::schema::Schema;
use crate::{Call, Cause, Decision, Finding, Inquiry, Place, Verdict};

const MAX_DEADLINE_SECONDS: u32 = 366 * 24 * 60 * 60;
const MAX_RETENTION_DAYS: u32 = 36_500;
const MAX_USES: u32 = 10_000;
const MAX_RULES: usize = 10_000;
const MAX_ID_BYTES: usize = 128;

/// A policy that is ready to judge.
pub struct Policy {
    document: Document,
    json: Json,
    digest: Hash,
    pub(crate) authorities: BTreeMap<String, Object>,
    pub(crate) tools: BTreeMap<String, CompiledTool>,
    pub(crate) rules: Vec<CompiledRule>,
    /// The tools that others require.
    pub(crate) required: BTreeSet<String>,
}

pub(crate) struct CompiledTool {
    pub(crate) entry: Tool,
    pub(crate) schema: Option<Schema>,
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
        let required = document.tools.values().flat_map(|tool| tool.requires.iter().cloned()).collect();
        Ok(Self { digest: Hash::of(json.canonical()), document, json, authorities, tools, rules, required })
    }

    /// Starts to judge `agent`'s call.
    pub fn examine<'a>(&'a self, agent: &'a str, call: &'a Call) -> Inquiry<'a> {
        Inquiry::new(self, agent, call)
    }

    /// Whether `verdict` denies its call whatever a host might add to it as authority or context.
    pub fn denies_outright(&self, verdict: &Verdict) -> bool {
        let is_outright = |rule: &CompiledRule| {
            let asks_host = |when: &Expression| when.reads(&["authority", "context"]);
            verdict.rules.contains(&rule.entry.id) && !rule.when.as_ref().is_some_and(asks_host)
        };
        verdict.effective() == Decision::Deny
            && (verdict.cause == Cause::Halted
                || verdict.cause == Cause::Rule && self.rules.iter().any(is_outright))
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

/// Why `tool`'s requirements could never be met, if they could not.
fn unmeetable(document: &Document, tool: &str) -> Option<String> {
    let direct = document.requirements(tool);
    if let Some(unknown) = direct.iter().find(|name| !document.tools.contains_key(*name)) {
        let remedy = remedy(unknown, document.tools.keys().map(String::as_str), "declare it under [tools]");
        return Some(format!("`{tool}` requires `{unknown}`, which is not declared; {remedy}"));
    }
    let (mut seen, mut open) = (BTreeSet::new(), Vec::from_iter(direct));
    while let Some(name) = open.pop() {
        if name == tool {
            return Some(format!(
                "`{tool}` comes to require itself, so it could never run; break the circle"
            ));
        }
        if seen.insert(name) {
            open.extend(document.requirements(name));
        }
    }
    None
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
            if let Some(fault) = unmeetable(document, name) {
                self.0.push(place.key("requires").error(fault));
            }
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
