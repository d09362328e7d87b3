//! Recognises keys and tokens that name their issuer. Randomness alone is no sign: hashes and ids
//! have it too.

use super::{Found, SECRET};
use crate::scan::Candidate;

/// The prefixes that issuers put on their tokens, and what follows each.
const TOKENS: &[(&str, &str)] = &[
    // OpenAI, Anthropic and their like; Stripe; Standard Webhooks; Wardkey.
    ("sk-", "[A-Za-z0-9_-]{20,}"),
    ("[rs]k_(?:live|test|prod)_|sm_[aps]at_", "[A-Za-z0-9]{16,}"),
    ("whsec_", "[A-Za-z0-9+/=]{24,}"),
    ("wk_", "[a-z0-9_-]+_[0-9a-f]{32,}"),
    // AWS; Alibaba; Google; Microsoft Entra.
    ("A[BKS]IA|A3T[A-Z0-9]", "[A-Z0-9]{16}"),
    ("LTAI", "[A-Za-z0-9]{20}"),
    (r"AIza|GOCSPX-|ya29\.", "[A-Za-z0-9_-]{28,}"),
    ("", "[A-Za-z0-9_~.]{3}[0-9]Q~[A-Za-z0-9_~.-]{31,34}"),
    // GitHub, npm, Hugging Face, Groq, xAI, Replicate, Shopify, DigitalOcean, Linear, Adobe,
    // Infracost, Prefect.
    (
        "gh[opsur]_|npm_|hf_|api_org_|gsk_|xai-|r8_|shp(?:at|ca|pa|ss)_|do[opr]_v1_|lin_api_|p8e-|ico-|pnu_",
        "[A-Za-z0-9]{30,}",
    ),
    // Databricks; Twilio, Mailgun.
    ("dapi", "[A-Za-z0-9]{30,}(?:-[0-9])?"),
    ("SK|key-", "[0-9A-Fa-f]{32}"),
    // Perplexity, Supabase, Notion, age, Artifactory, ClickHouse, Clojars, Doppler, EasyPost, Meta,
    // 42, Pulumi, ReadMe, RubyGems, Sentry, Shippo, Sourcegraph.
    (
        concat!(
            r"pplx-|sbp_|ntn_|AGE-SECRET-KEY-1|AKCp|cmVmd|4b1d|CLOJARS_|dp\.(?:pt|ct|sa|scim|audit)\.|EZ[AT]K|EAA[MC]|",
            "s-s4t2(?:ud|af)-|pul-|rdme_|rubygems_|sntryu_|shippo_(?:live|test)_|sgp_(?:[0-9A-Fa-f]{16}_|local_)?",
        ),
        "[A-Za-z0-9]{36,}",
    ),
    // Atlassian, Docker, Supabase, Duffel, Frame.io, Heroku, Fly, Scalingo, OpenShift, Brevo,
    // Postman, Grafana, Terraform.
    (
        concat!(
            "ATATT3|dckr_pat_|sb_secret_|duffel_(?:live|test)_|fio-u-|HRKU-AA|fo1_|tk-us-|sha256~|xkeysib-|PMAK-|glsa_|",
            r"atlasv1\.",
        ),
        "[A-Za-z0-9_=-]{24,}",
    ),
    // GitHub, PyPI, Slack, Vault, Square, GitLab.
    (
        r"github_pat_|pypi-AgE|(?:xoxe\.)?xox[abeoprs]-|xapp-|hv[bs]\.|sq0(?:atp|csp)-|GR1348941|_gitlab_session=",
        "[A-Za-z0-9_-]{20,}",
    ),
    (
        "gl(?:pat|rt|dt|cbt|ffct|ft|imt|agent|oas|ptt|soat)-",
        r"[A-Za-z0-9_-]{20,}(?:\.[0-9a-z]{9})?",
    ),
    // In base64: 1Password, Bedrock, Fly, Grafana, a JSON Web Token; Sentry.
    (
        "ops_eyJ|ABSK|bedrock-api-key-|fm(?:1[ar]|2)_|eyJrIjoi|glc_|ZXlK",
        "[A-Za-z0-9+/]{28,}={0,3}",
    ),
    ("sntrys_eyJ", "[A-Za-z0-9+/=_]{28,}"),
    // 1Password, Airtable, Authress, Cloudflare, Dynatrace, Flutterwave, Harness, Octopus,
    // PlanetScale, Telegram.
    ("A3-", "[A-Z0-9]{6}(?:-[A-Z0-9]{5,11}){4,5}"),
    ("pat", r"[A-Za-z0-9]{14}\.[0-9a-f]{64}"),
    (
        "(?:sc|ext|scauth|authress)_",
        r"[A-Za-z0-9]{5,30}\.[A-Za-z0-9]{4,6}\.acc[_-][A-Za-z0-9-]+\.[A-Za-z0-9+/_=-]{30,}",
    ),
    (r"v1\.0-", "[0-9a-f]{24}-[0-9a-f]{64,}"),
    (r"dt0c01\.", r"[A-Za-z0-9]{24}\.[A-Za-z0-9]{64}"),
    ("FLWSECK(?:_TEST)?-", "[A-Za-z0-9]{12,}(?:-X)?"),
    (
        r"[ps]at\.",
        r"[A-Za-z0-9_-]{22}\.[A-Za-z0-9]{24}\.[A-Za-z0-9]{20}",
    ),
    ("API-", "[A-Z0-9]{26,}"),
    (
        "pscale_(?:tkn|oauth|pw)_",
        "[A-Za-z0-9_=.-]{31,}[A-Za-z0-9_=-]",
    ),
    ("[0-9]{8,10}:AA", "[A-Za-z0-9_-]{32,}"),
    // The webhooks of Slack and of Teams.
    (
        r"(?:https?://)?hooks\.slack\.com/(?:services|workflows|triggers)/",
        "[A-Za-z0-9+/]{30,}",
    ),
    (
        r"webhookb2/",
        "[0-9a-z@-]{73}/IncomingWebhook/[0-9a-z/-]{69}",
    ),
    // SendGrid; a JSON Web Token.
    (r"SG\.", r"[A-Za-z0-9_-]{16,}\.[A-Za-z0-9_-]{16,}"),
    (
        "eyJ",
        r"[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{2,}\.[A-Za-z0-9_-]*",
    ),
    // A private key, to its last line or to where it is cut off.
    (
        "-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----",
        r"(?:[A-Za-z0-9+/=\s\\:,]|-[A-Za-z0-9])*(?:-----END [A-Z0-9 ]*-----)?",
    ),
];

