//! What the client has been sent of a reply.

use axum::http::HeaderMap;
use wardkey_wire::{Fields, fields, sse};

use crate::desk::Desk;
use crate::history::History;
use crate::outlet::Outlet;
use crate::protocol::{Closing, Piece, Protocol, Reply};
use crate::request::Request;
use crate::{Failure, Result};

pub(crate) struct Delivering<'a> {
    desk: &'a Desk,
    request: &'a Request,
    /// Absent once the reply is kept for later references.
    history: Option<&'a History>,
    /// Absent if the reply is not streamed.
    outlet: Option<&'a Outlet>,
    pub(crate) reply: Box<dyn Reply>,
    headers: HeaderMap,
    body: String,
    has_written: bool,
    has_text: bool,
}

impl<'a> Delivering<'a> {
    pub(crate) fn new(
        desk: &'a Desk,
        request: &'a Request,
        history: &'a History,
        outlet: Option<&'a Outlet>,
    ) -> Self {
        Self {
            desk,
            request,
            history: Some(history),
            outlet,
            reply: request.protocol.reply(&request.body, request.is_streamed),
            headers: HeaderMap::new(),
            body: String::new(),
            has_written: false,
            has_text: false,
        }
    }

    /// Takes the headers of the provider's response.
    pub(crate) async fn accept(&mut self, headers: HeaderMap) -> Result<()> {
        match self.outlet {
            Some(outlet) => return outlet.accept(headers).await,
            None => self.headers = headers,
        }
        Ok(())
    }

    /// Forgets what the provider has said, unless the client has some of it.
    pub(crate) fn drop_unsent(&mut self) {
        if !self.has_written {
            self.reply = self.request.protocol.reply(&self.request.body, self.request.is_streamed);
        }
    }

    pub(crate) async fn write(&mut self, pieces: Vec<Piece>) -> Result<()> {
        let mut frames = Vec::new();
        for piece in pieces {
            self.has_written = true;
            self.has_text |= matches!(piece, Piece::Text(..));
            frames.extend(self.reply.write(piece).map_err(Failure::unreadable)?);
        }
        self.send(frames, "").await
    }

    /// Ends the reply, with `notes` as paragraphs after its text.
    pub(crate) async fn close(&mut self, notes: Vec<String>, mut closing: Closing) -> Result<()> {
        let gap = if self.has_text { "\n\n" } else { "" };
        closing.note = (!notes.is_empty()).then(|| format!("{gap}{}", notes.join("\n\n")));
        let frames = self.reply.close(closing).map_err(Failure::unreadable)?;
        // The client may refer to the reply as soon as it has it.
        let memos = self.memos();
        self.desk.remember(memos).await?;
        self.send(frames, if self.request.protocol == Protocol::Chat { "data: [DONE]\n\n" } else { "" }).await
    }

    pub(crate) fn error(&mut self, failure: &Failure) -> Fields {
        self.reply.error(failure.detail(true))
    }

    /// The headers and the body of a reply that is not streamed.
    pub(crate) fn into_whole(mut self) -> (HeaderMap, String) {
        (std::mem::take(&mut self.headers), std::mem::take(&mut self.body))
    }

    async fn send(&mut self, mut frames: Vec<Fields>, sentinel: &str) -> Result<()> {
        // Only the gateway speaks in this field.
        frames.iter_mut().for_each(|frame| frame.remove("wardkey"));
        // Clients drop Anthropic's pings unread.
        if let Some(carrier) = frames.iter_mut().find(|frame| frame.raw("type") != Some("\"ping\"")) {
            let events = self.desk.take_events();
            carrier
                .overlay(fields! { "wardkey": (!events.is_empty()).then(|| fields! { "events": events }) });
        }
        let Some(outlet) = self.outlet else {
            self.body.extend(frames.iter().map(Fields::to_json));
            return Ok(());
        };
        let mut events = String::new();
        frames.iter().for_each(|frame| sse::write(frame, self.request.protocol.names_events(), &mut events));
        if events.is_empty() { Ok(()) } else { outlet.write(events + sentinel).await }
    }

    fn memos(&mut self) -> Vec<wardkey_gate::Memo> {
        let kept = self.history.take().zip(self.reply.delivered());
        kept.map(|(history, response)| history.memos(self.desk.admission.turn.session(), &response))
            .unwrap_or_default()
    }
}

/// A client that got half of a stream may still refer to that half.
impl Drop for Delivering<'_> {
    fn drop(&mut self) {
        let memos = self.memos();
        if let Err(error) = self.desk.queue_memos(memos) {
            tracing::error!(%error, "a reply was not kept for later references");
        }
    }
}
