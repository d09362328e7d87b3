//! Where a policy's operators differ from plain CEL's.
//!
//! JSON has one kind of number, so arithmetic mixes whole numbers and fractions, and `/` does not
//! round. `"15" == 15` is an error and not `false`, since the tool may well read both alike.

use std::any::Any;
use std::cell::LazyCell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use cel::common::ast::operators;
use cel::common::functions::Function;
use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelOptional, CelString, CelUInt, DYN_TYPE, Type,
};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{Env, ExecutionError};
use regex_automata::meta::Regex;

use super::helpers::HELPERS;

pub(super) const METER: &str = "@meter";
pub(super) const SPEND: &str = "@spend";
pub(super) const ITEMS: &str = "@items";
pub(super) const MATCHES: &str = "@matches";

/// What the loops of all rules may spend on one call. Reading a value, or 64 bytes of a string,
/// costs 1. Counting instead of timing lets the verifier reach the same verdict.
const LOOP_BUDGET: usize = 5_000_000;
const COST_PER_TURN: usize = 25;

pub(super) type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// Each CEL operator that is replaced, with the name and the code of the function that replaces it.
const OPERATORS: &[(&str, &str, Function)] = &[
    (operators::ADD, "@add", add),
    (operators::SUBSTRACT, "@subtract", |args| {
        arithmetic(&args, i128::checked_sub, |a, b| a - b)
    }),
    (operators::MULTIPLY, "@multiply", |args| {
        arithmetic(&args, i128::checked_mul, |a, b| a * b)
    }),
    (operators::DIVIDE, "@divide", |args| {
        arithmetic(&args, exact_quotient, |a, b| a / b)
    }),
    (operators::MODULO, "@remainder", |args| {
        arithmetic(&args, i128::checked_rem, |a, b| a % b)
    }),
    (operators::EQUALS, "@equals", |args| {
        pair(&args).and_then(|(a, b)| equal(a, b)).map(truth)
    }),
    (operators::NOT_EQUALS, "@differs", |args| {
        pair(&args)
            .and_then(|(a, b)| equal(a, b))
            .map(|same| truth(!same))
    }),
    (operators::IN, "@within", within),
];

#[expect(
    clippy::expect_used,
    reason = "the names are constants, and every test that has a rule runs this"
)]
pub(super) static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings)
        .expect("the extension is added once");
    let helpers: [(&str, Function); 3] = [(SPEND, spend), (ITEMS, items), (MATCHES, matches)];
    for (name, function) in OPERATORS
        .iter()
        .map(|&(_, name, function)| (name, function))
        .chain(helpers)
    {
        env.add_overload(name, name, vec![DYN_TYPE, DYN_TYPE], function)
            .expect("each name is distinct");
    }
    for &(form, name, function) in HELPERS {
        let types = if form.ends_with("()") {
            vec![DYN_TYPE]
        } else {
            vec![DYN_TYPE, DYN_TYPE]
        };
        env.add_overload(name, name, types, function)
            .expect("each name is distinct");
    }
    Arc::new(env)
});

pub(super) fn replacement(operator: &str) -> Option<&'static str> {
    OPERATORS
        .iter()
        .find(|(theirs, ..)| *theirs == operator)
        .map(|(_, ours, _)| *ours)
}

fn add<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let (left, right) = pair(&args)?;
    match left.as_adder().filter(|_| real(left).is_none()) {
        Some(sequence) => Ok(CowVal::Owned(sequence.add(right)?.into_owned())),
        None => arithmetic(&args, i128::checked_add, |a, b| a + b),
    }
}

fn exact_quotient(a: i128, b: i128) -> Option<i128> {
    (a.checked_rem(b)? == 0).then(|| a / b)
}

