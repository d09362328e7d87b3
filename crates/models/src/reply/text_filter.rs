//! Passes a reply's text through the filters, and keeps it in order with the frames around it.
//!
//! One client shows a reply's blocks of text apart, and another joins them. So each block is filtered to
//! its end, and the filters are told what it follows.

use wardkey_fields::Fields;
use wardkey_processors::{Filters, Interruption};
use wardkey_protocols::Piece;

/// How much of the earlier blocks a match may have begun in.
const TAIL_BYTES: usize = 512;

#[derive(Default)]
pub(crate) struct TextFilterStream {
    /// Whether a block that starts as JSON is gathered and filtered as that, so that it stays valid.
    guards_json: bool,
    /// What carries the text of the block that is still growing.
    open: Option<Fields>,
    /// That text, while it may be JSON.
    gathered: Option<String>,
    /// The end of the text that has passed.
    tail: String,
    /// What may go to the client.
    pub(crate) ready: Vec<Piece>,
}

impl TextFilterStream {
    pub(crate) fn new(guards_json: bool) -> Self {
        Self {
            guards_json,
            ..Self::default()
        }
    }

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
        if let Some(carrier) = self.open.as_ref().filter(|_| !text.is_empty()) {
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
            (first, Piece::Text(_, carrier)) => {
                Some(Piece::Text(texts.get(first?)?.clone(), carrier))
            }
            (_, other) => Some(other),
        };
        pieces.into_iter().filter_map(rewrite).collect()
    }
}
