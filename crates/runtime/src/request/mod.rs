//! One admitted request: what the ledger knows of it, the host of its processors, and the records
//! of its model calls.

pub(crate) mod admission;
pub(crate) mod context;
pub(crate) mod conversation;
pub(crate) mod judge;
pub(crate) mod recorder;
pub(crate) mod screened;
