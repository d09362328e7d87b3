//! Recognises international bank account numbers (IBANs).

use iban::{BaseIban, Iban, IbanLike};

use super::{Found, IBAN, digits};
use crate::scan::Candidate;

pub(super) const PATTERN: &str =
    r"[A-Za-z]{2} ?[0-9]{2}(?:(?:[ \u{a0}\u{202f}.+\-]|%20)?[A-Za-z0-9]){11,30}";

/// Country codes, each with the length of its IBANs: the countries whose form the `iban` crate
/// lacks or has outdated, those whose banks use IBANs outside the registry, and the territories
/// that share another country's form.
const OTHER_COUNTRIES: &str = "BR29 HN28 PK24 AO25 BF28 BJ28 CF27 CG27 CI28 CM27 CV25 DZ26 GA27 GQ27 GW25 IR26 KM27 MA28 \
    MG27 ML28 MZ25 NE28 SN28 TD27 TG28 AX18 BL27 GF27 GG22 GP27 IM22 JE22 MF27 MQ27 NC27 PF27 PM27 RE27 TF27 WF27 YT27";

/// Finds the IBAN that a candidate starts with. The match may run on into the next words, so each
/// end of a word is tried.
pub(super) fn check(Candidate { text, after, .. }: Candidate<'_>) -> Found {
    let mut compact = String::new();
    let mut rest = text;
    while !rest.is_empty() {
        let word = rest.bytes().take_while(u8::is_ascii_alphanumeric).count();
        let (word, next) = rest.split_at_checked(word)?;
        compact.push_str(&word.to_ascii_uppercase());
        let is_inside = next.is_empty() && digits::continues_a_word(after.chars());
        if !is_inside && is_iban(&compact) {
            return Some((IBAN, 0..text.len() - next.len()));
        }
        rest = next
            .strip_prefix("%20")
            .or_else(|| next.strip_prefix(|_| true))
            .unwrap_or_default();
    }
    None
}

fn is_iban(compact: &str) -> bool {
    compact.len() >= 15
        && compact.parse::<BaseIban>().is_ok_and(|base| {
            OTHER_COUNTRIES.contains(&format!("{}{}", base.country_code(), compact.len()))
                || Iban::try_from(base).is_ok()
        })
}
