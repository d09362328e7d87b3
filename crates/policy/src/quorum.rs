//! Who must approve a held call.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::document::{Ask, Document, Rule};
use crate::finding::remedy;
use crate::{Decision, Finding, Place};

const MAX_REVIEWERS: u32 = 16;
const MAX_MEMBERS: usize = 256;
/// A group's member that starts with this stands for all in a group of the company's provider.
pub const PROVIDER_GROUP: &str = "sso:";

/// What the rules that hold a call ask, beyond one approval by any reviewer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quorum {
    /// The demands, all of which must be met. One approval counts toward every demand that admits
    /// its reviewer.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub demands: BTreeSet<Demand>,
    /// Whether only approvals that a passkey signed count.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub passkey: bool,
}

/// A demand for approvals by a number of different reviewers.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Demand {
    /// How many reviewers must approve.
    pub reviewers: u32,
    /// The name and the members of the group that the reviewers must be in. Absent: any reviewer
    /// will do.
    pub group: Option<(String, BTreeSet<String>)>,
}

/// Somebody who has approved, with a key of their own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approver {
    /// The name of the approver's key.
    pub name: String,
    /// The id of the approver's key.
    pub key: Option<String>,
    /// Whether the approver's passkey signed the approval.
    pub signed: bool,
    /// Whether the approver chose to allow the call's targets beyond this call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub remembers: bool,
    /// The approver's groups at the company's provider, of those that the quorum names.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub groups: BTreeSet<String>,
}

impl Quorum {
    pub(crate) fn of(rules: &[&Rule], document: &Document) -> Self {
        let demand = |rule: &&Rule| {
            let group = rule.group.as_ref().map(|name| {
                (
                    name.clone(),
                    document.groups.get(name).cloned().unwrap_or_default(),
                )
            });
            rule.has_quorum().then(|| Demand {
                reviewers: rule.reviewers.unwrap_or(1),
                group,
            })
        };
        Self {
            demands: rules.iter().filter_map(demand).collect(),
            passkey: rules.iter().any(|rule| rule.passkey),
        }
    }

    /// Whether any one approval will do.
    pub fn is_empty(&self) -> bool {
        self.demands.is_empty()
    }

    /// Whether a demand admits the members of this group of the company's provider.
    pub fn names_group(&self, group: &str) -> bool {
        self.demands.iter().any(|demand| demand.names_group(group))
    }

    /// What is left to meet after these approvals.
    pub fn lacking(&self, approvers: &[Approver]) -> Vec<Demand> {
        let left = |demand: &Demand| {
            let given = approvers.iter().filter(|approver| {
                demand.admits(&approver.name, &approver.groups)
                    && (approver.signed || !self.passkey)
            });
            let reviewers = demand
                .reviewers
                .saturating_sub(given.count().try_into().unwrap_or(u32::MAX));
            (reviewers > 0).then(|| Demand {
                reviewers,
                group: demand.group.clone(),
            })
        };
        self.demands.iter().filter_map(left).collect()
    }
}

impl Demand {
    /// Whether an approval counts toward this demand, if its reviewer has this name and these groups at
    /// the company's provider.
    pub fn admits(&self, name: &str, groups: &BTreeSet<String>) -> bool {
        self.group
            .as_ref()
            .is_none_or(|(_, members)| members.contains(name))
            || groups.iter().any(|group| self.names_group(group))
    }

    fn names_group(&self, group: &str) -> bool {
        let member = format!("{PROVIDER_GROUP}{group}");
        self.group
            .as_ref()
            .is_some_and(|(_, members)| members.contains(&member))
    }
}

impl fmt::Display for Demand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} reviewer{}",
            self.reviewers,
            if self.reviewers == 1 { "" } else { "s" }
        )?;
        if let Some((name, _)) = &self.group {
            write!(f, " of the group `{name}`")?;
        }
        Ok(())
    }
}

impl Rule {
    fn has_quorum(&self) -> bool {
        self.passkey || self.group.is_some() || self.reviewers.is_some_and(|count| count != 1)
    }

    /// An error if the rule's quorum could never be met, or means nothing.
    pub(crate) fn check_quorum(&self, document: &Document, place: &Place) -> Option<Finding> {
        if self.ask == Ask::EndUser
            && (self.then != Decision::Review || self.has_quorum() || self.uses.is_some())
        {
            let message = "`ask` needs `then = \"review\"`, and none of `reviewers`, `group`, `passkey` and `uses`";
            return Some(place.key("ask").error(message));
        }
        if !self.has_quorum() {
            return None;
        }
        if self.then != Decision::Review {
            let message = "`reviewers`, `group` and `passkey` need `then = \"review\"`";
            return Some(place.key("then").error(message));
        }
        if self.uses.is_some() {
            let message = "with `reviewers`, `group` or `passkey`, each call needs its own approvals; remove `uses`";
            return Some(place.key("uses").error(message));
        }
        let count = self.reviewers.unwrap_or(1);
        if !(1..=MAX_REVIEWERS).contains(&count) {
            let message = format!("use a number from 1 to {MAX_REVIEWERS}");
            return Some(place.key("reviewers").error(message));
        }
        let name = self.group.as_ref()?;
        let Some(members) = document.groups.get(name) else {
            let remedy = remedy(
                name,
                document.groups.keys().map(String::as_str),
                "list its members under [groups]",
            );
            let message = format!("there is no group `{name}`; {remedy}");
            return Some(place.key("group").error(message));
        };
        let is_open = members
            .iter()
            .any(|member| member.starts_with(PROVIDER_GROUP));
        if members.len() > MAX_MEMBERS || members.len() < count as usize && !is_open {
            let message =
                format!("give the group `{name}` from {count} to {MAX_MEMBERS} different names");
            return Some(place.key("group").error(message));
        }
        None
    }
}
