//! The switch that stops every claim of an agent or a workspace.

use serde::{Deserialize, Serialize};
use wardkey_evidence::Timestamp;
use wardkey_ledger::View;
use wardkey_policy::Permission;
use wardkey_policy::record::Notice;

use crate::dossier::remark;
use crate::keys::MAX_KEYS;
use crate::notice::announce;
use crate::{Caller, Gate, GateError, Result, limits, names};

/// A halt that is in force.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Halt {
    /// Whom it stops. Absent: the whole workspace.
    pub agent: Option<String>,
    /// Who started it.
    pub by: String,
    /// When.
    pub since: Timestamp,
    /// Whether the server started it, because the ledger has lost events.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_rollback: bool,
}

impl Gate {
    /// Denies every proposal and claim of `agent`, or of all agents, until the halt is lifted.
    pub async fn halt(&self, caller: &Caller, agent: Option<String>, reason: String) -> Result<()> {
        limits::reason(&reason)?;
        self.write(caller, Permission::Halt, move |tx, caller| {
            let key = checked_key(tx, agent.as_deref())?;
            if !tx.has(&key)? {
                tx.put(
                    key,
                    &Halt {
                        agent: agent.clone(),
                        by: caller.name().to_owned(),
                        since: tx.now(),
                        is_rollback: false,
                    },
                )?;
                announce(
                    tx,
                    Notice::HaltStarted { agent },
                    caller.actor(),
                    Some(remark(reason)?),
                )?;
            }
            Ok(())
        })
        .await
    }

    /// Ends the halt of `agent`, or that of the whole workspace. Each must be lifted by itself.
    pub async fn lift_halt(
        &self,
        caller: &Caller,
        agent: Option<String>,
        reason: String,
    ) -> Result<()> {
        limits::reason(&reason)?;
        self.write(caller, Permission::Administer, move |tx, caller| {
            let key = checked_key(tx, agent.as_deref())?;
            if tx.has(&key)? {
                tx.remove(key);
                announce(
                    tx,
                    Notice::HaltLifted { agent },
                    caller.actor(),
                    Some(remark(reason)?),
                )?;
            }
            Ok(())
        })
        .await
    }

    /// The halts in force.
    pub async fn halts(&self, caller: &Caller) -> Result<Vec<Halt>> {
        self.read(caller, Permission::ReadAll, |view, _| {
            Ok(view.under(names::HALTS, MAX_KEYS)?)
        })
        .await
    }
}

/// Whether a halt stops the agent of this name.
pub fn is_halted(view: &View<'_>, agent: &str) -> Result<bool> {
    Ok(view.has(&names::halt(None))? || view.has(&names::halt(Some(agent)))?)
}

/// In an emergency, a mistyped name must not look like a halt that worked.
fn checked_key(view: &View<'_>, agent: Option<&str>) -> Result<String> {
    match agent {
        Some(agent) if !view.has(&names::agent(agent))? => Err(GateError::NotFound(
            "no agent key has had that name; `wardkey key list` shows the names",
        )),
        _ => Ok(names::halt(agent)),
    }
}
