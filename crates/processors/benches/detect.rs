//! How well and how fast `pii` finds things.
//!
//! `cargo bench --bench detect -- FILE` takes the `synth_dataset_v2.json` of Microsoft's
//! presidio-research. Without a file it only times the scan.
#![expect(clippy::unwrap_used, reason = "a benchmark has nobody to report to")]

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Instant;

use serde::Deserialize;
use wardkey_processors::detect::scan;

const TYPES: &[(&str, &str)] = &[
    ("EMAIL_ADDRESS", "email"),
    ("PHONE_NUMBER", "phone"),
    ("CREDIT_CARD", "credit_card"),
    ("US_SSN", "ssn"),
    ("IBAN_CODE", "iban"),
    ("IP_ADDRESS", "ip"),
];
const PROSE: &str =
    "The parcel left our warehouse on Tuesday, and should reach you within 3 days. ";

#[derive(Deserialize)]
struct Sample {
    full_text: String,
    spans: Vec<Label>,
}

#[derive(Deserialize)]
struct Label {
    entity_type: String,
    start_position: usize,
    end_position: usize,
}

#[derive(Default)]
struct Score {
    found: u32,
    right: u32,
    labelled: u32,
    recalled: u32,
}

fn main() {
    if let Some(path) = std::env::args()
        .skip(1)
        .find(|argument| !argument.starts_with("--"))
    {
        score(
            &serde_json::from_str::<Vec<Sample>>(&std::fs::read_to_string(path).unwrap()).unwrap(),
        );
    }
    println!("\n{:<22}{:>12}{:>12}", "text", "100 KB, ms", "1 MB, ms");
    for unit in [
        PROSE,
        "a",
        "a.",
        "7",
        "7 ",
        "415-555-0132 ",
        "ab12 ",
        "a:",
        "sk-",
        "pwd=",
        "-----BEGIN PRIVATE KEY-----",
    ] {
        let [small, large] =
            [100_000, 1_000_000].map(|bytes| median_millis(&unit.repeat(bytes / unit.len())));
        println!("{:<22}{small:>12.2}{large:>12.2}", format!("{unit:.20}"));
    }
}

/// A finding is right if it overlaps a label of its type.
fn score(samples: &[Sample]) {
    let mut scores = BTreeMap::<&str, Score>::new();
    for Sample { full_text, spans } in samples {
        let found = Vec::from_iter(
            scan(full_text)
                .into_iter()
                .map(|finding| (finding.kind, finding.span)),
        );
        let labelled = Vec::from_iter(spans.iter().filter_map(|label| {
            let (_, kind) = TYPES.iter().find(|(name, _)| *name == label.entity_type)?;
            Some((*kind, label.start_position..label.end_position))
        }));
        let meets = |(kind, span): &(&str, Range<usize>), others: &[(&str, Range<usize>)]| {
            u32::from(
                others
                    .iter()
                    .any(|(other, at)| other == kind && at.start < span.end && span.start < at.end),
            )
        };
        for (item, name) in found
            .iter()
            .flat_map(|item| [(item, item.0), (item, "total")])
        {
            let score = scores.entry(name).or_default();
            (score.found, score.right) = (score.found + 1, score.right + meets(item, &labelled));
        }
        for (item, name) in labelled
            .iter()
            .flat_map(|item| [(item, item.0), (item, "total")])
        {
            let score = scores.entry(name).or_default();
            (score.labelled, score.recalled) =
                (score.labelled + 1, score.recalled + meets(item, &found));
        }
    }
    println!(
        "{:<12}{:>10}{:>11}{:>8}",
        "type", "labelled", "precision", "recall"
    );
    for (
        name,
        Score {
            found,
            right,
            labelled,
            recalled,
        },
    ) in scores
    {
        let (precision, recall) = (
            f64::from(right) / f64::from(found),
            f64::from(recalled) / f64::from(labelled),
        );
        println!("{name:<12}{labelled:>10}{precision:>11.3}{recall:>8.3}");
    }
}

fn median_millis(text: &str) -> f64 {
    let mut times = [0; 5].map(|_| {
        let start = Instant::now();
        std::hint::black_box(scan(text));
        start.elapsed()
    });
    times.sort();
    let [_, _, median, ..] = times;
    median.as_secs_f64() * 1e3
}
