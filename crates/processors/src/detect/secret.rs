//! Recognises passwords and keys by the words before them: in an assignment, in prose, in markup or
//! in a URL.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

use super::{Found, SECRET};
use crate::scan::Candidate;

const LABEL: &str = r"(?:pass(?:word|wd|phrase|wort)|_pass|pwd|secret|token|(?:api|access|secret|private|account)(?:[_ -]|\\_)?key)";
/// What may close a label: a quote, a bracket or Markdown's emphasis.
const LABEL_END: &str = r#"(?:["'`\]*_]|\\"|%22){0,3}"#;
/// What joins a label to its value, in code, a config file, a query, a table or a sentence.
const JOINT: &str = concat!(
    r"(?:(?:: ?| )(?:&(?:'static )?|optional\[)?str(?:ing)?(?:\]| \| none)? {0,2}= {0,8}| value=| {0,8}(?::=|=>) {0,8}",
    r"| {0,8}[:=](?:[*_]{1,2} )? {0,8}|%3[AD]| {1,24}\| {1,8}| is:? |\r?\n {1,24}value: |, | )",
);
/// The value of an assignment. A quoted value goes to its closing quote, which is optional because
/// a JSON string is scanned without it.
const VALUE: &str =
    r#"(?:\\?"[ !#-~]{6,}"?|'[ -&(-~]{6,}'?|`[!-_a-~]{6,}|[!#-&(-+\--:<-\[\]-_a-~]{6,})"#;
pub(super) const IN_URL: &str = concat!(
    r"://[A-Za-z0-9._%+-]*:[!-.0-?A-~--[\x22]]{3,}@",
    r"|(?i-u:%3A%2F%2F[A-Z0-9._+-]*%3A(?:[A-Z0-9._~!*+-]|%[235-7][0-9A-F]){3,}%40)",
);

/// All of an assignment that comes before its value, in the forms whose value [`VALUE`] matches.
fn lead() -> String {
    format!("(?i-u:{LABEL}{LABEL_END}{JOINT}|bearer(?: |%20)|authorization: basic )")
}

pub(super) fn assignment_pattern() -> String {
    format!("{}{VALUE}|(?i-u:{LABEL})>[!-;=?-~]{{6,}}</", lead())
}

/// How a value is set off from the text around it.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Set off by quotes or tags, so the value is a literal.
    Quoted,
    /// Set off by nothing, or by Markdown, which also sets off names.
    Bare,
}

pub(super) fn assignment(
    Candidate {
        before,
        text,
        after,
    }: Candidate<'_>,
) -> Found {
    #[expect(
        clippy::expect_used,
        reason = "the pattern is a constant, and every test of a scan compiles it"
    )]
    static LEAD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!("^(?:{}|(?i-u:{LABEL})>)", lead())).expect("it is valid")
    });
    #[expect(
        clippy::expect_used,
        reason = "the pattern is a constant, and every test of a scan compiles it"
    )]
    static LABEL_ALONE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(&format!("^(?i-u:{LABEL}{LABEL_END})$")).expect("it is valid"));
    let (lead, rest) = text.split_at_checked(LEAD.find(text)?.end())?;
    let (form, opening, value) = value(lead, rest);
    let label = lead.to_ascii_lowercase();
    let joint = lead.trim_end();

    let has_digit = value.contains(|c: char| c.is_ascii_digit());
    let is_secret = if !label.starts_with(['p', '_']) || label.starts_with("private") {
        value.len() >= 16
            && has_digit
            && value.contains(|c: char| c.is_ascii_alphabetic())
            && !value.contains(' ')
    } else if form == Form::Quoted {
        value.len() >= 6 && (!names_a_password(value) || has_digit && !value.contains(' '))
    } else {
        // A setting is written as in an environment file or a URL, and unlike a keyword argument.
        let is_setting = (lead.ends_with('=') || label.ends_with("%3d"))
            && !text.ends_with(')')
            && !after.starts_with(',');
        let is_word =
            value.bytes().all(|byte| byte.is_ascii_alphabetic()) && !names_a_password(value);
        let is_name = value.contains(['.', '_'])
            && value
                .bytes()
                .all(|byte| byte.is_ascii_lowercase() || b"._12".contains(&byte));
        value.len() >= 6
            && ((has_digit || value.contains(['!', '@', '#'])) && !is_name || is_setting && is_word)
    };
    // In a program, only a literal is a value. A makefile writes its names in capitals.
    let is_in_program = [":=", "=>", " value="]
        .iter()
        .any(|operator| joint.ends_with(operator))
        || label.contains("str");
    let is_expression = value.contains(['(', '[', '<'])
        || is_in_program && lead.contains(|c: char| c.is_ascii_lowercase());
    let is_code = form != Form::Quoted && is_expression || value.starts_with(['/', '~', ' ']);
    let is_in_cell = || {
        before
            .rsplit('\n')
            .next()
            .is_some_and(|line| line.contains('|'))
            && after.contains('|')
    };
    let line = before.rsplit('\n').next().unwrap_or_default().trim_start();
    // A comma joins a label to its value only in PHP's `define`, and a space only after an option
    // or in a Dockerfile.
    let is_loosely_joined = match joint.chars().next_back() {
        Some(',') => !line.contains("define("),
        _ if lead.ends_with(' ') && LABEL_ALONE.is_match(joint) => {
            !line.ends_with("--") && !line.starts_with("ENV ")
        }
        _ => false,
    };
    let is_out_of_place = is_loosely_joined
        || joint.ends_with('|') && !is_in_cell()
        || is_element(lead) && before.ends_with('/');
    let start = lead.len() + opening;
    (is_secret && !is_code && !is_out_of_place && !is_placeholder(value))
        .then_some((SECRET, start..start + value.len()))
}

