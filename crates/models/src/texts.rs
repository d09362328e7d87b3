//! Serves requests for embeddings and moderations, which have texts but no conversation.

use std::sync::Arc;

use axum::Json;
use axum::http::HeaderMap;
use wardkey_fields::{Fields, LossyText, Parsed};
use wardkey_gate::Caller;
use wardkey_policy::record::Ending;
use wardkey_processors::{Phase, Role, estimate_tokens};
use wardkey_protocols::{Protocol, Usage, strings};
use wardkey_runtime::{
    AdmissionRequest, Failure, ModelCallError, ModelCallRecorder, RequestContext, Route, Runtime,
    check_length, new_conversation,
};

use crate::Result;
use crate::continuity::Names;
use crate::request::Request;

/// The largest answer that is read. OpenAI's largest has 2,048 vectors of 3,072 numbers, each
/// number on a line of its own.
const MAX_ANSWER_BYTES: usize = 256 << 20;
/// The model of a request for moderation that names none.
const MODERATION_MODEL: &str = "omni-moderation-latest";
const TOKENS_ARE_UNREADABLE: &str = "the input processors cannot read tokens; send `input` as text \
    (in LangChain, with check_embedding_ctx_length=False)";

/// A request's `input`.
enum Input {
    One(String),
    Several(Vec<String>),
    /// The JSON of a list of blocks, whose shapes differ from provider to provider.
    Blocks(String),
    Tokens,
}

impl Input {
    fn read(body: &Fields) -> Result<Self> {
        if !body.has("input") {
            return Err(Failure::invalid(
                "the request has no `input`; send a text or a list of texts",
            ));
        }
        Ok(if let Ok(text) = body.text("input") {
            Self::One(text)
        } else if let Ok(texts) = body.or_empty::<Vec<LossyText>>("input") {
            Self::Several(texts.into_iter().map(|text| text.0).collect())
        } else if body.or_empty::<Vec<Fields>>("input").is_ok() {
            Self::Blocks(body.raw("input").unwrap_or_default().to_owned())
        } else {
            Self::Tokens
        })
    }

    fn texts(&self) -> Vec<String> {
        match self {
            Self::One(text) => vec![text.clone()],
            Self::Several(texts) => texts.clone(),
            Self::Blocks(json) => vec![strings::extract(json)],
            Self::Tokens => Vec::new(),
        }
    }

    /// Writes this input into `body`, with `texts` in place of its original texts.
    fn write(self, texts: Vec<String>, body: &mut Fields) -> Parsed<()> {
        match self {
            Self::One(_) => body.set("input", texts.concat()),
            Self::Several(_) => body.set("input", texts),
            Self::Blocks(json) => {
                body.set_json("input", strings::put_back(&json, texts.concat()))?
            }
            Self::Tokens => {}
        }
        Ok(())
    }
}

/// Passes a request's texts through the agent's `input` processors to the provider, and returns the
/// provider's answer.
pub(crate) async fn relay_texts(
    runtime: &Arc<Runtime>,
    caller: Caller,
    route: Route,
    headers: &HeaderMap,
    bytes: &[u8],
) -> std::result::Result<(HeaderMap, Json<Fields>), ModelCallError> {
    let (setup, _place) = runtime.enter(&caller, bytes.len())?;
    let request = Request::parse(Protocol::Chat, bytes)?;
    let names = Names::read(headers, &request, &setup.options)?;
    let mut body = request.body;
    let is_free = route == Route::Moderations;
    let model = body
        .get("model")?
        .or(is_free.then(|| MODERATION_MODEL.to_owned()))
        .unwrap_or_default();
    let input = Input::read(&body)?;
    let texts = input.texts();
    check_length(texts.len())?;

    let ids = AdmissionRequest {
        session: names
            .any_session()
            .unwrap_or_else(|| wardkey_ledger::new_id("ses")),
        run: names.run,
        parent_run: names.parent_run,
        end_user: names.end_user,
        models: vec![model.clone()],
        ..AdmissionRequest::default()
    };
    let (admission, mut conversation) = runtime
        .admit(
            &setup,
            &caller,
            ids,
            new_conversation(model.clone(), Vec::new())?,
        )
        .await?;
    if matches!(input, Input::Tokens) && admission.pipeline.has(Phase::Input) {
        return Err(Failure::invalid(TOKENS_ARE_UNREADABLE).into());
    }
    // An embedding or moderation model cannot act as a judge, so the context gets no model.
    let context = RequestContext::new(Arc::clone(runtime), setup, caller, admission, "");
    let upstream = context.setup.upstream(Some(Protocol::Chat), &model)?;

    let count = texts.len();
    for text in texts {
        conversation.push(Role::User, text, None);
    }
    let revision = conversation.revision();
    context
        .runner(0)
        .run(Phase::Input, &mut conversation)
        .await?;
    if conversation.revision() != revision {
        let text = |id| {
            conversation
                .message(id)
                .map(|message| message.text.clone())
                .unwrap_or_default()
        };
        input.write((0..count).map(text).collect(), &mut body)?;
    }

    let input_tokens = if is_free {
        0
    } else {
        estimate_tokens(body.raw("input").unwrap_or_default())
    };
    let mut recorder = ModelCallRecorder::new(&context, upstream, &model, input_tokens);
    recorder.reserve(0, false).await?;
    let (headers, answer) = recorder
        .send_for_json(route.path(), headers, body.to_json(), MAX_ANSWER_BYTES)
        .await?;
    recorder.complete(if is_free {
        Some(Usage::default())
    } else {
        reported_usage(&answer)
    });
    recorder.ending = Ending::Answered;
    Ok((headers, Json(answer)))
}

/// The usage that the provider reports in `answer`.
fn reported_usage(answer: &Fields) -> Option<Usage> {
    let usage: Fields = answer.get("usage").ok()??;
    let tokens = usage
        .get("prompt_tokens")
        .ok()?
        .or(usage.get("total_tokens").ok()?)?;
    Some(Usage {
        model: answer.get("model").ok()?,
        ..Usage::tokens(tokens, 0)
    })
}
