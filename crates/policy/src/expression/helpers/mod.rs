//! The functions by which a rule reads a path, a host, a command, a patch or a script. A test on the
//! raw text is easy to get round, so each reads its text as the tool will, and accepts only what it
//! is sure of. Recorded verdicts are replayed with them, so what they accept cannot change.

mod hosts;
mod patches;
mod paths;
mod scripts;
mod shell;

use cel::ExecutionError;
use cel::common::functions::Function;
use cel::common::types::{CelList, CelString};
use cel::common::value::{CowVal, Val};
use wardkey_evidence::Json;

use super::functions::{Outcome, fault, pair, truth};
use super::scope;

/// Each helper as a rule writes it, with the name and the code of the function that it calls. The
/// function's first argument is the helper's receiver.
pub(super) const HELPERS: &[(&str, &str, Function)] = &[
    ("x.isCommand(patterns)", "@isCommand", |args| {
        all_fit(&args, shell::is_command)
    }),
    ("x.isOnHost(hosts)", "@isOnHost", |args| {
        all_fit(&args, hosts::is_on_host)
    }),
    ("x.isUnder(folders)", "@isUnder", |args| {
        all_fit(&args, paths::is_under)
    }),
    ("x.patchPaths()", "@patchPaths", |args| {
        list_of(&args, patches::paths)
    }),
    ("x.scriptCalls()", "@scriptCalls", |args| {
        list_of(&args, scripts::calls)
    }),
    ("x.shellWords()", "@shellWords", |args| {
        list_of(&args, shell::words)
    }),
];

/// Whether the receiver is one or more texts, and each `fits` the argument's texts.
fn all_fit<'b, 'v>(args: &[CowVal<'b, 'v>], fits: fn(&str, &[&str]) -> bool) -> Outcome<'b, 'v> {
    let (receiver, argument) = pair(args)?;
    let allowed =
        texts(argument).ok_or_else(|| fault("a helper takes a string or a list of strings"))?;
    let given = texts(receiver).unwrap_or_default();
    Ok(truth(
        !given.is_empty() && given.iter().all(|text| fits(text, &allowed)),
    ))
}

/// The items that `read` finds in the receiver, or an empty list if it cannot be sure of them.
fn list_of<'b, 'v>(
    args: &[CowVal<'b, 'v>],
    read: fn(&str) -> Option<Vec<Json>>,
) -> Outcome<'b, 'v> {
    let [receiver] = args else {
        return Err(ExecutionError::invalid_argument_count(1, args.len()));
    };
    let items = text(receiver.as_ref()).and_then(read).unwrap_or_default();
    Ok(CowVal::Owned(scope::value(&Json::Array(items))))
}

fn texts(value: &dyn Val) -> Option<Vec<&str>> {
    match value.downcast_ref::<CelList>() {
        Some(list) => list
            .inner()
            .iter()
            .map(|item| text(item.as_ref()))
            .collect(),
        None => Some(vec![text(value)?]),
    }
}

fn text(value: &dyn Val) -> Option<&str> {
    value.downcast_ref::<CelString>().map(|text| text.inner())
}
