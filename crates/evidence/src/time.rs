//! Timestamps, and their spelling in events.

use std::fmt;
use std::str::FromStr;

/// An instant in UTC, to the microsecond, from 1970 to the end of the year 9998.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

const SECONDS_PER_DAY: u32 = 24 * 60 * 60;
const MICROS_PER_SECOND: i64 = 1_000_000;
const LATEST: i64 = 253_370_764_799 * MICROS_PER_SECOND;

impl Timestamp {
    /// The instant this many microseconds after 1970, kept within the type's range.
    pub fn from_micros(micros: i64) -> Self {
        Self(micros.clamp(0, LATEST))
    }

    /// Microseconds since 1970.
    pub fn as_micros(self) -> i64 {
        self.0
    }

    /// The instant `seconds` later.
    #[must_use]
    pub fn plus_seconds(self, seconds: u32) -> Self {
        Self::from_micros(self.0 + i64::from(seconds) * MICROS_PER_SECOND)
    }

    /// The instant `days` later.
    #[must_use]
    pub fn plus_days(self, days: u32) -> Self {
        self.plus_seconds(days.saturating_mul(SECONDS_PER_DAY))
    }

    /// The instant `days` earlier.
    #[must_use]
    pub fn minus_days(self, days: u32) -> Self {
        Self::from_micros(
            self.0 - i64::from(days.saturating_mul(SECONDS_PER_DAY)) * MICROS_PER_SECOND,
        )
    }

    /// The instant to the second, for people: `2026-01-02 03:04:05 UTC`.
    pub fn readable(self) -> String {
        self.to_jiff().strftime("%F %T UTC").to_string()
    }

    fn to_jiff(self) -> jiff::Timestamp {
        jiff::Timestamp::from_microsecond(self.0).unwrap_or(jiff::Timestamp::MAX)
    }
}

/// The event format's spelling, which leaves out a zero fraction.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.to_jiff().strftime("%FT%T");
        match self.0 % MICROS_PER_SECOND {
            0 => write!(f, "{seconds}+00:00"),
            fraction => write!(f, "{seconds}.{fraction:06}+00:00"),
        }
    }
}

impl FromStr for Timestamp {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let instant: jiff::Timestamp = text.parse().map_err(|_| "expected an RFC 3339 time")?;
        Ok(Self::from_micros(instant.as_microsecond()))
    }
}

crate::serde_as_text!(Timestamp);
