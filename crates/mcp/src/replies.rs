//! The messages in the response to a request over HTTP, which is one JSON object or a stream of
//! events.

use std::collections::VecDeque;

use reqwest::header::CONTENT_TYPE;
use reqwest::{Response, StatusCode};
use wardkey_http::{client, sse};

use crate::MAX_MESSAGE_BYTES;

/// The `Accept` header that takes either one JSON object or a stream of events.
pub(crate) const ACCEPT_JSON_OR_STREAM: &str = "application/json, text/event-stream";

pub(crate) struct Replies {
    /// Absent once the response has ended.
    response: Option<Response>,
    /// Absent if the response is not a stream.
    events: Option<sse::Reader>,
    ready: VecDeque<Vec<u8>>,
}

impl Replies {
    pub(crate) fn new(response: Response) -> Self {
        let kind = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok());
        let is_stream =
            kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with(sse::MEDIA_TYPE));
        Self {
            response: Some(response),
            events: is_stream.then(sse::Reader::default),
            ready: VecDeque::new(),
        }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<Vec<u8>>, String> {
        while self.ready.is_empty() {
            let Some(mut response) = self.response.take() else {
                break;
            };
            let Some(events) = &mut self.events else {
                return Ok(Some(client::body(response, MAX_MESSAGE_BYTES).await?)
                    .filter(|body| !body.is_empty()));
            };
            let Some(chunk) = response
                .chunk()
                .await
                .map_err(|error| client::describe(&error))?
            else {
                break;
            };
            self.ready
                .extend(events.read(&chunk).into_iter().map(|event| event.data));
            if events.pending() > MAX_MESSAGE_BYTES {
                return Err(format!("a message is over {} MiB", MAX_MESSAGE_BYTES >> 20));
            }
            self.response = Some(response);
        }
        Ok(self.ready.pop_front())
    }
}

/// The statuses with which a server refuses a request before acting on it. Any other failure may
/// have had an effect.
pub(crate) const REFUSAL_STATUSES: [StatusCode; 4] = [
    StatusCode::UNAUTHORIZED,
    StatusCode::FORBIDDEN,
    StatusCode::METHOD_NOT_ALLOWED,
    StatusCode::TOO_MANY_REQUESTS,
];
