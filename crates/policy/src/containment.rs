//! The reasons that a session's labels give for holding a write. Each says what would have let the
//! call pass.

use wardkey_evidence::visible;

use crate::document::Tool;
use crate::provenance::spelling::Spellings;
use crate::provenance::{Basis, Clearance, MAX_REFERENCES, Origin, Reference};
use crate::{Call, Facts, Label, Source};

/// A write, with where its values came from.
pub(crate) struct TracedWrite<'a> {
    pub(crate) call: &'a Call,
    /// Absent if the tool is not declared.
    pub(crate) tool: Option<&'a Tool>,
    pub(crate) references: &'a [Reference],
    pub(crate) facts: &'a Facts,
}

impl TracedWrite<'_> {
    /// Each label that is a reason to hold the write, with a sentence that says why.
    pub(crate) fn concerns(&self) -> Vec<(Label, String)> {
        let concern = |(label, source): (&Label, &Source)| {
            let sentence = match label {
                Label::Untrusted => self.unvouched(source),
                Label::Private => self.disclosure(source),
            };
            Some((*label, sentence?))
        };
        self.facts.labels.iter().filter_map(concern).collect()
    }

    /// Why the write could send out private data from `source`, or `None` if it cannot.
    fn disclosure(&self, source: &Source) -> Option<String> {
        let origins = &self.facts.origins;
        let is_cleared = |tool: &Tool| {
            let mut targets = origins.iter().filter(|origin| origin.target);
            targets.all(|origin| origin.clearance == Some(Clearance::Recipient))
                || origins.iter().all(|origin| origin.clearance.is_some())
                    && tool.gets_only_targets(&self.call.arguments)
        };
        if self.tool.is_some_and(|tool| {
            tool.internal || self.unvouched(source).is_none() && is_cleared(tool)
        }) {
            return None;
        }
        let remedy = if origins.iter().any(|origin| origin.target) {
            "it would pass with only targets that are vouched for and not private, or once its targets are allowed for the session"
        } else {
            "it would pass if the tool were `internal`, or a rule waived `private`"
        };
        Some(format!(
            "this call could send data out, and the session has read {source}, which is private; {remedy}"
        ))
    }

    /// Why a write after untrusted text is not vouched for, or `None` if it is. The answer rests on
    /// the recorded origins and not on a new search for links, because the list of domains that such
    /// a search uses changes over time.
    fn unvouched(&self, taint: &Source) -> Option<String> {
        let origins = &self.facts.origins;
        let exposure = format!("the session has read {taint}, which is untrusted");
        let names = self.tool.map_or(&[][..], |tool| &tool.targets);
        if names.is_empty() {
            return Some(format!(
                "{exposure}, and the tool has no `targets` to check; it would pass if the tool were \
                 `harmless`, or a rule waived `untrusted`"
            ));
        }
        let high_stakes = self.tool.is_some_and(|tool| tool.high_stakes);
        let unvouched = origins
            .iter()
            .enumerate()
            .filter(|(_, origin)| !origin.vouches(high_stakes));
        // An origin that is known to be untrusted tells a reviewer the most, so it is preferred.
        if let Some((index, origin)) =
            unvouched.min_by_key(|(_, origin)| origin.basis != Basis::Untrusted)
        {
            let reference = self
                .references
                .get(index)
                .filter(|_| origins.len() <= MAX_REFERENCES);
            return Some(match reference {
                None => format!(
                    "{exposure}, and the call has more than {MAX_REFERENCES} targets and links to trace; split it"
                ),
                Some(Reference {
                    unchecked: Some(unchecked),
                    argument,
                    ..
                }) => {
                    format!("{exposure}, and {}", visible(&unchecked.explain(argument)))
                }
                Some(reference) => explain_origin(reference, origin, high_stakes, &exposure),
            });
        }
        let targets = self
            .references
            .iter()
            .filter(|reference| reference.is_target)
            .count();
        let traced_targets = origins.iter().filter(|origin| origin.target).count();
        (targets == 0 || traced_targets != targets).then(|| {
            let names = names.join("`, `");
            format!("{exposure}, and the call names no target in `{names}` that could be vouched for; give one")
        })
    }
}

/// Says where a value came from, why that does not vouch for it, and what would.
fn explain_origin(
    Reference {
        argument, value, ..
    }: &Reference,
    origin: &Origin,
    high_stakes: bool,
    exposure: &str,
) -> String {
    let verb = if origin.target {
        "names"
    } else {
        "has the address"
    };
    let subject = visible(&format!("`{argument}` {verb} \"{value:.120}\""));
    let is_number = Spellings::of(&format!("{value:.120}"), argument).is_number();
    let finding = match (origin.basis, &origin.source) {
        // Any text may hold a short number by chance, so a mention does not show where it came from.
        (Basis::Untrusted, Some(source)) if !is_number => {
            format!("came from {source}, and that is untrusted")
        }
        (Basis::Unknown | Basis::Untrusted, _) | (_, None) => {
            format!("nothing vouches for, and {exposure}")
        }
        (_, Some(source)) => format!(
            "came from {source}; only the user may name this tool's targets, since {exposure}"
        ),
    };
    let who = if origin.target && high_stakes {
        "the user"
    } else {
        "the user or a trusted tool"
    };
    let how = if is_number {
        "as an id, and not as a bare number"
    } else {
        "whole"
    };
    format!("{subject}, which {finding}; it would pass if {who} gave it {how}")
}
