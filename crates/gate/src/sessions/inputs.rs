//! The list of a session's recorded inputs, by which they are erased.

use wardkey_evidence::Hash;
use wardkey_ledger::Transaction;

use crate::{Result, record_keys};

/// The status under which a session's inputs are listed.
pub(crate) const STATUS: &str = "input";

/// Erases up to `limit` of the texts that a session was told, and gives how many. Its labels stay.
pub(crate) fn erase(tx: &mut Transaction<'_>, session: &Hash, limit: usize) -> Result<usize> {
    let end = format!("{}{}", record_keys::INPUTS, char::MAX);
    let names = tx.list(&[STATUS], Some(&format!("{session:.32}")), &end, limit)?;
    for name in &names {
        if let Some(seq) = tx.get::<u64>(name)? {
            tx.erase(seq);
        }
        tx.remove(name.clone());
    }
    Ok(names.len())
}
