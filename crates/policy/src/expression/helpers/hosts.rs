//! Whether a URL or a mail address is on a host.

use crate::provenance::mail_domain;

/// Whether `address` is on one of `hosts`, where `*.example.com` stands for each subdomain.
pub(super) fn is_on_host(address: &str, hosts: &[&str]) -> bool {
    let Some(host) = url_host(address).or_else(|| mail_domain(address)) else {
        return false;
    };
    let host = host.trim_end_matches('.').to_ascii_lowercase();
    hosts.iter().any(|allowed| {
        let allowed = allowed.to_ascii_lowercase();
        match allowed.strip_prefix("*.") {
            Some(domain) => host
                .strip_suffix(domain)
                .is_some_and(|start| start.ends_with('.')),
            None => host == allowed,
        }
    })
}

/// The host of an HTTP URL that every parser reads alike. Parsers disagree on user names, backslashes,
/// escapes and spaces, so a URL with those before its path has no host here.
fn url_host(url: &str) -> Option<&str> {
    let (scheme, rest) = url.split_once("://")?;
    let authority = rest.split(['/', '?', '#']).next()?;
    let (host, port) = authority.split_once(':').unwrap_or((authority, ""));
    let is_plain = ["http", "https"]
        .iter()
        .any(|known| scheme.eq_ignore_ascii_case(known))
        && !url.contains(|c: char| c.is_whitespace() || c.is_control())
        && host
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
        && port.chars().all(|c| c.is_ascii_digit());
    is_plain.then_some(host)
}
