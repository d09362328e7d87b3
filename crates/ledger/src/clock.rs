//! The sources of the time, which a caller can replace.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use wardkey_evidence::Timestamp;

/// A source of the time.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> Timestamp + Send + Sync>);

impl Clock {
    /// A clock that asks `now`.
    pub fn new(now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self(Arc::new(now))
    }

    /// The operating system's clock.
    pub fn system() -> Self {
        Self::new(|| {
            let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            Timestamp::from_micros(elapsed.as_micros().try_into().unwrap_or(i64::MAX))
        })
    }

    /// A clock that starts at zero and never jumps. It may stand still while the machine sleeps.
    pub(crate) fn steady() -> Self {
        let began = Instant::now();
        Self::new(move || {
            Timestamp::from_micros(began.elapsed().as_micros().try_into().unwrap_or(i64::MAX))
        })
    }

    /// The time.
    pub fn now(&self) -> Timestamp {
        self.0()
    }
}

/// Clocks to use in place of the database's and the machine's.
#[derive(Clone)]
pub struct Clocks {
    /// The time of day, which may jump.
    pub wall: Clock,
    /// A clock of which only the differences count.
    pub steady: Clock,
}

/// A clock that is always right.
impl From<Clock> for Clocks {
    fn from(clock: Clock) -> Self {
        Self {
            wall: clock.clone(),
            steady: clock,
        }
    }
}
