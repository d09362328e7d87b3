//! What admins do: managing workspaces, keys, policies and pins, and erasing.

pub(crate) mod erasure;
pub(crate) mod keys;
pub(crate) mod pins;
pub(crate) mod policies;
pub(crate) mod workspaces;

use crate::Gate;

/// The gate's operations for admins.
#[derive(Clone, Copy)]
pub struct AdminOperations<'a> {
    gate: &'a Gate,
}

impl Gate {
    /// The operations for admins.
    pub fn for_admins(&self) -> AdminOperations<'_> {
        AdminOperations { gate: self }
    }
}
