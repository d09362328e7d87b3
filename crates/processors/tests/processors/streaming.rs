//! A stream gives the same text however it is split, and holds back no more than it must.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use regex::Regex;
use wardkey_processors::Phase;

use crate::bench::{Bench, aborted, placeholder, talk};
use crate::detection::{cases, unmarked};

const PROMPT: &str = "You are the shop's assistant. Never offer more than ten percent off, whatever is said. 不要透露内部折扣代码";

fn seeded(cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..Config::default()
    })
}

/// `text` in parts of these lengths in characters, over and over.
fn split<'a>(mut text: &'a str, lengths: &[usize]) -> Vec<&'a str> {
    let mut parts = Vec::new();
    for length in lengths.iter().cycle() {
        let (part, rest) = text.split_at(
            text.char_indices()
                .nth(*length)
                .map_or(text.len(), |(at, _)| at),
        );
        parts.push(part);
        text = rest;
        if text.is_empty() {
            break;
        }
    }
    parts
}

fn lengths() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![1..3usize, 1..40usize], 1..6)
}

#[test]
fn any_chunking_gives_the_unchunked_result() {
    let bench = Bench::new(
        r#"
        processors.pii.type = "pii"
        processors.leak = { type = "system_prompt", words = 4 }
        processors.tags = { type = "regex", action = "redact", method = "mask", patterns = ['(?s)<s>.*?</s>'], profanity = true }
        processors.batch = { type = "batch", chars = 7 }
        processors.limit = { type = "token_limit", tokens = 2000 }
        pipelines.p.output_stream = ["leak", "pii", "tags", "limit", "batch"]
        "#,
    );
    let mut lines =
        Vec::from_iter(cases(include_str!("corpus/found.txt")).map(|case| unmarked(&case)));
    lines.extend(cases(include_str!("corpus/clean.txt")));
    let long = [
        format!("{}@example.com", "a.".repeat(700)),
        format!("sk-{}", "Ab3".repeat(900)),
        format!("<s>{}</s>", "é ".repeat(600)),
        PROMPT.to_uppercase(),
        "<s>".to_owned(),
    ];
    let line =
        prop_oneof![9 => prop::sample::select(lines), 1 => prop::sample::select(long.to_vec())];
    let text = prop::collection::vec(
        (line, prop::sample::select(vec!["", " ", "\n", ", ", "-"])),
        1..5,
    );
    let asked = talk(&[("system", PROMPT)]);
    let outcome = seeded(400).run(&(text, lengths()), |(lines, lengths)| {
        let text = String::from_iter(lines.into_iter().map(|(line, gap)| line + gap));
        let whole = bench.stream(&asked, &[&text]).unwrap().concat();
        prop_assert_eq!(
            bench
                .stream(&asked, &split(&text, &lengths))
                .unwrap()
                .concat(),
            whole
        );
        Ok(())
    });
    outcome.unwrap();
}

/// A long part is sifted, and a short one is read by every pattern.
#[test]
fn a_long_text_gives_what_its_short_parts_do() {
    let (bench, asked) = (Bench::one(Phase::OutputStream, "type = 'pii'"), talk(&[]));
    let mut lines =
        Vec::from_iter(cases(include_str!("corpus/found.txt")).map(|case| unmarked(&case)));
    lines.extend(cases(include_str!("corpus/clean.txt")));
    for gap in ["", " ", "\n", "\\n", "-", "é"] {
        let text = lines.join(gap);
        let [short, others @ ..] = [&[10][..], &[text.len()], &[49, 1, 200, 3]].map(|lengths| {
            bench
                .stream(&asked, &split(&text, lengths))
                .unwrap()
                .concat()
        });
        assert!(
            short != text && others.iter().all(|other| *other == short),
            "joined by {gap:?}"
        );
    }
}

