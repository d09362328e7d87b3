//! What format 4 reads more strictly, and how an earlier verdict is still replayed.

use wardkey_policy::{Cause, Decision, Facts, Totals};

use crate::{call, policy};

const POLICY: &str = r#"
tools = { page = {}, pay = {}, note = {} }
rules = [
    { id = 'staff', tools = ['page'], when = 'args.who.matches(r"^[\w.]+\s\d+\b$")', then = 'allow' },
    { id = 'pay', tools = ['pay', 'note'], then = 'allow' },
    { id = 'large', tools = ['pay'], when = 'has(args.amount) && args.amount > 20', then = 'deny' },
    { id = 'dear', tools = ['pay'], when = 'has(args.items) && args.items.exists(i, i["price"] > 9)', then = 'deny' },
]"#;

/// Today's decision and cause, whether those need format 4, and the decision of an earlier format.
fn judged(tool: &str, arguments: &str) -> (Decision, Cause, bool, Decision) {
    let policy = policy(POLICY);
    let call = call(tool, arguments);
    let facts = Facts::default();
    let today = policy.evaluation_of("support", &call);
    let verdict = today.rule(&facts, &Totals::new()).verdict;
    let earlier = policy.evaluation_of("support", &call).as_recorded(&facts);
    (
        verdict.decision,
        verdict.cause,
        today.needs_strict(),
        earlier.rule(&facts, &Totals::new()).verdict.decision,
    )
}

#[test]
fn the_classes_of_a_pattern_are_ascii() {
    assert_eq!(
        judged("page", r#"{"who":"a.da 1"}"#),
        (Decision::Allow, Cause::Rule, true, Decision::Allow)
    );
    for who in ["аda 1", "ada\u{a0}1", "ada ١"] {
        let got = judged("page", &format!(r#"{{"who":"{who}"}}"#));
        assert_eq!(
            got,
            (Decision::Review, Cause::NoRule, true, Decision::Allow),
            "{who}"
        );
    }
}

#[test]
fn an_argument_that_a_rule_reads_cannot_be_given_in_another_case() {
    for arguments in [
        r#"{"amount":5,"Amount":5000}"#,
        r#"{"AMOUNT":5000}"#,
        r#"{"items":[{"price":1,"Price":99}]}"#,
    ] {
        assert_eq!(
            judged("pay", arguments),
            (Decision::Deny, Cause::Respelled, true, Decision::Allow),
            "{arguments}"
        );
    }
    for (tool, arguments) in [
        (
            "pay",
            r#"{"amount":5,"a":1,"A":2,"Price":3,"meta":{"Amount":1}}"#,
        ),
        ("note", r#"{"amount":5,"Amount":6}"#),
    ] {
        assert_eq!(
            judged(tool, arguments),
            (Decision::Allow, Cause::Rule, false, Decision::Allow),
            "{arguments}"
        );
    }
}
