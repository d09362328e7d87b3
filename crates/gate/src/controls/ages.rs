//! How old a payload or a stored value surely is. An erasure cannot be taken back, so it does not rest on the clock
//! alone.
//!
//! A gap is a time that no process saw pass: the server was down or paused, or the clock jumped. A
//! gap counts toward an age once the clock has stood by it for a day. A very long one never does.

use serde::{Deserialize, Serialize};
use wardkey_evidence::Timestamp;
use wardkey_ledger::{Transaction, View};

use crate::{Result, record_keys};

const PROBATION_DAYS: u32 = 1;
const MAX_COUNTED_GAP_DAYS: u32 = 35;
/// How often the record is written while a process runs.
const RENEWAL_SECONDS: u32 = 60 * 60;

/// The record of the gaps that do not count.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Ages {
    /// When a process last wrote the record.
    seen_at: Timestamp,
    /// The start and the end of each gap.
    gaps: Vec<(Timestamp, Timestamp)>,
    #[serde(skip)]
    pub(crate) needs_saving: bool,
}

impl Ages {
    /// Loads the record, and brings it up to date.
    pub(crate) fn load(view: &View<'_>) -> Result<Self> {
        let now = view.now();
        let Some(mut ages) = view.get::<Self>(record_keys::AGES)? else {
            return Ok(Self {
                seen_at: now,
                gaps: Vec::new(),
                needs_saving: true,
            });
        };
        let renewal = ages.seen_at.plus_seconds(RENEWAL_SECONDS);
        if renewal < view.witnessed_since() {
            ages.gaps.push((ages.seen_at, view.witnessed_since()));
        }
        ages.gaps.retain(|(start, end)| {
            now < end.plus_days(PROBATION_DAYS) || start.plus_days(MAX_COUNTED_GAP_DAYS) < *end
        });
        ages.needs_saving = renewal < now;
        ages.seen_at = now;
        Ok(ages)
    }

    pub(crate) fn save(&self, tx: &mut Transaction<'_>) -> Result<()> {
        Ok(tx.put(record_keys::AGES.to_owned(), self)?)
    }

    /// Whether what is dated `then` is surely `days` old.
    pub(crate) fn is_as_old_as(&self, view: &View<'_>, then: Timestamp, days: u32) -> bool {
        let after_then = |(start, end): &(Timestamp, Timestamp)| {
            (end.as_micros() - then.max(*start).as_micros()).max(0)
        };
        let uncounted: i64 = self.gaps.iter().map(after_then).sum();
        let due = then.plus_days(days);
        // What is dated after the clock has only the ledger's time to go by.
        let clock_agrees = due <= view.clock() || then > view.clock();
        due.as_micros() + uncounted <= view.now().as_micros() && clock_agrees
    }
}
