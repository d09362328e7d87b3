//! Finds the names in a policy that match no real tool or argument. A misspelled name leaves the real tool
//! undeclared, or outside the rule that was meant for it.

use std::collections::BTreeMap;

use serde_json::Value;
use wildmatch::WildMatch;

use crate::{Finding, MEMORY_TOOL, Place, Policy, Severity, remedy};

pub(super) fn run(policy: &Policy, schemas: &BTreeMap<String, Value>) -> Vec<Finding> {
    let real = Vec::from_iter(schemas.keys().cloned());
    let document = policy.document();
    let mut named = Vec::new();
    for (name, _) in document.entries() {
        named.push((name, Place::of("tools").key(name)));
    }
    for (index, rule) in document.rules.iter().enumerate() {
        // A name that the catalogue has is reported there.
        let undeclared = rule
            .tools
            .iter()
            .filter(|name| !policy.declares_by_name(name));
        named.extend(undeclared.map(|name| (name, Place::of("rules").index(index).key("tools"))));
    }
    for (agent, entry) in &document.agents {
        let place = Place::of("agents").key(agent).key("tools");
        named.extend(
            entry
                .tools
                .iter()
                .flatten()
                .map(|name| (name, place.clone())),
        );
    }

    let mut findings = Vec::new();
    for (name, place) in named {
        let glob = WildMatch::new(name);
        // A name with a colon is one of Wardkey's own, which no list of tools has.
        if name.contains(':')
            || glob.matches(MEMORY_TOOL)
            || real.iter().any(|tool| glob.matches(tool))
        {
            continue;
        }
        let remedy = remedy(
            name,
            real.iter().map(String::as_str),
            "correct the name, or remove it",
        );
        findings.push(place.finding(
            Severity::Mistake,
            format_args!(
                "`{name}` matches none of the {} known tools; {remedy}",
                real.len()
            ),
        ));
    }
    for (name, tool) in &document.tools {
        let Some(known) = schemas
            .get(name)
            .and_then(|schema| schema.get("properties")?.as_object())
        else {
            continue;
        };
        for target in &tool.targets {
            let argument = target.split('.').next().unwrap_or(target);
            if !known.contains_key(argument) {
                let remedy = remedy(
                    argument,
                    known.keys().map(String::as_str),
                    "correct its `targets`",
                );
                let message = format_args!("`{name}` has no argument `{argument}`; {remedy}");
                findings.push(
                    Place::of("tools")
                        .key(name)
                        .key("targets")
                        .finding(Severity::Mistake, message),
                );
            }
        }
    }
    findings
}
