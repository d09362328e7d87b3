//! The formats, against their specifications and against other implementations.
#![cfg(test)]

mod checkpoint;
mod json;
mod merkle;
mod signatures;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
