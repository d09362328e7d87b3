//! Finds the parts of a valid policy that cannot do what they seem to.

mod condition;
mod kinds;
mod names;
mod tree;
mod unmatched;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Value, json};
use wildmatch::WildMatch;

use crate::document::{Document, Rule, Tool};
use crate::expression::Expression;
use crate::finding::nearest;
use crate::policy::CompiledRule;
use crate::totals::CompiledTotal;
use crate::{Decision, Finding, Place, Policy, Severity, globs, remedy, schema};

pub(crate) fn run(policy: &Policy) -> Vec<Finding> {
    let document = policy.document();
    let mut findings = Vec::new();
    let variables = Vec::from_iter(
        policy
            .tools
            .iter()
            .map(|(name, tool)| variables(policy, name, &tool.entry)),
    );
    for ((name, tool), tool_variables) in policy.tools.iter().zip(&variables) {
        let place = Place::of("tools").key(name);
        if let Some(schema) = &tool.entry.schema {
            schema::unknown_keywords(schema, &place.key("schema"), &mut findings);
        }
        if let Some(once) = &tool.once {
            findings.extend(names::unknown(
                once.written(),
                document,
                &[tool_variables],
                &place.key("once"),
            ));
        }
        for (argument, expression) in tool.undo.iter().flat_map(|undo| &undo.args) {
            let place = place.key("undo").key("args").key(argument);
            findings.extend(names::unknown(
                expression.written(),
                document,
                &[tool_variables],
                &place,
            ));
        }
        findings.extend(tool.entry.targets.iter().filter_map(|target| {
            let path = format!("args.{target}");
            let (parent, field) = path.rsplit_once('.')?;
            names::unknown_field(parent, field, &[tool_variables], &place.key("targets"))
        }));
    }
    findings.extend(ties(document));
    for total in &policy.totals {
        let place = Place::of("totals").key(&total.name);
        let counted = policy
            .tools
            .keys()
            .zip(&variables)
            .filter(|(name, _)| may_count(total, name));
        let schemas = Vec::from_iter(counted.map(|(_, schema)| schema));
        for (key, expression) in [("sum", &total.sum), ("per", &total.per)] {
            if let Some(expression) = expression {
                findings.extend(names::unknown(
                    expression.written(),
                    document,
                    &schemas,
                    &place.key(key),
                ));
            }
        }
        findings.extend(lint_total(policy, total, &place));
    }
    let unconditional = strongest_unconditional_rules(policy);
    let variables = HashMap::<_, _>::from_iter(policy.tools.keys().zip(&variables));
    for (index, rule) in policy.rules.iter().enumerate() {
        let place = Place::of("rules").index(index);
        let tools = covered(policy, rule);
        let named = rule.entry.tools.iter().zip(&rule.globs);
        let named = BTreeSet::from_iter(named.flat_map(|(text, glob)| entries(policy, text, glob)));
        let schemas = Vec::from_iter(named.iter().filter_map(|name| variables.get(name).copied()));
        lint_globs(policy, rule, &place.key("tools"), &mut findings);
        findings.extend(shadowed(rule, &unconditional, &tools, &place));
        if let Some(when) = &rule.when {
            findings.extend(names::unknown(
                when.written(),
                document,
                &schemas,
                &place.key("when"),
            ));
            findings.extend(lint_condition(
                &rule.entry.id,
                when,
                &schemas,
                &place.key("when"),
            ));
        }
    }
    findings
}

/// A JSON Schema for the variables in one tool's calls.
fn variables(policy: &Policy, name: &str, tool: &Tool) -> Value {
    let [text, map, truth, number] =
        ["string", "object", "boolean", "number"].map(|kind| json!({ "type": kind }));
    let closed = |properties: Value| json!({ "type": "object", "properties": properties, "additionalProperties": false });
    let totals = policy.totals.iter().filter(|total| may_count(total, name));
    let tool_name = if globs::is_glob(name) {
        text.clone()
    } else {
        json!({ "type": "string", "const": name })
    };
    json!({ "properties": {
        "args": tool.schema,
        "tool": tool_name,
        "agent": text,
        "authority": map,
        "context": map,
        "session": closed(json!({ "id": text, "run": text, "end_user": text, "end_user_verified": truth, "undo": truth, "untrusted": truth, "private": truth })),
        "totals": closed(totals.map(|total| (total.name.clone(), number.clone())).collect()),
    } })
}

