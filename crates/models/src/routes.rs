//! Which door claims a call that passes the model gateway, and under which name the policy knows its tool.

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
        self.served(listed).unwrap_or_else(|| listed.to_owned())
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
