//! Compiles the parts of a document, and gathers every error rather than stopping at the first.

use std::collections::{BTreeMap, BTreeSet};

use crate::budget::Limit;
use crate::document::{Ask, Deadlines, Document, Impact, Output, Tool, Total, Trust, Undo};
use crate::expression::{self, Expression, RULE_VARIABLES};
use crate::finding::remedy;
use crate::policy::{CompiledRule, CompiledTool};
use crate::schema::Schema;
use crate::totals::CompiledTotal;
use crate::undo::{self, CompiledUndo};
use crate::{Decision, Finding, MEMORY_TOOL, Place, globs, memory, provenance};

const MAX_DEADLINE_SECONDS: u32 = 366 * 24 * 60 * 60;
const MAX_WINDOW_SECONDS: u32 = 24 * 60 * 60;
const MAX_RETENTION_DAYS: u32 = 36_500;
const MAX_USES: u32 = 10_000;
const MAX_RULES: usize = 10_000;
const MAX_ID_BYTES: usize = 128;
/// The memory that the patterns of a new policy may take. A recorded policy has no such limit,
/// since it must keep compiling however its patterns come to be measured.
pub(crate) const MAX_PATTERN_BYTES: usize = 256 << 20;
const MAX_TOTALS: usize = 256;
const MAX_TOOL_GLOBS: usize = 1_000;
const MAX_DOLLARS: f64 = 1e9;

/// The compiled tools, rules and totals of a policy.
pub(crate) struct Parts {
    pub(crate) tools: BTreeMap<String, CompiledTool>,
    pub(crate) rules: Vec<CompiledRule>,
    pub(crate) totals: Vec<CompiledTotal>,
}

/// Compiles `document`, or lists every error in it. Its patterns may take `pattern_room` bytes.
pub(crate) fn parts(document: &Document, pattern_room: usize) -> Result<Parts, Vec<Finding>> {
    if document.rules.len() > MAX_RULES
        || document.totals.len() > MAX_TOTALS
        || document.tool_globs.len() > MAX_TOOL_GLOBS
    {
        return Err(document_error(format_args!(
            "a policy has at most {MAX_RULES} rules, {MAX_TOTALS} totals and {MAX_TOOL_GLOBS} globs under [tools]; merge some"
        )));
    }
    let mut compiler = Compiler {
        errors: Vec::new(),
        pattern_room,
        pattern_bytes: 0,
    };
    compiler.check_range(
        &Place::of("retention_days"),
        document.retention_days,
        MAX_RETENTION_DAYS,
    );
    compiler.deadlines(&Place::of("deadlines"), document.deadlines);
    compiler.address_books(document);
    for (name, agent) in &document.agents {
        let place = Place::of("agents").key(name);
        compiler.check_range(
            &place.key("window_seconds"),
            agent.window_seconds,
            MAX_WINDOW_SECONDS,
        );
        if agent.ask == Some(Ask::EndUser) && agent.input == Some(Trust::Untrusted) {
            compiler.errors.push(place.key("ask").error(
                "this agent's `input` is untrusted, so its end user may be the attacker; remove `ask`",
            ));
        }
    }
    let parts = expression::with_deep_stack(|| Parts {
        tools: compiler.tools(document),
        rules: compiler.rules(document),
        totals: compiler.totals(document),
    });
    if compiler.errors.is_empty() {
        parts.map_err(document_error)
    } else {
        Err(compiler.errors)
    }
}

/// Checks the numbers in each agent's budget. JSON cannot express an infinite budget, so this check
/// runs before the document is written as JSON.
pub(crate) fn check_budgets(document: &Document) -> Result<(), Vec<Finding>> {
    let mut errors = Vec::new();
    for (name, budget) in document
        .agents
        .iter()
        .filter_map(|(name, agent)| Some((name, agent.budget?)))
    {
        let place = |limit: Limit| {
            Place::of("agents")
                .key(name)
                .key("budget")
                .key(limit.as_str())
        };
        for (limit, dollars) in [
            (Limit::Cost, budget.cost_usd),
            (Limit::DailyCost, budget.daily_cost_usd),
        ] {
            if !(0.0..=MAX_DOLLARS).contains(&dollars) {
                errors.push(place(limit).error(format_args!(
                    "use a number of dollars from 0 to {MAX_DOLLARS}"
                )));
            }
        }
        if budget.repeats == 0 {
            errors.push(
                place(Limit::Repeats).error("use 1 or more; a large number lets any loop run"),
            );
        }
    }
    if errors.is_empty() {
        Ok(())
    } else {
        Err(errors)
    }
}

