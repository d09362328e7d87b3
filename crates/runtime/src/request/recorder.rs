//! One call to a provider: its share of the budgets, and its evidence.

use std::time::Duration;

use axum::http::HeaderMap;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, sleep};
use tracing::{Instrument, Span};
use wardkey_evidence::Hash;
use wardkey_fields::Fields;
use wardkey_gate::{Charge, Destination, GateError, ModelCall, Pending, Reservation};
use wardkey_http::client;
use wardkey_policy::budget::{Estimate, Limit, Spend};
use wardkey_policy::record::Ending;
use wardkey_processors::Meter;
use wardkey_protocols::Usage;

use crate::providers::prices::{Cost, dollars};
use crate::{Admission, Failure, ModelCallError, RequestContext, Upstream, returned};

/// How many bytes of output an estimate counts as one token.
const BYTES_PER_TOKEN: u64 = 4;
const MILLION: u64 = 1_000_000;
/// How long a call waits for others to give back what they have reserved, and how often it looks.
const CROWDED_WAIT: Duration = Duration::from_secs(10);
const CROWDED_INTERVAL: Duration = Duration::from_millis(200);

/// How far the provider got.
#[derive(Clone, Copy, PartialEq)]
enum Progress {
    /// The provider was not reached, or it refused the key.
    None,
    /// The provider answered with an error. It bills nothing, but one of its tools may have run.
    Errored,
    /// The provider may have begun to work.
    Begun,
    /// The reply came to its end.
    Whole,
}

/// Reserves budget for one model call, sends it and records it. Dropping the recorder records the
/// call too, so a call that is cancelled leaves evidence and is not free.
pub struct ModelCallRecorder<'a> {
    context: &'a RequestContext,
    upstream: &'a Upstream,
    model: String,
    /// The hash of the request's body. Absent until the request is sent.
    request_hash: Option<Hash>,
    response: Sha256,
    estimate: Estimate,
    is_guess: bool,
    /// The call's share of the budgets. Absent before the call is admitted, and once it is
    /// recorded.
    reservation: Option<Reservation>,
    /// Whether the call's record takes the traces of the processors that have run. The record of a
    /// judge's call does not.
    pub(crate) has_processors: bool,
    /// Whether [`Self::send`] leaves it to [`RequestContext::secure`] to wait until the call is on
    /// disk as begun. One commit can then serve for all that a quick call writes.
    pub is_secured_later: bool,
    progress: Progress,
    began: Instant,
    /// How many bytes the model has written so far, from which its output tokens are estimated.
    pub generated_bytes: usize,
    usage: Option<Usage>,
    /// The ids of the tool calls that the reply asked for.
    pub call_ids: Vec<String>,
    /// The tool of each call that the provider ran itself.
    pub provider_calls: Vec<String>,
    /// How the call ended. It is `Cancelled` until something else is known.
    pub ending: Ending,
    /// The call's tracing span, which lasts until the reply has ended.
    span: Span,
}

impl<'a> ModelCallRecorder<'a> {
    /// Prepares a call to `model` with an estimated `input_tokens`. Nothing is reserved or sent
    /// yet.
    pub fn new(
        context: &'a RequestContext,
        upstream: &'a Upstream,
        model: &str,
        input_tokens: u64,
    ) -> Self {
        let price = |usage| context.setup.prices.cost(model, upstream.provider(), usage);
        let input = Usage::tokens(input_tokens, 0);
        let million = Usage::tokens(0, MILLION);
        let input_cost = price(&input);
        let rate = price(&million);
        Self {
            context,
            upstream,
            model: model.to_owned(),
            request_hash: None,
            response: Sha256::new(),
            estimate: Estimate {
                input: input_cost.spend(&input),
                output_rate: rate.nanousd,
                ..Estimate::default()
            },
            is_guess: rate.is_guess,
            reservation: None,
            has_processors: true,
            is_secured_later: false,
            progress: Progress::None,
            began: Instant::now(),
            generated_bytes: 0,
            usage: None,
            call_ids: Vec::new(),
            provider_calls: Vec::new(),
            ending: Ending::Cancelled,
            span: tracing::info_span!(
                "model",
                otel.kind = "client",
                gen_ai.provider.name = upstream.name,
                gen_ai.request.model = model
            ),
        }
    }

