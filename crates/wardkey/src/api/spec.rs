//! The OpenAPI document, beyond what each route says of itself.

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, ObjectBuilder, Ref, ResponseBuilder, Type};
use utoipa::{Modify, OpenApi};
use wardkey_policy::action::{self, Effect};
use wardkey_policy::document::{Ask, Mode};
use wardkey_policy::record::{Asker, Outcome, Status};
use wardkey_policy::{Cause, Decision, Label, Role};

use super::extract::By;
use super::{Problem, Shared};

#[derive(OpenApi)]
#[openapi(
    info(title = "Wardkey", description = "A verdict is a 200, whatever it says. Run a tool only when `granted` is true."),
    components(schemas(Problem)),
    modifiers(&Root),
    security(("key" = []))
)]
pub(super) struct Root;

impl Modify for Root {
    fn modify(&self, spec: &mut utoipa::openapi::OpenApi) {
        spec.components.get_or_insert_default().add_security_scheme(
            "key",
            SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)),
        );
    }
}

/// Gives every operation the problem document as its default response, unless it has its own.
pub(super) fn add_problems(spec: &mut utoipa::openapi::OpenApi) {
    let content = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem = ResponseBuilder::new()
        .description("An error")
        .content("application/problem+json", content)
        .build();
    for item in spec.paths.paths.values_mut() {
        for operation in [
            &mut item.get,
            &mut item.post,
            &mut item.put,
            &mut item.delete,
        ]
        .into_iter()
        .flatten()
        {
            operation
                .responses
                .responses
                .entry("default".to_owned())
                .or_insert_with(|| problem.clone().into());
        }
    }
}

/// This document
#[utoipa::path(get, path = "/v1/openapi.json", tag = "server", responses((status = OK, description = "OpenAPI 3.1", body = Object)))]
pub(super) async fn openapi(
    State(api): Shared,
    By(caller): By,
) -> Result<impl IntoResponse, Problem> {
    api.gate.confirm(&caller).await?;
    Ok((
        [(header::CONTENT_TYPE, "application/json")],
        api.spec.clone(),
    ))
}

/// Declares, for `#[schema(value_type)]`, a type whose schema is a list of words.
macro_rules! words {
    ($($name:ident = $words:expr;)+) => {$(
        pub(super) struct $name;

        impl utoipa::ToSchema for $name {}

        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                ObjectBuilder::new().schema_type(Type::String).enum_values(Some($words.iter().map(ToString::to_string))).into()
            }
        }
    )+};
}

words! {
    ActionState = action::State::ALL;
    ActionEffect = Effect::ALL;
    AskedBy = Asker::ALL;
    AskedPerson = Ask::ALL;
    EvidenceKind = action::EvidenceKind::ALL;
    FindingType = wardkey_processors::detect::TYPES;
    KeyRole = Role::ALL;
    OutcomeStatus = Outcome::ALL;
    PinnedPart = ["launch", "instructions", "tool"];
    PolicyMode = Mode::ALL;
    ResultStatus = Status::ALL;
    NextStep = ["run", "claim", "wait", "use_result", "stop"];
    ReviewAnswer = ["approve", "reject"];
    ServerStatus = ["starting", "up", "down", "held"];
    SessionLabel = Label::ALL;
    VerdictCause = Cause::ALL;
    VerdictDecision = Decision::ALL;
    VouchedBy = ["server", "host"];
}
