//! What people look up in a ledger. Nothing here decides whether a call may run.
//!
//! Start from [`GateQueries::queries`], which gives the [`Queries`] of a gate.
//!
//! - `queries` defines that entry point. The other modules add its methods.
//! - `inbox` gathers what a reviewer needs to answer a held call.
//! - `index` follows the chain in batches, off any agent's path, and serves searches, runs,
//!   figures, alerts and history. `times` reads the bounds of a question.
//! - `evidence` makes an action's bundle, checkpoints and exports. `answer` makes the bundle for a
//!   question, and `spreadsheet` its CSV.
//! - `erasure` finds all that is held of an end user or a session, and has the gate erase it.
//! - `drafts` tries a policy on past actions, and `integrity` checks the stored chain.

mod answer;
mod drafts;
mod erasure;
mod evidence;
mod inbox;
mod index;
mod integrity;
mod queries;
mod spreadsheet;
mod times;

use wardkey_gate::GateError;

pub use answer::AnswerOptions;
pub use drafts::{Difference, Replay};
pub use erasure::Erasable;
pub use evidence::{BundleOptions, Export};
pub use inbox::{Case, Inbox, InboxCounts, Traced};
pub use index::{
    Activation, Alert, AlertKind, Change, ChangeKind, Figures, Found, FoundRuns, Holds,
    MAX_INDEXED_VALUES, Period, Row, RunSearch, RunStep, RunSummary, Search, Span,
};
pub use integrity::{ChainCheck, Health};
pub use queries::{GateQueries, Queries};
pub use spreadsheet::spreadsheet;
pub use times::{end_of, time_bounds};
pub use wardkey_verify::Question;

type Result<T> = std::result::Result<T, GateError>;
