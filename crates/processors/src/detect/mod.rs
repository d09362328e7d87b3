//! Finds personal data and secrets locally. A pattern finds candidates, and a check that reads the
//! surrounding words accepts or rejects each.

mod address;
mod card;
mod cues;
mod digits;
mod iban;
mod number;
mod phone;
mod secret;
mod token;

use std::ops::Range;
use std::sync::LazyLock;

use crate::scan::{Candidate, Finder, Pattern, Prefilter, Scan, Starts, Stretch};

const EMAIL: &str = "email";
const PHONE: &str = "phone";
const CARD: &str = "credit_card";
const SSN: &str = "ssn";
const IBAN: &str = "iban";
const IP: &str = "ip";
pub(crate) const SECRET: &str = "secret";

/// Every type that can be found.
pub const TYPES: &[&str] = &[EMAIL, PHONE, CARD, SSN, IBAN, IP, SECRET];
/// The types whose last digits a mask leaves visible: they identify nobody, and help their owner to
/// recognise the value.
pub(crate) const SHOWN_IN_PART: &[&str] = &[PHONE, CARD, IBAN];

/// Something found in a text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// The finding's type, which is one of [`TYPES`].
    pub kind: &'static str,
    /// The finding's position in the text, in code points.
    pub span: Range<usize>,
}

/// Finds all personal data and secrets in `text`, in order and without overlaps.
pub fn scan(text: &str) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut at = 0;
    Scan::new(finders(TYPES)).push(text, true, |stretch| match stretch {
        Stretch::Clean(text) => at += text.chars().count(),
        Stretch::Found(kind, text) => {
            let start = at;
            at += text.chars().count();
            findings.push(Finding {
                kind,
                span: start..at,
            });
        }
    });
    findings
}

/// Makes the finders for `types`. A pattern that finds several types may also report types that
/// were not asked for.
pub(crate) fn finders(types: &[&str]) -> Vec<Box<dyn Finder>> {
    let (finds, prefilter) = &*DETECTORS;
    vec![prefilter.finder(|index| {
        finds
            .get(index)
            .is_some_and(|kinds| kinds.iter().any(|kind| types.contains(kind)))
    })]
}

type Found = Option<(&'static str, Range<usize>)>;

/// What each pattern finds, and the patterns.
#[expect(
    clippy::expect_used,
    reason = "the patterns are constants, and every test of a scan compiles them"
)]
static DETECTORS: LazyLock<(Vec<&[&str]>, Prefilter)> = LazyLock::new(|| {
    let pattern = |source: &str, starts, lookahead, check: fn(Candidate<'_>) -> Found| {
        Pattern::new(source)
            .expect("a built-in pattern is valid")
            .checked(starts, lookahead, check)
    };
    let detectors: [(&[&str], Pattern); _] = [
        (
            &[EMAIL],
            pattern(
                &address::email_pattern(),
                Starts::AtToken,
                2,
                address::email,
            ),
        ),
        (
            &[IP],
            pattern(address::IPV4, Starts::AtToken, 2, address::ipv4),
        ),
        (
            &[IP],
            pattern(address::IPV6, Starts::AtToken, 1, address::ipv6),
        ),
        (
            &[PHONE, CARD, SSN],
            pattern(&number::pattern(), Starts::AtToken, 14, number::check),
        ),
        (
            &[IBAN],
            pattern(iban::PATTERN, Starts::AtToken, 4, iban::check),
        ),
        (
            &[SECRET],
            pattern(&token::pattern(), Starts::AtToken, 0, token::check),
        ),
        (
            &[SECRET],
            pattern(
                &secret::assignment_pattern(),
                Starts::Anywhere,
                12,
                secret::assignment,
            ),
        ),
        (
            &[SECRET],
            pattern(secret::IN_URL, Starts::Anywhere, 0, secret::in_url),
        ),
    ];
    let (finds, patterns) = detectors.into_iter().unzip();
    (finds, Prefilter::new(patterns))
});
