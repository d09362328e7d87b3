//! Restores a user's own values in a reply, where the model writes their placeholders.
//!
//! Only a value that the user typed is restored, and only if the model wrote its placeholder. A
//! placeholder that an output processor put there stands for something that the client must not
//! get.

use wardkey_fields::Fields;
use wardkey_processors::Vault;
use wardkey_protocols::Piece;

/// Restores the user's values in one reply, however its text is split into pieces.
pub(crate) struct OwnValues {
    /// The values that the user typed.
    typed: Vault,
    /// The typed values whose placeholders the model has written.
    written: Vault,
    /// The end of the model's text, in which another placeholder may have begun.
    unfinished: String,
    /// The end of the outgoing text, held back because a placeholder may have begun there, and the
    /// frame that carries it.
    held: Option<(String, Fields)>,
}

impl OwnValues {
    /// Starts a reply in which the values in `typed` may be restored.
    pub(crate) fn new(typed: Vault) -> Self {
        Self {
            typed,
            written: Vault::default(),
            unfinished: String::new(),
            held: None,
        }
    }

    /// Notes the placeholders in a piece as the model wrote it, before any processor.
    pub(crate) fn note(&mut self, piece: &Piece) {
        if let Piece::Text(text, _) = piece
            && !self.typed.is_empty()
        {
            self.unfinished.push_str(text);
            self.written.extend(self.typed.for_text(&self.unfinished));
            self.unfinished
                .drain(..Vault::unfinished_at(&self.unfinished));
        }
    }

    /// Restores the values in `pieces`, which have passed the processors. With `is_last`, nothing
    /// is held back.
    pub(crate) fn restore(&mut self, pieces: Vec<Piece>, is_last: bool) -> Vec<Piece> {
        if self.typed.is_empty() {
            return pieces;
        }
        let mut restored = Vec::new();
        for piece in pieces {
            match piece {
                Piece::Text(text, carrier) => {
                    let mut text =
                        self.held.take().map(|(held, _)| held).unwrap_or_default() + &text;
                    let end = text.split_off(Vault::unfinished_at(&text));
                    self.held = (!end.is_empty()).then(|| (end, carrier.clone()));
                    if !text.is_empty() {
                        restored.push(Piece::Text(self.written.restore(&text), carrier));
                    }
                }
                Piece::Close(_) => {
                    restored.extend(self.release());
                    restored.push(piece);
                }
                Piece::Frame(_) => restored.push(piece),
            }
        }
        if is_last {
            restored.extend(self.release());
        }
        restored
    }

    fn release(&mut self) -> Option<Piece> {
        self.held
            .take()
            .map(|(text, carrier)| Piece::Text(text, carrier))
    }
}
