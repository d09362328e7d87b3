//! An action's life, as steps within one ledger write: joining, judging, claiming and settling.
//!
//! `batch` takes each call of a `submission` through these steps:
//! - `request` checks and hashes the call, and then joins or opens its action.
//! - `joining` finds the earlier action that the call asks for again, or repeats.
//! - `authorizer` gathers the facts (from `once`, `totals` and `provenance`, among others), has the
//!   policy judge the call, and claims it. `call_readings` keeps what `provenance` searches.
//! - `answer` and `permit` tell the caller, after the commit, whether the call may run.
//!
//! Every change of an action's state goes through `record`, and `summary` shows that state.
//! `approvals`, `held`, `remembered`, `retries` and `waiting` deal with held calls. `handover` follows a call that
//! reaches the server through a model's client.

pub(crate) mod answer;
pub(crate) mod approvals;
pub(crate) mod authorizer;
pub(crate) mod batch;
pub(crate) mod call_readings;
pub(crate) mod groundwork;
pub(crate) mod handover;
pub(crate) mod held;
pub(crate) mod joining;
pub(crate) mod obstacles;
pub(crate) mod once;
pub(crate) mod permit;
pub(crate) mod provenance;
pub(crate) mod record;
pub(crate) mod remembered;
pub(crate) mod request;
pub(crate) mod retries;
pub(crate) mod submission;
pub(crate) mod summary;
pub(crate) mod totals;
pub(crate) mod waiting;
