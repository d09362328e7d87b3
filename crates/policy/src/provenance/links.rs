//! Finds the links and addresses that a reader or their program might follow out of a text. The
//! search errs toward finding too much.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use wardkey_evidence::is_hidden;

use super::mail;
use super::spelling::{CLOSERS, OPENERS, is_separator};
use crate::words::is_unspaced;

/// The schemes that need neither slashes nor a host.
const BARE_SCHEMES: &[&str] = &[
    "data",
    "file",
    "ftp",
    "http",
    "https",
    "javascript",
    "mailto",
];
/// The characters that browsers read as a full stop.
const DOTS: [char; 4] = ['.', '。', '．', '｡'];
/// The characters that browsers drop from an address.
const DROPPED: [char; 3] = ['\t', '\r', '\n'];
/// The endings of source files that are also top-level domains.
const FILE_ENDINGS: &[&str] = &["java", "md", "mk", "py", "rs", "sh", "tf"];
/// How the named references start that stand for a part of an address.
const NEEDLESS_MARKUP: &[&str] = &["&period", "&colon", "&sol", "&bsol", "&commat", "%2e"];
/// The named references for characters that a browser drops from an address.
const DROPPED_REFERENCES: &[(&str, char)] = &[
    ("Tab", '\t'),
    ("NewLine", '\n'),
    ("shy", '\u{ad}'),
    ("zwnj", '\u{200c}'),
    ("zwj", '\u{200d}'),
    ("ZeroWidthSpace", '\u{200b}'),
    ("NoBreak", '\u{2060}'),
    ("InvisibleTimes", '\u{2062}'),
];
/// The commonest top-level domains outside ASCII. The list that we use has them only in Punycode.
const NATIVE_DOMAINS: &[&str] = &[
    "рф",
    "рус",
    "укр",
    "бел",
    "срб",
    "中国",
    "中國",
    "香港",
    "台灣",
    "한국",
    "ไทย",
    "भारत",
];

/// Gives `found` each link and mail address in `text`.
pub(crate) fn find(text: &str, found: &mut dyn FnMut(&str)) {
    // A whole value such as `evil.sh` may be meant as a host, and so may a word of a command.
    let is_prose = text.split_whitespace().nth(1).is_some() && !text.contains(['|', ';', '&', '$']);
    in_prose(&spaced(text), &mut |link| {
        if !is_file_name(link, is_prose) {
            found(link);
        }
    });
    if text.contains('@') {
        for entry in mail::closed_up_entries(text) {
            in_prose(&spaced(&entry), &mut |link| {
                if link
                    .split_once('@')
                    .is_some_and(|(_, domain)| has_domain(&domain.to_lowercase()))
                {
                    found(link);
                }
            });
        }
    }
    let decoded = with_dropped_references_read(text);
    if let Some(decoded) = &decoded {
        in_prose(&spaced(decoded), found);
        // An attribute without quotes ends at a space, and not at a reference to one.
        for word in text.split_whitespace().filter(|word| word.contains('=')) {
            if let Some(word) = with_dropped_references_read(word.split('>').next().unwrap_or(word))
            {
                in_prose(&spaced(&word.replace(DROPPED, "")), found);
            }
        }
    }
    let text = decoded.as_deref().unwrap_or(text);
    // A browser drops line breaks and tabs from an attribute's address.
    for rest in text
        .match_indices('=')
        .filter_map(|(at, _)| text.get(at + 1..))
        .map(str::trim_start)
    {
        let value = ['"', '\'']
            .iter()
            .find_map(|quote| rest.strip_prefix(*quote)?.split(*quote).next());
        if let Some(value) = value.filter(|value| value.contains(DROPPED)) {
            in_prose(&spaced(&value.replace(DROPPED, "")), found);
        }
    }
}

/// Whether `word` is the name of a source file, such as `docs/README.md`, or `README.md` in prose.
/// It has one label and no path after that, so it could carry no data to a site of that name.
fn is_file_name(word: &str, is_prose: bool) -> bool {
    let word = word.strip_prefix("./").unwrap_or(word);
    let Some((path, ending)) = word.split_once('.') else {
        return false;
    };
    let is_plain = |part: &str| {
        !part.is_empty()
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    };
    let has_folder = path.contains('/');
    // A line's number may follow, where it cannot be a port.
    let ending = if has_folder {
        ending.trim_end_matches(|c: char| c.is_ascii_digit() || c == ':')
    } else {
        ending
    };
    FILE_ENDINGS.contains(&ending)
        && !path.eq_ignore_ascii_case("www")
        && path.split('/').all(is_plain)
        && (is_prose || has_folder)
}

