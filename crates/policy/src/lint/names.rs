//! Finds the names in an expression that match nothing in the policy.

use std::collections::BTreeSet;

use cel::IdedExpr;
use cel::common::ast::operators;
use serde_json::Value;

use super::tree::{binary, literal, path, property, walk};
use crate::document::Document;
use crate::finding::{nearest, remedy};
use crate::{Finding, Place, Severity};

/// Reports the unknown fields, authority keys and agents that `expression` names. Each of `schemas`
/// describes the variables in the calls of one tool.
pub(super) fn unknown(
    expression: &IdedExpr,
    document: &Document,
    schemas: &[&Value],
    place: &Place,
) -> Vec<Finding> {
    let mut paths = BTreeSet::new();
    let mut agents = BTreeSet::new();
    walk(expression, &mut |node| {
        paths.extend(path(node));
        if let Some((operators::EQUALS | operators::NOT_EQUALS, left, right)) = binary(node)
            && path(left).is_some_and(|path| path == "agent")
            && let Some(Value::String(name)) = literal(right)
        {
            agents.insert(name);
        }
    });
    let member = |path: &String| match path.rsplit_once('.')? {
        ("authority", key) => unknown_authority(key, document, place),
        (parent, field) => unknown_field(parent, field, schemas, place),
    };
    paths
        .iter()
        .filter_map(member)
        .chain(
            agents
                .iter()
                .filter_map(|name| unknown_agent(name, document, place)),
        )
        .collect()
}

/// Reports a field that no tool's schema has. A schema that lists no fields allows any.
pub(super) fn unknown_field(
    parent: &str,
    field: &str,
    schemas: &[&Value],
    place: &Place,
) -> Option<Finding> {
    let parents: Vec<&Value> = schemas
        .iter()
        .map(|schema| property(schema, parent))
        .collect::<Option<_>>()?;
    let mut known = Vec::new();
    for schema in &parents {
        known.extend(
            schema
                .get("properties")?
                .as_object()?
                .keys()
                .map(String::as_str),
        );
        known.extend(
            schema
                .get("required")
                .and_then(Value::as_array)
                .into_iter()
                .flatten()
                .filter_map(Value::as_str),
        );
    }
    known.sort_unstable();
    known.dedup();
    if parents.is_empty() || known.contains(&field) {
        return None;
    }
    let is_closed = |schema: &&Value| {
        schema.get("additionalProperties") == Some(&Value::Bool(false))
            && schema.get("patternProperties").is_none()
    };
    let is_mistake =
        parents.iter().all(is_closed) || nearest(field, known.iter().copied()).is_some();
    let remedy = remedy(
        field,
        known.iter().copied(),
        &format!("it has: {:.200}", known.join(", ")),
    );
    let severity = if is_mistake {
        Severity::Mistake
    } else {
        Severity::Warning
    };
    Some(place.finding(
        severity,
        format_args!("the schema of `{parent}` has no `{field}`; {remedy}"),
    ))
}

/// Reports a key that no agent's authority has. Such a key is whatever the request says, so a
/// misspelling lets the agent set its own limit.
fn unknown_authority(key: &str, document: &Document, place: &Place) -> Option<Finding> {
    let known = || {
        document
            .agents
            .values()
            .flat_map(|agent| agent.authority.keys())
            .map(String::as_str)
    };
    if known().any(|other| other == key) {
        return None;
    }
    let meant = nearest(key, known())
        .or_else(|| known().find(|other| other.starts_with(key) || key.starts_with(other)));
    let cause =
        format!("no agent's authority has `{key}`, so a request can state any value for it");
    Some(match meant {
        Some(meant) => place.finding(
            Severity::Mistake,
            format_args!("{cause}; did you mean `{meant}`?"),
        ),
        None => place.finding(
            Severity::Warning,
            format_args!("{cause}; set it under [agents], unless you trust the host"),
        ),
    })
}

/// Reports a name that nearly matches a listed agent's. An agent need not be listed, so any other
/// name is fine.
fn unknown_agent(name: &str, document: &Document, place: &Place) -> Option<Finding> {
    let meant =
        nearest(name, document.agents.keys().map(String::as_str)).filter(|meant| *meant != name)?;
    Some(place.finding(
        Severity::Warning,
        format_args!("no agent `{name}` is listed; did you mean `{meant}`?"),
    ))
}
