//! What people look up in a ledger. Nothing here decides whether a call may run.
//!
//! Start from [`GateQueries::queries`], which gives the [`Queries`] of a gate.
//!
//! - `queries` defines that entry point. The other modules add its methods.
//! - `inbox` gathers what a reviewer needs to answer a held call.
//! - `index` follows the chain in batches, off any agent's path, and serves searches, runs,
//!   figures, alerts and the history of policies.
//! - `evidence` makes bundles, checkpoints and exports.

mod evidence;
mod inbox;
mod index;
mod queries;

use wardkey_gate::GateError;

pub use evidence::{BundleOptions, Export};
pub use inbox::{Case, Inbox, InboxCounts, Traced};
pub use index::{
    Activation, Alert, AlertKind, Difference, Figures, Found, Period, Replay, Row, RunStep,
    RunSummary, Search, Span,
};
pub use queries::{GateQueries, Queries};

type Result<T> = std::result::Result<T, GateError>;
