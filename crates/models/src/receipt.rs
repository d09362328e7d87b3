//! One call to a provider: its share of the budgets, and its evidence.

use sha2::{Digest, Sha256};
use wardkey_evidence::Hash;
use wardkey_gate::{Charge, GateError, ModelCall, Pending, Reservation};
use wardkey_policy::budget::{Estimate, Spend};
use wardkey_policy::record::{Ending, Exchange};
use wardkey_processors::Meter;

use crate::admission::Admission;
use crate::desk::Desk;
use crate::prices::{Usage, dollars};
use crate::upstream::Upstream;

/// In an estimate.
const BYTES_PER_TOKEN: u64 = 4;
const MILLION: u64 = 1_000_000;

/// It is recorded when it is dropped, so a call that is cancelled leaves evidence and is not free.
pub(crate) struct Receipt<'a> {
    desk: &'a Desk,
    upstream: &'a Upstream,
    model: String,
    request_hash: Hash,
    response: Sha256,
    estimate: Estimate,
    has_price: bool,
    /// Absent before the call is admitted, and once it is recorded.
    reservation: Option<Reservation>,
    /// Whether it takes the traces of the processors that have run. A judge's does not.
    pub(crate) has_processors: bool,
    /// Whether the provider may have begun to work.
    pub(crate) is_billable: bool,
    /// Whether the reply came to its end.
    pub(crate) is_whole: bool,
    pub(crate) generated_bytes: usize,
    pub(crate) usage: Option<Usage>,
    pub(crate) call_ids: Vec<String>,
    pub(crate) ending: Ending,
}

impl<'a> Receipt<'a> {
    pub(crate) fn new(desk: &'a Desk, upstream: &'a Upstream, model: &str, input_tokens: u64) -> Self {
        let price = |usage| desk.setup.prices.cost(model, Some(upstream.url()), usage);
        let (input, million) = (
            Usage { input: input_tokens, ..Usage::default() },
            Usage { output: MILLION, ..Usage::default() },
        );
        let (input_cost, rate) = (price(input), price(million));
        Self {
            desk,
            upstream,
            model: model.to_owned(),
            request_hash: Hash::ZERO,
            response: Sha256::new(),
            estimate: Estimate {
                input: input.spend(input_cost),
                output_rate: million.spend(rate).nanousd,
                ..Estimate::default()
            },
            has_price: rate.is_some(),
            reservation: None,
            has_processors: true,
            is_billable: false,
            is_whole: false,
            generated_bytes: 0,
            usage: None,
            call_ids: Vec::new(),
            ending: Ending::Cancelled,
        }
    }

    /// Takes the call and a reply of `output_tokens` from the budgets. If they have room only for a shorter
    /// reply, gives its length.
    pub(crate) async fn reserve(
        &mut self,
        output_tokens: u64,
        is_step: bool,
    ) -> Result<Option<u64>, GateError> {
        let (Desk { gateway, caller, admission, .. }, call) =
            (self.desk, Estimate { output_tokens, is_step, ..self.estimate });
        let reservation =
            gateway.gate.reserve(caller, &admission.turn, call, is_step && admission.follows_person).await?;
        let room = self.reservation.insert(reservation).allowance().output_tokens;
        Ok((room < output_tokens).then_some(room))
    }

    pub(crate) fn send(&mut self, request: &str) {
        self.request_hash = Hash::of(request);
    }

    /// Refuses a reply that has grown past all the room that the budgets had. The estimate is rough, so it
    /// must be well past.
    pub(crate) fn check_length(&self) -> Result<(), GateError> {
        match self.reservation.as_ref().map(Reservation::allowance) {
            Some(room) if self.output_tokens() / 2 > room.output_tokens => {
                let Admission { policy, step, .. } = &self.desk.admission;
                Err(GateError::OverBudget(policy.document().budget(&step.agent).explain(room.limit)))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn receive(&mut self, bytes: &[u8]) {
        self.response.update(bytes);
    }

    /// What the run has cost while the call goes on. `earlier` is the cost of this step's rejected attempts.
    pub(crate) fn running(&self, earlier: u64) -> Meter {
        self.meter(
            earlier,
            self.has_price.then(|| self.estimate.with_output(self.output_tokens()).nanousd),
            false,
        )
    }

    /// What the run has cost now that it has ended.
    pub(crate) fn total(&self, earlier: u64) -> Meter {
        self.meter(earlier, self.cost(), true)
    }

    /// By the provider's counts, or by an estimate if it gave none.
    pub(crate) fn cost(&self) -> Option<u64> {
        let cost = self.desk.setup.prices.cost(&self.model, Some(self.upstream.url()), self.counts());
        cost.filter(|_| self.is_billable)
    }

    /// Queues the event, if that has not been done. An error means that the ledger cannot take it.
    pub(crate) fn record(&mut self) -> Result<Option<Pending<String>>, GateError> {
        let Some(reservation) = self.reservation.take() else { return Ok(None) };
        let cost_nanousd = self.cost();
        let spend = match (self.is_billable, self.is_whole) {
            (false, _) => Spend::default(),
            (true, true) => self.counts().spend(cost_nanousd),
            // Nobody knows how far the provider got, least of all with reasoning that it does not show.
            (true, false) => self.counts().spend(cost_nanousd).at_least(reservation.spend()),
        };
        let response_hash = Hash::from(<[u8; 32]>::from(self.response.finalize_reset()));
        let call = ModelCall {
            cost_nanousd,
            charge: Charge { spend, reservation: Some(reservation), is_step: false },
            model: std::mem::take(&mut self.model),
            provider: Some(self.upstream.name.clone()),
            input_tokens: self.usage.map(|usage| usage.input),
            output_tokens: self.usage.map(|usage| usage.output),
            ending: Some(self.ending),
            processors: if self.has_processors { self.desk.take_traces() } else { Vec::new() },
            exchange: Exchange {
                request_hash: Some(self.request_hash),
                response_hash,
                call_ids: std::mem::take(&mut self.call_ids),
            },
        };
        self.desk.gateway.gate.record_model_call(&self.desk.caller, &self.desk.admission.turn, call).map(Some)
    }

    fn meter(&self, earlier: u64, cost: Option<u64>, is_final: bool) -> Meter {
        let run_usd =
            cost.map(|cost| self.desk.admission.step.spent_usd + dollars(earlier.saturating_add(cost)));
        Meter { run_usd, is_final }
    }

    fn output_tokens(&self) -> u64 {
        (self.generated_bytes as u64).div_ceil(BYTES_PER_TOKEN)
    }

    fn counts(&self) -> Usage {
        self.usage.unwrap_or(Usage {
            input: self.estimate.input.tokens,
            output: self.output_tokens(),
            ..Usage::default()
        })
    }
}

impl Drop for Receipt<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.record() {
            tracing::error!(%error, "a model call was not recorded");
        }
    }
}
