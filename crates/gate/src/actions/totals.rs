//! Keeps the running totals. They are sums of arguments, so they are stored as values that are
//! encrypted and expire.

use wardkey_evidence::Hash;
use wardkey_ledger::{Tagger, Transaction, View};
use wardkey_policy::Share;

use crate::sessions::values;
use crate::{GateError, Result, record_keys};

/// A window slides in this many steps, so a claim counts for up to one step longer than it must.
const STEPS: u32 = 48;
const MICROS_PER_SECOND: i64 = 1_000_000;
const SECONDS_PER_DAY: u32 = 24 * 60 * 60;

/// The second at which each step ends, and the sum of its claims; the oldest first.
type Steps = Vec<(i64, f64)>;

/// The current sum of the total that `share` belongs to.
pub(crate) fn current(view: &View<'_>, tagger: &Tagger, share: &Share) -> Result<f64> {
    Ok(load(view, &name(tagger, share), share)?
        .into_iter()
        .map(|(_, sum)| sum)
        .fold(0.0, Share::sum))
}

/// Adds a claimed call's `share` to its total.
pub(crate) fn add(tx: &mut Transaction<'_>, tagger: &Tagger, share: &Share) -> Result<()> {
    let name = name(tagger, share);
    let step = share.window_seconds.div_ceil(STEPS);
    let mut steps = load(tx, &name, share)?;
    let now = seconds(tx);
    match steps.last_mut() {
        Some((end, sum)) if now < *end => *sum = Share::sum(*sum, share.amount),
        _ => steps.push((now + i64::from(step), share.amount)),
    }
    let days = (share.window_seconds + step).div_ceil(SECONDS_PER_DAY);
    let text = serde_json::to_string(&steps).map_err(GateError::damaged)?;
    // No session owns a total, so erasing an action does not make room for another.
    values::put(tx, name, &Hash::ZERO, days, &text)
}

/// Loads the steps of a total that are still inside its window.
fn load(view: &View<'_>, name: &str, share: &Share) -> Result<Steps> {
    let mut steps: Steps = values::get_json(view, name)?.unwrap_or_default();
    steps.retain(|(end, _)| seconds(view) < end + i64::from(share.window_seconds));
    Ok(steps)
}

/// The key of the record for the total that a share belongs to.
fn name(tagger: &Tagger, Share { name, key, .. }: &Share) -> String {
    record_keys::session_value(&tagger.tag("total", &[name.as_bytes(), key.as_bytes()]))
}

fn seconds(view: &View<'_>) -> i64 {
    view.now().as_micros() / MICROS_PER_SECOND
}
