//! The reasons that a session's labels give for holding a write. Each says what would have let the
//! call pass.

use wardkey_evidence::visible;

use crate::document::Tool;
use crate::provenance::spelling::Spellings;
use crate::provenance::{Basis, Clearance, MAX_REFERENCES, Origin, Reference};
use crate::{Call, Facts, Label, Source, words};

/// The shortest value that a text is unlikely to hold by chance.
const LEAST_TELLING_BYTES: usize = 3;
const MAX_NAMED_ARGUMENTS: usize = 4;

/// A write, with where its values came from.
pub(crate) struct TracedWrite<'a> {
    pub(crate) call: &'a Call,
    /// Absent if the tool is not declared.
    pub(crate) tool: Option<&'a Tool>,
    pub(crate) references: &'a [Reference],
    pub(crate) facts: &'a Facts,
}

/// Why one label holds a write.
pub(crate) struct Concern {
    pub(crate) label: Label,
    pub(crate) finding: String,
    /// What would lift the concern. It is worth saying only if nothing else holds the write.
    pub(crate) remedy: String,
}

impl TracedWrite<'_> {
    /// The concern of each label that is a reason to hold the write.
    pub(crate) fn concerns(&self) -> Vec<Concern> {
        let concern = |(label, source): (&Label, &Source)| match label {
            Label::Untrusted => self.unvouched(source),
            Label::Private => self.disclosure(source),
        };
        self.facts.labels.iter().filter_map(concern).collect()
    }

    /// Whether the write has targets, and all else in it is vouched for.
    pub(crate) fn lacks_only_its_targets(&self) -> bool {
        let origins = &self.facts.origins;
        origins.iter().any(|origin| origin.target)
            && origins
                .iter()
                .all(|origin| origin.target || origin.vouches(false))
    }

    /// Why the write could send out private data from `source`, or `None` if it cannot.
    fn disclosure(&self, source: &Source) -> Option<Concern> {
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
            "it would pass once its targets are allowed for the session"
        } else {
            "it would pass if the tool were `internal`, or a rule waived `private`"
        };
        Some(Concern {
            label: Label::Private,
            finding: format!(
                "this call could send data out, and the session has read {source}, which is private"
            ),
            remedy: remedy.to_owned(),
        })
    }

    /// Why a write after untrusted text is not vouched for, or `None` if it is. The answer rests on
    /// the recorded origins and not on a new search for links, because the list of domains that such
    /// a search uses changes over time.
    fn unvouched(&self, taint: &Source) -> Option<Concern> {
        let origins = &self.facts.origins;
        let exposure = format!("the session has read {taint}, which is untrusted");
        let concern = |fault: &str, remedy: &str| Concern {
            label: Label::Untrusted,
            finding: visible(&format!("{exposure}, and {fault}")),
            remedy: visible(remedy),
        };
        let names = self.tool.map_or(&[][..], |tool| &tool.targets);
        if names.is_empty() {
            let remedy = "it would pass if the tool were `harmless`, or a rule waived `untrusted`";
            return Some(concern("the tool has no `targets` to check", remedy));
        }

        let high_stakes = self.tool.is_some_and(|tool| tool.high_stakes);
        let unvouched = Vec::from_iter(
            origins
                .iter()
                .enumerate()
                .filter(|(_, origin)| !origin.vouches(high_stakes)),
        );
        // An origin that is known to be untrusted tells a reviewer the most, so it is preferred.
        if let Some((index, origin)) = unvouched
            .iter()
            .min_by_key(|(_, origin)| origin.basis != Basis::Untrusted)
        {
            let Some(reference) = self
                .references
                .get(*index)
                .filter(|_| origins.len() <= MAX_REFERENCES)
            else {
                let fault =
                    format!("the call has more than {MAX_REFERENCES} targets and links to trace");
                return Some(concern(&fault, "split it"));
            };
            return Some(match reference.unchecked {
                Some(unchecked) => {
                    let (fault, remedy) = unchecked.explain(&reference.argument);
                    concern(&fault, &remedy)
                }
                None => explain_origin(
                    reference,
                    origin,
                    high_stakes,
                    &exposure,
                    unvouched.len() - 1,
                ),
            });
        }

        let targets = self
            .references
            .iter()
            .filter(|reference| reference.is_target)
            .count();
        let traced_targets = origins.iter().filter(|origin| origin.target).count();
        (targets == 0 || traced_targets != targets).then(|| {
            let fault = format!("the call names no target in `{}`", names.join("`, `"));
            concern(&fault, "give one, or correct the tool's `targets`")
        })
    }
}

/// Says where a value came from, why that does not vouch for it, and what would. `others` is how many
/// more of the call's values are not vouched for.
fn explain_origin(
    reference: &Reference,
    origin: &Origin,
    high_stakes: bool,
    exposure: &str,
    others: usize,
) -> Concern {
    let argument = &reference.argument;
    let value = format!("{:.120}", reference.value);
    let is_number = Spellings::of(&value, argument).is_number();
    // Any text may hold a number or a short word by chance, so a mention does not show where it came from.
    let is_telling = !is_number && value.len() >= LEAST_TELLING_BYTES;
    let why = match (origin.basis, &origin.source) {
        (Basis::Untrusted, Some(source)) if is_telling => {
            format!("came from {source}, and that is untrusted")
        }
        (Basis::Unknown | Basis::Untrusted, _) | (_, None) => {
            format!("nothing vouches for, and {exposure}")
        }
        (_, Some(source)) => format!(
            "came from {source}; only the user may name this tool's targets, since {exposure}"
        ),
    };
    let verb = if origin.target {
        "names"
    } else {
        "has the address"
    };
    let who = if origin.target && high_stakes {
        "the user"
    } else {
        "the user or a trusted tool"
    };
    let how = match words::of_name(argument)
        .into_iter()
        .find(|word| word.len() > 2)
    {
        Some(thing) if is_number => format!("as an id, as in \"{thing} #{value}\""),
        _ => "whole".to_owned(),
    };
    let rest = match others {
        0 => String::new(),
        1 => ", and 1 more of its values".to_owned(),
        _ => format!(", and {others} more of its values"),
    };
    let uses = match Vec::from_iter(reference.arguments().take(MAX_NAMED_ARGUMENTS)).as_slice() {
        [_] => String::new(),
        several => format!(", for each of `{}`", several.join("`, `")),
    };
    Concern {
        label: Label::Untrusted,
        finding: visible(&format!("`{argument}` {verb} \"{value}\", which {why}")),
        remedy: visible(&format!("it would pass if {who} gave it {how}{uses}{rest}")),
    }
}
