//! Learns from the ledger, in one read, all that a request's pipeline needs.

use std::sync::Arc;

use axum::http::StatusCode;
use wardkey_evidence::Hash;
use wardkey_gate::{AgentView, Caller, GateError, Prompt, Turn};
use wardkey_policy::{Label, LabelSet, Policy};
use wardkey_processors::{Conversation, Phase, Pipeline, Role, Step};
use wardkey_protocols::Namespaces;

use super::screened::PhaseHistory;
use crate::providers::prices::dollars;
use crate::tool_routes::{self, Routes};
use crate::{Failure, OriginalState, Result, Runtime, ServedToolLookup, Setup};

/// From this size on, a conversation is read on a thread of its own.
const LONG_TEXT_BYTES: usize = 128 << 10;

/// The most messages and offered tools for which admission is read inline. Each may cost a lookup.
const MAX_SMALL_ITEMS: usize = 64;

/// What a client says of its request, beside the conversation.
#[derive(Default)]
pub struct AdmissionRequest {
    /// The id of the request's session.
    pub session: String,
    /// Whether the session was made up for this request, so that the next request may not find it.
    pub is_anonymous: bool,
    /// Whether an adapter may guard the calls in the reply.
    pub may_have_adapter: bool,
    /// The name of the request's run, if the client gives one.
    pub run: Option<String>,
    /// The run that delegated to this one, if the agent is a sub-agent.
    pub parent_run: Option<String>,
    /// The person for whom the agent acts.
    pub end_user: Option<String>,
    /// The labels that the request brings to its session, beside those of its tools' results.
    pub labels: LabelSet,
    /// The client's tools whose results are in the request.
    pub read: Vec<String>,
    /// The names under which the request's other content from outside labels a session.
    pub sources: Vec<String>,
    /// The namespaces of the request's tools.
    pub namespaces: Namespaces,
    /// The models that the request asks for.
    pub models: Vec<String>,
    /// The name of the pipeline to run. If it is absent, the agent's own runs.
    pub pipeline: Option<String>,
    /// Whether the conversation has passed its input phases in an earlier request.
    pub is_replay: bool,
    /// Whether a model is yet to be asked.
    pub is_step: bool,
}

/// A request that may go on to its pipeline.
pub struct Admission {
    /// The policy that was active when the request was admitted.
    pub policy: Arc<Policy>,
    /// The pipeline that runs for the request.
    pub pipeline: Arc<Pipeline>,
    /// The request's session, run and end user.
    pub turn: Turn,
    /// The policy's name for each of the request's tools, and who runs it.
    pub routes: Routes,
    /// The labels that the session has once the model has read the request.
    pub(crate) labels: LabelSet,
    /// What processors are told of this step.
    pub step: Step,
    /// What is remembered of the phases `input` and `tool_result`, in that order.
    pub(crate) histories: [PhaseHistory; 2],
    /// The tools on offer that carry structured output. Processors neither see nor hide them.
    pub output_tools: Vec<String>,
    /// How the conversation stood before any processor had it.
    pub given: OriginalState,
    pub(crate) prompt: Prompt,
}

impl Runtime {
    /// Admits a request, or refuses it. The conversation comes back with each old message as the
    /// processors left it in earlier requests.
    pub async fn admit(
        &self,
        setup: &Arc<Setup>,
        caller: &Caller,
        mut ids: AdmissionRequest,
        mut conversation: Conversation,
    ) -> Result<(Admission, Conversation)> {
        // A model's client fills `user` with an id of its own, so a token's name simply wins.
        ids.end_user = caller
            .verified_end_user()
            .map(str::to_owned)
            .or(ids.end_user);
        let setup = Arc::clone(setup);
        let agent = caller.key().name.clone();
        let serves = self.serves.get().cloned();
        let read = self.gate.for_agents().read_memory_inline_if(
            is_small(&conversation, LONG_TEXT_BYTES),
            caller,
            move |memory| {
                Ok(
                    Admission::new(memory, &setup, agent, serves, ids, &mut conversation)
                        .map(|admission| (admission, conversation)),
                )
            },
        );
        read.await?
    }
}

/// Whether `conversation` has few messages and tools, and less text than `most_bytes`.
pub fn is_small(conversation: &Conversation, most_bytes: usize) -> bool {
    let bytes: usize = conversation
        .messages()
        .iter()
        .map(|message| message.text.len())
        .sum();
    conversation.messages().len() + conversation.tools().len() <= MAX_SMALL_ITEMS
        && bytes < most_bytes
}

impl Admission {
    /// Whether any processor works on the request's replies.
    pub fn guards_replies(&self) -> bool {
        [Phase::OutputStream, Phase::OutputStep, Phase::OutputResult]
            .into_iter()
            .any(|phase| self.pipeline.has(phase))
    }

