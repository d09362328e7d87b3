//! Checks the names in an expression, and routes its risky operations to our own functions.

use std::collections::BTreeSet;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};

use super::MAX_DEPTH;
use super::functions::{self, ITEMS, MATCHES, METER, SPEND};
use super::helpers::HELPERS;
use super::pattern::CompiledPattern;
use crate::finding::remedy;

/// The functions that a policy may call, each with one way to write it. Each takes time in
/// proportion to its input.
const FUNCTIONS: &[(&str, &str)] = &[
    ("bool", "bool(x)"),
    ("contains", "x.contains(text)"),
    ("double", "double(x)"),
    ("endsWith", "x.endsWith(text)"),
    ("hasValue", "x.hasValue()"),
    ("int", "int(x)"),
    ("lowerAscii", "x.lowerAscii()"),
    ("matches", "matches(x, pattern)"),
    ("matches", "x.matches(pattern)"),
    ("or", "x.or(other)"),
    ("orValue", "x.orValue(other)"),
    ("size", "size(x)"),
    ("size", "x.size()"),
    ("split", "x.split(text)"),
    ("startsWith", "x.startsWith(text)"),
    ("string", "string(x)"),
    ("substring", "x.substring(start)"),
    ("substring", "x.substring(start, end)"),
    ("trim", "x.trim()"),
    ("type", "type(x)"),
    ("uint", "uint(x)"),
    ("upperAscii", "x.upperAscii()"),
    ("value", "x.value()"),
];
/// The variable in which CEL's standard loops gather their result.
const ACCUMULATOR: &str = "@result";
const TYPES: &[&str] = &[
    "bool",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "string",
    "uint",
];

pub(super) fn rewrite(
    written: &IdedExpr,
    variables: &[&str],
) -> Result<(IdedExpr, Vec<CompiledPattern>), String> {
    let mut program = written.clone();
    let mut rewriter = Rewriter {
        variables,
        patterns: Vec::new(),
        item: None,
    };
    rewriter.visit(&mut program, 0)?;
    Ok((program, rewriter.patterns))
}

pub(super) fn pattern_name(index: usize) -> String {
    format!("@pattern{index}")
}

struct Rewriter<'a> {
    variables: &'a [&'a str],
    patterns: Vec<CompiledPattern>,
    /// The variable of the loop whose body is being visited.
    item: Option<String>,
}

impl Rewriter<'_> {
    fn visit(&mut self, node: &mut IdedExpr, depth: u16) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!(
                "the expression nests more than {MAX_DEPTH} levels deep; split it into rules"
            ));
        }
        if let Some(root) = root(node) {
            self.check_variable(root)?;
            // A loop pays for each value that it reads.
            if self.item.is_some() && !is_generated(root) {
                wrap(node, SPEND);
            }
            return Ok(());
        }
        match &mut node.expr {
            Expr::Call(call) => self.call(call, depth + 1),
            Expr::Comprehension(looped) => self.comprehension(looped, depth + 1),
            // `has` reads no value, so it costs a loop nothing.
            Expr::Select(select) if let Some(root) = root(&select.operand) => {
                self.check_variable(root)
            }
            Expr::Select(select) => self.visit(&mut select.operand, depth + 1),
            Expr::List(list) => {
                for item in &mut list.elements {
                    self.visit(item, depth + 1)?;
                }
                Ok(())
            }
            Expr::Map(map) => {
                for entry in &mut map.entries {
                    let EntryExpr::MapEntry(entry) = &mut entry.expr else {
                        return Err("use a map in place of a message".to_owned());
                    };
                    self.visit(&mut entry.key, depth + 1)?;
                    self.visit(&mut entry.value, depth + 1)?;
                }
                Ok(())
            }
            Expr::Ident(_) | Expr::Literal(_) => Ok(()),
            Expr::Struct(_) | Expr::Unspecified => {
                Err("use a map in place of a message".to_owned())
            }
        }
    }

    fn check_variable(&self, name: &str) -> Result<(), String> {
        if is_generated(name)
            || self.variables.contains(&name)
            || TYPES.contains(&name)
            || self.item.as_deref() == Some(name)
        {
            return Ok(());
        }
        let has_args = self.variables.contains(&"args");
        let argument = if has_args {
            format!("write `args.{name}` for an argument or ")
        } else {
            String::new()
        };
        let otherwise = format!(
            "{argument}quote a string; there are {}",
            self.variables.join(", ")
        );
        Err(format!(
            "there is no variable `{name}`; {}",
            remedy(name, self.variables.iter().copied(), &otherwise)
        ))
    }

    fn call(&mut self, call: &mut CallExpr, depth: u16) -> Result<(), String> {
        let name = call.func_name.as_str();
        let is_operator = !name.starts_with(|c: char| c.is_alphabetic())
            && !name.ends_with(|c: char| c.is_alphanumeric());
        if !is_operator && !is_generated(name) {
            check_function(call)?;
        }
        // The step of a macro keeps its operator: the evaluator knows the step by its shape, and
        // takes quadratic time if that changes.
        let accumulates = matches!(call.args.first(), Some(IdedExpr { expr: Expr::Ident(name), .. }) if is_generated(name));
        for operand in call.target.as_deref_mut().into_iter().chain(&mut call.args) {
            self.visit(operand, depth)?;
        }
        if call.func_name == "matches" {
            self.precompile(call)?;
        } else if let Some((_, helper, _)) = HELPERS
            .iter()
            .find(|(_, helper, _)| helper.strip_prefix('@') == Some(&call.func_name))
        {
            call.args
                .splice(..0, call.target.take().map(|target| *target));
            (*helper).clone_into(&mut call.func_name);
        } else if let Some(ours) = functions::replacement(&call.func_name).filter(|_| !accumulates)
        {
            call.func_name = ours.to_owned();
        }
        Ok(())
    }

    fn precompile(&mut self, call: &mut CallExpr) -> Result<(), String> {
        if let Some(target) = call.target.take() {
            call.args.insert(0, *target);
        }
        let Some(IdedExpr {
            expr: Expr::Literal(LiteralValue::String(source)),
            ..
        }) = call.args.pop()
        else {
            return Err(
                "the pattern of `matches` must be a quoted string, so that it can be checked"
                    .to_owned(),
            );
        };
        let pattern = CompiledPattern::new(source.inner())?;
        call.args.push(IdedExpr {
            id: 0,
            expr: Expr::Ident(pattern_name(self.patterns.len())),
        });
        self.patterns.push(pattern);
        call.func_name = MATCHES.to_owned();
        Ok(())
    }

    fn comprehension(&mut self, looped: &mut ComprehensionExpr, depth: u16) -> Result<(), String> {
        if self.item.is_some() {
            return Err(
                "a loop inside a loop can take too long; use `in` or `matches` for the inner one"
                    .to_owned(),
            );
        }
        // Any macro but the standard loops hides its work in parts that are not visited below.
        if looped.iter_var2.is_some() || looped.accu_var != ACCUMULATOR {
            return Err(
                "the macros are has, all, exists, exists_one, map and filter, with one variable; use those"
                    .to_owned(),
            );
        }
        if self.variables.contains(&looped.iter_var.as_str()) {
            return Err(format!(
                "the loop's variable hides `{}`; give it another name",
                looped.iter_var
            ));
        }
        self.visit(&mut looped.iter_range, depth)?;
        wrap(&mut looped.iter_range, ITEMS);
        self.item = Some(looped.iter_var.clone());
        self.visit(&mut looped.loop_step, depth)?;
        self.item = None;
        Ok(())
    }
}

