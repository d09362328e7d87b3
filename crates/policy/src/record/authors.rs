//! Who may cause which event.

use wardkey_evidence::event::{Actor, ActorKind};

use super::{Notice, Record, Step};
use crate::Permission;

/// Who may cause an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Authors {
    /// Whether the server may cause the event on its own.
    pub server: bool,
    /// The permission that a key needs to cause the event. Absent: no key may.
    pub permission: Option<Permission>,
}

impl Authors {
    const SERVER: Self = Self {
        server: true,
        permission: None,
    };

    /// Whether an actor of this kind could cause the event. Only a whole ledger shows the role of
    /// the actor's key.
    pub fn admit(self, actor: &Actor) -> bool {
        match (actor.kind, &actor.key) {
            (ActorKind::System, key) => self.server && key.is_none(),
            (kind, key) => {
                let roles = self
                    .permission
                    .map(|permission| permission.roles())
                    .unwrap_or_default();
                key.is_some() && roles.iter().any(|role| role.actor_kind() == kind)
            }
        }
    }

    fn key(permission: Permission) -> Self {
        Self {
            server: false,
            permission: Some(permission),
        }
    }

    fn either(permission: Permission) -> Self {
        Self {
            server: true,
            permission: Some(permission),
        }
    }
}

impl Record {
    /// Who may cause this record's event.
    pub fn authors(&self) -> Authors {
        match self {
            Self::Step(_, step) => step.authors(),
            Self::Notice(notice) => notice.authors(),
        }
    }
}

impl Step {
    pub(crate) fn authors(&self) -> Authors {
        match self {
            Self::DecisionCreated(subject) if subject.undoes.is_some() => {
                Authors::key(Permission::Undo)
            }
            Self::DecisionCreated(_) | Self::EndUserAnswered(_) => Authors::key(Permission::Act),
            // `Action::is_party` decides whether it must be the server or the agent.
            Self::ToolRequested { .. } | Self::ToolResult { .. } => {
                Authors::either(Permission::Act)
            }
            Self::PolicyEvaluated(_)
            | Self::ApprovalReused(_)
            | Self::ActionExpired {}
            | Self::ResultOverdue {}
            | Self::DispatchLost {} => Authors::SERVER,
            Self::HumanApproved(_) | Self::HumanRejected { .. } => Authors::key(Permission::Review),
            Self::ToolExecuted {} => Authors::either(Permission::Observe),
            Self::OutcomeObserved { .. } => Authors::key(Permission::Observe),
            Self::ActionReconciled { .. } => Authors::key(Permission::Reconcile),
            Self::ActionCancelled {} => Authors::either(Permission::Cancel),
            Self::PayloadErased {} => Authors::either(Permission::Administer),
        }
    }
}

impl Notice {
    fn authors(&self) -> Authors {
        match self {
            Self::PolicyActivated(_) => Authors::either(Permission::ActivatePolicy),
            Self::KeyCreated(_) | Self::KeyRevoked { .. } | Self::WorkspaceCreated { .. } => {
                Authors::either(Permission::Administer)
            }
            Self::HaltLifted { .. } | Self::SessionErased { .. } => {
                Authors::key(Permission::Administer)
            }
            Self::PasskeyEnrolled(_) => Authors::key(Permission::ReadAll),
            Self::HaltStarted { .. } => Authors::either(Permission::Halt),
            Self::ModelCompleted(_) | Self::PipelineRan(_) | Self::InputReceived { .. } => {
                Authors::key(Permission::Act)
            }
            Self::LabelsCleared { .. } => Authors::key(Permission::Review),
            Self::DefinitionPinned(_) => Authors::either(Permission::ApproveTools),
            Self::DefinitionChanged(_)
            | Self::KeyChanged { .. }
            | Self::ConfigApplied { .. }
            | Self::RollbackDetected { .. }
            | Self::KeyRotated { .. } => Authors::SERVER,
        }
    }
}
