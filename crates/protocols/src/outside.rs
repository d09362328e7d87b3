//! What a reply shows that its model has read or done beyond its request.

use wardkey_fields::{Fields, Parsed};

use crate::kinds::Kind;
use crate::{kinds, offer};

/// How many of the calls that a provider ran for one reply are recorded.
const MAX_PROVIDER_CALLS: usize = 1_024;

/// What a reply shows that its model has read or done beyond its request.
#[derive(Default)]
pub struct Outside {
    /// The name of each outside source that the model has read. Each labels the session.
    pub sources: Vec<String>,
    /// The tool of each call that the provider ran.
    pub provider_calls: Vec<String>,
}

impl Outside {
    /// Notes the provider's call and the source that an item or a block of a reply shows. Call it
    /// once for each item or block. Refuses an unknown kind that a client could act on.
    pub(crate) fn note(&mut self, kind: Kind, holder: &Fields) -> Parsed<()> {
        match kind {
            Kind::Unknown => kinds::refuse_if_actionable(holder)?,
            Kind::ProviderCall(tool) => {
                self.note_call(&offer::qualified(tool, holder.text("name")?))
            }
            _ => {}
        }
        if let Some(source) = kind.source(holder) {
            self.note_source(source);
        }
        Ok(())
    }

    pub(crate) fn note_call(&mut self, tool: &str) {
        if self.provider_calls.len() < MAX_PROVIDER_CALLS {
            self.provider_calls
                .push(format!("{:.128}", tool.trim_end_matches('.')));
        }
    }

    pub(crate) fn note_source(&mut self, source: String) {
        if !self.sources.contains(&source) && self.sources.len() < MAX_PROVIDER_CALLS {
            self.sources.push(source);
        }
    }

    /// Notes what a text's citations show. Some providers tell of a search in no other way.
    pub(crate) fn note_citations(&mut self, holder: &Fields) {
        for key in ["annotations", "citations"] {
            for citation in holder.or_empty::<Vec<Fields>>(key).unwrap_or_default() {
                self.note_citation(&citation);
            }
        }
    }

    pub(crate) fn note_citation(&mut self, citation: &Fields) {
        if let Some(source) = kinds::cited_source(citation) {
            self.note_source(source);
        }
    }
}
