//! Which door claims a call that passes the model gateway, and under which name the policy knows its tool.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use wardkey_gate::Runner;
use wardkey_policy::Policy;
use wardkey_policy::document::Door;

/// What clients put between a server's name and its tool's.
const SEPARATORS: [char; 5] = ['_', '-', '.', '/', ':'];
/// A longer name is no served tool's with a prefix.
const MAX_PREFIXED_BYTES: usize = 256;

/// Gives the policy's name for the tool that the MCP gateway lists under some name.
pub(crate) type Serves = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// The doors for the tools of one request.
pub(crate) struct Routes {
    pub(crate) policy: Arc<Policy>,
    pub(crate) agent: String,
    pub(crate) serves: Option<Serves>,
    /// The names of the tools that the request offers.
    pub(crate) offered: Vec<String>,
    /// The names that several of those have within their namespaces. Absent: its protocol has no namespaces.
    pub(crate) shared_names: Option<HashSet<String>>,
    /// Whether the request names its session as an adapter does. One that does not has no adapter behind it.
    pub(crate) may_have_adapter: bool,
}

impl Routes {
    /// The policy's name for the tool that a client calls `name`, and who runs that tool.
    pub(crate) fn route(&self, name: &str) -> (String, Runner) {
        let tool = self.policy_name(name);
        let document = self.policy.document();
        let own_door = self.policy.tool(&tool).and_then(|entry| entry.door);
        let agents_door = document.agents.get(&self.agent).and_then(|agent| agent.door);
        let has_adapter = own_door.filter(|door| *door != Door::Mcp).or(agents_door) == Some(Door::Adapter);
        let runner = if has_adapter && self.may_have_adapter {
            Runner::HostThroughClient
        } else if self.served(&tool).is_some() && own_door.is_none_or(|door| door == Door::Mcp) {
            Runner::ServerThroughClient
        } else {
            Runner::Client
        };
        (tool, runner)
    }

    /// The policy's name for the tool that a client calls `name`.
    pub(crate) fn policy_name(&self, name: &str) -> String {
        let listed = self.listed_name(name);
        self.served(listed).unwrap_or_else(|| self.own_name(listed).0.to_owned())
    }

    /// Whether the policy has rules that deny the tool `name` under two of its names, so that either would leave some out.
    pub(crate) fn has_split_denials(&self, name: &str) -> bool {
        self.served(self.listed_name(name)).is_none() && self.own_name(name).1
    }

    /// Whether `name` is taken for a tool that Wardkey runs, under another name than the policy's.
    pub(crate) fn is_served_under_prefix(&self, name: &str) -> bool {
        self.served(self.listed_name(name)).is_some_and(|own| own != name)
    }

    /// Those of `tools` that require others, each with the policy's name for it.
    pub(crate) fn with_requirements(&self, tools: &[String]) -> Vec<(String, String)> {
        let document = self.policy.document();
        if document.tools.values().all(|tool| tool.requires.is_empty()) {
            return Vec::new();
        }
        let named = tools.iter().map(|tool| (tool.clone(), self.policy_name(tool)));
        named.filter(|(_, name)| !document.requirements(name).is_empty()).collect()
    }

    /// The policy's name for a tool of the client's, and whether a rule that denies it is left out under that name.
    ///
    /// A tool in a namespace has the name that its author gave it, unless the policy or the request needs the namespace to
    /// tell it from another. Whichever name the policy denies it by wins, and that may be the namespace's own.
    fn own_name<'a>(&self, name: &'a str) -> (&'a str, bool) {
        let Some(((space, bare), shared)) = name.rsplit_once('.').zip(self.shared_names.as_ref()) else {
            return (name, false);
        };
        let policy = &self.policy;
        let needs_space = policy.tool(name).is_some()
            || shared.contains(bare)
            || policy.singles_out(name, bare) && !policy.singles_out(bare, name)
            || policy.grants(&self.agent, name) && !policy.grants(&self.agent, bare);
        let [first, second] = if needs_space { [name, bare] } else { [bare, name] };
        let names = [first, second, space];

        let denials = |name| BTreeSet::from_iter(policy.denials(name).map(|rule| &rule.id));
        let all = BTreeSet::from_iter(names.into_iter().flat_map(denials));
        let is_always_denied = |name: &&str| policy.denials(name).any(|rule| rule.when.is_none());
        let found =
            names.into_iter().find(is_always_denied).or(names.into_iter().find(|name| denials(name) == all));
        (found.unwrap_or(first), found.is_none())
    }

    /// `name` without the prefix that its client gave it, if it is a tool that Wardkey runs.
    fn listed_name<'a>(&self, name: &'a str) -> &'a str {
        let Some(served) = self.unprefixed(name).filter(|served| *served != name) else { return name };
        // Of several tools that end alike only one can be Wardkey's, and the others must not borrow its rules.
        let is_rival = |other: &&String| {
            *other != name && other.ends_with(served) && self.unprefixed(other) == Some(served)
        };
        let is_ours = |name: &str| name.to_ascii_lowercase().contains("wardkey");
        let mut rivals = self.offered.iter().filter(is_rival);
        if rivals.any(|other| !is_ours(name) || is_ours(other)) { name } else { served }
    }

    /// The served tool that `name` ends in. One that the policy declares comes first.
    fn unprefixed<'a>(&self, name: &'a str) -> Option<&'a str> {
        if name.len() > MAX_PREFIXED_BYTES {
            return None;
        }
        let served = Vec::from_iter(tails(name).filter(|tail| self.served(tail).is_some()));
        let served = *served.iter().find(|tail| self.policy.tool(tail).is_some()).or(served.first())?;
        let is_sent_to_mcp = self.policy.document().door(&self.agent, name) == Door::Mcp;
        (served == name || is_sent_to_mcp || !self.policy.singles_out(name, served)).then_some(served)
    }

    fn served(&self, listed: &str) -> Option<String> {
        self.serves.as_ref()?(listed)
    }
}

/// `name`, and each name that it would have without a prefix.
pub(crate) fn tails(name: &str) -> impl Iterator<Item = &str> {
    [name].into_iter().chain(name.match_indices(SEPARATORS).filter_map(|(at, _)| name.get(at + 1..)))
}

/// A tool's name within its namespace.
pub(crate) fn bare(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, bare)| bare)
}

/// The names that several of `tools` have within their namespaces.
pub(crate) fn shared_names(tools: &[String]) -> HashSet<String> {
    let mut seen = HashSet::new();
    tools.iter().map(|tool| bare(tool)).filter(|name| !seen.insert(*name)).map(str::to_owned).collect()
}
