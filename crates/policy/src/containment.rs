//! The reasons that a session's labels give for holding a write.

use wardkey_evidence::visible;

use crate::document::Tool;
use crate::provenance::{Basis, MAX_REFERENCES, Origin, Reference};
use crate::{Facts, Label, Source};

/// Each label that is a reason to hold the write, with a sentence that says why.
pub(crate) fn concerns(
    tool: Option<&Tool>,
    references: &[Reference],
    facts: &Facts,
) -> Vec<(Label, String)> {
    let concern = |(label, source): (&Label, &Source)| {
        let sentence = match label {
            Label::Untrusted => unvouched(tool, references, &facts.origins, source)?,
            Label::Private if tool.is_some_and(|tool| tool.internal) => return None,
            Label::Private => {
                format!(
                    "this call sends data out, and the session has read {source}, which is private"
                )
            }
        };
        Some((*label, sentence))
    };
    facts.labels.iter().filter_map(concern).collect()
}

/// Why a write after untrusted text is not vouched for, or `None` if it is. The answer rests on the
/// recorded origins and not on a new search for links, because the list of domains that such a
/// search uses changes over time.
fn unvouched(
    tool: Option<&Tool>,
    references: &[Reference],
    origins: &[Origin],
    taint: &Source,
) -> Option<String> {
    let exposure = format!("the session has read {taint}, which is untrusted");
    let high_stakes = tool.is_some_and(|tool| tool.high_stakes);
    let unvouched_origins = origins
        .iter()
        .enumerate()
        .filter(|(_, origin)| !origin.vouches(high_stakes));
    // An origin that is known to be untrusted tells a reviewer the most, so it is preferred.
    if let Some((index, origin)) =
        unvouched_origins.min_by_key(|(_, origin)| origin.basis != Basis::Untrusted)
    {
        let Some(reference) = references
            .get(index)
            .filter(|_| origins.len() <= MAX_REFERENCES)
        else {
            return Some(format!(
                "the call has more than {MAX_REFERENCES} targets and links to trace, and {exposure}"
            ));
        };
        if let Some(unchecked) = reference.unchecked {
            return Some(format!(
                "{exposure}, and {}",
                visible(&unchecked.explain(&reference.argument))
            ));
        }
        return Some(explain_origin(reference, origin, high_stakes, &exposure));
    }
    let targets = references
        .iter()
        .filter(|reference| reference.is_target)
        .count();
    if targets == 0 && tool.is_none_or(|tool| tool.targets.is_empty()) {
        Some(format!(
            "the tool declares no `targets` that could be vouched for, and {exposure}"
        ))
    } else if targets == 0 || origins.iter().filter(|origin| origin.target).count() != targets {
        let names = tool
            .map(|tool| tool.targets.join("`, `"))
            .unwrap_or_default();
        Some(format!(
            "the call names no target in `{names}` that could be vouched for, and {exposure}"
        ))
    } else {
        None
    }
}

/// Says where `value` came from, and why that does not vouch for it.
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
    let value = visible(&format!("`{argument}` {verb} \"{value:.120}\""));
    match (origin.basis, &origin.source) {
        (Basis::Untrusted, Some(source)) => {
            format!("{value}, which came from {source}, and that is untrusted")
        }
        (_, Some(source)) => format!(
            "{value}, which came from {source}; only the user may name this tool's targets, since {exposure}"
        ),
        _ if origin.target && high_stakes => {
            format!("{value}, which the user did not, and {exposure}")
        }
        _ => format!("{value}, which neither the user nor a trusted source gave, and {exposure}"),
    }
}
