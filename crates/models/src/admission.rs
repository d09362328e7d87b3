//! Learns from the ledger, in one read, all that a request's pipeline needs.

use std::sync::Arc;

use wardkey_evidence::Hash;
use wardkey_gate::{Caller, GateError, Memory, Prompt, Turn};
use wardkey_policy::Policy;
use wardkey_processors::{Conversation, Phase, Pipeline, Role, Step};

use crate::desk::LONG_TEXT_BYTES;
use crate::prices::dollars;
use crate::request::Given;
use crate::seen::Seen;
use crate::session::Leads;
use crate::{Failure, Gateway, Result, Setup};

/// Each message, and each tool on offer, may cost a lookup.
const FEW: usize = 64;

/// What a client says of its request, beside the conversation.
#[derive(Default)]
pub(crate) struct Ticket {
    pub(crate) session: Option<String>,
    pub(crate) run: Option<String>,
    pub(crate) parent_run: Option<String>,
    pub(crate) end_user: Option<String>,
    /// The session that its references lead to.
    pub(crate) by_history: Option<String>,
    /// The tools whose results it has.
    pub(crate) read: Vec<String>,
    /// Absent: the agent's own.
    pub(crate) pipeline: Option<String>,
    /// The conversation has passed its input phases in an earlier request.
    pub(crate) is_replay: bool,
    /// A model is yet to be asked.
    pub(crate) is_step: bool,
}

/// A request that may go on to its pipeline.
pub(crate) struct Admission {
    pub(crate) policy: Arc<Policy>,
    pub(crate) pipeline: Arc<Pipeline>,
    pub(crate) turn: Turn,
    /// Absent if the client names its session.
    pub(crate) leads: Option<Leads>,
    pub(crate) step: Step,
    pub(crate) seen: [Seen; 2],
    /// The tools on offer that carry structured output. Processors neither see nor hide them.
    pub(crate) output_tools: Vec<String>,
    pub(crate) given: Given,
    pub(crate) prompt: Prompt,
}

impl Gateway {
    /// The conversation comes back with what is remembered of it applied.
    pub(crate) async fn admit(
        &self,
        setup: &Arc<Setup>,
        caller: &Caller,
        ticket: Ticket,
        mut conversation: Conversation,
    ) -> Result<(Admission, Conversation)> {
        let (setup, agent) = (Arc::clone(setup), caller.key().name.clone());
        let bytes: usize = conversation.messages().iter().map(|message| message.text.len()).sum();
        let is_slight =
            conversation.messages().len() + conversation.tools().len() <= FEW && bytes < LONG_TEXT_BYTES;
        let read = self.gate.recall_if(is_slight, caller, move |memory| {
            Ok(Admission::new(memory, &setup, agent, ticket, &mut conversation)
                .map(|admission| (admission, conversation)))
        });
        read.await?
    }
}

impl Admission {
    fn new(
        memory: &Memory<'_>,
        setup: &Setup,
        agent: String,
        ticket: Ticket,
        conversation: &mut Conversation,
    ) -> Result<Self> {
        if memory.is_halted()? {
            return Err(Failure::refused(
                "halted",
                "the agent or its workspace is halted; an admin can lift that",
            ));
        }
        let policy = Arc::clone(&memory.policy.policy);
        let (name, pipeline) = setup.pipeline(ticket.pipeline.as_ref(), &policy, &agent)?;
        let scope = Hash::of(serde_json::json!([name, ticket.session, ticket.end_user]).to_string());

        let (session, leads) = if let Some(session) = ticket.session {
            (session, None)
        } else {
            let leads = Leads::new(conversation, ticket.end_user.as_ref().map(Hash::of));
            (leads.find(memory, conversation, ticket.by_history)?, Some(leads))
        };
        let turn =
            Turn::new(session.clone(), ticket.run)?.under(ticket.parent_run)?.for_user(ticket.end_user)?;
        let spent = memory.admit(&turn, ticket.is_step)?;
        let has_reply = conversation.messages().iter().any(|message| message.role == Role::Assistant);
        let follows_person = has_reply && conversation.turn().is_empty() && !turn.is_delegated();
        let is_output = |tool: &str| setup.is_output_tool(&policy, tool);
        let read = ticket.read.into_iter().filter(|tool| !is_output(tool));
        let prompt = Prompt { tools: read.collect(), follows_person };
        let output_tools =
            Vec::from_iter(conversation.tools().iter().filter(|tool| is_output(tool)).cloned());
        conversation.retain_tools(|tool| !is_output(tool));
        conversation.is_structured |= !output_tools.is_empty();

        let (given, number, spent_usd) =
            (Given::of(conversation), conversation.step(), dollars(spent.nanousd));
        let step = Step {
            agent,
            session,
            number,
            spent_usd,
            premature: premature(memory, &turn, conversation.tools())?,
        };
        let mut recall =
            |phase| Seen::recall(memory, &pipeline, phase, scope, conversation, ticket.is_replay);
        let seen = [recall(Phase::Input)?, recall(Phase::ToolResult)?];
        Ok(Self { policy, pipeline, turn, leads, step, seen, output_tools, given, prompt })
    }
}

/// Those of `tools` whose requirements are not met.
pub(crate) fn premature(
    memory: &Memory<'_>,
    turn: &Turn,
    tools: &[String],
) -> std::result::Result<Vec<String>, GateError> {
    let check =
        |tool: &String| memory.is_premature(turn, tool).map(|is| is.then(|| tool.clone())).transpose();
    tools.iter().filter_map(check).collect()
}
