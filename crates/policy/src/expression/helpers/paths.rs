//! Whether a path lies in a folder. Only the text is read, so a symbolic link can still lead out.

use wardkey_evidence::is_hidden;

/// Whether `path` is one of `folders`, or lies in one. A relative path lies only in a relative folder.
pub(super) fn is_under(path: &str, folders: &[&str]) -> bool {
    let Some(path) = components(path) else {
        return false;
    };
    folders
        .iter()
        .filter_map(|folder| components(folder))
        .any(|folder| path.starts_with(&folder))
}

/// The root, `/` or `.`, and then each name on the way. `None`: the path climbs above its root, or
/// some tool would read it otherwise, as with a home folder, a drive, a URL or a padded name.
fn components(path: &str) -> Option<Vec<&str>> {
    let first = path.split('/').next().unwrap_or_default();
    let is_plain = !path.is_empty()
        && path.trim() == path
        && !path.starts_with(['~', '"', '\''])
        && !first.contains(':')
        && !path.contains(|c: char| c == '\\' || is_hidden(c));
    if !is_plain {
        return None;
    }
    let mut components = vec![if path.starts_with('/') { "/" } else { "." }];
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." if components.len() == 1 => return None,
            ".." => {
                components.pop();
            }
            _ => components.push(name),
        }
    }
    Some(components)
}
