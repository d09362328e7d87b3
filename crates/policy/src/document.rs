//! A policy as its author writes it and the ledger records it. `docs/policy.md` explains each key.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Decision;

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
    /// By the name of the agent's key.
    pub agents: BTreeMap<String, Agent>,
    /// The catalogue.
    pub tools: BTreeMap<String, Tool>,
    /// Their order has no meaning.
    pub rules: Vec<Rule>,
}

impl Document {
    /// Who claims `agent`'s calls of `tool`.
    pub fn door(&self, agent: &str, tool: &str) -> Door {
        let own = self.tools.get(tool).and_then(|tool| tool.door);
        own.or_else(|| self.agents.get(agent)?.door).unwrap_or_default()
    }

    /// The tools that must have returned before `tool` may run.
    pub fn requirements(&self, tool: &str) -> &[String] {
        self.tools.get(tool).map_or(&[], |tool| &tool.requires)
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
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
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
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
}

crate::worded! {
    /// Who claims a call that passes both the model gateway and an adapter.
    #[derive(Default)]
    Door {
        /// The model gateway, as it releases the call.
        #[default]
        Gateway = "gateway",
        /// The agent's host, as it runs the tool.
        Adapter = "adapter",
    }
}

/// One entry of the catalogue.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    /// Whether a call changes anything.
    pub effect: Access,
    /// Whether an outsider can put words into its result.
    pub output: Trust,
    /// Whether its result is confidential.
    pub private: bool,
    /// The arguments that say who or what is acted on.
    pub targets: Vec<String>,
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
}

crate::worded! {
    /// Whether a call changes anything.
    #[derive(Default)]
    Access {
        /// It does not.
        Read = "read",
        /// It may.
        #[default]
        Write = "write",
    }
}

crate::worded! {
    /// Whether an outsider can put words into a tool's result.
    #[derive(Default)]
    Trust {
        /// They may.
        #[default]
        Untrusted = "untrusted",
        /// They cannot.
        Trusted = "trusted",
    }
}

/// One rule.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// How many identical calls one approval may cover.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uses: Option<u32>,
}
