//! What a model call costs, in billionths of a dollar.

use std::collections::BTreeMap;

use genai_prices::{Calculator, PriceRequest, UsageKey};
use schemars::JsonSchema;
use serde::Deserialize;
use wardkey_policy::budget::Spend;
use wardkey_policy::{Finding, Place};
use wardkey_protocols::{Counts, Usage};
use wildmatch::WildMatch;

const NANO: f64 = 1e9;
const MILLION: f64 = 1e6;
/// The price of a model that has no known price, which is taken to be among the dearest.
const GUESS: Price = Price {
    input: 15.0,
    output: 75.0,
    cached_input: Some(1.5),
    cache_write: None,
    cache_write_1h: None,
    web_search: Some(0.01),
};
/// The service tiers that cost more than the usual price.
const FASTER_TIERS: [&str; 3] = ["priority", "fast", "ultrafast"];
/// How much more a faster tier is taken to cost where the price list does not say.
const FASTER_FACTOR: f64 = 2.0;
/// The factor that Anthropic charges for inference that stays in the United States.
const US_ONLY_FACTOR: f64 = 1.1;

/// What a call costs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// The cost in billionths of a dollar.
    pub nanousd: u64,
    pub(crate) is_guess: bool,
}

impl Cost {
    fn of(dollars: f64, is_guess: bool) -> Self {
        Self {
            nanousd: (dollars * NANO).round() as u64,
            is_guess,
        }
    }

    /// What a call with this cost and `usage` takes from a budget.
    pub(crate) fn spend(self, usage: &Usage) -> Spend {
        Spend {
            tokens: usage.input().saturating_add(usage.output()),
            nanousd: self.nanousd,
        }
    }

    /// The cost in billionths of a dollar, unless it is a guess.
    pub(crate) fn known(self) -> Option<u64> {
        (!self.is_guess).then_some(self.nanousd)
    }
}

/// A model's price as its user gives it: US dollars for a million tokens, and for one search.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    input: f64,
    output: f64,
    cached_input: Option<f64>,
    cache_write: Option<f64>,
    cache_write_1h: Option<f64>,
    web_search: Option<f64>,
}

impl Price {
    fn dollars(&self, counts: &Counts) -> f64 {
        let cache_write = self.cache_write.unwrap_or(self.input);
        let tokens = [
            (
                counts.input - counts.cache_read - counts.cache_write,
                self.input,
            ),
            (counts.cache_read, self.cached_input.unwrap_or(self.input)),
            (counts.cache_write - counts.cache_write_1h, cache_write),
            (
                counts.cache_write_1h,
                self.cache_write_1h.unwrap_or(cache_write),
            ),
            (counts.output, self.output),
        ];
        let searches = counts.web_searches as f64 * self.web_search.unwrap_or_default();
        tokens
            .iter()
            .map(|(count, price)| *count as f64 * price)
            .sum::<f64>()
            / MILLION
            + searches
    }

    fn is_negative(&self) -> bool {
        let optional = [
            self.cached_input,
            self.cache_write,
            self.cache_write_1h,
            self.web_search,
        ];
        optional
            .into_iter()
            .flatten()
            .chain([self.input, self.output])
            .any(|price| price < 0.0)
    }
}

/// The prices in the config file, each with its glob of models. The longest glob comes first.
#[derive(Default)]
pub struct Prices(Vec<(WildMatch, Price)>);

impl Prices {
    pub(crate) fn new(given: BTreeMap<String, Price>, errors: &mut Vec<Finding>) -> Self {
        let mut given = Vec::from_iter(given);
        for (glob, price) in &given {
            if price.is_negative() {
                errors.push(
                    Place::of("prices")
                        .key(glob)
                        .error("a price cannot be negative; use 0 for a free model"),
                );
            }
        }
        given.sort_by_key(|(glob, _)| std::cmp::Reverse(glob.len()));
        Self(
            given
                .into_iter()
                .map(|(glob, price)| (WildMatch::new(&glob), price))
                .collect(),
        )
    }

    /// Reads the price list in the binary now, so that the first request need not.
    pub(crate) fn load() {
        let _ = Calculator::bundled();
    }

