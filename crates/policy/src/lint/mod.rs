//! Finds the parts of a valid policy that cannot do what they seem to.

mod condition;

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::expression::Expression;
use crate::finding::{nearest, remedy};
use crate::policy::{CompiledRule, CompiledTool};
use crate::{Decision, Finding, Place, Policy, Severity, schema};

pub(crate) fn run(policy: &Policy) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, tool) in &policy.tools {
        lint_tool(name, tool, &mut findings);
    }
    let absolutes = Vec::from_iter(policy.rules.iter().filter(|rule| rule.when.is_none()));
    for (index, rule) in policy.rules.iter().enumerate() {
        let place = Place::of("rules").index(index);
        let tools: BTreeMap<_, _> = policy.tools.iter().filter(|(name, _)| rule.covers(name)).collect();
        lint_globs(policy, rule, &place.key("tools"), &mut findings);
        findings.extend(shadowed(rule, &absolutes, &tools, &place));
        if let Some(when) = &rule.when {
            let schemas = Vec::from_iter(tools.values().map(|tool| tool.entry.schema.as_ref()));
            lint_fields(when, &schemas, &place.key("when"), &mut findings);
            let variables = |(name, tool): (&&String, &&CompiledTool)| json!({ "properties": { "tool": { "const": name }, "args": tool.entry.schema } });
            findings.extend(condition::why_never(when, &Vec::from_iter(tools.iter().map(variables))).map(
                |why| {
                    place.key("when").finding(
                        Severity::Mistake,
                        format_args!("rule `{}` can never match: {why}", rule.entry.id),
                    )
                },
            ));
        }
    }
    findings
}

fn lint_tool(name: &str, tool: &CompiledTool, findings: &mut Vec<Finding>) {
    let (place, schema) = (Place::of("tools").key(name), tool.entry.schema.as_ref());
    if let Some(schema) = schema {
        schema::unknown_keywords(schema, &place.key("schema"), findings);
    }
    if let Some(once) = &tool.once {
        lint_fields(once, &[schema], &place.key("once"), findings);
    }
    for target in &tool.entry.targets {
        findings.extend(unknown_field(target, &[schema], &place.key("targets")));
    }
}

fn lint_globs(policy: &Policy, rule: &CompiledRule, place: &Place, findings: &mut Vec<Finding>) {
    let id = &rule.entry.id;
    if rule.globs.is_empty() {
        let message = format_args!("rule `{id}` can never match: it names no tool; use [\"*\"] for all");
        findings.push(place.finding(Severity::Mistake, message));
    }
    for (text, glob) in rule.entry.tools.iter().zip(&rule.globs) {
        if policy.tools.keys().any(|name| glob.matches(name)) {
            continue;
        }
        let declared = || policy.tools.keys().map(String::as_str);
        let remedy = remedy(text, declared(), "correct the name, or declare the tool under [tools]");
        // An undeclared tool needs review whatever allows it, but a rule can still deny it.
        let is_mistake = rule.entry.then == Decision::Allow || nearest(text, declared()).is_some();
        findings.push(if is_mistake {
            place.finding(
                Severity::Mistake,
                format_args!("rule `{id}` can never match `{text}`: no such tool is declared; {remedy}"),
            )
        } else {
            place.finding(
                Severity::Warning,
                format_args!("`{text}` in rule `{id}` names no declared tool; {remedy}"),
            )
        });
    }
}

/// A rule decides nothing if, for each of its tools, a stronger rule has no condition.
fn shadowed(
    rule: &CompiledRule,
    absolutes: &[&CompiledRule],
    tools: &BTreeMap<&String, &CompiledTool>,
    place: &Place,
) -> Option<Finding> {
    let stronger = |tool: &&String| {
        absolutes.iter().find(|other| other.entry.then > rule.entry.then && other.covers(tool))
    };
    let winners: Vec<_> = tools.keys().map(stronger).collect::<Option<_>>()?;
    let winner = &winners.first()?.entry;
    let message = format_args!(
        "rule `{}` can never decide: rule `{}` always matches, and {} beats {}; give that rule a `when`",
        rule.entry.id, winner.id, winner.then, rule.entry.then
    );
    Some(place.key("id").finding(Severity::Mistake, message))
}

fn lint_fields(
    expression: &Expression,
    schemas: &[Option<&Value>],
    place: &Place,
    findings: &mut Vec<Finding>,
) {
    findings.extend(
        condition::arguments_read(expression).iter().filter_map(|field| unknown_field(field, schemas, place)),
    );
}

/// An argument that none of the schemas has. Without a schema, anything may come.
fn unknown_field(field: &str, schemas: &[Option<&Value>], place: &Place) -> Option<Finding> {
    let schemas: Vec<&Value> = schemas.iter().copied().collect::<Option<_>>()?;
    let mut known = Vec::new();
    for schema in &schemas {
        known.extend(schema.get("properties")?.as_object()?.keys().map(String::as_str));
        known.extend(
            schema.get("required").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str),
        );
    }
    if schemas.is_empty() || known.contains(&field) {
        return None;
    }
    let closed = |schema: &&Value| {
        schema.get("additionalProperties") == Some(&Value::Bool(false))
            && schema.get("patternProperties").is_none()
    };
    let is_mistake = schemas.iter().all(closed) || nearest(field, known.iter().copied()).is_some();
    let remedy = remedy(field, known, "correct the name, or add it to the schema");
    let severity = if is_mistake { Severity::Mistake } else { Severity::Warning };
    Some(place.finding(severity, format_args!("the tool's schema has no argument `{field}`; {remedy}")))
}
