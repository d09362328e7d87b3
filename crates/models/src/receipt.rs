//! The evidence of one call to a provider.

use sha2::{Digest, Sha256};
use wardkey_evidence::Hash;
use wardkey_gate::{GateError, ModelCall, Pending};
use wardkey_policy::record::{Ending, Exchange};
use wardkey_processors::Meter;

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
    input_tokens: u64,
    request_hash: Hash,
    response: Sha256,
    /// The cost of the input, and of a million tokens of output.
    rates: Option<Option<(u64, u64)>>,
    is_recorded: bool,
    /// Whether it takes the traces of the processors that have run. A judge's does not.
    pub(crate) has_processors: bool,
    /// Whether the provider may have begun to work.
    pub(crate) is_billable: bool,
    pub(crate) generated_bytes: usize,
    pub(crate) usage: Option<Usage>,
    pub(crate) call_ids: Vec<String>,
    pub(crate) ending: Ending,
}

impl<'a> Receipt<'a> {
    pub(crate) fn new(
        desk: &'a Desk,
        upstream: &'a Upstream,
        model: &str,
        request: &str,
        input_tokens: u64,
    ) -> Self {
        Self {
            desk,
            upstream,
            model: model.to_owned(),
            input_tokens,
            request_hash: Hash::of(request),
            response: Sha256::new(),
            rates: None,
            is_recorded: false,
            has_processors: true,
            is_billable: false,
            generated_bytes: 0,
            usage: None,
            call_ids: Vec::new(),
            ending: Ending::Cancelled,
        }
    }

    pub(crate) fn receive(&mut self, bytes: &[u8]) {
        self.response.update(bytes);
    }

    /// What the run has cost while the call goes on. `earlier` is the cost of this step's rejected attempts.
    pub(crate) fn running(&mut self, earlier: u64) -> Meter {
        let rates = self.rates.unwrap_or_else(|| {
            let input = self.price(Usage { input: self.input_tokens, ..Usage::default() });
            input.zip(self.price(Usage { output: MILLION, ..Usage::default() }))
        });
        self.rates = Some(rates);
        let so_far = |(input, output): (u64, u64)| {
            input.saturating_add(output.saturating_mul(self.output_tokens()) / MILLION)
        };
        self.meter(earlier, rates.map(so_far), false)
    }

    /// What the run has cost now that it has ended.
    pub(crate) fn total(&self, earlier: u64) -> Meter {
        self.meter(earlier, self.cost(), true)
    }

    /// By the provider's counts, or by an estimate if it gave none.
    pub(crate) fn cost(&self) -> Option<u64> {
        let estimate = Usage { input: self.input_tokens, output: self.output_tokens(), ..Usage::default() };
        self.price(self.usage.unwrap_or(estimate)).filter(|_| self.is_billable)
    }

    /// Queues the event, if that has not been done. An error means that the ledger cannot take it.
    pub(crate) fn record(&mut self) -> Result<Option<Pending<String>>, GateError> {
        if std::mem::replace(&mut self.is_recorded, true) {
            return Ok(None);
        }
        let response_hash = Hash::from(<[u8; 32]>::from(self.response.finalize_reset()));
        let call = ModelCall {
            cost_nanousd: self.cost(),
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

    fn price(&self, usage: Usage) -> Option<u64> {
        self.desk.setup.prices.cost(&self.model, Some(self.upstream.url()), usage)
    }
}

impl Drop for Receipt<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.record() {
            tracing::error!(%error, "a model call was not recorded");
        }
    }
}