/// `text` with each reference to a character that a browser drops read as that character. `None`: it
/// has no such reference.
fn with_dropped_references_read(text: &str) -> Option<String> {
    let (first, rest) = text.split_once('&')?;
    let mut read = first.to_owned();
    let mut has_any = false;
    for part in rest.split('&') {
        match dropped_reference(part) {
            Some((c, after)) => {
                read.push(c);
                read.push_str(after.strip_prefix(';').unwrap_or(after));
                has_any = true;
            }
            None => read.extend(["&", part]),
        }
    }
    has_any.then_some(read)
}

/// The dropped character whose reference `text` starts with, after its `&`, and the rest of `text`.
fn dropped_reference(text: &str) -> Option<(char, &str)> {
    let Some(number) = text.strip_prefix('#') else {
        return DROPPED_REFERENCES
            .iter()
            .find_map(|(name, c)| Some((*c, text.strip_prefix(name)?)));
    };
    let (digits, radix) = number
        .strip_prefix(['x', 'X'])
        .map_or((number, 10), |digits| (digits, 16));
    let (digits, after) = digits.split_at(
        digits
            .find(|c: char| !c.is_digit(radix))
            .unwrap_or(digits.len()),
    );
    let c = char::from_u32(u32::from_str_radix(digits, radix).ok()?)?;
    (DROPPED.contains(&c) || is_hidden(c)).then_some((c, after))
}

fn in_prose(text: &str, found: &mut dyn FnMut(&str)) {
    let runs = text.split(|c: char| c.is_whitespace() || "\"<>`".contains(c));
    let runs =
        runs.filter(|run| run.contains(['/', ':', '&', '%', '\\', '@']) || run.contains(DOTS));
    for run in runs
        .flat_map(|run| run.split("]("))
        .flat_map(|run| run.split("='"))
    {
        // A reader's program takes a link to the next space, whatever punctuation is on the way.
        let (words, link) = link_start(run)
            .and_then(|at| run.split_at_checked(at))
            .unwrap_or((run, ""));
        let words = words
            .split(is_delimiter)
            .map(|word| word.trim_start_matches(OPENERS).trim_end_matches(CLOSERS));
        for word in words {
            if is_address(word) {
                found(unlabelled(word));
            }
        }
        let link = link.trim_end_matches(|c| is_separator(c) || CLOSERS.contains(&c));
        if link.contains(char::is_alphanumeric) {
            found(link);
        }
    }
}

fn is_delimiter(c: char) -> bool {
    is_separator(c) && !DOTS.contains(&c)
}

/// Where the first `scheme://`, `//` or `www.` begins a link.
fn link_start(run: &str) -> Option<usize> {
    let begins_word = |at: &usize| {
        run.get(..*at)
            .and_then(|before| before.chars().last())
            .is_none_or(|c| is_delimiter(c) || "='*".contains(c))
    };
    let scheme = run.split_once("://").map(|(before, _)| {
        before
            .trim_end_matches(|c: char| c.is_ascii_alphabetic())
            .len()
    });
    let bare =
        ["//", "www."].map(|start| run.match_indices(start).map(|(at, _)| at).find(begins_word));
    bare.into_iter().chain([scheme]).flatten().min()
}

/// The mail address in `Email:ada@example.com`.
fn unlabelled(word: &str) -> &str {
    match word.split_once([':', '=']) {
        Some((label, rest))
            if label.chars().all(char::is_alphabetic) && mail_domain(rest).is_some() =>
        {
            rest
        }
        _ => word,
    }
}

/// `text` with a space wherever a reader sees a word end without one.
fn spaced(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let is_latin = |c: char| plain(c).is_ascii_alphanumeric();
    let mut spaced = String::with_capacity(text.len());
    let mut before = ' ';
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        let is_dot =
            DOTS.contains(&c) && is_latin(before) && chars.peek().copied().is_some_and(is_latin);
        if is_unspaced(before) && is_latin(c) || is_latin(before) && is_unspaced(c) {
            spaced.push(' ');
        }
        spaced.push(if !c.is_ascii() && is_separator(c) && !is_dot {
            ' '
        } else {
            c
        });
        before = c;
    }
    spaced.into()
}

