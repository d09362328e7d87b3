//! Writes one reply to the client. That reply may be made of several replies from the provider.

use axum::http::HeaderMap;
use wardkey_fields::{Fields, fields};
use wardkey_http::sse;
use wardkey_protocols::{Closing, Offer, Piece, Protocol, Reply};
use wardkey_runtime::Events;
use wardkey_runtime::Failure;

use super::outlet::Outlet;
use crate::Result;
use crate::continuity::history::Ids;
use crate::continuity::marks::TextMark;
use crate::request::Request;

const PARAGRAPH_GAP: &str = "\n\n";

/// Writes a reply to its client, streamed or whole, and tracks what has been written.
pub(crate) struct ReplyWriter {
    protocol: Protocol,
    pub(crate) reply: Box<dyn Reply>,
    /// Absent if the reply is not streamed.
    pub(crate) outlet: Option<Outlet>,
    events: Events,
    /// Absent if the reply is not stored under its ids.
    ids: Option<Ids>,
    headers: HeaderMap,
    body: String,
    /// All the text that has been written.
    pub(crate) text: String,
    /// Where the open block starts in `text`, and a frame that can carry more of that block.
    open: Option<(usize, Fields)>,
    /// Whether any piece of the provider's latest reply has been written.
    has_written: bool,
    /// Whether any text of the provider's latest reply has been written.
    has_new_text: bool,
    /// The mark to append to the next block of text.
    pub(crate) unwritten_mark: Option<TextMark>,
    /// The mark that has been written.
    pub(crate) mark: Option<TextMark>,
}

impl ReplyWriter {
    /// Makes a writer for the reply to `request`. It streams once `outlet` is set.
    pub(crate) fn new(request: &Request, offer: Offer, events: Events, ids: Option<Ids>) -> Self {
        Self {
            protocol: request.protocol,
            reply: request
                .protocol
                .reply(&request.body, offer, request.is_streamed),
            outlet: None,
            events,
            ids,
            headers: HeaderMap::new(),
            body: String::new(),
            text: String::new(),
            open: None,
            has_written: false,
            has_new_text: false,
            unwritten_mark: None,
            mark: None,
        }
    }

    /// Takes the headers of the provider's response.
    pub(crate) async fn accept(&mut self, headers: HeaderMap) -> Result<()> {
        match &self.outlet {
            Some(outlet) => outlet.accept(headers).await,
            None => {
                self.headers = headers;
                Ok(())
            }
        }
    }

    /// Forgets the provider's latest reply, unless the client has some of it.
    pub(crate) async fn drop_unsent(&mut self) -> Result<()> {
        if self.has_written {
            Ok(())
        } else {
            self.restart().await
        }
    }

    /// Prepares for another reply from the provider. A stream continues, and a reply that is not
    /// streamed starts again.
    pub(crate) async fn restart(&mut self) -> Result<()> {
        let frames = self.reply.restart().map_err(Failure::unreadable)?;
        self.has_written = false;
        self.has_new_text = false;
        self.open = None;
        if self.outlet.is_none() {
            self.text = String::new();
            self.mark = None;
        }
        self.send(frames).await
    }

    /// Writes `pieces` to the client. A pending mark goes at the end of the first block that has
    /// text.
    pub(crate) async fn write(&mut self, pieces: Vec<Piece>) -> Result<()> {
        let mut frames = Vec::new();
        for mut piece in pieces {
            self.has_written = true;
            match &mut piece {
                Piece::Text(text, carrier) => {
                    if !self.has_new_text && !self.text.is_empty() {
                        text.insert_str(0, PARAGRAPH_GAP);
                    }
                    self.has_new_text = true;
                    if self.open.is_none() && self.unwritten_mark.is_some() {
                        self.open = Some((self.text.len(), carrier.clone()));
                    }
                    self.text.push_str(text);
                }
                Piece::Close(_) => frames.extend(self.write_mark()?),
                Piece::Frame(_) => {}
            }
            frames.extend(self.reply.write(piece).map_err(Failure::unreadable)?);
        }
        self.send(frames).await
    }

