//! The sites that a link lies on.

use super::links;
use super::spelling::{Spellings, is_separator};

/// The most folders of a link's path that are tried as its site.
const MAX_FOLDERS: usize = 8;

/// The ways to name a site that `link` lies on: its host, each folder on its path, and its page. On a shared
/// host an attacker owns a path, so whoever names a folder names nothing outside it.
pub(crate) fn sites_of(link: &str, argument: &str) -> Vec<Spellings> {
    let Some((host, rest)) = links::host_and_rest(link) else {
        return Vec::new();
    };
    let (path, query) = rest.split_once(['?', '#']).unwrap_or((rest, ""));
    let mut leads_on = false;
    links::find(query, &mut |_| leads_on = true);
    if leads_on || !stays_below(rest) {
        return Vec::new();
    }

    let mut folders = vec!["", path];
    for (end, _) in path.match_indices('/').skip(1).take(MAX_FOLDERS) {
        folders.extend([path.get(..end), path.get(..=end)].into_iter().flatten());
    }
    // A site that was named with `http` may be visited with `https`, but not the other way round.
    let schemes = if link.starts_with("http://") {
        &["http"][..]
    } else {
        &["http", "https"]
    };
    let mut sites = Vec::new();
    for scheme in schemes {
        for folder in &folders {
            sites.push(Spellings::of(
                &format!("{scheme}://{host}{folder}"),
                argument,
            ));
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
