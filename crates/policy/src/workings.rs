//! What has been worked out about one call, so that a later evaluation need not do it again.
//!
//! The work that grows with a call's arguments can thus be done before the ledger is locked. No
//! verdict depends on whether it was.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock, PoisonError};

use wardkey_evidence::Hash;

use crate::expression::{Expression, Meter, Scope};
use crate::provenance::Reference;
use crate::{LabelSet, Labels, Share, Totals};

/// The workings for one agent's call. They hold for the first policy that uses them.
#[derive(Default)]
pub struct Workings {
    pub(crate) policy: OnceLock<Hash>,
    pub(crate) schema_fault: OnceLock<Option<String>>,
    /// A key of the arguments, and the field that it is another spelling of.
    pub(crate) respelling: OnceLock<Option<(String, String)>>,
    pub(crate) placeholder: OnceLock<Option<String>>,
    pub(crate) scope: OnceLock<Scope<'static>>,
    pub(crate) shares: OnceLock<Result<Vec<Share>, String>>,
    pub(crate) references: OnceLock<Vec<Reference>>,
    pub(crate) once: OnceLock<Option<Result<String, String>>>,
    /// The latest result of each rule's condition, by the rule's position.
    conditions: Mutex<HashMap<usize, ConditionResult>>,
}

/// All that a condition's result depends on, beside the call.
#[derive(PartialEq)]
pub(crate) struct ConditionInputs {
    labels: Option<LabelSet>,
    totals: Option<Totals>,
    spent: usize,
}

struct ConditionResult {
    inputs: ConditionInputs,
    holds: Result<bool, String>,
    /// What the meter showed afterward.
    spent: usize,
}

impl ConditionInputs {
    pub(crate) fn new(when: &Expression, labels: &Labels, totals: &Totals, meter: &Meter) -> Self {
        Self {
            labels: when.reads_session.then(|| labels.keys().copied().collect()),
            totals: when.reads_totals.then(|| totals.clone()),
            spent: meter.spent(),
        }
    }
}

impl Workings {
    /// The result of the condition of the rule at `position`. If the last one had other inputs,
    /// `evaluate` gives it. Either way, `meter` then shows its cost.
    pub(crate) fn condition(
        &self,
        position: usize,
        inputs: ConditionInputs,
        meter: &Meter,
        evaluate: impl FnOnce() -> Result<bool, String>,
    ) -> Result<bool, String> {
        let mut conditions = self
            .conditions
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = conditions
            .get(&position)
            .filter(|known| known.inputs == inputs)
        {
            meter.set(known.spent);
            return known.holds.clone();
        }
        let holds = evaluate();
        let result = ConditionResult {
            inputs,
            holds: holds.clone(),
            spent: meter.spent(),
        };
        conditions.insert(position, result);
        holds
    }
}