    fn new(
        memory: &AgentView<'_>,
        setup: &Setup,
        agent: String,
        serves: Option<ServedToolLookup>,
        ids: AdmissionRequest,
        conversation: &mut Conversation,
    ) -> Result<Self> {
        refuse_if_halted(memory)?;
        let policy = Arc::clone(&memory.policy.policy);
        for model in &ids.models {
            refuse_unless_granted(&policy, &agent, model)?;
        }
        let (name, pipeline) = setup.pipeline(ids.pipeline.as_ref(), &policy, &agent)?;
        let scope = |session: Option<&String>| {
            Hash::of(serde_json::json!([name, session, ids.end_user]).to_string())
        };
        let mut scopes = Vec::new();
        if !ids.is_anonymous {
            scopes.push(scope(Some(&ids.session)));
        }
        scopes.push(scope(None));

        let session = ids.session;
        let turn = Turn::new(session.clone(), ids.run)?
            .under(ids.parent_run)?
            .for_user(ids.end_user)?;
        let spent = memory.admit(&turn, ids.is_step)?;
        let has_reply = conversation
            .messages()
            .iter()
            .any(|message| message.role == Role::Assistant);
        let follows_person = has_reply && conversation.turn().is_empty() && !turn.is_delegated();
        let is_output = |tool: &str| setup.is_output_tool(&policy, tool);
        let routes = Routes {
            policy: Arc::clone(&policy),
            agent: agent.clone(),
            serves,
            offered: conversation.tools().to_vec(),
            full_names: tool_routes::full_names(conversation.tools(), &ids.namespaces),
            namespaces: ids.namespaces,
            may_have_adapter: ids.may_have_adapter,
        };
        let read = ids.read.iter().filter(|tool| !is_output(tool));
        let tools = read
            .map(|tool| routes.policy_name(tool))
            .chain(ids.sources)
            .collect();
        let mut prompt = Prompt {
            tools,
            labels: ids.labels,
            follows_person,
        };
        if !policy.document().trusts_input(&agent) {
            prompt.labels.insert(Label::Untrusted);
        }
        let mut labels = &memory.labels(&session)? | &prompt.labels;
        labels.extend(
            prompt
                .tools
                .iter()
                .flat_map(|tool| policy.result_labels(tool)),
        );
        let output_tools = Vec::from_iter(
            conversation
                .tools()
                .iter()
                .filter(|tool| is_output(tool))
                .cloned(),
        );
        conversation.retain_tools(|tool| !is_output(tool));
        conversation.is_structured |= !output_tools.is_empty();

        let given = OriginalState::of(conversation);
        let number = conversation.step();
        let spent_usd = dollars(spent.nanousd);
        let step = Step {
            agent,
            session,
            number,
            spent_usd,
            premature: premature(
                memory,
                &turn,
                routes.with_requirements(conversation.tools()),
            )?,
        };
        let mut recall = |phase| {
            PhaseHistory::recall(
                memory,
                &pipeline,
                phase,
                &scopes,
                conversation,
                ids.is_replay,
            )
        };
        let histories = [recall(Phase::Input)?, recall(Phase::ToolResult)?];
        Ok(Self {
            policy,
            pipeline,
            turn,
            routes,
            labels,
            step,
            histories,
            output_tools,
            given,
            prompt,
        })
    }
}

/// Refuses a request of an agent that is halted, or whose workspace is.
pub fn refuse_if_halted(memory: &AgentView<'_>) -> Result<()> {
    if memory.is_halted()? {
        return Err(Failure::refused(
            "halted",
            "the agent or its workspace is halted; an admin can lift that",
        ));
    }
    Ok(())
}

/// Refuses a request for a model that the policy does not grant to `agent`.
pub fn refuse_unless_granted(policy: &Policy, agent: &str, model: &str) -> Result<()> {
    if !policy.grants_model(agent, model) {
        let message = format_args!(
            "this agent may not use the model `{model:.256}`; add it to agents.{agent}.models"
        );
        return Err(Failure::new(
            StatusCode::FORBIDDEN,
            "model_not_granted",
            message,
        ));
    }
    Ok(())
}

/// The tools whose requirements are not met. Each of `tools` comes with the policy's name for it.
pub fn premature(
    memory: &AgentView<'_>,
    turn: &Turn,
    tools: Vec<(String, String)>,
) -> std::result::Result<Vec<String>, GateError> {
    let mut unmet = Vec::new();
    for (tool, name) in tools {
        if memory.is_premature(turn, &name)? {
            unmet.push(tool);
        }
    }
    Ok(unmet)
}
