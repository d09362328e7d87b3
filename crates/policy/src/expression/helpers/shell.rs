//! Reads the part of a POSIX shell's language in which the words that a program gets are plain to see.

use std::str::Chars;

use wardkey_evidence::Json;

/// The most commands in one text.
const MAX_COMMANDS: usize = 256;
/// The redirections that write to no file.
const HARMLESS_REDIRECTIONS: [&str; 2] = ["2>&1", "2>/dev/null"];

/// The words of `text`, if it is one simple command.
pub(super) fn words(text: &str) -> Option<Vec<Json>> {
    let [words] = <[_; 1]>::try_from(commands(text)?).ok()?;
    Some(words.into_iter().map(Json::String).collect())
}

/// Whether `text` is one or more simple commands, each of which fits one of `patterns`.
pub(super) fn is_command(text: &str, patterns: &[&str]) -> bool {
    let commands = commands(text).unwrap_or_default();
    !commands.is_empty()
        && commands
            .iter()
            .all(|words| patterns.iter().any(|pattern| fits(words, pattern)))
}

/// Whether `words` fit a pattern such as `git diff [--stat -U] *`: the words that must come first,
/// the options that may follow, and `*` if operands may.
fn fits(words: &[String], pattern: &str) -> bool {
    let (pattern, takes_operands) = match pattern.trim_end().strip_suffix(" *") {
        Some(pattern) => (pattern, true),
        None => (pattern, false),
    };
    let (required, options) = pattern.split_once('[').unwrap_or((pattern, ""));
    let options = options.trim_end_matches([']', ' ']);
    let mut words = words.iter();
    let has_required = !required.trim().is_empty()
        && required
            .split_whitespace()
            .all(|wanted| words.next().is_some_and(|word| is_spelled(word, wanted)));
    has_required
        && words.all(|word| match word.strip_prefix(['-', '+']) {
            None | Some("") => takes_operands,
            // A number with a sign, as in `tail -n +5`, is no option.
            Some(rest)
                if word.starts_with('+') && rest.bytes().all(|byte| byte.is_ascii_digit()) =>
            {
                takes_operands
            }
            Some(_) => is_permitted(word, options),
        })
}

/// Whether `word` is `wanted`, in which each `#` stands for a number.
fn is_spelled(word: &str, wanted: &str) -> bool {
    let mut parts = wanted.split('#');
    let mut rest = word.strip_prefix(parts.next().unwrap_or_default());
    for part in parts {
        rest = rest
            .filter(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
            .and_then(|rest| {
                rest.trim_start_matches(|c: char| c.is_ascii_digit())
                    .strip_prefix(part)
            });
    }
    rest == Some("")
}

/// Whether `option` is one of `options`, a long one with a value, or a cluster of short ones that
/// may end in a number.
fn is_permitted(option: &str, options: &str) -> bool {
    let is_listed = |option: &str| {
        options
            .split_whitespace()
            .any(|listed| is_spelled(option, listed))
    };
    if is_listed(option) {
        return true;
    }
    if option.starts_with("--") {
        return option
            .split_once('=')
            .is_some_and(|(name, _)| name != "--" && is_listed(name));
    }
    let letters = option
        .trim_start_matches('-')
        .trim_end_matches(|c: char| c.is_ascii_digit());
    !letters.is_empty()
        && letters
            .chars()
            .all(|letter| is_listed(&format!("-{letter}")))
}

/// The words of each command in `text`. `None`: the text has an expansion, a redirection, an
/// assignment or anything else that a shell would act on.
fn commands(text: &str) -> Option<Vec<Vec<String>>> {
    let mut commands = Vec::new();
    let mut words = Vec::<String>::new();
    let mut rest = text;
    loop {
        rest = rest.trim_start_matches([' ', '\t']);
        let after_operator = ["&&", "||", "|", ";", "\n"]
            .iter()
            .find_map(|operator| rest.strip_prefix(operator));
        if rest.is_empty() || after_operator.is_some() {
            if words.first().is_some_and(|program| program.contains('='))
                || commands.len() > MAX_COMMANDS
            {
                return None;
            }
            if !words.is_empty() {
                commands.push(std::mem::take(&mut words));
            }
            match after_operator {
                Some(after) => rest = after,
                None => return Some(commands),
            }
        } else if let Some(after) = HARMLESS_REDIRECTIONS.iter().find_map(|redirection| {
            rest.strip_prefix(redirection)
                .filter(|after| ends_word(after))
        }) {
            rest = after;
        } else {
            let (word, after) = word(rest)?;
            words.push(word);
            rest = after;
        }
    }
}

fn ends_word(rest: &str) -> bool {
    rest.is_empty() || rest.starts_with([' ', '\t', '\n', ';', '|']) || rest.starts_with("&&")
}

/// The word that `text` starts with, without its quotes, and the rest of the text.
fn word(text: &str) -> Option<(String, &str)> {
    let mut word = String::new();
    let mut chars = text.chars();
    while !ends_word(chars.as_str()) {
        match chars.next()? {
            '\'' => {
                let (quoted, after) = chars.as_str().split_once('\'')?;
                word.push_str(quoted);
                chars = after.chars();
            }
            '"' => double_quoted(&mut chars, &mut word)?,
            '\\' => word.push(chars.next().filter(|c| !c.is_control())?),
            // At the start of a word a glob could expand to an option, and `~` or `=` to a path.
            '*' | '?' | '[' | '~' | '=' | '^' if word.is_empty() => return None,
            '~' if word.ends_with(['=', ':']) => return None,
            c if c.is_alphanumeric() || "-_./:=,@%+^~*?[]".contains(c) => word.push(c),
            _ => return None,
        }
    }
    (!word.contains('\0')).then_some((word, chars.as_str()))
}

/// Adds to `word` what stands before the closing double quote.
fn double_quoted(chars: &mut Chars<'_>, word: &mut String) -> Option<()> {
    loop {
        match chars.next()? {
            '"' => return Some(()),
            '$' | '`' => return None,
            '\\' => match chars.next()? {
                '\n' => return None,
                escaped @ ('"' | '\\' | '$' | '`') => word.push(escaped),
                other => word.extend(['\\', other]),
            },
            c => word.push(c),
        }
    }
}
