//! The keyed hashes by which an action and a model event name the same session, run and call.

use wardkey_evidence::Hash;
use wardkey_ledger::Tagger;

use crate::Caller;

/// The tag of one of the caller's sessions. Two agents that use one session name do not share a
/// session.
pub(crate) fn session(tagger: &Tagger, agent: &Caller, session: &str) -> Hash {
    session_of(tagger, agent.name(), session)
}

/// The tag of a session of the agent with this name.
pub fn session_of(tagger: &Tagger, agent: &str, session: &str) -> Hash {
    tagger.tag("session", &[agent.as_bytes(), session.as_bytes()])
}

/// The tag of an end user, which is the same in all of a workspace's sessions.
pub fn user(tagger: &Tagger, end_user: &str) -> Hash {
    tagger.tag("user", &[end_user.as_bytes()])
}

/// The tag of an end user as the owner of one session. It links no two sessions, so it outlasts an
/// erasure.
pub(crate) fn owner(tagger: &Tagger, session: &Hash, end_user: &str) -> Hash {
    tagger.tag("end_user", &[session.as_bytes(), end_user.as_bytes()])
}

/// The tag of a run in a session.
pub(crate) fn run(tagger: &Tagger, session: &Hash, run: &str) -> Hash {
    tagger.tag("run", &[session.as_bytes(), run.as_bytes()])
}

/// The tag of a call id in a session, under which the model event that asked for the call is found.
pub(crate) fn call(tagger: &Tagger, session: &Hash, call_id: &str) -> Hash {
    tagger.tag("model", &[session.as_bytes(), call_id.as_bytes()])
}
