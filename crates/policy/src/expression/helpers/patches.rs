//! The files that a patch touches, in the format of the `apply_patch` tool of Codex and opencode.

use wardkey_evidence::Json;

const FILE_HEADERS: [&str; 4] = ["Add File:", "Update File:", "Delete File:", "Move to:"];
const MARKERS: [&str; 3] = ["Begin Patch", "End Patch", "End of File"];

/// Every path that `patch` adds, changes, deletes or moves to. Some tools take an indented header for
/// a header, so it counts as one here.
pub(super) fn paths(patch: &str) -> Option<Vec<Json>> {
    if !patch.trim_start().starts_with("*** Begin Patch") {
        return None;
    }
    let mut paths = Vec::new();
    for line in patch.lines() {
        let Some(header) = line.trim().strip_prefix("***").map(str::trim_start) else {
            continue;
        };
        if MARKERS.contains(&header) {
            continue;
        }
        let path = FILE_HEADERS
            .iter()
            .find_map(|start| header.strip_prefix(start))?;
        // A tool that splits the header at each colon would read a shorter path.
        if path.contains(':') {
            return None;
        }
        paths.push(Json::from(path.trim()));
    }
    Some(paths)
}