    /// The cost of `usage` in a call to `model`, which `provider` serves. The user's own price
    /// comes first, then the provider's word, then the list.
    pub(crate) fn cost(&self, model: &str, provider: Option<&str>, usage: &Usage) -> Cost {
        if let Some(billed) = usage.billed_usd.filter(|_| self.given(model).is_none()) {
            return Cost::of(billed, false);
        }
        let mut total = Cost::default();
        for part in &usage.parts {
            let served = part
                .model
                .as_deref()
                .or(usage.model.as_deref())
                .unwrap_or(model);
            let is_other_model =
                part.model.is_some() && (part.is_fallback || part.model != usage.model);
            let asked = if is_other_model { served } else { model };
            let cost = self.cost_of_part([asked, served], provider, usage, &part.consistent());
            total.nanousd = total.nanousd.saturating_add(cost.nanousd);
            total.is_guess |= cost.is_guess;
        }
        total
    }

    fn cost_of_part(
        &self,
        [asked, served]: [&str; 2],
        provider: Option<&str>,
        usage: &Usage,
        counts: &Counts,
    ) -> Cost {
        if let Some(price) = self.given(asked).or_else(|| self.given(served)) {
            return Cost::of(price.dollars(counts), false);
        }
        let tier = usage.tier.as_deref();
        let factor = if usage.is_us_only {
            US_ONLY_FACTOR
        } else {
            1.0
        };
        let at = |tier| {
            let usd = listed(served, provider, tier, counts)
                .or_else(|| listed(asked, provider, tier, counts));
            usd.map(|usd| usd * factor)
        };
        match at(tier) {
            Some(usd)
                if tier.is_some_and(|tier| FASTER_TIERS.contains(&tier))
                    && usd > 0.0
                    && at(None) == Some(usd) =>
            {
                Cost::of(usd * FASTER_FACTOR, true)
            }
            Some(usd) => Cost::of(usd, false),
            None => Cost::of(GUESS.dollars(counts), true),
        }
    }

    /// The config file's price for `model`.
    fn given(&self, model: &str) -> Option<&Price> {
        self.0
            .iter()
            .find(|(glob, _)| glob.matches(model))
            .map(|(_, price)| price)
    }
}

/// The price list's name for the provider that serves at `url`.
pub(crate) fn provider_at(url: &str) -> Option<&'static str> {
    Some(
        Calculator::bundled()
            .find_provider(None, Some(url))
            .ok()??
            .id(),
    )
}

/// The cost of `counts` in dollars, by the price list in the binary.
fn listed(model: &str, provider: Option<&str>, tier: Option<&str>, counts: &Counts) -> Option<f64> {
    let all = [
        (UsageKey::INPUT_TOKENS, counts.input),
        (UsageKey::OUTPUT_TOKENS, counts.output),
        (UsageKey::CACHE_READ_TOKENS, counts.cache_read),
        (UsageKey::CACHE_WRITE_TOKENS, counts.cache_write),
        (UsageKey::CACHE_WRITE_1H_TOKENS, counts.cache_write_1h),
        (UsageKey::INPUT_AUDIO_TOKENS, counts.input_audio),
        (UsageKey::INPUT_IMAGE_TOKENS, counts.input_image),
        (UsageKey::OUTPUT_IMAGE_TOKENS, counts.output_image),
        (UsageKey::OUTPUT_REASONING_TOKENS, counts.reasoning),
        (UsageKey::WEB_SEARCHES, counts.web_searches),
        (UsageKey::STORAGE_SEARCHES, counts.file_searches),
    ];
    let mut counts = genai_prices::Usage::new();
    for (key, count) in all.into_iter().filter(|(_, count)| *count > 0) {
        counts.insert(key, count as f64);
    }
    let price = |request: PriceRequest<'_>| {
        let request = match tier {
            Some(tier) => request.with_price_context("service_tier", tier),
            None => request,
        };
        Calculator::bundled().calculate(&request).ok()
    };
    let at_provider =
        provider.and_then(|id| price(PriceRequest::new(model, &counts).with_provider_id(id)));
    Some(
        at_provider
            .or_else(|| price(PriceRequest::new(model, &counts)))?
            .total_price,
    )
}

pub(crate) fn dollars(nanousd: u64) -> f64 {
    nanousd as f64 / NANO
}
