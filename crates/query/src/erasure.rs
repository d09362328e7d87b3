//! Finds all that is held of an end user or a session, and has the gate erase it.

use std::collections::BTreeSet;

use wardkey_evidence::Hash;
use wardkey_gate::stored::{is_owner, session_key, session_tag, sessions_of, user_tag};
use wardkey_gate::{ActionId, Caller, Erased, GateError, Summary};
use wardkey_ledger::Wanted;
use wardkey_policy::Permission;
use wardkey_policy::record::Exchange;

use crate::index::runs;
use crate::index::sessions::{self, Attachment, UNLISTED, unlisted_key};
use crate::{Queries, Result};

const SESSIONS_PER_READ: usize = 1_024;

/// What an erasure is about.
#[derive(Clone, Debug)]
pub enum Erasable {
    /// Every session of the end user with this name, with any agent.
    EndUser(String),
    /// One agent's session.
    Session {
        /// The name of the agent's key.
        agent: String,
        /// The agent's name for the session.
        session: String,
    },
}

/// What the index has of one session.
#[derive(Default)]
struct Contents {
    /// The positions of its steps, and of the other events that go with it, in order.
    events: Vec<u64>,
    /// The sessions of its undos.
    undos: Vec<Hash>,
    /// Whether the ledger has ever heard of it.
    is_known: bool,
}

impl Queries<'_> {
    /// Erases an end user or a session. An erasure that breaks off is finished by asking again.
    pub async fn erase(self, caller: &Caller, what: Erasable) -> Result<Erased> {
        caller.require(Permission::Administer)?;
        self.gate.catch_up(caller).await;
        let indexed = self.complete_index(caller).await?;
        let admins = self.gate.for_admins();
        let mut erased = Erased::default();
        let mut pending = match what {
            Erasable::EndUser(name) => {
                // An end user's credentials are stored under their own tag.
                erased += admins
                    .erase_stored(caller, user_tag(&self.gate.tagger(caller), &name))
                    .await?;
                self.sessions_of(caller, name).await?
            }
            Erasable::Session { agent, session } => {
                BTreeSet::from([session_tag(&self.gate.tagger(caller), &agent, &session)])
            }
        };
        let mut done = BTreeSet::new();
        while let Some(session) = pending.pop_first() {
            let contents = self.contents(caller, session).await?;
            let mut part = admins.erase_events(caller, &contents.events).await?;
            part += admins.erase_stored(caller, session).await?;
            if contents.is_known || part != Erased::default() {
                part.sessions = usize::from(part.has_any());
                done.insert(session);
                pending.extend(
                    contents
                        .undos
                        .into_iter()
                        .filter(|undo| !done.contains(undo)),
                );
                admins.finish_erasure(caller, session).await?;
            }
            erased += part;
        }
        // What a session did meanwhile, before it left its user's list, could never be found by that user.
        self.index_workspace(caller.workspace()).await?;
        for session in &done {
            let mut late = self.contents(caller, *session).await?.events;
            late.retain(|seq| *seq > indexed);
            erased += admins.erase_events(caller, &late).await?;
        }
        erased.running += admins.running_model_calls(caller, done).await?;
        self.index_workspace(caller.workspace()).await?;
        Ok(erased)
    }

    /// Erases an action and what its session has stored. This takes along the session's model calls
    /// that asked for no tool, since no other action would.
    pub async fn erase_action(self, caller: &Caller, id: ActionId) -> Result<Summary> {
        self.gate.catch_up(caller).await;
        caller.require(Permission::Administer)?;
        self.complete_index(caller).await?;
        let admins = self.gate.for_admins();
        let summary = admins.erase(caller, id).await?;
        self.index_workspace(caller.workspace()).await?;
        let events = self
            .contents(caller, summary.action.subject().session)
            .await?
            .events;
        let read = self
            .gate
            .read(caller, Permission::Administer, move |view, _| {
                let mut idle = Vec::new();
                for seq in events {
                    let is_idle = match view.event(seq)?.unverified_body()?.event_type.as_str() {
                        "pipeline_ran" => true,
                        "model_completed" => {
                            view.private::<Exchange>(seq)?.is_some_and(|exchange| {
                                exchange.call_ids.is_empty() && exchange.occasion.is_some()
                            })
                        }
                        _ => false,
                    };
                    idle.extend(is_idle.then_some(seq));
                }
                Ok(idle)
            });
        admins.erase_events(caller, &read.await?).await?;
        Ok(summary)
    }

    /// The sessions that an end user lists, and those from before format 6 that are theirs.
    async fn sessions_of(self, caller: &Caller, name: String) -> Result<BTreeSet<Hash>> {
        let mut found = BTreeSet::new();
        for is_listed in [true, false] {
            let mut after = None::<Hash>;
            loop {
                let (tagger, name) = (self.gate.tagger(caller), name.clone());
                let read = self
                    .gate
                    .read(caller, Permission::Administer, move |view, _| {
                        let page = if is_listed {
                            sessions_of(
                                view,
                                &user_tag(&tagger, &name),
                                after.as_ref(),
                                SESSIONS_PER_READ,
                            )?
                        } else {
                            let after = after.as_ref().map(unlisted_key).unwrap_or_default();
                            view.under_after(UNLISTED, &after, SESSIONS_PER_READ)?
                        };
                        view.prefetch(|| Wanted::records(page.iter().map(session_key)))?;
                        let mut owned = Vec::new();
                        for session in &page {
                            owned.extend(
                                is_owner(view, &tagger, session, &name)?.then_some(*session),
                            );
                        }
                        Ok::<_, GateError>((owned, page.get(SESSIONS_PER_READ - 1).copied()))
                    });
                let (owned, last) = read.await?;
                found.extend(owned);
                after = last;
                if after.is_none() {
                    break;
                }
            }
        }
        Ok(found)
    }

    async fn contents(self, caller: &Caller, session: Hash) -> Result<Contents> {
        let tagger = self.gate.tagger(caller);
        let read = self
            .gate
            .read(caller, Permission::Administer, move |view, _| {
                let mut contents = Contents::default();
                for run in sessions::runs_of(view, &tagger, &session)?
                    .iter()
                    .filter_map(|listing| listing.run)
                {
                    contents.events.extend(runs::all_steps(view, &run)?);
                }
                for attachment in sessions::attachments(view, &session)? {
                    match attachment {
                        Attachment::Event(seq) => contents.events.push(seq),
                        Attachment::Session(undo) => contents.undos.push(undo),
                    }
                }
                contents.events.sort_unstable();
                contents.is_known =
                    !contents.events.is_empty() || view.has(&session_key(&session))?;
                Ok(contents)
            });
        read.await
    }
}