/// Warns of each glob in the catalogue that could fit a name exactly as well as an earlier one.
fn ties(document: &Document) -> impl Iterator<Item = Finding> {
    let names = || document.tool_globs.keys();
    names().enumerate().filter_map(move |(index, glob)| {
        let is_tied = |other: &&String| globs::literals(other) == globs::literals(glob) && globs::may_overlap(other, glob);
        let other = names().take(index).find(is_tied)?;
        Some(Place::of("tools").key(glob).warning(format_args!(
            "a tool that matches both `{other}` and `{glob}` is undeclared; declare any such tool by its name"
        )))
    })
}

/// Whether `total` may count a tool that the catalogue's entry `name` declares.
fn may_count(total: &CompiledTotal, name: &str) -> bool {
    total.covers(name)
        || globs::is_glob(name)
            && total
                .entry
                .tools
                .iter()
                .any(|text| globs::may_overlap(text, name))
}

/// Reports a total that names no tool, or an undeclared one. A misspelled tool would let that
/// tool's calls go uncounted.
fn lint_total(policy: &Policy, total: &CompiledTotal, place: &Place) -> Option<Finding> {
    let matches_no_tool =
        |(text, glob): &(&String, &WildMatch)| entries(policy, text, glob).next().is_none();
    let message = match total
        .entry
        .tools
        .iter()
        .zip(&total.globs)
        .find(matches_no_tool)
    {
        Some((text, _)) => {
            let remedy = remedy(
                text,
                policy.tools.keys().map(String::as_str),
                "declare the tool under [tools]",
            );
            format!(
                "`{text}` in the total `{}` names no declared tool; {remedy}",
                total.name
            )
        }
        None if total.globs.is_empty() => {
            format!("the total `{}` counts no tool; name one", total.name)
        }
        None => return None,
    };
    Some(place.key("tools").finding(Severity::Mistake, message))
}

/// Reports a condition that can never match. A fault counts only if it is the same for each of the
/// rule's tools, since a condition can tell them apart.
fn lint_condition(
    id: &str,
    when: &Expression,
    schemas: &[&Value],
    place: &Place,
) -> Option<Finding> {
    let misuses = schemas
        .iter()
        .map(|schema| kinds::misuse(when.written(), schema))
        .collect::<Option<Vec<_>>>();
    let message = match misuses
        .filter(|misuses| misuses.array_windows().all(|[a, b]| a == b))
        .and_then(|mut misuses| misuses.pop())
    {
        Some(misuse) => {
            format!("rule `{id}` can never match as meant: {misuse}; correct the condition")
        }
        None => format!(
            "rule `{id}` can never match: {}",
            condition::why_never(when, schemas)?
        ),
    };
    Some(place.finding(Severity::Mistake, message))
}

fn lint_globs(policy: &Policy, rule: &CompiledRule, place: &Place, findings: &mut Vec<Finding>) {
    let id = &rule.entry.id;
    if rule.globs.is_empty() {
        let message =
            format_args!("rule `{id}` can never match: it names no tool; use [\"*\"] for all");
        findings.push(place.finding(Severity::Mistake, message));
    }
    for (text, glob) in rule.entry.tools.iter().zip(&rule.globs) {
        if entries(policy, text, glob).next().is_some() {
            continue;
        }
        let declared = || {
            policy
                .tools
                .keys()
                .map(String::as_str)
                .filter(|name| !rule.covers(name))
        };
        let remedy = remedy(
            text,
            declared(),
            "correct the name, or declare the tool under [tools]",
        );
        // An undeclared tool needs review whatever allows it, but a rule can still deny it.
        let is_mistake = rule.entry.then == Decision::Allow || nearest(text, declared()).is_some();
        findings.push(if is_mistake {
            place.finding(
                Severity::Mistake,
                format_args!(
                    "rule `{id}` can never match `{text}`: no such tool is declared; {remedy}"
                ),
            )
        } else {
            place.finding(
                Severity::Warning,
                format_args!("`{text}` in rule `{id}` names no declared tool; {remedy}"),
            )
        });
    }
}