/// Why `tool`'s requirements could never be met, if they could not.
fn unmeetable(document: &Document, tool: &str) -> Option<String> {
    let direct = document.requirements(tool);
    if let Some(unknown) = direct
        .iter()
        .find(|name| !document.tools.contains_key(*name))
    {
        let remedy = remedy(
            unknown,
            document.tools.keys().map(String::as_str),
            "declare it by its whole name under [tools]",
        );
        return Some(format!(
            "`{tool}` requires `{unknown}`, which is not declared; {remedy}"
        ));
    }
    let mut seen = BTreeSet::new();
    let mut open = Vec::from_iter(direct);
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

/// A key of `tool` that another of its keys contradicts, with the remedy.
fn contradiction(tool: &Tool) -> Option<(&'static str, &'static str)> {
    if tool.effect == Impact::Harmless && tool.high_stakes {
        Some((
            "high_stakes",
            "a tool that pays or destroys is not `harmless`; remove one of the two",
        ))
    } else if tool.output != Output::Untrusted && !tool.trusted_fields.is_empty() {
        Some((
            "trusted_fields",
            "`trusted_fields` names the exceptions in an untrusted result; remove it or `output`",
        ))
    } else {
        None
    }
}

/// An error about the document as a whole, and not about one place in it.
pub(crate) fn document_error(error: impl std::fmt::Display) -> Vec<Finding> {
    vec![Place::default().error(error)]
}

/// Compiles the parts of one document, and collects the errors that it finds.
struct Compiler {
    errors: Vec<Finding>,
    pattern_room: usize,
    pattern_bytes: usize,
}

impl Compiler {
    fn tools(&mut self, document: &Document) -> BTreeMap<String, CompiledTool> {
        let compile = |(name, entry): (&String, &Tool)| {
            let place = Place::of("tools").key(name);
            self.deadlines(&place.key("deadlines"), entry.deadlines);
            if let Some(fault) = unmeetable(document, name) {
                self.errors.push(place.key("requires").error(fault));
            }
            if let Some((key, fault)) = contradiction(entry) {
                self.errors.push(place.key(key).error(fault));
            }
            let schema = self.ok_or_report(
                &place.key("schema"),
                entry.schema.as_ref().map(Schema::compile),
            );
            let once = self.expression(
                &place.key("once"),
                entry.once.as_deref(),
                Expression::compile,
            );
            let undo = entry
                .undo
                .as_ref()
                .map(|undo| self.undo(&place.key("undo"), undo));
            (
                name.clone(),
                CompiledTool {
                    entry: entry.clone(),
                    schema,
                    once,
                    undo,
                },
            )
        };
        let name = MEMORY_TOOL.to_owned();
        let entry = memory::entry();
        let tools = document
            .entries()
            .chain([(&name, &entry)])
            .map(compile)
            .collect();
        if document.tools.contains_key(MEMORY_TOOL) {
            let message = format_args!(
                "`{MEMORY_TOOL}` is built in; remove this entry, and write a rule for it"
            );
            self.errors
                .push(Place::of("tools").key(MEMORY_TOOL).error(message));
        }
        tools
    }

    fn undo(&mut self, place: &Place, Undo { tool, args }: &Undo) -> CompiledUndo {
        let compile = |(name, source): (&String, &String)| {
            let compile = |source: &str| {
                Expression::compile_over(source, undo::VARIABLES).map_err(|fault| {
                    format!("{fault}. A fixed text needs inner quotes, as in \"'text'\"")
                })
            };
            Some((
                name.clone(),
                self.expression(&place.key("args").key(name), Some(source), compile)?,
            ))
        };
        CompiledUndo {
            tool: tool.clone(),
            args: args.iter().filter_map(compile).collect(),
        }
    }

    fn rules(&mut self, document: &Document) -> Vec<CompiledRule> {
        let mut ids = BTreeSet::new();
        let mut rules = Vec::new();
        for (index, entry) in document.rules.iter().enumerate() {
            let place = Place::of("rules").index(index);
            if !(1..=MAX_ID_BYTES).contains(&entry.id.len()) {
                self.errors.push(place.key("id").error(format_args!(
                    "give the rule an id of 1 to {MAX_ID_BYTES} bytes"
                )));
            } else if !ids.insert(&entry.id) {
                self.errors.push(place.key("id").error(format_args!(
                    "two rules have the id `{}`; rename one",
                    entry.id
                )));
            }
            if entry.uses.is_some() && entry.then != Decision::Review {
                self.errors.push(
                    place
                        .key("uses")
                        .error("`uses` counts approvals, so it needs `then = \"review\"`"),
                );
            }
            self.check_range(&place.key("uses"), entry.uses, MAX_USES);
            if let Some(finding) = entry.check_quorum(document, &place) {
                self.errors.push(finding);
            }
            if !entry.waive.is_empty() && entry.then != Decision::Allow {
                self.errors.push(
                    place
                        .key("waive")
                        .error("`waive` lets a call pass, so it needs `then = \"allow\"`"),
                );
            }
            let compile = |when: &str| Expression::compile_over(when, RULE_VARIABLES);
            let when = self.expression(&place.key("when"), entry.when.as_deref(), compile);
            rules.push(CompiledRule {
                entry: entry.clone(),
                globs: globs::compile(&entry.tools),
                when,
            });
        }
        rules
    }

    fn totals(&mut self, document: &Document) -> Vec<CompiledTotal> {
        let compile = |(name, entry): (&String, &Total)| {
            let place = Place::of("totals").key(name);
            if name.starts_with(|c: char| c.is_ascii_digit())
                || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            {
                self.errors.push(
                    place.error(
                        "a rule reads a total as `totals.NAME`, so name it with letters, digits and `_`",
                    ),
                );
            }
            self.check_range(
                &place.key("window_seconds"),
                entry.window_seconds,
                MAX_DEADLINE_SECONDS,
            );
            let sum = self.expression(&place.key("sum"), entry.sum.as_deref(), Expression::compile);
            let per = self.expression(&place.key("per"), entry.per.as_deref(), Expression::compile);
            CompiledTotal {
                name: name.clone(),
                entry: entry.clone(),
                globs: globs::compile(&entry.tools),
                sum,
                per,
            }
        };
        document.totals.iter().map(compile).collect()
    }

    fn address_books(&mut self, document: &Document) {
        for (name, entries) in &document.address_books {
            for (index, entry) in entries.iter().enumerate() {
                if let Err(fault) = provenance::check_entry(entry) {
                    let place = Place::of("address_books").key(name).index(index);
                    self.errors.push(place.error(fault));
                }
            }
        }
        for (name, tool) in document.entries() {
            let place = Place::of("tools").key(name).key("address_books");
            for unknown in tool
                .address_books
                .iter()
                .filter(|book| !document.address_books.contains_key(*book))
            {
                let remedy = remedy(
                    unknown,
                    document.address_books.keys().map(String::as_str),
                    "list it under [address_books]",
                );
                self.errors.push(place.error(format_args!(
                    "there is no address book `{unknown}`; {remedy}"
                )));
            }
            if tool.high_stakes && !tool.address_books.is_empty() {
                self.errors.push(place.error(
                    "a `high_stakes` tool takes its targets from the user only; remove one of the two, or let a rule `waive` the check for known targets",
                ));
            }
        }
    }

    fn deadlines(&mut self, place: &Place, deadlines: Deadlines) {
        self.check_range(
            &place.key("review_seconds"),
            deadlines.review_seconds,
            MAX_DEADLINE_SECONDS,
        );
        self.check_range(
            &place.key("claim_seconds"),
            deadlines.claim_seconds,
            MAX_DEADLINE_SECONDS,
        );
        self.check_range(
            &place.key("result_seconds"),
            deadlines.result_seconds,
            MAX_DEADLINE_SECONDS,
        );
    }

    fn check_range(&mut self, place: &Place, value: Option<u32>, most: u32) {
        if value.is_some_and(|value| !(1..=most).contains(&value)) {
            self.errors.push(place.error(format_args!(
                "use a number from 1 to {most}, or leave the key out"
            )));
        }
    }

    /// Compiles `source`, if there is one. Once the policy's patterns take more than
    /// `pattern_room`, no further expression is compiled.
    fn expression(
        &mut self,
        place: &Place,
        source: Option<&str>,
        compile: impl FnOnce(&str) -> Result<Expression, String>,
    ) -> Option<Expression> {
        let compiled = self.ok_or_report(
            place,
            source
                .filter(|_| self.pattern_bytes <= self.pattern_room)
                .map(compile),
        )?;
        self.pattern_bytes += compiled.pattern_bytes();
        if self.pattern_bytes > self.pattern_room {
            let message = "the policy's patterns take more than 256 MiB by here; write [a-z0-9_] for \\w, or repeat less";
            self.errors.push(place.error(message));
        }
        Some(compiled)
    }

    /// Returns what was compiled, or records its error at `place`.
    fn ok_or_report<T>(&mut self, place: &Place, compiled: Option<Result<T, String>>) -> Option<T> {
        match compiled? {
            Ok(value) => Some(value),
            Err(message) => {
                self.errors.push(place.error(message));
                None
            }
        }
    }
}
