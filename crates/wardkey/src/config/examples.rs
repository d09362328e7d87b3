//! The cases that a user keeps beside the rules. A policy that fails one is not activated.

use serde::Deserialize;
use serde_json::{Map, Value};
use wardkey_evidence::Json;
use wardkey_evidence::json::JsonError;
use wardkey_policy::{Call, Decision, Facts, Finding, Place, Policy, Ruling};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Example {
    name: Option<String>,
    #[serde(default)]
    agent: String,
    tool: String,
    #[serde(default)]
    args: Map<String, Value>,
    #[serde(default)]
    authority: Map<String, Value>,
    #[serde(default)]
    context: Map<String, Value>,
    expect: Decision,
    /// A rule that must be among those that decide.
    rule: Option<String>,
}

pub(super) fn run(policy: &Policy, examples: &[Example]) -> Vec<Finding> {
    let failure = |(index, example): (usize, &Example)| {
        let name =
            example.name.as_ref().map_or_else(|| (index + 1).to_string(), |name| format!("\"{name}\""));
        let fault = example.fault(policy).unwrap_or_else(|error| Some(format!("cannot run: {error}")))?;
        Some(Place::of("examples").index(index).key("expect").error(format_args!("example {name} {fault}")))
    };
    examples.iter().enumerate().filter_map(failure).collect()
}

impl Example {
    fn fault(&self, policy: &Policy) -> Result<Option<String>, JsonError> {
        let object = |map| Json::encode(map)?.into_object();
        let call = Call {
            tool: self.tool.clone(),
            arguments: object(&self.args)?,
            authority: object(&self.authority)?,
            context: object(&self.context)?,
            ..Call::default()
        };
        let Ruling { verdict, reason } = policy.examine(&self.agent, &call).rule(Facts::default());
        let holds = verdict.decision == self.expect
            && self.rule.as_ref().is_none_or(|rule| verdict.rules.contains(rule));
        let by = self.rule.as_ref().map(|rule| format!(" by rule {rule}")).unwrap_or_default();
        Ok((!holds).then(|| {
            format!(
                "expects `{}`{by} but gets `{}` ({reason}); change the rules or the example",
                self.expect, verdict.decision
            )
        }))
    }
}
