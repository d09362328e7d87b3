//! Which door claims a call that passes the model gateway, and under which name the policy knows
//! its tool.

use std::collections::HashMap;
use std::sync::Arc;

use wardkey_gate::Runner;
use wardkey_policy::document::Door;
use wardkey_policy::{Call, LabelSet, Policy};
use wardkey_protocols::{Namespaces, ToolName};

/// What clients put between a server's name and its tool's.
const SEPARATORS: [char; 5] = ['_', '-', '.', '/', ':'];
/// A name longer than this is never taken for a served tool's name with a prefix.
const MAX_PREFIXED_BYTES: usize = 256;

/// Gives the policy's name for the tool that the MCP gateway lists under some name.
pub type ServedToolLookup = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;

/// The doors for the tools of one request.
pub struct Routes {
    pub(crate) policy: Arc<Policy>,
    pub(crate) agent: String,
    pub(crate) serves: Option<ServedToolLookup>,
    /// The names of the tools that the request offers.
    pub(crate) offered: Vec<String>,
    /// The namespaces of the request's tools.
    pub namespaces: Namespaces,
    /// For each name without its namespace, the full names of the offered tools that have it. Two
    /// are kept, which is enough to show a clash.
    pub(crate) full_names: HashMap<String, Vec<String>>,
    /// Whether the request names its session as an adapter does. A request that does not has no
    /// adapter behind it.
    pub(crate) may_have_adapter: bool,
}

impl Routes {
    /// Gives `call` the name under which the policy is to judge the tool `name`, and says who runs
    /// that tool.
    ///
    /// A tool in a namespace has up to three names. If a rule is stricter under another than its
    /// usual one, that name is used, so that no namespace weakens a verdict.
    pub fn route(
        &self,
        name: ToolName<'_>,
        labels: &LabelSet,
        is_premature: bool,
        call: &mut Call,
    ) -> Runner {
        let policy = &self.policy;
        let usual = self.usual_name(name);
        let declared_name = self.declared_name(name, &usual);
        let other_names = self.other_names(name, &usual);
        let mut chosen = usual.as_str();
        if declared_name != usual
            && (is_premature || policy.breaks_schema(declared_name, &call.arguments))
        {
            chosen = declared_name;
        } else if !other_names.is_empty()
            && !is_premature
            && !policy.breaks_schema(&usual, &call.arguments)
        {
            call.tool.clone_from(&usual);
            let mut strictest = policy.strictest_decision(&self.agent, call, labels, None);
            for other in other_names {
                other.clone_into(&mut call.tool);
                let decision = policy.strictest_decision(&self.agent, call, labels, Some(&usual));
                if decision > strictest {
                    (chosen, strictest) = (other, decision);
                }
            }
        }
        chosen.clone_into(&mut call.tool);
        self.runner(chosen)
    }

    /// Each name under which a call of the request's tool `name` may have been judged, with who
    /// runs it under that name.
    pub fn possible_routes(&self, name: &str) -> Vec<(String, Runner)> {
        let name = self.namespaces.name(name);
        let usual = self.usual_name(name);
        let names = [usual.as_str()]
            .into_iter()
            .chain(self.other_names(name, &usual));
        names
            .map(|name| (name.to_owned(), self.runner(name)))
            .collect()
    }

    /// Whether judging the tool `name` as `chosen` would leave out a running total or a `once` key
    /// that is kept under another of its names.
    pub fn escapes_a_limit(&self, name: ToolName<'_>, chosen: &str) -> bool {
        let usual = self.usual_name(name);
        let has_once_key = self
            .policy
            .tool(&usual)
            .is_some_and(|tool| tool.once.is_some());
        let mut names = [usual.as_str()]
            .into_iter()
            .chain(self.other_names(name, &usual));
        has_once_key && chosen != usual
            || names.any(|other| self.policy.denies_by_totals(other, chosen))
    }

    fn runner(&self, tool: &str) -> Runner {
        let document = self.policy.document();
        let tools_door = self.policy.tool(tool).and_then(|entry| entry.door);
        let agents_door = document
            .agents
            .get(&self.agent)
            .and_then(|agent| agent.door);
        let has_adapter =
            tools_door.filter(|door| *door != Door::Mcp).or(agents_door) == Some(Door::Adapter);
        if has_adapter && self.may_have_adapter {
            Runner::HostThroughClient
        } else if self.served(tool).is_some() && tools_door.is_none_or(|door| door == Door::Mcp) {
            Runner::ServerThroughClient
        } else {
            Runner::Client
        }
    }

    /// The policy's name for a tool that the request offers or has called.
    pub fn policy_name(&self, name: &str) -> String {
        self.usual_name(self.namespaces.name(name))
    }

    /// Whether `name` is taken for a tool that Wardkey runs, under another name than the policy's.
    pub fn is_served_under_prefix(&self, name: &str) -> bool {
        self.served(self.listed_name(name))
            .is_some_and(|served| served != name)
    }

