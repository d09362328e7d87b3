//! A model provider in the benchmark's process, which answers at once.

use std::convert::Infallible;
use std::sync::LazyLock;

use axum::Router;
use axum::body::Body;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::harness::Server;

pub(crate) const MODEL: &str = "gpt-5.2";
pub(crate) const PATH: &str = "/v1/chat/completions";
/// Guards on all that goes in and comes out.
pub(crate) const PII: &str = r#"
processors.pii.type = "pii"
pipelines.default = { input = ["pii"], tool_result = ["pii"], output_stream = ["pii"] }
"#;

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()
        .unwrap()
});

/// Serves until the benchmark ends, at the address returned.
pub(crate) fn serve(router: Router) -> String {
    let listener = RUNTIME
        .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
        .unwrap();
    let address = listener.local_addr().unwrap().to_string();
    RUNTIME.spawn(axum::serve(listener, router).into_future());
    address
}

/// A Wardkey whose upstream is at `address`.
pub(crate) fn gateway(address: &str, config: &str) -> Server {
    Server::start(&format!(
        "upstreams.mock = {{ api = 'openai', url = 'http://{address}/v1' }}\n{config}"
    ))
}

pub(crate) fn answering() -> String {
    let content = "I am sorry for the wait. Your order left us on 5 March; call +1 415 555 0132 if it is not there by Friday.";
    let mut reply = envelope(
        json!({ "message": { "role": "assistant", "content": content }, "finish_reason": "stop" }),
    );
    reply["usage"] = json!({ "prompt_tokens": 50, "completion_tokens": 30, "total_tokens": 80 });
    let reply: &str = reply.to_string().leak();
    serve(
        Router::new().fallback(move |_: String| async move {
            ([("content-type", "application/json")], reply)
        }),
    )
}

/// Each event is a frame of its own.
pub(crate) fn streaming(chunks: &[&str]) -> String {
    let last = format!(
        "data: {}\n\ndata: [DONE]\n\n",
        envelope(json!({ "delta": {}, "finish_reason": "stop" }))
    );
    let reply: &str = (events(chunks) + &last).leak();
    let body = move || {
        Body::from_stream(stream::iter(
            reply.split_inclusive("\n\n").map(Ok::<_, Infallible>),
        ))
    };
    serve(Router::new().fallback(move |_: String| async move { body() }))
}

/// Its streams start with these chunks, and never end.
pub(crate) fn stalling(chunks: &[&str]) -> String {
    let start: &str = events(chunks).leak();
    let body = move || {
        Body::from_stream(stream::iter([Ok::<_, Infallible>(start)]).chain(stream::pending()))
    };
    serve(Router::new().fallback(move |_: String| async move { body() }))
}

/// A short request.
pub(crate) fn request(model: &str, is_streamed: bool) -> String {
    let system = "You are the support agent of a shop that sells laptops. Be brief and polite.";
    let user =
        "Hello, I ordered a laptop on 3 March and it has not come. Write to me at ada@example.com.";
    let messages =
        json!([{ "role": "system", "content": system }, { "role": "user", "content": user }]);
    json!({ "model": model, "messages": messages, "stream": is_streamed }).to_string()
}

fn events(chunks: &[&str]) -> String {
    let event = |chunk| {
        format!(
            "data: {}\n\n",
            envelope(json!({ "delta": { "content": chunk }, "finish_reason": null }))
        )
    };
    chunks.iter().map(event).collect()
}

fn envelope(mut choice: Value) -> Value {
    choice["index"] = json!(0);
    json!({ "id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": MODEL, "choices": [choice] })
}