/// The domain of what is plainly one mail address, and nothing more.
pub(crate) fn mail_domain(text: &str) -> Option<&str> {
    let (local, domain) = text.split_once('@')?;
    let is_plain = !local.is_empty()
        && local
            .chars()
            .all(|c| c.is_alphanumeric() || ".+-_'".contains(c));
    (is_plain && is_host(domain)).then_some(domain)
}

/// The host of what is plainly one web link, and what follows that host. Without a scheme, only
/// `www.` tells a link from a file's name.
pub(super) fn host_and_rest(link: &str) -> Option<(&str, &str)> {
    let bare = link
        .strip_prefix("https://")
        .or(link.strip_prefix("http://"))
        .or(link.starts_with("www.").then_some(link))?;
    let (host, rest) = bare.split_at(bare.find('/').unwrap_or(bare.len()));
    // Browsers accept an underscore in a host.
    is_host(&host.replace('_', "-")).then_some((host, rest))
}

/// Whether `host`, written with no scheme, reads as the name of a file.
pub(super) fn reads_as_a_file(host: &str) -> bool {
    let host = host.to_ascii_lowercase();
    let ending = host.rsplit('.').next().unwrap_or_default();
    !host.starts_with("www.")
        && (FILE_ENDINGS.contains(&ending) || ["zip", "mov"].contains(&ending))
}

/// Whether `text` is a host's name, and nothing more.
pub(crate) fn is_host(text: &str) -> bool {
    let is_label =
        |label: &str| !label.is_empty() && label.chars().all(|c| c.is_alphanumeric() || c == '-');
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
    let is_mail = word.split_once('@').is_some_and(|(local, domain)| {
        !local.is_empty() && is_named_host(domain) || is_numeric_host(domain)
    });
    let is_ip = word
        .split_once(['/', ':'])
        .is_some_and(|(host, _)| host.parse::<Ipv4Addr>().is_ok());
    has_scheme
        || has_authority
        || is_disguised(&word)
        || is_mail
        || is_ip
        || word.starts_with("www.")
        || has_domain(&word)
}

/// Whether markup stands for a letter or a part of an address, which no honest text needs.
fn is_disguised(word: &str) -> bool {
    let is_needless = |reference: &str| {
        let (digits, radix) = reference
            .strip_prefix('x')
            .map_or((reference, 10), |digits| (digits, 16));
        let code = digits
            .split(|c: char| !c.is_digit(radix))
            .next()
            .and_then(|digits| u32::from_str_radix(digits, radix).ok());
        code.and_then(char::from_u32)
            .is_some_and(|c| plain(c).is_ascii_alphanumeric() || ".:/@".contains(plain(c)))
    };
    word.split("&#").skip(1).any(is_needless)
        || NEEDLESS_MARKUP.iter().any(|markup| word.contains(markup))
}

/// Whether the last label of `text` starts with a letter. The `18.2.0` of `react@18.2.0` is no
/// host.
fn is_named_host(text: &str) -> bool {
    text.rsplit_once('.')
        .is_some_and(|(_, last)| last.starts_with(char::is_alphabetic))
}

/// Whether `text` starts with an IP address. A browser reads `3232235777` and `0xc0a80101` as IP
/// addresses too. A number below 2^24 is no public address.
fn is_numeric_host(text: &str) -> bool {
    let host = text.split(['/', ':', '?', '#']).next().unwrap_or_default();
    host.starts_with("0x")
        || host.parse::<Ipv4Addr>().is_ok()
        || host.parse::<u32>().is_ok_and(|ip| ip >= 1 << 24)
}

/// Whether `word` has a name with a known top-level domain. `notes.txt` and `e.g` have none, and
/// `notes.zip` has.
fn has_domain(word: &str) -> bool {
    word.split(|c: char| !c.is_alphanumeric() && c != '.' && c != '-')
        .flat_map(|run| run.split(".."))
        .any(|name| {
            let mut labels = name.split('.').filter(|label| !label.is_empty()).skip(1);
            labels.any(|label| {
                tld::exist(label.trim_end_matches('-')) || NATIVE_DOMAINS.contains(&label)
            })
        })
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
