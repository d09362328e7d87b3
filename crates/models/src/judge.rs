//! Asks a model one question for a processor that judges.

use axum::http::HeaderMap;
use wardkey_policy::record::Ending;
use wardkey_processors::{Role, estimate_tokens};
use wardkey_wire::{Fields, fields, http};

use crate::desk::Desk;
use crate::receipt::Receipt;
use crate::{Failure, Protocol, Result};

const MAX_ANSWER_BYTES: usize = 1 << 20;
/// Anthropic needs a limit. OpenAI's would count reasoning, and has two names.
const MAX_TOKENS: u32 = 1_024;

pub(crate) async fn ask(desk: &Desk, model: &str, instructions: &str, question: &str) -> Result<String> {
    let upstream = desk.setup.upstream(None, model)?;
    let protocol = upstream.plainest_protocol();
    let mut body = fields! { "model": model };
    body.overlay(fields! { "max_tokens": (protocol == Protocol::Messages).then_some(MAX_TOKENS) });
    protocol.dialect().append(&mut body, Role::System, instructions)?;
    protocol.dialect().append(&mut body, Role::User, question)?;
    let body = body.to_json();

    let mut receipt = Receipt::new(desk, upstream, model, estimate_tokens(&body));
    receipt.reserve(MAX_TOKENS.into(), false).await?;
    receipt.has_processors = false;
    let answer = async {
        let response = receipt.send(protocol, &HeaderMap::new(), body).await?;
        if !response.status().is_success() {
            return Err(Failure::upstream(format_args!(
                "the judge `{model}` answered {}",
                response.status()
            )));
        }
        http::body(response, MAX_ANSWER_BYTES).await.map_err(Failure::upstream)
    };
    let answer = answer.await;
    receipt.ending = Ending::Failed;
    let answer = answer?;
    receipt.receive(&answer);
    let (texts, end) = Fields::parse(&answer)
        .and_then(|body| protocol.dialect().read_whole(&body))
        .map_err(Failure::unreadable)?;
    receipt.ending = Ending::Judged;
    receipt.complete(end.usage);
    receipt.record()?;
    Ok(texts.concat())
}
