//! Checks a call's arguments against its tool's JSON Schema, in bounded time.

mod lookaround;
mod pattern;

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use serde_json::{Map, Value, json};
use wardkey_evidence::json::Object;

use crate::finding::{Finding, Place, Severity, remedy};

/// Keywords whose value is a schema, or a list of them.
const NESTING: &[&str] = &[
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "contentSchema",
    "else",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];
/// Keywords whose value maps names to schemas.
const MAPPING: &[&str] = &[
    "$defs",
    "definitions",
    "dependencies",
    "dependentSchemas",
    "patternProperties",
    "properties",
];
/// Keywords whose value holds no schema.
const PLAIN: &[&str] = &[
    "$anchor",
    "$comment",
    "$dynamicAnchor",
    "$dynamicRef",
    "$id",
    "$ref",
    "$schema",
    "const",
    "contentEncoding",
    "contentMediaType",
    "default",
    "dependentRequired",
    "deprecated",
    "description",
    "discriminator",
    "enum",
    "examples",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "id",
    "maxContains",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minContains",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "multipleOf",
    "pattern",
    "readOnly",
    "required",
    "title",
    "type",
    "uniqueItems",
    "writeOnly",
];

/// The most subschemas in a schema, with every `$ref` written out. It bounds the validator's time.
const MAX_SUBSCHEMAS: usize = 10_000;
/// The deepest nesting in a schema, with every `$ref` written out. It bounds the validator's stack.
const MAX_DEPTH: usize = 64;
/// How deep `unevaluated…` keywords may nest. Each checks again what lies below it.
const MAX_RESCANS: usize = 4;
/// The most items in a call whose fault is explained. Saying what is wrong can take memory for
/// every item.
const MAX_EXPLAINED_ITEMS: usize = 5_000;

/// A schema that is ready to check calls, in bounded time.
#[derive(Default)]
pub struct Schema {
    /// The library's own validator. Absent if nothing can be checked.
    plain: Option<jsonschema::Validator>,
    /// The validator to use if `plain` would backtrack on a pattern. Verdicts before format 4 were
    /// given by `plain` all the same.
    metered: Option<jsonschema::Validator>,
    /// Whether `metered` still backtracks on the arguments' keys.
    backtracks_on_keys: bool,
}

impl Schema {
    /// Compiles a schema that a policy declares.
    pub(crate) fn compile(schema: &Value) -> Result<Self, String> {
        Self::build(schema, true)
    }

    /// Compiles a schema that a tool server publishes, in which a `format` is only a hint. Its
    /// author cannot be asked to change it. So where it cannot be checked whole, each argument is
    /// checked as far as it can be alone.
    pub fn published(schema: &Value) -> Self {
        let mut schema = schema.clone();
        widen(&mut schema);
        let schema = &schema;
        let outline = || {
            let properties = schema
                .get("properties")
                .and_then(Value::as_object)
                .into_iter()
                .flatten();
            let properties = Map::from_iter(properties.map(|(name, part)| {
                let type_only = Value::Object(Map::from_iter(
                    part.get("type")
                        .map(|kind| ("type".to_owned(), kind.clone())),
                ));
                let refers = part.to_string().contains("\"$ref\"");
                let checkable = if !refers && Self::is_checkable(part) {
                    part.clone()
                } else if Self::is_checkable(&type_only) {
                    type_only
                } else {
                    Value::Bool(true)
                };
                (name.clone(), checkable)
            }));
            let required = schema.get("required").cloned().unwrap_or_else(|| json!([]));
            Self::build(
                &json!({ "properties": properties, "required": required }),
                false,
            )
        };
        Self::build(schema, false)
            .or_else(|_| outline())
            .unwrap_or_default()
    }

    /// Whether a published schema can be checked whole.
    pub fn is_checkable(schema: &Value) -> bool {
        Self::build(schema, false).is_ok()
    }

