//! What the benchmarks measure with.

#![allow(dead_code, reason = "each benchmark uses some of it")]

use std::time::{Duration, Instant};

use crate::harness::Server;

pub(crate) fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

pub(crate) fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

/// The median of what each measure gives. They take turns, so that a busy moment of the machine falls on all alike.
pub(crate) fn in_turns<const N: usize>(
    rounds: usize,
    samples_per_round: usize,
    mut measures: [&mut dyn FnMut() -> Duration; N],
) -> [Duration; N] {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (measure, times) in measures.iter_mut().zip(&mut times) {
            times.extend((0..samples_per_round).map(|_| measure()));
        }
    }
    times.map(median)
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
