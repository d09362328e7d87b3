//! A compiled policy, and the questions that it answers about tools and agents.

use std::collections::{BTreeMap, BTreeSet};

use wardkey_evidence::json::Object;
use wardkey_evidence::{Hash, Json};
use wildmatch::WildMatch;

use crate::compile::{self, Parts, document_error};
use crate::document::{Document, Impact, Output, Rule, Tool};
use crate::expression::Expression;
use crate::provenance::AddressBook;
use crate::totals::CompiledTotal;
use crate::undo::CompiledUndo;
use crate::{
    Call, Cause, Decision, Evaluation, Finding, Label, LabelSet, MEMORY_TOOL, Schema, Verdict,
    globs,
};

/// A policy that is ready to judge.
pub struct Policy {
    document: Document,
    json: Json,
    digest: Hash,
    pub(crate) authorities: BTreeMap<String, Object>,
    /// Globs over the tools that each agent may call. An agent that has every tool is absent.
    pub(crate) grants: BTreeMap<String, Vec<WildMatch>>,
    /// The catalogue's entries, by name or glob.
    pub(crate) tools: BTreeMap<String, CompiledTool>,
    pub(crate) rules: Vec<CompiledRule>,
    pub(crate) totals: Vec<CompiledTotal>,
    pub(crate) books: BTreeMap<String, AddressBook>,
    /// The tools that other tools require.
    pub(crate) required: BTreeSet<String>,
}

pub(crate) struct CompiledTool {
    pub(crate) entry: Tool,
    pub(crate) schema: Option<Schema>,
    pub(crate) once: Option<Expression>,
    pub(crate) undo: Option<CompiledUndo>,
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
    pub fn compile(mut document: Document) -> Result<Self, Vec<Finding>> {
        let named_by_glob = document
            .tools
            .extract_if(.., |name, _| globs::is_glob(name));
        document.tool_globs.extend(named_by_glob);
        compile::check_budgets(&document)?;
        let text = serde_json::to_string(&document).map_err(document_error)?;
        Self::from_parts(
            document,
            Json::parse(&text).map_err(document_error)?,
            compile::MAX_PATTERN_BYTES,
        )
    }

    /// Compiles a policy as the ledger recorded it.
    pub fn from_json(json: Json) -> Result<Self, Vec<Finding>> {
        Self::from_parts(json.decode().map_err(document_error)?, json, usize::MAX)
    }

    fn from_parts(
        document: Document,
        json: Json,
        pattern_room: usize,
    ) -> Result<Self, Vec<Finding>> {
        let Parts {
            tools,
            rules,
            totals,
        } = compile::parts(&document, pattern_room)?;
        let books = document
            .address_books
            .iter()
            .map(|(name, entries)| (name.clone(), AddressBook::new(entries)))
            .collect();
        let agents = json
            .get("agents")
            .and_then(Json::as_object)
            .into_iter()
            .flat_map(Object::iter);
        let authorities = agents
            .filter_map(|(name, agent)| {
                Some((
                    name.to_owned(),
                    agent.get("authority")?.as_object()?.clone(),
                ))
            })
            .collect();
        let grants = document
            .agents
            .iter()
            .filter_map(|(name, agent)| Some((name.clone(), globs::compile(agent.tools.as_ref()?))))
            .collect();
        let required = document
            .entries()
            .flat_map(|(_, tool)| tool.requires.iter().cloned())
            .collect();
        Ok(Self {
            digest: Hash::of(json.canonical()),
            document,
            json,
            authorities,
            grants,
            tools,
            rules,
            totals,
            books,
            required,
        })
    }

