//! What every request passes: the right origin, a limit on its time, and the headers that confine
//! its page.

use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};

use crate::fault::Fault;
use crate::site::is_local_address;
use crate::{Shared, layout};

const TIMEOUT: Duration = Duration::from_secs(90);
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cache-control", "no-store"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub(crate) async fn guard(State(console): Shared, request: Request, next: Next) -> Response {
    let site = &console.site;
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    let [host, accept, origin] = [header::HOST, header::ACCEPT, header::ORIGIN].map(|name| {
        request
            .headers()
            .get(name)
            .and_then(|value| value.to_str().ok())
            .unwrap_or_default()
    });
    let host = host.rsplit_once(':').map_or(host, |(host, _)| host);
    let is_page = is_read && accept.contains("text/html");
    let path = request
        .uri()
        .path_and_query()
        .map_or("/", |path| path.as_str())
        .to_owned();

    let response = if is_page && site.host == "localhost" && is_local_address(host) {
        Redirect::temporary(&format!("{}{path}", site.origin)).into_response()
    } else if !is_read && origin != site.origin {
        let message = format!(
            "the console is at {}; open it there, or start the server with --public-url",
            site.origin
        );
        Fault::new(StatusCode::FORBIDDEN, message).into_response()
    } else {
        let late = |_| {
            Fault::new(StatusCode::REQUEST_TIMEOUT, "that took too long; try again").into_response()
        };
        tokio::time::timeout(TIMEOUT, next.run(request))
            .await
            .unwrap_or_else(late)
    };
    let mut response = match response.extensions().get::<Fault>() {
        Some(fault) if is_page => layout::failure(fault, &path),
        None if is_page && response.status().is_client_error() => not_found(),
        _ => response,
    };
    confine(&mut response);
    if site.is_https {
        response.headers_mut().insert(
            header::STRICT_TRANSPORT_SECURITY,
            HeaderValue::from_static("max-age=31536000"),
        );
    }
    response
}

/// The page for an address that leads nowhere.
pub fn not_found() -> Response {
    let fault = Fault::new(
        StatusCode::NOT_FOUND,
        "there is no page at this address; check its spelling",
    );
    let mut response = layout::failure(&fault, "/");
    confine(&mut response);
    response
}

fn confine(response: &mut Response) {
    for (name, value) in HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
}
