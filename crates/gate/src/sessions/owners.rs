//! Whose a session is, and which sessions an end user has.

use wardkey_evidence::Hash;
use wardkey_ledger::{Snapshot, Tagger, Transaction, View};

use super::session::Session;
use super::tags;
use super::turn::TurnTags;
use crate::{GateError, Result, record_keys};

/// What a session's record says of its end user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// No request has named one.
    Nobody,
    /// The end user with this tag, who lists the session.
    Listed(Hash),
    /// Somebody who does not list the session. Only [`is_owner`] can tell who.
    Unlisted,
}

/// The end user of the session with this tag.
pub fn owner_of(view: &View<'_>, session: &Hash) -> Result<Owner> {
    let Session { end_user, user, .. } = Session::load(view, session)?;
    Ok(match (user, end_user) {
        (Some(user), _) => Owner::Listed(user),
        (None, Some(_)) => Owner::Unlisted,
        (None, None) => Owner::Nobody,
    })
}

/// Whether the session with this tag belongs to the end user of this name.
pub fn is_owner(view: &View<'_>, tagger: &Tagger, session: &Hash, name: &str) -> Result<bool> {
    Ok(Session::load(view, session)?.end_user == Some(tags::owner(tagger, session, name)))
}

/// The tags of up to `limit` of the sessions that the end user with this tag lists, from the first
/// after `after`.
pub fn sessions_of(
    view: &Snapshot<'_>,
    user: &Hash,
    after: Option<&Hash>,
    limit: usize,
) -> Result<Vec<Hash>> {
    let after = after.map(|session| record_keys::session_of(user, session));
    let prefix = record_keys::sessions_of(user);
    Ok(view.under_after(&prefix, &after.unwrap_or_default(), limit)?)
}

/// Refuses a request that names another end user than its session's.
pub(crate) fn confirm(view: &View<'_>, turn: &TurnTags) -> Result<()> {
    load_if_unlisted(view, turn)?;
    Ok(())
}

/// Refuses a request that names another end user than its session's. A session that has no end user
/// yet gets the request's.
pub(crate) fn enter(tx: &mut Transaction<'_>, turn: &TurnTags) -> Result<()> {
    if let Some((user, mut session)) = turn.user.zip(load_if_unlisted(tx, turn)?) {
        session.end_user = turn.end_user;
        session.user = Some(user);
        session.save(tx, &turn.session)?;
        tx.put(record_keys::session_of(&user, &turn.session), &turn.session)?;
    } else if !tx.has(&record_keys::session(&turn.session))? {
        // The record shows that the session is in use, so that no token's holder can take it.
        Session::default().save(tx, &turn.session)?;
    }
    Ok(())
}

/// Removes the link between a session and its end user's other sessions.
pub(crate) fn unlist(tx: &mut Transaction<'_>, tag: &Hash) -> Result<()> {
    let mut session = Session::load(tx, tag)?;
    if let Some(user) = session.user.take() {
        tx.remove(record_keys::session_of(&user, tag));
        session.save(tx, tag)?;
    }
    Ok(())
}

/// Loads the session if the request names an end user who does not list it yet. Refuses the request
/// if the session has another end user.
fn load_if_unlisted(view: &View<'_>, turn: &TurnTags) -> Result<Option<Session>> {
    let Some(asking) = turn.end_user else {
        return Ok(None);
    };
    let session = Session::load(view, &turn.session)?;
    let is_foreign = match session.end_user {
        Some(owner) => owner != asking,
        // The holder of a token may be the end user, who must not take over a host's session.
        None => turn.is_verified && view.has(&record_keys::session(&turn.session))?,
    };
    if is_foreign || turn.is_anothers_default {
        return Err(GateError::ForeignSession);
    }
    Ok(session.user.is_none().then_some(session))
}
