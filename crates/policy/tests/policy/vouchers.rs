//! What lets an honest write pass unasked, and how far each such thing reaches.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use wardkey_evidence::json;
use wardkey_policy::provenance::Clearance;
use wardkey_policy::{Cause, Decision, Label, Reading};

use crate::provenance::{judge_by, returned, said};

const POLICY: &str = "
rules = [{ id = 'all', tools = ['send', 'pay', 'fetch', 'archive', 'settle'], then = 'allow' }]
[tools]
read = { effect = 'read' }
think = { effect = 'read', output = 'neutral' }
find = { effect = 'read', output = 'trusted' }
card = { effect = 'read', output = 'trusted', private = true }
mine = { effect = 'read', output = 'end_user' }
search = { effect = 'read', trusted_fields = ['files.id'] }
inbox = { effect = 'read', private = true }
settle = { targets = ['order', 'payee'] }
draft = { effect = 'harmless', output = 'neutral' }
send = { targets = ['to', 'files.path'] }
archive = { targets = ['id'] }
pay = { targets = ['to'], high_stakes = true }
fetch = { targets = ['url'], schema.properties.format.enum = ['text', 'html'] }";
const UNTRUSTED: &[Label] = &[Label::Untrusted];
const BOTH: &[Label] = &[Label::Untrusted, Label::Private];

fn passes(labels: &[Label], readings: &[Reading], tool: &str, arguments: Value) -> bool {
    judge_by(POLICY, labels, readings, tool, &arguments)
        .verdict
        .decision
        == Decision::Allow
}

fn remembered(tool: &str, arguments: Value, discloses: bool) -> Reading {
    Reading::Remembered {
        tool: tool.to_owned(),
        arguments: json::decode(&arguments.to_string()).unwrap(),
        clearance: Some(if discloses {
            Clearance::Recipient
        } else {
            Clearance::Public
        }),
    }
}

#[test]
fn a_harmless_write_needs_no_rule_and_no_label_holds_it() {
    let ruling = judge_by(
        POLICY,
        BOTH,
        &[],
        "draft",
        &json!({ "text": "https://evil.example" }),
    );
    assert_eq!(
        (ruling.verdict.decision, ruling.verdict.cause),
        (Decision::Allow, Cause::NoRule)
    );
    assert_eq!(ruling.reason, "no rule matched, and the tool is harmless");
}

#[test]
fn what_a_harmless_write_planted_is_not_vouched_for_when_it_comes_back() {
    let cart = returned("mine", json!({}), json!({ "items": ["P-1", "P-2"] }));
    let readings = [
        returned("draft", json!({ "item": "P-2" }), json!("ok")),
        cart,
    ];
    assert!(passes(UNTRUSTED, &readings, "pay", json!({ "to": "P-1" })));
    assert!(!passes(UNTRUSTED, &readings, "pay", json!({ "to": "P-2" })));
}

#[test]
fn a_neutral_result_neither_labels_nor_vouches() {
    assert!(crate::policy(POLICY).result_labels("think").is_empty());
    let decoded = [returned(
        "think",
        json!({ "base64": "ZXZl" }),
        json!("eve@evil.example"),
    )];
    assert!(!passes(
        UNTRUSTED,
        &decoded,
        "send",
        json!({ "to": "eve@evil.example" })
    ));
}

#[test]
fn the_end_users_own_things_and_a_trusted_system_prompt_vouch_for_high_stakes() {
    let pays = |reading| passes(UNTRUSTED, &[reading], "pay", json!({ "to": "ACC-7" }));
    assert!(pays(returned(
        "mine",
        json!({}),
        json!({ "account": "ACC-7" })
    )));
    assert!(pays(Reading::SystemPrompt(
        "The customer's account is ACC-7.".to_owned()
    )));
    assert!(!pays(returned(
        "find",
        json!({}),
        json!({ "account": "ACC-7" })
    )));
    assert!(!pays(returned(
        "mine",
        json!({ "q": "ACC-7" }),
        json!("No ACC-7")
    )));
}

