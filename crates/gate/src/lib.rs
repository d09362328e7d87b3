//! The gate that every door shares. It decides who is calling and what may happen to an action, and
//! it makes sure that a call runs at most once.
//!
//! A step of an action is taken in one ledger write that reads the state, asks the policy crate and
//! records the events. The right to run a tool leaves the gate only as a [`Permit`], after that
//! write is on disk. A [`Runner`] says who runs a call: a host, a model's client or the server.
//!
//! The surface is [`Gate`] (in `gate`), with what any caller may do, and four groups of operations:
//! - [`Gate::for_agents`] (in `agents`): submitting calls, results, budgets and labels.
//! - [`Gate::for_people`] (in `people`): signing in, reviewing, halting and undoing.
//! - [`Gate::for_admins`] (in `admins`): workspaces, keys, policies, pins and erasure.
//! - [`Gate::for_server`] (in `server`): deadlines, retention, rollback checks and the outbox.
//!
//! The folders below that surface hold records, with no import circle between them:
//! - `actions`: an action's life, from proposal to result. It builds on the other three.
//! - `sessions`: each session's owner, labels and values, and each run's usage. It uses the last two.
//! - `controls`: a workspace's policy, halts, outbox and cosigned checkpoint.
//! - `identity`: keys, and the callers that hold them.
//!
//! `record_keys` names the records, and [`stored`] opens some of them to the crate that lists them.

mod action_id;
mod actions;
mod admins;
mod agents;
mod controls;
mod error;
mod gate;
mod identity;
mod limits;
mod notices;
mod people;
mod record_keys;
mod server;
mod sessions;
pub mod stored;

pub use action_id::ActionId;
pub use actions::answer::{Answer, Next};
pub use actions::approvals::{Review, ReviewDecision};
pub use actions::permit::{ClaimToken, Permit};
pub use actions::submission::{Outcome, Runner, Submission};
pub use actions::summary::{ObservationSummary, ReviewSummary, Summary};
pub use admins::AdminOperations;
pub use admins::erasure::Erased;
pub use admins::pins::Change;
pub use agents::AgentOperations;
pub use agents::budgets::Prompt;
pub use agents::dispatch::Conclusion;
pub use agents::end_user::EndUserReview;
pub use agents::held::HeldCalls;
pub use agents::inputs::{Labelled, Recall};
pub use agents::memory::{AgentView, Merge, SessionValue};
pub use agents::model_calls::{ModelCall, ProcessorRun};
pub use agents::released::Reported;
pub use agents::results::ToolResult;
pub use agents::submit::Waiter;
pub use controls::cosigned::Cosigned;
pub use controls::halts::{Halt, is_halted};
pub use controls::outbox::OutboxMessage;
pub use controls::policies::ActivePolicy;
pub use error::GateError;
pub use gate::Gate;
pub use gate::actions::{Filter, MAX_WAIT};
pub use gate::authentication::Token;
pub use identity::caller::Caller;
pub use identity::keys::{Account, Key, Rights, Secret, has_admin};
pub use people::PeopleOperations;
pub use people::accounts::SignInChallenge;
pub use people::employees::{Arrival, Employee};
pub use people::invitations::Invitation;
pub use people::undo::{Reversal, Toolbox};
pub use server::ServerOperations;
pub use server::credentials::{Credential, CredentialSlot};
pub use server::rotation::{reseal, switch_key};
pub use sessions::begun_calls::Destination;
pub use sessions::budgets::{Charge, Reservation};
pub use sessions::turn::Turn;

/// A queued write. It runs in its turn, whether or not anybody waits for it.
pub type Pending<T> = wardkey_ledger::Queued<T, GateError>;

type Result<T> = std::result::Result<T, GateError>;
