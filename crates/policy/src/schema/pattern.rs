//! A schema's `pattern`, matched within a budget.
//!
//! The library backtracks on a lookaround, a word boundary or a backreference, which takes time that
//! grows with the square of a text, or faster. Steps are counted and not timed, so that a replay
//! gives the same verdict.

use std::cell::Cell;

use jsonschema::error::ValidationErrorKind;
use jsonschema::paths::Location;
use jsonschema::{Keyword, PatternOptions, ValidationError, Validator};
use regex_automata::meta::Regex;
use serde_json::{Map, Value, json};

use super::lookaround::Matcher;

/// The steps that the patterns of one call may take, and how many more for each of its bytes.
const BASE_STEPS: usize = 20_000_000;
const STEPS_PER_BYTE: usize = 64;
/// How often one search with a backreference may backtrack.
const MAX_BACKTRACKS: usize = 100_000;
const OVER_BUDGET: &str = "the call's texts are too long for the schema's patterns; shorten them, or simplify the patterns";

thread_local! {
    /// What is left of the budget of the check that this thread runs. `None`: it has run out. The
    /// library gives a keyword no other way to share anything.
    static STEPS_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Runs `check` on a call of this many bytes. It fails if the budget runs out, even under a `not`.
pub(super) fn within_budget(
    bytes: usize,
    check: impl FnOnce() -> Result<(), String>,
) -> Result<(), String> {
    STEPS_LEFT.set(Some(BASE_STEPS + bytes * STEPS_PER_BYTE));
    let outcome = check();
    STEPS_LEFT.take().ok_or(OVER_BUDGET)?;
    outcome
}

/// Takes `steps` from the budget. Gives `None` if it has fewer.
fn spend(steps: usize) -> Option<()> {
    STEPS_LEFT.set(STEPS_LEFT.get()?.checked_sub(steps));
    STEPS_LEFT.get().map(drop)
}

/// What a search that backtracks is charged: it may scan the rest of `text` from each position.
fn backtracking_steps(text: &str) -> usize {
    text.len().saturating_mul(text.len()) / 16 + text.len() * STEPS_PER_BYTE
}

/// Charges for a search of each key in `value`, which `patternProperties` leaves to the library.
pub(super) fn charge_for_keys(value: &Value) -> Result<(), String> {
    for (key, member) in value.as_object().into_iter().flatten() {
        spend(backtracking_steps(key)).ok_or(OVER_BUDGET)?;
        charge_for_keys(member)?;
    }
    value
        .as_array()
        .into_iter()
        .flatten()
        .try_for_each(charge_for_keys)
}

/// Whether `schema` has a pattern that the library would backtrack on: one for values, and one for
/// keys. A `$ref` can make a schema of any part, so all parts are searched.
pub(super) fn find_backtracking(schema: &Value) -> [bool; 2] {
    let mut on_values = schema
        .get("pattern")
        .and_then(Value::as_str)
        .is_some_and(backtracks);
    let mut on_keys = schema
        .get("patternProperties")
        .and_then(Value::as_object)
        .is_some_and(|patterns| patterns.keys().any(|pattern| backtracks(pattern)));
    let members = schema.as_object().into_iter().flat_map(Map::values);
    for inner in members.chain(schema.as_array().into_iter().flatten()) {
        let [values, keys] = find_backtracking(inner);
        on_values |= values;
        on_keys |= keys;
    }
    [on_values, on_keys]
}

fn backtracks(pattern: &str) -> bool {
    pattern.contains(r"\b")
        || pattern.contains(r"\B")
        || jsonschema_regex::to_rust_regex(pattern)
            .is_ok_and(|translated| regex_syntax::parse(&translated).is_err())
}

struct Pattern {
    source: String,
    engine: Engine,
}

enum Engine {
    Plain(Regex),
    Lookaround(Matcher),
    /// The library's own engine. No linear one can match a backreference.
    Backtracking(Box<Validator>),
}

/// Compiles the keyword `pattern`.
pub(super) fn compile<'a>(
    _parent: &'a Map<String, Value>,
    value: &'a Value,
    _location: Location,
) -> Result<Box<dyn for<'i> Keyword<'i>>, ValidationError<'a>> {
    let invalid = || ValidationError::custom("this is not a valid pattern");
    let source = value.as_str().ok_or_else(invalid)?;
    let translated = jsonschema_regex::to_rust_regex(source).map_err(|()| invalid())?;
    let engine = if let Ok(regex) = Regex::new(&translated) {
        Engine::Plain(regex)
    } else if let Some(matcher) = Matcher::new(&translated) {
        Engine::Lookaround(matcher)
    } else {
        let validator = jsonschema::options()
            .with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKS))
            .build(&json!({ "pattern": source }));
        Engine::Backtracking(Box::new(validator.map_err(|_| invalid())?))
    };
    Ok(Box::new(Pattern {
        source: source.to_owned(),
        engine,
    }))
}

impl Pattern {
    /// Gives `None` if the budget runs out.
    fn matches(&self, instance: &Value, text: &str) -> Option<bool> {
        match &self.engine {
            Engine::Plain(regex) => Some(regex.is_match(text)),
            Engine::Lookaround(matcher) => matcher.is_match(text, &spend),
            Engine::Backtracking(validator) => {
                spend(backtracking_steps(text))?;
                match validator.validate(instance) {
                    Ok(()) => Some(true),
                    Err(error) if matches!(error.kind(), ValidationErrorKind::Pattern { .. }) => {
                        Some(false)
                    }
                    Err(_) => spend(usize::MAX).map(|()| false),
                }
            }
        }
    }
}

impl<'i> Keyword<'i> for Pattern {
    fn validate(&self, instance: &'i Value) -> Result<(), ValidationError<'i>> {
        if Keyword::is_valid(self, instance) {
            return Ok(());
        }
        Err(ValidationError::custom(format!(
            "does not match \"{}\"",
            self.source
        )))
    }

    fn is_valid(&self, instance: &'i Value) -> bool {
        instance
            .as_str()
            .is_none_or(|text| self.matches(instance, text) == Some(true))
    }
}
