//! A tool's JSON Schema.

use serde_json::Value;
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
const MAPPING: &[&str] = &["$defs", "definitions", "dependentSchemas", "patternProperties", "properties"];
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
    "dependencies",
    "dependentRequired",
    "deprecated",
    "description",
    "discriminator",
    "enum",
    "examples",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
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

pub(crate) struct Schema(jsonschema::Validator);

impl Schema {
    pub(crate) fn compile(schema: &Value) -> Result<Self, String> {
        jsonschema::options().should_validate_formats(true).build(schema).map(Self).map_err(|error| {
            format!("this is not a usable JSON Schema{}: {error}", at(&error.instance_path().to_string()))
        })
    }

    /// The first fault, without the value at fault, which may be large.
    pub(crate) fn check(&self, arguments: &Object) -> Result<(), String> {
        let arguments = serde_json::to_value(arguments).map_err(|error| error.to_string())?;
        self.0.validate(&arguments).map_err(|error| {
            let path = error.instance_path().to_string();
            error.masked_with(format!("args{}", path.replace('/', "."))).to_string()
        })
    }
}

fn at(pointer: &str) -> String {
    if pointer.is_empty() { String::new() } else { format!(" (at {pointer})") }
}

/// JSON Schema ignores a keyword that it does not know, so a misspelled limit would limit nothing.
pub(crate) fn unknown_keywords(schema: &Value, place: &Place, findings: &mut Vec<Finding>) {
    for (index, item) in schema.as_array().into_iter().flatten().enumerate() {
        unknown_keywords(item, &place.index(index), findings);
    }
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        let (keyword, place) = (keyword.as_str(), place.key(keyword));
        if NESTING.contains(&keyword) {
            unknown_keywords(value, &place, findings);
        } else if MAPPING.contains(&keyword) {
            for (name, inner) in value.as_object().into_iter().flatten() {
                unknown_keywords(inner, &place.key(name), findings);
            }
        } else if !PLAIN.contains(&keyword) && !keyword.starts_with("x-") {
            let known = [NESTING, MAPPING, PLAIN].concat();
            let remedy = remedy(keyword, known, "remove it, or start its name with `x-`");
            findings.push(place.finding(
                Severity::Mistake,
                format_args!("`{keyword}` is not a JSON Schema keyword, so it checks nothing; {remedy}"),
            ));
        }
    }
}
