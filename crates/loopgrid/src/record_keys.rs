//! The keys of the door's records, and the statuses that they are listed by. With the types stored
//! under them, they are part of the database's format.

use wardkey_evidence::{Hash, Timestamp};

use crate::DecisionId;

pub(crate) const PROFILE: &str = "loopgrid/profile";
pub(crate) const TALLY: &str = "loopgrid/tally";
/// The workspace's newest checkpoint.
pub(crate) const CHECKPOINT: &str = "loopgrid/checkpoint";
pub(crate) const DECISIONS: &str = "loopgrid/decision/";
pub(crate) const EXPIRIES: &str = "loopgrid/expiry/";
pub(crate) const BASES: &str = "loopgrid/basis/";
pub(crate) const POLICIES: &str = "loopgrid/policy/";
pub(crate) const JOURNAL: &str = "loopgrid/journal/";

/// The status of a decision that waits for a person.
pub(crate) const WAITING: &str = "loopgrid/waiting";
/// The status of a decision that waits for nobody.
pub(crate) const NOT_WAITING: &str = "loopgrid/decision";
pub(crate) const LIVE_KEY: &str = "loopgrid/key";
pub(crate) const REVOKED_KEY: &str = "loopgrid/revoked";

/// A bound for listings, which sorts after each of the door's record keys.
pub(crate) const END: &str = "loopgrid0";

pub(crate) fn decision(id: &DecisionId) -> String {
    format!("{DECISIONS}{id}")
}

/// The record that locates a decision's event with this number in the chain.
pub(crate) fn slot(id: &DecisionId, number: u32) -> String {
    format!("loopgrid/slot/{id}/{number}")
}

/// What strict mode judges a decision by, until it has its verdict.
pub(crate) fn basis(id: &DecisionId) -> String {
    format!("{BASES}{id}")
}

/// The event that an idempotency key stands for.
pub(crate) fn repeat(tag: &Hash) -> String {
    format!("loopgrid/repeat/{tag:.32}")
}

/// The record of when a payload expires. These keys sort by that time.
pub(crate) fn expiry(at: Timestamp, seq: u64) -> String {
    format!("{EXPIRIES}{:020}/{seq}", at.as_micros())
}

pub(crate) fn policy(id: &str, version: &str) -> String {
    format!(
        "{POLICIES}{}",
        Hash::of_parts(&[Hash::of(id).as_bytes(), version.as_bytes()])
    )
}

/// The active version of a policy.
pub(crate) fn active(id: &str) -> String {
    format!("loopgrid/active/{}", Hash::of(id))
}

pub(crate) fn key(id: &str) -> String {
    format!("loopgrid/key/{id}")
}

/// An entry of the journal. The newest entry sorts first.
pub(crate) fn journal(number: u64) -> String {
    format!("{JOURNAL}{:020}", u64::MAX - number)
}
