//! The model gateway's entry point, which picks a handler by the request's route.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use wardkey_gate::Caller;
use wardkey_protocols::Protocol;
use wardkey_runtime::{Route, Runtime};

use crate::exchange::Exchange;
use crate::reply::outlet;
use crate::texts::relay_texts;

/// Answers one request to a model.
pub async fn call(
    runtime: &Arc<Runtime>,
    caller: Caller,
    route: Route,
    headers: HeaderMap,
    body: &[u8],
) -> Response {
    let protocol = match route {
        Route::Reply(protocol) | Route::CountTokens(protocol) => protocol,
        Route::Compact => Protocol::Responses,
        Route::Embeddings | Route::Moderations => {
            return relay_texts(runtime, caller, route, &headers, body)
                .await
                .into_response();
        }
    };
    let exchange = match Exchange::open(runtime, caller, (route, protocol), headers, body).await {
        Ok(exchange) => exchange,
        Err(failure) => return failure.into_response(),
    };
    match route {
        Route::Reply(_) if exchange.is_streamed() => {
            outlet::stream(|outlet| exchange.stream(outlet)).await
        }
        Route::Reply(_) => exchange.answer().await,
        _ => exchange.relay_history(route).await,
    }
}
