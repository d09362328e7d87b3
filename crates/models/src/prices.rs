//! What a model call costs, in billionths of a dollar.

use std::collections::BTreeMap;

use genai_prices::{Calculator, PriceRequest, UsageKey};
use schemars::JsonSchema;
use serde::Deserialize;
use wardkey_policy::budget::Spend;
use wardkey_policy::{Finding, Place};
use wildmatch::WildMatch;

const NANO: f64 = 1e9;
const MILLION: f64 = 1e6;
/// Budgets take a model with no known price to be among the dearest.
const UNKNOWN: Price = Price { input: 15.0, output: 75.0, cached_input: None };

/// Tokens, as the provider counts them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    /// With those read from the cache and written to it.
    pub(crate) input: u64,
    pub(crate) output: u64,
    pub(crate) cache_read: u64,
    pub(crate) cache_write: u64,
}

impl Usage {
    /// What it takes from a budget, given its `cost` if its model has a price.
    pub(crate) fn spend(self, cost: Option<u64>) -> Spend {
        Spend {
            tokens: self.input.saturating_add(self.output),
            nanousd: cost.unwrap_or_else(|| nano(UNKNOWN.dollars(self))),
        }
    }
}

/// A model's price as its user gives it: US dollars for a million tokens.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    input: f64,
    output: f64,
    cached_input: Option<f64>,
}

impl Price {
    fn dollars(&self, usage: Usage) -> f64 {
        let cached = usage.cache_read.min(usage.input);
        let input = (usage.input - cached) as f64 * self.input
            + cached as f64 * self.cached_input.unwrap_or(self.input);
        (input + usage.output as f64 * self.output) / MILLION
    }
}

/// The longest glob first.
#[derive(Default)]
pub(crate) struct Prices(Vec<(WildMatch, Price)>);

impl Prices {
    pub(crate) fn new(given: BTreeMap<String, Price>, errors: &mut Vec<Finding>) -> Self {
        let mut given = Vec::from_iter(given);
        for (glob, Price { input, output, cached_input }) in &given {
            if input.min(*output).min(cached_input.unwrap_or_default()) < 0.0 {
                errors.push(
                    Place::of("prices").key(glob).error("a price cannot be negative; use 0 for a free model"),
                );
            }
        }
        given.sort_by_key(|(glob, _)| std::cmp::Reverse(glob.len()));
        Self(given.into_iter().map(|(glob, price)| (WildMatch::new(&glob), price)).collect())
    }

    /// Reads the list in the binary now, and not in the first request.
    pub(crate) fn load() {
        let _ = Calculator::bundled();
    }

    /// The cost of `usage` from `model`, served by `provider`, if it has a known price.
    pub(crate) fn cost(&self, model: &str, provider: Option<&str>, usage: Usage) -> Option<u64> {
        Some(nano(match self.0.iter().find(|(glob, _)| glob.matches(model)) {
            Some((_, price)) => price.dollars(usage),
            None => {
                listed(model, provider, Usage { cache_read: usage.cache_read.min(usage.input), ..usage })?
            }
        }))
    }
}

fn nano(dollars: f64) -> u64 {
    (dollars * NANO).round() as u64
}

/// The list's name for whoever serves at `url`.
pub(crate) fn provider_at(url: &str) -> Option<&'static str> {
    Some(Calculator::bundled().find_provider(None, Some(url)).ok()??.id())
}

fn listed(model: &str, provider: Option<&str>, usage: Usage) -> Option<f64> {
    let counts = genai_prices::Usage::from([
        (UsageKey::INPUT_TOKENS, usage.input as f64),
        (UsageKey::OUTPUT_TOKENS, usage.output as f64),
        (UsageKey::CACHE_READ_TOKENS, usage.cache_read as f64),
        (UsageKey::CACHE_WRITE_TOKENS, usage.cache_write as f64),
    ]);
    let price = |request: PriceRequest<'_>| Calculator::bundled().calculate(&request).ok();
    let at_provider = provider.and_then(|id| price(PriceRequest::new(model, &counts).with_provider_id(id)));
    Some(at_provider.or_else(|| price(PriceRequest::new(model, &counts)))?.total_price)
}

pub(crate) fn dollars(nanousd: u64) -> f64 {
    nanousd as f64 / NANO
}
