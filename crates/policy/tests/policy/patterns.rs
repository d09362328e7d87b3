//! A schema's patterns, which are matched within a budget.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::json;
use wardkey_policy::{Cause, Facts, Policy, Totals};

use crate::{call, judge, policy};

fn with_schema(schema: &serde_json::Value) -> Policy {
    let schema = toml::Value::try_from(json!({ "properties": { "text": schema } })).unwrap();
    policy(&format!(
        "tools.set = {{ effect = 'read', schema = {schema} }}"
    ))
}

fn reason(schema: serde_json::Value, text: serde_json::Value) -> String {
    let arguments = json!({ "text": text }).to_string();
    judge(&with_schema(&schema), "set", &arguments).reason
}

fn pattern() -> impl Strategy<Value = String> {
    let atom = select(&["a", "b", "é", ".", "[^a]", r"\d", "[(?=]", "^", "$", r"\b"][..]);
    atom.prop_map(str::to_owned)
        .prop_recursive(4, 16, 3, |inner| {
            let opening = select(&["(?=", "(?!", "(", "(?:"][..]);
            let count = select(&["*", "+", "?", "{2}", "{1,2}", "*?"][..]);
            let behind = select(&["(?<=a)", "(?<!b)", "(?<=é1)", "(?<![^a].)"][..]);
            prop_oneof![
                (opening, inner.clone()).prop_map(|(opening, inner)| format!("{opening}{inner})")),
                (inner.clone(), count).prop_map(|(inner, count)| format!("(?:{inner}.){count}")),
                (inner.clone(), behind).prop_map(|(inner, behind)| format!("{inner}{behind}")),
                (inner.clone(), inner.clone()).prop_map(|(a, b)| format!("{a}{b}")),
                (inner.clone(), inner).prop_map(|(a, b)| format!("(?:{a}|{b})")),
            ]
        })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_lookaround_matches_what_the_librarys_engine_does(
        pattern in pattern(),
        texts in prop::collection::vec("[abé1 \n]{0,6}", 12),
    ) {
        let policy = with_schema(&json!({ "pattern": format!("(?=){pattern}") }));
        for text in texts {
            let call = call("set", &json!({ "text": text }).to_string());
            let [metered, plain] = [true, false].map(|strict| {
                let facts = Facts { strict, ..Facts::default() };
                let evaluation = policy.evaluation_of("support", &call).as_recorded(&facts);
                evaluation.rule(&facts, &Totals::new()).verdict.cause == Cause::InvalidArguments
            });
            prop_assert_eq!(metered, plain, "{:?}", text);
        }
    }
}

#[test]
fn a_long_text_gets_its_true_answer_from_a_pattern_with_lookaheads() {
    let password = || json!({ "pattern": "(?=.*[A-Z])(?=.*[0-9]).{8,}" });
    let long = "a".repeat(100_000);
    assert!(reason(password(), json!(long)).contains("args.text does not match"));
    assert!(reason(password(), json!(format!("{long}\nCorrect4Horse"))).contains("only reads"));
}

#[test]
fn a_pattern_that_must_backtrack_is_refused_past_its_budget_even_under_a_not() {
    let tripled = || json!({ "not": { "pattern": r"(.)\1\1" } });
    assert!(reason(tripled(), json!("aab")).contains("only reads"));
    assert!(reason(tripled(), json!("aaab")).contains("do not fit"));
    let long = "ab".repeat(50_000);
    assert!(reason(tripled(), json!(long)).contains("too long for the schema's patterns"));

    let keys = json!({ "patternProperties": { "(?=.*A)(?=.*1)": false } });
    assert!(reason(keys, json!({ long: 1 })).contains("too long for the schema's patterns"));
}
