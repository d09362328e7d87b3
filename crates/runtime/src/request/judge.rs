//! Asks a model one question, for a processor that judges or for the playground.

use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use wardkey_fields::{Fields, fields};
use wardkey_policy::record::Ending;
use wardkey_processors::{Role, estimate_tokens};
use wardkey_protocols::{Offer, Outside, Protocol};

use crate::{Failure, ModelCallError, ModelCallRecorder, RequestContext, Result, Route, Upstream};

const MAX_ANSWER_BYTES: usize = 1 << 20;
/// The limit on a judge's output. An answer needs a hundred tokens, but a model's reasoning counts
/// too.
const MAX_TOKENS: u32 = 4_096;

/// Asks `model` a question, and returns the text of its answer, which is to follow `schema` if
/// there is one.
pub(crate) async fn ask(
    context: &RequestContext,
    model: &str,
    instructions: &str,
    question: &str,
    schema: Option<&Value>,
) -> Result<String> {
    if model.is_empty() {
        return Err(Failure::invalid(
            "this request has no model that could judge it; set gateway.judge_model",
        ));
    }
    let upstream = context
        .setup
        .upstream(context.protocol.filter(|_| model == context.model), model)?;
    let protocol = upstream.plainest_protocol();
    let mut body = fields! { "model": model };
    protocol
        .dialect()
        .append(&mut body, Role::System, instructions)?;
    protocol.dialect().append(&mut body, Role::User, question)?;

    let mut answer = send(
        context,
        upstream,
        model,
        with_format(protocol, body.clone(), schema),
    )
    .await;
    // Some providers and older models take no schema, or know only the limit's older name.
    if let Err(ModelCallError::Refused(refusal)) = &answer
        && matches!(
            refusal.status,
            StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY
        )
    {
        answer = send(
            context,
            upstream,
            model,
            body.with("max_tokens", MAX_TOKENS),
        )
        .await;
    }
    answer.map_err(|error| match error {
        ModelCallError::Ours(failure) => failure,
        ModelCallError::Refused(refusal) => Failure::upstream(format_args!(
            "the judge `{model}` answered {}",
            refusal.status
        )),
        ModelCallError::Broken(_) => {
            Failure::upstream(format_args!("the judge `{model}` answered with an error"))
        }
    })
}

/// Adds the token limit and the answer's schema to `body`, as `protocol` spells them.
fn with_format(protocol: Protocol, mut body: Fields, schema: Option<&Value>) -> Fields {
    if protocol == Protocol::Messages {
        let format = schema.map(
            |schema| json!({ "type": "json_schema", "schema": without_lengths(schema.clone()) }),
        );
        body.overlay(
            fields! { "max_tokens": MAX_TOKENS, "output_config": format.map(|format| json!({ "format": format })) },
        );
    } else {
        let named =
            schema.map(|schema| json!({ "name": "opinion", "strict": true, "schema": schema }));
        let format = named.map(|named| json!({ "type": "json_schema", "json_schema": named }));
        body.overlay(fields! { "max_completion_tokens": MAX_TOKENS, "response_format": format });
    }
    body
}

/// Removes `maxLength` from the properties of `schema`, since Anthropic refuses a schema that
/// bounds a string.
fn without_lengths(mut schema: Value) -> Value {
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    for property in properties
        .into_iter()
        .flat_map(|all| all.values_mut())
        .filter_map(Value::as_object_mut)
    {
        property.remove("maxLength");
    }
    schema
}

async fn send(
    context: &RequestContext,
    upstream: &Upstream,
    model: &str,
    body: Fields,
) -> std::result::Result<String, ModelCallError> {
    let protocol = upstream.plainest_protocol();
    let body = body.to_json();
    let mut recorder = ModelCallRecorder::new(context, upstream, model, estimate_tokens(&body));
    recorder.reserve(MAX_TOKENS.into(), false).await?;
    recorder.has_processors = false;
    let path = Route::Reply(protocol).path();
    let (_, answer) = recorder
        .send_for_json(path, &HeaderMap::new(), body, MAX_ANSWER_BYTES)
        .await?;
    let read = protocol
        .dialect()
        .read_whole(&answer, &Offer::default(), &mut Outside::default());
    let (texts, end) = read.map_err(Failure::unreadable)?;
    recorder.ending = Ending::Judged;
    recorder.complete(end.usage);
    recorder.record()?;
    Ok(texts.concat())
}
