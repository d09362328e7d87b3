//! Learns from the ledger, in one read, all that a request's pipeline needs.

use std::sync::Arc;

use axum::http::StatusCode;
use wardkey_evidence::Hash;
use wardkey_gate::{Caller, GateError, Memory, Prompt, Turn};
use wardkey_policy::{Label, Marks, Policy};
use wardkey_processors::{Conversation, Phase, Pipeline, Role, Step};
use wardkey_protocols::Namespaces;

use super::screened::Seen;
use crate::providers::prices::dollars;
use crate::request::context::LONG_TEXT_BYTES;
use crate::tool_routes::{self, Routes};
use crate::{Failure, Given, Result, Runtime, Serves, Setup};

/// Each message, and each tool on offer, may cost a lookup.
const FEW: usize = 64;

/// What a client says of its request, beside the conversation.
#[derive(Default)]
pub struct RequestIds {
    pub session: String,
    /// The session was made up for this request, and the next one may not find it.
    pub is_anonymous: bool,
    /// An adapter may guard the calls of its reply.
    pub may_have_adapter: bool,
    pub run: Option<String>,
    pub parent_run: Option<String>,
    pub end_user: Option<String>,
    /// What it brings to its session, beside its tools' results.
    pub labels: Marks,
    /// The client's tools whose results it has.
    pub read: Vec<String>,
    /// The names under which all else that it has from outside labels a session.
    pub sources: Vec<String>,
    pub namespaces: Namespaces,
    /// The models that it asks for.
    pub models: Vec<String>,
    /// Absent: the agent's own.
    pub pipeline: Option<String>,
    /// The conversation has passed its input phases in an earlier request.
    pub is_replay: bool,
    /// A model is yet to be asked.
    pub is_step: bool,
}

/// A request that may go on to its pipeline.
pub struct Admission {
    pub policy: Arc<Policy>,
    pub pipeline: Arc<Pipeline>,
    pub turn: Turn,
    pub routes: Routes,
    /// Those that its session has once its model has read it.
    pub(crate) labels: Marks,
    pub step: Step,
    pub(crate) seen: [Seen; 2],
    /// The tools on offer that carry structured output. Processors neither see nor hide them.
    pub output_tools: Vec<String>,
    pub given: Given,
    pub(crate) prompt: Prompt,
}

impl Runtime {
    /// The conversation comes back with what is remembered of it applied.
    pub async fn admit(
        &self,
        setup: &Arc<Setup>,
        caller: &Caller,
        ids: RequestIds,
        mut conversation: Conversation,
    ) -> Result<(Admission, Conversation)> {
        let (setup, agent) = (Arc::clone(setup), caller.key().name.clone());
        let serves = self.serves.get().cloned();
        let read = self.gate.for_agents().recall_if(
            is_slight(&conversation, LONG_TEXT_BYTES),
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
pub fn is_slight(conversation: &Conversation, most_bytes: usize) -> bool {
    let bytes: usize = conversation
        .messages()
        .iter()
        .map(|message| message.text.len())
        .sum();
    conversation.messages().len() + conversation.tools().len() <= FEW && bytes < most_bytes
}

impl Admission {
    /// Whether any processor works on its replies.
    pub fn guards_replies(&self) -> bool {
        [Phase::OutputStream, Phase::OutputStep, Phase::OutputResult]
            .into_iter()
            .any(|phase| self.pipeline.has(phase))
    }

    fn new(
        memory: &Memory<'_>,
        setup: &Setup,
        agent: String,
        serves: Option<Serves>,
        ids: RequestIds,
        conversation: &mut Conversation,
    ) -> Result<Self> {
        refuse_if_halted(memory)?;
        let policy = Arc::clone(&memory.policy.policy);
        ids.models
            .iter()
            .try_for_each(|model| refuse_unless_granted(&policy, &agent, model))?;
        let (name, pipeline) = setup.pipeline(ids.pipeline.as_ref(), &policy, &agent)?;
        let scope = |session: Option<&String>| {
            Hash::of(serde_json::json!([name, session, ids.end_user]).to_string())
        };
        let own_scope = (!ids.is_anonymous).then(|| scope(Some(&ids.session)));
        let scopes = Vec::from_iter(own_scope.into_iter().chain([scope(None)]));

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
            bearers: tool_routes::bearers(conversation.tools(), &ids.namespaces),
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
        prompt
            .labels
            .extend((!policy.document().trusts_input(&agent)).then_some(Label::Untrusted));
        let mut labels = &memory.labels(&session)? | &prompt.labels;
        labels.extend(prompt.tools.iter().flat_map(|tool| policy.marks(tool)));
        let output_tools = Vec::from_iter(
            conversation
                .tools()
                .iter()
                .filter(|tool| is_output(tool))
                .cloned(),
        );
        conversation.retain_tools(|tool| !is_output(tool));
        conversation.is_structured |= !output_tools.is_empty();

        let (given, number, spent_usd) = (
            Given::of(conversation),
            conversation.step(),
            dollars(spent.nanousd),
        );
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
            Seen::recall(
                memory,
                &pipeline,
                phase,
                &scopes,
                conversation,
                ids.is_replay,
            )
        };
        let seen = [recall(Phase::Input)?, recall(Phase::ToolResult)?];
        Ok(Self {
            policy,
            pipeline,
            turn,
            routes,
            labels,
            step,
            seen,
            output_tools,
            given,
            prompt,
        })
    }
}

pub fn refuse_if_halted(memory: &Memory<'_>) -> Result<()> {
    if memory.is_halted()? {
        return Err(Failure::refused(
            "halted",
            "the agent or its workspace is halted; an admin can lift that",
        ));
    }
    Ok(())
}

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
    memory: &Memory<'_>,
    turn: &Turn,
    tools: Vec<(String, String)>,
) -> std::result::Result<Vec<String>, GateError> {
    let check = |(tool, name): (String, String)| {
        memory
            .is_premature(turn, &name)
            .map(|is| is.then_some(tool))
            .transpose()
    };
    tools.into_iter().filter_map(check).collect()
}
