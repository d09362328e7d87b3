//! What a door does for an agent: submitting calls, reporting results and end users' answers,
//! reserving from budgets, labelling sessions and keeping values between requests.

pub(crate) mod budgets;
pub(crate) mod dispatch;
pub(crate) mod end_user;
pub(crate) mod held;
pub(crate) mod inputs;
pub(crate) mod memory;
pub(crate) mod messages;
pub(crate) mod model_calls;
pub(crate) mod provider_approvals;
pub(crate) mod released;
pub(crate) mod results;
pub(crate) mod submit;

use crate::Gate;

/// The gate's operations for agents.
#[derive(Clone, Copy)]
pub struct AgentOperations<'a> {
    gate: &'a Gate,
}

impl Gate {
    /// The operations for agents.
    pub fn for_agents(&self) -> AgentOperations<'_> {
        AgentOperations { gate: self }
    }
}
