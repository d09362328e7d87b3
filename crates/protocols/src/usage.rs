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

pub(crate) fn word(holder: &Fields, key: &str) -> Option<String> {
    holder.text(key).ok().filter(|word| !word.is_empty())
}

/// OpenAI's protocols differ only in what they call the counts.
pub(crate) fn openai(body: &Fields, input_key: &str, output_key: &str) -> Option<Usage> {
    let usage: Fields = body.get("usage").ok()??;
    let (input, output): (u64, u64) = (usage.get(input_key).ok()??, usage.get(output_key).ok()??);
    let (input_details, output_details) = (
        format!("{input_key}_details"),
        format!("{output_key}_details"),
    );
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
    let (model, tier) = (word(body, "model"), word(body, "service_tier"));
    Some(Usage {
        parts: vec![counts],
        model,
        tier,
        billed_usd: billed(&usage),
        is_us_only: false,
    })
}

/// OpenRouter states its bill. With the user's own key for a provider, that provider bills the rest.
fn billed(usage: &Fields) -> Option<f64> {
    let details: Fields = usage.get("cost_details").ok()??;
    let elsewhere = details.get("upstream_inference_cost").ok().flatten();
    let elsewhere = elsewhere
        .filter(|_| usage.raw("is_byok") == Some("true"))
        .unwrap_or(0.0);
    Some(usage.get::<f64>("cost").ok()?? + elsewhere).filter(|usd| *usd >= 0.0)
}

/// Anthropic lists each time that it ran a model for a reply, and leaves compactions and advisors out of the totals.
pub(crate) fn anthropic(usage: &Fields, model: Option<String>) -> Option<Usage> {
    let iterations: Vec<Fields> = usage.or_empty("iterations").unwrap_or_default();
    let is_in_totals = |own: &Fields| {
        matches!(
            own.raw("type"),
            Some("\"message\"" | "\"fallback_message\"")
        )
    };
    let (totals, mut parts) = (anthropic_counts(usage)?, Vec::new());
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
        tier: word(usage, "speed").filter(|speed| speed == "fast"),
        is_us_only: usage.raw("inference_geo") == Some("\"us\""),
        billed_usd: billed(usage),
    })
}

/// This provider leaves cached tokens out of `input_tokens`.
fn anthropic_counts(usage: &Fields) -> Option<Counts> {
    let cache_read = count(usage, &["cache_read_input_tokens"]);
    let cache_write = count(usage, &["cache_creation_input_tokens"]);
    Some(Counts {
        model: word(usage, "model"),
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
    /// Each is priced alone, since a long input has a higher price for all of its tokens.
    pub parts: Vec<Counts>,
    /// The model that answered, which may not be the one that was asked for.
    pub model: Option<String>,
    pub tier: Option<String>,
    pub is_us_only: bool,
    /// The provider's own word on the cost.
    pub billed_usd: Option<f64>,
}

/// What one run of a model has used. The totals include each kind of token that is also counted apart.
#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// Absent: the reply's.
    pub model: Option<String>,
    /// Whether its model took over from the one that was asked for.
    pub is_fallback: bool,
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// The part of that which is kept for an hour.
    pub cache_write_1h: u64,
    pub input_audio: u64,
    pub input_image: u64,
    pub output_image: u64,
    pub reasoning: u64,
    pub web_searches: u64,
    pub file_searches: u64,
}

impl Usage {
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

    pub fn input(&self) -> u64 {
        self.parts
            .iter()
            .fold(0, |sum, part| sum.saturating_add(part.input))
    }

    pub fn output(&self) -> u64 {
        self.parts
            .iter()
            .fold(0, |sum, part| sum.saturating_add(part.output))
    }
}

impl Counts {
    /// The same, with no kind of token above the total that it is part of.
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
