//! Serves a client that speaks MCP over a pair of pipes, by passing each message to a running
//! server's `/mcp`. The bridge holds the agent's key and no other credential.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use wardkey_fields::Fields;
use wardkey_http::client::{Address, describe};
use wardkey_http::sse;

use crate::door::{BRIDGE_HEADER, new_session_id};
use crate::mirror::{self, Mirrored};
use crate::replies::{ACCEPT_JSON_OR_STREAM, Replies};
use crate::rpc::{self, Error, Message, Note, code, meta};
use crate::{Task, lines, lock};

const MAX_REQUESTS: usize = 1_024;
const QUEUED_MESSAGES: usize = 64;
const RELISTEN_PAUSE: Duration = Duration::from_secs(2);
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait for the listings and greetings that are under way when the input ends.
const LAST_ANSWERS_TIMEOUT: Duration = Duration::from_secs(10);

const GREETINGS: [&str; 3] = ["initialize", "server/discover", "ping"];

struct Bridge {
    address: Address,
    headers: HeaderMap,
    /// The session's id. Each `initialize` begins a new one.
    session: Mutex<HeaderValue>,
    output: mpsc::Sender<Vec<u8>>,
}

/// Runs the bridge until `input` ends. `headers` go with every request to `url`.
pub async fn run(
    url: &str,
    mut headers: HeaderMap,
    input: impl AsyncRead + Unpin,
    mut output: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    headers.insert(BRIDGE_HEADER, HeaderValue::from_static("stdio"));
    let (sender, mut queue) = mpsc::channel(QUEUED_MESSAGES);
    let bridge = Arc::new(Bridge {
        address: Address::new(url).map_err(io::Error::other)?,
        headers,
        session: Mutex::new(new_session_id(&Fields::default())?),
        output: sender,
    });
    let write = async {
        while let Some(message) = queue.recv().await {
            lines::write(&mut output, message).await?;
        }
        Ok(())
    };
    tokio::try_join!(bridge.read(input), write).map(drop)
}

impl Bridge {
    async fn read(self: Arc<Self>, input: impl AsyncRead + Unpin) -> io::Result<()> {
        let mut input = BufReader::new(input);
        // Each request by its id, with whether it can have an effect.
        let mut requests = HashMap::<String, (Task, bool)>::new();
        let mut listener = None;
        while let Some(line) = lines::read(&mut input).await? {
            requests.retain(|_, (task, _)| !task.0.is_finished());
            match Message::parse(&line) {
                Ok(Message::Request { id, .. }) if requests.len() == MAX_REQUESTS => {
                    self.fail(
                        &id,
                        Error::new(code::REFUSED, "too many requests are in progress"),
                    )
                    .await;
                }
                Ok(Message::Request { id, method, params }) => {
                    if method == "initialize" {
                        *lock(&self.session) = new_session_id(&params)?;
                    }
                    let request = self.post(line).headers(headers_for(&method, &params));
                    let task = Task::spawn(Arc::clone(&self).ask(id.clone(), request));
                    let can_have_effect =
                        !method.ends_with("/list") && !GREETINGS.contains(&method.as_str());
                    requests.insert(id.to_string(), (task, can_have_effect));
                }
                Ok(Message::Notification(Note { method, params })) if method == Note::CANCELLED => {
                    let _ = self.post(line).timeout(NOTIFY_TIMEOUT).send().await;
                    requests.remove(
                        &params
                            .or_empty::<Value>("requestId")
                            .unwrap_or_default()
                            .to_string(),
                    );
                }
                Ok(Message::Notification(note)) if note.method == Note::INITIALIZED => {
                    if listener.is_none() {
                        listener = Some(Task::spawn(Arc::clone(&self).listen()));
                    }
                }
                Ok(Message::Response { .. }) => {
                    let _ = self.post(line).timeout(NOTIFY_TIMEOUT).send().await;
                }
                Ok(Message::Notification(_)) => {}
                Err(error) => self.fail(&Value::Null, error).await,
            }
        }
        // The client has left, so none of its calls may be dispatched from now on.
        requests.retain(|_, (_, can_have_effect)| !*can_have_effect);
        let rest =
            futures_util::future::join_all(requests.values_mut().map(|(task, _)| &mut task.0));
        let _ = timeout(LAST_ANSWERS_TIMEOUT, rest).await;
        Ok(())
    }