fn arithmetic<'b, 'v>(
    args: &[CowVal<'b, 'v>],
    on_whole: fn(i128, i128) -> Option<i128>,
    on_real: fn(f64, f64) -> f64,
) -> Outcome<'b, 'v> {
    let (left, right) = pair(args)?;
    let exact = whole(left)
        .zip(whole(right))
        .and_then(|(a, b)| on_whole(a, b));
    if let Some(int) = exact.and_then(|exact| i64::try_from(exact).ok()) {
        return Ok(CowVal::owned(CelInt::from(int)));
    }
    match real(left).zip(real(right)).map(|(a, b)| on_real(a, b)) {
        Some(result) if result.is_finite() => Ok(CowVal::owned(CelDouble::from(result))),
        Some(_) => Err(fault("a sum divides by zero or overflows")),
        None => Err(fault(format_args!(
            "a sum needs numbers, not {} and {}",
            kind(left),
            kind(right)
        ))),
    }
}

fn equal(left: &dyn Val, right: &dyn Val) -> Result<bool, ExecutionError> {
    refuse_ambiguous_comparison(left, [right])?;
    Ok(left.equals(right))
}

fn within<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let (needle, haystack) = pair(&args)?;
    let container = haystack
        .as_container()
        .ok_or_else(|| fault("`in` needs a list or a map on its right"))?;
    if container.contains(needle)? {
        return Ok(truth(true));
    }
    let items = haystack
        .downcast_ref::<CelList>()
        .into_iter()
        .flat_map(CelList::inner)
        .map(AsRef::as_ref);
    let keys = haystack
        .downcast_ref::<CelMap>()
        .into_iter()
        .flat_map(|map| map.inner().keys())
        .map(|key| key.inner());
    refuse_ambiguous_comparison(needle, items.chain(keys))?;
    Ok(truth(false))
}

/// Errs if `value` and one of `others` are a string and the number or boolean that it spells.
fn refuse_ambiguous_comparison<'a, 'v: 'a>(
    value: &dyn Val,
    others: impl IntoIterator<Item = &'a (dyn Val + 'v)>,
) -> Result<(), ExecutionError> {
    let is_text = |value: &dyn Val| value.downcast_ref::<CelString>().is_some();
    let reading = LazyCell::new(|| lenient(value));
    if others.into_iter().any(|other| {
        is_text(other) != is_text(value) && reading.is_some() && *reading == lenient(other)
    }) {
        return Err(fault(
            "one value is compared as both a string and what that string spells",
        ));
    }
    Ok(())
}

/// How a lenient tool would read a value.
#[derive(PartialEq)]
enum LenientValue {
    Boolean(bool),
    Number(f64),
}

fn lenient(value: &dyn Val) -> Option<LenientValue> {
    let Some(text) = value
        .downcast_ref::<CelString>()
        .map(|text| text.inner().trim())
    else {
        let boolean = value
            .downcast_ref::<CelBool>()
            .map(|truth| LenientValue::Boolean(*truth.inner()));
        return boolean.or_else(|| real(value).map(LenientValue::Number));
    };
    let boolean = [(true, "true"), (false, "false")]
        .into_iter()
        .find(|(_, word)| text.eq_ignore_ascii_case(word));
    boolean
        .map(|(truth, _)| LenientValue::Boolean(truth))
        .or_else(|| text.parse().ok().map(LenientValue::Number))
}

fn matches<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let (text, pattern) = pair(&args)?;
    match text
        .downcast_ref::<CelString>()
        .zip(pattern.downcast_ref::<Pattern>())
    {
        Some((text, Pattern(regex))) => Ok(truth(regex.is_match(text.inner()))),
        None => Err(fault(format_args!(
            "`matches` needs a string, not {}",
            kind(text)
        ))),
    }
}

/// Charges the meter for reading a value, and returns the value.
fn spend<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    charge(args, weight)
}

