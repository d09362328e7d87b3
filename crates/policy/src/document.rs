//! A policy as its author writes it and the ledger records it. `docs/policy.md` explains each key.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use wardkey_evidence::json::Object;

use crate::budget::Budget;
use crate::{Decision, LabelSet, globs, provenance};

const WINDOW_SECONDS: u32 = 600;

/// The whole policy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    /// Whether verdicts bind.
    pub mode: Mode,
    /// After how many days payloads are erased. Absent: never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention_days: Option<u32>,
    /// The deadlines of tools that set none.
    pub deadlines: Deadlines,
    /// What the policy says of each agent, by the name of the agent's key.
    pub agents: BTreeMap<String, Agent>,
    /// The catalogue of tools, by name. Look a tool up with [`Self::entry`].
    pub tools: BTreeMap<String, Tool>,
    /// The entries of the catalogue whose names are globs. [`crate::Policy::compile`] moves them
    /// here, because a name in the `tools` of a policy that was recorded before format 5 is literal.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tool_globs: BTreeMap<String, Tool>,
    /// Values that may be targets although nobody in the session gave them, by the name of their
    /// list.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub address_books: BTreeMap<String, Vec<String>>,
    /// The names of some reviewers, by the name of their group.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub groups: BTreeMap<String, BTreeSet<String>>,
    /// The running totals, by the names under which rules read them.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub totals: BTreeMap<String, Total>,
    /// The rules. Their order has no meaning.
    pub rules: Vec<Rule>,
}

impl Document {
    /// Every entry of the catalogue, by its name or its glob.
    pub fn entries(&self) -> impl Iterator<Item = (&String, &Tool)> {
        self.tools.iter().chain(&self.tool_globs)
    }

    /// The entry that declares the tool `name`, with the name or the glob that it stands under.
    pub fn entry(&self, name: &str) -> Option<(&String, &Tool)> {
        self.tools
            .get_key_value(name)
            .or_else(|| globs::closest(&self.tool_globs, name))
    }

    /// Who claims `agent`'s calls of `tool`.
    pub fn door(&self, agent: &str, tool: &str) -> Door {
        let tool_door = self.entry(tool).and_then(|(_, tool)| tool.door);
        tool_door
            .or_else(|| self.agents.get(agent)?.door)
            .unwrap_or_default()
    }

    /// What each of `agent`'s runs may use.
    pub fn budget(&self, agent: &str) -> Budget {
        self.agents
            .get(agent)
            .and_then(|agent| agent.budget)
            .unwrap_or_default()
    }

    /// Whether the user messages that reach `agent` can be trusted to come from its user.
    pub fn trusts_input(&self, agent: &str) -> bool {
        self.agents.get(agent).and_then(|agent| agent.input) != Some(Trust::Untrusted)
    }

    /// Whether only the operator and the host write `agent`'s system prompts.
    pub fn trusts_system_prompt(&self, agent: &str) -> bool {
        self.agents.get(agent).and_then(|agent| agent.system_prompt) == Some(Trust::Trusted)
    }

    /// Who is asked when a label holds a call of `agent`'s.
    pub fn asked_for_labels(&self, agent: &str) -> Ask {
        self.agents
            .get(agent)
            .and_then(|agent| agent.ask)
            .unwrap_or_default()
    }

    /// How far back a run reaches in a session of `agent`'s that never ends.
    pub fn window_seconds(&self, agent: &str) -> u32 {
        self.agents
            .get(agent)
            .and_then(|agent| agent.window_seconds)
            .unwrap_or(WINDOW_SECONDS)
    }

    /// The tools that must have returned before `tool` may run.
    pub fn requirements(&self, tool: &str) -> &[String] {
        self.entry(tool).map_or(&[], |(_, tool)| &tool.requires)
    }
}

crate::worded! {
    /// Whether verdicts bind.
    #[derive(Default)]
    Mode {
        /// They do.
        #[default]
        Enforce = "enforce",
        /// They are recorded, and only a halt stops a call.
        Observe = "observe",
    }
}

/// How long each wait in an action's life may last.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Deadlines {
    /// For a reviewer's answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review_seconds: Option<u32>,
    /// For the claim, once allowed or approved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim_seconds: Option<u32>,
    /// For the result, once claimed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_seconds: Option<u32>,
}

/// What the policy says of one agent.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    /// Each key here wins over the same key in a request.
    pub authority: Map<String, Value>,
    /// The pipeline that its model calls pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pipeline: Option<String>,
    /// Who claims its calls, for the tools that do not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub door: Option<Door>,
    /// What each of its runs may use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
    /// Whether an outsider can write the messages that it takes for its user's. Absent: no.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<Trust>,
    /// Whether its system prompts hold no text of an outsider's or a model's, and so vouch. Absent: no.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system_prompt: Option<Trust>,
    /// Who is asked when a label holds one of its calls. Absent: a reviewer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ask: Option<Ask>,
    /// Globs over the tools that it may see and call. Absent: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<String>>,
    /// Globs over the models that it may ask for. Absent: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub models: Option<Vec<String>>,
    /// How far back a run reaches, for an MCP client that names no session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window_seconds: Option<u32>,
}

