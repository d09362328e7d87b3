//! The variables that an expression sees.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cel::Context;
use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt,
};
use cel::common::value::Val;
use wardkey_evidence::Json;
use wardkey_evidence::json::{Number, Object};

use super::functions::{ENV, METER, Meter};
use crate::{Call, Label, Labels};

/// The variables that any expression over a call sees.
pub(crate) const VARIABLES: &[&str] = &["args", "tool", "agent", "authority", "context", "session"];
/// The variables that a rule's condition sees.
pub(crate) const RULE_VARIABLES: &[&str] = &[
    "args",
    "tool",
    "agent",
    "authority",
    "context",
    "session",
    "totals",
];

/// One call, bound once for all the expressions that judge it. They share one meter.
pub(crate) struct Scope<'p> {
    context: Context<'p, 'static>,
    meter: Meter,
    /// See [`crate::Facts::strict`].
    pub(crate) is_strict: bool,
}

impl Scope<'_> {
    pub(crate) fn new(agent: &str, granted: Option<&Object>, call: &Call) -> Self {
        let Self {
            mut context, meter, ..
        } = Self::of(&Object::default());
        let authority = call
            .authority
            .iter()
            .chain(granted.into_iter().flat_map(Object::iter));
        context.add_variable_as_val("args", map(call.arguments.iter()));
        context.add_variable_as_val("tool", string(&call.tool));
        context.add_variable_as_val("agent", string(agent));
        context.add_variable_as_val("authority", map(authority));
        context.add_variable_as_val("context", map(call.context.iter()));
        context.add_variable_as_val("session", session(call, None));
        Self {
            context,
            meter,
            is_strict: true,
        }
    }

    /// Adds what the ledger knows, for the rules. Their loops go on `meter`.
    pub(crate) fn with_facts(
        &self,
        call: &Call,
        labels: &Labels,
        totals: &Totals,
        meter: Meter,
    ) -> Scope<'_> {
        let mut context = self.context.new_inner_scope();
        let total = |(name, total): (&String, &f64)| -> (CelMapKey, Box<dyn Val>) {
            (
                CelMapKey::from(name.clone()),
                Box::new(CelDouble::from(*total)),
            )
        };
        context.add_variable_as_val("session", session(call, Some(labels)));
        context.add_variable_as_val(
            "totals",
            Box::new(CelMap::from(
                totals.iter().map(total).collect::<HashMap<_, _>>(),
            )),
        );
        context.add_variable_as_val(METER, Box::new(meter.clone()));
        Scope {
            context,
            meter,
            is_strict: self.is_strict,
        }
    }

    /// Binds each member of `variables` under its key.
    pub(crate) fn of(variables: &Object) -> Self {
        let mut context = Context::with_env(Arc::clone(&ENV));
        let meter = Meter::starting_at(0);
        for (name, json) in variables.iter() {
            context.add_variable_as_val(name, value(json));
        }
        context.add_variable_as_val(METER, Box::new(meter.clone()));
        Self {
            context,
            meter,
            is_strict: true,
        }
    }

    pub(super) fn context(&self) -> &Context<'_, 'static> {
        &self.context
    }

    /// What the loops have spent so far.
    pub(crate) fn spent(&self) -> usize {
        self.meter.spent()
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.meter.is_exhausted()
    }
}

fn session(call: &Call, labels: Option<&Labels>) -> Box<dyn Val> {
    let mut members = vec![
        ("id", Json::from(call.session.as_str())),
        ("run", Json::from(call.run_or_session())),
        ("undo", Json::Bool(call.undoes.is_some())),
        (
            "end_user_verified",
            Json::Bool(call.end_user_verified_by.is_some()),
        ),
    ];
    if let Some(user) = call.end_user.as_deref() {
        members.push(("end_user", Json::from(user)));
    }
    if let Some(labels) = labels {
        members.extend(
            Label::ALL
                .iter()
                .map(|label| (label.as_str(), Json::Bool(labels.contains_key(label)))),
        );
    }
    map(members.iter().map(|(key, member)| (*key, member)))
}

pub(super) fn value(json: &Json) -> Box<dyn Val> {
    match json {
        Json::Null => Box::new(CelNull),
        Json::Bool(truth) => Box::new(CelBool::from(*truth)),
        Json::Number(digits) => number(digits),
        Json::String(text) => string(text),
        Json::Array(items) => Box::new(CelList::from(items.iter().map(value).collect::<Vec<_>>())),
        Json::Object(object) => map(object.iter()),
    }
}

/// Converts a JSON number. `25` and `25.0` have one digest, so they must have one type.
fn number(number: &Number) -> Box<dyn Val> {
    match number
        .as_integer()
        .map(|whole| (i64::try_from(whole), u64::try_from(whole)))
    {
        Some((Ok(int), _)) => Box::new(CelInt::from(int)),
        Some((_, Ok(uint))) => Box::new(CelUInt::from(uint)),
        _ => Box::new(CelDouble::from(number.as_f64())),
    }
}

fn string(text: &str) -> Box<dyn Val> {
    Box::new(CelString::from(text.to_owned()))
}

/// Builds a CEL map. Of two members with one key, the later wins.
fn map<'a>(members: impl Iterator<Item = (&'a str, &'a Json)>) -> Box<dyn Val> {
    let members = members.map(|(key, member)| (CelMapKey::from(key.to_owned()), value(member)));
    Box::new(CelMap::from(members.collect::<HashMap<_, _>>()))
}

/// The value of each total that counts a call, before that call is added, by the total's name.
pub type Totals = BTreeMap<String, f64>;
