use wardkey_policy::{Place, Severity};

use crate::{compile, policy, rule};

const CATALOGUE: &str = "
[tools.refund.schema]
required = ['order']
properties.amount = { type = 'number', maximum = 1000 }
properties.currency = { enum = ['EUR', 'USD'] }
properties.customer.properties.tier = {}
[agents.support]
authority.limit_usd = 5
[tools.mail]
";

fn lint(rules: &str) -> Vec<(Severity, String)> {
    policy(&format!("{CATALOGUE}{rules}"))
        .lint()
        .into_iter()
        .map(|finding| (finding.severity, finding.message))
        .collect()
}

#[track_caller]
fn assert_mistake(rules: &str, words: &str) {
    let found = lint(rules);
    assert!(
        matches!(&found[..], [(Severity::Mistake, message)] if message.contains(words)),
        "{rules}{found:?}"
    );
}

#[test]
fn a_rule_that_can_never_match_is_a_mistake() {
    for when in [
        "false",
        "1 > 2",
        "'yes'",
        "args.amount + 1",
        "args.amount > 100 && args.amount < 20",
        "args.amount >= 5 && args.order != '' && 5 > args.amount",
        "args.currency == 'EUR' && args.currency == 'USD'",
        "args.amount == 1 && (args.order == 'a' && args.order == 'b' || args.order < 1 && args.order > 2)",
        "args.amount == '15'",
        "args.amount > 1000",
        "args.currency in ['eur', 'usd']",
        "args.amount > 5 && false",
        "tool == 'mail'",
        "20 < args.amount < 100",
        "agent.name == 'support'",
        "session == 's'",
        "args.amount",
        "'x' in args.amount",
        "args.amount.startsWith('1')",
    ] {
        assert_mistake(
            &rule("r", "refund", when, "allow"),
            "rule `r` can never match",
        );
    }
    assert_mistake(&rule("r", "refnud", "", "deny"), "did you mean `refund`?");
    assert_mistake(&rule("r", "pay_*", "", "allow"), "no such tool is declared");
    assert_mistake(
        "[[rules]]\nid = 'r'\ntools = []\nthen = 'deny'",
        "it names no tool",
    );
    assert_mistake(
        &(rule("r", "refund", "args.amount < 5", "allow") + &rule("all", "*", "", "review")),
        "rule `all` always matches",
    );
}

#[test]
fn a_misspelled_name_is_a_mistake() {
    assert_mistake(
        &rule("r", "refund", "args.ammount > 5", "deny"),
        "did you mean `amount`?",
    );
    assert_mistake(
        &rule("r", "refund", "session.user == 'x'", "deny"),
        "it has: end_user, end_user_verified, id, private",
    );
    assert_mistake(
        &rule("r", "refund", "args.customer.teir == 1", "deny"),
        "did you mean `tier`?",
    );
    assert_mistake(
        &rule("r", "refund", "args.amount > authority.limit_ud", "deny"),
        "did you mean `limit_usd`?",
    );
    assert_mistake(
        &rule("r", "refund", "args.amount > authority.limit", "deny"),
        "did you mean `limit_usd`?",
    );
    assert_mistake(
        "[tools.t]\nschema.properties.n.maximun = 5",
        "did you mean `maximum`?",
    );
    assert_mistake(
        "[tools.t]\ntargets = ['ordr']\nschema.properties.order = {}",
        "did you mean `order`?",
    );
    assert_mistake(
        "[tools.t]\nonce = 'args.id'\nschema = { properties.order = {}, additionalProperties = false }",
        "has no `id`",
    );
}

#[test]
fn a_rule_that_can_match_is_left_alone() {
    for when in [
        "true",
        "args.amount > 0 && args.amount <= 20",
        "args.amount > 19.99 && args.amount < 20",
        "args.amount >= 1000",
        "args.amount < 5 || args.amount > 100 && args.amount < 20",
        "args.amount != 1 && args.amount != 2",
        "args.currency != 'EUR' && args.order > 'a' && args.order < 'b'",
        "args.order == 9007199254740993 && args.order != 9007199254740992",
        "args.order == ['a'] && args.amount > authority.limit_usd",
        "has(args.customer.tier) && session.id.startsWith('a') && size(args.order) + 1 > args.amount && args.order != null",
        "!(args.amount > 100 && args.amount < 20)",
        "tool == 'refund' && agent != 'intern'",
    ] {
        assert_eq!(lint(&rule("r", "refund", when, "allow")), [], "{when}");
    }
    assert_eq!(
        lint(&(rule("r", "*", "args.to == 'x'", "allow") + &rule("no", "refund", "", "deny"))),
        []
    );
    assert_eq!(
        lint("[tools.t]\nschema.properties.maximun = { x-note = 1 }"),
        []
    );
    let two = "[tools.t1]\ntargets = ['to']\nschema.properties.to.type = 'string'\n[tools.t2]\ntargets = ['a.b']\nschema.properties = { to.type = 'array', a.properties.b = {} }\n";
    assert_eq!(
        lint(&format!(
            "{two}{}",
            rule(
                "r",
                "t?",
                "tool == 't1' ? args.to.endsWith('x') : 'x' in args.to",
                "deny"
            )
        )),
        []
    );
    assert!(matches!(
        lint("[[rules]]\nid = 'r'\ntools = ['mail', 'mails']\nthen = 'deny'")[..],
        [(Severity::Warning, _)]
    ));
    for (tool, when) in [
        ("drop_*", ""),
        ("fail", ""),
        ("mail", "agent == 'suport'"),
        ("mail", "authority.team == 'eu'"),
    ] {
        assert!(
            matches!(
                lint(&rule("r", tool, when, "deny"))[..],
                [(Severity::Warning, _)]
            ),
            "{tool} {when}"
        );
    }
}

#[test]
fn every_error_is_listed_with_its_place() {
    let source = format!(
        "retention_days = 0\n[tools.t]\nonce = 'x'\n{}{}uses = 2",
        rule("r", "t", "(", "deny"),
        rule("r", "t", "", "allow")
    );
    let places = Vec::from_iter(
        compile(&source)
            .err()
            .unwrap()
            .into_iter()
            .map(|finding| finding.place),
    );
    let rules = Place::of("rules");
    let expected = [
        Place::of("retention_days"),
        Place::of("tools").key("t").key("once"),
        rules.index(0).key("when"),
        rules.index(1).key("id"),
        rules.index(1).key("uses"),
    ];
    assert_eq!(places, expected);
}
