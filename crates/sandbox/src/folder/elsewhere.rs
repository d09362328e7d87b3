//! Stands in for `descriptors.rs` on systems other than Unix. No [`super::Folder`] is made there,
//! since no jail is.

use std::io::ErrorKind;
use std::path::Path;

use super::{Entry, File, FileError, Result};

pub(super) fn read(_: &Path, _: &[&str], _: &str) -> Result<File> {
    unsupported()
}

pub(super) fn write(_: &Path, _: &[&str], _: &str, _: &File) -> Result<()> {
    unsupported()
}

pub(super) fn delete(_: &Path, _: &[&str], _: &str) -> Result<()> {
    unsupported()
}

pub(super) fn list(_: &Path, _: &[&str]) -> Result<Vec<Entry>> {
    unsupported()
}

fn unsupported<T>() -> Result<T> {
    Err(FileError::Io(ErrorKind::Unsupported.into()))
}
