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
    r"(?i-u:(?:pass(?:word|wd|phrase|wort)|pwd|secret|token|(?:api|access|secret|private|account)[_ -]?key)",
    r#"(?:["']? {0,8}[:=] {0,8}| is )["']?|bearer |authorization: basic )[!#-%(-+\--:<-\[\]-_a-~]{6,}"#,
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

pub(super) fn assignment(Candidate { text, .. }: Candidate<'_>) -> Found {
    let lower = text.to_ascii_lowercase();
    let introducers = ["authorization: basic ", "bearer ", " is ", ":", "="];
    let (at, introducer) = introducers.iter().filter_map(|word| Some((lower.find(word)?, *word))).min()?;
    let rest = text.get(at + introducer.len()..)?.trim_start();
    let value = rest.trim_start_matches(['"', '\'']);
    let (start, is_quoted) = (text.len() - value.len(), value.len() < rest.len());
    let value = if is_quoted { value } else { value.trim_end_matches(['.', ')', '}', ']']) };

    let is_password = lower.starts_with('p') && !lower.starts_with("private");
    let has_digit = value.contains(|c: char| c.is_ascii_digit());
    let is_code = !is_quoted && value.contains(['(', '[', '<']) || value.starts_with(['/', '~']);
    let is_secret = if is_password {
        has_digit || is_quoted && !value.eq_ignore_ascii_case("password") || value.contains(['!', '@', '#'])
    } else {
        value.len() >= 16 && has_digit && value.contains(|c: char| c.is_ascii_alphabetic())
    };
    (is_secret && !is_code && !is_placeholder(value)).then_some((SECRET, start..start + value.len()))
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
