//! CEL expressions over a call, with a bounded cost and one meaning for each JSON number.

mod fields;
mod functions;
mod helpers;
mod pattern;
mod rewrite;
pub(crate) mod scope;

use cel::objects::Key;
use cel::{ExecutionError, IdedExpr, Value};
use wardkey_evidence::Json;
use wardkey_evidence::json::Object;

use fields::Field;
use functions::{ENV, Pattern};
use pattern::CompiledPattern;
use scope::VARIABLES;

pub(crate) use functions::Meter;
pub(crate) use scope::{RULE_VARIABLES, Scope};

/// The longest expression. Printing the parser's error on a much longer line panics.
const MAX_SOURCE_BYTES: usize = 4096;
/// The deepest nesting in an expression. The evaluator recurses once for each level.
const MAX_DEPTH: u16 = 32;
/// The parser's stack. It needs several megabytes at [`MAX_DEPTH`] in an unoptimised build.
const PARSER_STACK_BYTES: usize = 64 << 20;
/// The magnitude past which two whole numbers can share a double.
const MAX_EXACT_DOUBLE: f64 = 9_007_199_254_740_992.0;

pub(crate) struct Expression {
    written: IdedExpr,
    program: IdedExpr,
    patterns: Vec<CompiledPattern>,
    fields: Vec<Field>,
    pub(crate) reads_session: bool,
    pub(crate) reads_totals: bool,
}

/// A condition with the language and the limits of a rule's, over other variables than a call's.
pub struct Condition(Expression);

impl Condition {
    /// Compiles a condition that may name `variables`.
    pub fn compile(source: &str, variables: &[&str]) -> Result<Self, String> {
        with_deep_stack(|| Expression::compile_over(source, variables))?.map(Self)
    }

    /// Evaluates the condition, with each member of `variables` bound under its key.
    pub fn holds(&self, variables: &Object) -> Result<bool, String> {
        self.0.holds(&Scope::of(variables))
    }
}

/// Runs `work`, which may call [`Expression::compile`], where the parser cannot overflow the stack.
pub(crate) fn with_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new()
            .stack_size(PARSER_STACK_BYTES)
            .spawn_scoped(scope, work);
        let joined = thread
            .map_err(|error| format!("no thread could be started to compile the policy: {error}"))?
            .join();
        joined.map_err(|_| {
            "an expression or a schema broke its parser; simplify the newest one".to_owned()
        })
    })
}

impl Expression {
    /// The memory that the expression's patterns take.
    pub(crate) fn pattern_bytes(&self) -> usize {
        self.patterns.iter().map(CompiledPattern::bytes).sum()
    }

    /// Compiles an expression over a call.
    pub(crate) fn compile(source: &str) -> Result<Self, String> {
        Self::compile_over(source, VARIABLES)
    }

