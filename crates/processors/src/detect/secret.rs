//! Keys, tokens and passwords. Randomness alone is no sign: hashes and ids have it too.

use super::{Found, SECRET};
use crate::scan::Candidate;

/// The prefixes that issuers put on their tokens, so that they can be found.
const TOKENS: &[&str] = &[
    // OpenAI, Anthropic and their like; Stripe; Standard Webhooks; Wardkey.
    r"sk-[A-Za-z0-9_-]{20,}",
    r"[rs]k_(?:live|test)_[A-Za-z0-9]{16,}",
    r"whsec_[A-Za-z0-9+/=]{24,}",
    r"wk_[a-z0-9_-]+_[0-9a-f]{32,}",
    // AWS; Google.
    r"A[KS]IA[A-Z0-9]{16}",
    r"(?:AIza|GOCSPX-|ya29\.)[A-Za-z0-9_-]{28,}",
    // GitHub, npm, Hugging Face, Groq, xAI, Replicate, Shopify, DigitalOcean, Databricks, Linear.
    r"(?:gh[opsur]_|npm_|hf_|gsk_|xai-|r8_|shp(?:at|ca|pa|ss)_|do[opr]_v1_|dapi|lin_api_)[A-Za-z0-9]{30,}",
    // Perplexity, Supabase, Notion, age; Twilio, Mailgun; Atlassian, Docker; Telegram.
    r"(?:pplx-|sbp_|ntn_|AGE-SECRET-KEY-1)[A-Za-z0-9]{36,}",
    r"(?:SK|key-)[0-9a-f]{32}",
    r"(?:ATATT3|dckr_pat_|sb_secret_)[A-Za-z0-9_=-]{24,}",
    r"[0-9]{8,10}:AA[A-Za-z0-9_-]{32,}",
    // GitHub, GitLab, PyPI, Slack, Vault.
    r"(?:github_pat_|gl(?:pat|rt|dt)-|pypi-AgE|xox[abeprs]-|xapp-|hvs\.)[A-Za-z0-9_-]{20,}",
    r"https://hooks\.slack\.com/services/[A-Za-z0-9/]{30,}",
    // SendGrid; a JSON Web Token.
    r"SG\.[A-Za-z0-9_-]{16,}\.[A-Za-z0-9_-]{16,}",
    r"eyJ[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{2,}\.[A-Za-z0-9_-]*",
    // A private key, to its last line or to where it is cut off.
    r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----(?:[A-Za-z0-9+/=\s\\:,]|-[A-Za-z0-9])*(?:-----END [A-Z0-9 ]*-----)?",
];

pub(super) const ASSIGNMENT: &str = concat!(
    r"(?i-u:(?:pass(?:word|wd|phrase|wort)|_pass|pwd|secret|token|(?:api|access|secret|private|account)[_ -]?key)",
    r#"(?:["']? {0,8}[:=] {0,8}| is:? )|bearer |authorization: basic )"#,
    // A quoted value goes to its closing quote, which the context of a JSON string lacks.
    r#"(?:"[ !#-~]{6,}"?|'[ -&(-~]{6,}'?|[!#-&(-+\--:<-\[\]-_a-~]{6,})"#,
);
pub(super) const IN_URL: &str = r"://[A-Za-z0-9._%+-]*:[!-.0-?A-~--[\x22]]{3,}@";

pub(super) fn token_pattern() -> String {
    TOKENS.join("|")
}

pub(super) fn token(Candidate { text, .. }: Candidate<'_>) -> Found {
    let is_real = if text.starts_with("-----") {
        text.split(|c: char| c.is_whitespace() || c == '\\').any(|line| line.len() >= 16)
    } else {
        // A name such as `sk-fading-circle-wrapper` has neither, and a mask of x's has no variety.
        text.chars().skip(3).any(|c| c.is_ascii_digit() || c.is_ascii_uppercase())
            && !text.ends_with("XXXXXXXX")
    };
    is_real.then(|| (SECRET, 0..text.trim_end().len()))
}

pub(super) fn assignment(Candidate { text, after, .. }: Candidate<'_>) -> Found {
    let lower = text.to_ascii_lowercase();
    let introducers = ["authorization: basic ", "bearer ", " is ", " is: ", ":", "="];
    let (at, introducer) = introducers.iter().filter_map(|word| Some((lower.find(word)?, *word))).min()?;
    let spaced = text.get(at + introducer.len()..)?;
    let rest = spaced.trim_start();
    let quote = rest.chars().next().filter(|c| matches!(c, '"' | '\''));
    let value = match quote {
        Some(quote) => rest.trim_matches(quote).trim_end_matches('\\'),
        None => without_next_parameter(rest).trim_end_matches(['.', ')', '}', ']']),
    };
    let start = text.len() - rest.trim_start_matches(|c| Some(c) == quote).len();

    let has_digit = value.contains(|c: char| c.is_ascii_digit());
    let is_secret = if !lower.starts_with(['p', '_']) || lower.starts_with("private") {
        value.len() >= 16
            && has_digit
            && value.contains(|c: char| c.is_ascii_alphabetic())
            && !value.contains(' ')
    } else if quote.is_some() {
        !names_a_password(value) || has_digit && !value.contains(' ')
    } else {
        // As in an environment file or a URL, and unlike a keyword argument.
        let is_setting =
            introducer == "=" && spaced == rest && !text.ends_with(')') && !after.starts_with(',');
        let is_word = value.bytes().all(|byte| byte.is_ascii_alphabetic()) && !names_a_password(value);
        let is_name = value.contains(['.', '_'])
            && value.bytes().all(|byte| byte.is_ascii_lowercase() || b"._12".contains(&byte));
        (has_digit || value.contains(['!', '@', '#'])) && !is_name || is_setting && is_word
    };
    let is_code = quote.is_none() && value.contains(['(', '[', '<']) || value.starts_with(['/', '~', ' ']);
    (is_secret && !is_code && !is_placeholder(value)).then_some((SECRET, start..start + value.len()))
}

/// In a query, `&name=` starts the next parameter.
fn without_next_parameter(value: &str) -> &str {
    let end = value.match_indices('&').map(|(at, _)| at).find(|at| {
        value.get(at + 1..).is_some_and(|rest| {
            rest.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '_').starts_with('=')
        })
    });
    end.and_then(|end| value.get(..end)).unwrap_or(value)
}

/// As a label, a message or a variable does.
fn names_a_password(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    ["passw", "required", "invalid", "incorrect", "must ", "string"].iter().any(|word| lower.contains(word))
}

pub(super) fn in_url(Candidate { text, .. }: Candidate<'_>) -> Found {
    let password = text.strip_prefix("://")?.strip_suffix('@')?.split_once(':')?.1;
    let is_example = ["password", "pass", "secret"].iter().any(|word| password.eq_ignore_ascii_case(word));
    (!is_example && !is_placeholder(password))
        .then(|| (SECRET, text.len() - 1 - password.len()..text.len() - 1))
}

fn is_placeholder(value: &str) -> bool {
    let lower = value.to_ascii_lowercase();
    value.starts_with(['$', '<', '{', '[', '*', '%'])
        || value.contains("...")
        || ["your", "xxxx", "example", "changeme", "redacted", "placeholder"]
            .iter()
            .any(|word| lower.starts_with(word))
}
