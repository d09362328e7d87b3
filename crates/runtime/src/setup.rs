//! Compiles the runtime's sections of the config file into a [`Setup`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderName;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use wardkey_ledger::Workspace;
use wardkey_policy::{Finding, Place, Policy};
use wardkey_processors::{Catalog, Pipeline, PipelineConfig, Pipelines, Settings};
use wardkey_protocols::Protocol;
use wildmatch::WildMatch;

use crate::outbound::endpoint::Endpoint;
use crate::outbound::recipient::Recipient;
use crate::outbound::{http_processor, webhook};
use crate::{Failure, NoticeConfig, Price, Prices, Result, Upstream, UpstreamConfig};

/// The pipeline of an agent that names none.
const DEFAULT_PIPELINE: &str = "default";
/// The longest hold of a reply that is not streamed. A client that gets no bytes at all gives up or
/// asks again at 300 s.
const MAX_HOLD_SECONDS: u32 = 240;
const HOLD_SECONDS: u32 = 15;
/// The default hold of a streamed reply. Clients bear ten minutes of a stream's comments, but Codex
/// counts only events, and gives up at 300 s.
const STREAM_HOLD_SECONDS: u32 = 240;
const MAX_STREAM_HOLD_SECONDS: u32 = 600;
const MAX_HISTORY_DAYS: u32 = 3_650;

/// The built-in processors, with `http` and `webhook`, which call the user's own endpoints.
pub fn catalog() -> Catalog {
    Catalog::builtin()
        .with("http", http_processor::build)
        .with("webhook", webhook::build)
}

/// The runtime's sections of the config file. `docs/gateway.md` explains each key.
#[derive(Default)]
#[expect(missing_docs, reason = "each is the section of that name")]
pub struct Config {
    pub gateway: Options,
    pub upstreams: BTreeMap<String, UpstreamConfig>,
    pub prices: BTreeMap<String, Price>,
    pub processors: BTreeMap<String, Map<String, Value>>,
    pub pipelines: BTreeMap<String, PipelineConfig>,
    pub notices: BTreeMap<String, NoticeConfig>,
}

/// The section `gateway`.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    hold_seconds: Option<u32>,
    stream_hold_seconds: Option<u32>,
    /// More headers that name a request's session.
    #[schemars(description = "")]
    pub session_headers: Vec<String>,
    /// More headers that name the session of a sub-agent's parent.
    #[schemars(description = "")]
    pub parent_session_headers: Vec<String>,
    output_tools: Vec<String>,
    pub(crate) judge_model: Option<String>,
    pub(crate) history_days: u32,
    unseen_history: Unseen,
    workspaces: Vec<String>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Unseen {
    Refuse,
    Allow,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            hold_seconds: None,
            stream_hold_seconds: None,
            session_headers: Vec::new(),
            parent_session_headers: Vec::new(),
            // Pydantic AI's names, and the one that the AI SDK gives Anthropic.
            output_tools: ["final_result", "final_result_*", "json"]
                .map(str::to_owned)
                .into(),
            judge_model: None,
            history_days: 30,
            unseen_history: Unseen::Refuse,
            workspaces: vec![Workspace::default().to_string()],
        }
    }
}

/// A config that is ready to serve.
#[derive(Default)]
pub struct Setup {
    /// The version under which the ledger records this config. Absent until it does.
    pub version: Option<u32>,
    /// The section `gateway`.
    pub options: Options,
    pub(crate) pipelines: Pipelines,
    pub(crate) prices: Prices,
    pub(crate) workspaces: Vec<Workspace>,
    /// The address of each processor that has one, and of each recipient.
    pub(crate) endpoints: BTreeMap<String, Endpoint>,
    pub(crate) recipients: Vec<Recipient>,
    /// The model providers, in the order of their names.
    pub upstreams: Vec<Upstream>,
    output_tools: Vec<WildMatch>,
}

