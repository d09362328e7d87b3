//! The routes that only an agent may call.

use std::sync::Arc;

use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_evidence::json::{self, Object as JsonObject};
use wardkey_evidence::{Hash, Json};
use wardkey_gate::{Charge, ClaimToken, ModelCall, Runner, ToolResult, Turn};
use wardkey_policy::Call;
use wardkey_policy::record::{Output, Status};

use super::action::Action;
use super::extract::{By, Fields, Id, waiting_time};
use super::spec::ResultStatus;
use super::{Api, Reply, Shared};

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(propose))
        .routes(routes!(claim))
        .routes(routes!(result))
        .routes(routes!(model_call))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ProposeRequest {
    /// Everything that shares the model's context.
    session: String,
    tool: String,
    #[schema(value_type = Object)]
    arguments: JsonObject,
    /// A random token, made in memory for this attempt. With it, an allowed call is also claimed.
    #[schema(min_length = 16, max_length = 256)]
    claim: Option<String>,
    /// The model's id for the call.
    call_id: Option<String>,
    /// One turn of the session. Absent: the whole session.
    run: Option<String>,
    /// The run that started this one, and whose budget it shares.
    parent_run: Option<String>,
    /// Whom the agent acts for. A session belongs to the first that a request names.
    end_user: Option<String>,
    #[schema(value_type = Option<Object>)]
    authority: Option<JsonObject>,
    #[schema(value_type = Option<Object>)]
    context: Option<JsonObject>,
    /// What the host says of the model. A string stands for its `name`.
    #[schema(value_type = Option<Value>)]
    model: Option<Json>,
    /// Seconds to wait for a review, or for another attempt's result, before the answer. At most 60.
    wait: Option<f64>,
}

/// Propose a call, and claim it if it is allowed
#[utoipa::path(post, path = "/v1/actions", tag = "agents", request_body = ProposeRequest,
    responses((status = OK, description = "The action, whatever the verdict", body = Action)))]
async fn propose(
    State(api): Shared,
    By(caller): By,
    Fields(request): Fields<ProposeRequest>,
) -> Reply<Action> {
    let ProposeRequest {
        session,
        tool,
        arguments,
        claim,
        call_id,
        run,
        parent_run,
        end_user,
        authority,
        context,
        model,
        wait,
    } = request;
    let authority = authority.unwrap_or_default();
    let context = context.unwrap_or_default();
    let model = match model {
        None => JsonObject::default(),
        Some(name @ Json::String(_)) => JsonObject::of("name", name),
        Some(other) => other
            .into_object()
            .map_err(|error| super::Problem::invalid(format_args!("model: {error}")))?,
    };
    let call = Call {
        tool,
        arguments,
        session,
        run,
        parent_run,
        end_user,
        call_id,
        authority,
        context,
        model,
        ..Call::default()
    };
    let runner = Runner::Host(claim.map(ClaimToken::new).transpose()?);
    Ok(api.answer(
        api.gate
            .for_agents()
            .propose(&caller, call, runner, waiting_time(wait)?, &())
            .await?,
    ))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ClaimRequest {
    /// A random token, made in memory for this attempt.
    #[schema(min_length = 16, max_length = 256)]
    claim: String,
    /// Those that are about to run.
    #[schema(value_type = Object)]
    arguments: JsonObject,
    /// The one that is about to run.
    tool: Option<String>,
    /// Seconds to wait for a review, or for another attempt's result, before the answer. At most 60.
    wait: Option<f64>,
}

/// Claim the one right to run an action
#[utoipa::path(post, path = "/v1/actions/{id}/claim", tag = "agents", params(("id" = String, Path)), request_body = ClaimRequest,
    responses((status = OK, description = "The action; `granted` says whether this claim won", body = Action)))]