crate::worded! {
    /// Who claims a call that passes both the model gateway and another door.
    #[derive(Default)]
    Door {
        /// The model gateway, as it releases the call.
        #[default]
        Gateway = "gateway",
        /// The agent's host, as it runs the tool.
        Adapter = "adapter",
        /// The MCP gateway, as it runs the tool.
        Mcp = "mcp",
    }
}

/// One entry of the catalogue.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    /// What a call can do.
    pub effect: Impact,
    /// Who can decide what it returns.
    pub output: Output,
    /// The fields of an untrusted result that no outsider can write.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trusted_fields: Vec<String>,
    /// Whether its result is confidential.
    pub private: bool,
    /// The arguments that say who or what is acted on.
    pub targets: Vec<String>,
    /// Whether it pays or destroys, so that only the user can vouch for its targets.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub high_stakes: bool,
    /// Whether what it writes stays where no outsider can read it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub internal: bool,
    /// The address books that vouch for its targets and links.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub address_books: Vec<String>,
    /// An expression for a business key that can be spent once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub once: Option<String>,
    /// Whether the same call may run again within one run.
    pub repeat: bool,
    /// A JSON Schema for the arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema: Option<Value>,
    /// Those that differ from the policy's.
    pub deadlines: Deadlines,
    /// The tools that must have returned in the session before this one may run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<String>,
    /// Who claims its calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub door: Option<Door>,
    /// The call that takes back one of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undo: Option<Undo>,
}

impl Tool {
    /// Whether a call with these `arguments` has no room for words of the model's own.
    pub(crate) fn gets_only_targets(&self, arguments: &Object) -> bool {
        provenance::has_only_targets(arguments, &self.targets, self.schema.as_ref())
    }
}

/// A compensating call.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Undo {
    /// Its tool.
    pub tool: String,
    /// For each argument, an expression over the original's `args`, `result` and `action`.
    #[serde(default)]
    pub args: BTreeMap<String, String>,
}

crate::worded! {
    /// What a call can do.
    #[derive(Default)]
    Impact {
        /// It changes nothing, and sends nothing out.
        Read = "read",
        /// It changes something, but sends nothing out, pays nothing and loses nothing.
        Harmless = "harmless",
        /// Anything.
        #[default]
        Write = "write",
    }
}

impl Impact {
    /// Whether a call changes anything.
    pub fn access(self) -> Access {
        match self {
            Self::Read => Access::Read,
            Self::Harmless | Self::Write => Access::Write,
        }
    }
}

crate::worded! {
    /// Whether a call changes anything.
    Access {
        /// It does not.
        Read = "read",
        /// It may.
        Write = "write",
    }
}

crate::worded! {
    /// Who can decide what a tool returns, from the least trusted to the most.
    #[derive(Default)]
    Output {
        /// An outsider can, so the result labels its session.
        #[default]
        Untrusted = "untrusted",
        /// Only the model can, so the result neither labels nor vouches.
        Neutral = "neutral",
        /// Neither can, so the result vouches.
        Trusted = "trusted",
        /// Neither can, and all in it belongs to the end user, so it vouches as their words do.
        EndUser = "end_user",
    }
}

crate::worded! {
    /// Whether an outsider can put words into a text.
    #[derive(Default)]
    Trust {
        /// They may.
        #[default]
        Untrusted = "untrusted",
        /// They cannot.
        Trusted = "trusted",
    }
}

crate::worded! {
    /// Who is asked about a held call.
    #[derive(Default)]
    Ask {
        /// Somebody with a reviewer's key.
        #[default]
        Reviewer = "reviewer",
        /// The person whom the agent acts for. A reviewer may answer too.
        EndUser = "end_user",
    }
}

impl Ask {
    /// Whether this is the default, which records leave out.
    pub fn is_reviewer(&self) -> bool {
        *self == Self::Reviewer
    }
}

/// One rule.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Names it in verdicts.
    pub id: String,
    /// Globs over tool names.
    pub tools: Vec<String>,
    /// A CEL condition. Absent: always.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// What it decides.
    pub then: Decision,
    /// What the agent and the reviewer are told.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Who is asked about a call that it holds.
    #[serde(default, skip_serializing_if = "Ask::is_reviewer")]
    pub ask: Ask,
    /// How many identical calls one approval may cover.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uses: Option<u32>,
    /// How many different reviewers must approve. Absent: one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reviewers: Option<u32>,
    /// The group that they must be in. Absent: any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Whether each must sign the approval with a passkey.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub passkey: bool,
    /// The labels that do not hold a call that it allows.
    #[serde(default, skip_serializing_if = "LabelSet::is_empty")]
    pub waive: LabelSet,
}

/// A sum over the recent claims of some tools, by all agents.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Total {
    /// Globs over tool names.
    pub tools: Vec<String>,
    /// An expression for what a call adds. Absent: 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sum: Option<String>,
    /// An expression for whose total a call adds to. Absent: there is one for all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub per: Option<String>,
    /// How long a claim counts for. Absent: a day.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window_seconds: Option<u32>,
}
