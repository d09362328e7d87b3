//! Lists the models that an agent can use: those that an upstream lists, and that the config and
//! the policy let the agent reach.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use futures_util::future::join_all;
use wardkey_fields::{Fields, fields};
use wardkey_gate::Caller;
use wardkey_http::client;
use wardkey_protocols::Protocol;
use wardkey_runtime::{
    Failure, MAX_BODY_BYTES, ModelCallError, Runtime, Upstream, refuse_if_halted,
    refuse_unless_granted,
};

const TIMEOUT: Duration = Duration::from_secs(20);
/// The largest page of models that Anthropic returns.
const PAGE_SIZE: &str = "1000";

/// Lists the models, or describes the model with this `id`. A client that sends Anthropic's version
/// header gets the models of the upstreams that speak the Messages API.
pub async fn list_models(
    runtime: &Runtime,
    caller: Caller,
    headers: &HeaderMap,
    id: Option<&str>,
) -> Response {
    find_models(runtime, &caller, headers, id)
        .await
        .map(Json)
        .into_response()
}

async fn find_models(
    runtime: &Runtime,
    caller: &Caller,
    headers: &HeaderMap,
    id: Option<&str>,
) -> Result<Fields, ModelCallError> {
    let (setup, _place) = runtime.enter(caller, 0)?;
    let read = runtime.gate.for_agents().read_memory(caller, |memory| {
        if let Err(failure) = refuse_if_halted(memory) {
            return Ok(Err(failure));
        }
        Ok(Ok(Arc::clone(&memory.policy.policy)))
    });
    let policy = read.await??;
    let agent = &caller.key().name;
    let protocol = if headers.contains_key("anthropic-version") {
        Protocol::Messages
    } else {
        Protocol::Chat
    };
    if let Some(id) = id {
        refuse_unless_granted(&policy, agent, id)?;
        let path = Vec::from_iter(["models"].into_iter().chain(id.split('/')));
        return fetch(setup.upstream(Some(protocol), id)?, &path, headers).await;
    }

    let upstreams = Vec::from_iter(
        setup
            .upstreams
            .iter()
            .filter(|upstream| upstream.speaks(protocol)),
    );
    let lists = join_all(
        upstreams
            .iter()
            .map(|upstream| fetch(upstream, &["models"], headers)),
    )
    .await;
    let mut models = Vec::new();
    let mut failures = Vec::new();
    for (upstream, list) in upstreams.iter().zip(lists) {
        let is_reachable = |model: &Fields| {
            let id = model.text("id").unwrap_or_default();
            let serving = setup.upstream(Some(protocol), &id);
            policy.grants_model(agent, &id)
                && serving.is_ok_and(|serving| serving.name == upstream.name)
        };
        match list.and_then(|list| {
            Ok(list
                .or_empty::<Vec<Fields>>("data")
                .map_err(Failure::unreadable)?)
        }) {
            Ok(listed) => models.extend(listed.into_iter().filter(is_reachable)),
            Err(error) => {
                tracing::warn!(
                    upstream = upstream.name,
                    "an upstream did not list its models"
                );
                failures.push(error);
            }
        }
    }
    // One upstream that has no list must not hide the models of the others.
    if failures.len() == upstreams.len()
        && let Some(error) = failures.pop()
    {
        return Err(error);
    }
    let [first, last] = [models.first(), models.last()].map(|model| model?.text("id").ok());
    Ok(match protocol {
        Protocol::Messages => {
            fields! { "data": &models, "has_more": false, "first_id": first, "last_id": last }
        }
        _ => fields! { "object": "list", "data": &models },
    })
}

async fn fetch(
    upstream: &Upstream,
    path: &[&str],
    headers: &HeaderMap,
) -> Result<Fields, ModelCallError> {
    let mut request = upstream.get(path, headers)?.timeout(TIMEOUT);
    if upstream.speaks(Protocol::Messages) && path.len() == 1 {
        request = request.query(&[("limit", PAGE_SIZE)]);
    }
    let response = request
        .send()
        .await
        .map_err(|error| upstream.failure(&error))?;
    if !response.status().is_success() {
        return Err(ModelCallError::Refused(Box::new(
            upstream.refusal(response).await?,
        )));
    }
    let body = client::body(response, MAX_BODY_BYTES)
        .await
        .map_err(Failure::upstream)?;
    Ok(Fields::parse(&body).map_err(Failure::unreadable)?)
}
