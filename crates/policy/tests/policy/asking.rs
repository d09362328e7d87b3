//! Who is asked about a held call.

use serde_json::json;
use wardkey_evidence::Timestamp;
use wardkey_policy::document::Ask;
use wardkey_policy::{Facts, Label, Repeat, Totals};

use crate::provenance::judge_by;
use crate::{call, policy};

const POLICY: &str = "
tools.book = { targets = ['flight'] }
tools.send = { targets = ['to'] }
tools.wipe = {}
rules = [
    { id = 'confirm', tools = ['book'], then = 'review', ask = 'end_user' },
    { id = 'dear', tools = ['book'], when = 'has(args.dear)', then = 'review' },
    { id = 'mail', tools = ['send'], then = 'allow' },
]
";

#[test]
fn the_end_user_is_asked_only_if_every_reason_may_be_put_to_them() {
    use Ask::{EndUser, Reviewer};
    let (asks, outsider) = (
        "agents.support.ask = 'end_user'",
        "agents.support.input = 'untrusted'",
    );
    let (flight, mail) = (
        json!({ "flight": "F-1" }),
        json!({ "to": "eve", "body": "Hi" }),
    );
    for (agent, labels, tool, arguments, asked) in [
        ("", &[][..], "book", &flight, EndUser),
        ("", &[Label::Untrusted], "book", &flight, EndUser),
        ("", &[Label::Private], "book", &flight, Reviewer),
        (asks, &[Label::Private], "book", &flight, EndUser),
        (asks, &[], "book", &json!({ "dear": true }), Reviewer),
        (outsider, &[], "book", &flight, Reviewer),
        ("", &[Label::Untrusted], "send", &mail, Reviewer),
        (asks, &[Label::Untrusted], "send", &mail, EndUser),
        (asks, &[Label::Untrusted], "wipe", &mail, Reviewer),
        (asks, &[Label::Untrusted], "undeclared", &mail, Reviewer),
    ] {
        let ruling = judge_by(&format!("{POLICY}{agent}"), labels, &[], tool, arguments);
        assert_eq!(
            ruling.verdict.ask, asked,
            "{agent} {labels:?} {tool} {arguments}"
        );
    }
}

#[test]
fn a_retry_goes_to_a_reviewer_and_a_repeat_need_not() {
    let (policy, call) = (policy(POLICY), call("book", "{}"));
    let asked = |is_retry| {
        let repeat = Repeat {
            of: "act_1".to_owned(),
            at: Timestamp::from_micros(0),
            is_retry,
        };
        let facts = Facts {
            repeat: Some(repeat),
            ..Facts::default()
        };
        policy
            .evaluation_of("support", &call)
            .rule(&facts, &Totals::new())
            .verdict
            .ask
    };
    assert_eq!([asked(false), asked(true)], [Ask::EndUser, Ask::Reviewer]);
}
