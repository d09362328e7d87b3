//! What governs a whole workspace: its policy, halts, outbox, cosigned checkpoint and the gaps in its
//! time.

pub(crate) mod ages;
pub(crate) mod cosigned;
pub(crate) mod halts;
pub(crate) mod outbox;
pub(crate) mod policies;
pub(crate) mod rollback;
