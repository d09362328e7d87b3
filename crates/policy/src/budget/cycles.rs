//! Detects a run that repeats the same call, or the same few calls, in a loop.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::CallDigest;

/// The most calls in one round of a loop that is noticed.
const LONGEST: usize = 8;

/// The latest calls, the newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Cycles(VecDeque<Lookback>);

/// One recent call. The entry at position `n` of [`Cycles`] tracks rounds of `n + 1` calls.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Lookback(
    /// The shortened digest of the call that the next call would repeat.
    u32,
    /// How many calls in a row have repeated the one a round before them.
    u64,
);

impl Cycles {
    /// Whether `call` would begin one round more than `most`.
    pub(super) fn would_exceed(&self, call: CallDigest, most: u64) -> bool {
        let is_looping = |(Lookback(earlier, streak), length): (&Lookback, u64)| {
            *earlier == short(call) && streak / length + 1 >= most
        };
        self.0.iter().zip(1..).any(is_looping)
    }

    pub(super) fn push(&mut self, call: CallDigest) {
        let call = short(call);
        let mut newer = call;
        for Lookback(earlier, streak) in &mut self.0 {
            *streak = if *earlier == call { *streak + 1 } else { 0 };
            newer = std::mem::replace(earlier, newer);
        }
        if self.0.len() < LONGEST {
            self.0.push_back(Lookback(newer, 0));
        }
    }
}

/// The first four bytes of a digest. Digests are keyed, so nobody can aim for a collision, and one
/// by chance is harmless.
fn short(call: CallDigest) -> u32 {
    let [a, b, c, d, ..] = *call.as_bytes();
    u32::from_be_bytes([a, b, c, d])
}