fn is_element(lead: &str) -> bool {
    lead.ends_with('>') && !lead.ends_with("=>")
}

/// The form of the value with which `rest` starts, the length of what opens it, and the value.
fn value<'a>(lead: &str, rest: &'a str) -> (Form, usize, &'a str) {
    if is_element(lead) {
        return (Form::Quoted, 0, rest.trim_end_matches("</"));
    }
    for quote in ["\"", "'", "\\\"", "%22"] {
        if let Some(inner) = rest.strip_prefix(quote) {
            let value = inner.split(quote).next().unwrap_or_default();
            return (Form::Quoted, quote.len(), value.trim_end_matches('\\'));
        }
    }
    if let Some(inner) = rest.strip_prefix('`') {
        return (Form::Bare, 1, inner);
    }
    let until_next = if lead.contains('%') {
        rest.split("%26").next().unwrap_or(rest)
    } else {
        rest
    };
    let value = without_next_parameter(until_next).trim_end_matches(['.', ')', '}', ']']);
    for emphasis in ["**", "__", "*", "_"] {
        if let Some((inner, _)) = value
            .strip_prefix(emphasis)
            .and_then(|inner| inner.rsplit_once(emphasis))
        {
            return (Form::Bare, emphasis.len(), inner);
        }
    }
    (Form::Bare, 0, value.strip_suffix("**").unwrap_or(value))
}

/// Cuts `value` where `&name=` starts the next parameter of a query.
fn without_next_parameter(value: &str) -> &str {
    let end = value.match_indices('&').map(|(at, _)| at).find(|at| {
        value.get(at + 1..).is_some_and(|rest| {
            rest.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '_')
                .starts_with('=')
        })
    });
    end.and_then(|end| value.get(..end)).unwrap_or(value)
}

/// Whether `value` speaks of a password, as a label, a message or a variable's name does.
fn names_a_password(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    [
        "passw",
        "required",
        "invalid",
        "incorrect",
        "must ",
        "string",
    ]
    .iter()
    .any(|word| lower.contains(word))
}

pub(super) fn in_url(Candidate { text, .. }: Candidate<'_>) -> Found {
    let (end, colon) = if text.starts_with(':') {
        (text.len() - 1, ":")
    } else {
        (text.len() - 3, "%3a")
    };
    let start = text.to_ascii_lowercase().match_indices(colon).nth(1)?.0 + colon.len();
    let password = text.get(start..end)?;
    let is_example = ["password", "pass", "secret"]
        .iter()
        .any(|word| password.eq_ignore_ascii_case(word));
    (!is_example && !is_placeholder(password)).then_some((SECRET, start..end))
}

fn is_placeholder(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    value.starts_with(['$', '<', '{', '[', '*', '%'])
        || value.contains("...")
        || [
            "your",
            "xxxx",
            "example",
            "changeme",
            "redacted",
            "placeholder",
        ]
        .iter()
        .any(|word| lower.starts_with(word))
}
