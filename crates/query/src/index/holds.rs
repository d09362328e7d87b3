//! Which rules and tools cause holds, and how those were answered.

use serde::{Deserialize, Serialize};
use wardkey_policy::{Cause, Verdict};

/// How many pairs of a reason and a tool one period tells apart. A model can make up tools' names.
const MAX_PAIRS: usize = 100;

/// The calls of one tool that were held for one reason. Both are empty for all that a period had no
/// room to tell apart.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Holds {
    pub reason: String,
    pub tool: String,
    pub held: u64,
    /// Those of `held` that went ahead, because the policy only observed.
    pub unenforced: u64,
    pub approved: u64,
    pub rejected: u64,
    /// Those that expired or were cancelled with no answer.
    pub unanswered: u64,
}

impl Holds {
    /// Why `verdict` holds its call, in words that many calls share.
    pub(super) fn reason_of(verdict: &Verdict) -> String {
        match verdict.cause {
            Cause::Rule => format!("held by rule {}", verdict.rules.join(", and by rule ")),
            _ => verdict.summary(),
        }
    }

    /// Applies `change` to the entry of `all` for this reason and tool, which it adds if need be.
    pub(super) fn count(all: &mut Vec<Self>, reason: &str, tool: &str, change: impl Fn(&mut Self)) {
        let is_known = all.iter().any(|holds| holds.is(reason, tool));
        if is_known || all.len() < MAX_PAIRS {
            change_or_add(all, reason, tool, change);
        } else {
            change_or_add(all, "", "", change);
        }
    }

    /// Adds up the holds of several periods, the most frequent first.
    pub(super) fn sum<'a>(periods: impl Iterator<Item = &'a Self>) -> Vec<Self> {
        let mut all = Vec::new();
        for part in periods {
            change_or_add(&mut all, &part.reason, &part.tool, |sum| {
                sum.held += part.held;
                sum.unenforced += part.unenforced;
                sum.approved += part.approved;
                sum.rejected += part.rejected;
                sum.unanswered += part.unanswered;
            });
        }
        all.sort_by_key(|holds| std::cmp::Reverse(holds.held));
        all
    }

    fn is(&self, reason: &str, tool: &str) -> bool {
        self.reason == reason && self.tool == tool
    }
}

fn change_or_add(all: &mut Vec<Holds>, reason: &str, tool: &str, change: impl Fn(&mut Holds)) {
    if let Some(known) = all.iter_mut().find(|holds| holds.is(reason, tool)) {
        return change(known);
    }
    let mut new = Holds {
        reason: reason.to_owned(),
        tool: tool.to_owned(),
        ..Holds::default()
    };
    change(&mut new);
    all.push(new);
}
