//! The state that the older revision makes a server keep between requests. It is in memory only,
//! and has nothing to do with the gate's sessions.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::http::HeaderMap;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;
use wardkey_evidence::Hash;
use wardkey_fields::Fields;
use wardkey_gate::Caller;

use crate::rpc::{Error, code};
use crate::upstream::Watch;
use crate::{lock, mirror};

const MAX_SESSIONS: usize = 10_000;
/// A session with no open stream is forgotten after this long, when a new session is added.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const LEVELS: [&str; 8] = [
    "debug",
    "info",
    "notice",
    "warning",
    "error",
    "critical",
    "alert",
    "emergency",
];

/// One client: a key, any end user that its token names, and the session id that it sends.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Peer(Hash);

impl Peer {
    pub(crate) fn new(caller: &Caller, headers: &HeaderMap) -> Self {
        let session = headers
            .get(mirror::SESSION)
            .map(|id| id.as_bytes())
            .unwrap_or_default();
        Self(Hash::of_parts(&[
            Hash::of(caller.mcp_session(caller.verified_end_user())).as_bytes(),
            session,
        ]))
    }
}

/// What a client wants to be told.
#[derive(Default)]
pub(crate) struct Preferences {
    /// The resources that the client watches, by URI.
    pub(crate) watches: BTreeMap<String, Arc<Watch>>,
    level: Option<&'static str>,
}

pub(crate) type SharedPreferences = Arc<Mutex<Preferences>>;

#[derive(Default)]
pub(crate) struct Sessions {
    /// Each client's preferences, with when they were last used.
    preferences: Mutex<HashMap<Peer, (Instant, SharedPreferences)>>,
    /// The requests in progress, by client and the hash of the request's id.
    calls: Mutex<HashMap<(Peer, Hash), watch::Sender<Presence>>>,
    /// The sessions that their clients ended, in two generations: the latest, and the one before.
    ended: Mutex<[HashSet<Peer>; 2]>,
}

impl Sessions {
    pub(crate) fn preferences(&self, peer: &Peer) -> Result<SharedPreferences, Error> {
        let mut all = lock(&self.preferences);
        if !all.contains_key(peer) {
            all.retain(|_, (used, preferences)| {
                used.elapsed() < IDLE_TIMEOUT || Arc::strong_count(preferences) > 1
            });
            if all.len() >= MAX_SESSIONS {
                return Err(Error::new(
                    code::REFUSED,
                    "too many MCP sessions are open; try again later",
                ));
            }
        }
        let (used, preferences) = all
            .entry(*peer)
            .or_insert_with(|| (Instant::now(), Arc::default()));
        *used = Instant::now();
        Ok(Arc::clone(preferences))
    }

    pub(crate) fn end(&self, peer: &Peer) {
        if let Some((_, preferences)) = lock(&self.preferences).remove(peer) {
            lock(&preferences).watches.clear();
        }
        for (_, call) in lock(&self.calls).extract_if(|(owner, _), _| owner == peer) {
            call.send_replace(Presence::Left);
        }
        let [latest, before] = &mut *lock(&self.ended);
        if latest.len() == MAX_SESSIONS {
            *before = std::mem::take(latest);
        }
        latest.insert(*peer);
    }

    pub(crate) fn has_ended(&self, peer: &Peer) -> bool {
        lock(&self.ended).iter().any(|ended| ended.contains(peer))
    }

    pub(crate) fn set_level(&self, peer: &Peer, params: &Fields) -> Result<(), Error> {
        let asked = params.text("level")?;
        let level = LEVELS.into_iter().find(|level| *level == asked);
        let level =
            level.ok_or_else(|| Error::invalid(format_args!("`level` is one of {LEVELS:?}")))?;
        let preferences = self.preferences(peer)?;
        lock(&preferences).level = Some(level);
        Ok(())
    }

    /// The lowest level of log message that the client wants, if it has set one.
    pub(crate) fn level(&self, peer: &Peer) -> Option<&'static str> {
        lock(&lock(&self.preferences).get(peer)?.1).level
    }

    /// Registers the request `id`, and returns a receiver that tells whether it is cancelled. Call
    /// [`Self::forget_request`] once the receivers are dropped.
    pub(crate) fn begin(&self, peer: &Peer, id: &Value) -> watch::Receiver<Presence> {
        lock(&self.calls)
            .entry((*peer, Hash::of(id.to_string())))
            .or_default()
            .subscribe()
    }

    /// Forgets the request `id`, if none of its receivers is left.
    pub(crate) fn forget_request(&self, peer: &Peer, id: &Value) {
        let mut calls = lock(&self.calls);
        let key = (*peer, Hash::of(id.to_string()));
        if calls.get(&key).is_some_and(watch::Sender::is_closed) {
            calls.remove(&key);
        }
    }

    pub(crate) fn cancel(&self, peer: &Peer, id: &Value) {
        let key = (*peer, Hash::of(id.to_string()));
        if let Some(call) = lock(&self.calls).remove(&key) {
            call.send_replace(Presence::Cancelled);
        }
    }
}

/// The rank of a log level, from 0 for `debug` upwards.
pub(crate) fn level(name: &str) -> Option<usize> {
    LEVELS.iter().position(|level| *level == name)
}

/// What a client of the older revision has said of a request.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) enum Presence {
    #[default]
    Waiting,
    /// The client has ended its session.
    Left,
    Cancelled,
}
