//! Server-sent events, as the HTML standard defines them.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use tokio::time::timeout;
use wardkey_fields::Fields;

/// The media type of a stream of events.
pub const MEDIA_TYPE: &str = "text/event-stream";
/// How long a response may be silent. Proxies and clients give up on one that is silent for longer.
pub const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// How long a sender waits for a client that has stopped reading.
pub const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The comment that keeps a silent response alive.
pub const COMMENT: &str = ": keep-alive\n\n";

/// One event's name and data.
#[derive(Default)]
pub struct Event {
    /// The event's name, or empty if it has none.
    pub name: String,
    /// The event's lines of data, each with its line end.
    pub data: Vec<u8>,
}

/// Reads events from bytes that may be split anywhere.
#[derive(Default)]
pub struct Reader {
    line: Vec<u8>,
    event: Event,
    /// Whether the last byte was a carriage return. A line feed that comes next then belongs to the
    /// line that has just ended.
    is_after_return: bool,
}

impl Reader {
    /// How many bytes belong to an event that has not ended.
    pub fn pending(&self) -> usize {
        self.line.len() + self.event.data.len()
    }

    /// The events that `bytes` complete.
    pub fn read(&mut self, bytes: &[u8]) -> Vec<Event> {
        let mut events = Vec::new();
        for part in bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            let was_after_return =
                std::mem::replace(&mut self.is_after_return, part.ends_with(b"\r"));
            match part {
                b"\n" if was_after_return => {}
                [line @ .., b'\n' | b'\r'] => {
                    self.line.extend_from_slice(line);
                    if let Some(event) = self.end_line() {
                        events.push(event);
                    }
                }
                _ => self.line.extend_from_slice(part),
            }
        }
        events
    }

    /// Takes in the line that has just ended. A blank line ends the event, which is returned if it
    /// has data.
    fn end_line(&mut self) -> Option<Event> {
        if self.line.is_empty() {
            let event = std::mem::take(&mut self.event);
            if event.data.trim_ascii().is_empty() {
                return None;
            }
            return Some(event);
        }
        let line = self
            .line
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&self.line);
        if let Some(data) = line.strip_prefix(b"data:") {
            self.event.data.extend_from_slice(data);
            self.event.data.push(b'\n');
        } else if let Some(name) = line.strip_prefix(b"event:") {
            self.event.name = String::from_utf8_lossy(name.trim_ascii()).into_owned();
        }
        self.line.clear();
        None
    }
}

/// Appends `frame` to `out` as an event. If `is_named`, the event's name is the frame's `type`, so
/// the two cannot disagree.
pub fn write(frame: &Fields, is_named: bool, out: &mut String) {
    if is_named
        && let Ok(name) = frame.text("type")
        && !name.contains(['\r', '\n'])
    {
        out.extend(["event: ", &name, "\n"]);
    }
    out.push_str("data: ");
    // JSON has line ends only as spacing.
    out.extend(frame.to_json().split(['\r', '\n']));
    out.push_str("\n\n");
}

/// A response that sends `first` and then `events`, with a [`COMMENT`] in each long silence.
/// Dropping the response drops `events`.
pub fn respond(first: String, events: impl Stream<Item = String> + Send + 'static) -> Response {
    let rest = stream::unfold(Box::pin(events), async |mut events| {
        let next = match timeout(KEEP_ALIVE, events.next()).await {
            Ok(next) => next?,
            Err(_) => COMMENT.to_owned(),
        };
        Some((next, events))
    });
    let body = Body::from_stream(stream::iter([first]).chain(rest).map(Ok::<_, Infallible>));
    let headers = [
        (header::CONTENT_TYPE.as_str(), MEDIA_TYPE),
        ("x-accel-buffering", "no"),
    ];
    (headers, body).into_response()
}
