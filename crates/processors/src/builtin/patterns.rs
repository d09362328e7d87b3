//! `pii` and `regex`: the redactors that look for fixed patterns.

use std::ops::Range;

use super::Built;
use super::redact::{self, Target};
use crate::catalog::nearest_or_all;
use crate::scan::{Candidate, Finder, MATCH, Pattern, Starts, Threads};
use crate::{Conversation, Settings, SettingsError, detect};

const MAX_PATTERNS: usize = 256;
/// Matches whole words that are seldom innocent. A longer list would flag ordinary text.
const PROFANITY: &str = concat!(
    r"(?i-u)\b(?:(?:mother)?f[u*]+c?k+(?:s|ed|ers?|ing?)?|(?:bull|horse)?sh[i1!*]t+(?:s|y|head)?|bitch(?:es|y|ing)?",
    r"|a(?:ss|rse)holes?|(?:dumb|jack)ass|bastards?|cunts?|dickheads?|twats?|wankers?|whores?|sluts?|piss off)\b",
);

struct Pii(Vec<&'static str>);

pub(super) fn pii(settings: &mut Settings) -> Built {
    let known = |name: &String| {
        detect::TYPES
            .iter()
            .copied()
            .find(|kind| kind == name)
            .ok_or_else(|| {
                let remedy = nearest_or_all(name, detect::TYPES);
                SettingsError::new("types", format_args!("there is no type `{name}`; {remedy}"))
            })
    };
    let types = match settings.get::<Vec<String>>("types")? {
        Some(names) if names.is_empty() => {
            return Err(SettingsError::new(
                "types",
                "this would find nothing; leave `types` out to find all",
            ));
        }
        Some(names) => names.iter().map(known).collect::<Result<_, _>>()?,
        None => detect::TYPES.to_vec(),
    };
    // This compiles the patterns now, and not in the first request.
    detect::scan("");
    redact::build(Pii(types), settings)
}

impl Target for Pii {
    type Prepared = ();

    const READS_KEYS: bool = true;
    const READS_TEXT_ALONE: bool = true;

    fn prepare(&self, _: &Conversation) {}

    fn finders<'a>(&'a self, (): &()) -> Vec<Box<dyn Finder + 'a>> {
        detect::finders(&self.0)
    }

    fn wants(&self, kind: &str) -> bool {
        self.0.contains(&kind)
    }
}

struct Patterns(Vec<Pattern>);

pub(super) fn regex(settings: &mut Settings) -> Built {
    let sources: Vec<String> = settings.get("patterns")?.unwrap_or_default();
    let mut words: Vec<String> = settings.get("words")?.unwrap_or_default();
    let has_profanity = settings
        .get("profanity")?
        .unwrap_or(sources.is_empty() && words.is_empty());
    if sources.len() > MAX_PATTERNS {
        return Err(SettingsError::new(
            "patterns",
            format_args!("give at most {MAX_PATTERNS}; join some with `|`"),
        ));
    }
    // Of two words that start alike, the first in the pattern wins, so the longest go first.
    words.sort_by_key(|word| std::cmp::Reverse(word.len()));
    let any_word = Vec::from_iter(words.iter().map(|word| whole_word(word))).join("|");

    let compile = |key, source: &str| {
        Pattern::new(source)
            .map_err(|fault| SettingsError::new(key, format_args!("`{source:.60}`: {fault}")))
    };
    let mut patterns = sources
        .iter()
        .map(|source| compile("patterns", source))
        .collect::<Result<Vec<_>, _>>()?;
    for (key, source, is_wanted) in [
        ("words", any_word.as_str(), !words.is_empty()),
        ("profanity", PROFANITY, has_profanity),
    ] {
        if is_wanted {
            patterns.push(compile(key, source)?.checked(
                Starts::Anywhere,
                char::MAX.len_utf8(),
                stands_alone,
            ));
        }
    }
    if patterns.is_empty() {
        return Err(SettingsError::new(
            "profanity",
            "this would find nothing; give `patterns` or `words`",
        ));
    }
    settings.prefer("action", "block");
    redact::build(Patterns(patterns), settings)
}

/// Accepts a match that is not part of a longer word. A pattern's `\b` knows only ASCII, so other
/// letters are checked here. Characters from Thai (U+0E00) on do not count, because most of those
/// scripts put no space between words.
fn stands_alone(
    Candidate {
        before,
        text,
        after,
    }: Candidate<'_>,
) -> Option<(&'static str, Range<usize>)> {
    let touch = |pair: [Option<char>; 2]| {
        pair.iter()
            .all(|c| c.is_some_and(|c| c.is_alphanumeric() && c < '\u{e00}'))
    };
    let is_part = touch([before.chars().next_back(), text.chars().next()])
        || touch([text.chars().next_back(), after.chars().next()]);
    (!is_part).then_some((MATCH, 0..text.len()))
}

fn whole_word(word: &str) -> String {
    let boundary = |is_needed| if is_needed { r"\b" } else { "" };
    let word = word.trim();
    let is_letter = |c: char| c.is_ascii_alphanumeric();
    let letters = Vec::from_iter(word.split_whitespace().map(regex_syntax::escape)).join(r"\s+");
    format!(
        "{}(?i:{letters}){}",
        boundary(word.starts_with(is_letter)),
        boundary(word.ends_with(is_letter))
    )
}

impl Target for Patterns {
    type Prepared = ();

    const READS_TEXT_ALONE: bool = true;

    fn prepare(&self, _: &Conversation) {}

    fn finders<'a>(&'a self, (): &()) -> Vec<Box<dyn Finder + 'a>> {
        self.0.iter().map(Threads::boxed).collect()
    }
}