async fn claim(
    State(api): Shared,
    By(caller): By,
    Id(id): Id,
    Fields(request): Fields<ClaimRequest>,
) -> Reply<Action> {
    let ClaimRequest {
        claim,
        arguments,
        tool,
        wait,
    } = request;
    let token = ClaimToken::new(claim)?;
    let wait = waiting_time(wait)?;
    Ok(api.answer(
        api.gate
            .for_agents()
            .claim(&caller, id, (tool, arguments), token, wait)
            .await?,
    ))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ResultRequest {
    /// The token that won.
    claim: String,
    #[schema(value_type = ResultStatus)]
    status: Status,
    #[serde(default, deserialize_with = "json::present")]
    #[schema(value_type = Option<Value>)]
    result: Option<Json>,
    /// The hex SHA-256 of a result that is too large to send.
    #[schema(value_type = Option<String>)]
    result_hash: Option<Hash>,
    effect: Option<FailureEffect>,
}

/// What a failure did to the world. Absent: unknown.
#[derive(Deserialize, PartialEq, ToSchema)]
#[serde(rename_all = "snake_case")]
enum FailureEffect {
    None,
    Unknown,
}

/// Report that the tool returned or threw
#[utoipa::path(post, path = "/v1/actions/{id}/result", tag = "agents", params(("id" = String, Path)), request_body = ResultRequest,
    responses((status = OK, description = "The action", body = Action)))]
async fn result(
    State(api): Shared,
    By(caller): By,
    Id(id): Id,
    Fields(request): Fields<ResultRequest>,
) -> Reply<Action> {
    let ResultRequest {
        claim,
        status,
        result,
        result_hash,
        effect,
    } = request;
    let token = ClaimToken::new(claim)?;
    let harmless = effect == Some(FailureEffect::None);
    let result = ToolResult {
        token,
        status,
        harmless,
        output: Output {
            result,
            result_hash,
        },
    };
    Ok(api.show(api.gate.for_agents().settle(&caller, id, result).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ModelCallRequest {
    session: String,
    run: Option<String>,
    parent_run: Option<String>,
    /// Whom the agent acts for.
    end_user: Option<String>,
    /// The model's name.
    model: String,
    provider: Option<String>,
    /// Hex SHA-256.
    #[schema(value_type = Option<String>)]
    request_hash: Option<Hash>,
    /// Hex SHA-256.
    #[schema(value_type = String)]
    response_hash: Hash,
    usage: Option<Usage>,
    /// The tool calls that the response asked for.
    call_ids: Option<Vec<String>>,
    /// A pipeline ran for it, and has charged it to the run's budget.
    charged: Option<bool>,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Usage {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct Recorded {
    id: String,
}

/// Record a model's response as hashes
#[utoipa::path(post, path = "/v1/model-calls", tag = "agents", request_body = ModelCallRequest,
    responses((status = OK, description = "It is on disk", body = Recorded)))]
async fn model_call(
    State(api): Shared,
    By(caller): By,
    Fields(request): Fields<ModelCallRequest>,
) -> Reply<Recorded> {
    let ModelCallRequest {
        session,
        run,
        parent_run,
        end_user,
        model,
        provider,
        request_hash,
        response_hash,
        usage,
        call_ids,
        charged,
    } = request;
    let Usage {
        input_tokens,
        output_tokens,
    } = usage.unwrap_or_default();
    let turn = Turn::new(session, run)?
        .under(parent_run)?
        .for_user(caller.end_user(end_user)?)?;
    let (spend, cost) = api.runtime.price(
        &model,
        input_tokens.unwrap_or_default(),
        output_tokens.unwrap_or_default(),
    );
    let charge = if charged == Some(true) {
        Charge::default()
    } else {
        Charge {
            spend,
            reservation: None,
            is_step: true,
        }
    };
    let cost_nanousd = cost.filter(|_| input_tokens.or(output_tokens).is_some());
    let ending = None;
    let processors = Vec::new();
    let call = ModelCall {
        model,
        provider,
        input_tokens,
        output_tokens,
        cost_nanousd,
        ending,
        processors,
        provider_calls: Vec::new(),
        config: None,
        micros: None,
        charge,
        request_hash,
        response_hash,
        call_ids: call_ids.unwrap_or_default(),
        blocked: None,
    };
    let id = api
        .gate
        .for_agents()
        .record_model_call(&caller, &turn, call)?
        .committed()
        .await?;
    Ok(axum::Json(Recorded { id }))
}
