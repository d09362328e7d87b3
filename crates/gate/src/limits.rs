//! The limits on what a caller may store.

use wardkey_evidence::visible;
use wardkey_ledger::Transaction;

use crate::{GateError, Result};

const MAX_NAME_BYTES: usize = 128;
const MAX_LABEL_BYTES: usize = 512;
const MAX_REASON_BYTES: usize = 4096;

/// Checks a name that people will read. It can never be erased, so it may hide nothing.
pub(crate) fn name(field: &str, text: &str) -> Result<()> {
    length(field, text, 1, MAX_NAME_BYTES)?;
    if visible(text) != text || text.trim() != text {
        return Err(GateError::Invalid(format!(
            "`{field}` has a control or invisible character, or a space at one end; remove it"
        )));
    }
    Ok(())
}

/// Checks the length of an id that comes from another system, if one is given.
pub(crate) fn label<'a>(field: &str, text: impl Into<Option<&'a String>>) -> Result<()> {
    match text.into() {
        Some(text) => length(field, text, 1, MAX_LABEL_BYTES),
        None => Ok(()),
    }
}

/// Checks the length of the reason that a caller gives for a step.
pub(crate) fn reason(text: &str) -> Result<()> {
    remark("reason", text)
}

/// Checks the length of what a person writes in `field`.
pub(crate) fn remark(field: &str, text: &str) -> Result<()> {
    length(field, text, 0, MAX_REASON_BYTES)
}

/// Checks that `text` has from `least` to `most` bytes.
pub(crate) fn length(field: &str, text: &str, least: usize, most: usize) -> Result<()> {
    if (least..=most).contains(&text.len()) {
        return Ok(());
    }
    Err(GateError::Invalid(format!(
        "`{field}` has {} bytes; send {least} to {most}",
        text.len()
    )))
}

/// Checks that the list in `field` has at most `most` items.
pub(crate) fn count(field: &str, count: usize, most: usize) -> Result<()> {
    if count > most {
        return Err(GateError::Invalid(format!(
            "`{field}` holds at most {most}; send fewer"
        )));
    }
    Ok(())
}

/// Adds one to a stored counter, or refuses if it has reached `most`. The refusal names `things`.
pub(crate) fn count_up(
    tx: &mut Transaction<'_>,
    counter: &str,
    most: usize,
    things: &str,
) -> Result<()> {
    let count = tx.get::<usize>(counter)?.unwrap_or_default();
    if count >= most {
        return Err(GateError::Conflict(format!(
            "there can be at most {most} {things}"
        )));
    }
    Ok(tx.put(counter.to_owned(), &(count + 1))?)
}

/// Takes one from a stored counter.
pub(crate) fn count_down(tx: &mut Transaction<'_>, counter: &str) -> Result<()> {
    let count = tx.get::<usize>(counter)?.unwrap_or_default();
    Ok(tx.put(counter.to_owned(), &count.saturating_sub(1))?)
}
