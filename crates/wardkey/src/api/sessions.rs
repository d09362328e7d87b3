//! The routes by which a host reports what a session's model reads and learns of its held calls, and
//! by which a person clears labels.

use std::sync::Arc;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_evidence::Json;
use wardkey_gate::{Labelled, Recall, Turn};
use wardkey_policy::LabelSet;
use wardkey_policy::record::{Channel, Input};

use super::action::Action;
use super::extract::{By, Fields, Id, Options};
use super::spec::SessionLabel;
use super::{Api, Problem, Reply, Shared};

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(inputs))
        .routes(routes!(recalls))
        .routes(routes!(held))
        .routes(routes!(clear))
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Labels {
    #[schema(value_type = Vec<SessionLabel>)]
    pub(crate) labels: LabelSet,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct InputRequest {
    source: InputSource,
    text: Option<String>,
    /// Several texts, the oldest first.
    texts: Option<Vec<String>>,
    /// What the user chose other than in words, such as the id of a selected order.
    #[schema(value_type = Option<Vec<Value>>)]
    values: Option<Vec<Json>>,
    run: Option<String>,
    end_user: Option<String>,
}

/// The user's words vouch for values, and so does a system prompt that is the host's own. The other two
/// label the session.
#[derive(Clone, Copy, Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "snake_case")]
enum InputSource {
    User,
    System,
    Untrusted,
    Private,
}

/// Report a text that the session's model reads
#[utoipa::path(post, path = "/v1/sessions/{session}/inputs", tag = "sessions", params(("session" = String, Path)), request_body = InputRequest,
    responses((status = OK, description = "The session's labels", body = Labels)))]
async fn inputs(
    State(api): Shared,
    By(caller): By,
    Id(session): Id<String>,
    Fields(request): Fields<InputRequest>,
) -> Reply<Labels> {
    let InputRequest {
        source,
        text,
        texts,
        values,
        run,
        end_user,
    } = request;
    if values.is_some() && source != InputSource::User {
        return Err(Problem::invalid(
            "`values` vouch for targets, so they go only with the source `user`",
        ));
    }
    let mut inputs = Vec::new();
    for text in texts.into_iter().flatten().chain(text) {
        inputs.push(Input {
            text,
            ..Input::default()
        });
    }
    if let Some(values) = values {
        inputs.push(Input {
            values,
            ..Input::default()
        });
    }
    if inputs.is_empty() {
        return Err(Problem::invalid(
            "there is no input; send `text`, `texts` or `values`",
        ));
    }
    let channel = match source {
        InputSource::User => Channel::User,
        InputSource::System => Channel::System,
        InputSource::Untrusted => Channel::Untrusted,
        InputSource::Private => Channel::Private,
    };
    let turn = Turn::new(session, run)?.for_user(caller.end_user(end_user)?)?;
    Ok(axum::Json(Labels {
        labels: api
            .gate
            .for_agents()
            .record_inputs(&caller, &turn, channel, inputs)
            .await?,
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RecallRequest {
    /// The parts of long-term memory that were read, as `memory:write` named them.
    stores: Option<Vec<String>>,
    /// The tools whose results are in a conversation that began outside this session.
    tools: Option<Vec<String>>,
    /// The tools that have run in this session with no claim, as a provider's or a browser's do.
    unclaimed: Option<Vec<String>>,
    end_user: Option<String>,
}

/// Give a session the labels of the memory or the history that its model reads
#[utoipa::path(post, path = "/v1/sessions/{session}/recalls", tag = "sessions", params(("session" = String, Path)), request_body = RecallRequest,
    responses((status = OK, description = "The session's labels", body = Labels)))]
async fn recalls(
    State(api): Shared,
    By(caller): By,
    Id(session): Id<String>,
    Fields(RecallRequest {
        stores,
        tools,
        unclaimed,
        end_user,
    }): Fields<RecallRequest>,
) -> Reply<Labels> {
    let turn = Turn::new(session, None)?.for_user(caller.end_user(end_user)?)?;
    let tools = tools.unwrap_or_default();
    let unclaimed = unclaimed.unwrap_or_default();
    let stores = stores.unwrap_or_default();
    let labels = api
        .gate
        .for_agents()
        .inherit(
            &caller,
            &turn,
            Recall {
                tools,
                unclaimed,
                stores,
            },
        )
        .await?;
    Ok(axum::Json(Labels { labels }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Whose {
    /// It must be the session's end user, if that has one.
    end_user: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Held {
    /// The oldest first.
    actions: Vec<Action>,
    /// What to tell the model of them. Null if there are none.
    message: Option<String>,
}

/// The session's latest held calls that have not run
#[utoipa::path(get, path = "/v1/sessions/{session}/held", tag = "sessions", params(("session" = String, Path), Whose),
    responses((status = OK, description = "Where each stands", body = Held)))]
async fn held(
    State(api): Shared,
    By(caller): By,
    Id(session): Id<String>,
    Options(Whose { end_user }): Options<Whose>,
) -> Reply<Held> {
    let turn = Turn::new(session, None)?.for_user(caller.end_user(end_user)?)?;
    let held = api.gate.for_agents().held_calls(&caller, &turn).await?;
    Ok(axum::Json(Held {
        message: held.message(),
        actions: held
            .actions
            .into_iter()
            .map(|summary| api.action(summary))
            .collect(),
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ClearRequest {
    /// The name of the key whose `session` it is.
    agent: Option<String>,
    session: Option<String>,
    /// In place of those two, a part of long-term memory.
    store: Option<String>,
    reason: Option<String>,
}

/// Remove the labels of a session or of a part of long-term memory
#[utoipa::path(post, path = "/v1/labels/clear", tag = "sessions", request_body = ClearRequest,
    responses((status = OK, description = "The labels that it had", body = Labels)))]
async fn clear(
    State(api): Shared,
    By(caller): By,
    Fields(request): Fields<ClearRequest>,
) -> Reply<Labels> {
    let what = match (request.agent, request.session, request.store) {
        (Some(agent), Some(session), None) => Labelled::Session { agent, session },
        (None, None, Some(store)) => Labelled::Store(store),
        _ => {
            return Err(Problem::invalid(
                "send `agent` and `session`, or else `store`",
            ));
        }
    };
    Ok(axum::Json(Labels {
        labels: api
            .gate
            .for_people()
            .clear_labels(&caller, what, request.reason.unwrap_or_default())
            .await?,
    }))
}
