//! Globs over the names of tools, in which `*` stands for any text and `?` for one character.

use std::collections::BTreeMap;

use wildmatch::WildMatch;

const WILDCARDS: [char; 2] = ['*', '?'];

/// Whether `name` has a wildcard.
pub(crate) fn is_glob(name: &str) -> bool {
    name.contains(WILDCARDS)
}

pub(crate) fn compile(patterns: &[String]) -> Vec<WildMatch> {
    patterns
        .iter()
        .map(|pattern| WildMatch::new(pattern))
        .collect()
}

/// Of the `entries` whose glob matches `name`, the one with the most literal characters. If two have
/// as many, neither is given, since the laxer one might not be meant.
pub(crate) fn closest<'a, T>(
    entries: &'a BTreeMap<String, T>,
    name: &str,
) -> Option<(&'a String, &'a T)> {
    let mut matching =
        Vec::from_iter(entries.iter().filter(|(glob, _)| {
            name.starts_with(start(glob)) && WildMatch::new(glob).matches(name)
        }));
    matching.sort_by_key(|(glob, _)| literals(glob));
    match matching.as_slice() {
        [.., (second, _), (first, _)] if literals(second) == literals(first) => None,
        _ => matching.pop(),
    }
}

/// How many literal characters `glob` has.
pub(crate) fn literals(glob: &str) -> usize {
    glob.chars().filter(|c| !WILDCARDS.contains(c)).count()
}

/// Whether some name may match both `a` and `b`. For two globs it compares only their literal ends,
/// and so errs toward yes.
pub(crate) fn may_overlap(a: &str, b: &str) -> bool {
    match (is_glob(a), is_glob(b)) {
        (_, false) => WildMatch::new(a).matches(b),
        (false, true) => WildMatch::new(b).matches(a),
        (true, true) => {
            (start(a).starts_with(start(b)) || start(b).starts_with(start(a)))
                && (end(a).ends_with(end(b)) || end(b).ends_with(end(a)))
        }
    }
}

/// What stands before the first wildcard.
pub(crate) fn start(glob: &str) -> &str {
    glob.split(WILDCARDS).next().unwrap_or_default()
}

fn end(glob: &str) -> &str {
    glob.rsplit(WILDCARDS).next().unwrap_or_default()
}
