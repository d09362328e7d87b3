//! The policies, configs and halts that a workspace has had.

use serde::{Deserialize, Serialize};
use wardkey_evidence::event::Body;
use wardkey_evidence::{Json, Timestamp};
use wardkey_gate::{Caller, GateError};
use wardkey_policy::Permission;
use wardkey_policy::record::{Notice, PolicyId, Record, Remark};

use super::{Batch, newest_first};
use crate::{Queries, Result};

const ACTIVATIONS: &str = "index/policy/";
const ACTIVATIONS_PER_PAGE: usize = 50;
/// How many of the latest changes of one kind are listed.
const LATEST_CHANGES: usize = 10;

/// When a policy took over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Activation {
    /// The policy's version and digest.
    pub id: PolicyId,
    /// The admin who activated the policy. Absent: it came from the config file.
    pub by: Option<String>,
    /// When the policy was activated.
    pub at: Timestamp,
    seq: u64,
}

/// A kind of change that people look back on.
#[derive(Clone, Copy, Debug)]
pub enum ChangeKind {
    /// The server took up a config.
    Config,
    /// A halt was started or lifted.
    Halt,
}

impl ChangeKind {
    fn prefix(self) -> &'static str {
        match self {
            Self::Config => "index/config/",
            Self::Halt => "index/halt/",
        }
    }
}

/// One such change.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Change {
    pub notice: Notice,
    pub by: String,
    pub at: Timestamp,
    /// For a halt, why, unless that is erased.
    pub reason: Option<String>,
}

impl Queries<'_> {
    /// The latest changes of one kind, the newest first.
    pub async fn changes(self, caller: &Caller, kind: ChangeKind) -> Result<Vec<Change>> {
        let read = self.gate.read(caller, Permission::ReadAll, move |view, _| {
            let mut changes = Vec::new();
            for seq in view.under::<u64>(kind.prefix(), LATEST_CHANGES)? {
                let body = view.event(seq)?.unverified_body()?;
                let remark = match kind {
                    ChangeKind::Halt => view.private::<Remark>(seq)?,
                    ChangeKind::Config => None,
                };
                if let Record::Notice(notice) = Record::of(&body).map_err(GateError::damaged)? {
                    changes.push(Change {
                        notice,
                        by: body.actor.id,
                        at: body.occurred_at,
                        reason: remark
                            .map(|remark| remark.reason)
                            .filter(|reason| !reason.is_empty()),
                    });
                }
            }
            Ok(changes)
        });
        read.await
    }

    /// The latest activations up to `version`, the newest first.
    pub async fn activations(self, caller: &Caller, version: u32) -> Result<Vec<Activation>> {
        let after = version.checked_add(1).map(key).unwrap_or_default();
        self.gate
            .read(caller, Permission::ReadAll, move |view, _| {
                Ok(view.under_after(ACTIVATIONS, &after, ACTIVATIONS_PER_PAGE)?)
            })
            .await
    }

    /// The policy of a version, as it was recorded.
    pub async fn past_policy(self, caller: &Caller, version: u32) -> Result<Option<Json>> {
        self.gate
            .read(caller, Permission::ReadAll, move |view, _| {
                Ok(view
                    .get::<Activation>(&key(version))?
                    .map(|activation| view.private(activation.seq))
                    .transpose()?
                    .flatten())
            })
            .await
    }
}

impl Batch<'_> {
    pub(super) fn add_change(&mut self, kind: ChangeKind, seq: u64) -> Result<()> {
        self.put(format!("{}{}", kind.prefix(), newest_first(seq)), &seq)
    }

    pub(super) fn add_activation(&mut self, seq: u64, body: &Body, id: PolicyId) -> Result<()> {
        let by = body.actor.key.as_ref().map(|_| body.actor.id.clone());
        self.put(
            key(id.version),
            &Activation {
                id,
                by,
                at: body.occurred_at,
                seq,
            },
        )
    }
}

fn key(version: u32) -> String {
    format!("{ACTIVATIONS}{:08x}", !version)
}