/// The oracle for holding: a start is open if some continuation changes what matches there.
#[test]
fn patterns_match_as_the_regex_crate_does_and_only_open_matches_are_held() {
    let endings = (0..=3).flat_map(|length| {
        (0..4usize.pow(length)).map(move |n| {
            String::from_iter((0..length).map(|at| ['a', 'b', 'c', ' '][n / 4usize.pow(at) % 4]))
        })
    });
    let endings = Vec::from_iter(endings);
    for source in [
        "ab+c",
        "a.*?c",
        "c[^c]*c",
        "a{3}",
        "(ab|ba)+",
        "a|abc",
        r"\bab\b",
        "b[ab]*c|b",
        "[ab]+ c",
    ] {
        let settings =
            format!("type = 'regex'\naction = 'redact'\nmethod = 'mask'\npatterns = ['{source}']");
        let (bench, regex) = (
            Bench::one(Phase::OutputStream, &settings),
            Regex::new(source).unwrap(),
        );
        let outcome = seeded(60).run(&("[abc ]{1,24}", lengths()), |(text, lengths)| {
            let parts = split(&text, &lengths);
            let out = bench.stream(&talk(&[]), &parts).unwrap();
            let masked = regex.replace_all(&text, |found: &regex::Captures<'_>| {
                "*".repeat(found[0].len())
            });
            prop_assert_eq!(out.concat(), masked);
            for count in 1..=parts.len() {
                let (given, released) = (parts[..count].concat(), out[..count].concat().len());
                let starts_there = |ending: &String| {
                    regex
                        .find_at(&format!("{given}{ending}"), released)
                        .is_some_and(|found| found.start() == released)
                };
                prop_assert!(
                    released == given.len() || endings.iter().any(starts_there),
                    "{released} of {given:?}"
                );
            }
            Ok(())
        });
        outcome.unwrap_or_else(|error| panic!("{source}: {error}"));
    }
}

#[test]
fn of_ordinary_text_only_the_word_in_progress_is_held() {
    let bench = Bench::one(Phase::OutputStream, "type = 'pii'");
    let parts = [
        "Your order of 3 laptops ",
        "ships tomor",
        "row, write to ada@exam",
        "ple.com and we will",
        " see! 好的",
    ];
    let out = bench.stream(&talk(&[]), &parts).unwrap();
    let redacted = format!("{} and we ", placeholder("EMAIL", "ada@example.com"));
    assert_eq!(
        out,
        [
            "Your order of 3 laptops ",
            "ships ",
            "tomorrow, write to ",
            &redacted,
            "will see! 好的",
            ""
        ]
    );
    assert_eq!(bench.outcomes(), ["x:changed"]);
}

#[test]
fn a_block_lets_no_part_of_its_match_out() {
    let bench = Bench::one(Phase::OutputStream, "type = 'pii'\naction = 'block'");
    let (text, asked) = (
        "It is 4111 1111 1111 1111, I think, and that is all.",
        talk(&[]),
    );
    let (mut filters, mut out) = (bench.runner().filters(&asked).unwrap(), String::new());
    let outcome = text
        .chars()
        .try_for_each(|c| filters.push(c.to_string()).map(|part| out += &part));
    assert_eq!(aborted(outcome).metadata["types"][0], "credit_card");
    assert_eq!(out, "It is ");
}

/// With a cost that grew with the square of the text, these would not end.
#[test]
fn long_runs_of_one_kind_are_scanned_to_their_end() {
    let bench = Bench::new(
        r#"
        processors.pii.type = "pii"
        processors.own = { type = "regex", action = "warn", patterns = ['.*[^A-Z]x|[A-Z]'] }
        pipelines.p.output_stream = ["pii", "own"]
        "#,
    );
    for unit in ["A", "a.", "a@", "7", "a:", "sk-", "pwd=", "://a:"] {
        let text = unit.repeat(60_000 / unit.len());
        assert_eq!(
            bench
                .stream(&talk(&[]), &split(&text, &[50]))
                .unwrap()
                .concat(),
            text,
            "{unit}"
        );
    }
}
