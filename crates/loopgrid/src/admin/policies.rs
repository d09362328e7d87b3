//! The policies that clients register and evaluate. They have nothing to do with the gate's.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use wardkey_evidence::json::Object;
use wardkey_evidence::{Json, Timestamp, object};
use wardkey_ledger::{LedgerError, Snapshot, Transaction, View};
use wardkey_verify::loopgrid_rules::{self, Ruling, Threshold};

use super::journal;
use crate::tally::Tally;
use crate::write_context::WriteContext;
use crate::{Error, Result, record_keys};

const MAX_VERSIONS: usize = 10_000;
const MAX_RULE_BYTES: usize = 16 << 10;

/// One version of a policy, as it is registered.
#[derive(Serialize, Deserialize)]
pub(crate) struct Policy {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) rule: Object,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    policy: Policy,
    /// The position of this version among all that the workspace has registered, from 1.
    number: u64,
    created_at: Timestamp,
}

/// Registers the policy that Core's default workspace starts with, and that its examples use.
pub(crate) fn seed(tx: &mut Transaction<'_>) -> std::result::Result<(), LedgerError> {
    if Tally::load(tx)?.policies > 0 {
        return Ok(());
    }
    let rule = object! {
        "type": "amount_threshold",
        "field": "amount",
        "auto_approve_max": 500_u32,
        "hard_limit": 1500_u32,
        "currency": "USD",
    };
    let [id, name, version] = ["refund-policy", "Refund authority", "17.3"].map(str::to_owned);
    store(
        tx,
        Policy {
            id,
            name,
            version,
            rule,
        },
        true,
    )?;
    Ok(())
}

pub(crate) fn register(
    tx: &mut Transaction<'_>,
    context: &WriteContext,
    policy: Policy,
    is_active: bool,
) -> Result<Object> {
    if let Err(member) = Threshold::of(&policy.rule) {
        let kind = if member == "field" {
            "a string"
        } else {
            "a number"
        };
        return Err(Error::invalid_at(
            &["body", "rule", member],
            format_args!("`{member}` must be {kind}"),
        ));
    }
    if policy.rule.canonical().len() > MAX_RULE_BYTES {
        return Err(Error::invalid_at(
            &["body", "rule"],
            format_args!("a rule has at most {MAX_RULE_BYTES} bytes"),
        ));
    }
    if tx.has(&record_keys::policy(&policy.id, &policy.version))? {
        return Err(Error::conflict(
            "this policy has that version already, and a version never changes; give it a new one",
        ));
    }
    if Tally::load(tx)?.policies >= MAX_VERSIONS as u64 {
        return Err(Error::conflict(format_args!(
            "a workspace has at most {MAX_VERSIONS} versions of policies"
        )));
    }
    let detail = object! { "version": policy.version.as_str(), "active": is_active };
    journal::note(tx, context, "policy.create", ("policy", &policy.id), detail)?;
    store(tx, policy, is_active)?.to_json(tx)
}

fn store(
    tx: &mut Transaction<'_>,
    policy: Policy,
    is_active: bool,
) -> std::result::Result<Stored, LedgerError> {
    if is_active {
        tx.put(record_keys::active(&policy.id), &policy.version)?;
    }
    let key = record_keys::policy(&policy.id, &policy.version);
    let number = Tally::update(tx, |tally| tally.policies += 1)?.policies;
    let stored = Stored {
        policy,
        number,
        created_at: tx.now(),
    };
    tx.put(key, &stored)?;
    Ok(stored)
}

/// Lists every version of every policy, the newest first.
pub(crate) fn list(view: &Snapshot<'_>) -> Result<Json> {
    let mut all: Vec<Stored> = view.under(record_keys::POLICIES, MAX_VERSIONS)?;
    all.sort_by_key(|stored| Reverse(stored.number));
    all.iter().map(|stored| stored.to_json(view)).collect()
}

impl Stored {
    fn to_json(&self, view: &View<'_>) -> Result<Object> {
        let Policy {
            id, name, version, ..
        } = &self.policy;
        Ok(self.policy.citation(view).with(object! {
            "workspace_id": view.workspace().as_str(),
            "name": name.as_str(),
            "active": view.get::<String>(&record_keys::active(id))?.as_ref() == Some(version),
            "created_at": self.created_at,
        }))
    }
}

impl Policy {
    pub(crate) fn find(view: &View<'_>, id: &str, version: &str) -> Result<Option<Self>> {
        Ok(view
            .get::<Stored>(&record_keys::policy(id, version))?
            .map(|stored| stored.policy))
    }

    pub(crate) fn active(view: &View<'_>, id: &str) -> Result<Option<Self>> {
        match view.get::<String>(&record_keys::active(id))? {
            Some(version) => Self::find(view, id, &version),
            None => Ok(None),
        }
    }

    pub(crate) fn threshold(&self) -> Option<Threshold<'_>> {
        Threshold::of(&self.rule).ok().flatten()
    }

    /// The policy's verdict on an action, without the commitment to its input.
    pub(crate) fn verdict(&self, view: &View<'_>, action: &Object, authority: &Object) -> Object {
        let threshold = self.threshold();
        let amount = threshold.and_then(|threshold| action.get(threshold.field));
        let Ruling {
            verdict,
            reason,
            limit,
        } = threshold.map_or(Ruling::UNSUPPORTED, |threshold| {
            threshold.judge(amount, authority.get("limit_usd"))
        });
        let figures = threshold.zip(limit).map(|(threshold, limit)| {
            object! { "amount": amount, "human_approval_threshold": threshold.auto_approve_max, "hard_limit": limit }
        });
        self.citation(view)
            .with(object! { "decision": verdict.as_str(), "reason": reason })
            .with(figures.unwrap_or_default())
    }

    /// The id, version and rule of this policy, with their digest.
    fn citation(&self, view: &View<'_>) -> Object {
        let citation = object! { "policy_id": self.id.as_str(), "version": self.version.as_str(), "rule": self.rule.clone() };
        let digest = loopgrid_rules::digest(view.workspace().as_str(), &citation);
        citation.with(object! { "policy_digest": digest })
    }
}
