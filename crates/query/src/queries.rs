//! The entry to all queries.

use wardkey_gate::Gate;

/// The queries over one gate's ledger.
#[derive(Clone, Copy)]
pub struct Queries<'a> {
    pub(crate) gate: &'a Gate,
}

/// Gives a [`Gate`] its queries.
pub trait GateQueries {
    /// What people can look up in this gate's ledger.
    fn queries(&self) -> Queries<'_>;
}

impl GateQueries for Gate {
    fn queries(&self) -> Queries<'_> {
        Queries { gate: self }
    }
}
