//! An action's life, as steps within one ledger write: joining, judging, claiming and settling.
//!
//! `batch` takes a submission's calls through `request`, `joining` and `authorizer`. Every change of
//! an action's state goes through `record`.

pub(crate) mod answer;
pub(crate) mod approvals;
pub(crate) mod authorizer;
pub(crate) mod batch;
pub(crate) mod handover;
pub(crate) mod joining;
pub(crate) mod once;
pub(crate) mod permit;
pub(crate) mod provenance;
pub(crate) mod record;
pub(crate) mod request;
pub(crate) mod retries;
pub(crate) mod submission;
pub(crate) mod summary;
pub(crate) mod totals;
pub(crate) mod waiting;
