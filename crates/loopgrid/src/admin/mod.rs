//! What a workspace has beside its decisions: checkpoints, a journal, keys, policies and a profile.

pub(crate) mod checkpoints;
pub(crate) mod journal;
pub(crate) mod keys;
pub(crate) mod policies;
pub(crate) mod profile;