    fn build(schema: &Value, checks_formats: bool) -> Result<Self, String> {
        Expansion {
            root: schema,
            subschemas: 0,
        }
        .visit(schema, 0, 0)?;
        let options = || jsonschema::options().should_validate_formats(checks_formats);
        let build = || {
            let [on_values, on_keys] = pattern::find_backtracking(schema);
            let metered = (on_values || on_keys).then(|| {
                options()
                    .with_keyword("pattern", pattern::compile)
                    .build(schema)
            });
            Ok(Self {
                plain: Some(options().build(schema)?),
                metered: metered.transpose()?,
                backtracks_on_keys: on_keys,
            })
        };
        build().map_err(|error: ValidationError<'_>| {
            let pointer = error.instance_path().to_string();
            let types = "; the types are string, number, integer, boolean, array, object and null";
            format!(
                "this is not a usable JSON Schema{}: {error}{}",
                at(&pointer),
                if pointer.ends_with("/type") {
                    types
                } else {
                    ""
                }
            )
        })
    }

    /// Checks `arguments`. The error gives the first fault, without the value at fault, which may
    /// be large.
    pub fn check(&self, arguments: &Object) -> Result<(), String> {
        self.check_as(arguments, true)
    }

    /// Checks `arguments` for a [strict](crate::Facts::strict) verdict, or for any other.
    pub(crate) fn check_as(&self, arguments: &Object, is_strict: bool) -> Result<(), String> {
        let Some(plain) = &self.plain else {
            return Ok(());
        };
        // Validate the exact form, so that calls with one digest get one answer.
        let text = arguments.exact();
        let arguments = serde_json::from_str(&text).map_err(|error| error.to_string())?;
        match self.metered.as_ref().filter(|_| is_strict) {
            Some(metered) => pattern::within_budget(text.len(), || {
                if self.backtracks_on_keys {
                    pattern::charge_for_keys(&arguments)?;
                }
                validate(metered, &arguments)
            }),
            None => validate(plain, &arguments),
        }
    }

    pub(crate) fn has_backtracking_patterns(&self) -> bool {
        self.metered.is_some()
    }
}

fn validate(validator: &jsonschema::Validator, arguments: &Value) -> Result<(), String> {
    if count_items(arguments) > MAX_EXPLAINED_ITEMS {
        return if validator.is_valid(arguments) {
            Ok(())
        } else {
            Err(String::new())
        };
    }
    validator.validate(arguments).map_err(|error| {
        let name = format!(
            "args{}",
            error.instance_path().to_string().replace('/', ".")
        );
        match error.kind() {
            ValidationErrorKind::Custom { message, .. } => format!("{name} {message}"),
            _ => error.masked_with(name).to_string(),
        }
    })
}

/// Makes a published schema accept what its server's own library may. Pydantic takes a list with
/// repeats for a set, and allows for rounding in a multiple.
///
/// Each `pattern` accepts what it matches in JavaScript, where `\w` and `\d` are ASCII, or in
/// Python and Rust, where they are of any script. Nothing says which the server uses.
fn widen(schema: &mut Value) {
    match schema {
        Value::Array(items) => {
            for item in items {
                widen(item);
            }
        }
        Value::Object(members) => {
            members.remove("uniqueItems");
            if members.get("multipleOf").is_some_and(Value::is_f64) {
                members.remove("multipleOf");
            }
            for (keyword, value) in members {
                match (keyword.as_str(), value) {
                    ("pattern", Value::String(pattern)) => {
                        let unicode = with_unicode_classes(pattern);
                        if unicode != *pattern {
                            *pattern = format!("(?:{pattern})|(?:{unicode})");
                        }
                    }
                    (keyword, Value::Object(named)) if MAPPING.contains(&keyword) => {
                        for inner in named.values_mut() {
                            widen(inner);
                        }
                    }
                    (keyword, inner) if NESTING.contains(&keyword) && keyword != "not" => {
                        widen(inner)
                    }
                    _ => {}
                }
            }
        }
        _ => {}
    }
}

/// Rewrites `pattern` so that `\w` and `\d` match letters and digits of any script.
fn with_unicode_classes(pattern: &str) -> String {
    let mut written = String::new();
    let mut chars = pattern.chars();
    let mut is_in_class = false;
    while let Some(c) = chars.next() {
        let escaped = if c == '\\' { chars.next() } else { None };
        match (c, escaped) {
            (_, Some('w')) if is_in_class => written.push_str(r"_\p{L}\p{M}\p{N}"),
            (_, Some('w')) => written.push_str(r"[_\p{L}\p{M}\p{N}]"),
            (_, Some('d')) => written.push_str(r"\p{Nd}"),
            (_, Some(escaped)) => written.extend([c, escaped]),
            (_, None) => {
                is_in_class = c == '[' || is_in_class && c != ']';
                written.push(c);
            }
        }
    }
    written
}