    /// Sends a request once, with no retry. If no answer comes, the client gets an error.
    async fn ask(self: Arc<Self>, id: Value, request: RequestBuilder) {
        if let Err(cause) = self.exchange(&id, request).await {
            self.fail(&id, Error::new(code::INTERNAL, cause)).await;
        }
    }

    async fn exchange(&self, id: &Value, request: RequestBuilder) -> Result<(), String> {
        let lost = |cause: String| {
            format!("Wardkey gave no answer ({cause}), so a call may or may not have run")
        };
        let response = request.send().await.map_err(|error| {
            if error.is_connect() {
                format!(
                    "Wardkey cannot be reached ({}); start `wardkey serve`, or set WARDKEY_URL",
                    describe(&error)
                )
            } else {
                lost(describe(&error))
            }
        })?;
        let status = response.status();
        let mut replies = Replies::new(response);
        while let Some(bytes) = replies.next().await.map_err(lost)? {
            match Message::parse(&bytes) {
                Ok(Message::Response { reply, .. }) => {
                    let _ = self
                        .output
                        .send(rpc::response(id, &reply).to_json().into_bytes())
                        .await;
                    return Ok(());
                }
                Ok(_) => {
                    let _ = self.output.send(bytes).await;
                }
                Err(_) => {
                    let detail = Fields::parse(&bytes)
                        .and_then(|problem| problem.text("detail"))
                        .unwrap_or_default();
                    return Err(format!("Wardkey answered HTTP {status}. {detail}"));
                }
            }
        }
        Err(lost(format!("HTTP {status}")))
    }

    /// Passes on the server's notifications. The server may restart with other tools, so the client
    /// is told that they have changed whenever the stream is reopened.
    async fn listen(self: Arc<Self>) {
        let mut tools_changed = None;
        loop {
            let request = self
                .address
                .request(Method::GET)
                .headers(self.headers())
                .header(ACCEPT, sse::MEDIA_TYPE);
            if let Ok(response) = request
                .send()
                .await
                .and_then(reqwest::Response::error_for_status)
            {
                let mut replies = Replies::new(response);
                if let Some(bytes) = tools_changed.take() {
                    let _ = self.output.send(bytes).await;
                }
                while let Ok(Some(bytes)) = replies.next().await {
                    let _ = self.output.send(bytes).await;
                }
            }
            tools_changed = Some(
                Note::new(Note::TOOLS_CHANGED, Fields::default())
                    .frame()
                    .to_json()
                    .into_bytes(),
            );
            sleep(RELISTEN_PAUSE).await;
        }
    }

    fn headers(&self) -> HeaderMap {
        let mut headers = self.headers.clone();
        headers.insert(mirror::SESSION, lock(&self.session).clone());
        headers
    }

    fn post(&self, body: Vec<u8>) -> RequestBuilder {
        self.address
            .post()
            .headers(self.headers())
            .header(ACCEPT, ACCEPT_JSON_OR_STREAM)
            .body(body)
    }

    async fn fail(&self, id: &Value, error: Error) {
        let _ = self
            .output
            .send(rpc::response(id, &Err(error)).to_json().into_bytes())
            .await;
    }
}

/// What a stateless request must repeat in headers.
fn headers_for(method: &str, params: &Fields) -> HeaderMap {
    let version = params
        .or_empty::<Fields>("_meta")
        .and_then(|metadata| metadata.get::<String>(meta::VERSION))
        .ok()
        .flatten();
    let Some(version) = version.and_then(|version| HeaderValue::try_from(version).ok()) else {
        return HeaderMap::new();
    };
    let mut headers = Mirrored::standard(method, params).headers();
    headers.insert(mirror::VERSION, version);
    headers
}
