//! A server that answers with the bytes that a test gives it, and well-formed replies to give it.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::{CHAT, MESSAGES};
use crate::harness::token;

pub(crate) struct Provider {
    pub(crate) url: String,
    shared: Arc<Shared>,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Default)]
struct Shared {
    script: Mutex<VecDeque<Scripted>>,
    requests: Mutex<Vec<Request>>,
    open: Arc<AtomicUsize>,
}

#[derive(Clone)]
pub(crate) struct Request {
    /// With its query.
    pub(crate) path: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: String,
}

#[derive(Default)]
pub(crate) struct Scripted {
    pub(crate) status: Option<u16>,
    pub(crate) body: String,
    /// The body is followed by silence, and not by its end.
    pub(crate) hangs: bool,
}

impl Provider {
    pub(crate) fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let (listener, shared) = (
            runtime
                .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
                .unwrap(),
            Arc::default(),
        );
        let url = format!("http://{}", listener.local_addr().unwrap());
        let router = axum::Router::new()
            .fallback(answer)
            .with_state(Arc::clone(&shared));
        runtime.spawn(axum::serve(listener, router).into_future());
        Self {
            url,
            shared,
            _runtime: runtime,
        }
    }

    pub(crate) fn script(&self, scripted: Scripted) {
        self.shared.script.lock().unwrap().push_back(scripted);
    }

    pub(crate) fn says(&self, body: impl ToString) {
        self.script(Scripted {
            body: body.to_string(),
            ..Scripted::default()
        });
    }

    /// Drops the replies that were not asked for.
    pub(crate) fn replace_script(&self, bodies: impl IntoIterator<Item = String>) {
        self.shared.script.lock().unwrap().clear();
        bodies.into_iter().for_each(|body| self.says(body));
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().unwrap().clone()
    }

    pub(crate) fn last(&self) -> Value {
        serde_json::from_str(&self.shared.requests.lock().unwrap().last().unwrap().body).unwrap()
    }

    /// How many responses have not ended.
    pub(crate) fn open(&self) -> usize {
        self.shared.open.load(Ordering::SeqCst)
    }
}

struct Open(Arc<AtomicUsize>);

impl Drop for Open {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> impl IntoResponse {
    shared.open.fetch_add(1, Ordering::SeqCst);
    let open = Open(Arc::clone(&shared.open));
    shared.requests.lock().unwrap().push(Request {
        path: uri.to_string(),
        headers,
        body,
    });
    let unscripted = Scripted {
        status: Some(599),
        ..Scripted::default()
    };
    let Scripted {
        status,
        body,
        hangs,
    } = shared
        .script
        .lock()
        .unwrap()
        .pop_front()
        .unwrap_or(unscripted);
    // Parts of a size that splits lines and characters.
    let parts = Vec::from_iter(body.as_bytes().chunks(61).map(Bytes::copy_from_slice));
    let parts = stream::iter(parts)
        .chain(stream::pending().take(usize::from(hangs)))
        .map(move |part| {
            let _ = &open;
            Ok::<_, Infallible>(part)
        });
    let headers = [
        ("retry-after", "7"),
        ("set-cookie", "a=b"),
        ("location", "/elsewhere"),
    ];
    (
        StatusCode::from_u16(status.unwrap_or(200)).unwrap(),
        headers,
        Body::from_stream(parts),
    )
}

pub(super) fn sse(frames: &[Value]) -> String {
    frames
        .iter()
        .map(|frame| format!("data: {frame}\n\n"))
        .collect()
}

pub(super) fn chunk(delta: Value, finish_reason: Option<&str>) -> Value {
    json!({ "id": "c", "choices": [{ "index": 0, "delta": delta, "finish_reason": finish_reason }] })
}

/// A reply with these blocks of text and these calls. It uses 10 tokens of input and 5 of output.
pub(crate) fn reply(path: &str, stream: bool, texts: &[&str], calls: &[(String, Value)]) -> String {
    let (whole, frames) = match path {
        CHAT => chat(texts, calls),
        MESSAGES => message(texts, calls),
        _ => response(texts, calls),
    };
    if stream {
        sse(&frames)
    } else {
        whole.to_string()
    }
}

fn parts(text: &str) -> Vec<String> {
    Vec::from_iter(text.chars())
        .chunks(3)
        .map(String::from_iter)
        .collect()
}

fn chat(texts: &[&str], calls: &[(String, Value)]) -> (Value, Vec<Value>) {
    let (reason, usage) = (
        if calls.is_empty() {
            "stop"
        } else {
            "tool_calls"
        },
        json!({ "prompt_tokens": 10, "completion_tokens": 5 }),
    );
    let mut message = json!({ "role": "assistant", "content": texts.concat(), "tool_calls": [] });
    let mut frames = vec![chunk(json!({ "role": "assistant", "content": "" }), None)];
    frames.extend(
        parts(&texts.concat())
            .iter()
            .map(|part| chunk(json!({ "content": part }), None)),
    );
    for (index, (name, arguments)) in calls.iter().enumerate() {
        let (id, arguments) = (token(), arguments.to_string());
        let piece = |piece: Value| chunk(json!({ "tool_calls": [piece] }), None);
        frames.push(piece(
            json!({ "index": index, "id": id, "type": "function", "function": { "name": name } }),
        ));
        frames.extend(
            parts(&arguments)
                .iter()
                .map(|part| piece(json!({ "index": index, "function": { "arguments": part } }))),
        );
        let call = json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } });
        message["tool_calls"].as_array_mut().unwrap().push(call);
    }
    frames.extend([
        chunk(json!({}), Some(reason)),
        json!({ "choices": [], "usage": usage }),
    ]);
    (
        json!({ "choices": [{ "index": 0, "message": message, "finish_reason": reason }], "usage": usage }),
        frames,
    )
}

