//! The gate that every door shares: who is calling, and what may happen to an action.
//!
//! Each operation is one ledger write that reads the state, asks the policy crate, and records the
//! steps. The right to run a tool leaves it only as a [`Permit`], after that write is on disk.

mod accounts;
mod answer;
mod budgets;
mod caller;
mod claim;
mod cosigned;
mod court;
mod dispatch;
mod dossier;
mod error;
mod evidence;
mod gate;
mod halts;
mod handover;
mod id;
mod inbox;
mod index;
mod inputs;
mod joining;
mod keys;
mod limits;
mod memory;
mod model;
mod names;
mod notice;
mod once;
mod outbox;
mod pins;
mod policies;
mod provenance;
mod query;
mod release;
mod request;
mod retries;
mod review;
mod rollback;
mod rotation;
mod runs;
mod sessions;
mod settle;
mod stores;
mod submit;
mod summary;
mod tags;
mod totals;
mod turn;
mod undo;
mod upkeep;
mod waiting;
mod workspaces;

pub use accounts::{Account, Invitation, SignInChallenge};
pub use answer::{Answer, Next};
pub use budgets::{Charge, Prompt, Reservation};
pub use caller::Caller;
pub use claim::{ClaimToken, Permit};
pub use cosigned::Cosigned;
pub use dispatch::Conclusion;
pub use error::GateError;
pub use evidence::{BundleOptions, Export};
pub use gate::Gate;
pub use halts::{Halt, is_halted};
pub use id::ActionId;
pub use inbox::{Case, Inbox, InboxCounts, Traced};
pub use index::{
    Activation, Alert, AlertKind, Difference, Figures, Found, Period, Replay, Row, RunStep,
    RunSummary, Search, Span,
};
pub use inputs::{Labelled, Recall};
pub use keys::{Key, Secret};
pub use memory::{Memory, Merge, SessionValue};
pub use model::ModelCall;
pub use outbox::OutboxMessage;
pub use pins::Change;
pub use policies::ActivePolicy;
pub use query::{Filter, MAX_WAIT, Page};
pub use release::Reported;
pub use review::{Review, ReviewDecision};
pub use rotation::{reseal, switch_key};
pub use settle::ToolResult;
pub use submit::{Outcome, Runner, Submission, Waiter};
pub use summary::{ObservationSummary, ReviewSummary, Summary};
pub use turn::Turn;
pub use undo::{Reversal, Toolbox};
pub use workspaces::has_admin;

/// A write that runs in its turn, whether or not anybody waits for it.
pub type Pending<T> = wardkey_ledger::Queued<T, GateError>;

type Result<T> = std::result::Result<T, GateError>;
