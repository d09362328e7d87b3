//! The calls of a streamed reply, while their pieces arrive.

use wardkey_fields::Parsed;

use crate::{ToolCall, check_count};

/// The calls of one streamed reply, in the order in which they began.
#[derive(Default)]
pub(crate) struct StreamedCalls(Vec<PartialCall>);

struct PartialCall {
    call: ToolCall,
    pieces: String,
    is_closed: bool,
    is_abandoned: bool,
}

impl StreamedCalls {
    /// Starts a call, and gives its position.
    pub(crate) fn open(&mut self, call: ToolCall) -> Parsed<usize> {
        self.0.push(PartialCall {
            call,
            pieces: String::new(),
            is_closed: false,
            is_abandoned: false,
        });
        check_count(self.0.len())?;
        Ok(self.0.len() - 1)
    }

    pub(crate) fn extend(&mut self, at: usize, piece: &str) {
        if let Some(partial) = self.0.get_mut(at) {
            partial.pieces.push_str(piece);
        }
    }

    /// Ends a call. Unless they are empty, `arguments` replace its pieces.
    pub(crate) fn close(&mut self, at: usize, arguments: String) {
        if let Some(partial) = self.0.get_mut(at) {
            partial.is_closed = true;
            if !arguments.is_empty() {
                partial.pieces = arguments;
            }
        }
    }

    /// Ends a call that the model has given up. Returns whether any call is left that was not given
    /// up.
    pub(crate) fn abandon(&mut self, at: usize) -> bool {
        if let Some(partial) = self.0.get_mut(at) {
            partial.is_closed = true;
            partial.is_abandoned = true;
        }
        self.0.iter().any(|partial| !partial.is_abandoned)
    }

    /// Ends a call, and replaces it with the whole `call` that the provider has now sent.
    pub(crate) fn replace(&mut self, at: usize, call: ToolCall) {
        self.close(at, call.arguments.clone());
        if let Some(partial) = self.0.get_mut(at) {
            partial.call = ToolCall {
                position: partial.call.position,
                ..call
            };
        }
    }

    /// Whether some call was never ended and has no pieces. Its arguments are then unknown, not
    /// empty.
    pub(crate) fn is_cut(&self) -> bool {
        self.0
            .iter()
            .any(|partial| !partial.is_closed && partial.pieces.is_empty())
    }

    /// Takes every call that was not given up, with its arguments joined.
    pub(crate) fn finish(&mut self) -> Vec<ToolCall> {
        let whole = |PartialCall { call, pieces, .. }| {
            if pieces.is_empty() {
                call
            } else {
                ToolCall {
                    arguments: pieces,
                    ..call
                }
            }
        };
        self.0
            .drain(..)
            .filter(|partial| !partial.is_abandoned)
            .map(whole)
            .collect()
    }
}
