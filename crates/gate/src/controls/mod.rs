//! What governs a whole workspace: its policy, its halts and its outbox.

pub(crate) mod cosigned;
pub(crate) mod halts;
pub(crate) mod outbox;
pub(crate) mod policies;
pub(crate) mod rollback;
