//! Treats a reply that is not streamed as a stream of one frame, so that streamed and whole replies
//! take the same path.

use wardkey_fields::{Fields, Parsed, fields};

use crate::{Closing, Dialect, End, FrameContents, Offer, Piece, Reply, ToolCall};

pub(crate) struct Whole {
    dialect: &'static dyn Dialect,
    offer: Offer,
    model: String,
    body: Option<Fields>,
    end: Option<End>,
    /// The texts that have been written in full.
    texts: Vec<String>,
    /// The text that is being written.
    text: String,
    delivered: Option<Fields>,
}

impl Whole {
    pub(crate) fn new(dialect: &'static dyn Dialect, offer: Offer, model: String) -> Self {
        Self {
            dialect,
            offer,
            model,
            body: None,
            end: None,
            texts: Vec::new(),
            text: String::new(),
            delivered: None,
        }
    }
}

impl Reply for Whole {
    fn read(&mut self, body: Fields, taken: &mut FrameContents) -> Parsed<()> {
        if let Ok(Some(error)) = body.get::<Fields>("error") {
            taken.error = Some(fields! { "type": "error", "error": error });
            return Ok(());
        }
        let (texts, end) = self
            .dialect
            .read_whole(&body, &self.offer, &mut taken.outside)?;
        for text in texts {
            taken.text(text, Fields::default());
            taken.pieces.push(Piece::Close(Fields::default()));
        }
        taken.generated_bytes += end
            .calls
            .iter()
            .map(|call| call.arguments.len())
            .sum::<usize>();
        self.body = Some(body);
        self.end = Some(end);
        Ok(())
    }

    fn end(&mut self, _: bool) -> Parsed<Option<End>> {
        Ok(self.end.take())
    }

    fn write(&mut self, piece: Piece) -> Parsed<Option<Fields>> {
        match piece {
            Piece::Text(text, _) => self.text.push_str(&text),
            Piece::Close(_) => self.texts.push(std::mem::take(&mut self.text)),
            Piece::Frame(_) => {}
        }
        Ok(None)
    }

    fn turn(&self, calls: Vec<ToolCall>) -> Parsed<Vec<Fields>> {
        let Some(mut body) = self.body.clone() else {
            return Ok(Vec::new());
        };
        let closing = Closing {
            calls: calls.into_iter().map(Some).collect(),
            ..Closing::default()
        };
        self.dialect
            .write_whole(&mut body, &self.offer, self.texts.clone(), closing)?;
        self.dialect.entries(&body)
    }

    fn restart(&mut self) -> Parsed<Vec<Fields>> {
        *self = Self::new(
            self.dialect,
            std::mem::take(&mut self.offer),
            std::mem::take(&mut self.model),
        );
        Ok(Vec::new())
    }

    fn close(&mut self, closing: Closing) -> Parsed<Vec<Fields>> {
        let mut body = self
            .body
            .take()
            .unwrap_or_else(|| self.dialect.blank(&self.model));
        self.dialect.write_whole(
            &mut body,
            &self.offer,
            std::mem::take(&mut self.texts),
            closing,
        )?;
        self.delivered = body.has("output").then(|| body.clone());
        Ok(vec![body])
    }

    fn delivered(&self) -> Option<Fields> {
        self.delivered.clone()
    }
}
