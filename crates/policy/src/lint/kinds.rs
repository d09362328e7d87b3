//! Finds values that are used as the wrong kind, as far as literals and schemas tell their kinds.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, Expr, LiteralValue, operators};
use serde_json::Value;

use super::tree::{path, property};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Boolean,
    Number,
    String,
    List,
    Map,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Boolean => "true or false",
            Self::Number => "a number",
            Self::String => "a string",
            Self::List => "a list",
            Self::Map => "a map",
        })
    }
}

/// A kind if it is known, or else the first misuse.
type Inferred = Result<Option<Kind>, String>;

/// The first misuse in a condition, whose variables `schema` describes.
pub(super) fn misuse(condition: &IdedExpr, schema: &Value) -> Option<String> {
    require(condition, Kind::Boolean, "the condition", schema).err()
}

fn require(node: &IdedExpr, wanted: Kind, role: &str, schema: &Value) -> Result<(), String> {
    match infer(node, schema)? {
        Some(found) if found != wanted => Err(format!(
            "{role} must be {wanted}, but {} is {found}",
            name(node)
        )),
        _ => Ok(()),
    }
}

fn infer(node: &IdedExpr, schema: &Value) -> Inferred {
    if let Expr::Select(select) = &node.expr {
        require(
            &select.operand,
            Kind::Map,
            &format!("what stands before `.{}`", select.field),
            schema,
        )?;
    }
    Ok(match &node.expr {
        Expr::Literal(LiteralValue::Boolean(_)) => Some(Kind::Boolean),
        Expr::Literal(LiteralValue::Double(_) | LiteralValue::Int(_) | LiteralValue::UInt(_)) => {
            Some(Kind::Number)
        }
        Expr::Literal(LiteralValue::String(_)) => Some(Kind::String),
        Expr::List(_) => Some(Kind::List),
        Expr::Map(_) => Some(Kind::Map),
        Expr::Select(select) if select.test => Some(Kind::Boolean),
        Expr::Ident(_) | Expr::Select(_) => declared(node, schema),
        Expr::Call(call) => operation(call, schema)?,
        Expr::Literal(_) | Expr::Comprehension(_) | Expr::Struct(_) | Expr::Unspecified => None,
    })
}

fn declared(node: &IdedExpr, schema: &Value) -> Option<Kind> {
    match property(schema, &path(node)?)?.get("type")?.as_str()? {
        "boolean" => Some(Kind::Boolean),
        "integer" | "number" => Some(Kind::Number),
        "string" => Some(Kind::String),
        "array" => Some(Kind::List),
        "object" => Some(Kind::Map),
        _ => None,
    }
}

fn operation(call: &CallExpr, schema: &Value) -> Inferred {
    let operands = Vec::from_iter(call.target.as_deref().into_iter().chain(&call.args));
    let all = |wanted: Kind, role: &str, gives: Kind| -> Inferred {
        for operand in &operands {
            require(operand, wanted, role, schema)?;
        }
        Ok(Some(gives))
    };
    match (call.func_name.as_str(), operands.as_slice()) {
        (operators::LOGICAL_AND | operators::LOGICAL_OR | operators::LOGICAL_NOT, _) => all(
            Kind::Boolean,
            "each part of `&&`, `||` and `!`",
            Kind::Boolean,
        ),
        (operators::SUBSTRACT | operators::MULTIPLY | operators::DIVIDE | operators::MODULO, _) => {
            all(Kind::Number, "each part of a sum", Kind::Number)
        }
        (function @ ("contains" | "startsWith" | "endsWith" | "matches"), _) => all(
            Kind::String,
            &format!("what `{function}` is given (for a list, use `in`)"),
            Kind::Boolean,
        ),
        (operators::IN, [item, container]) => {
            match infer(item, schema).and(infer(container, schema))? {
                None | Some(Kind::List | Kind::Map) => Ok(Some(Kind::Boolean)),
                Some(kind) => Err(format!(
                    "`in` needs a list or a map, but {} is {kind}; for text, use `contains`",
                    name(container)
                )),
            }
        }
        (
            function @ (operators::ADD
            | operators::EQUALS
            | operators::NOT_EQUALS
            | operators::LESS
            | operators::LESS_EQUALS
            | operators::GREATER
            | operators::GREATER_EQUALS),
            [left, right],
        ) => match (infer(left, schema)?, infer(right, schema)?) {
            (Some(a), Some(b)) if a != b => Err(format!(
                "{} is {a} and {} is {b}, so they cannot be compared or added",
                name(left),
                name(right)
            )),
            (a, b) if function == operators::ADD => Ok(a.or(b)),
            _ => Ok(Some(Kind::Boolean)),
        },
        (function, _) => {
            for operand in &operands {
                infer(operand, schema)?;
            }
            Ok((function == "size").then_some(Kind::Number))
        }
    }
}

fn name(node: &IdedExpr) -> String {
    match (&node.expr, path(node)) {
        (_, Some(path)) => format!("`{path}`"),
        (Expr::Literal(_) | Expr::List(_) | Expr::Map(_), None) => "a literal".to_owned(),
        (_, None) => "a computed value".to_owned(),
    }
}
