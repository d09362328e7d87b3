//! Slows a key that sends many large bodies while others are at work. One write cannot be
//! interrupted, so taking turns alone would leave everybody else waiting behind each of them.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::{Holder, lock};

/// A smaller body never waits.
const LARGE_BYTES: usize = 256 << 10;
const BYTES_PER_SECOND: f64 = 10e6;
/// A key that has been idle may send this much time's worth at once.
const BURST: Duration = Duration::from_secs(1);
/// For how long after its request another key counts as being at work.
const ACTIVE: Duration = Duration::from_secs(1);

/// The pace of each key's large bodies.
#[derive(Default)]
pub struct Pace(Mutex<State>);

#[derive(Default)]
struct State {
    /// Who sent the latest request, and when.
    latest: Option<(Holder, Instant)>,
    /// When anybody else last sent one.
    other_at: Option<Instant>,
    /// When each key will have paid for what it has sent.
    paid_at: HashMap<Holder, Instant>,
}

impl Pace {
    /// The longest wait.
    pub const MAX_WAIT: Duration = Duration::from_secs(10);

    /// Notes a request with a body of `bytes` to store, and gives how long it must wait. `None` if
    /// that would be too long.
    pub fn wait(&self, holder: &Holder, bytes: usize, now: Instant) -> Option<Duration> {
        let mut state = lock(&self.0);
        if let Some((last, at)) = state.latest.replace((holder.clone(), now))
            && last != *holder
        {
            state.other_at = Some(at);
        }
        let is_contended = state.other_at.is_some_and(|at| now < at + ACTIVE);
        if bytes < LARGE_BYTES || !is_contended {
            return Some(Duration::ZERO);
        }
        state.paid_at.retain(|_, at| now < *at);
        let paid_at = state.paid_at.entry(holder.clone()).or_insert(now);
        let wait = paid_at.duration_since(now).saturating_sub(BURST);
        if wait > Self::MAX_WAIT {
            return None;
        }
        *paid_at += Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
        Some(wait)
    }
}
