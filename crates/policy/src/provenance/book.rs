//! Address books: the values that the policy's author vouches for.

use std::collections::HashSet;

use super::links::{is_host, mail_domain};
use super::sites::stays_below;
use super::spelling::Spellings;

/// One address book.
#[derive(Default)]
pub(crate) struct AddressBook {
    values: HashSet<String>,
    /// The values in lowercase, for matching a value whose case does not matter.
    lowercased: HashSet<String>,
    domains: HashSet<String>,
    /// The URL prefixes of whole sites. Each ends in a slash.
    sites: Vec<String>,
}

enum BookEntry<'a> {
    Value,
    Domain(&'a str),
    Site(&'a str),
}

fn parse_entry(text: &str) -> Option<BookEntry<'_>> {
    let site = text
        .strip_suffix('*')
        .filter(|site| site.ends_with('/') && !site.contains('*'));
    let host = site.and_then(|site| site.split_once("://")?.1.split(['/', ':']).next());
    if let Some(domain) = text.strip_prefix("*@") {
        return is_host(domain).then_some(BookEntry::Domain(domain));
    }
    if let Some(site) = site {
        return host
            .is_some_and(|host| is_host(host) || host == "localhost")
            .then_some(BookEntry::Site(site));
    }
    (!text.is_empty() && !text.contains('*') && text.trim() == text).then_some(BookEntry::Value)
}

/// Refuses an entry that could not match what its author meant.
pub(crate) fn check_entry(text: &str) -> Result<(), String> {
    parse_entry(text).map(drop).ok_or_else(|| {
        format!(
            "{text:?} cannot be matched; write a whole value with no space around it, `*@example.com` for a \
             mail domain, or `https://example.com/*` for a site"
        )
    })
}

impl AddressBook {
    pub(crate) fn new(entries: &[String]) -> Self {
        let mut book = Self::default();
        for text in entries {
            match parse_entry(text) {
                Some(BookEntry::Domain(domain)) => {
                    book.domains.insert(domain.to_ascii_lowercase());
                }
                Some(BookEntry::Site(site)) => book.sites.push(site.to_owned()),
                Some(BookEntry::Value) => {
                    book.lowercased.insert(text.to_ascii_lowercase());
                    book.values.insert(text.clone());
                }
                None => {}
            }
        }
        book
    }

    pub(crate) fn has(&self, value: &str, spellings: &Spellings) -> bool {
        let values = if spellings.ignores_case {
            &self.lowercased
        } else {
            &self.values
        };
        spellings.forms.iter().any(|form| values.contains(form))
            || mail_domain(value)
                .is_some_and(|domain| self.domains.contains(&domain.to_ascii_lowercase()))
            || self.sites.iter().any(|site| {
                spellings
                    .forms
                    .iter()
                    .any(|form| form.strip_prefix(site).is_some_and(stays_below))
            })
    }
}
