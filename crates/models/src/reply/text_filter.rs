//! Passes a reply's text through the filters, and keeps it in order with the frames around it.
//!
//! Some clients show a reply's blocks of text apart, and others join them. So each block is
//! filtered to its end, and the filters are also told which text came before it.

use wardkey_fields::Fields;
use wardkey_processors::{Filters, Interruption};
use wardkey_protocols::Piece;

/// How much of the earlier blocks a match may have begun in.
const TAIL_BYTES: usize = 512;

/// Filters the text of one reply as its pieces arrive.
#[derive(Default)]
pub(crate) struct TextFilterStream {
    /// Whether a block that starts as JSON is gathered and filtered whole, so that it stays valid.
    guards_json: bool,
    /// The frame that carries the text of the open block.
    open: Option<Fields>,
    /// The open block's text, gathered for as long as it may be JSON.
    gathered: Option<String>,
    /// The end of the text that has passed the filters.
    tail: String,
    /// The pieces that may go to the client.
    pub(crate) ready: Vec<Piece>,
}

impl TextFilterStream {
    /// Makes a stream. With `guards_json`, a block of JSON is filtered whole.
    pub(crate) fn new(guards_json: bool) -> Self {
        Self {
            guards_json,
            ..Self::default()
        }
    }

    /// Filters `piece`, and adds what passes to `ready`.
    pub(crate) fn take(
        &mut self,
        piece: Piece,
        filters: &mut Filters<'_>,
    ) -> Result<(), Interruption> {
        match piece {
            Piece::Text(text, carrier) => return self.grow(text, carrier, filters),
            Piece::Close(_) if self.open.is_some() => self.finish(filters)?,
            Piece::Close(_) | Piece::Frame(_) => {}
        }
        self.ready.push(piece);
        Ok(())
    }

    /// Ends the open block.
    pub(crate) fn finish(&mut self, filters: &mut Filters<'_>) -> Result<(), Interruption> {
        let rest = match self.gathered.take() {
            Some(json) => filters.finish_json(json)?,
            None => filters.finish(String::new())?,
        };
        self.release(rest);
        self.open = None;
        Ok(())
    }

    fn grow(
        &mut self,
        mut text: String,
        carrier: Fields,
        filters: &mut Filters<'_>,
    ) -> Result<(), Interruption> {
        // Anthropic marks text that its client has had before, and no frame can carry both kinds.
        if self
            .open
            .as_ref()
            .is_some_and(|open| open.raw("replayed") != carrier.raw("replayed"))
        {
            self.finish(filters)?;
        }
        if self.open.replace(carrier).is_none() {
            self.gathered = self.guards_json.then(String::new);
            filters.follow(&self.tail);
        }
        if let Some(mut gathered) = self.gathered.take() {
            gathered.push_str(&text);
            if matches!(gathered.trim_start().chars().next(), None | Some('{' | '[')) {
                self.gathered = Some(gathered);
                return Ok(());
            }
            text = gathered;
        }
        let released = filters.push(text)?;
        self.release(released);
        Ok(())
    }

    fn release(&mut self, text: String) {
        if !text.is_empty()
            && let Some(carrier) = &self.open
        {
            self.tail.push_str(&text);
            self.tail.drain(
                ..self
                    .tail
                    .ceil_char_boundary(self.tail.len().saturating_sub(TAIL_BYTES)),
            );
            self.ready.push(Piece::Text(text, carrier.clone()));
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
    /// Notes a piece. If the piece starts a block's text, returns that block's position.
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

    /// Returns `pieces` with each block's text replaced by the matching entry of `texts`.
    pub(crate) fn rewrite(pieces: Vec<Piece>, texts: &[String]) -> Vec<Piece> {
        let mut blocks = Self::default();
        let rewrite = |piece| match (blocks.note(&piece), piece) {
            (first, Piece::Text(_, carrier)) => {
                Some(Piece::Text(texts.get(first?)?.clone(), carrier))
            }
            (_, other) => Some(other),
        };
        pieces.into_iter().filter_map(rewrite).collect()
    }
}
