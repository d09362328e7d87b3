//! Processors on text, beside Mastra's.

use std::time::Duration;

use wardkey_processors::Phase;

use crate::peers;
use crate::pipeline::{Bench, talk};
use crate::process::{await_rest, cpu};
use crate::provider::{self, MODEL, PATH, RUNTIME};
use crate::table::Figure::Time;
use crate::table::Table;
use crate::table::Target::AtMost;
use crate::timing::{in_turns, time};

const CHUNKS: usize = 2_000;
const STREAMS: u32 = 100;

/// The counterparts of those in `peers/mastra.js`.
const FIVE: &str = r#"
processors.batch = { type = "batch", chars = 30 }
processors.pii = { type = "pii", types = ["email", "phone", "credit_card", "ssn"] }
processors.secrets = { type = "pii", types = ["secret"] }
processors.words = { type = "regex", action = "redact", words = ["bluebird", "nightjar"] }
processors.limit = { type = "token_limit", tokens = 100000 }
pipelines.default.output_stream = ["batch", "pii", "secrets", "words", "limit"]
"#;

/// The licence's English, with an email address, a phone number and some dates in each 10 KB.
pub(crate) fn prose(bytes: usize) -> String {
    let note = "Write to ada@example.com or call 415-555-0132 about the 12 laptops that left on 3 March 2026.";
    let words = note
        .split(' ')
        .chain(include_str!("../../../../LICENSE").split_whitespace())
        .cycle();
    words
        .flat_map(|word| word.chars().chain([' ']))
        .take(bytes)
        .collect()
}

pub(crate) fn scan(table: &mut Table) {
    let text = prose(100_000);
    let pipeline = Bench::one(Phase::Input, "type = 'pii'");
    let redact = || {
        RUNTIME
            .block_on(pipeline.run(Phase::Input, talk(&[("user", &text)])))
            .unwrap()
    };
    assert!(!redact().messages()[0].text.contains("ada@"));
    let [ours] = in_turns(1, 501, [&mut || time(redact)]);
    let reference = (
        "Mastra's `pii` preset",
        Time(peers::mastra("scan", &text)[0]),
    );
    table.add(
        "PII and secrets redacted in 100 KB",
        Time(ours),
        reference,
        AtMost(0.1),
    );
}

pub(crate) fn stream(table: &mut Table) {
    let text = prose(CHUNKS * 10);
    let chunks = Vec::from_iter(text.split_inclusive(' ').take(CHUNKS));
    let address = provider::streaming(&chunks);
    let [five, none] = [FIVE, ""].map(|config| cpu_of_a_stream(&address, config));
    let theirs = peers::mastra("stream", &serde_json::to_string(&chunks).unwrap());
    let reference = format!(
        "a Mastra agent (with no processor, {:.0?} to Wardkey's {none:.1?})",
        theirs[1]
    );
    table.add(
        "CPU of 2,000 chunks through five processors",
        Time(five),
        (&reference, Time(theirs[0])),
        AtMost(0.12),
    );
}

fn cpu_of_a_stream(provider: &str, config: &str) -> Duration {
    let server = provider::gateway(provider, config);
    let (key, url) = (
        server.client("support", "agent").key,
        format!("http://{}{PATH}", server.address),
    );
    let http = reqwest::blocking::Client::builder()
        .no_proxy()
        .build()
        .unwrap();
    let read = || {
        let reply = http
            .post(&url)
            .bearer_auth(&key)
            .body(provider::request(MODEL, true))
            .send()
            .unwrap()
            .text()
            .unwrap();
        assert!(
            reply.ends_with("[DONE]\n\n") && reply.contains("ada@") == config.is_empty(),
            "{reply}"
        );
    };
    read();
    let before = cpu(&server);
    (0..STREAMS).for_each(|_| read());
    await_rest(&server);
    (cpu(&server) - before) / STREAMS
}