fn message(texts: &[&str], calls: &[(String, Value)]) -> (Value, Vec<Value>) {
    let (reason, usage) = (
        if calls.is_empty() {
            "end_turn"
        } else {
            "tool_use"
        },
        json!({ "input_tokens": 10, "output_tokens": 5 }),
    );
    let calls = calls.iter().map(
        |(name, input)| json!({ "type": "tool_use", "id": token(), "name": name, "input": input }),
    );
    let content = Vec::from_iter(
        texts
            .iter()
            .map(|text| json!({ "type": "text", "text": text }))
            .chain(calls),
    );
    let mut frames = vec![
        json!({ "type": "message_start", "message": { "content": [], "usage": { "input_tokens": 10 } } }),
    ];
    for (index, block) in content.iter().enumerate() {
        let (mut empty, mut deltas) = (block.clone(), Vec::new());
        if let Some(text) = block["text"].as_str() {
            empty["text"] = json!("");
            deltas.extend(
                parts(text)
                    .iter()
                    .map(|part| json!({ "type": "text_delta", "text": part })),
            );
        } else {
            empty["input"] = json!({});
            deltas.extend(
                parts(&block["input"].to_string())
                    .iter()
                    .map(|part| json!({ "type": "input_json_delta", "partial_json": part })),
            );
        }
        frames
            .push(json!({ "type": "content_block_start", "index": index, "content_block": empty }));
        frames.extend(
            deltas.iter().map(
                |delta| json!({ "type": "content_block_delta", "index": index, "delta": delta }),
            ),
        );
        frames.push(json!({ "type": "content_block_stop", "index": index }));
    }
    frames.push(json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": { "output_tokens": 5 } }));
    frames.push(json!({ "type": "message_stop" }));
    (
        json!({ "content": content, "stop_reason": reason, "usage": usage }),
        frames,
    )
}

fn response(texts: &[&str], calls: &[(String, Value)]) -> (Value, Vec<Value>) {
    let message = |text| json!({ "type": "message", "id": token(), "role": "assistant", "content": [{ "type": "output_text", "text": text }] });
    let call = |(name, arguments): &(String, Value)| json!({ "type": "function_call", "id": token(), "call_id": token(), "name": name, "arguments": arguments.to_string() });
    let (id, output) = (
        token(),
        Vec::from_iter(texts.iter().map(message).chain(calls.iter().map(call))),
    );
    let mut frames =
        vec![json!({ "type": "response.created", "response": { "id": id, "output": [] } })];
    for (index, item) in output.iter().enumerate() {
        let event = |kind: &str, key: &str, value: &Value| json!({ "type": format!("response.{kind}"), "output_index": index, "item_id": item["id"], "content_index": 0, key: value });
        let part = &item["content"][0];
        let (kind, text) = if part.is_null() {
            ("function_call_arguments", &item["arguments"])
        } else {
            ("output_text", &part["text"])
        };
        frames.push(event("output_item.added", "item", item));
        frames.extend(
            part.is_object()
                .then(|| event("content_part.added", "part", part)),
        );
        frames.extend(
            parts(text.as_str().unwrap())
                .iter()
                .map(|part| event(&format!("{kind}.delta"), "delta", &json!(part))),
        );
        frames.push(event(&format!("{kind}.done"), "text", text));
        frames.extend(
            part.is_object()
                .then(|| event("content_part.done", "part", part)),
        );
        frames.push(event("output_item.done", "item", item));
    }
    let usage = json!({ "input_tokens": 10, "output_tokens": 5 });
    let whole = json!({ "id": id, "status": "completed", "output": output, "usage": usage });
    frames.push(json!({ "type": "response.completed", "response": whole }));
    (whole, frames)
}
