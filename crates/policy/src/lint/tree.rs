//! Reads the shapes in an expression's tree.

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr, LiteralValue};
use serde_json::Value;

/// The part of `schema`, which describes the variables, for a path such as `args.order.id`.
pub(super) fn property<'a>(schema: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.')
        .try_fold(schema, |schema, field| schema.get("properties")?.get(field))
}

pub(super) fn binary(node: &IdedExpr) -> Option<(&str, &IdedExpr, &IdedExpr)> {
    let Expr::Call(call) = &node.expr else {
        return None;
    };
    let [left, right] = call.args.as_slice() else {
        return None;
    };
    Some((&call.func_name, left, right))
}

pub(super) fn path(node: &IdedExpr) -> Option<String> {
    match &node.expr {
        Expr::Ident(name) => Some(name.clone()),
        Expr::Select(select) if !select.test => {
            Some(format!("{}.{}", path(&select.operand)?, select.field))
        }
        _ => None,
    }
}

pub(super) fn literal(node: &IdedExpr) -> Option<Value> {
    match &node.expr {
        Expr::Literal(LiteralValue::Boolean(truth)) => Some(Value::from(*truth.inner())),
        Expr::Literal(LiteralValue::Double(number)) => Some(Value::from(*number.inner())),
        // A larger integer could equal its neighbour once it is a double.
        Expr::Literal(LiteralValue::Int(number)) if number.inner().unsigned_abs() < 1 << 52 => {
            Some(Value::from(*number.inner()))
        }
        Expr::Literal(LiteralValue::String(text)) => Some(Value::from(text.inner())),
        Expr::List(list) => list
            .elements
            .iter()
            .map(|item| literal(item).filter(|item| !item.is_array()))
            .collect(),
        _ => None,
    }
}

pub(super) fn walk(node: &IdedExpr, visit: &mut impl FnMut(&IdedExpr)) {
    visit(node);
    match &node.expr {
        Expr::Call(call) => {
            for part in call.target.as_deref().into_iter().chain(&call.args) {
                walk(part, visit);
            }
        }
        Expr::Comprehension(looped) => {
            walk(&looped.iter_range, visit);
            walk(&looped.loop_step, visit);
        }
        Expr::Select(select) => walk(&select.operand, visit),
        Expr::List(list) => {
            for item in &list.elements {
                walk(item, visit);
            }
        }
        Expr::Map(map) => {
            for entry in &map.entries {
                if let EntryExpr::MapEntry(entry) = &entry.expr {
                    walk(&entry.key, visit);
                    walk(&entry.value, visit);
                }
            }
        }
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => {}
    }
}
