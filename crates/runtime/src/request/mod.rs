//! One admitted request: what the ledger knows of it, its processors' host, and its model calls' records.

pub(crate) mod admission;
pub(crate) mod context;
pub(crate) mod conversation;
pub(crate) mod judge;
pub(crate) mod recorder;
pub(crate) mod screened;
