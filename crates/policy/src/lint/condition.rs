//! Proves some conditions false for every call. What it cannot prove, it leaves alone.

use std::collections::BTreeMap;

use cel::IdedExpr;
use cel::common::ast::operators;
use serde_json::Value;

use super::tree::{binary, literal, path, property};
use crate::Call;
use crate::expression::{Expression, RULE_VARIABLES, Scope};

/// Why `when` holds for no call, if that can be shown. Each of `calls` is a JSON Schema for the
/// variables, in the calls of one tool.
pub(super) fn why_never(when: &Expression, calls: &[&Value]) -> Option<String> {
    if !when.reads(RULE_VARIABLES) {
        return match when.holds(&Scope::new("", None, &Call::default())) {
            Ok(true) => None,
            Ok(false) => Some("its condition is always false; correct or remove it".to_owned()),
            Err(fault) => Some(format!("{fault}; correct it")),
        };
    }
    if let Some(need) = contradiction(when.written(), None) {
        return Some(format!(
            "it needs {need}; check its comparisons, and `&&` against `||`"
        ));
    }
    let needs: Vec<_> = calls
        .iter()
        .map(|schema| contradiction(when.written(), Some(schema)))
        .collect::<Option<_>>()?;
    Some(format!(
        "it needs {} in its tools' calls; check the name, type and limits",
        needs.first()?
    ))
}

/// Describes something impossible that `node` needs in order to hold, if there is such a thing.
fn contradiction(node: &IdedExpr, schema: Option<&Value>) -> Option<String> {
    if let Some((operators::LOGICAL_OR, left, right)) = binary(node) {
        return contradiction(right, schema).and(contradiction(left, schema));
    }
    let mut demands: BTreeMap<String, Vec<(&str, Value)>> = BTreeMap::new();
    let mut pending = vec![node];
    while let Some(part) = pending.pop() {
        match binary(part) {
            Some((operators::LOGICAL_AND, left, right)) => pending.extend([left, right]),
            Some((operators::LOGICAL_OR, ..)) => {
                if let Some(need) = contradiction(part, schema) {
                    return Some(need);
                }
            }
            Some((operator, left, right)) => {
                let forward = path(left)
                    .zip(literal(right))
                    .map(|found| (operator, found));
                let backward = || {
                    path(right)
                        .zip(literal(left))
                        .map(|found| (mirrored(operator), found))
                };
                if let Some((operator, (path, value))) = forward.or_else(backward) {
                    demands.entry(path).or_default().push((operator, value));
                }
            }
            None if literal(part) == Some(Value::Bool(false)) => {
                return Some("`false` to be true".to_owned());
            }
            None => {}
        }
    }
    demands
        .into_iter()
        .find(|(path, demands)| {
            !can_meet(demands, schema.and_then(|schema| property(schema, path)))
        })
        .map(|(path, _)| format!("a value of `{path}` that cannot occur"))
}

/// Whether some value meets all of `demands` and the limits of `schema`. If any value does, one of
/// those tried here does: a literal, or a value beside or between two literals.
fn can_meet(demands: &[(&str, Value)], schema: Option<&Value>) -> bool {
    let keyword = |name| schema.and_then(|schema| schema.get(name));
    let limits = [
        ("minimum", operators::GREATER_EQUALS),
        ("maximum", operators::LESS_EQUALS),
        ("exclusiveMinimum", operators::GREATER),
        ("exclusiveMaximum", operators::LESS),
        ("const", operators::EQUALS),
        ("enum", operators::IN),
    ];
    let limits = limits
        .into_iter()
        .filter_map(|(name, operator)| Some((operator, keyword(name)?.clone())));
    let all: Vec<_> = demands.iter().cloned().chain(limits).collect();

    let literals = all
        .iter()
        .flat_map(|(_, value)| value.as_array().into_iter().flatten().chain([value]));
    let mut tries = vec![
        Value::from(0.5),
        Value::from(""),
        Value::Null,
        Value::from(true),
        Value::from(false),
    ];
    for literal in literals {
        tries.push(literal.clone());
        if let Some(text) = literal.as_str() {
            tries.push(Value::from(format!("{text}\0")));
        }
        if let Some(number) = literal.as_f64() {
            tries.push(Value::from(number.next_down()));
            tries.push(Value::from(number.next_up()));
        }
    }
    let has_type = |value: &Value| match keyword("type").and_then(Value::as_str) {
        Some("number" | "integer") => value.is_number(),
        Some("string") => value.is_string(),
        Some("boolean") => value.is_boolean(),
        _ => true,
    };
    tries.iter().any(|value| {
        has_type(value)
            && all
                .iter()
                .all(|(operator, bound)| meets(value, operator, bound))
    })
}

fn meets(value: &Value, operator: &str, bound: &Value) -> bool {
    let order = |bound: &Value| match (value, bound) {
        (Value::Number(a), Value::Number(b)) => a.as_f64().partial_cmp(&b.as_f64()),
        (Value::String(a), Value::String(b)) => Some(a.cmp(b)),
        (Value::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
        _ => (value == bound).then_some(std::cmp::Ordering::Equal),
    };
    let equals = |bound: &Value| order(bound).is_some_and(|order| order.is_eq());
    match operator {
        operators::EQUALS => equals(bound),
        operators::NOT_EQUALS => !equals(bound),
        operators::LESS => order(bound).is_some_and(|order| order.is_lt()),
        operators::LESS_EQUALS => order(bound).is_some_and(|order| order.is_le()),
        operators::GREATER => order(bound).is_some_and(|order| order.is_gt()),
        operators::GREATER_EQUALS => order(bound).is_some_and(|order| order.is_ge()),
        operators::IN => bound
            .as_array()
            .is_none_or(|items| items.iter().any(equals)),
        _ => true,
    }
}

/// The operator that means the same with its sides swapped. If there is none, returns an empty
/// operator, which every value meets.
fn mirrored(operator: &str) -> &str {
    match operator {
        operators::LESS => operators::GREATER,
        operators::LESS_EQUALS => operators::GREATER_EQUALS,
        operators::GREATER => operators::LESS,
        operators::GREATER_EQUALS => operators::LESS_EQUALS,
        operators::EQUALS | operators::NOT_EQUALS => operator,
        _ => "",
    }
}