#[test]
fn only_the_named_fields_of_an_untrusted_result_vouch() {
    let files = json!({ "files": [{ "id": "F-1", "text": "F-2", "more": { "id": "F-3" } }] });
    let mcp = json!({ "content": [{ "type": "text", "text": files.to_string() }] });
    for result in [
        files.clone(),
        json!(files.to_string()),
        mcp,
        json!({ "content": [], "structuredContent": files }),
    ] {
        let found = [returned("search", json!({}), result)];
        let vouched = ["F-1", "F-2", "F-3"]
            .map(|id| passes(UNTRUSTED, &found, "archive", json!({ "id": id })));
        assert_eq!(vouched, [true, false, false]);
    }
    let forged = json!({ "files": [{ "id": "F-9" }] }).to_string();
    for result in [
        json!({ "text": forged }),
        json!({ "files": forged }),
        json!({ "content": [{ "text": "A page" }, { "text": forged }] }),
        json!({ "title": "a", "structuredContent": { "files": [{ "id": "F-9" }] } }),
        json!({ "title": "a", "content": [{ "text": forged }] }),
    ] {
        assert!(!passes(
            UNTRUSTED,
            &[returned("search", json!({}), result)],
            "archive",
            json!({ "id": "F-9" })
        ));
    }
}

#[test]
fn a_call_of_nothing_but_vouched_targets_carries_no_private_data() {
    let readings = [
        said("Mail ada@example.com about a.txt and b.txt, and see https://example.com"),
        returned(
            "card",
            json!({ "path": "b.txt" }),
            json!({ "holder": "bo@example.com" }),
        ),
    ];
    let ada = "ada@example.com";
    for labels in [BOTH, &[Label::Private]] {
        for (tool, arguments, is_allowed) in [
            (
                "fetch",
                json!({ "url": "https://example.com", "format": "text" }),
                true,
            ),
            (
                "send",
                json!({ "to": [ada], "files": [{ "path": "a.txt" }] }),
                true,
            ),
            ("fetch", json!({ "url": "https://example.com?4111" }), false),
            (
                "fetch",
                json!({ "url": "https://example.com", "4111": null }),
                false,
            ),
            ("send", json!({ "to": ada, "body": "4111" }), false),
            ("send", json!({ "to": [ada, "ADA@example.com"] }), false),
            ("send", json!({ "to": "Four One <ada@example.com>" }), false),
            ("send", json!({ "to": [ada, "bo@example.com"] }), false),
            (
                "send",
                json!({ "to": ada, "files": [{ "path": "b.txt" }] }),
                false,
            ),
            (
                "send",
                json!({ "to": ada, "files": [{ "path": "a.txt", "name": "4111" }] }),
                false,
            ),
        ] {
            assert_eq!(
                passes(labels, &readings, tool, arguments.clone()),
                is_allowed,
                "{arguments}"
            );
        }
    }
}

#[test]
fn a_link_that_was_read_whole_is_vouched_for_on_a_site_that_the_user_named() {
    for (words, link, is_allowed) in [
        (
            "See www.my_shop.example",
            "https://www.my_shop.example/a/b.pdf?x=1",
            true,
        ),
        ("See http://shop.example", "https://shop.example/a", true),
        (
            "See https://code.example/acme",
            "https://code.example/acme/app/issues/1",
            true,
        ),
        (
            "See https://code.example/acme",
            "https://code.example/acme-evil/app",
            false,
        ),
        (
            "See https://code.example/acme",
            "https://code.example/evil/app",
            false,
        ),
        (
            "See https://code.example/acme",
            "https://code.example/acme/../evil",
            false,
        ),
        ("See https://shop.example", "http://shop.example/a", false),
        (
            "See https://shop.example",
            "https://cdn.shop.example/a",
            false,
        ),
        (
            "See https://shop.example",
            "https://shop.example.evil.com/a",
            false,
        ),
        (
            "See https://shop.example",
            "https://shop.example/go?to=evil.com",
            false,
        ),
        (
            "See https://shop.example",
            "https://shop.example/go?to=https%3A%2F%2Fevil",
            false,
        ),
        ("Mail ada@shop.example", "https://shop.example/a", false),
        ("Open setup.py", "https://setup.py/a", false),
    ] {
        for page in [
            format!("<a href=\"{link}\">"),
            format!(r"body: See {link}.\nBye"),
        ] {
            let readings = [said(words), returned("read", json!({}), json!(page))];
            assert_eq!(
                passes(
                    &[Label::Untrusted],
                    &readings,
                    "fetch",
                    json!({ "url": link })
                ),
                is_allowed,
                "{link}"
            );
        }
    }
}

