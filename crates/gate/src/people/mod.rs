//! What reviewers and other people do: signing in, reviewing, reconciling, halting and undoing.

pub(crate) mod accounts;
pub(crate) mod employees;
pub(crate) mod halts;
pub(crate) mod invitations;
pub(crate) mod labels;
pub(crate) mod playground;
pub(crate) mod review;
pub(crate) mod undo;

use crate::Gate;

/// The gate's operations for people.
#[derive(Clone, Copy)]
pub struct PeopleOperations<'a> {
    gate: &'a Gate,
}

impl Gate {
    /// The operations for people.
    pub fn for_people(&self) -> PeopleOperations<'_> {
        PeopleOperations { gate: self }
    }
}
