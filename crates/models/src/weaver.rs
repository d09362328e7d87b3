//! Passes a reply's text through the filters, and keeps it in order with the frames around it.
//!
//! A client joins a reply's blocks of text, so the filters see them as one text and a match may span
//! two. A block whose last word is held back therefore stays open, with all that follows it, until that
//! word is settled.

use std::collections::VecDeque;

use wardkey_processors::{Filters, Interruption};

use crate::fields::Fields;
use crate::protocol::Piece;

#[derive(Default)]
pub(crate) struct Weaver {
    closed: VecDeque<Closed>,
    /// The block that is still growing: what carries its text, and what the provider has said in it.
    open: Option<(Fields, String)>,
    /// What may go to the client.
    pub(crate) ready: Vec<Piece>,
}

/// A block that the provider has closed.
struct Closed {
    carrier: Fields,
    /// The end of its text, which the filters hold.
    owed: String,
    then: Vec<Piece>,
}

impl Weaver {
    pub(crate) fn take(&mut self, piece: Piece, filters: &mut Filters<'_>) -> Result<(), Interruption> {
        match piece {
            Piece::Text(text, carrier) => {
                let said = self.open.take().map(|(_, said)| said).unwrap_or_default() + &text;
                self.open = Some((carrier, said));
                let released = filters.push(text)?;
                self.place(&released);
            }
            Piece::Close(_) if let Some((carrier, mut said)) = self.open.take() => {
                let held = filters.held().min(said.len());
                let owed = said.split_off(said.ceil_char_boundary(said.len() - held));
                self.closed.push_back(Closed { carrier, owed, then: vec![piece] });
                self.place("");
            }
            _ => self.closed.back_mut().map_or(&mut self.ready, |last| &mut last.then).push(piece),
        }
        Ok(())
    }

    pub(crate) fn finish(&mut self, filters: &mut Filters<'_>) -> Result<(), Interruption> {
        let released = filters.finish(String::new())?;
        self.place(&released);
        self.ready.extend(self.closed.drain(..).flat_map(|block| block.then));
        Ok(())
    }

    /// Gives released text to the blocks that it came from. Where it was changed, that is the first.
    fn place(&mut self, mut text: &str) {
        while let Some(mut block) = self.closed.pop_front() {
            let is_last = self.closed.is_empty() && self.open.is_none();
            let rest = text.strip_prefix(&block.owed).filter(|_| !is_last).unwrap_or_default();
            let own = text.strip_suffix(rest).unwrap_or(text);
            self.ready.extend((!own.is_empty()).then(|| Piece::Text(own.to_owned(), block.carrier.clone())));
            if own.len() < block.owed.len() && block.owed.starts_with(own) {
                block.owed.drain(..own.len());
                return self.closed.push_front(block);
            }
            self.ready.append(&mut block.then);
            text = rest;
        }
        if let Some((carrier, _)) = self.open.as_ref().filter(|_| !text.is_empty()) {
            self.ready.push(Piece::Text(text.to_owned(), carrier.clone()));
        }
    }
}

/// The text of each block of a reply, gathered as its pieces go by.
#[derive(Default)]
pub(crate) struct Blocks {
    pub(crate) texts: Vec<String>,
    is_open: bool,
}

impl Blocks {
    /// Notes a piece. If it is the first of a block's text, gives that block's position.
    pub(crate) fn note(&mut self, piece: &Piece) -> Option<usize> {
        match piece {
            Piece::Text(text, _) => match self.texts.last_mut().filter(|_| self.is_open) {
                Some(last) => last.push_str(text),
                None => {
                    self.texts.push(text.clone());
                    self.is_open = true;
                    return Some(self.texts.len() - 1);
                }
            },
            Piece::Close(_) => self.is_open = false,
            Piece::Frame(_) => {}
        }
        None
    }

    /// `pieces`, with each block's text replaced by the one in `texts`.
    pub(crate) fn rewrite(pieces: Vec<Piece>, texts: &[String]) -> Vec<Piece> {
        let mut blocks = Self::default();
        let rewrite = |piece| match (blocks.note(&piece), piece) {
            (first, Piece::Text(_, carrier)) => Some(Piece::Text(texts.get(first?)?.clone(), carrier)),
            (_, other) => Some(other),
        };
        pieces.into_iter().filter_map(rewrite).collect()
    }
}
