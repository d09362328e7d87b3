//! What is kept of each session and run: its owner, labels, usage and stored values.

pub(crate) mod begun_calls;
pub(crate) mod budgets;
pub(crate) mod inputs;
pub(crate) mod owners;
pub(crate) mod runs;
pub(crate) mod session;
pub(crate) mod stores;
pub(crate) mod tags;
pub(crate) mod turn;
pub(crate) mod values;
