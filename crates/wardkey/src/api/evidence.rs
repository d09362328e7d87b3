//! The routes that hand out evidence.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE, HeaderName};
use axum::response::IntoResponse;
use futures_util::stream;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use wardkey_gate::{Caller, GateError};
use wardkey_query::{AnswerOptions, BundleOptions, GateQueries};
use wardkey_verify::Report;

use super::extract::{Asked, By, Id, Options};
use super::filters::Filters;
use super::{Api, Problem, Reply, Shared};

pub(super) fn routes() -> OpenApiRouter<Arc<Api>> {
    OpenApiRouter::new()
        .routes(routes!(bundle))
        .routes(routes!(verification))
        .routes(routes!(checkpoint))
        .routes(routes!(public_key))
        .routes(routes!(export))
        .routes(routes!(answer))
        .routes(routes!(spreadsheet))
}

/// Asks the workspace's witnesses to cosign all that is written so far, and returns how many events
/// that is. Returns `None` if there are no witnesses or on an error, since evidence goes out
/// without cosignatures if it must.
async fn cosign(api: &Api, caller: &Caller) -> Option<u64> {
    api.gate.catch_up(caller).await;
    api.log.cosign(caller.workspace()).await.ok()?
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct BundleContents {
    /// Disclose the private payloads and the policy, so that the verdicts can be replayed.
    payloads: bool,
    /// Add the links between the action's events, which `loopgrid-verify` needs.
    chain: bool,
}

/// Download an action's evidence
#[utoipa::path(get, path = "/v1/actions/{id}/evidence", tag = "evidence", params(("id" = String, Path), BundleContents),
    responses((status = OK, description = "A signed bundle", content_type = "application/zip")))]
async fn bundle(
    State(api): Shared,
    By(caller): By,
    Id(id): Id,
    Options(contents): Options<BundleContents>,
) -> Result<impl IntoResponse, Problem> {
    let headers = attachment("application/zip", &format!("{id}.zip"));
    let BundleContents { payloads, chain } = contents;
    cosign(&api, &caller).await;
    Ok((
        headers,
        api.gate
            .queries()
            .bundle(&caller, id, BundleOptions { payloads, chain })
            .await?,
    ))
}

/// Have the server check an action's evidence
#[utoipa::path(get, path = "/v1/actions/{id}/verification", tag = "evidence", params(("id" = String, Path)),
    responses((status = OK, description = "What `wardkey verify --json` prints", body = Object)))]
async fn verification(State(api): Shared, By(caller): By, Id(id): Id) -> Reply<Report> {
    Ok(axum::Json(api.gate.queries().verify(&caller, id).await?))
}

/// Get the workspace's signed checkpoint
#[utoipa::path(get, path = "/v1/checkpoint", tag = "evidence", responses((status = OK, description = "A C2SP signed note", body = String)))]
async fn checkpoint(State(api): Shared, By(caller): By) -> Result<String, Problem> {
    Ok(api
        .gate
        .queries()
        .checkpoint(&caller, cosign(&api, &caller).await)
        .await?)
}

/// Get the key that checks the evidence
#[utoipa::path(get, path = "/v1/public-key.pem", tag = "evidence", responses((status = OK, description = "An SPKI PEM", body = String)))]
async fn public_key(State(api): Shared, By(caller): By) -> Result<String, Problem> {
    api.gate.confirm(&caller).await?;
    Ok(api.gate.public_key().to_pem())
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ExportContents {
    /// Disclose the private payloads and the policies, so that the verdicts can be replayed.
    payloads: bool,
    /// Only the events after the one with this `seq`.
    after: Option<u64>,
}

/// Export the workspace's ledger, or what follows an event
#[utoipa::path(get, path = "/v1/export", tag = "evidence", params(ExportContents),
    responses((status = OK, description = "A header, then one event a line", content_type = "application/x-ndjson")))]
async fn export(
    State(api): Shared,
    By(caller): By,
    Options(contents): Options<ExportContents>,
) -> Result<impl IntoResponse, Problem> {
    let ExportContents { payloads, after } = contents;
    // A follower asks often, and witnesses are not asked on its behalf.
    let cosigned = match after {
        None => cosign(&api, &caller).await,
        Some(_) => None,
    };
    let export = api
        .gate
        .queries()
        .export(&caller, payloads, cosigned, after)
        .await?;
    // An error in mid-stream cuts the connection, so a client cannot take a part for the whole.
    let pages = stream::try_unfold((api, caller, export), async |(api, caller, mut export)| {
        let page = api.gate.queries().export_page(&caller, &mut export).await;
        if let Err(error) = &page {
            tracing::warn!(%error, "an export was cut short");
        }
        Ok::<_, GateError>(page?.map(|page| (page, (api, caller, export))))
    });
    Ok((
        [(CONTENT_TYPE, "application/x-ndjson")],
        Body::from_stream(pages),
    ))
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct AnswerContents {
    /// Disclose the private payloads and the policies, so that the verdicts can be replayed.
    payloads: bool,
    /// Add the readable part of every event of that time, to show what could have been left out.
    complete: bool,
}

/// Download the evidence of all actions that match, as one bundle
#[utoipa::path(get, path = "/v1/export/actions.zip", tag = "evidence", params(Filters, AnswerContents),
    responses((status = OK, description = "A signed bundle", content_type = "application/zip")))]
async fn answer(
    State(api): Shared,
    By(caller): By,
    Asked(question, contents): Asked<AnswerContents>,
) -> Result<impl IntoResponse, Problem> {
    let AnswerContents { payloads, complete } = contents;
    let options = AnswerOptions { payloads, complete };
    let cosigned = cosign(&api, &caller).await;
    let zip = api
        .gate
        .queries()
        .answer(&caller, question, options, cosigned)
        .await?;
    Ok((attachment("application/zip", "actions.zip"), zip))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoOptions {}

/// Download the actions that match, as CSV
#[utoipa::path(get, path = "/v1/export/actions.csv", tag = "evidence", params(Filters),
    responses((status = OK, description = "A header, then one action a row, newest first", content_type = "text/csv")))]
async fn spreadsheet(
    State(api): Shared,
    By(caller): By,
    Asked(question, NoOptions {}): Asked<NoOptions>,
) -> Result<impl IntoResponse, Problem> {
    let pages = wardkey_query::spreadsheet(Arc::clone(&api.gate), caller, question).await?;
    Ok((
        attachment("text/csv; charset=utf-8", "actions.csv"),
        Body::from_stream(pages),
    ))
}

fn attachment(content_type: &str, name: &str) -> [(HeaderName, String); 2] {
    [
        (CONTENT_TYPE, content_type.to_owned()),
        (
            CONTENT_DISPOSITION,
            format!("attachment; filename=\"{name}\""),
        ),
    ]
}
