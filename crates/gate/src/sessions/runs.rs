//! Finds the tab that a run shares with its sub-agents.

use serde::{Deserialize, Serialize};
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::{Transaction, View};
use wardkey_policy::budget::RunUsage;

use super::turn::TurnTags;
use crate::{GateError, Result, record_keys};

/// How many runs may lie between one and its tab. A run whose parent is known points straight at it.
const MAX_LINKS: usize = 64;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stored {
    Own {
        #[serde(rename = "tab")]
        usage: RunUsage,
        /// A session that names no runs may never end, so it gets a new tab each day.
        renews_at: Option<Timestamp>,
    },
    PartOf(Hash),
}

/// The run at the top of a family.
pub struct Run {
    tag: Hash,
    pub(crate) usage: RunUsage,
    renews_at: Option<Timestamp>,
    /// A run that is yet to be recorded as part of this one.
    adopted: Option<Hash>,
}

impl Run {
    /// A run that names a parent brings along what it has used, so that no choice of parent gains it anything.
    pub(crate) fn open(view: &View<'_>, turn: &TurnTags) -> Result<Self> {
        let mut own = Self::find(view, turn.run)?;
        if turn.named_run.is_none() && own.tag == turn.run {
            own.renews_at.get_or_insert(view.now().plus_days(1));
        }
        if let Some(seconds) = turn.window_seconds {
            own.usage.slide(seconds, view.now());
        }
        match turn
            .parent_run
            .map(|parent| Self::find(view, parent))
            .transpose()?
        {
            Some(mut parent) if parent.tag != own.tag => {
                parent.usage.absorb(&own.usage);
                Ok(Self {
                    adopted: Some(own.tag),
                    ..parent
                })
            }
            _ => Ok(own),
        }
    }

    pub(crate) fn update(
        tx: &mut Transaction<'_>,
        turn: &TurnTags,
        change: impl FnOnce(&mut RunUsage, Timestamp),
    ) -> Result<()> {
        let mut run = Self::open(tx, turn)?;
        change(&mut run.usage, tx.now());
        run.save(tx)
    }

    /// Takes the time around a review off the clock of the run with this tag.
    pub(crate) fn pause(tx: &mut Transaction<'_>, tag: Hash) -> Result<()> {
        let mut run = Self::find(tx, tag)?;
        run.usage.pause();
        run.save(tx)
    }

    /// The run at the top of the family of the one with this tag.
    pub fn top(view: &View<'_>, tag: Hash) -> Result<Hash> {
        Self::find(view, tag).map(|run| run.tag)
    }

    pub(crate) fn save(self, tx: &mut Transaction<'_>) -> Result<()> {
        self.adopted.map_or(Ok(()), |child| {
            tx.put(record_keys::run(&child), &Stored::PartOf(self.tag))
        })?;
        Ok(tx.put(
            record_keys::run(&self.tag),
            &Stored::Own {
                usage: self.usage,
                renews_at: self.renews_at,
            },
        )?)
    }

    fn find(view: &View<'_>, mut tag: Hash) -> Result<Self> {
        for _ in 0..MAX_LINKS {
            match view.get(&record_keys::run(&tag))? {
                Some(Stored::PartOf(parent)) => tag = parent,
                Some(Stored::Own { usage, renews_at })
                    if renews_at.is_none_or(|at| view.now() < at) =>
                {
                    return Ok(Self {
                        tag,
                        usage,
                        renews_at,
                        adopted: None,
                    });
                }
                _ => {
                    return Ok(Self {
                        tag,
                        usage: RunUsage::default(),
                        renews_at: None,
                        adopted: None,
                    });
                }
            }
        }
        Err(GateError::Invalid(format!(
            "runs nest at most {MAX_LINKS} deep; name the top one as `parent_run`"
        )))
    }
}
