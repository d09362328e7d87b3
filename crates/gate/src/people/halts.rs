//! Starting, lifting and listing halts.

use wardkey_ledger::View;
use wardkey_policy::Permission;
use wardkey_policy::record::{Notice, Remark};

use crate::identity::keys::MAX_KEYS;
use crate::notices::{announce, remark};
use crate::{Caller, GateError, Halt, PeopleOperations, Result, limits, record_keys};

impl PeopleOperations<'_> {
    /// Denies every proposal and claim of `agent`, or of all agents, until the halt is lifted.
    pub async fn halt(self, caller: &Caller, agent: Option<String>, reason: String) -> Result<()> {
        limits::reason(&reason)?;
        caller.require(Permission::Halt)?;
        if !caller.sees_agent(agent.as_deref().unwrap_or_default()) {
            return Err(GateError::Limited(Permission::Halt));
        }
        self.gate
            .write(caller, Permission::Halt, move |tx, caller| {
                let key = checked_key(tx, agent.as_deref())?;
                if !tx.has(&key)? {
                    let notice = Notice::HaltStarted {
                        agent: agent.clone(),
                    };
                    let (_, seq) = announce(tx, notice, caller.actor(), Some(remark(reason)?))?;
                    let halt = Halt {
                        agent,
                        by: caller.name().to_owned(),
                        since: tx.now(),
                        is_rollback: false,
                        reason: None,
                        seq: Some(seq),
                    };
                    tx.put(key, &halt)?;
                }
                Ok(())
            })
            .await
    }

    /// Ends the halt of `agent`, or that of the whole workspace. Each halt must be lifted by
    /// itself.
    pub async fn lift_halt(
        self,
        caller: &Caller,
        agent: Option<String>,
        reason: String,
    ) -> Result<()> {
        limits::reason(&reason)?;
        self.gate
            .write(caller, Permission::Administer, move |tx, caller| {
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

    /// The halts in force that stop an agent whom the caller may see.
    pub async fn halts(self, caller: &Caller) -> Result<Vec<Halt>> {
        self.gate
            .read(caller, Permission::ReadActions, |view, caller| {
                let mut halts = view.under::<Halt>(record_keys::HALTS, MAX_KEYS)?;
                halts.retain(|halt| {
                    halt.agent
                        .as_ref()
                        .is_none_or(|agent| caller.sees_agent(agent))
                });
                for halt in &mut halts {
                    let remark = halt.seq.map(|seq| view.private::<Remark>(seq));
                    let reason = remark.transpose()?.flatten().map(|remark| remark.reason);
                    halt.reason = reason.filter(|reason| !reason.is_empty());
                }
                Ok(halts)
            })
            .await
    }
}

/// The key of the record that halts `agent`, or all agents. An unknown agent is refused, because in
/// an emergency a mistyped name must not look like a halt that worked.
fn checked_key(view: &View<'_>, agent: Option<&str>) -> Result<String> {
    match agent {
        Some(agent) if !view.has(&record_keys::agent(agent))? => Err(GateError::NotFound(
            "no agent key has had that name; `wardkey key list` shows the names",
        )),
        _ => Ok(record_keys::halt(agent)),
    }
}