/// Charges the meter for a loop, and returns what the loop runs over. A map's keys are sorted,
/// since its hash table would leave their order to chance.
fn items<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let turns = |range: &dyn Val| {
        range
            .as_sizer()
            .map_or(0, |range| *range.size().inner() as usize)
    };
    let range = charge(args, |range| weight(range) + turns(range) * COST_PER_TURN)?;
    let Some(map) = range.downcast_ref::<CelMap>() else {
        return Ok(range);
    };
    let mut keys: Vec<_> = map.inner().keys().collect();
    keys.sort();
    Ok(CowVal::owned(CelList::from(
        keys.iter()
            .map(|key| key.inner().clone_as_boxed())
            .collect::<Vec<_>>(),
    )))
}

/// Takes a meter and a value, adds the value's `price` to the meter, and returns the value.
fn charge<'b, 'v>(
    mut args: Vec<CowVal<'b, 'v>>,
    price: impl Fn(&dyn Val) -> usize,
) -> Outcome<'b, 'v> {
    let (meter, value) = pair(&args)?;
    let meter = meter
        .downcast_ref::<Meter>()
        .filter(|meter| !meter.is_exhausted());
    meter
        .ok_or_else(|| fault("the loop is too long"))?
        .0
        .fetch_add(price(value), Ordering::Relaxed);
    Ok(args.swap_remove(1))
}

/// What it costs a loop to read `value`.
fn weight(value: &dyn Val) -> usize {
    let inner = if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len() / 64
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| weight(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner()
            .iter()
            .map(|(key, member)| weight(key.inner()) + weight(member.as_ref()))
            .sum()
    } else {
        value
            .downcast_ref::<CelOptional>()
            .and_then(CelOptional::option)
            .map_or(0, weight)
    };
    1 + inner
}

pub(super) fn pair<'a, 'v>(
    args: &'a [CowVal<'_, 'v>],
) -> Result<(&'a (dyn Val + 'v), &'a (dyn Val + 'v)), ExecutionError> {
    match args {
        [left, right] => Ok((left.as_ref(), right.as_ref())),
        _ => Err(ExecutionError::invalid_argument_count(2, args.len())),
    }
}

fn whole(value: &dyn Val) -> Option<i128> {
    let int = value
        .downcast_ref::<CelInt>()
        .map(|int| i128::from(*int.inner()));
    int.or_else(|| {
        value
            .downcast_ref::<CelUInt>()
            .map(|uint| i128::from(*uint.inner()))
    })
}

fn real(value: &dyn Val) -> Option<f64> {
    let double = value
        .downcast_ref::<CelDouble>()
        .map(|double| *double.inner());
    double.or_else(|| whole(value).map(|whole| whole as f64))
}

fn kind(value: &dyn Val) -> &str {
    value.get_type().name()
}

pub(super) fn truth<'b, 'v>(value: bool) -> CowVal<'b, 'v> {
    CowVal::owned(CelBool::from(value))
}

pub(super) fn fault(message: impl ToString) -> ExecutionError {
    ExecutionError::function_error("", message)
}

/// How much the loops have spent.
#[derive(Clone, Debug)]
pub(crate) struct Meter(Arc<AtomicUsize>);

impl Meter {
    pub(crate) fn starting_at(spent: usize) -> Self {
        Self(Arc::new(AtomicUsize::new(spent)))
    }

    pub(crate) fn spent(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    pub(crate) fn set(&self, spent: usize) {
        self.0.store(spent, Ordering::Relaxed);
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.spent() > LOOP_BUDGET
    }
}

/// The compiled pattern of a `matches`.
#[derive(Clone, Debug)]
pub(super) struct Pattern(pub(super) Arc<Regex>);

/// Lets a Rust value be stored in a CEL variable that only this module's functions read.
macro_rules! opaque {
    ($($name:ty),+) => {$(
        impl StaticVal for $name {}

        impl Val for $name {
            fn get_type(&self) -> &Type {
                Self::cel_type()
            }

            fn cel_type() -> &'static Type {
                &DYN_TYPE
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn Any> {
                Some(self)
            }
        }
    )+};
}
opaque!(Meter, Pattern);
