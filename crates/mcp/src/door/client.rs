//! Carries messages from the task that serves a request to its client, and tells that task when the
//! client is gone.

use std::future::pending;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use wardkey_fields::Fields;
use wardkey_http::sse;

use super::ProtocolVersion;
use crate::rpc::Note;
use crate::sessions::Presence;

const QUEUED_MESSAGES: usize = 256;

/// A message for the client. The last one also has the HTTP status to use if it is the whole
/// response.
type Outgoing = (Fields, Option<StatusCode>);

/// The sending end of the channel to a client, which the serving task holds.
#[derive(Clone)]
pub(crate) struct Client {
    sender: mpsc::Sender<Outgoing>,
    /// The older revision cancels with a message. The newer one closes the response.
    cancel: Option<watch::Receiver<Presence>>,
}

/// The receiving end of the channel to a client, which becomes the HTTP response.
pub(super) struct Responder(mpsc::Receiver<Outgoing>);

impl Client {
    pub(super) fn new(
        protocol_version: ProtocolVersion,
        cancel: watch::Receiver<Presence>,
    ) -> (Self, Responder) {
        let (sender, responder) = mpsc::channel(QUEUED_MESSAGES);
        (
            Self {
                sender,
                cancel: (protocol_version == ProtocolVersion::Legacy).then_some(cancel),
            },
            Responder(responder),
        )
    }

    /// Whether nobody would read an answer.
    pub(crate) fn has_left(&self) -> bool {
        self.sender.is_closed()
            || self
                .cancel
                .as_ref()
                .is_some_and(|cancel| *cancel.borrow() >= Presence::Left)
    }

    /// Waits until nobody would read an answer.
    pub(crate) async fn left(&self) {
        tokio::select! {
            () = self.sender.closed() => {}
            () = self.wait_for_presence(Presence::Left) => {}
        }
    }

    /// Waits until the client wants its call stopped. In the older revision a lost connection does
    /// not mean that, and a call that has begun is better finished.
    pub(crate) async fn cancelled(&self) {
        self.wait_for_presence(Presence::Cancelled).await;
    }

    /// Waits until the client's presence is `least` or beyond. In the stateless revision, waits
    /// until the response is closed.
    async fn wait_for_presence(&self, least: Presence) {
        let Some(mut cancel) = self.cancel.clone() else {
            return self.sender.closed().await;
        };
        if cancel.wait_for(|said| *said >= least).await.is_err() {
            pending().await
        }
    }

    /// Queues a notification. A client that is slow to read loses it, and so holds up no server.
    pub(super) fn notify(&self, note: &Note) {
        let _ = self.sender.try_send((note.frame(), None));
    }

    /// Sends a request of the server's, ahead of the answer.
    pub(super) async fn ask(&self, request: Fields) {
        let _ = self
            .sender
            .send_timeout((request, None), sse::STALL_TIMEOUT)
            .await;
    }

    pub(super) async fn answer(&self, frame: Fields, status: StatusCode) {
        if !self.has_left() {
            let _ = self
                .sender
                .send_timeout((frame, Some(status)), sse::STALL_TIMEOUT)
                .await;
        }
    }
}

impl Responder {
    /// Responds with one JSON object if the answer comes first and soon, or if `takes_stream` is
    /// false. Otherwise responds with a stream.
    pub(super) async fn respond(mut self, takes_stream: bool) -> Response {
        loop {
            match timeout(sse::KEEP_ALIVE, self.0.recv()).await {
                Ok(Some((frame, Some(status)))) => return (status, json(&frame)).into_response(),
                Ok(Some(_)) | Err(_) if !takes_stream => {}
                first => return self.stream(first.ok().flatten().map(|(frame, _)| frame)),
            }
        }
    }

    /// A stream of `first` and the messages that follow it, up to the answer.
    pub(super) fn stream(self, first: Option<Fields>) -> Response {
        let rest = stream::unfold(Some(self), async |responder| {
            let mut responder = responder?;
            let (frame, final_status) = responder.0.recv().await?;
            Some((event(&frame), final_status.is_none().then_some(responder)))
        });
        sse::respond(
            first
                .as_ref()
                .map_or_else(|| sse::COMMENT.to_owned(), event),
            rest,
        )
    }
}

fn event(frame: &Fields) -> String {
    let mut event = String::new();
    sse::write(frame, false, &mut event);
    event
}

pub(super) fn json(frame: &Fields) -> impl IntoResponse + use<> {
    (
        [(header::CONTENT_TYPE, "application/json")],
        frame.to_json(),
    )
}
