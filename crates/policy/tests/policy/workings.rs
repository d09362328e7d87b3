//! Work that is done ahead or together changes no verdict.

use std::sync::Arc;

use serde_json::json;
use wardkey_policy::{Facts, Label, Labels, Source, Totals, Tracer, Workings};

use crate::provenance::{returned, said};
use crate::{call, policy};

fn labels(labels: &[Label]) -> Labels {
    Labels::from_iter(
        labels
            .iter()
            .map(|label| (*label, Source::History { tool: None })),
    )
}

#[test]
fn shared_workings_give_the_verdicts_of_fresh_ones() {
    let source = "tools.pay = { effect = 'read' }
        totals.paid = { tools = ['pay'], window_seconds = 60 }
        rules = [
            { id = 'much', tools = ['pay'], when = 'totals.paid > 2.0', then = 'review' },
            { id = 'wary', tools = ['pay'], when = 'session.private && args.n.all(a, size(args.text) > a)', then = 'deny' },
            { id = 'odd', tools = ['pay'], when = 'args.n.exists(a, size(args.text) < a)', then = 'review' },
        ]";
    let policies = [
        policy(source),
        policy(&source.replace("'deny'", "'review'")),
    ];
    // The loops of one rule on the middle list fit the budget, and those of two do not.
    for length in [2, 3_000, 6_000] {
        let call = call(
            "pay",
            &json!({ "n": vec![1; length], "text": "x".repeat(64_000) }).to_string(),
        );
        let workings = Arc::new(Workings::default());
        let shared = |index: usize| {
            policies[index]
                .evaluation_of("a", &call)
                .with_workings(&workings)
        };
        shared(0).work_ahead(&Labels::new());
        for (index, read, paid) in [
            (0, &[Label::Private][..], 0.0),
            (0, &[], 5.0),
            (1, &[Label::Private], 0.0),
        ] {
            let facts = Facts {
                labels: labels(read),
                ..Facts::default()
            };
            let totals = Totals::from([("paid".to_owned(), paid)]);
            let fresh = policies[index]
                .evaluation_of("a", &call)
                .rule(&facts, &totals);
            let again = shared(index).rule(&facts, &totals);
            assert_eq!((again.verdict, again.reason), (fresh.verdict, fresh.reason));
        }
    }
}

#[test]
fn calls_that_are_traced_together_get_the_origins_that_each_gets_alone() {
    let policy = policy(
        "tools.read = { effect = 'read' }
        tools.find = { effect = 'read', output = 'trusted' }
        tools.send = { targets = ['to'], output = 'neutral' }",
    );
    let readings = [
        said(
            "Mail Ada@Example.com and nevada@example.org about order a-1001, see https://shop.example",
        ),
        returned(
            "read",
            json!({}),
            json!("eve@evil.example https://shop.example/a https://other.example/b"),
        ),
        returned("send", json!({ "to": "planted@example.com" }), json!("ok")),
        returned(
            "find",
            json!({ "q": "echo@example.com" }),
            json!([
                "echo@example.com",
                "planted@example.com",
                "bo@example.com, Cy"
            ]),
        ),
    ];
    let calls = [
        "ada@example.com",
        "ada@example.org",
        "A-1001",
        "A-100",
        "eve@evil.example",
        "https://shop.example/a",
        "https://other.example/b",
        "echo@example.com",
        "planted@example.com",
        "bo@example.com",
        "Cy",
        "cy",
    ]
    .map(|to| call("send", &json!({ "to": to }).to_string()));
    let evaluations = calls.each_ref().map(|call| policy.evaluation_of("a", call));
    let labels = labels(&[Label::Untrusted]);
    let tracers = || {
        evaluations
            .iter()
            .map(|evaluation| evaluation.tracer(&labels).unwrap())
    };
    let trace = |mut tracer: Tracer<'_>| {
        for reading in &readings {
            tracer.read(reading, &Source::History { tool: None });
        }
        tracer.finish()
    };
    let together = trace(tracers().reduce(Tracer::join).unwrap());
    assert_eq!(together, Vec::from_iter(tracers().flat_map(trace)));
    assert_eq!(
        Vec::from_iter(together.iter().map(|origin| origin.basis.as_str())).join(" "),
        "user unknown user unknown untrusted site untrusted unknown unknown result result unknown"
    );
}
