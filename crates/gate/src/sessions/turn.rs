//! Where a request belongs: its session, its run and its end user.

use wardkey_evidence::Hash;
use wardkey_ledger::Tagger;
use wardkey_policy::Call;
use wardkey_policy::record::Occasion;

use super::tags;
use crate::identity::caller::MCP_SESSIONS;
use crate::{Caller, Result, limits, record_keys};

/// The session, run and end user of a request. Records hold only keyed hashes of them.
#[derive(Clone, Debug)]
pub struct Turn {
    session: String,
    run: Option<String>,
    parent_run: Option<String>,
    end_user: Option<String>,
    window_seconds: Option<u32>,
}

impl Turn {
    /// Makes a turn in `session`. Without a `run`, the whole session is one run.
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

    /// Makes the turn a sub-agent's, if `parent_run` names the run that started it.
    pub fn under(self, parent_run: Option<String>) -> Result<Self> {
        limits::label("parent_run", &parent_run)?;
        Ok(Self { parent_run, ..self })
    }

    /// Sets the end user whom the turn is for, if that is known.
    pub fn for_user(self, end_user: Option<String>) -> Result<Self> {
        Self::check_end_user(&end_user)?;
        Ok(Self { end_user, ..self })
    }

    /// Refuses a name that no end user can have.
    pub fn check_end_user(name: &Option<String>) -> Result<()> {
        limits::label("end_user", name)
    }

    /// Makes the turn's run a sliding window of `window_seconds`, if that is given.
    #[must_use]
    pub fn within(self, window_seconds: Option<u32>) -> Self {
        Self {
            window_seconds,
            ..self
        }
    }

    /// The turn that `call` belongs to.
    pub(crate) fn of(call: &Call) -> Result<Self> {
        Self::new(call.session.clone(), call.run.clone())?
            .within(call.window_seconds)
            .under(call.parent_run.clone())?
            .for_user(call.end_user.clone())
    }

    /// The session's name.
    pub fn session(&self) -> &str {
        &self.session
    }

    /// The end user's name, if that is known.
    pub fn end_user(&self) -> Option<&str> {
        self.end_user.as_deref()
    }

    /// Whether another run started the turn's run.
    pub fn is_delegated(&self) -> bool {
        self.parent_run.is_some()
    }

    /// A call that belongs to this turn, with its other fields left at their defaults.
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

    /// The turn's names, for a private payload.
    pub(crate) fn occasion(&self, blocked: Option<String>) -> Occasion {
        Occasion {
            session: self.session.clone(),
            run: self.parent_run.clone().or_else(|| self.run.clone()),
            end_user: self.end_user.clone(),
            blocked,
        }
    }

    /// Hashes the turn's names for storage. A sub-agent that names no run of its own uses its
    /// parent's.
    pub(crate) fn tags(&self, tagger: &Tagger, caller: &Caller) -> TurnTags {
        let session = tags::session(tagger, caller, &self.session);
        let run = |name: &String| tags::run(tagger, &session, name);
        let named_run = self.run.as_ref().or(self.parent_run.as_ref()).map(run);
        let end_user = caller.verified_end_user().or(self.end_user());
        TurnTags {
            session,
            run: named_run.unwrap_or_else(|| run(&self.session)),
            named_run,
            window_seconds: self.window_seconds,
            parent_run: self.parent_run.as_ref().map(run),
            end_user: end_user.map(|user| tags::owner(tagger, &session, user)),
            user: end_user.map(|user| tags::user(tagger, user)),
            is_verified: caller.verified_user().is_some(),
            is_anothers_default: caller.verified_user().is_some()
                && self.session.starts_with(MCP_SESSIONS)
                && self.session != caller.mcp_session(end_user),
        }
    }
}

/// A [`Turn`] with keyed hashes in place of its names.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub(crate) struct TurnTags {
    pub(crate) session: Hash,
    pub(crate) run: Hash,
    /// Absent if the run is the whole session.
    pub(crate) named_run: Option<Hash>,
    pub(crate) parent_run: Option<Hash>,
    /// The end user's tag as the session's owner.
    pub(crate) end_user: Option<Hash>,
    /// The end user's tag across sessions.
    pub(crate) user: Option<Hash>,
    /// Whether a token names the end user.
    #[serde(skip)]
    pub(crate) is_verified: bool,
    /// Whether that user names a session that the server keeps for somebody else's MCP requests.
    #[serde(skip)]
    pub(crate) is_anothers_default: bool,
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