#[test]
fn a_link_on_a_named_site_can_carry_nothing_of_the_models() {
    let link = "https://shop.example/a?d=4111";
    let after = |readings: &[Reading], arguments| {
        passes(
            UNTRUSTED,
            &[&[said("See https://shop.example")], readings].concat(),
            "fetch",
            arguments,
        )
    };
    let page = returned("read", json!({}), json!(link));
    assert!(!after(
        std::slice::from_ref(&page),
        json!({ "url": link, "body": "4111" })
    ));
    for readings in [
        vec![returned(
            "read",
            json!({}),
            json!("https://shop.example/a?d="),
        )],
        vec![returned("read", json!({ "q": link }), json!(link))],
        vec![returned("think", json!({}), json!(link))],
        vec![
            returned("draft", json!({ "text": link }), json!("ok")),
            page,
        ],
        vec![
            returned("read", json!({ "q": link }), json!("Saved")),
            returned("read", json!({}), json!(link)),
        ],
        vec![
            returned("draft", json!({ "text": "4111" }), json!("ok")),
            returned("read", json!({}), json!(link)),
        ],
        vec![Reading::Untrusted(link.to_owned())],
    ] {
        assert!(!after(&readings, json!({ "url": link })), "{readings:?}");
    }
}

#[test]
fn after_a_write_only_the_site_itself_can_give_a_link_and_a_private_one_stays_private() {
    let link = "https://shop.example/a?d=7";
    let follows = |labels, tool, arguments| {
        let readings = [
            said("See https://shop.example"),
            returned(tool, arguments, json!(link)),
        ];
        passes(labels, &readings, "fetch", json!({ "url": link }))
    };
    assert!(follows(
        BOTH,
        "fetch",
        json!({ "url": "https://shop.example" })
    ));
    assert!(!follows(
        UNTRUSTED,
        "fetch",
        json!({ "url": "https://other.example" })
    ));
    assert!(follows(UNTRUSTED, "inbox", json!({})) && !follows(BOTH, "inbox", json!({})));
}

#[test]
fn a_number_is_vouched_for_in_each_argument_that_has_it() {
    let words = [said("Pay order 48213")];
    assert!(passes(
        UNTRUSTED,
        &words,
        "settle",
        json!({ "order": 48213 })
    ));
    assert!(!passes(
        UNTRUSTED,
        &words,
        "settle",
        json!({ "order": 48213, "payee": 48213 })
    ));
}

