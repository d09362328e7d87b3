//! The durable, signed log, and the state kept beside it.
//!
//! A write locks its workspace's chain, runs the caller's function over the current state, and
//! commits what that function appended and stored. The ledger knows no rule: records are opaque
//! JSON, so a database needs only the two traits of `database.rs`.

mod clock;
mod copy;
mod database;
mod database_url;
mod error;
mod files;
mod keyring;
mod lanes;
mod ledger;
mod location;
mod open;
mod postgres;
mod prefetch;
mod rotation;
mod sealed;
mod secrets;
mod snapshot;
mod sqlite;
mod tls;
mod transaction;
mod tree;
mod view;
mod watch;
mod workspace;
mod writer;

pub use clock::Clock;
pub use copy::{Restoration, back_up, migrate, restore};
pub use database::Index;
pub use database_url::DatabaseUrl;
pub use error::{LedgerError, OpenError};
pub use files::{create_private_file, lock_folder, replace_private_file};
pub use ledger::{Ledger, Queued};
pub use location::Location;
pub use prefetch::{Prefetch, Wanted};
pub use rotation::{KeyKind, Rotation};
pub use sealed::Sealed;
pub use secrets::{Tagger, new_id, random};
pub use snapshot::Snapshot;
pub use transaction::{Appended, Draft, Form, Private, Transaction};
pub use view::View;
pub use watch::Watch;
pub use workspace::Workspace;

/// A panic inside a transaction rolls it back, so what a lock guards is sound afterward.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
