//! Measures each of Wardkey's targets beside its reference, in one run. It needs Linux.
//!
//! `scripts/bench [PART...]` installs the peers and runs it. `docs/performance.md` has the method and the figures.

#![allow(
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a benchmark that breaks should stop"
)]

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/wardkey/harness.rs"]
mod harness;
#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../../../processors/tests/processors/bench.rs"]
mod pipeline;
#[path = "../timing/mod.rs"]
mod timing;

mod action;
mod audit;
mod gateway;
mod growth;
mod memory;
mod peers;
mod process;
mod provider;
mod table;
mod text;

use std::path::Path;

use table::Table;

type Part = fn(&mut Table);

const PARTS: [(&str, Part); 11] = [
    ("action", action::beside_its_floor),
    ("traced", action::traced_beside_plain),
    ("events", action::many_at_once),
    ("gateway", gateway::beside_tensorzero),
    ("step", gateway::late_in_a_conversation),
    ("stream", text::stream),
    ("scan", text::scan),
    ("audit", audit::beside_loopgrid_verify),
    ("memory", memory::idle_and_streaming),
    ("growth", growth::at_ten_times_the_size),
    ("million", action::with_a_million_events),
];

fn main() {
    let chosen = Vec::from_iter(
        std::env::args()
            .skip(1)
            .filter(|word| !word.starts_with("--")),
    );
    let names = PARTS.map(|(name, _)| name);
    assert!(
        chosen.iter().all(|word| names.contains(&word.as_str())),
        "the parts are: {}",
        names.join(", ")
    );
    let mut table = Table::start();
    for (name, part) in PARTS {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            part(&mut table);
        }
    }
    let plot = Path::new(env!("CARGO_TARGET_TMPDIR")).join("performance.svg");
    std::fs::write(&plot, table.plot()).unwrap();
    println!("\nThe plot is {}", plot.display());
}