fn check_function(call: &CallExpr) -> Result<(), String> {
    let name = call.func_name.as_str();
    let fits = |form: &&str| {
        let arguments = if form.ends_with("()") {
            0
        } else {
            form.split(',').count()
        };
        (form.starts_with("x."), arguments) == (call.target.is_some(), call.args.len())
    };
    let helpers = HELPERS
        .iter()
        .map(|(form, helper, _)| (helper.trim_start_matches('@'), *form));
    let functions = Vec::from_iter(FUNCTIONS.iter().copied().chain(helpers));
    match Vec::from_iter(
        functions
            .iter()
            .filter(|(other, _)| *other == name)
            .map(|(_, form)| *form),
    )
    .as_slice()
    {
        [] => {
            let known = BTreeSet::from_iter(functions.iter().map(|(name, _)| *name));
            let otherwise = format!(
                "there are {}",
                Vec::from_iter(known.iter().copied()).join(", ")
            );
            Err(format!(
                "there is no function `{name}`; {}",
                remedy(name, known, &otherwise)
            ))
        }
        forms if forms.iter().any(fits) => Ok(()),
        forms => Err(format!(
            "`{name}` is not called that way; write `{}`",
            forms.join("` or `")
        )),
    }
}

/// The variable that a path such as `args.?order.lines[0]` starts from.
fn root(node: &IdedExpr) -> Option<&str> {
    let mut node = node;
    loop {
        match &node.expr {
            Expr::Ident(name) => return Some(name),
            Expr::Select(select) if !select.test => node = &select.operand,
            Expr::Call(call)
                if [
                    operators::OPT_SELECT,
                    operators::INDEX,
                    operators::OPT_INDEX,
                ]
                .contains(&call.func_name.as_str()) =>
            {
                let [
                    operand,
                    IdedExpr {
                        expr: Expr::Literal(_),
                        ..
                    },
                ] = call.args.as_slice()
                else {
                    return None;
                };
                node = operand;
            }
            _ => return None,
        }
    }
}

/// Whether the parser made `name`. Such names start with `@`, which an author cannot write.
fn is_generated(name: &str) -> bool {
    name.starts_with('@')
}

/// Turns `node` into `function(METER, node)`.
fn wrap(node: &mut IdedExpr, function: &str) {
    let meter = IdedExpr {
        id: node.id,
        expr: Expr::Ident(METER.to_owned()),
    };
    let args = vec![meter, std::mem::take(node)];
    node.expr = Expr::Call(CallExpr {
        func_name: function.to_owned(),
        target: None,
        args,
    });
}
