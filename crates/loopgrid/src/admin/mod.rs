//! What a workspace has beside its decisions.

pub(crate) mod checkpoints;
pub(crate) mod journal;
pub(crate) mod keys;
pub(crate) mod policies;
pub(crate) mod profile;