pub(super) fn pattern() -> String {
    // Markdown may escape an underscore.
    let token =
        |(prefixes, rest): &(&str, &str)| format!("(?:{}){rest}", prefixes.replace('_', r"\\?_"));
    Vec::from_iter(TOKENS.iter().map(token)).join("|")
}

pub(super) fn check(Candidate { before, text, .. }: Candidate<'_>) -> Found {
    let is_real = if text.starts_with("-----") {
        text.split(|c: char| c.is_whitespace() || c == '\\')
            .any(|line| line.len() >= 16)
    } else {
        // A name such as `sk-fading-circle-wrapper` has no digit and no capital, and a mask of x's
        // has no variety.
        let tail = text
            .get(text.floor_char_boundary(text.len().saturating_sub(8))..)
            .unwrap_or_default();
        text.chars()
            .skip(3)
            .any(|c| c.is_ascii_digit() || c.is_ascii_uppercase())
            && !tail.eq_ignore_ascii_case("XXXXXXXX")
            && !text.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    (is_real && !is_in_base64(before, text)).then(|| (SECRET, 0..text.trim_end().len()))
}

/// Whether the match lies inside a long run of base64, which has every short prefix somewhere.
fn is_in_base64(before: &str, text: &str) -> bool {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=".contains(byte);
    let run = Vec::from_iter(
        before
            .bytes()
            .rev()
            .take_while(|byte| is_base64(byte) && *byte != b'='),
    );
    run.len() >= 40
        && run.iter().any(u8::is_ascii_uppercase)
        && text.as_bytes().iter().all(is_base64)
}
