//! What `pii` finds, and what it leaves alone. In the corpora `«type:value»` marks a finding, `⏎` is a
//! line break, and `‸` keeps secret scanners from taking a made-up key for a real one.

use wardkey_processors::Phase;
use wardkey_processors::detect::scan;

use crate::bench::{Bench, talk, texts};

pub(crate) fn cases(corpus: &str) -> impl Iterator<Item = String> {
    corpus
        .lines()
        .filter(|line| !line.starts_with("# "))
        .map(|line| line.replace('⏎', "\n").replace('‸', ""))
}

pub(crate) fn unmarked(case: &str) -> String {
    let mut parts = case.split('«');
    parts
        .next()
        .into_iter()
        .chain(parts.map(|part| part.split_once(':').unwrap().1))
        .collect::<String>()
        .replace('»', "")
}

fn marked(text: &str) -> String {
    let mut chars = Vec::from_iter(text.chars().map(String::from));
    for finding in scan(text) {
        chars[finding.span.start].insert_str(0, &format!("«{}:", finding.kind));
        chars[finding.span.end - 1].push('»');
    }
    chars.concat()
}

fn check(corpus: &str) {
    let wrong = cases(corpus)
        .map(|case| (marked(&unmarked(&case)), case))
        .filter(|(found, case)| found != case);
    let wrong = Vec::from_iter(wrong.map(|(found, case)| format!("wanted {case}\n   got {found}")));
    assert!(
        cases(corpus).count() > 150 && wrong.is_empty(),
        "{}",
        wrong.join("\n")
    );
}

#[test]
fn personal_data_is_found_as_people_type_it() {
    check(include_str!("corpus/found.txt"));
}

#[test]
fn logs_ids_versions_timestamps_and_code_raise_no_alarm() {
    check(include_str!("corpus/clean.txt"));
}

/// The first step scans the old messages, and the second takes their matches from memory.
#[tokio::test]
async fn an_old_message_is_redacted_at_every_step_as_it_was_when_new() {
    let mut lines =
        Vec::from_iter(cases(include_str!("corpus/found.txt")).map(|case| unmarked(&case)));
    lines.extend(cases(include_str!("corpus/clean.txt")));
    let in_json = |pair: &[String]| {
        let user = serde_json::json!({ "ada@example.com": pair, "phone": 4155550132u64 });
        user.to_string()
    };
    let mut messages = Vec::from_iter(lines.chunks(2).map(in_json));
    messages.push(lines.join("\n"));
    messages.extend(lines);

    for method in ["placeholder", "mask"] {
        let bench = Bench::one(Phase::Input, &format!("type = 'pii'\nmethod = '{method}'"));
        for message in &messages {
            let when_new = bench.run(Phase::Input, talk(&[("user", message)]));
            let when_new = when_new.await.unwrap();
            for _step in 0..2 {
                let history = talk(&[("user", message), ("assistant", "So?"), ("user", "Go")]);
                let history = bench.run(Phase::Input, history).await.unwrap();
                assert_eq!(texts(&history)[0], texts(&when_new)[0]);
                assert!(history.vault.entries().eq(when_new.vault.entries()));
            }
        }
    }
}
