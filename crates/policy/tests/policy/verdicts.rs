use wardkey_evidence::json;
use wardkey_policy::Decision::{Allow, Deny, Review};
use wardkey_policy::{Call, Cause, Facts, Policy, Totals};

use crate::{call, compile, judge, policy, rule};

#[test]
fn deny_beats_review_beats_allow_in_any_order() {
    let mut rules = [
        rule("any", "pay*", "", "allow"),
        rule("large", "pay", "args.n > 10", "review"),
        rule("huge", "*", "args.n > 99", "deny"),
    ];
    for _ in 0..3 {
        rules.rotate_left(1);
        let policy = policy(&format!("[tools.pay]\n{}", rules.concat()));
        for (n, decision, id) in [
            (1, Allow, "any"),
            (11, Review, "large"),
            (100, Deny, "huge"),
        ] {
            let verdict = judge(&policy, "pay", &format!(r#"{{"n":{n}}}"#)).verdict;
            assert_eq!(
                (verdict.decision, verdict.rules),
                (decision, vec![id.to_owned()])
            );
        }
    }
}

#[test]
fn without_a_rule_a_read_is_allowed_and_a_write_is_held() {
    let policy = policy("[tools.look]\neffect = 'read'\n[tools.pay]");
    assert_eq!(judge(&policy, "look", "{}").verdict.decision, Allow);
    assert_eq!(judge(&policy, "pay", "{}").verdict.decision, Review);
}

#[test]
fn an_undeclared_tool_can_be_denied_but_never_allowed() {
    let policy = policy(&(rule("all", "*", "", "allow") + &rule("never", "drop_*", "", "deny")));
    let verdict = judge(&policy, "pay", "{}").verdict;
    assert_eq!(
        (verdict.decision, verdict.cause),
        (Review, Cause::UndeclaredTool)
    );
    assert_eq!(judge(&policy, "drop_table", "{}").verdict.decision, Deny);
}

#[test]
fn an_expression_that_errs_denies_whatever_else_matches() {
    let policy = policy(&format!(
        "[tools.pay]\n{}{}",
        rule("any", "pay", "", "allow"),
        rule("small", "pay", "args.n < 5", "allow")
    ));
    assert_eq!(
        judge(&policy, "pay", "{}").reason,
        "rule small could not be evaluated: `n` is missing"
    );
    for arguments in [
        "{}",
        r#"{"n":"1"}"#,
        r#"{"n":null}"#,
        r#"{"n":true}"#,
        r#"{"n":[1]}"#,
    ] {
        let verdict = judge(&policy, "pay", arguments).verdict;
        assert_eq!(
            (verdict.decision, verdict.cause),
            (Deny, Cause::ExpressionError),
            "{arguments}"
        );
    }
}

#[test]
fn arguments_must_fit_the_schema() {
    let policy = policy(
        "[tools.mail]\neffect = 'read'
         schema = { required = ['to'], properties = { to = { type = 'string', format = 'email' }, n = { type = 'integer' } } }",
    );
    assert_eq!(
        judge(&policy, "mail", r#"{"to":"a@example.com","n":2.0}"#)
            .verdict
            .decision,
        Allow
    );
    assert_eq!(
        judge(&policy, "mail", r#"{"to":7}"#).reason,
        "the arguments do not fit the tool's schema: args.to is not of type \"string\""
    );
    for arguments in [
        "{}",
        r#"{"to":"nobody"}"#,
        r#"{"to":"a@example.com","n":"2"}"#,
    ] {
        assert_eq!(
            judge(&policy, "mail", arguments).verdict.cause,
            Cause::InvalidArguments,
            "{arguments}"
        );
    }
}

#[test]
fn a_schema_cannot_read_a_file() {
    let schema = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("schema.json");
    std::fs::write(&schema, "{}").unwrap();
    let errors = compile(&format!(
        "[tools.t]\nschema = {{ '$ref' = 'file://{}' }}",
        schema.display()
    ))
    .err()
    .unwrap();
    assert!(
        errors[0].message.contains("a path within this schema"),
        "{errors:?}"
    );
}

#[test]
fn a_schema_whose_cost_has_no_bound_is_refused() {
    let refusal = |schema: &str| {
        compile(&format!("[tools.t.schema]\n{schema}"))
            .err()
            .unwrap()
            .remove(0)
            .message
    };
    for schema in [
        "'$ref' = '#'",
        "anyOf = [{ items.'$ref' = '#/anyOf/0' }]",
        "dependencies.a.not.'$ref' = '#'",
    ] {
        assert!(refusal(schema).contains("refers to itself"), "{schema}");
    }
    let doubling = (0..30).map(|n| {
        format!(
            "'$defs'.d{n}.allOf = [{{ '$ref' = '#/$defs/d{0}' }}, {{ '$ref' = '#/$defs/d{0}' }}]\n",
            n + 1
        )
    });
    assert!(
        refusal(&(String::from_iter(doubling) + "'$defs'.d30 = {}"))
            .contains("more than 10000 parts")
    );
    assert!(refusal("items.'$dynamicRef' = '#a'").contains("not supported"));
    let rescans =
        (0..5).map(|depth| format!("{}unevaluatedProperties = false\n", "not.".repeat(depth)));
    assert!(refusal(&String::from_iter(rescans)).contains("nest more than 4"));

    let shared = policy(
        "[tools.t.schema]\n'$defs'.n.type = 'number'\nproperties.id.items.'$ref' = '#/$defs/n'",
    );
    for length in [1, 10_000] {
        let list = |last: &str| {
            judge(
                &shared,
                "t",
                &format!(r#"{{"id":[{}{last}]}}"#, "0,".repeat(length)),
            )
            .verdict
            .cause
        };
        assert_eq!(
            (list("0"), list("null")),
            (Cause::NoRule, Cause::InvalidArguments)
        );
    }
}

#[test]
fn calls_with_one_digest_get_one_answer_from_a_schema() {
    let policy = policy("[tools.t]\nschema.properties.n.maximum = 9007199254740992");
    for number in [
        "9007199254740993",
        "9007199254740993.0",
        "9.007199254740993e15",
    ] {
        assert_eq!(
            judge(&policy, "t", &format!(r#"{{"n":{number}}}"#))
                .verdict
                .decision,
            Deny,
            "{number}"
        );
    }
}

#[test]
fn the_policys_authority_wins_over_the_requests() {
    let when = "args.n <= authority.limit && authority.team == 'eu'";
    let policy = policy(&format!(
        "[agents.support]\nauthority = {{ limit = 10 }}\n[tools.pay]\n{}",
        rule("r", "pay", when, "allow")
    ));
    let call = Call {
        authority: json::decode(r#"{"limit":1000,"team":"eu"}"#).unwrap(),
        ..call("pay", r#"{"n":50}"#)
    };
    let decision = |agent| {
        policy
            .evaluation_of(agent, &call)
            .rule(&Facts::default(), &Totals::new())
            .verdict
            .decision
    };
    assert_eq!((decision("support"), decision("unlisted")), (Review, Allow));
}

#[test]
fn a_once_key_is_the_same_however_it_is_spelled() {
    let policy =
        policy("[tools.pay]\nonce = 'args.order'\n[tools.pair]\nonce = '[args.a, args.b]'");
    let key = |tool, arguments| {
        policy
            .evaluation_of("", &call(tool, arguments))
            .once_key()
            .map(str::to_owned)
    };
    assert_eq!(
        key("pay", r#"{"order":12}"#),
        key("pay", r#"{"order":"12"}"#)
    );
    assert_eq!(
        key("pay", r#"{"order":12}"#),
        key("pay", r#"{"order":1.20e1}"#)
    );
    assert_ne!(
        key("pay", r#"{"order":9007199254740992}"#),
        key("pay", r#"{"order":9007199254740993}"#)
    );
    assert_ne!(
        key("pair", r#"{"a":"x,","b":"y"}"#),
        key("pair", r#"{"a":"x","b":",y"}"#)
    );
    for arguments in [
        "{}",
        r#"{"order":null}"#,
        r#"{"order":{}}"#,
        r#"{"order":1e30}"#,
    ] {
        assert_eq!(
            judge(&policy, "pay", arguments).verdict.decision,
            Deny,
            "{arguments}"
        );
    }
}

#[test]
fn the_fewest_uses_and_the_tools_own_deadlines_apply() {
    let policy = policy(&format!(
        "[deadlines]\nreview_seconds = 5\nclaim_seconds = 6\n[tools.pay]\ndeadlines.claim_seconds = 7\n{}uses = 9\n{}uses = 3",
        rule("a", "pay", "", "review"),
        rule("b", "pay", "", "review"),
    ));
    let terms = judge(&policy, "pay", "{}").verdict.terms;
    assert_eq!(
        (
            terms.uses,
            terms.review_seconds,
            terms.claim_seconds,
            terms.result_seconds
        ),
        (3, 5, 7, 900)
    );
}

#[test]
fn the_digest_ignores_layout_and_survives_recording() {
    let first =
        policy("[tools.b]\nrepeat = true\n[tools.a]\nschema = { maximum = 1.5, type = 'object' }");
    let second = policy(
        "# a comment\ntools = { a.schema = { type = 'object', maximum = 1.50 }, b = { repeat = true } }",
    );
    assert_eq!(first.digest(), second.digest());
    assert_ne!(first.digest(), policy("[tools.b]\n[tools.a]").digest());
    assert_eq!(
        Policy::from_json(json::decode(&first.json().canonical()).unwrap())
            .unwrap()
            .digest(),
        first.digest()
    );
}