    /// Reserves the call and a reply of `output_tokens` in the budgets. If they have room only for
    /// a shorter reply, returns that reply's length in tokens.
    pub async fn reserve(
        &mut self,
        output_tokens: u64,
        is_step: bool,
    ) -> Result<Option<u64>, GateError> {
        let RequestContext {
            runtime,
            caller,
            admission,
            ..
        } = self.context;
        let call = Estimate {
            output_tokens,
            is_step,
            ..self.estimate
        };
        let prompt = is_step.then_some(&admission.prompt);
        let destination = Destination {
            model: self.model.clone(),
            provider: self.upstream.name.clone(),
            config: self.context.setup.version,
        };
        let deadline = Instant::now() + CROWDED_WAIT;
        let reservation = loop {
            match runtime
                .gate
                .for_agents()
                .reserve(
                    caller,
                    &admission.turn,
                    call,
                    prompt.cloned().unwrap_or_default(),
                    Some(destination.clone()),
                )
                .await
            {
                Err(GateError::Reserved(_)) if Instant::now() < deadline => {
                    sleep(CROWDED_INTERVAL).await
                }
                outcome => break outcome?,
            }
        };
        let room = self
            .reservation
            .insert(reservation)
            .allowance()
            .output_tokens;
        Ok((room < output_tokens).then_some(room))
    }

    /// Posts `body` to the provider, and returns its response whatever the status.
    pub async fn send(
        &mut self,
        path: &[&str],
        headers: &HeaderMap,
        body: String,
    ) -> Result<reqwest::Response, Failure> {
        self.request_hash = Some(Hash::of(&body));
        let request = self.upstream.post(path, headers, body)?;
        self.progress = Progress::Begun;
        let sent = request.send().instrument(self.span.clone()).await;
        self.progress = match sent.as_ref().map(|response| response.status().as_u16()) {
            Ok(200..=299) => Progress::Begun,
            Ok(401 | 403) => Progress::None,
            Ok(_) => Progress::Errored,
            Err(error) if error.is_connect() => Progress::None,
            Err(_) => Progress::Begun,
        };
        if self.progress == Progress::Begun
            && let Some(write) = self.reservation.as_mut().and_then(Reservation::take_write)
        {
            if self.is_secured_later {
                self.context.note_unsecured(write);
            } else {
                let agents = self.context.runtime.gate.for_agents();
                agents.secure(&self.context.caller, write).await?;
            }
        }
        sent.map_err(|error| self.upstream.failure(&error))
    }

    /// Sends a request whose answer is one JSON object of at most `limit` bytes. Returns the
    /// headers for the client, and the object.
    pub async fn send_for_json(
        &mut self,
        path: &[&str],
        headers: &HeaderMap,
        body: String,
        limit: usize,
    ) -> Result<(HeaderMap, Fields), ModelCallError> {
        let answer = async {
            let response = self.send(path, headers, body).await?;
            if !response.status().is_success() {
                let refusal = self.upstream.refusal(response).await?;
                self.receive(refusal.body.as_bytes());
                return Err(ModelCallError::Refused(Box::new(refusal)));
            }
            let headers = returned(response.headers());
            let bytes = client::body(response, limit)
                .await
                .map_err(Failure::upstream)?;
            self.receive(&bytes);
            Ok((headers, Fields::parse(&bytes).map_err(Failure::unreadable)?))
        };
        let answer = answer.await;
        self.ending = Ending::Failed;
        answer
    }

    /// Refuses a reply that has grown past all the room that the budgets had. The estimate is
    /// rough, so it must be well past.
    pub fn check_length(&self) -> Result<(), GateError> {
        let is_past = |reservation: &Reservation| {
            self.output_tokens() / 2 > reservation.allowance().output_tokens
        };
        if self.reservation.as_ref().is_some_and(is_past) {
            Err(self.over_budget())
        } else {
            Ok(())
        }
    }

