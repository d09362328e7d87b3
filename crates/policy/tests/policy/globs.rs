//! Globs in the catalogue.

use serde_json::json;
use wardkey_evidence::Json;
use wardkey_policy::{Cause, Decision, Policy};

use crate::{judge, policy, rule};

const CATALOGUE: &str = "
tools.'git_*'.effect = 'read'
tools.'git_push*' = {}
tools.git_reset.targets = ['rpeo']
tools.'*_log' = {}
";

#[test]
fn a_name_beats_a_glob_and_a_longer_glob_beats_a_shorter() {
    let policy = policy(CATALOGUE);
    for (tool, decision, cause) in [
        ("git_status", Decision::Allow, Cause::NoRule),
        ("git_push_tags", Decision::Review, Cause::NoRule),
        ("git_reset", Decision::Review, Cause::NoRule),
        ("gitlab_merge", Decision::Review, Cause::UndeclaredTool),
        // Two globs fit it equally well.
        ("git_log", Decision::Review, Cause::UndeclaredTool),
    ] {
        let verdict = judge(&policy, tool, "{}").verdict;
        assert_eq!(
            (verdict.decision, verdict.cause),
            (decision, cause),
            "{tool}"
        );
    }
}

#[test]
fn a_wildcard_in_a_policy_that_was_recorded_before_globs_stays_literal() {
    let cause = |json| {
        judge(&Policy::from_json(json).unwrap(), "git_status", "{}")
            .verdict
            .cause
    };
    let old = Json::parse(r#"{"tools":{"git_*":{"effect":"read"}}}"#).unwrap();
    assert_eq!(cause(old), Cause::UndeclaredTool);
    assert_eq!(cause(policy(CATALOGUE).json().clone()), Cause::NoRule);
}

#[test]
fn a_rule_may_name_a_part_of_a_glob() {
    let rules = [
        rule("a", "git_commit", "", "allow"),
        rule("b", "git_clean", "", "deny"),
        rule("c", "git_*", "tool == 'git_tag'", "review"),
    ];
    let findings = policy(&format!("{CATALOGUE}{}", rules.concat())).lint();
    assert!(
        matches!(&findings[..], [tie] if tie.message.contains("matches both `*_log` and `git_*`")),
        "{findings:?}"
    );
    let findings = policy(&format!(
        "{CATALOGUE}{}",
        rule("d", "svn_commit", "", "allow")
    ))
    .lint();
    assert!(findings[1].message.contains("can never match `svn_commit`"));
}

#[test]
fn a_name_that_matches_no_real_tool_is_found() {
    let source = format!(
        "agents.a.tools = ['gti_*']{CATALOGUE}{}",
        rule("a", "git_psuh", "", "deny")
    );
    let real = ["git_log", "git_push", "git_reset"]
        .map(|name| (name.to_owned(), json!({ "properties": { "repo": {} } })))
        .into();
    let findings = policy(&source).unmatched_names(&real);
    assert_eq!(
        Vec::from_iter(findings.iter().map(|finding| finding.message.as_str())),
        [
            "`git_psuh` matches none of the 3 known tools; did you mean `git_push`?",
            "`gti_*` matches none of the 3 known tools; correct the name, or remove it",
            "`git_reset` has no argument `rpeo`; did you mean `repo`?",
        ]
    );
}
