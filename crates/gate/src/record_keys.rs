//! The keys of the gate's records. With the types stored under them, they are part of the
//! database's format.

use std::fmt::Display;

use wardkey_evidence::{Hash, Timestamp};
use wardkey_policy::record::Subject;

/// The prefix of every action's key.
pub const ACTIONS: &str = "action/";
pub(crate) const KEYS: &str = "key/";
pub(crate) const HALTS: &str = "halt/";
/// The prefix of the encrypted, expiring values that `sessions::values` stores.
pub(crate) const VALUES: &str = "memo/";
pub(crate) const INPUTS: &str = "input/";
pub(crate) const OUTBOX: &str = "letter/";
pub(crate) const PINS: &str = "pins/";
pub(crate) const AGES: &str = "ages";
pub(crate) const COSIGNED: &str = "cosigned";
pub(crate) const CONFIG: &str = "config";
pub(crate) const POLICY: &str = "policy";
/// The id of the key with which the console tries pipelines.
pub(crate) const PLAYGROUND: &str = "playground";
pub(crate) const KEY_COUNT: &str = "count/keys";
pub(crate) const OUTBOX_COUNT: &str = "count/letters";
pub(crate) const WORKSPACE_COUNT: &str = "count/workspaces";

/// The record of the action with this id.
pub fn action(id: impl Display) -> String {
    format!("{ACTIONS}{id}")
}

/// The record of the live key with this id.
pub(crate) fn key(id: &str) -> String {
    format!("{KEYS}{id}")
}

/// When the key with this id was last used.
pub(crate) fn key_use(id: &str) -> String {
    format!("used/{id}")
}

/// The account of the person with this tag at the company's provider.
pub(crate) fn employee(tag: &Hash) -> String {
    format!("employee/{tag:.32}")
}

/// The id of the latest account that the company's provider opened under this name.
pub(crate) fn employee_named(name: &str) -> String {
    format!("employee-name/{name}")
}

/// Present once an agent of this name has had a key.
pub(crate) fn agent(name: &str) -> String {
    format!("agent/{name}")
}

/// The halt of one agent, or of the whole workspace. The workspace's halt has the empty name, which
/// no agent has.
pub(crate) fn halt(agent: Option<&str>) -> String {
    format!("{HALTS}{}", agent.unwrap_or_default())
}

/// How many actions hold a `once` key. Observe mode and corrections can make that more than one.
pub(crate) fn once(tag: &Hash) -> String {
    format!("once/{tag}")
}

/// The model event that asked for a call id.
pub(crate) fn model(tag: &Hash) -> String {
    format!("model/{tag:.32}")
}

/// Present once a client's approval of a provider's call has been sent to that provider.
pub(crate) fn sent_approval(tag: &Hash) -> String {
    format!("sent/{tag:.32}")
}

/// The record of the session with this tag.
pub fn session(session: &Hash) -> String {
    format!("session/{session:.32}")
}

/// The prefix of the records that list the sessions of the end user with this tag.
pub(crate) fn sessions_of(user: &Hash) -> String {
    format!("user/{user:.32}/")
}

/// Lists a session among those of its end user.
pub(crate) fn session_of(user: &Hash, session: &Hash) -> String {
    format!("{}{session:.32}", sessions_of(user))
}

/// The position of the latest event that revoked a key of this name.
pub(crate) fn revoked(name: &str) -> String {
    format!("revoked/{name}")
}

/// The usage of the run with this tag, or a link to the run whose usage it shares.
pub fn run(run: &Hash) -> String {
    format!("run/{run:.32}")
}

/// What an agent's model calls have cost on the last day that it made one.
pub(crate) fn day(agent: &str) -> String {
    format!("day/{agent}")
}

/// The event in which a session was told a text.
pub(crate) fn input(tag: &Hash) -> String {
    format!("{INPUTS}{tag:.32}")
}

/// The labels of a part of long-term memory.
pub(crate) fn store(tag: &Hash) -> String {
    format!("store/{tag:.32}")
}

/// Present once a tool that others require has returned in a session.
pub(crate) fn returned(session: &Hash, tool: &str) -> String {
    format!("returned/{session:.32}/{tool}")
}

/// The pins of the upstream server with this name.
pub(crate) fn pins(server: &str) -> String {
    format!("{PINS}{server}")
}

/// The encrypted, expiring value with this tag.
pub(crate) fn session_value(tag: &Hash) -> String {
    format!("{VALUES}{tag:.32}")
}

/// A message in the outbox. These keys sort by when their messages are due.
pub(crate) fn outbox_message(due: Timestamp, id: &str) -> String {
    format!("{OUTBOX}{:020}/{id}", due.as_micros())
}

/// Something kept about one call in one session. Such keys sort together, and so share a page.
/// Half a hash is enough because its inputs are keyed: no caller can search for a collision.
pub(crate) fn of_call(subject: &Subject, what: impl Display) -> String {
    format!(
        "call/{:.32}/{what}",
        Hash::of_parts(&[subject.session.as_bytes(), subject.digest.as_bytes()])
    )
}

/// Present once the server has enrolled the key with this id, so that a revocation lasts.
pub(crate) fn operator(id: &str) -> String {
    format!("operator/{id}")
}

/// Present in the default workspace once another workspace with this name has been counted.
pub(crate) fn workspace(name: &str) -> String {
    format!("workspace/{name}")
}

/// Present once a config file has had the policy with this digest.
pub(crate) fn policy_file(digest: &Hash) -> String {
    format!("policy/file/{digest}")
}

/// Present once the chain has been halted for lacking the checkpoint with this root.
pub(crate) fn rollback(root: &Hash) -> String {
    format!("rollback/{root}")
}

/// A model call that has begun, and has no event yet.
pub(crate) fn begun_call(id: impl Display) -> String {
    format!("begun/{id}")
}
