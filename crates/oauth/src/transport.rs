//! Sends one request to an authorization server or a resource. It follows no redirect.

use std::time::Duration;

use oauth2::{HttpRequest, HttpResponse};
use reqwest::header::ACCEPT;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;
use wardkey_http::client::{self, Address};

use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BYTES: usize = 1 << 20;

pub(crate) fn request(method: Method, url: &Url) -> Result<RequestBuilder> {
    let address = Address::new(url.as_str()).map_err(Error::Refused)?;
    Ok(address.request(method).timeout(TIMEOUT))
}

pub(crate) async fn send(request: RequestBuilder) -> Result<Response> {
    request.send().await.map_err(|error| {
        let origin = error.url().map(|url| url.origin().ascii_serialization());
        Error::Unavailable(format!(
            "{} cannot be reached ({})",
            origin.unwrap_or_default(),
            client::describe(&error)
        ))
    })
}

/// The JSON that a request is answered with. `None` if it is refused, or is answered with anything else.
pub(crate) async fn json<T: DeserializeOwned>(request: RequestBuilder) -> Result<Option<T>> {
    let response = send(request.header(ACCEPT, "application/json")).await?;
    let status = require_service(&response)?;
    let body = client::body(response, MAX_BYTES)
        .await
        .map_err(Error::Unavailable)?;
    Ok(serde_json::from_slice(&body)
        .ok()
        .filter(|_| status.is_success()))
}

/// The response's status, unless that says to come back later.
fn require_service(response: &Response) -> Result<StatusCode> {
    let status = response.status();
    if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
        let origin = response.url().origin().ascii_serialization();
        return Err(Error::Unavailable(format!(
            "{origin} answered HTTP {status}; try again shortly"
        )));
    }
    Ok(status)
}

/// The first of `urls` that has a document of this shape.
pub(crate) async fn first_document<T: DeserializeOwned>(
    urls: impl IntoIterator<Item = Url>,
) -> Result<Option<T>> {
    for url in urls {
        if let Some(document) = json(request(Method::GET, &url)?).await? {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

/// Carries out a request that `oauth2` has made.
pub(crate) async fn exchange(asked: HttpRequest) -> Result<HttpResponse> {
    let (parts, body) = asked.into_parts();
    let url =
        Url::parse(&parts.uri.to_string()).map_err(|error| Error::Refused(error.to_string()))?;
    let response = send(
        request(parts.method, &url)?
            .headers(parts.headers)
            .body(body),
    )
    .await?;
    let mut answer = HttpResponse::default();
    *answer.status_mut() = require_service(&response)?;
    *answer.headers_mut() = response.headers().clone();
    *answer.body_mut() = client::body(response, MAX_BYTES)
        .await
        .map_err(Error::Unavailable)?;
    Ok(answer)
}

/// `url` with `/.well-known/NAME` before its path, as RFC 8414 and RFC 9728 have it.
pub(crate) fn well_known(url: &Url, name: &str) -> Url {
    with_path(
        url,
        &format!("/.well-known/{name}{}", url.path().trim_end_matches('/')),
    )
}

pub(crate) fn with_path(url: &Url, path: &str) -> Url {
    let mut url = url.clone();
    url.set_path(path);
    url.set_query(None);
    url.set_fragment(None);
    url
}
