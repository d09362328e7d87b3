//! How fast each key may send requests to this process.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Deserialize;

/// A key that has been idle may send at once as many requests as its rate allows in this time.
const BURST: Duration = Duration::from_secs(2);
/// Once this many keys are tracked, the idle ones are forgotten.
const TIDY_AT: usize = 10_000;

/// The config file's `[rate_limits]`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RateLimits {
    /// Requests a second for each key. Absent: no limit.
    per_second: Option<NonZeroU32>,
    /// The same for the keys of these names, in place of that.
    keys: BTreeMap<String, NonZeroU32>,
}

/// A request that came too soon. A second later there is room for one.
#[derive(Debug, thiserror::Error)]
#[error(
    "this key may send {0} requests a second, so nothing was done; try again in a second, or raise its limit under `[rate_limits]`"
)]
pub struct TooFast(NonZeroU32);

/// The rate limits, and how much of its limit each key has used.
#[derive(Default)]
pub struct RateLimiter(Mutex<State>);

#[derive(Default)]
struct State {
    limits: RateLimits,
    /// When each key will have its whole burst again.
    refilled_at: HashMap<String, Instant>,
}

impl RateLimiter {
    /// Applies new limits.
    pub fn configure(&self, limits: RateLimits) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).limits = limits;
    }

    /// Counts a request of the key with this id and name, or refuses it.
    pub fn admit(&self, id: &str, name: &str) -> Result<(), TooFast> {
        let State {
            limits,
            refilled_at,
        } = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(rate) = limits.keys.get(name).copied().or(limits.per_second) else {
            return Ok(());
        };
        let now = Instant::now();
        if refilled_at.len() >= TIDY_AT.max(refilled_at.capacity()) {
            refilled_at.retain(|_, at| *at > now);
        }
        let next = refilled_at.get(id).map_or(now, |at| now.max(*at))
            + Duration::from_secs(1) / rate.get();
        if next > now + BURST {
            return Err(TooFast(rate));
        }
        refilled_at.insert(id.to_owned(), next);
        Ok(())
    }
}
