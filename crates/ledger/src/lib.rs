//! The durable, signed log, and the state kept beside it.
//!
//! A write locks its workspace's chain, runs the caller's function over the current state, and
//! commits what that function appended and stored. The ledger knows no rule: records are opaque
//! JSON, so a database needs only the two traits of `database.rs`.
//!
//! - `ledger` has the handle, [`Ledger`]. `open` makes one from a `location` and a `database_url`.
//! - A write waits in `lanes`, in its workspace's `lane`, where each `requester` has a turn.
//!   `writer` runs the waiting writes as one
//!   batch and commits them together, after `prefetch` has fetched what they expect to read.
//!   `watch` then wakes the tasks that wait for a changed record.
//! - The caller's function gets a `transaction` in a write and a `snapshot` in a read. Both build
//!   on `view`, to which `tree` adds Merkle proofs and `sealed` adds encrypted texts for records.
//! - `sqlite` and `postgres` implement the traits of `database`. `tls` checks PostgreSQL's
//!   certificate.
//! - `secrets` is the file of keys, `keyring` finds the keys in use, and `rotation` changes one.
//! - `timekeeper` keeps the ledger's time steady when the clock jumps.
//! - `copy` backs up, restores and migrates a ledger.
//! - `clock`, `error`, `files` and `workspace` hold the small types and helpers that the rest use.

mod cipher;
mod clock;
mod copy;
mod database;
mod database_url;
mod error;
mod files;
mod key_file;
mod keyring;
mod lane;
mod lanes;
mod ledger;
mod location;
mod open;
mod postgres;
mod prefetch;
mod requester;
mod rotation;
mod sealed;
mod secrets;
mod snapshot;
mod sqlite;
mod timekeeper;
mod tls;
mod transaction;
mod tree;
mod view;
mod watch;
mod workspace;
mod writer;

pub use clock::{Clock, Clocks};
pub use copy::{Restoration, back_up, migrate, restore};
pub use database::Index;
pub use database_url::DatabaseUrl;
pub use error::{LedgerError, OpenError};
pub use files::{create_private_file, lock_folder, replace_private_file};
pub use key_file::{KeyFile, UnlockKey};
pub use ledger::{Ledger, Queued};
pub use location::Location;
pub use prefetch::{Prefetch, Wanted};
pub use requester::{Priority, Requester};
pub use rotation::{KeyKind, Rotation};
pub use sealed::Sealed;
pub use secrets::{Tagger, new_id, random};
pub use snapshot::Snapshot;
pub use transaction::{Appended, Draft, Form, Private, Transaction};
pub use view::View;
pub use watch::Watch;
pub use workspace::Workspace;

/// Locks `mutex`, even if it is poisoned. A panic inside a transaction rolls it back, so what a
/// lock guards is sound afterward.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
