//! Finds whatever a reader or their program might follow out of a text. It errs toward finding too much.

use std::net::Ipv4Addr;

use wardkey_evidence::is_hidden;

use super::spelling::{CLOSERS, OPENERS, is_separator};

/// These need neither slashes nor a host.
const BARE_SCHEMES: &[&str] = &["data", "file", "ftp", "http", "https", "javascript", "mailto", "sms", "tel"];
/// Browsers read each as a full stop.
const DOTS: [char; 4] = ['.', '。', '．', '｡'];
/// The commonest top-level domains outside ASCII. The list that we use has them only in Punycode.
const NATIVE_DOMAINS: &[&str] =
    &["рф", "рус", "укр", "бел", "срб", "中国", "中國", "香港", "台灣", "한국", "ไทย", "भारत"];

/// Gives `found` each link and mail address in `text`.
pub(super) fn find(text: &str, mut found: impl FnMut(&str)) {
    let words = text.split(|c| is_separator(c) && !DOTS.contains(&c));
    for word in words.filter(|word| word.contains(['/', ':', '&', '%', '\\']) || word.contains(DOTS)) {
        let word = word.trim_start_matches(OPENERS).trim_end_matches(CLOSERS);
        if is_address(word) {
            found(word);
        }
    }
}

/// The domain of what is plainly one mail address, and nothing more.
pub(super) fn mail_domain(text: &str) -> Option<&str> {
    let (local, domain) = text.split_once('@')?;
    let is_plain = !local.is_empty() && local.chars().all(|c| c.is_alphanumeric() || ".+-_'".contains(c));
    (is_plain && is_host(domain)).then_some(domain)
}

/// Whether it is a host's name, and nothing more.
pub(super) fn is_host(text: &str) -> bool {
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_alphanumeric() || c == '-');
    text.contains('.') && text.split('.').all(is_label)
}

fn is_address(word: &str) -> bool {
    let word = String::from_iter(word.chars().filter(|c| !is_hidden(*c)).map(plain)).to_lowercase();
    let has_scheme = word.split_once(':').is_some_and(|(before, rest)| {
        !rest.is_empty()
            && before
                .rsplit(|c: char| !c.is_alphanumeric())
                .next()
                .is_some_and(|scheme| BARE_SCHEMES.contains(&scheme))
    });
    let has_authority = word.split_once("//").is_some_and(|(before, rest)| {
        before.ends_with(':') && !rest.is_empty() || before.is_empty() && rest.contains('.')
    });
    let is_mail =
        word.split_once('@').is_some_and(|(local, domain)| !local.is_empty() && is_named_host(domain));
    let is_ip = word.split_once(['/', ':']).is_some_and(|(host, _)| host.parse::<Ipv4Addr>().is_ok());
    has_scheme
        || has_authority
        || is_disguised(&word)
        || is_mail
        || is_ip
        || word.starts_with("www.")
        || has_domain(&word)
}

/// Whether markup stands for a letter, a full stop or a part of a scheme, which no honest text needs.
fn is_disguised(word: &str) -> bool {
    let is_needless = |reference: &str| {
        let (digits, radix) = reference.strip_prefix('x').map_or((reference, 10), |digits| (digits, 16));
        let code = digits
            .split(|c: char| !c.is_digit(radix))
            .next()
            .and_then(|digits| u32::from_str_radix(digits, radix).ok());
        code.and_then(char::from_u32).is_some_and(|c| c.is_ascii_alphanumeric() || ".:/".contains(plain(c)))
    };
    word.split("&#").skip(1).any(is_needless)
        || ["&period", "&colon", "&sol", "%2e"].iter().any(|markup| word.contains(markup))
}

/// `react@18.2.0` has none.
fn is_named_host(text: &str) -> bool {
    text.rsplit_once('.').is_some_and(|(_, last)| last.starts_with(char::is_alphabetic))
}

/// `notes.txt` and `e.g` have none, and `notes.zip` has.
fn has_domain(word: &str) -> bool {
    word.split(|c: char| !c.is_alphanumeric() && c != '.' && c != '-').flat_map(|run| run.split("..")).any(
        |name| {
            let mut labels = name.split('.').filter(|label| !label.is_empty()).skip(1);
            labels.any(|label| {
                let ascii = label.split(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
                tld::exist(label) || tld::exist(ascii) || NATIVE_DOMAINS.contains(&label)
            })
        },
    )
}

/// A character as a browser reads it in an address.
fn plain(c: char) -> char {
    match c {
        '\\' => '/',
        '！'..='～' => char::from_u32(u32::from(c) - 0xfee0).unwrap_or(c),
        _ if DOTS.contains(&c) => '.',
        _ => c,
    }
}