/// The declared tools that a glob matches. Only names that start with the glob's literal prefix are
/// tried.
fn matching<'a>(
    policy: &'a Policy,
    text: &'a str,
    glob: &'a WildMatch,
) -> impl Iterator<Item = &'a String> {
    let start = globs::start(text);
    let names = policy.tools.range(start.to_owned()..).map(|(name, _)| name);
    names
        .take_while(move |name| name.starts_with(start))
        .filter(|name| glob.matches(name))
}

/// The catalogue's globs that declare some of the tools which `text` names, but not only those.
fn partly_matching<'a>(
    policy: &'a Policy,
    text: &'a str,
    glob: &'a WildMatch,
) -> impl Iterator<Item = &'a String> {
    let is_partial = move |declared: &&String| {
        !policy.declares_by_name(text)
            && !glob.matches(declared)
            && globs::may_overlap(text, declared)
    };
    policy.document().tool_globs.keys().filter(is_partial)
}

/// The catalogue's entries that declare a tool which `text` names.
fn entries<'a>(
    policy: &'a Policy,
    text: &'a str,
    glob: &'a WildMatch,
) -> impl Iterator<Item = &'a String> {
    matching(policy, text, glob).chain(partly_matching(policy, text, glob))
}

/// The tools that a rule covers. Where it covers a part of a catalogue's glob, the rule's own text
/// stands for that part.
fn covered<'a>(policy: &'a Policy, rule: &'a CompiledRule) -> BTreeSet<&'a String> {
    let mut tools = BTreeSet::new();
    for (text, glob) in rule.entry.tools.iter().zip(&rule.globs) {
        tools.extend(matching(policy, text, glob));
        tools.extend(partly_matching(policy, text, glob).next().map(|_| text));
    }
    tools
}

/// For each tool, the first of its strongest rules that have no condition.
fn strongest_unconditional_rules(policy: &Policy) -> HashMap<&String, &Rule> {
    let mut strongest = HashMap::new();
    for rule in policy.rules.iter().filter(|rule| rule.when.is_none()) {
        for tool in covered(policy, rule) {
            let known = strongest.entry(tool).or_insert(&rule.entry);
            if rule.entry.then > known.then {
                *known = &rule.entry;
            }
        }
    }
    strongest
}

/// Reports a rule that can never decide, because each of its tools has a stronger rule with no
/// condition.
fn shadowed(
    rule: &CompiledRule,
    unconditional: &HashMap<&String, &Rule>,
    tools: &BTreeSet<&String>,
    place: &Place,
) -> Option<Finding> {
    let stronger = |tool| {
        unconditional
            .get(tool)
            .filter(|other| other.then > rule.entry.then)
    };
    let winners: Vec<_> = tools.iter().map(stronger).collect::<Option<_>>()?;
    let winner = winners.first()?;
    let message = format_args!(
        "rule `{}` can never decide: rule `{}` always matches, and {} beats {}; give that rule a `when`",
        rule.entry.id, winner.id, winner.then, rule.entry.then
    );
    Some(place.key("id").finding(Severity::Mistake, message))
}

impl Policy {
    /// Mistakes that do not stop the policy from working, such as a rule that can never match.
    pub fn lint(&self) -> Vec<Finding> {
        crate::lint::run(self)
    }

    /// The names, globs and targets in the policy that match nothing in `real`, which has the schema of
    /// each tool that exists.
    pub fn unmatched_names(&self, real: &BTreeMap<String, Value>) -> Vec<Finding> {
        unmatched::run(self, real)
    }
}
