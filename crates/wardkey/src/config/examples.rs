//! The cases that a user keeps beside the rules. A policy that fails one is not activated.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use wardkey_evidence::Json;
use wardkey_evidence::json::JsonError;
use wardkey_policy::{
    Call, Cause, Decision, Facts, Finding, LabelSet, Place, Policy, Reading, Ruling, Severity,
    Source, Totals,
};

#[derive(Deserialize, JsonSchema)]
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
    /// Whom the agent acts for.
    end_user: Option<String>,
    /// Whether a token of the company's provider named the end user.
    #[serde(default)]
    end_user_verified: bool,
    /// Those of its session.
    #[serde(default)]
    labels: LabelSet,
    /// What the user has said in it.
    #[serde(default)]
    user: String,
    /// What they stood at before the call.
    #[serde(default)]
    totals: Totals,
    expect: Decision,
    /// A rule that must be among those that decide.
    rule: Option<String>,
    /// What the decision must rest on.
    cause: Option<Cause>,
}

/// Judges each example by `policy`, and returns a finding for each that fails or is doubtful.
pub(super) fn run(policy: &Policy, examples: &[Example]) -> Vec<Finding> {
    let finding = |(index, example): (usize, &Example)| {
        let name = example
            .name
            .as_ref()
            .map_or_else(|| (index + 1).to_string(), |name| format!("\"{name}\""));
        let (severity, fault) = match example.judge(policy) {
            Ok(ruling) => example.fault(&ruling)?,
            Err(error) => (Severity::Error, format!("cannot run: {error}")),
        };
        Some(
            Place::of("examples")
                .index(index)
                .key("expect")
                .finding(severity, format_args!("example {name} {fault}")),
        )
    };
    examples.iter().enumerate().filter_map(finding).collect()
}

impl Example {
    fn judge(&self, policy: &Policy) -> Result<Ruling, JsonError> {
        let object = |map| Json::encode(map)?.into_object();
        let call = Call {
            tool: self.tool.clone(),
            arguments: object(&self.args)?,
            authority: object(&self.authority)?,
            context: object(&self.context)?,
            end_user: self.end_user.clone(),
            end_user_verified_by: self.end_user_verified.then(|| "example".to_owned()),
            ..Call::default()
        };
        let evaluation = policy.evaluation_of(&self.agent, &call);
        let source = Source::History { tool: None };
        let labels = self
            .labels
            .iter()
            .map(|label| (*label, source.clone()))
            .collect();
        let origins = evaluation.tracer(&labels).map(|mut tracer| {
            tracer.read(&Reading::Words(self.user.clone()), &source);
            tracer.finish()
        });
        Ok(evaluation.rule(
            &Facts {
                labels,
                origins: origins.unwrap_or_default(),
                ..Facts::default()
            },
            &self.totals,
        ))
    }

    /// Says how a ruling differs from what the example expects, or why it may match by accident.
    fn fault(
        &self,
        Ruling {
            verdict, reason, ..
        }: &Ruling,
    ) -> Option<(Severity, String)> {
        let is_by_rule = self
            .rule
            .as_ref()
            .is_none_or(|rule| verdict.rules.contains(rule));
        if verdict.decision != self.expect
            || !is_by_rule
            || self.cause.is_some_and(|cause| cause != verdict.cause)
        {
            let mut by = String::new();
            if let Some(rule) = &self.rule {
                by.push_str(&format!(" by rule {rule}"));
            }
            if let Some(cause) = self.cause {
                by.push_str(&format!(" for {cause}"));
            }
            let expected = self.expect;
            let got = verdict.decision;
            return Some((
                Severity::Error,
                format!(
                    "expects `{expected}`{by} but gets `{got}` ({reason}); change the rules or the example"
                ),
            ));
        }
        // A mistake in the example itself also leads to these causes.
        let is_doubtful = matches!(
            verdict.cause,
            Cause::InvalidArguments
                | Cause::ExpressionError
                | Cause::TotalError
                | Cause::UndeclaredTool
        );
        if !is_doubtful || self.cause.is_some() {
            return None;
        }
        Some((
            Severity::Warning,
            format!(
                "holds only because {reason}; if that is meant, add `cause = \"{}\"`",
                verdict.cause
            ),
        ))
    }
}
