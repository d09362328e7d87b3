//! Changes one file so that the change can be taken back.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use wardkey_evidence::Hash;
use wardkey_sandbox::{File, FileError, Folder};

/// What a change replaces. It is stored, so it is part of the database's format.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Snapshot {
    path: String,
    /// The content in base64, and the permissions. Absent: there was no file.
    before: Option<(String, u32)>,
    /// The hash of what the change leaves. Absent: no file.
    after: Option<Hash>,
}

impl Snapshot {
    pub(super) fn new(path: &str, before: Option<&File>, after: Option<&File>) -> Self {
        Self {
            path: path.to_owned(),
            before: before.map(|file| (STANDARD.encode(&file.bytes), file.mode)),
            after: after.map(|file| Hash::of(&file.bytes)),
        }
    }

    /// Puts the file back, unless that would destroy a later change.
    pub(super) fn restore(&self, folder: &Folder, path: &str) -> Result<(), String> {
        if path != self.path {
            return Err("that action changed another file".to_owned());
        }
        let decode = |(content, mode): &(String, u32)| {
            STANDARD
                .decode(content)
                .map(|bytes| File { bytes, mode: *mode })
        };
        let before = self
            .before
            .as_ref()
            .map(decode)
            .transpose()
            .map_err(|error| error.to_string())?;
        let now = folder.read(path).map_err(|error| error.to_string())?;
        if now == before {
            return Ok(());
        }
        if now.map(|file| Hash::of(file.bytes)) != self.after {
            return Err(
                "the file has changed since; undo or revert that first, or undo the other actions one by one"
                    .to_owned(),
            );
        }
        put(folder, path, before.as_ref()).map_err(|error| error.to_string())
    }
}

/// Writes the file, or deletes it.
pub(super) fn put(folder: &Folder, path: &str, file: Option<&File>) -> Result<(), FileError> {
    match file {
        Some(file) => folder.write(path, file),
        None => folder.delete(path),
    }
}