    /// The error that names the limit which leaves the reply the least room.
    pub fn over_budget(&self) -> GateError {
        let Admission { policy, step, .. } = &self.context.admission;
        let limit = self
            .reservation
            .as_ref()
            .map_or(Limit::Tokens, |reservation| reservation.allowance().limit);
        GateError::OverBudget(policy.document().budget(&step.agent).explain(limit))
    }

    /// Whether the provider was never reached, or refused the key.
    pub fn surely_did_nothing(&self) -> bool {
        self.progress == Progress::None
    }

    /// Notes that the reply came to its end.
    pub fn complete(&mut self, usage: Option<Usage>) {
        (self.usage, self.progress) = (usage, Progress::Whole);
    }

    /// Adds `bytes` to the hash of the response.
    pub fn receive(&mut self, bytes: &[u8]) {
        self.response.update(bytes);
    }

    /// What the run has cost while the call goes on. `earlier` is the cost of this step's rejected
    /// attempts.
    pub fn running(&self, earlier: u64) -> Meter {
        let nanousd = self.estimate.with_output(self.output_tokens()).nanousd;
        self.meter(
            earlier,
            Cost {
                nanousd,
                is_guess: self.is_guess,
            },
            false,
        )
    }

    /// What the run has cost now that the call has ended. `earlier` is the cost of this step's
    /// rejected attempts.
    pub fn total(&self, earlier: u64) -> Meter {
        self.meter(earlier, self.cost(), true)
    }

    /// The call's cost, by the provider's counts, or by an estimate if it gave none.
    pub fn cost(&self) -> Cost {
        self.context
            .setup
            .prices
            .cost(&self.model, self.upstream.provider(), &self.counts())
    }

    /// Queues the call's event, unless it is queued already or the call was never reserved. An
    /// error means that the ledger cannot take it.
    pub fn record(&mut self) -> Result<Option<Pending<String>>, GateError> {
        let Some(reservation) = self.reservation.take() else {
            return Ok(None);
        };
        let cost = self.cost();
        let spend = match self.progress {
            Progress::None | Progress::Errored => Spend::default(),
            Progress::Whole => cost.spend(&self.counts()),
            // Nobody knows how far the provider got, least of all with reasoning that it does not
            // show.
            Progress::Begun => cost.spend(&self.counts()).at_least(reservation.spend()),
        };
        let response_hash = Hash::from(<[u8; 32]>::from(self.response.finalize_reset()));
        let call = ModelCall {
            cost_nanousd: cost
                .known()
                .filter(|_| matches!(self.progress, Progress::Begun | Progress::Whole)),
            provider_calls: std::mem::take(&mut self.provider_calls),
            charge: Charge {
                spend,
                reservation: Some(reservation),
                is_step: false,
            },
            model: std::mem::take(&mut self.model),
            provider: Some(self.upstream.name.clone()),
            input_tokens: self.usage.as_ref().map(Usage::input),
            output_tokens: self.usage.as_ref().map(Usage::output),
            ending: Some(self.ending),
            processors: if self.has_processors {
                self.context.take_traces()
            } else {
                Vec::new()
            },
            config: self.context.setup.version,
            micros: self.began.elapsed().as_micros().try_into().ok(),
            request_hash: self.request_hash,
            response_hash,
            call_ids: std::mem::take(&mut self.call_ids),
            blocked: self
                .has_processors
                .then(|| self.context.take_block())
                .flatten(),
        };
        self.context
            .runtime
            .gate
            .for_agents()
            .record_model_call(&self.context.caller, &self.context.admission.turn, call)
            .map(Some)
    }

    fn meter(&self, earlier: u64, Cost { nanousd, is_guess }: Cost, is_final: bool) -> Meter {
        let run_usd =
            self.context.admission.step.spent_usd + dollars(earlier.saturating_add(nanousd));
        Meter {
            run_usd,
            is_guess,
            is_final,
        }
    }

    fn output_tokens(&self) -> u64 {
        (self.generated_bytes as u64).div_ceil(BYTES_PER_TOKEN)
    }

    fn counts(&self) -> Usage {
        self.usage
            .clone()
            .unwrap_or_else(|| Usage::tokens(self.estimate.input.tokens, self.output_tokens()))
    }
}

impl Drop for ModelCallRecorder<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.record() {
            tracing::error!(%error, "a model call was not recorded");
        }
    }
}
