//! Runs the target that `TARGET` names under libFuzzer. Its seeds are first written to the folder
//! `CORPUS`.
#![no_main]
#![allow(
    clippy::unwrap_used,
    reason = "a fuzzer that is set up wrongly should stop"
)]

use std::sync::LazyLock;

use wardkey_fuzz::{Target, targets};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let name = std::env::var("TARGET").unwrap();
    targets()
        .into_iter()
        .find(|target| target.name == name)
        .unwrap()
});

libfuzzer_sys::fuzz_target!(
    init: {
        let corpus = std::env::var("CORPUS").unwrap();
        for (at, seed) in TARGET.seeds.iter().enumerate() {
            std::fs::write(format!("{corpus}/seed-{at}"), seed).unwrap();
        }
    },
    |bytes: &[u8]| {
        (TARGET.check)(bytes);
    }
);
