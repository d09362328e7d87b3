//! The processors that need nothing but their host. `docs/processors.md` has an entry for each.

mod batch;
mod cost;
mod judged;
mod language;
mod patterns;
mod prompt_leak;
mod redact;
mod rubrics;
mod steering;
mod token_limit;
mod unicode;

use crate::{Build, Catalog, Processor, SettingsError};

type Built = Result<Box<dyn Processor>, SettingsError>;

const ALL: &[(&str, Build)] = &[
    ("pii", patterns::pii),
    ("regex", patterns::regex),
    ("system_prompt", prompt_leak::build),
    ("unicode", unicode::build),
    ("language", language::build),
    ("token_limit", token_limit::build),
    ("batch", batch::build),
    ("topic", rubrics::topic),
    ("moderation", rubrics::moderation),
    ("injection", rubrics::injection),
    ("drift", rubrics::drift),
    ("escalation", rubrics::escalation),
    ("tool_call_filter", steering::tool_call_filter),
    ("router", steering::router),
    ("prerequisites", steering::prerequisites),
    ("wrap_up", steering::wrap_up),
    ("footer", steering::footer),
    ("cost", cost::build),
];

impl Catalog {
    /// The catalog of this crate's processor types.
    pub fn builtin() -> Self {
        Self::of(ALL)
    }
}