impl Setup {
    /// Compiles a config, or lists every error in it. `policy` is the same file's.
    pub fn compile(
        config: Config,
        catalog: &Catalog,
        policy: Option<&Policy>,
    ) -> std::result::Result<Self, Vec<Finding>> {
        let Config {
            gateway: options,
            upstreams: upstream_configs,
            prices,
            processors,
            pipelines,
            notices,
        } = config;
        let place = Place::of("gateway");
        let mut errors = Vec::new();
        let holds = [
            ("hold_seconds", options.hold_seconds, MAX_HOLD_SECONDS),
            (
                "stream_hold_seconds",
                options.stream_hold_seconds,
                MAX_STREAM_HOLD_SECONDS,
            ),
        ];
        for (key, seconds, most) in holds {
            if seconds > Some(most) {
                errors.push(
                    place
                        .key(key)
                        .error(format_args!("use a number from 0 to {most}")),
                );
            }
        }
        let headers = [
            ("session_headers", &options.session_headers),
            ("parent_session_headers", &options.parent_session_headers),
        ];
        for (key, names) in headers {
            for name in names
                .iter()
                .filter(|name| HeaderName::try_from(*name).is_err())
            {
                errors.push(
                    place
                        .key(key)
                        .error(format_args!("`{name}` is no name of an HTTP header")),
                );
            }
        }
        if !(1..=MAX_HISTORY_DAYS).contains(&options.history_days) {
            errors.push(
                place
                    .key("history_days")
                    .error(format_args!("use a number from 1 to {MAX_HISTORY_DAYS}")),
            );
        }
        let mut workspaces = Vec::new();
        for name in &options.workspaces {
            match name.parse::<Workspace>() {
                Ok(workspace) => workspaces.push(workspace),
                Err(fault) => errors.push(place.key("workspaces").error(fault)),
            }
        }
        let mut upstreams = Vec::new();
        for (name, config) in upstream_configs {
            match Upstream::new(name, config) {
                Ok(upstream) => upstreams.push(upstream),
                Err(error) => errors.push(error),
            }
        }
        let prices = Prices::new(prices, &mut errors);

        let compiled = match Pipelines::compile(catalog, &processors, &pipelines) {
            Ok(compiled) => Some(compiled),
            Err(found) => {
                errors.extend(found);
                None
            }
        };
        for (agent, entry) in policy.iter().flat_map(|policy| &policy.document().agents) {
            if let Some(all) = &compiled
                && let Some(name) = &entry.pipeline
                && let Err(fault) = all.get(name)
            {
                errors.push(Place::of("agents").key(agent).key("pipeline").error(fault));
            }
        }
        let endpoint =
            |(name, table)| Some((name, Endpoint::read(&mut Settings::new(table)).ok()?));
        let mut endpoints = BTreeMap::from_iter(processors.into_iter().filter_map(endpoint));
        let mut recipients = Vec::new();
        for (name, config) in notices {
            match Recipient::new(&name, config) {
                Ok((recipient, endpoint)) => {
                    endpoints.insert(recipient.address.clone(), endpoint);
                    recipients.push(recipient);
                }
                Err(error) => errors.push(error),
            }
        }
        let output_tools = options
            .output_tools
            .iter()
            .map(|glob| WildMatch::new(glob))
            .collect();
        match compiled {
            Some(pipelines) if errors.is_empty() => Ok(Self {
                version: None,
                options,
                pipelines,
                prices,
                workspaces,
                endpoints,
                recipients,
                upstreams,
                output_tools,
            }),
            _ => Err(errors),
        }
    }

