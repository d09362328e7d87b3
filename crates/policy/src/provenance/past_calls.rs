//! The calls that a tracer has read, and whether the model gave them a value.
//!
//! That is asked only of a value which turns up in a result, so most pairs of a value and a call
//! are never compared.

use std::cell::OnceCell;

use wardkey_evidence::Json;

use super::echo::{ArgumentPieces, ValuePieces};

/// One call that has been read.
pub(crate) struct PastCall {
    arguments: Json,
    is_write: bool,
    pieces: OnceCell<ArgumentPieces>,
}

impl PastCall {
    pub(crate) fn new(arguments: Json, is_write: bool) -> Self {
        Self {
            arguments,
            is_write,
            pieces: OnceCell::new(),
        }
    }

    /// Whether the tool could have made `value` from the call's arguments.
    pub(crate) fn could_give(&self, value: &ValuePieces) -> bool {
        self.pieces().could_give(value)
    }

    /// Whether the call is a write that could have stored `value`.
    pub(crate) fn could_keep(&self, value: &ValuePieces) -> bool {
        self.is_write && self.pieces().could_keep(value)
    }

    fn pieces(&self) -> &ArgumentPieces {
        self.pieces
            .get_or_init(|| ArgumentPieces::of(&self.arguments))
    }
}

/// A search through a growing list of calls, which tests each call once.
#[derive(Default)]
pub(crate) struct CallSearch {
    tested: usize,
    is_found: bool,
}

impl CallSearch {
    /// Whether one of `calls` passes `test`.
    pub(crate) fn any(&mut self, calls: &[PastCall], test: impl Fn(&PastCall) -> bool) -> bool {
        self.is_found = self.is_found || calls.iter().skip(self.tested).any(test);
        self.tested = calls.len();
        self.is_found
    }
}
