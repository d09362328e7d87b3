//! Recognises email and IP addresses.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::cues::{self, Cue};
use super::{EMAIL, Found, IP};
use crate::scan::Candidate;

pub(super) const IPV4: &str = r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}";
pub(super) const IPV6: &str = r"[0-9A-Fa-f]{1,4}(?:::?[0-9A-Fa-f]{1,4}){1,7}(?:::)?";

/// The letters of an email address: Latin, Greek and Cyrillic. With scripts that put no space
/// between words, a match would take in the whole sentence.
const LETTERS: &str = r"A-Za-zÀ-ÖØ-öø-ɏΆ-ώА-џ";
/// Endings that mark a file name and not an address, as in `logo@2x.png` and `getty@tty1.service`.
const FILE_ENDINGS: &[&str] = &[
    "png", "jpg", "jpeg", "gif", "svg", "webp", "js", "ts", "css", "json", "service",
];

pub(super) fn email_pattern() -> String {
    let label = format!("[{LETTERS}0-9][{LETTERS}0-9-]*");
    format!(
        r"[{LETTERS}0-9](?:[{LETTERS}0-9._%+'-]|\\_)*(?:@|%40)(?:{label}\.)+(?:xn--[a-z0-9]+|[{LETTERS}]{{2,}})"
    )
}

pub(super) fn email(
    Candidate {
        before,
        text,
        after,
    }: Candidate<'_>,
) -> Found {
    let ending = text.rsplit('.').next()?;
    let is_file = FILE_ENDINGS.contains(&ending);
    // Code can look like an address, as in `q@k.transpose(`.
    let is_code =
        after.starts_with('(') && !matches!(ending, "com" | "org" | "net") && ending.len() > 2;
    let is_remote = text.starts_with("git@") && after.starts_with([':', '/']);
    // The user or password in a URL comes before any slash of its path.
    let is_in_url = before.rsplit_once("://").is_some_and(|(_, rest)| {
        rest.chars()
            .all(|c| c.is_alphanumeric() || ":._-!%".contains(c))
    });
    // In streamed JSON an address may follow an escape such as `\u003c`.
    let is_escape = before.ends_with('\\')
        && text.starts_with("u00")
        && text.find('@').is_some_and(|at| at > 5);
    let start = if is_escape {
        text.ceil_char_boundary(5)
    } else {
        0
    };
    (!is_file && !is_code && !is_remote && !is_in_url).then_some((EMAIL, start..text.len()))
}

pub(super) fn ipv4(
    Candidate {
        before,
        text,
        after,
    }: Candidate<'_>,
) -> Found {
    let address: Ipv4Addr = text.parse().ok()?;
    let [first, second, third, last] = address.octets();
    let mut left = before.chars().rev();
    let mut right = after.chars();
    let is_part = match (left.next(), left.next(), right.next(), right.next()) {
        (Some('.'), Some('0'..='9'), ..)
        | (.., Some('.'), Some('0'..='9'))
        | (Some('='), Some('='), ..) => true,
        (Some('/'), Some(word), ..) if word.is_alphabetic() => {
            third == 0 && last == 0 || first < 10
        }
        (.., Some('-'), Some(word)) => word.is_alphabetic(),
        (.., Some(next), _) => next.is_ascii_alphanumeric(),
        _ => false,
    };
    // Few people's addresses start so low, and most versions do.
    let is_like_version = first < 10 && second < 20 && third < 100 && first != last;
    let is_version = cues::nearest(before) == Some(Cue::Version)
        || is_like_version && !cues::mentions_network(before);
    let is_nobodys = address.is_loopback() || first == 0 || first == 255;
    let is_amount = first < 10
        && text.split('.').skip(1).all(|group| group.len() == 3)
        && !cues::mentions_network(before);
    (!is_part && !is_version && !is_nobodys && !is_amount).then_some((IP, 0..text.len()))
}

pub(super) fn ipv6(
    Candidate {
        before,
        text,
        after,
    }: Candidate<'_>,
) -> Found {
    let [first, ..] = text.parse::<Ipv6Addr>().ok()?.segments();
    // Paths in code, such as `cafe::feed`, lie outside the global, local and link ranges.
    let is_assigned =
        matches!(first, 0x2001..=0x2fff | 0xfc00..=0xfdff | 0xfe80) || text.len() >= 30;
    let is_part = after.starts_with(|c: char| c.is_ascii_alphanumeric()) || before.ends_with("::");
    (is_assigned && !is_part).then_some((IP, 0..text.len()))
}