/// Counts `value` and all the values inside it.
fn count_items(value: &Value) -> usize {
    let inner = value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(Map::values));
    1 + inner.map(count_items).sum::<usize>()
}

/// Follows a schema's references, to refuse a schema that is too costly. A schema that refers to
/// itself can take twice as long for each level of the arguments, so a few hundred bytes from a
/// model could stall the server.
struct Expansion<'a> {
    root: &'a Value,
    subschemas: usize,
}

impl Expansion<'_> {
    fn visit(&mut self, schema: &Value, depth: usize, rescans: usize) -> Result<(), String> {
        self.subschemas += 1;
        if depth > MAX_DEPTH {
            return Err(format!(
                "the schema refers to itself, or nests more than {MAX_DEPTH} levels; leave the inner levels unchecked"
            ));
        }
        if self.subschemas > MAX_SUBSCHEMAS {
            return Err(format!(
                "the schema has more than {MAX_SUBSCHEMAS} parts once its references are followed; simplify it"
            ));
        }
        let has = |keywords: &[&str]| keywords.iter().any(|keyword| schema.get(keyword).is_some());
        let rescans = rescans + usize::from(has(&["unevaluatedItems", "unevaluatedProperties"]));
        if rescans > MAX_RESCANS {
            return Err(format!(
                "`unevaluated…` keywords nest more than {MAX_RESCANS} deep; use `additionalProperties`"
            ));
        }
        let is_draft_4 = self
            .root
            .get("$schema")
            .and_then(Value::as_str)
            .is_some_and(|draft| draft.contains("draft-04"));
        if has(&["$dynamicRef", "$recursiveRef"])
            || depth > 0 && has(&[if is_draft_4 { "id" } else { "$id" }])
        {
            return Err("an inner `$id` or a dynamic reference is not supported; use `$ref` with a path like #/$defs/name".to_owned());
        }
        if let Some(reference) = schema.get("$ref").and_then(Value::as_str) {
            let target = reference
                .strip_prefix('#')
                .filter(|path| !path.contains('%'))
                .and_then(|path| self.root.pointer(path));
            let missing = || {
                format!(
                    "`$ref` must be a path within this schema, like #/$defs/name, and `{reference}` is not"
                )
            };
            self.visit(target.ok_or_else(missing)?, depth + 1, rescans)?;
        }
        for (_, inner) in subschemas(schema) {
            self.visit(inner, depth + 1, rescans)?;
        }
        Ok(())
    }
}

/// The schemas directly inside `schema`, each with the path to it.
fn subschemas(schema: &Value) -> Vec<(Place, &Value)> {
    let mut found = Vec::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let place = Place::of(keyword);
        match value {
            Value::Object(named) if MAPPING.contains(&keyword.as_str()) => {
                found.extend(named.iter().map(|(name, inner)| (place.key(name), inner)));
            }
            _ if !NESTING.contains(&keyword.as_str()) => {}
            Value::Array(list) => found.extend(
                list.iter()
                    .enumerate()
                    .map(|(index, inner)| (place.index(index), inner)),
            ),
            inner => found.push((place, inner)),
        }
    }
    found
}

fn at(pointer: &str) -> String {
    if pointer.is_empty() {
        String::new()
    } else {
        format!(" (at {pointer})")
    }
}

/// Reports each unknown keyword in `schema`. JSON Schema ignores a keyword that it does not know,
/// so a misspelled limit would limit nothing.
pub(crate) fn unknown_keywords(schema: &Value, place: &Place, findings: &mut Vec<Finding>) {
    let known = || [NESTING, MAPPING, PLAIN].into_iter().flatten().copied();
    for keyword in schema.as_object().into_iter().flat_map(Map::keys) {
        if !keyword.starts_with("x-") && known().all(|other| other != keyword) {
            let remedy = remedy(keyword, known(), "remove it, or start its name with `x-`");
            let message = format_args!(
                "`{keyword}` is not a JSON Schema keyword, so it checks nothing; {remedy}"
            );
            findings.push(place.key(keyword).finding(Severity::Mistake, message));
        }
    }
    for (Place(way), inner) in subschemas(schema) {
        unknown_keywords(inner, &Place([place.0.clone(), way].concat()), findings);
    }
}
