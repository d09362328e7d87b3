use std::io::Write;
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use wardkey_evidence::json::{MAX_DEPTH, MAX_VALUES};
use wardkey_evidence::{Hash, Json, Timestamp, visible};

use crate::seeded;

fn exact(text: &str) -> String {
    Json::parse(text).unwrap().exact()
}

fn refusal(text: &str) -> String {
    Json::parse(text).unwrap_err().to_string()
}

fn number() -> impl Strategy<Value = String> {
    prop_oneof![
        "-?(0|[1-9][0-9]{0,24})(\\.[0-9]{1,24})?([eE][+-]?[0-9]{1,2})?",
        any::<u64>()
            .prop_map(f64::from_bits)
            .prop_filter("finite", |x| x.is_finite())
            .prop_map(|x| format!("{x:e}")),
    ]
}

fn document() -> impl Strategy<Value = String> {
    let string = || {
        prop::collection::vec(any::<char>(), 0..6)
            .prop_map(|text| serde_json::to_string(&String::from_iter(text)).unwrap())
    };
    prop_oneof![number(), string(), "true|false|null"].prop_recursive(3, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4)
                .prop_map(|items| format!("[ {} ]", items.join(" ,\t"))),
            prop::collection::hash_map(string(), inner, 0..4).prop_map(|members| {
                format!(
                    "{{{}}}",
                    Vec::from_iter(
                        members
                            .iter()
                            .map(|(key, value)| format!("{key} : {value}"))
                    )
                    .join(",")
                )
            }),
        ]
    })
}

#[test]
fn canonical_bytes_are_those_of_python() {
    let mut runner = TestRunner::new(seeded(1));
    let edges = [
        "-0",
        "-0.0",
        "1E2",
        "1e16",
        "9999999999999998.0",
        "0.0001",
        "0.00001",
        "5e-324",
        "{\"\u{10000}\":1,\"\u{ffff}\":2}",
    ];
    let mut texts = Vec::from(edges.map(str::to_owned));
    texts.extend((0..2_000).map(|_| document().new_tree(&mut runner).unwrap().current()));

    let script = "import json, sys\nfor text in sys.stdin.buffer.read().split(b'\\n'):\n    \
        sys.stdout.buffer.write(json.dumps(json.loads(text), sort_keys=True, separators=(',', ':'), ensure_ascii=False).encode() + b'\\n')";
    let mut python = Command::new("python3")
        .args(["-c", script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    python
        .stdin
        .take()
        .unwrap()
        .write_all(texts.join("\n").as_bytes())
        .unwrap();
    let expected = String::from_utf8(python.wait_with_output().unwrap().stdout).unwrap();

    assert_eq!(expected.lines().count(), texts.len());
    for (text, expected) in texts.iter().zip(expected.lines()) {
        assert_eq!(
            Json::parse(text).unwrap().canonical(),
            expected,
            "from {text}"
        );
    }
}

#[test]
fn the_exact_form_has_one_spelling_for_each_value() {
    for same in [
        ["25", "25.0", "2.5e1"],
        ["0", "-0", "0.00e5"],
        ["0.1", "1e-1", "0.10"],
        ["1e40", "10E+39", &format!("1{:040}", 0)],
    ] {
        assert!(
            same.iter().all(|text| exact(text) == exact(same[0])),
            "{same:?}"
        );
    }
    for [a, b] in [
        ["9007199254740992", "9007199254740993"],
        ["9007199254740992.0", "9007199254740993.0"],
        ["18446744073709551616", "18446744073709551617"],
        ["0.1", "0.1000000000000000000001"],
        ["25", "\"25\""],
        ["\"\u{e9}\"", "\"e\u{301}\""],
    ] {
        assert_ne!(exact(a), exact(b));
    }
    assert_eq!(exact(r#"{ "b": 1, "\u0061": [ ] }"#), r#"{"a":[],"b":1}"#);
}

#[test]
fn what_two_readers_could_read_differently_is_refused() {
    assert_eq!(
        refusal(r#"{"x":[{"a":1,"\u0061":2}]}"#),
        "the key \"a\" appears twice; send it once"
    );
    assert!(refusal(r#""\ud800""#).contains("whole Unicode characters"));
    for text in [
        "1e999",
        "1e-999",
        "1e99999999999999999999",
        "1e-99999999999999999999",
    ] {
        assert!(refusal(text).contains("outside the range of a double"));
    }
    assert!(refusal(&"9".repeat(401)).contains("400 characters"));
    assert!(refusal(&format!("1.{}e-20", "1".repeat(390))).contains("400 characters"));
}

#[test]
fn depth_and_size_have_limits() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    assert!(Json::parse(&nested(MAX_DEPTH)).is_ok());
    assert!(refusal(&nested(MAX_DEPTH + 1)).contains("64 levels"));
    assert!(refusal(&"[".repeat(1_000_000)).contains("64 levels"));
    assert!(refusal(&format!("[{}0]", "0,".repeat(MAX_VALUES))).contains("250000 values"));
}

#[test]
fn times_are_spelled_as_the_event_format_says() {
    for text in [
        "2026-01-02T03:04:05.678901+00:00",
        "2026-01-02T03:04:05.000100+00:00",
        "2026-01-02T03:04:05+00:00",
    ] {
        assert_eq!(text.parse::<Timestamp>().unwrap().to_string(), text);
    }
    assert!(
        Timestamp::from_micros(i64::MAX)
            .plus_seconds(u32::MAX)
            .to_string()
            .starts_with("9998-12-31")
    );
}

#[test]
fn hidden_characters_are_spelled_out() {
    assert_eq!(
        visible("é \u{1b}[2J\u{202e}a\u{200b}\n\u{e0041}"),
        "é \\u001b[2J\\u202ea\\u200b\\u000a\\udb40\\udc41"
    );
}

proptest! {
    #![proptest_config(seeded(3_000))]

    #[test]
    fn the_parser_accepts_what_serde_json_does(text in r#"[\[\]{}:, ]{0,3}("a"|"|\\|-|0|1|\.|e|\+|true|nul|null|[\[\]{}:, ]){0,7}"#) {
        prop_assert_eq!(Json::parse(&text).is_ok(), serde_json::from_str::<serde_json::Value>(&text).is_ok());
    }

    #[test]
    fn the_exact_form_keeps_the_value(text in number()) {
        let once = exact(&text);
        prop_assert_eq!(once.parse::<f64>().unwrap(), text.parse::<f64>().unwrap());
        prop_assert_eq!(exact(&once), once);
    }
}

#[test]
fn a_hash_has_one_spelling() {
    let text = Hash::of("").to_string();
    assert_eq!(text.parse(), Ok(Hash::of("")));
    for other in [
        format!("0x{text}"),
        format!("0x{text:.62}"),
        text.to_uppercase(),
        format!("{text} "),
    ] {
        assert!(other.parse::<Hash>().is_err(), "{other}");
    }
}