    /// Starts to judge `agent`'s call.
    pub fn evaluation_of<'a>(&'a self, agent: &'a str, call: &'a Call) -> Evaluation<'a> {
        Evaluation::new(self, agent, call)
    }

    /// The catalogue's entry for `name`.
    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.compiled_tool(name).map(|tool| &tool.entry)
    }

    /// Whether the catalogue has an entry under exactly `name`, and not only a glob that matches it.
    pub fn declares_by_name(&self, name: &str) -> bool {
        self.tools.contains_key(name)
    }

    pub(crate) fn compiled_tool(&self, name: &str) -> Option<&CompiledTool> {
        self.tools
            .get(name)
            .or_else(|| self.tools.get(self.document.entry(name)?.0))
    }

    /// Whether `agent` may see and call `tool`.
    pub fn grants(&self, agent: &str, tool: &str) -> bool {
        tool == MEMORY_TOOL
            || self
                .grants
                .get(agent)
                .is_none_or(|globs| globs.iter().any(|glob| glob.matches(tool)))
    }

    /// Whether `agent` may ask for `model`.
    pub fn grants_model(&self, agent: &str, model: &str) -> bool {
        let globs = self
            .document
            .agents
            .get(agent)
            .and_then(|agent| agent.models.as_ref());
        globs.is_none_or(|globs| globs.iter().any(|glob| WildMatch::new(glob).matches(model)))
    }

    /// The strictest decision among the rules that match `call` in a session with `labels`, as far
    /// as that can be told without the ledger. Rules that also cover `other_name` are left out.
    pub fn strictest_decision(
        &self,
        agent: &str,
        call: &Call,
        labels: &LabelSet,
        other_name: Option<&str>,
    ) -> Decision {
        self.evaluation_of(agent, call)
            .strictest_decision(labels, other_name)
    }

    /// Whether `arguments` break the schema of `tool`.
    pub fn breaks_schema(&self, tool: &str, arguments: &Object) -> bool {
        let schema = self
            .compiled_tool(tool)
            .and_then(|tool| tool.schema.as_ref());
        schema.is_some_and(|schema| schema.check(arguments).is_err())
    }

    /// Whether a deny rule that reads a running total covers `tool` and does not cover `other`.
    pub fn denies_by_totals(&self, tool: &str, other: &str) -> bool {
        self.rules.iter().any(|rule| {
            let reads_totals = rule
                .when
                .as_ref()
                .is_some_and(|when| when.reads(&["totals"]));
            rule.entry.then == Decision::Deny
                && reads_totals
                && rule.covers(tool)
                && !rule.covers(other)
        })
    }

    /// Whether the catalogue says that Wardkey runs `tool` itself, so that no host may claim a call of it.
    pub fn is_run_by_server(&self, tool: &str) -> bool {
        self.tool(tool)
            .is_some_and(|tool| tool.door == Some(crate::document::Door::Mcp))
    }

    /// Whether a call of `tool` may change anything.
    pub fn writes(&self, tool: &str) -> bool {
        self.tool(tool)
            .is_none_or(|tool| tool.effect != Impact::Read)
    }

    /// Whether the catalogue declares `name` by a glob that does not match `other`.
    pub fn has_glob_only_for(&self, name: &str, other: &str) -> bool {
        globs::closest(&self.document.tool_globs, name)
            .is_some_and(|(glob, _)| !WildMatch::new(glob).matches(other))
    }

    /// Whether the policy says anything of `name` that it does not say of `other`.
    pub fn singles_out(&self, name: &str, other: &str) -> bool {
        self.declares_by_name(name)
            || self.has_glob_only_for(name, other)
            || self
                .rules
                .iter()
                .any(|rule| rule.covers(name) && !rule.covers(other))
    }

    /// The labels that a result of `tool` brings.
    pub fn result_labels(&self, tool: &str) -> LabelSet {
        let entry = self.tool(tool);
        let mut marks = LabelSet::new();
        if entry.is_none_or(|tool| tool.output == Output::Untrusted) {
            marks.insert(Label::Untrusted);
        }
        if entry.is_some_and(|tool| tool.private) {
            marks.insert(Label::Private);
        }
        marks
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

    /// The policy as its author wrote it.
    pub fn document(&self) -> &Document {
        &self.document
    }

    /// The policy in the form that the ledger records.
    pub fn json(&self) -> &Json {
        &self.json
    }

    /// The hash of [`Self::json`]. Comments, layout and the order of keys do not change it.
    pub fn digest(&self) -> Hash {
        self.digest
    }
}
