//! What governs a whole workspace: its policy, halts, outbox and cosigned checkpoint.

pub(crate) mod cosigned;
pub(crate) mod halts;
pub(crate) mod outbox;
pub(crate) mod policies;
pub(crate) mod rollback;
