//! Carries a reply from the task that makes it to its client.
//!
//! The status line waits for the first frame, so that whatever goes wrong before then is an
//! ordinary HTTP error. Dropping the response ends the task, and with it the call to the provider.

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tracing::Instrument;
use wardkey_http::sse;
use wardkey_runtime::Failure;

const QUEUED_WRITES: usize = 8;

enum Message {
    /// The provider has accepted the request, and sent these headers.
    Accepted(HeaderMap),
    Events(String),
    /// An error in two forms: a response for a stream that has not begun, and a last event for a
    /// stream that has.
    Error(Box<Response>, String),
}

/// The sending end of the channel, held by the task that makes the reply.
pub(crate) struct Outlet(mpsc::Sender<Message>);

impl Outlet {
    /// Reports that the provider has accepted the request, and has sent `headers`.
    pub(crate) async fn accept(&self, headers: HeaderMap) -> Result<(), Failure> {
        self.send(Message::Accepted(headers)).await
    }

    /// Sends encoded server-sent events to the client.
    pub(crate) async fn write(&self, events: String) -> Result<(), Failure> {
        self.send(Message::Events(events)).await
    }

    /// Ends the reply with an error: `response` if the stream has not begun, and `event` if it has.
    pub(crate) async fn fail(&self, response: Response, event: String) {
        let _ = self.send(Message::Error(Box::new(response), event)).await;
    }

    async fn send(&self, message: Message) -> Result<(), Failure> {
        let sent = self.0.send_timeout(message, sse::STALL_TIMEOUT).await;
        sent.map_err(|_| {
            Failure::new(
                StatusCode::REQUEST_TIMEOUT,
                "request_timeout",
                "the client stopped reading",
            )
        })
    }
}

/// The receiving end of the channel, held by the response. Dropping it aborts the task.
struct Inlet {
    messages: mpsc::Receiver<Message>,
    task: JoinHandle<()>,
}

impl Drop for Inlet {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Runs `work`, and answers with the stream that it writes.
pub(crate) async fn stream<F: Future<Output = ()> + Send + 'static>(
    work: impl FnOnce(Outlet) -> F,
) -> Response {
    let (sender, messages) = mpsc::channel(QUEUED_WRITES);
    let mut inlet = Inlet {
        messages,
        task: tokio::spawn(work(Outlet(sender)).in_current_span()),
    };
    let mut headers = None;
    let first = loop {
        match timeout(sse::KEEP_ALIVE, inlet.messages.recv()).await {
            Ok(Some(Message::Accepted(given))) => headers = Some(given),
            Ok(Some(Message::Events(events))) => break events,
            Ok(Some(Message::Error(response, _))) => return *response,
            Ok(None) => {
                return Failure::new(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "internal",
                    "the gateway failed",
                )
                .into_response();
            }
            Err(_) if headers.is_some() => break sse::COMMENT.to_owned(),
            Err(_) => {}
        }
    };
    let rest = stream::unfold(inlet, async |mut inlet| {
        let events = match inlet.messages.recv().await? {
            Message::Events(events) | Message::Error(_, events) => events,
            Message::Accepted(_) => String::new(),
        };
        Some((events, inlet))
    });
    (headers.unwrap_or_default(), sse::respond(first, rest)).into_response()
}