    /// Ends the text of the provider's latest reply, in a protocol that has no frame for that.
    pub(crate) async fn end_text(&mut self) -> Result<()> {
        let frames = Vec::from_iter(self.write_mark()?);
        self.send(frames).await
    }

    /// Returns the frames that end the reply, with `notes` as paragraphs after its text.
    pub(crate) async fn close(
        &mut self,
        notes: Vec<String>,
        mut closing: Closing,
    ) -> Result<Vec<Fields>> {
        let gap = if self.text.is_empty() {
            ""
        } else {
            PARAGRAPH_GAP
        };
        closing.note = (!notes.is_empty()).then(|| format!("{gap}{}", notes.join(PARAGRAPH_GAP)));
        self.text.extend(closing.note.clone());
        let mut frames = self.reply.close(closing).map_err(Failure::unreadable)?;
        self.make_ids_unique(&mut frames).await?;
        Ok(frames)
    }

    /// Sends the frames that [`Self::close`] returned.
    pub(crate) async fn finish(&mut self, frames: Vec<Fields>) -> Result<()> {
        self.emit(
            frames,
            if self.protocol == Protocol::Chat {
                "data: [DONE]\n\n"
            } else {
                ""
            },
        )
        .await
    }

    /// The reply as the client has it so far, if a later request can refer to it.
    pub(crate) fn response(&self) -> Result<Option<Fields>> {
        let Some(mut response) = self.reply.delivered() else {
            return Ok(None);
        };
        if let Some(ids) = &self.ids {
            ids.apply(&mut response)?;
        }
        Ok(Some(response))
    }

    /// The frame that ends a stream with `failure`.
    pub(crate) fn error(&mut self, failure: &Failure) -> Fields {
        self.reply.error(failure.detail(true))
    }

    /// The headers and the body of a reply that is not streamed.
    pub(crate) fn take_whole(&mut self) -> (HeaderMap, String) {
        (
            std::mem::take(&mut self.headers),
            std::mem::take(&mut self.body),
        )
    }

    fn write_mark(&mut self) -> Result<Option<Fields>> {
        let Some((start, carrier)) = self.open.take() else {
            return Ok(None);
        };
        let block = self.text.get(start..).unwrap_or_default();
        let Some(mark) = self.unwritten_mark.take_if(|_| !block.trim().is_empty()) else {
            return Ok(None);
        };
        let piece = Piece::Text(self.mark.insert(mark).spell(block), carrier);
        self.reply.write(piece).map_err(Failure::unreadable)
    }

    async fn make_ids_unique(&mut self, frames: &mut [Fields]) -> Result<()> {
        let Some(ids) = &mut self.ids else {
            return Ok(());
        };
        for frame in frames {
            ids.make_unique(frame).await?;
        }
        Ok(())
    }

    async fn send(&mut self, mut frames: Vec<Fields>) -> Result<()> {
        self.make_ids_unique(&mut frames).await?;
        self.emit(frames, "").await
    }

    async fn emit(&mut self, mut frames: Vec<Fields>, sentinel: &str) -> Result<()> {
        // Only the gateway may write the `wardkey` field.
        for frame in &mut frames {
            frame.remove("wardkey");
        }
        // Clients drop Anthropic's pings unread, so a ping cannot carry the events.
        if let Some(carrier) = frames
            .iter_mut()
            .find(|frame| frame.raw("type") != Some("\"ping\""))
        {
            let events = self.events.take();
            carrier.overlay(
                fields! { "wardkey": (!events.is_empty()).then(|| fields! { "events": events }) },
            );
        }
        let Some(outlet) = &self.outlet else {
            self.body.extend(frames.iter().map(Fields::to_json));
            return Ok(());
        };
        let mut events = String::new();
        for frame in &frames {
            sse::write(frame, self.protocol.names_events(), &mut events);
        }
        if events.is_empty() {
            Ok(())
        } else {
            outlet.write(events + sentinel).await
        }
    }
}
