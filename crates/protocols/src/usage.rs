//! Reads what a provider says that a reply has used.

use wardkey_fields::Fields;

/// The number at `path` in `holder`, or 0.
pub(crate) fn count(holder: &Fields, path: &[&str]) -> u64 {
    match path {
        [] => 0,
        [key] => holder.or_empty(key).unwrap_or_default(),
        [key, rest @ ..] => count(&holder.or_empty(key).unwrap_or_default(), rest),
    }
}

/// The string at `key`, unless it is absent or empty.
pub(crate) fn nonempty_text(holder: &Fields, key: &str) -> Option<String> {
    holder.text(key).ok().filter(|text| !text.is_empty())
}

/// Reads the usage in either of OpenAI's protocols, which differ only in what they call the counts.
pub(crate) fn openai(body: &Fields, input_key: &str, output_key: &str) -> Option<Usage> {
    let usage: Fields = body.get("usage").ok()??;
    let input: u64 = usage.get(input_key).ok()??;
    let output: u64 = usage.get(output_key).ok()??;
    let input_details = format!("{input_key}_details");
    let output_details = format!("{output_key}_details");
    let cache_reads: [&[&str]; 4] = [
        &[&input_details, "cached_tokens"],
        &["prompt_cache_hit_tokens"],
        &["cached_tokens"],
        &["num_cached_tokens"],
    ];
    let counts = Counts {
        input,
        // Google and xAI bill reasoning as output, and count it only in the total.
        output: output.max(count(&usage, &["total_tokens"]).saturating_sub(input)),
        cache_read: cache_reads
            .iter()
            .map(|path| count(&usage, path))
            .max()
            .unwrap_or_default(),
        cache_write: count(&usage, &[&input_details, "cache_write_tokens"]),
        input_audio: count(&usage, &[&input_details, "audio_tokens"]),
        reasoning: count(&usage, &[&output_details, "reasoning_tokens"]),
        ..Counts::default()
    };
    let model = nonempty_text(body, "model");
    let tier = nonempty_text(body, "service_tier");
    Some(Usage {
        parts: vec![counts],
        model,
        tier,
        billed_usd: billed(&usage),
        is_us_only: false,
    })
}

/// The cost in dollars that OpenRouter states. If the user brought their own key for a provider,
/// that provider's bill is added.
fn billed(usage: &Fields) -> Option<f64> {
    let details: Fields = usage.get("cost_details").ok()??;
    let upstream_usd = details.get("upstream_inference_cost").ok().flatten();
    let upstream_usd = upstream_usd
        .filter(|_| usage.raw("is_byok") == Some("true"))
        .unwrap_or(0.0);
    Some(usage.get::<f64>("cost").ok()?? + upstream_usd).filter(|usd| *usd >= 0.0)
}

/// Reads Anthropic's usage. Anthropic lists each time that it ran a model for a reply, and leaves
/// compactions and advisors out of the totals.
pub(crate) fn anthropic(usage: &Fields, model: Option<String>) -> Option<Usage> {
    let iterations: Vec<Fields> = usage.or_empty("iterations").unwrap_or_default();
    let is_in_totals = |iteration: &Fields| {
        matches!(
            iteration.raw("type"),
            Some("\"message\"" | "\"fallback_message\"")
        )
    };
    let totals = anthropic_counts(usage)?;
    let mut parts = Vec::new();
    if !iterations.iter().any(is_in_totals) {
        parts.push(totals);
    }
    parts.extend(iterations.iter().filter_map(anthropic_counts));
    if let Some(first) = parts.first_mut() {
        first.web_searches = count(usage, &["server_tool_use", "web_search_requests"]);
    }
    Some(Usage {
        parts,
        model,
        tier: nonempty_text(usage, "speed").filter(|speed| speed == "fast"),
        is_us_only: usage.raw("inference_geo") == Some("\"us\""),
        billed_usd: billed(usage),
    })
}

/// Reads the counts of one run of an Anthropic model. Anthropic leaves cached tokens out of
/// `input_tokens`, so they are added here.
fn anthropic_counts(usage: &Fields) -> Option<Counts> {
    let cache_read = count(usage, &["cache_read_input_tokens"]);
    let cache_write = count(usage, &["cache_creation_input_tokens"]);
    Some(Counts {
        model: nonempty_text(usage, "model"),
        is_fallback: usage.raw("type") == Some("\"fallback_message\""),
        input: usage
            .get::<u64>("input_tokens")
            .ok()??
            .saturating_add(cache_read)
            .saturating_add(cache_write),
        output: usage.get("output_tokens").ok()??,
        cache_read,
        cache_write,
        cache_write_1h: count(usage, &["cache_creation", "ephemeral_1h_input_tokens"]),
        ..Counts::default()
    })
}

/// What one reply has used, as its provider counts.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// The counts of each run of a model. Each run is priced alone, since a long input has a higher
    /// price for all of its tokens.
    pub parts: Vec<Counts>,
    /// The model that answered, which may not be the one that was asked for.
    pub model: Option<String>,
    /// The service tier or the speed that the provider says it used, which can change the price.
    pub tier: Option<String>,
    /// Whether the model ran in the United States only, which costs more.
    pub is_us_only: bool,
    /// The cost in dollars, if the provider states it.
    pub billed_usd: Option<f64>,
}

/// What one run of a model has used. The totals include each kind of token that is also counted
/// apart.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// The model that ran. `None` means the reply's model.
    pub model: Option<String>,
    /// Whether this run's model took over from the model that was asked for.
    pub is_fallback: bool,
    /// All input tokens, cached or not.
    pub input: u64,
    /// All output tokens, including reasoning.
    pub output: u64,
    /// The input tokens that were read from the provider's cache.
    pub cache_read: u64,
    /// The input tokens that were written to the provider's cache.
    pub cache_write: u64,
    /// The part of `cache_write` that is kept for an hour.
    pub cache_write_1h: u64,
    /// The input tokens that are audio.
    pub input_audio: u64,
    /// The input tokens that are images.
    pub input_image: u64,
    /// The output tokens that are images.
    pub output_image: u64,
    /// The output tokens that are reasoning.
    pub reasoning: u64,
    /// How many web searches the provider ran.
    pub web_searches: u64,
    /// How many file searches the provider ran.
    pub file_searches: u64,
}

impl Usage {
    /// The usage of one run of a model, of which only the two totals are known.
    pub fn tokens(input: u64, output: u64) -> Self {
        Self {
            parts: vec![Counts {
                input,
                output,
                ..Counts::default()
            }],
            ..Self::default()
        }
    }

    /// The input tokens of all parts together.
    pub fn input(&self) -> u64 {
        self.parts
            .iter()
            .fold(0, |sum, part| sum.saturating_add(part.input))
    }

    /// The output tokens of all parts together.
    pub fn output(&self) -> u64 {
        self.parts
            .iter()
            .fold(0, |sum, part| sum.saturating_add(part.output))
    }
}

impl Counts {
    /// A copy of the counts in which no kind of token exceeds the total that it is part of.
    pub fn consistent(&self) -> Self {
        let cache_read = self.cache_read.min(self.input);
        let cache_write = self.cache_write.min(self.input - cache_read);
        let uncached = self.input - cache_read - cache_write;
        Self {
            cache_read,
            cache_write,
            cache_write_1h: self.cache_write_1h.min(cache_write),
            input_audio: self.input_audio.min(uncached),
            input_image: self.input_image.min(uncached),
            output_image: self.output_image.min(self.output),
            reasoning: self.reasoning.min(self.output),
            ..self.clone()
        }
    }
}