    pub(crate) fn compile_over(source: &str, variables: &[&str]) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!(
                "an expression has at most {MAX_SOURCE_BYTES} bytes; split it, or move its list into `authority`"
            ));
        }
        let written = ENV.parser().max_recursion_depth(MAX_DEPTH).parse(source).map_err(|errors| {
            // The parser goes on to list every token that it would have taken.
            let first = errors.errors.first().map(|error| {
                format!(
                    " at column {}: {}",
                    error.pos.1,
                    error.msg.split(" expecting {").next().unwrap_or_default()
                )
            });
            format!(
                "this is not valid CEL{}; write it like `args.n <= 20 && (args.to == 'x' || !args.urgent)`",
                first.unwrap_or_default()
            )
        })?;
        let (program, patterns) = rewrite::rewrite(&written, variables)?;
        let [reads_session, reads_totals] =
            ["session", "totals"].map(|name| written.references().has_variable(name));
        Ok(Self {
            reads_session,
            reads_totals,
            written,
            program,
            patterns,
            fields: fields::selected_in(source),
        })
    }

    /// Whether one of the expression's patterns has a class whose meaning format 4 narrowed.
    pub(crate) fn has_pattern_classes(&self) -> bool {
        self.patterns.iter().any(CompiledPattern::has_classes)
    }

    /// The first key in `arguments` that is another spelling of a field which one of `expressions`
    /// reads, with that field's name.
    pub(crate) fn respelling<'a>(
        expressions: &[&'a Self],
        arguments: &'a Object,
    ) -> Option<(&'a str, &'a str)> {
        let read = Vec::from_iter(expressions.iter().flat_map(|expression| &expression.fields));
        fields::respelling(&read, arguments)
    }

    /// The tree as its author wrote it.
    pub(crate) fn written(&self) -> &IdedExpr {
        &self.written
    }

    /// Whether the expression names one of `variables`.
    pub(crate) fn reads(&self, variables: &[&str]) -> bool {
        self.written
            .references()
            .variables()
            .iter()
            .any(|name| variables.contains(name))
    }

    /// Evaluates a condition.
    pub(crate) fn holds(&self, scope: &Scope<'_>) -> Result<bool, String> {
        match self.evaluate(scope)? {
            Value::Bool(holds) => Ok(holds),
            other => Err(format!(
                "the condition gives a {}, not true or false",
                other.type_of()
            )),
        }
    }

    /// Evaluates a business key. A number and its digits as a string are the same key.
    pub(crate) fn key(&self, scope: &Scope<'_>) -> Result<String, String> {
        Ok(key(&self.evaluate(scope)?)?.canonical())
    }

    /// Evaluates what a call adds to a total. A negative amount is refused, since it would make
    /// room for more calls.
    pub(crate) fn amount(&self, scope: &Scope<'_>) -> Result<f64, String> {
        let amount = match self.evaluate(scope)? {
            Value::Int(number) => number as f64,
            Value::UInt(number) => number as f64,
            Value::Float(number) => number,
            other => return Err(format!("it is a {}, not a number", other.type_of())),
        };
        if amount.is_finite() && amount >= 0.0 {
            Ok(amount)
        } else {
            Err(format!("{amount} is not an amount of 0 or more"))
        }
    }

    /// Evaluates an argument of another call.
    pub(crate) fn json(&self, scope: &Scope<'_>) -> Result<Json, String> {
        json(&self.evaluate(scope)?)
    }

    fn evaluate(&self, scope: &Scope<'_>) -> Result<Value, String> {
        let mut context = scope.context().new_inner_scope();
        for (index, pattern) in self.patterns.iter().enumerate() {
            context.add_variable_as_val(
                rewrite::pattern_name(index),
                Box::new(Pattern(pattern.regex(scope.is_strict))),
            );
        }
        let value = context.resolve(&self.program);
        // `||` and `exists` can swallow an error, so the meter is asked directly.
        if scope.is_exhausted() {
            return Err("the call's lists are too long for the policy's loops".to_owned());
        }
        value.map_err(|error| match error {
            ExecutionError::NoSuchKey(key) => format!("`{key:.80}` is missing"),
            ExecutionError::FunctionError { message, .. } => message,
            other => format!("{:.200}", other.to_string()),
        })
    }
}

fn json(value: &Value) -> Result<Json, String> {
    let member = |(key, value): (&Key, &Value)| match key {
        Key::String(name) => Ok((name.to_string(), json(value)?)),
        _ => Err("a map in it has a key that is not a string".to_owned()),
    };
    let number = |digits: String| Json::parse(&digits).map_err(|error| error.to_string());
    match value {
        Value::Null => Ok(Json::Null),
        Value::Bool(truth) => Ok(Json::Bool(*truth)),
        Value::String(text) => Ok(Json::from(text.as_str())),
        Value::Int(whole) => number(whole.to_string()),
        Value::UInt(whole) => number(whole.to_string()),
        Value::Float(float) if float.abs() < MAX_EXACT_DOUBLE => number(float.to_string()),
        Value::Float(_) => Err("a number in it is too long to be passed on exactly".to_owned()),
        Value::List(items) => items
            .iter()
            .map(json)
            .collect::<Result<_, _>>()
            .map(Json::Array),
        Value::Map(map) => map
            .map
            .iter()
            .map(member)
            .collect::<Result<_, _>>()
            .map(Json::Object),
        other => Err(format!(
            "it is a {}, which JSON does not have",
            other.type_of()
        )),
    }
}

fn key(value: &Value) -> Result<Json, String> {
    match value {
        Value::String(text) => Ok(Json::from(text.as_str())),
        Value::Int(number) => Ok(Json::String(number.to_string())),
        Value::UInt(number) => Ok(Json::String(number.to_string())),
        Value::Float(number) if number.abs() < MAX_EXACT_DOUBLE => {
            Ok(Json::String(number.to_string()))
        }
        Value::Float(_) => {
            Err("the number is too long to be a key; send it as a string".to_owned())
        }
        Value::List(parts) => parts
            .iter()
            .map(key)
            .collect::<Result<_, _>>()
            .map(Json::Array),
        other => Err(format!(
            "it is a {}, not a string, a number or a list of those",
            other.type_of()
        )),
    }
}