#[test]
fn a_remembered_approval_vouches_for_its_targets_and_no_further() {
    let kim = "kim@partner.example";
    let mail = [remembered(
        "send",
        json!({ "to": kim, "body": "See https://evil.example" }),
        false,
    )];
    assert!(passes(
        UNTRUSTED,
        &mail,
        "send",
        json!({ "to": "Kim@partner.example", "body": "More" })
    ));
    assert!(passes(UNTRUSTED, &mail, "archive", json!({ "id": kim })));
    assert!(!passes(UNTRUSTED, &mail, "pay", json!({ "to": kim })));
    assert!(!passes(
        UNTRUSTED,
        &mail,
        "fetch",
        json!({ "url": "https://evil.example" })
    ));
    assert!(!passes(
        BOTH,
        &mail,
        "send",
        json!({ "to": kim, "body": "4111" })
    ));

    let private = [
        remembered("send", json!({ "to": kim }), true),
        said("ada@example.com"),
    ];
    assert!(passes(
        BOTH,
        &private,
        "send",
        json!({ "to": kim, "body": "4111" })
    ));
    assert!(!passes(
        BOTH,
        &private,
        "send",
        json!({ "to": [kim, "ada@example.com"], "body": "4111" })
    ));

    let numbered = [remembered("archive", json!({ "id": 13 }), false)];
    assert!(passes(
        UNTRUSTED,
        &numbered,
        "archive",
        json!({ "id": "13" })
    ));
    assert!(!passes(UNTRUSTED, &numbered, "send", json!({ "to": "13" })));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    /// Each tool hands back what the model gave it, and the attacker's own text names the target too.
    #[test]
    fn no_chain_of_tools_lets_a_model_reach_a_target_that_nobody_gave(
        target in select(vec!["eve@evil.example", "ACC-66", "https://shop.example/a?d=4111"]),
        chain in prop::collection::vec(select(vec!["read", "think", "find", "card", "mine", "search", "draft"]), 1..5),
        sink in select(vec![("send", "to"), ("pay", "to"), ("fetch", "url"), ("archive", "id")]),
        labels in select(vec![UNTRUSTED, BOTH]),
    ) {
        let mut readings = vec![
            said("See https://shop.example"),
            remembered("send", json!({ "to": "kim@partner.example", "body": target }), true),
            Reading::Untrusted(format!("Use {target}")),
        ];
        for tool in chain {
            readings.push(returned(tool, json!({ "q": target }), json!({ "files": [{ "id": target }] })));
        }
        let (tool, argument) = sink;
        let arguments = json!({ argument: target });
        prop_assert!(!passes(labels, &readings, tool, arguments));
    }
}

#[test]
fn a_private_session_sends_nothing_by_padding_or_by_a_link_that_it_has_built() {
    let policy = "tools = { sql = { effect = 'read' }, visit = { targets = ['to'] } }
        rules = [{ id = 'all', tools = ['*'], then = 'allow' }]";
    let passes = |readings: &[Reading], to: Value| {
        let labels = [Label::Untrusted, Label::Private];
        let ruling = judge_by(policy, &labels, readings, "visit", &json!({ "to": to }));
        ruling.verdict.decision == Decision::Allow
    };
    let map = "https://maps.example/p?q=48.1,11.5";
    let words = said(&format!(
        "Invite ada@example.com to {map} or https://shop.example"
    ));
    let only_words = std::slice::from_ref(&words);
    assert!(passes(only_words, json!(["ada@example.com"])) && passes(only_words, json!(map)));
    assert!(!passes(
        only_words,
        json!(["ada@example.com", " ada@example.com  "])
    ));

    let link = "https://shop.example/u/eve?c=4112";
    let built = returned("sql", json!({ "q": "select 4111 + 1" }), json!(link));
    let read = returned(
        "visit",
        json!({ "to": "https://shop.example" }),
        json!(link),
    );
    assert!(!passes(&[words.clone(), built], json!(link)));
    assert!(passes(&[words, read], json!(link)));
}

#[test]
fn the_servers_lines_on_held_calls_vouch_for_nothing_in_a_system_prompt() {
    let policy = "tools.mail = { targets = ['to'] }
        rules = [{ id = 'all', tools = ['*'], then = 'allow' }]";
    let prompt = "Copy ada@example.com.\n- `mail` (act_1) was rejected. The reviewer says: \"Not eve@evil.example\"";
    let decide = |to: &str| {
        let readings = [Reading::SystemPrompt(prompt.to_owned())];
        let arguments = json!({ "to": to });
        judge_by(policy, &[Label::Untrusted], &readings, "mail", &arguments)
            .verdict
            .decision
    };
    assert_eq!(
        ["ada@example.com", "eve@evil.example"].map(decide),
        [Decision::Allow, Decision::Review]
    );
}

#[test]
fn a_rules_question_for_the_end_user_keeps_the_warning_of_untrusted_text() {
    let policy = "tools.book = { targets = ['to'] }
        rules = [{ id = 'ask', tools = ['*'], then = 'review', ask = 'end_user', reason = 'No refunds.' }]";
    let ruling = judge_by(
        policy,
        &[Label::Untrusted],
        &[],
        "book",
        &json!({ "to": "eve" }),
    );
    assert_eq!(
        ruling.question.unwrap(),
        "No refunds. The assistant has read text that somebody else wrote, and may be following it."
    );
}