    /// Warns of settings that are valid, but leave a guard idle or failing.
    pub fn lint(&self, policy: &Policy) -> Vec<Finding> {
        let idle = |name| {
            Place::of("processors").key(name).warning(format_args!(
                "no pipeline names `{name}`, so it never runs; add it to one"
            ))
        };
        let mut findings =
            Vec::from_iter(self.pipelines.unused().iter().map(String::as_str).map(idle));
        let is_named = policy
            .document()
            .agents
            .values()
            .any(|agent| agent.pipeline.is_some());
        if self.has_upstreams()
            && !self.pipelines.is_empty()
            && !is_named
            && self.pipelines.get(DEFAULT_PIPELINE).is_err()
        {
            findings.push(Place::of("pipelines").warning(
                "the gateway runs no pipeline; give an agent a `pipeline`, or name one `default`",
            ));
        }
        if let Some(model) = &self.options.judge_model
            && let Err(failure) = self.upstream(None, model)
        {
            findings.push(
                Place::of("gateway")
                    .key("judge_model")
                    .warning(failure.message),
            );
        }
        findings
    }

    /// A message for each secret that this process's environment lacks. Another process may have
    /// it, so it is no error of the file.
    pub(crate) fn unset_secrets(&self) -> impl Iterator<Item = &String> {
        self.upstreams
            .iter()
            .filter_map(Upstream::fault)
            .chain(self.endpoints.values().filter_map(Endpoint::fault))
    }

    pub(crate) fn has_upstreams(&self) -> bool {
        !self.upstreams.is_empty()
    }

    /// The upstream for `model`, in `protocol` or in any. Of two upstreams that name the model
    /// equally closely, the one with its maker's API wins.
    pub fn upstream(&self, protocol: Option<Protocol>, model: &str) -> Result<&Upstream> {
        let fits = self
            .upstreams
            .iter()
            .rev()
            .filter_map(|upstream| Some((upstream.fit(protocol, model)?, upstream)));
        let usual = if model.contains("claude") {
            Protocol::Messages
        } else {
            Protocol::Chat
        };
        fits.max_by_key(|(fit, upstream)| (*fit, upstream.speaks(usual)))
            .map(|(_, upstream)| upstream)
            .ok_or_else(|| {
                let api = match protocol {
                    Some(Protocol::Messages) => " with api = \"anthropic\"",
                    Some(Protocol::Chat | Protocol::Responses) => " with api = \"openai\"",
                    None => "",
                };
                Failure::refused(
                    "unknown_model",
                    format_args!(
                        "no upstream{api} serves the model `{model}`; add one under [upstreams]"
                    ),
                )
            })
    }

    /// The pipeline that a request names, or else its agent's, with the name by which it was found.
    pub(crate) fn pipeline<'a>(
        &self,
        named: Option<&'a String>,
        policy: &'a Policy,
        agent: &str,
    ) -> Result<(Option<&'a String>, Arc<Pipeline>)> {
        let name = named.or_else(|| policy.document().agents.get(agent)?.pipeline.as_ref());
        let Some(found) = name.map(|name| self.pipelines.get(name)) else {
            return Ok((
                None,
                self.pipelines
                    .get(DEFAULT_PIPELINE)
                    .cloned()
                    .unwrap_or_default(),
            ));
        };
        Ok((
            name,
            Arc::clone(found.map_err(|fault| Failure::refused("unknown_pipeline", fault))?),
        ))
    }

    /// For how long a request waits for the reviews of its held calls.
    pub fn hold(&self, is_streamed: bool) -> Duration {
        let Options {
            hold_seconds,
            stream_hold_seconds,
            ..
        } = self.options;
        let seconds = if is_streamed {
            stream_hold_seconds
                .or(hold_seconds)
                .unwrap_or(STREAM_HOLD_SECONDS)
        } else {
            hold_seconds.unwrap_or(HOLD_SECONDS)
        };
        Duration::from_secs(seconds.into())
    }

    /// Whether a request may refer to history that the gateway does not have.
    pub fn allows_unseen_history(&self) -> bool {
        self.options.unseen_history == Unseen::Allow
    }

    /// Whether the tool `name` only carries structured output: it matches `gateway.output_tools`,
    /// and the policy does not declare it by name.
    pub fn is_output_tool(&self, policy: &Policy, name: &str) -> bool {
        !policy.declares_by_name(name) && self.output_tools.iter().any(|glob| glob.matches(name))
    }
}
