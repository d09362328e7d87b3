//! The calls of a streamed reply, while their pieces arrive.

use wardkey_fields::Parsed;

use crate::{ToolCall, check_count};

#[derive(Default)]
pub(crate) struct Gathering(Vec<Partial>);

struct Partial {
    call: ToolCall,
    pieces: String,
    is_closed: bool,
    is_abandoned: bool,
}

impl Gathering {
    /// Starts a call, and gives its position.
    pub(crate) fn open(&mut self, call: ToolCall) -> Parsed<usize> {
        self.0.push(Partial {
            call,
            pieces: String::new(),
            is_closed: false,
            is_abandoned: false,
        });
        check_count(self.0.len()).map(|()| self.0.len() - 1)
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

    /// Ends a call that the model has given up. Says whether any other is left.
    pub(crate) fn abandon(&mut self, at: usize) -> bool {
        if let Some(partial) = self.0.get_mut(at) {
            (partial.is_closed, partial.is_abandoned) = (true, true);
        }
        self.0.iter().any(|partial| !partial.is_abandoned)
    }

    /// Ends a call with what the provider now says of all of it.
    pub(crate) fn replace(&mut self, at: usize, call: ToolCall) {
        self.close(at, call.arguments.clone());
        if let Some(partial) = self.0.get_mut(at) {
            partial.call = ToolCall {
                position: partial.call.position,
                ..call
            };
        }
    }

    /// Whether some call was never ended and has no pieces. Its arguments are then unknown, not empty.
    pub(crate) fn is_cut(&self) -> bool {
        self.0
            .iter()
            .any(|partial| !partial.is_closed && partial.pieces.is_empty())
    }

    pub(crate) fn finish(&mut self) -> Vec<ToolCall> {
        let whole = |Partial { call, pieces, .. }| {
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
