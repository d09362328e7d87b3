//! Carries messages from the task that serves a request to its client, and tells that task when the client is gone.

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

/// A message, with the status of a response that consists of it alone if it is the last.
type Outgoing = (Fields, Option<StatusCode>);

/// The task's end.
#[derive(Clone)]
pub(crate) struct Client {
    outlet: mpsc::Sender<Outgoing>,
    /// The older revision cancels with a message. The newer one closes the response.
    cancel: Option<watch::Receiver<Presence>>,
}

/// The response's end.
pub(super) struct Inlet(mpsc::Receiver<Outgoing>);

impl Client {
    pub(super) fn new(
        protocol_version: ProtocolVersion,
        cancel: watch::Receiver<Presence>,
    ) -> (Self, Inlet) {
        let (outlet, inlet) = mpsc::channel(QUEUED_MESSAGES);
        (
            Self {
                outlet,
                cancel: (protocol_version == ProtocolVersion::Legacy).then_some(cancel),
            },
            Inlet(inlet),
        )
    }

    /// Whether nobody would read an answer.
    pub(crate) fn has_left(&self) -> bool {
        self.outlet.is_closed()
            || self
                .cancel
                .as_ref()
                .is_some_and(|cancel| *cancel.borrow() >= Presence::Left)
    }

    /// Returns when that is so.
    pub(crate) async fn left(&self) {
        tokio::select! {
            () = self.outlet.closed() => {}
            () = self.says(Presence::Left) => {}
        }
    }

    /// Returns when the client wants its call stopped. In the older revision a lost connection does not say so,
    /// and a call that has begun is better finished.
    pub(crate) async fn cancelled(&self) {
        self.says(Presence::Cancelled).await;
    }

    async fn says(&self, least: Presence) {
        let Some(mut cancel) = self.cancel.clone() else {
            return self.outlet.closed().await;
        };
        if cancel.wait_for(|said| *said >= least).await.is_err() {
            pending().await
        }
    }

    /// A client that is slow to read loses notifications, and holds up no server.
    pub(super) fn notify(&self, note: &Note) {
        let _ = self.outlet.try_send((note.frame(), None));
    }

    pub(super) async fn answer(&self, frame: Fields, status: StatusCode) {
        if !self.has_left() {
            let _ = self
                .outlet
                .send_timeout((frame, Some(status)), sse::STALL_TIMEOUT)
                .await;
        }
    }
}

impl Inlet {
    /// One JSON object if the answer comes first and soon, or if the client `takes_stream` not. Otherwise a stream.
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
        let rest = stream::unfold(Some(self), async |inlet| {
            let mut inlet = inlet?;
            let (frame, final_status) = inlet.0.recv().await?;
            Some((event(&frame), final_status.is_none().then_some(inlet)))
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
