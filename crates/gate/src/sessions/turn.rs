//! Where a request belongs.

use wardkey_evidence::Hash;
use wardkey_ledger::Tagger;
use wardkey_policy::Call;

use super::tags;
use crate::{Caller, Result, limits, record_keys};

/// A session, a run in it, and whom that is for. Only keyed hashes of it are kept, since a request may
/// belong to no action that could be erased.
#[derive(Clone, Debug)]
pub struct Turn {
    session: String,
    run: Option<String>,
    parent_run: Option<String>,
    end_user: Option<String>,
    window_seconds: Option<u32>,
}

impl Turn {
    /// Without a run, the whole session is one.
    pub fn new(session: String, run: Option<String>) -> Result<Self> {
        limits::label("session", &session)?;
        limits::label("run", &run)?;
        Ok(Self {
            session,
            run,
            parent_run: None,
            end_user: None,
            window_seconds: None,
        })
    }

    /// Makes it a sub-agent's, if there is a run that started it.
    pub fn under(self, parent_run: Option<String>) -> Result<Self> {
        limits::label("parent_run", &parent_run).map(|()| Self { parent_run, ..self })
    }

    /// Says whom it is for, if that is known.
    pub fn for_user(self, end_user: Option<String>) -> Result<Self> {
        limits::label("end_user", &end_user).map(|()| Self { end_user, ..self })
    }

    /// Makes its run a sliding window, if there is a length for that.
    #[must_use]
    pub fn within(self, window_seconds: Option<u32>) -> Self {
        Self {
            window_seconds,
            ..self
        }
    }

    pub(crate) fn of(call: &Call) -> Result<Self> {
        Self::new(call.session.clone(), call.run.clone())?
            .within(call.window_seconds)
            .under(call.parent_run.clone())?
            .for_user(call.end_user.clone())
    }

    /// The session.
    pub fn session(&self) -> &str {
        &self.session
    }

    /// Whether another run started it.
    pub fn is_delegated(&self) -> bool {
        self.parent_run.is_some()
    }

    /// A call that belongs here, and says nothing else yet.
    pub fn call(&self) -> Call {
        let Self {
            session,
            run,
            parent_run,
            end_user,
            window_seconds,
        } = self.clone();
        Call {
            session,
            run,
            parent_run,
            end_user,
            window_seconds,
            ..Call::default()
        }
    }

    pub(crate) fn tags(&self, tagger: &Tagger, caller: &Caller) -> TurnTags {
        let session = tags::session(tagger, caller, &self.session);
        let run = |name: &String| tags::run(tagger, &session, name);
        let named_run = self.run.as_ref().or(self.parent_run.as_ref()).map(run);
        TurnTags {
            session,
            run: named_run.unwrap_or_else(|| run(&self.session)),
            named_run,
            window_seconds: self.window_seconds,
            parent_run: self.parent_run.as_ref().map(run),
            end_user: self
                .end_user
                .as_ref()
                .map(|user| tagger.tag("end_user", &[session.as_bytes(), user.as_bytes()])),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct TurnTags {
    pub(crate) session: Hash,
    pub(crate) run: Hash,
    /// Absent if the run is the whole session.
    pub(crate) named_run: Option<Hash>,
    pub(crate) parent_run: Option<Hash>,
    pub(crate) end_user: Option<Hash>,
    pub(crate) window_seconds: Option<u32>,
}

impl TurnTags {
    /// The records that a step of `agent` in this turn reads.
    pub(crate) fn records(&self, agent: &str) -> impl Iterator<Item = String> + use<> {
        let parent = self.parent_run.as_ref().map(record_keys::run);
        [
            record_keys::session(&self.session),
            record_keys::run(&self.run),
            record_keys::day(agent),
        ]
        .into_iter()
        .chain(parent)
    }
}
