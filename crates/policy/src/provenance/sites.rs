//! Follows a link that is vouched for if somebody named its site, and the model read it whole.

use wardkey_evidence::Json;

use super::spelling::{Spellings, Text, is_separator};
use super::{Clearance, leaves, links, references};
use crate::Source;

/// The most folders of a link's path that are tried as its site.
const MAX_FOLDERS: usize = 8;

/// What is known so far of one link.
pub(crate) struct LinkOnSite {
    host: String,
    spellings: Spellings,
    sites: Vec<Spellings>,
    is_site_named: bool,
    /// Whether the model has given a tool the link or its parts.
    is_handed_over: bool,
    /// Whether only the site's own answers count. The model could build any link by writes, as in a
    /// file. It could do so by a query or a memory too, which matters once it has private data to send.
    needs_the_site: bool,
    /// The first result that has the whole link, with its clearance.
    read_in: Option<(Source, Option<Clearance>)>,
}

/// The hosts of a call's targets.
pub(crate) struct VisitedHosts(Vec<String>);

impl VisitedHosts {
    pub(crate) fn of(arguments: &Json, targets: &[String]) -> Self {
        let parsed = arguments
            .as_str()
            .and_then(|text| leaves::embedded(text, 0));
        let arguments = parsed.as_ref().unwrap_or(arguments).as_object();
        let found = arguments
            .map(|arguments| references(arguments, targets))
            .unwrap_or_default();
        let targets = found.iter().filter(|reference| reference.is_target);
        Self(
            targets
                .filter_map(|target| Some(links::host_and_rest(&target.value)?.0.to_owned()))
                .collect(),
        )
    }
}

impl LinkOnSite {
    /// `None`: `value` is no link, or it could lead away from its site.
    pub(crate) fn new(value: &str, is_private: bool) -> Option<Self> {
        let (host, rest) = links::host_and_rest(value)?;
        let (path, query) = rest.split_once(['?', '#']).unwrap_or((rest, ""));
        let mut leads_on = false;
        links::find(query, &mut |_| leads_on = true);
        (!leads_on && stays_below(rest)).then(|| Self {
            host: host.to_owned(),
            spellings: Spellings::of(value, ""),
            sites: sites(value.starts_with("http://"), host, path),
            is_site_named: false,
            is_handed_over: false,
            needs_the_site: is_private,
            read_in: None,
        })
    }

    /// Whether a later result could still show that the link was read whole.
    pub(crate) fn is_sought(&self) -> bool {
        self.read_in.is_none() && !self.is_handed_over
    }

    pub(crate) fn note_naming(&mut self, is_named: impl Fn(&Spellings) -> bool) {
        self.is_site_named |= self.sites.iter().any(is_named);
    }

    /// Notes a call, ahead of its result.
    pub(crate) fn note_call(&mut self, is_write: bool, could_give_the_link: bool) {
        self.needs_the_site |= is_write;
        self.is_handed_over |= could_give_the_link;
    }

    /// Searches a text in the result of a call that went to the `visited` hosts.
    pub(crate) fn note_text(
        &mut self,
        text: &Text<'_>,
        visited: &VisitedHosts,
        source: &Source,
        clearance: Option<Clearance>,
    ) {
        let is_from_site = visited
            .0
            .iter()
            .any(|host| host.eq_ignore_ascii_case(&self.host));
        if (is_from_site || !self.needs_the_site) && self.spellings.is_given_in(text, "") {
            self.read_in = Some((source.clone(), clearance));
        }
    }

    /// The result that vouches for the link, with its clearance, if one does.
    pub(crate) fn voucher(self) -> Option<(Source, Option<Clearance>)> {
        self.read_in.filter(|_| self.is_site_named)
    }
}

/// The ways to name a site that a link lies on: its host, each folder on its path, and its page. On a shared
/// host an attacker owns a path, so whoever names a folder names nothing outside it.
fn sites(is_http: bool, host: &str, path: &str) -> Vec<Spellings> {
    let mut folders = vec!["", path];
    for (end, _) in path.match_indices('/').skip(1).take(MAX_FOLDERS) {
        folders.extend([path.get(..end), path.get(..=end)].into_iter().flatten());
    }
    // A site that was named with `http` may be visited with `https`, but not the other way round.
    let schemes = if is_http {
        &["http"][..]
    } else {
        &["http", "https"]
    };
    let mut sites = Vec::new();
    for scheme in schemes {
        for folder in &folders {
            sites.push(Spellings::of(&format!("{scheme}://{host}{folder}"), ""));
        }
    }
    sites
}

/// Whether the `rest` of a link can neither climb out of the folder before it, nor hold a second
/// address.
pub(super) fn stays_below(rest: &str) -> bool {
    let rest = rest.to_ascii_lowercase();
    !rest.contains(is_separator)
        && !["..", "%2e", "%2f", "%5c", "@", "//", "\\"]
            .iter()
            .any(|part| rest.contains(part))
}
