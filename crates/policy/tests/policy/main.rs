//! Policies, as their authors write them.
#![cfg(test)]

mod asking;
mod expressions;
mod globs;
mod helpers;
mod lint;
mod patterns;
mod placeholders;
mod provenance;
mod strict;
mod suggestions;
mod verdicts;
mod vouchers;
mod workings;

use wardkey_evidence::json;
use wardkey_policy::{Call, Facts, Finding, Policy, Ruling, Totals};

fn compile(source: &str) -> Result<Policy, Vec<Finding>> {
    Policy::compile(toml::from_str(source).unwrap())
}

fn policy(source: &str) -> Policy {
    compile(source).unwrap()
}

fn rule(id: &str, tool: &str, when: &str, then: &str) -> String {
    let when = if when.is_empty() {
        String::new()
    } else {
        format!("when = {}", toml::Value::from(when))
    };
    format!("[[rules]]\nid = '{id}'\ntools = ['{tool}']\n{when}\nthen = '{then}'\n")
}

fn call(tool: &str, arguments: &str) -> Call {
    Call {
        tool: tool.to_owned(),
        arguments: json::decode(arguments).unwrap(),
        session: "chat".to_owned(),
        ..Call::default()
    }
}

fn judge(policy: &Policy, tool: &str, arguments: &str) -> Ruling {
    policy
        .evaluation_of("support", &call(tool, arguments))
        .rule(&Facts::default(), &Totals::new())
}
