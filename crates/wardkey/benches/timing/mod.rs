//! What the benchmarks measure with.

#![allow(dead_code, reason = "each benchmark uses some of it")]

use std::time::{Duration, Instant};

use crate::harness::{Client, Server};

pub(crate) fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

pub(crate) fn median(times: Vec<Duration>) -> Duration {
    Spread::of(times).median
}

/// The median and the 99th percentile of some times.
#[derive(Clone, Copy)]
pub(crate) struct Spread {
    pub(crate) median: Duration,
    pub(crate) p99: Duration,
}

impl Spread {
    pub(crate) fn of(mut times: Vec<Duration>) -> Self {
        times.sort();
        Self {
            median: times[times.len() / 2],
            p99: times[times.len() * 99 / 100],
        }
    }

    /// What each figure adds to the median of `base`.
    pub(crate) fn above(self, base: Self) -> Self {
        Self {
            median: self.median.saturating_sub(base.median),
            p99: self.p99.saturating_sub(base.median),
        }
    }
}

/// The spread of what each measure gives. They take turns, so that a busy moment of the machine falls on all alike.
pub(crate) fn spreads_in_turns<const N: usize>(
    rounds: usize,
    samples_per_round: usize,
    mut measures: [&mut dyn FnMut() -> Duration; N],
) -> [Spread; N] {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (measure, times) in measures.iter_mut().zip(&mut times) {
            times.extend((0..samples_per_round).map(|_| measure()));
        }
    }
    times.map(Spread::of)
}

/// The medians of [`spreads_in_turns`].
pub(crate) fn in_turns<const N: usize>(
    rounds: usize,
    samples_per_round: usize,
    measures: [&mut dyn FnMut() -> Duration; N],
) -> [Duration; N] {
    spreads_in_turns(rounds, samples_per_round, measures).map(|spread| spread.median)
}

/// Waits until the index of `admin`'s workspace has taken in every event. That work is deferred, but counts.
pub(crate) fn await_index(admin: &mut Client) {
    while admin
        .send("GET", "/v1/actions?tool=none", "")
        .unwrap()
        .status
        == 503
    {}
}

/// The most that a running process has had in memory, in bytes.
pub(crate) fn peak_bytes(process: u32) -> Option<u64> {
    memory(process, "VmHWM:")
}

/// One of the kernel's figures for it, in bytes.
pub(crate) fn memory(process: u32, field: &str) -> Option<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let kilobytes = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"))?;
    Some(kilobytes.parse::<u64>().ok()? * 1024)
}

pub(crate) fn peak_memory(server: &Server) -> String {
    peak_bytes(server.process.id()).map_or("unknown".to_owned(), |bytes| {
        format!("{} MB", bytes / 1_000_000)
    })
}
