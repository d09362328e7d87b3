//! Finds and updates the usage that a run shares with the runs of its sub-agents.

use serde::{Deserialize, Serialize};
use wardkey_evidence::{Hash, Timestamp};
use wardkey_ledger::{Transaction, View};
use wardkey_policy::budget::RunUsage;

use super::turn::TurnTags;
use crate::{GateError, Result, record_keys};

/// How many links may lie between a run and the top run that holds its usage. A run whose parent is
/// known links straight to the top.
const MAX_LINKS: usize = 64;

/// A run's record.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredRun {
    /// The run is a top run, and holds the usage.
    Own {
        #[serde(rename = "tab")]
        usage: RunUsage,
        /// When the usage starts again from zero. A session that names no runs may never end, so
        /// its usage is renewed each day.
        renews_at: Option<Timestamp>,
    },
    /// The run shares the usage of the run with this tag.
    PartOf(Hash),
}

/// A top run: one that holds the usage of itself and of all the runs under it.
pub struct Run {
    tag: Hash,
    pub(crate) usage: RunUsage,
    renews_at: Option<Timestamp>,
    /// A run that `save` has yet to record as part of this one.
    adopted: Option<Hash>,
}

impl Run {
    /// Loads the top run for `turn`. A run that names a parent brings along what it has used, so
    /// that no choice of parent gains it anything.
    pub(crate) fn open(view: &View<'_>, turn: &TurnTags) -> Result<Self> {
        let mut run = Self::find(view, turn.run)?;
        if turn.named_run.is_none() && run.tag == turn.run {
            run.renews_at.get_or_insert(view.now().plus_days(1));
        }
        if let Some(seconds) = turn.window_seconds {
            run.usage.slide(seconds, view.now());
        }
        match turn
            .parent_run
            .map(|parent| Self::find(view, parent))
            .transpose()?
        {
            Some(mut parent) if parent.tag != run.tag => {
                parent.usage.absorb(&run.usage);
                Ok(Self {
                    adopted: Some(run.tag),
                    ..parent
                })
            }
            _ => Ok(run),
        }
    }

    /// Applies `change` to the usage of `turn`'s top run, and saves it.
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

    /// The tag of the top run for the run with this tag, which may be that run itself.
    pub fn top(view: &View<'_>, tag: Hash) -> Result<Hash> {
        Self::find(view, tag).map(|run| run.tag)
    }

    pub(crate) fn save(self, tx: &mut Transaction<'_>) -> Result<()> {
        if let Some(child) = self.adopted {
            tx.put(record_keys::run(&child), &StoredRun::PartOf(self.tag))?;
        }
        Ok(tx.put(
            record_keys::run(&self.tag),
            &StoredRun::Own {
                usage: self.usage,
                renews_at: self.renews_at,
            },
        )?)
    }

    /// Follows the links from `tag` to its top run. A run that is unknown or due for renewal has no
    /// usage.
    fn find(view: &View<'_>, mut tag: Hash) -> Result<Self> {
        for _ in 0..MAX_LINKS {
            match view.get(&record_keys::run(&tag))? {
                Some(StoredRun::PartOf(parent)) => tag = parent,
                Some(StoredRun::Own { usage, renews_at })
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
