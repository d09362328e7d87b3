//! Gives a user their own values back, where a model writes the placeholders that it was shown for them.
//!
//! Only a value that the user typed is restored, and only where the model wrote its placeholder: one that a processor has just
//! put there stands for something that was to be kept from the client.

use wardkey_fields::Fields;
use wardkey_processors::Vault;
use wardkey_protocols::Piece;

/// Restores them in one reply, however its text is split.
pub(crate) struct OwnValues {
    typed: Vault,
    /// Those of them that the model has written, and the end of its text, in which another may have begun.
    written: Vault,
    unfinished: String,
    /// The end of the text that is on its way out, if a placeholder may have begun there, and its carrier.
    held: Option<(String, Fields)>,
}

impl OwnValues {
    pub(crate) fn new(typed: Vault) -> Self {
        Self {
            typed,
            written: Vault::default(),
            unfinished: String::new(),
            held: None,
        }
    }

    /// Reads a piece as the model wrote it.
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

    /// `pieces`, which have passed the processors, with the values in place. With `is_last`, nothing is held back.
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
                    restored.extend(
                        (!text.is_empty())
                            .then(|| Piece::Text(self.written.restore(&text), carrier)),
                    );
                }
                Piece::Close(_) => restored.extend(self.release().into_iter().chain([piece])),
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
