//! Who is signed in.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use wardkey_evidence::Hash;
use wardkey_gate::{Caller, Gate, GateError};
use wardkey_ledger::Workspace;
use wardkey_loopgrid::Door;
use wardkey_policy::{Permission, Policy};

use crate::fault::{Fault, Result};
use crate::{Console, cookies};

const CSRF_HEADER: &str = "x-wardkey-csrf";

/// Somebody who is signed in. A handler that takes a `Person` runs only for such a person, and
/// changes nothing for another site's page.
pub(crate) struct Person {
    pub(crate) caller: Caller,
    pub(crate) token: String,
    pub(crate) console: Arc<Console>,
}

impl Person {
    pub(crate) fn gate(&self) -> &Gate {
        &self.console.doors.gate
    }

    /// LoopGrid's door, if it is open to this person.
    pub(crate) fn loopgrid(&self) -> Option<&Door> {
        Some(&*self.console.doors.loopgrid)
            .filter(|door| door.settings().enabled && self.may(Permission::ReadAll))
    }

    /// The active policy, if this person may read it.
    pub(crate) async fn policy(&self) -> Result<Option<Arc<Policy>>> {
        if !self.may(Permission::ReadPolicy) {
            return Ok(None);
        }
        Ok(Some(self.gate().policy(&self.caller).await?.policy))
    }

    /// Whether this person sees the server's tools and their changes.
    pub(crate) fn sees_to_tools(&self) -> bool {
        *self.caller.workspace() == Workspace::default() && self.may(Permission::ReadAll)
    }

    pub(crate) fn name(&self) -> &str {
        &self.caller.key().name
    }

    pub(crate) fn may(&self, permission: Permission) -> bool {
        self.caller.may(permission)
    }

    /// The CSRF token, which only the console's own pages can read, and must send back with each
    /// change.
    pub(crate) fn csrf(&self) -> Hash {
        Hash::of(format!("csrf/{}", self.token))
    }
}

impl FromRequestParts<Arc<Console>> for Person {
    type Rejection = Fault;

    async fn from_request_parts(parts: &mut Parts, console: &Arc<Console>) -> Result<Self> {
        let token = cookies::SIGN_IN
            .read(&parts.headers)
            .unwrap_or_default()
            .to_owned();
        let person = Self {
            caller: console.doors.gate.for_people().signed_in(&token).await?,
            token,
            console: Arc::clone(console),
        };
        if person.caller.key().identity.is_none()
            && console.excludes_invited_accounts(person.caller.workspace())
        {
            return Err(GateError::Unauthenticated.into());
        }
        let sent = parts.headers.get(CSRF_HEADER).map(Hash::of);
        if !matches!(parts.method, Method::GET | Method::HEAD)
            && sent != Some(Hash::of(person.csrf().to_string()))
        {
            return Err(Fault::new(
                StatusCode::FORBIDDEN,
                "this page is from an earlier sign-in; load it again",
            ));
        }
        Ok(person)
    }
}
