//! The durable, signed log, and the state kept beside it.
//!
//! A write locks its workspace's chain, runs the caller's function over the current state, and
//! commits what that function appended and stored. The ledger knows no rule: records are opaque
//! JSON, so a second database needs only the two traits of `database.rs`.

mod database;
mod error;
mod files;
mod ledger;
mod sealed;
mod secrets;
mod snapshot;
mod sqlite;
mod transaction;
mod view;
mod watch;
mod workspace;
mod writer;

pub use database::Index;
pub use error::{LedgerError, OpenError};
pub use files::create_private_file;
pub use ledger::{Clock, Ledger, Queued};
pub use sealed::Sealed;
pub use secrets::{Tagger, new_id, random};
pub use snapshot::Snapshot;
pub use transaction::{Appended, Draft, Form, Private, Transaction};
pub use view::View;
pub use watch::Watch;
pub use workspace::Workspace;