    /// The members of `tools` that require other tools, each with the policy's name for it.
    pub fn with_requirements(&self, tools: &[String]) -> Vec<(String, String)> {
        let document = self.policy.document();
        if document.entries().all(|(_, tool)| tool.requires.is_empty()) {
            return Vec::new();
        }
        let named = tools.iter().map(|tool| {
            let usual = self.policy_name(tool);
            (
                tool.clone(),
                self.declared_name(self.namespaces.name(tool), &usual)
                    .to_owned(),
            )
        });
        named
            .filter(|(_, name)| !document.requirements(name).is_empty())
            .collect()
    }

    /// The usual name of a tool in the policy. A tool in a namespace has its own name, unless the
    /// policy or the request needs the namespace to tell it from another.
    fn usual_name(&self, name: ToolName<'_>) -> String {
        if let Some(served) = self.served(self.listed_name(name.full)) {
            return served;
        }
        let policy = &self.policy;
        let full = name.full;
        let own = name.own();
        let has_namesake = self
            .full_names
            .get(own)
            .is_some_and(|full_names| full_names.iter().any(|other| other != full));
        let needs_namespace = own == full
            || has_namesake
            || policy.declares_by_name(full)
            || policy.has_glob_only_for(full, own) && !policy.declares_by_name(own)
            || policy.singles_out(full, own) && !policy.singles_out(own, full)
            || policy.grants(&self.agent, full) && !policy.grants(&self.agent, own);
        if needs_namespace { full } else { own }.to_owned()
    }

    /// The names beside `usual` by which a rule can deny a tool in a namespace.
    fn other_names<'a>(&self, name: ToolName<'a>, usual: &str) -> Vec<&'a str> {
        if name.own() == name.full || self.served(usual).is_some() {
            return Vec::new();
        }
        [name.own(), name.full, name.namespace]
            .into_iter()
            .filter(|other| *other != usual)
            .collect()
    }

    /// The name whose schema and requirements bind the tool: `usual`, or its own name if the policy
    /// does not declare `usual`.
    fn declared_name<'a>(&self, name: ToolName<'a>, usual: &'a str) -> &'a str {
        let policy = &self.policy;
        let is_declared = policy.declares_by_name(usual)
            || policy.tool(usual).is_some() && !policy.declares_by_name(name.own());
        if usual == name.full && !is_declared {
            name.own()
        } else {
            usual
        }
    }

    /// `name` without the prefix that its client gave it, if it is a tool that Wardkey runs.
    fn listed_name<'a>(&self, name: &'a str) -> &'a str {
        let Some(served) = self.unprefixed(name).filter(|served| *served != name) else {
            return name;
        };
        // Of several tools that end alike only one can be Wardkey's, and the others must not borrow
        // its rules.
        let is_rival = |other: &&String| {
            *other != name && other.ends_with(served) && self.unprefixed(other) == Some(served)
        };
        let is_ours = |name: &str| name.to_ascii_lowercase().contains("wardkey");
        let mut rivals = self.offered.iter().filter(is_rival);
        if rivals.any(|other| !is_ours(name) || is_ours(other)) {
            name
        } else {
            served
        }
    }

    /// The served tool that `name` ends in. A tool that the policy declares comes first.
    fn unprefixed<'a>(&self, name: &'a str) -> Option<&'a str> {
        if name.len() > MAX_PREFIXED_BYTES {
            return None;
        }
        let served = Vec::from_iter(name_suffixes(name).filter(|tail| self.served(tail).is_some()));
        let served = *served
            .iter()
            .find(|tail| self.policy.declares_by_name(tail))
            .or(served.first())?;
        let is_sent_to_mcp = self.policy.document().door(&self.agent, name) == Door::Mcp;
        (served == name || is_sent_to_mcp || !self.policy.singles_out(name, served))
            .then_some(served)
    }

    /// The policy's name for the tool that the MCP gateway lists as `listed`, if there is one.
    fn served(&self, listed: &str) -> Option<String> {
        self.serves.as_ref()?(listed)
    }
}

/// `name`, and each name that it would have without a prefix.
pub fn name_suffixes(name: &str) -> impl Iterator<Item = &str> {
    [name].into_iter().chain(
        name.match_indices(SEPARATORS)
            .filter_map(|(at, _)| name.get(at + 1..)),
    )
}

/// Builds [`Routes::full_names`] for the offered `tools`.
pub(crate) fn full_names(
    tools: &[String],
    namespaces: &Namespaces,
) -> HashMap<String, Vec<String>> {
    let mut full_names = HashMap::<String, Vec<String>>::new();
    for tool in tools {
        let known = full_names
            .entry(namespaces.name(tool).own().to_owned())
            .or_default();
        if known.len() < 2 {
            known.push(tool.clone());
        }
    }
    full_names
}
