//! The little that the older revision makes a server remember between requests. It is in memory only, and has
//! nothing to do with the gate's sessions.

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
/// One with no open stream is forgotten after this, when another needs the room.
const IDLE: Duration = Duration::from_secs(300);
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

/// One client: a key, and the session id that it sends.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Peer(Hash);

impl Peer {
    pub(crate) fn new(caller: &Caller, headers: &HeaderMap) -> Self {
        let session = headers
            .get(mirror::SESSION)
            .map(|id| id.as_bytes())
            .unwrap_or_default();
        Self(Hash::of_parts(&[
            Hash::of(&caller.key().id).as_bytes(),
            session,
        ]))
    }
}

/// What a client wants to be told.
#[derive(Default)]
pub(crate) struct Wishes {
    /// By their URIs.
    pub(crate) watches: BTreeMap<String, Arc<Watch>>,
    level: Option<&'static str>,
}

pub(crate) type SharedWishes = Arc<Mutex<Wishes>>;

#[derive(Default)]
pub(crate) struct Sessions {
    /// With when each was last used.
    wishes: Mutex<HashMap<Peer, (Instant, SharedWishes)>>,
    /// By the hash of a request's id.
    calls: Mutex<HashMap<(Peer, Hash), watch::Sender<Presence>>>,
    /// The latest that their clients ended, and those before them.
    ended: Mutex<[HashSet<Peer>; 2]>,
}

impl Sessions {
    pub(crate) fn wishes(&self, peer: &Peer) -> Result<SharedWishes, Error> {
        let mut all = lock(&self.wishes);
        if !all.contains_key(peer) {
            all.retain(|_, (used, wishes)| used.elapsed() < IDLE || Arc::strong_count(wishes) > 1);
            if all.len() >= MAX_SESSIONS {
                return Err(Error::new(
                    code::REFUSED,
                    "too many MCP sessions are open; try again later",
                ));
            }
        }
        let (used, wishes) = all
            .entry(*peer)
            .or_insert_with(|| (Instant::now(), Arc::default()));
        *used = Instant::now();
        Ok(Arc::clone(wishes))
    }

    pub(crate) fn end(&self, peer: &Peer) {
        lock(&self.wishes)
            .remove(peer)
            .inspect(|(_, wishes)| lock(wishes).watches.clear());
        lock(&self.calls)
            .extract_if(|(own, _), _| own == peer)
            .for_each(|(_, call)| _ = call.send_replace(Presence::Left));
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
        self.wishes(peer)
            .map(|wishes| lock(&wishes).level = Some(level))
    }

    /// The least level of the log messages that it wants, if it has said.
    pub(crate) fn level(&self, peer: &Peer) -> Option<&'static str> {
        lock(&lock(&self.wishes).get(peer)?.1).level
    }

    /// Tells whether the request `id` is cancelled. Follow it with [`Self::tidy`] once the receivers are dropped.
    pub(crate) fn begin(&self, peer: &Peer, id: &Value) -> watch::Receiver<Presence> {
        lock(&self.calls)
            .entry((*peer, Hash::of(id.to_string())))
            .or_default()
            .subscribe()
    }

    pub(crate) fn tidy(&self, peer: &Peer, id: &Value) {
        let (mut calls, key) = (lock(&self.calls), (*peer, Hash::of(id.to_string())));
        if calls.get(&key).is_some_and(watch::Sender::is_closed) {
            calls.remove(&key);
        }
    }

    pub(crate) fn cancel(&self, peer: &Peer, id: &Value) {
        lock(&self.calls)
            .remove(&(*peer, Hash::of(id.to_string())))
            .map(|call| call.send_replace(Presence::Cancelled));
    }
}

pub(crate) fn level(name: &str) -> Option<usize> {
    LEVELS.iter().position(|level| *level == name)
}

/// What a client of the older revision has said of a request.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) enum Presence {
    #[default]
    Waiting,
    /// It has ended its session.
    Left,
    Cancelled,
}
