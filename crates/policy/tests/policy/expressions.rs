use wardkey_policy::{Cause, Decision, Ruling};

use crate::{compile, judge, policy, rule};

fn source(when: &str) -> String {
    format!("[tools.t]\n{}", rule("r", "t", when, "allow"))
}

/// Whether the condition holds, or why it errs.
fn holds(when: &str, arguments: &str) -> Result<bool, String> {
    let Ruling {
        verdict, reason, ..
    } = judge(&policy(&source(when)), "t", arguments);
    if verdict.cause == Cause::ExpressionError {
        Err(reason)
    } else {
        Ok(verdict.decision == Decision::Allow)
    }
}

fn refusal(when: &str) -> String {
    compile(&source(when))
        .err()
        .unwrap_or_else(|| panic!("{when} compiles"))
        .remove(0)
        .message
}

#[test]
fn json_has_one_kind_of_number() {
    let arguments =
        r#"{"n":15,"same":15.0,"x":2.5,"big":9007199254740993,"huge":18446744073709551615}"#;
    for when in [
        "args.n + 1 == 16",
        "args.same + 1 == 16 && type(args.same) == int",
        "args.n * args.x == 37.5",
        "args.x - 1 == 1.5 && -args.n < 0",
        "args.n / 2 == 7.5",
        "args.n % 4 == 3",
        "args.n in [15.0] && args.n > 14.5 && args.n == 15u",
        "args.big != 9007199254740992 && args.big - 1 == 9007199254740992",
        "args.huge > args.big && args.huge * args.huge > 0",
    ] {
        assert_eq!(holds(when, arguments), Ok(true), "{when}");
    }
    assert!(
        holds("args.n / 0 > 1", arguments)
            .unwrap_err()
            .contains("divides by zero")
    );
}

#[test]
fn a_number_in_quotes_does_not_slip_past_a_comparison() {
    for when in [
        "args.id == 13",
        "args.id != 13",
        "args.id in [12, 13]",
        "args.n in {'7': true}",
        "args.flag == true",
        "args.n == '7'",
    ] {
        assert!(
            holds(when, r#"{"id":"13","flag":"True","n":7}"#)
                .unwrap_err()
                .contains("compared as both"),
            "{when}"
        );
    }
    assert_eq!(
        holds("args.id == 'all' || args.id == 13", r#"{"id":14}"#),
        Ok(false)
    );
    assert_eq!(
        holds("args.id == 13 || args.id == '13'", r#"{"id":"13"}"#),
        Ok(true)
    );
}

#[test]
fn the_documented_variables_macros_and_functions_work() {
    let arguments = r#"{"to":["A@x.com","b@x.com"],"note":" hi ","map":{"b":1,"a":2,"c":3}}"#;
    for when in [
        "tool == 't' && agent == 'support' && session.id == 'chat' && session.run == 'chat'",
        "!has(context.user) && authority.?limit.orValue(5) == 5 && 'note' in args",
        "args.to.all(a, a.endsWith('@x.com')) && args.to.exists(a, a.lowerAscii().startsWith('a'))",
        "args.to.exists_one(a, a.matches('^b@')) && matches(args.note, 'hi')",
        "args.to.map(a, a.split('@')[1]).filter(d, d != 'x.com').size() == 0",
        "args.map.map(k, k) == ['a', 'b', 'c']",
        "args.note.trim().upperAscii() + '!' == 'HI!' && args.note.substring(1, 2) == 'h' && args.note.contains('i')",
        "int('4') + double('0.5') == 4.5 && string(4) == '4' && size(args.to + ['c']) == 3",
        "{'eu': 5}['eu'] == (size(args.to) > 1 ? 5 : 0)",
    ] {
        assert_eq!(holds(when, arguments), Ok(true), "{when}");
    }
    assert!(
        holds("args.note", arguments)
            .unwrap_err()
            .contains("not true or false")
    );
}

#[test]
fn a_bad_expression_is_refused_with_its_remedy() {
    for (when, words) in [
        ("args.n >", "not valid CEL at column"),
        ("args.a and args.b", "write it like"),
        ("args.s.contains()", "write `x.contains(text)`"),
        (
            "args.?n.optMap(x, x == 15).orValue(false)",
            "the macros are",
        ),
        ("args.?n.optFlatMap(x, x.?y).hasValue()", "the macros are"),
        ("args.a.all(session, true)", "hides `session`"),
        ("arg.n > 1", "did you mean `args`?"),
        ("amount > 1", "write `args.amount`"),
        ("args.s.startswith('a')", "did you mean `startsWith`?"),
        (
            "args.s.replace(args.a, args.b) == ''",
            "there is no function `replace`",
        ),
        ("args.s.matches('(')", "pattern of `matches` is not valid"),
        ("args.s.matches(args.p)", "must be a quoted string"),
        (
            "args.a.all(x, args.a.all(y, x != y))",
            "a loop inside a loop",
        ),
        ("args.a.all(x, true) && x > 1", "there is no variable `x`"),
        (
            &format!("'{}' == ''", "x".repeat(100_000)),
            "at most 4096 bytes",
        ),
        (
            &format!("{}true{}", "(".repeat(2_000), ")".repeat(2_000)),
            "not valid CEL",
        ),
        (&format!("1{} > 0", "+1".repeat(2_000)), "Recursion limit"),
        (
            &format!("args{} > 0", ".a".repeat(2_000)),
            "Recursion limit",
        ),
    ] {
        assert!(refusal(when).contains(words), "{}", refusal(when));
    }
}

#[test]
fn long_and_deep_conditions_within_the_limits_work() {
    let many = Vec::from_iter((0..200).map(|n| format!("args.n == {n}"))).join(" || ");
    assert_eq!(holds(&many, r#"{"n":199}"#), Ok(true));
    assert_eq!(
        holds(&format!("args.n{} == 29", "+1".repeat(28)), r#"{"n":1}"#),
        Ok(true)
    );
}

#[test]
fn loops_have_a_budget_that_real_lists_stay_within() {
    let list = |length: usize| {
        format!(
            r#"{{"a":{:?},"text":"{}"}}"#,
            Vec::from_iter(0..length),
            "x".repeat(1 << 20)
        )
    };
    assert_eq!(
        holds(
            "args.a.all(x, x >= 0 && !has(args.force) && x != args.?limit.orValue(-1) + args['a'][0]) && args.a.map(x, x + 1).size() == 10000",
            &list(10_000)
        ),
        Ok(true)
    );
    for when in [
        "args.a.all(x, x in args.a)",
        "args.a.map(x, args.?text).size() > 0",
        "args.a.map(x, args.text).size() > 0",
        "args.a.exists(x, args.text.contains('y')) || true",
    ] {
        assert!(
            holds(when, &list(20_000)).unwrap_err().contains("too long"),
            "{when}"
        );
    }
}
